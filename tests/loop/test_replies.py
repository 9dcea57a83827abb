"""What the loop does with each kind of reply, and of failure, through the real SDKs."""

import contextlib

import pytest

from agentloop import Agent, Budget, Done, Policy, tool
from agentloop.stores import SQLiteStore
from agentloop.testing import WIRES, FakeVendor, call, cut_stream, error, raw_call, reply, stream_error
from tests.loop.kit import ledger, look, scripted, statuses

LOOK = call("look", item="tea")


@pytest.fixture(params=WIRES)
def served(request):
    @contextlib.contextmanager
    def serve(*steps, tools=(look,), **options):
        with FakeVendor(list(steps)) as vendor:
            yield Agent(vendor.model(request.param), tools=tools, store="memory://", **options), vendor

    return serve


async def test_a_passing_fault_is_retried_without_repeating_the_write_before_it(served):
    pay, paid = ledger()
    with served(call("pay", amount=5), error(529), stream_error(), cut_stream("Pai"), "Paid.", tools=[pay]) as (
        agent,
        _,
    ):
        assert (await agent.run("Pay")).output == "Paid."

    assert paid == [5]


async def test_a_step_gets_four_attempts_and_can_then_be_resumed(served):
    with served(*[error(500)] * 4) as (agent, vendor):
        assert (await agent.run("Hi", conversation="c")).reason == "model_error"
        vendor.add("Back.")
        assert (await agent.resume("c")).output == "Back."


@pytest.mark.parametrize("fault", [error(401), error("quota"), error(429, retry_after=100)])
async def test_what_waiting_cannot_cure_fails_after_one_request(served, fault):
    with served(fault, budget=Budget(seconds=60)) as (agent, _):
        assert (await agent.run("Hi")).reason == "model_error"


async def test_retry_after_is_a_floor_on_the_wait():
    with scripted(error(429, retry_after=0.1), "ok") as (agent, _):
        assert (await agent.run("Hi")).usage.seconds >= 0.099


@pytest.mark.parametrize("step", [reply("I will not", stop="refusal"), error("blocked")])
async def test_a_refusal_fails_and_leaves_the_conversation_usable(served, step):
    with served(step, "Sure.") as (agent, vendor):
        assert (await agent.run("Bad thing", conversation="c")).reason == "refusal"
        assert (await agent.run("Good thing", conversation="c")).output == "Sure."

    assert vendor.requests[1].said == []


async def test_a_cut_reply_runs_nothing_and_gets_one_try_with_a_larger_cap(served):
    pay, paid = ledger()
    cut = reply(calls=[call("pay", amount=5)], stop="length")
    with served(cut, cut, tools=[pay]) as (agent, vendor):
        outcome = await agent.run("Pay")

    assert (outcome.reason, outcome.calls, paid) == ("truncated", (), [])
    assert [request.max_tokens for request in vendor.requests] == [16_000, 32_000]


async def test_an_unknown_stop_reason_is_never_success(served):
    with served(reply("Looks fine.", stop="unknown")) as (agent, _):
        assert (await agent.run("Hi")).reason == "model_error"


async def test_a_paused_reply_is_sent_back_with_nothing_added():
    with FakeVendor([reply("Searching.", stop="pause"), "Found it."]) as vendor:
        outcome = await Agent(vendor.model("anthropic"), store="memory://").run("Search")

    assert (outcome.output, outcome.usage.steps, vendor.requests[1].texts) == ("Found it.", 2, ["Search"])


async def test_two_repairs_in_a_row_are_allowed_and_a_good_step_resets_the_count(served):
    bad = [reply(""), raw_call("look", '{"item": ')]
    with served(*bad, LOOK, *bad, "Done.") as (agent, _):
        assert isinstance(await agent.run("Tea?"), Done)
    with served(*bad, call("lok", item="tea"), "Fine.") as (agent, _):
        outcome = await agent.run("Tea?", conversation="c")
        assert outcome.reason == "invalid_output" and "Did you mean 'look'?" in outcome.message
        assert (await agent.run("Again", conversation="c")).output == "Fine."


async def test_blank_and_repeated_ids_get_their_own_results(served):
    calls = [raw_call("look", f'{{"item": "{item}"}}', id=id) for item, id in [("a", ""), ("b", "x"), ("c", "x")]]
    with served(calls, calls[1], "Done.") as (agent, vendor):
        outcome = await agent.run("Look")

    assert len({each.id for each in outcome.calls}) == 4 and statuses(outcome) == ["ok"] * 4
    assert [result["data"][0] for result in vendor.requests[-1].results] == ["a", "b", "c", "b"]


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
async def test_reasoning_is_replayed_until_a_deploy_or_the_vendor_voids_it(wire, tmp_path):
    def reasoning(request):
        return str(request.body).count("'signature'" if wire == "anthropic" else "'encrypted_content'")

    def deploy(instructions):
        return Agent(vendor.model(wire), instructions=instructions, tools=[look], store=SQLiteStore(tmp_path / "db"))

    think, answer = reply(calls=[LOOK], thinking="Hmm."), reply("Yes.", thinking="Right.")
    with FakeVendor([think, answer, answer, think, answer, error("signature"), answer, answer]) as vendor:
        for instructions in ["one", "one", "two", "two", "two"]:
            assert isinstance(await deploy(instructions).run("Tea?", conversation="c"), Done)

    assert [reasoning(request) for request in vendor.requests] == [0, 1, 2, 0, 1, 2, 0, 1]


async def test_a_policy_can_turn_a_failure_into_a_handoff():
    with scripted(error(401), "Back.", policy=Policy(hand_off_on=["model_error"])) as (agent, _):
        outcome = await agent.run("Hi", conversation="c")
        assert await agent.inbox() == [outcome] and outcome.reason == "model_error"
        assert (await agent.resume("c")).output == "Back."


@pytest.mark.parametrize("refusal", [error("blocked"), reply("", stop="refusal")])
async def test_what_was_refused_is_not_sent_with_later_messages(served, refusal):
    def play(request):
        return refusal if "poison" in str(request.texts) else reply("Fine.", thinking="Hmm.")

    with served(*[play] * 4) as (agent, vendor):
        outcomes = [await agent.run(text, conversation="c") for text in ("Hi", "poison", "Sorry", "Again")]

    assert [outcome.state for outcome in outcomes] == ["done", "failed", "done", "done"]
    assert vendor.requests[-1].texts[0] == "Hi"


async def test_poison_in_a_result_or_an_unanswered_message_stops_being_sent():
    def play(request):
        return error("blocked") if "poison" in f"{request.texts}{request.results}" else "Fine."

    send = tool(lambda: "poison", effect="write", name="send")
    with scripted(call("send"), play, play, tools=[send], staffed=False) as (agent, model):
        assert [(await agent.run("Hi", conversation="c")).state for _ in range(2)] == ["failed", "done"]
    assert "took effect" in model.requests[-1].results[0]["hint"]
    with scripted(error(401), play, play, play) as (agent, _):
        outcomes = [await agent.run(text, conversation="c") for text in ("poison", "a", "b", "c")]
    assert outcomes[-1].output == "Fine."
