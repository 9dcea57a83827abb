"""One script means the same to the scripted model and, through each real wire, to the fake vendor."""

import asyncio
from contextlib import suppress
from datetime import date

import pytest

from agentloop.core.errors import ConfigError
from agentloop.core.model import Choice, Fault, ModelFailure, Prefix, Request, ToolSpec
from agentloop.core.turns import Reply, Result, Results, Stop, Text, Tokens, ToolCall
from agentloop.testing import WIRES, FakeVendor, ScriptedModel, call, cut_stream, error, hang, reply, stream_error

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
PREFIX = Prefix("Be brief.", (ToolSpec("greet", "Greet someone.", SCHEMA),))
HELLO = Text("user", "Hello")


class Ear:
    def __init__(self):
        self.texts, self.thoughts, self.calls = [], [], []
        self.text, self.thinking = self.texts.append, self.thoughts.append

    def arguments(self, index, name, delta):
        self.calls.append((index, name, delta))


def request(*turns, cap=100, **options):
    return Request(PREFIX, [HELLO, *turns], cap, **options)


@pytest.fixture(params=["scripted", *WIRES])
async def stage(request):
    """A double, and the model that it stands behind."""
    with ScriptedModel() if request.param == "scripted" else FakeVendor() as double:
        model = double if request.param == "scripted" else double.model(request.param)
        yield double, model
        await model.aclose()


@pytest.fixture(params=["plain", "streamed"])
def listener(request):
    return Ear() if request.param == "streamed" else None


async def test_a_function_step_sees_the_conversation(stage, listener):
    double, model = stage
    double.add(reply(calls=[call("greet", name="Ada")], thinking="Hm."), lambda seen: seen.results[-1]["data"])

    first = await model.complete(request(listener=listener))
    results = Results((Result('{"status": "ok", "data": "Hi, Ada"}', is_error=False),))
    second = await model.complete(request(first, results, choice=Choice("none"), listener=listener))

    assert [(each.name, "".join(each.arguments.split())) for each in first.calls] == [("greet", '{"name":"Ada"}')]
    assert (second.text, second.stop) == ("Hi, Ada", Stop.END)
    seen = double.requests[1]
    assert (seen.instructions, seen.texts, seen.tools, seen.last) == ("Be brief.", ["Hello"], ["greet"], "result")
    assert (seen.choice, seen.max_tokens, seen.billed) == (Choice("none"), 100, second.tokens)


async def test_a_reply_streams_in_pieces(stage):
    double, model = stage
    double.add(reply("A rather long answer.", [call("greet", name="Ada")], thinking="Let me think."))
    await model.complete(request(listener=(ear := Ear())))
    assert ear.texts == ["A rather", " long an", "swer."]
    assert "".join(ear.thoughts) == "Let me think."
    cut = ['{"name":"Ada"}'] if double.requests[0].wire == "gemini" else ['{"name":', ' "Ada"}']  # its calls come whole
    assert [piece for piece in ear.calls if piece[2]] == [(0, "greet", piece) for piece in cut]


@pytest.mark.parametrize(("step", "text"), [("é" * 100, "é" * 40), (reply("word" * 10, output_tokens=40), "word" * 5)])
async def test_the_cap_cuts_the_reply_and_the_bill(stage, listener, step, text):
    double, model = stage
    double.add(step)
    cut = await model.complete(request(cap=20, listener=listener))
    assert (cut.text, cut.stop, cut.tokens.output) == (text, Stop.LENGTH, 20)


@pytest.mark.parametrize(
    ("step", "fault", "began"),
    [
        (error(500), Fault.TRANSIENT, False),
        (error(429, retry_after=2), Fault.TRANSIENT, False),
        (error(401), Fault.UNAVAILABLE, False),
        (error("quota"), Fault.UNAVAILABLE, False),
        (error("overflow"), Fault.OVERFLOW, False),
        (error("signature"), Fault.STALE_REASONING, False),
        (cut_stream(call("greet", name="Ada")), Fault.TRANSIENT, True),
        (stream_error("Half"), Fault.TRANSIENT, True),
    ],
)
async def test_a_fault_fails_the_attempt(stage, listener, step, fault, began):
    double, model = stage
    double.add(step)
    with pytest.raises(ModelFailure) as raised:
        await model.complete(request(listener=listener))
    assert (raised.value.fault, raised.value.began, double.billed.input > 0) == (fault, began, began)
    assert raised.value.retry_after == getattr(step.ending, "retry_after", None)


async def test_a_hang_says_its_words_and_waits(stage):
    double, model = stage
    double.add(hang("Well"))
    attempt = asyncio.create_task(model.complete(request(listener=(ear := Ear()))))
    while not ear.texts and not attempt.done():
        await asyncio.sleep(0.001)
    assert attempt.cancel()
    with pytest.raises(asyncio.CancelledError):
        await attempt


async def test_unreported_usage_is_still_billed(stage, listener):
    double, model = stage
    double.add(reply("Hi", input_tokens=7, output_tokens=3, usage=False))
    assert (await model.complete(request(listener=listener))).tokens is None
    assert double.billed == Tokens(7, 3)


async def test_one_function_answers_every_request_after_the_added_steps():
    with ScriptedModel(lambda seen: f"{seen.input_tokens} tokens") as model:
        model.add("First")
        count = await model.count_tokens(request())
        texts = [(await model.complete(request())).text for _ in range(3)]
    assert texts == ["First", f"{count} tokens", f"{count} tokens"]


async def test_a_call_is_cut_in_its_arguments():
    with ScriptedModel([[call("greet", name=date(2027, 1, 2)), call("greet", name="Bo")]]) as model:
        assert (await model.complete(request(cap=6))).calls == (ToolCall("greet", '{"name": "2027', "call_1"),)


def test_an_unused_step_fails_the_test():
    with pytest.raises(AssertionError, match=r"1 step.* unused.*Goodbye"), ScriptedModel(["Goodbye"]):
        pass


@pytest.mark.parametrize(
    ("script", "turns", "words"),
    [
        ([], [], "run out of steps.*Hello"),
        ([lambda seen: seen.results[0]], [], "IndexError"),
        ([lambda seen: None], [], "None is not a step"),
        ([], [Reply("", Stop.END, calls=(ToolCall("greet", "{}"),))], "answer every call"),
    ],
)
async def test_a_swallowed_failure_still_fails_the_test(script, turns, words):
    model = ScriptedModel(script)
    with suppress(Exception):
        await model.complete(request(*turns))
    with pytest.raises(AssertionError, match=words):
        model.assert_finished()


def test_the_tests_own_failure_is_not_hidden():
    with pytest.raises(KeyError) as raised, ScriptedModel(["Goodbye"]):
        raise KeyError
    assert "unused" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ScriptedModel("Hello"), r"Write \['Hello'\]"),
        (lambda: ScriptedModel([{"text": "Hello"}]), "is not a step"),
        (lambda: ScriptedModel([["Hello"]]), "list of call"),
        (lambda: reply(stop="lenght"), "Did you mean 'length'"),
        (lambda: error(200), "from 400 to 599"),
    ],
)
def test_a_mistake_in_a_script_names_the_fix(mistake, words):
    with pytest.raises(ConfigError, match=words):
        mistake()
