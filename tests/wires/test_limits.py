"""Servers that write on past the output cap, or never end."""

import json
from itertools import chain, repeat

import pytest

from agentloop import Agent, Budget
from agentloop.core.model import Fault
from agentloop.core.turns import Stop
from tests.wires.stub import EVERY_WIRE, Heard, ask, chunk, failure_of, spoken, sse

WORDS = "word " * 500
every_wire = pytest.mark.parametrize("wire", EVERY_WIRE)


def block(start, **delta):
    opening = {"type": "content_block_start", "index": 1, "content_block": start}
    return [*spoken("anthropic")[0], opening, {"type": "content_block_delta", "index": 1, "delta": delta}]


def item(delta, **start):
    return [{"type": "response.output_item.added", "item": start}, {"type": f"response.{delta}.delta", "delta": WORDS}]


def part(**fields):
    return [{"candidates": [{"content": {"parts": [fields]}}]}]


ENDLESS = {  # the last event comes again and again
    **{f"{wire} text": spoken(wire, WORDS)[0] for wire in EVERY_WIRE},
    "anthropic thinking": block({"type": "thinking"}, type="thinking_delta", thinking=WORDS),
    "anthropic arguments": block({"type": "tool_use", "name": "find"}, type="input_json_delta", partial_json=WORDS),
    "anthropic search": block({"type": "server_tool_use"}, type="input_json_delta", partial_json=WORDS),
    "responses thinking": item("reasoning_text", type="reasoning"),
    "responses arguments": item("function_call_arguments", type="function_call", name="find"),
    "responses commentary": item("output_text", type="message", phase="commentary"),
    "chat thinking": [chunk(reasoning_content=WORDS)],
    "chat arguments": [chunk(tool_calls=[{"index": 0, "function": {"arguments": WORDS}}])],
    "chat blanks": [chunk(content=" " * 10_000)],
    "gemini thinking": part(text=WORDS, thought=True),
    "gemini arguments": part(functionCall={"name": "find", "args": {"q": WORDS}}),
}


@pytest.mark.parametrize("case", ENDLESS)
async def test_a_stream_that_runs_past_its_cap_is_cut_and_charged(stub, case):
    events, heard = ENDLESS[case], Heard()
    stub.trickles(chain([sse(*events)], repeat(sse(events[-1]))))
    reply = await stub.model(case.split()[0]).complete(ask(listener=heard, max_tokens=1000))
    assert (reply.stop, reply.calls, reply.tokens.estimated) == (Stop.LENGTH, (), True)
    assert 3000 < reply.tokens.output < 200_000
    assert "".join(heard.texts).count("word") < 100_000


@every_wire
@pytest.mark.parametrize("token", [" internationalisation", "-" * 100, " " * 120, "日本語の文章", " a"])
async def test_a_reply_that_fills_its_cap_with_long_tokens_is_whole(stub, wire, token):
    stub.streams(*chain(*spoken(wire, *[token * 100] * 40)))
    reply = await stub.model(wire).complete(ask(listener=Heard(), max_tokens=4000))
    assert (reply.stop, reply.text) == (Stop.END, token * 4000)


async def test_thinking_that_a_server_does_not_count_against_the_cap_is_not_cut(stub):
    stub.streams(*[chunk(reasoning=WORDS)] * 40, chunk("stop", content="Hi"))
    assert (await stub.model("chat").complete(ask(listener=Heard(), max_tokens=256))).text == "Hi"


@every_wire
@pytest.mark.parametrize(
    ("content_type", "data"),
    [("application/json", b" "), ("text/event-stream", b": ping\n\n"), ("text/event-stream", b"x")],
)
async def test_a_body_without_end_is_cut(stub, monkeypatch, wire, content_type, data):
    monkeypatch.setattr("agentloop.providers.net.limits.BODY_BYTES", 100_000)
    stub.trickles(repeat(data * 10_000), content_type=content_type)
    reply = await stub.model(wire).complete(ask(max_tokens=300))
    assert (reply.stop, reply.tokens.output) == (Stop.LENGTH, 300)


@every_wire
async def test_an_error_without_end_keeps_its_status(stub, wire):
    stub.trickles(repeat(b"x" * 100_000), status=401, content_type="application/json")
    assert (await failure_of(stub.model(wire))).fault is Fault.UNAVAILABLE


@every_wire
async def test_a_stream_that_was_not_asked_for_is_read(stub, wire):
    stub.streams(*chain(*spoken(wire, "H", "i")))
    assert (await stub.model(wire).complete(ask())).text == "Hi"


async def test_a_run_on_an_endless_stream_ends_on_its_tokens(stub):
    stub.trickles(repeat(sse(chunk(content=WORDS))))
    outcome = await Agent(stub.model("chat"), budget=Budget(tokens=3000), store="memory://").run("Hi")
    assert (outcome.reason, len(stub.requests), outcome.usage.estimated) == ("tokens", 1, True)
    assert outcome.usage.output_tokens > json.loads(stub.bodies[0])["max_completion_tokens"]
