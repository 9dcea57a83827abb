"""Calls, answers and counts as real models and servers give them."""

import pytest
from pydantic import BaseModel

from agentloop import Agent, Hook, tool
from agentloop.core.model import Fault, ModelFailure
from agentloop.core.turns import Reply, Stop, Text, Tokens
from agentloop.testing import ScriptedModel, call, raw_call
from tests.loop.kit import ledger, look, scripted, statuses


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("functions.pay", '{"amount": 12}'), ("Pay", '{"amount": "12"}'), ("pay", r'"{\"amount\": 12}"')],
)
async def test_a_call_with_one_meaning_is_the_same_write_and_hooks_see_it_as_meant(name, arguments):
    (pay, paid), seen = ledger(), []

    class Watch(Hook):
        def on_call(self, ctx, call):
            seen.append((call.name, call.arguments))

    with scripted(raw_call(name, arguments), call("pay", amount=12), "Paid.", tools=[pay], hooks=[Watch()]) as (
        agent,
        _,
    ):
        outcome = await agent.run("Pay", conversation="c")
    assert (statuses(outcome), paid, seen) == (["ok", "repeated"], [12], [("pay", {"amount": 12})])
    sent = next(entry for entry in await agent.history("c") if entry.kind == "replied").reply.calls[0]
    assert (sent.name, sent.arguments) == (name, arguments)


@pytest.mark.parametrize(
    ("name", "arguments"), [("bank.pay", '{"amount": 12}'), ("pay", '{"amount": "1,200"}'), ("pay", '{"amount": 12')]
)
async def test_a_call_that_could_mean_something_else_is_sent_back(name, arguments):
    pay, paid = ledger()
    with scripted(raw_call(name, arguments), "Sorry.", tools=[pay]) as (agent, _):
        assert (statuses(await agent.run("Pay")), paid) == (["error"], [])


async def test_a_deferred_tool_is_called_however_its_arguments_are_wrapped():
    step = call("call_found_tool", name="Look", arguments='{"item": "tea"}')
    with scripted(step, "In stock.", tools=[], deferred_tools=[look]) as (agent, _):
        (found,) = (await agent.run("Tea?")).calls
    assert (found.name, found.result["data"]) == ("look", "tea is in stock")


async def test_a_call_written_as_text_is_never_the_answer():
    pay, paid = ledger()
    invented = '{"name": "pay", "arguments": {"amount": 5}}\n{"status": "ok"}\nI have paid it.'
    with scripted(invented, "I can pay that for you.", *[invented] * 3, tools=[pay]) as (agent, model):
        events = [event async for event in agent.stream("Pay")]
        assert events[-1].outcome.output == "I can pay that for you." and "discard" in [each.type for each in events]
        assert "written as text" in model.requests[1].texts[-1]
        assert ((await agent.run("Pay")).reason, paid) == ("invalid_output", [])


async def test_a_typed_answer_that_looks_like_a_call_is_an_answer():
    class Plan(BaseModel):
        name: str
        arguments: dict[str, int]

    with scripted('{"name": "pay", "arguments": {"amount": 5}}', tools=[ledger()[0]], output=Plan) as (agent, _):
        assert (await agent.run("Plan")).output.name == "pay"


async def test_a_result_with_no_form_says_so_to_the_model_and_in_the_log(caplog):
    tools = [tool(lambda: [object()], name=effect, effect=effect) for effect in ("write", "read")]
    with scripted([call("write"), call("read")], "Hm.", tools=tools) as (agent, _):
        write, read = (await agent.run("Go")).calls
    assert (write.status, read.status) == ("ok", "error")
    assert "result[0]" in write.result["hint"] and "result[0]" in read.result["error"] and "result[0]" in caplog.text


class Server(ScriptedModel):
    """It counts a token for each word. Past its `window` it refuses, or silently drops the oldest turns."""

    def __init__(self, name, window, refusal=None, count=None):
        super().__init__(name=name)
        self.window, self.refusal, self.count, self.sizes = window, refusal, count, []

    async def count_tokens(self, request):
        return None

    async def complete(self, request):
        sizes = [len(turn.text.split()) + 4 for turn in request.turns]
        self.sizes.append(sum(sizes))
        if sum(sizes) > self.window and self.refusal:
            raise self.refusal
        while sum(sizes) > self.window and sizes[1:]:
            sizes.pop(0)
        has_all = len(sizes) == len(request.turns) and sum(sizes) <= self.window
        assert isinstance(request.turns[0], Text)
        tokens = Tokens(self.count or min(sum(sizes), self.window), 2)
        return Reply(self.origin, Stop.END, "Noted." if has_all else "Forgot.", tokens=tokens)


async def talk(server, words, turns=12):
    agent = Agent(server, store="memory://")
    return [await agent.run(f"Part {n}: " + "word " * words, conversation="c") for n in range(turns)]


async def test_a_refusal_in_unknown_words_of_the_largest_request_so_far_is_an_overflow():
    server = Server("curt", 3000, ModelFailure(Fault.PERMANENT, "Bad request."))
    assert {each.output for each in await talk(server, 700)} == {"Noted."}


@pytest.mark.parametrize(("words", "explained"), [(700, True), (5, False)])
async def test_a_refusal_with_a_known_cause_or_of_a_small_request_is_no_overflow(words, explained):
    server = Server(f"strict-{words}", 3 * words, ModelFailure(Fault.PERMANENT, "Bad request.", explained=explained))
    outcomes = await talk(server, words, turns=4)
    assert (outcomes[-1].reason, len(server.sizes)) == ("model_error", 4)


async def test_a_refusal_of_less_than_the_model_has_taken_is_no_overflow():
    server = Server("moody", 10_000, ModelFailure(Fault.PERMANENT, "Bad request."))
    await talk(server, 5000, turns=1)
    server.window = 0
    assert ((await talk(server, 2000, turns=1))[0].reason, len(server.sizes)) == ("model_error", 2)


@pytest.mark.parametrize("words", [250, 700])
async def test_a_reply_to_a_prompt_that_was_silently_cut_is_no_answer(words):
    outcomes = await talk(server := Server("quiet", 2048), words)
    assert {each.output for each in outcomes} == {"Noted."} and max(server.sizes) > 2048


async def test_a_prompt_that_can_never_fit_fails_and_the_next_one_works():
    agent = Agent(Server("quiet", 2048), store="memory://")
    failed = await agent.run("word " * 5000, conversation="c")
    assert "read only 2,048" in failed.message and failed.usage.input_tokens >= 2048
    assert (await agent.run("Hello?", conversation="c")).output == "Noted."


@pytest.mark.parametrize("count", [None, 10, 500])
async def test_a_whole_prompt_is_not_taken_for_a_cut_one_even_if_the_count_is_made_up(count):
    server = Server("roomy", 10**6, count=count)
    assert {each.output for each in await talk(server, 400)} == {"Noted."} and len(server.sizes) == 12
