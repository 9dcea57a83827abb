import asyncio
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from agentloop.core.model import Fault
from agentloop.core.turns import Result, Results, Stop, Tokens
from tests.wires.stub import (
    EVERY_WIRE,
    HELLO,
    Heard,
    ask,
    chunk,
    completion,
    failure_of,
    message,
    plain,
    response,
    said,
    spoken,
    sse,
)

CALLS = [("t1", "find", "{}")]
FUNCTION_CALL = {"type": "function_call", "call_id": "t1", "name": "find", "arguments": "{}"}


def ending(wire, reason):
    body = plain(wire, calls=CALLS)
    if wire == "anthropic":
        return body | {"stop_reason": reason}
    if wire == "chat":
        body["choices"][0]["finish_reason"] = reason
        return body
    status, _, why = reason.partition(" ")
    return body | {"status": status, "incomplete_details": {"reason": why}}


@pytest.mark.parametrize(
    ("wire", "reason", "stop"),
    [
        ("anthropic", "tool_use", Stop.END),
        ("anthropic", "end_turn", Stop.END),
        ("anthropic", "pause_turn", Stop.PAUSE),
        ("anthropic", "compaction", Stop.PAUSE),
        ("anthropic", "max_tokens", Stop.LENGTH),
        ("anthropic", "model_context_window_exceeded", Stop.CONTEXT),
        ("anthropic", "refusal", Stop.REFUSAL),
        ("anthropic", "schema_enforcement_failed", Stop.MALFORMED),
        ("anthropic", "server_timeout", Stop.UNKNOWN),
        ("anthropic", None, Stop.UNKNOWN),
        ("responses", "completed", Stop.END),
        ("responses", "incomplete max_output_tokens", Stop.LENGTH),
        ("responses", "incomplete content_filter", Stop.REFUSAL),
        ("responses", "incomplete max_messages", Stop.UNKNOWN),
        ("responses", "cancelled", Stop.UNKNOWN),
        ("chat", "tool_calls", Stop.END),
        ("chat", "stop", Stop.END),
        ("chat", None, Stop.END),
        ("chat", "length", Stop.LENGTH),
        ("chat", "model_length", Stop.CONTEXT),
        ("chat", "content_filter", Stop.REFUSAL),
        ("chat", "function_call_filter: MALFORMED_FUNCTION_CALL", Stop.MALFORMED),
        *(("chat", reason, Stop.END) for reason in ("tool_call", "end_turn", "eos_token", "STOP", "end")),
        ("chat", "MAX_TOKENS", Stop.LENGTH),
        ("chat", "guardrail_intervened", Stop.REFUSAL),
        *(("chat", reason, Stop.UNKNOWN) for reason in ("novel", "abort", "stopped_by_user", "pause_turn")),
        ("anthropic", "tool_calls", Stop.END),
        ("anthropic", "length", Stop.LENGTH),
    ],
)
async def test_only_a_normal_end_gives_calls(stub, wire, reason, stop):
    stub.answers(ending(wire, reason))
    reply = await stub.model(wire).complete(ask())
    assert (reply.stop, reply.text, reply.tokens) == (stop, "Hi", Tokens(10, 5))
    assert bool(reply.calls) == (stop is Stop.END) != bool(reply.detail)
    assert "t1" in reply.raw


@pytest.mark.parametrize(
    ("wire", "body", "cap"),
    [
        ("responses", response(FUNCTION_CALL), 5),
        ("responses", response(FUNCTION_CALL | {"status": "incomplete"}), 1000),
        ("chat", ending("chat", None), 5),
    ],
)
async def test_a_cut_reply_is_known_even_if_the_server_does_not_say(stub, wire, body, cap):
    stub.answers(body)
    reply = await stub.model(wire).complete(ask(max_tokens=cap))
    assert (reply.stop, reply.calls) == (Stop.LENGTH, ())


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("anthropic", message(stop="refusal", stop_details={"category": "cyber", "explanation": "No."})),
        ("responses", response({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}, FUNCTION_CALL)),
        ("chat", completion(refusal="No.")),
    ],
)
async def test_a_refusal_keeps_the_vendors_words(stub, wire, body):
    stub.answers(body)
    reply = await stub.model(wire).complete(ask())
    assert (reply.stop, reply.calls, reply.detail[-3:]) == (Stop.REFUSAL, (), "No.")


STEP = {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 400}
DETAILS = {"cached_tokens": 3, "cache_write_tokens": 4}


@pytest.mark.parametrize(
    ("wire", "usage", "tokens"),
    [
        ("anthropic", STEP, Tokens(431, 2, 30, 400)),
        ("anthropic", STEP | {"iterations": [STEP, STEP]}, Tokens(862, 4, 60, 800)),
        ("responses", {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": DETAILS}, Tokens(9, 2, 3, 4)),
        ("chat", {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": DETAILS}, Tokens(9, 2, 3, 4)),
        ("chat", {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}, Tokens(35, 74)),
        ("chat", {"prompt_tokens": 9, "completion_tokens": 2, "cache_read_input_tokens": 90}, Tokens(99, 2, 90)),
        ("chat", {"input_tokens": 9, "output_tokens": 2}, Tokens(9, 2)),
        ("chat", {"prompt_tokens": 0, "completion_tokens": 0}, None),
        ("chat", {"prompt_tokens": "many"}, None),
        ("responses", None, None),
        ("anthropic", None, None),
    ],
)
async def test_usage_is_all_that_was_billed(stub, wire, usage, tokens):
    stub.answers(plain(wire) | {"usage": usage})
    assert (await stub.model(wire).complete(ask())).tokens == tokens


@pytest.mark.parametrize(("phases", "text"), [(["commentary", "final_answer"], "1"), (["commentary"], "0")])
async def test_commentary_is_the_text_only_where_there_is_no_answer(stub, phases, text):
    items, events, heard = [said(str(n), phase=phase) for n, phase in enumerate(phases)], [], Heard()
    for n, item in enumerate(items):
        events += [{"type": "response.output_item.added", "item": item}, *spoken("responses", str(n))[0]]
        events += [{"type": "response.output_item.done", "item": item}]
    stub.streams(*events, {"type": "response.completed", "response": response()})
    reply = await stub.model("responses").complete(ask(listener=heard))
    assert (reply.text, heard.texts, json.loads(reply.raw)) == (text, [text], items)


@pytest.mark.parametrize("streamed", [False, True])
async def test_any_text_can_be_stored_and_sent_back(stub, wire, streamed):
    opening, closing = spoken(wire, "a\ud800b\0", "\ud83d", "\ude00")
    stub.streams(*opening, *closing) if streamed else stub.answers(plain(wire, "a\ud800b\0😀"))
    model, heard = stub.model(wire), Heard()
    reply = await model.complete(ask(listener=heard))
    assert reply.text == "a\ufffdb\ufffd😀"
    assert b"\0" not in "".join([reply.raw, *heard.texts]).encode()
    assert (await model.complete(ask(HELLO, reply, HELLO, listener=heard))).stop is Stop.END


async def test_calls_with_broken_text_can_be_stored_and_sent_back(stub, wire):
    stub.answers(plain(wire, calls=[("\ud800", "f\0", '{"q": "\ud800"}'), ("b", "f", '{"q": "\\ud800"}')]))
    reply = await stub.model(wire).complete(ask())
    assert b"\0" not in "".join(call.wire_id + call.name + call.arguments for call in reply.calls).encode()
    await stub.model(wire).complete(ask(HELLO, reply, Results((Result("{}", False),) * 2)))
    assert b"ud800" not in stub.bodies[-1]


async def test_a_stream_may_be_framed_and_cut_anywhere(stub, wire):
    opening, closing = spoken(wire, "né\u2028", "data: 😀")
    lines = (json.dumps(event, ensure_ascii=False, indent=0).replace("\n", "\r\ndata:") for event in opening)
    data = "".join(f": ping\r\n\r\nevent: x\r\ndata:{line}\r\n\r\n" for line in lines).encode() + sse(*closing).rstrip()
    stub.trickles([data[n : n + 1] for n in range(len(data))])
    heard = Heard()
    reply = await stub.model(wire).complete(ask(listener=heard))
    assert (reply.text, heard.texts, reply.tokens) == ("né\u2028data: 😀", ["né\u2028", "data: 😀"], Tokens(10, 5))


async def test_the_closing_event_ends_a_stream_that_stays_open(stub, wire):
    opening, closing = spoken(wire, "Hi")
    stub.trickles([sse(*opening, *closing)], then=lambda _: asyncio.Event().wait())
    assert (await stub.model(wire).complete(ask(listener=Heard()))).text == "Hi"


async def test_anthropic_blocks_are_put_together_and_half_written_arguments_are_not_completed(stub):
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)

    def use(index, *parts):
        deltas = ({"type": "input_json_delta", "partial_json": part} for part in parts)
        return block(index, {"type": "tool_use", "id": f"t{index}", "name": "find"}, *deltas)

    (start, *_), closing = spoken("anthropic")
    thought = {"type": "thinking_delta", "thinking": "Hm"}, {"type": "signature_delta", "signature": "sig"}
    blocks = *block(0, {"type": "thinking"}, *thought), *use(1, ""), *use(2, '{"q"', ":1}"), *use(3, '{"q":1,"r')
    stub.streams(start, *blocks, *closing)
    heard = Heard()
    reply = await stub.model("anthropic").complete(ask(listener=heard))
    assert json.loads(reply.raw)[0] == {"type": "thinking", "thinking": "Hm", "signature": "sig"}
    assert [call.arguments for call in reply.calls] == ["{}", '{"q":1}', '{"q":1,"r']
    assert (heard.thoughts, heard.calls) == (["Hm"], {1: ("find", '{"q":1}'), 2: ("find", '{"q":1,"r')})


def part(arguments, name=None, **fields):
    return fields | {"function": {"name": name, "arguments": arguments}}


A, B = '{"q":1}', '{"q":2}'


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [part("", "f", index=0, id="a"), part("", "f", index=1, id="b"), part(B, index=1), part(A, index=0)],
            id="interleaved",
        ),
        pytest.param([part('{"q"', "f", id="a"), part(":1}"), part("", "f", id="b"), part(B)], id="no index"),
        pytest.param([part(A, "f", index=0, id="a"), part(B, "f", index=0, id="b")], id="always index 0"),
        pytest.param([part(A, "f", id=""), part(B, "f", id="")], id="no index and blank ids"),
        pytest.param(
            [part('{"q"', "f", index=0, id="a"), part(":1}", index=0, id="x"), part(B, "f", index=1)], id="fresh ids"
        ),
        pytest.param([part('{"q"', "f", index=0), part(":1}", "f", index=0), part(B, "f", index=1)], id="name again"),
        pytest.param([part({"q": 1}, "f", index=0), part({"q": 2}, "f", index=1)], id="objects"),
    ],
)
async def test_chat_calls_are_joined_however_a_server_cuts_them(stub, fragments):
    padding = {"choices": None}, {"choices": [{"delta": None}]}
    stub.streams(*padding, *(chunk(tool_calls=[fragment]) for fragment in fragments), chunk("stop"))
    heard = Heard()
    reply = await stub.model("chat").complete(ask(listener=heard))
    assert [(call.name, call.arguments) for call in reply.calls] == [("f", A), ("f", B)]
    assert (heard.calls, reply.tokens) == ({0: ("f", A), 1: ("f", B)}, None)


async def test_chat_reasoning_is_put_together_as_a_plain_reply_would_hold_it(stub):
    def detail(**fields):
        return [{"type": "reasoning.text", "index": 0} | fields]

    thoughts = [chunk(reasoning=text, reasoning_details=detail(text=text)) for text in ("H", "m")]
    stub.streams(*thoughts, chunk(reasoning_details=detail(signature="sig")), chunk(content="Hi"), "[DONE]")
    heard = Heard()
    reply = await stub.model("chat").complete(ask(listener=heard))
    whole = {"role": "assistant", "content": "Hi", "reasoning": "Hm"}
    assert json.loads(reply.raw) == whole | {"reasoning_details": detail(text="Hm", signature="sig")}
    assert heard.thoughts == ["H", "m"]


def first(arguments, name="find"):
    return part(arguments, name, index=0, id="a")


def more(*pieces):
    return [part(piece, index=0) for piece in pieces]


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        pytest.param([first(A), *more(A)], [A], id="sent again"),
        pytest.param([first('{"q"'), *more(":1}"), first('{"q": 1}')], [A], id="then whole, with other spaces"),
        pytest.param([first('{"q'), *more('{"q":', A)], [A], id="all so far each time"),
        pytest.param([first("{}"), first(A)], [A], id="after a placeholder"),
        pytest.param([first("", "fi"), part("", "nd", index=0), *more(A)], [A], id="name in pieces"),
        pytest.param([first("", "fi"), first(A)], [A], id="name so far each time"),
        pytest.param([first('{"q"'), part(":1}", index=1, id="a")], [A], id="goes on under another index"),
        pytest.param([first(""), part(A, "find", index=1, id="a")], [A], id="announced under another index"),
        pytest.param([first('{"q"'), part(":1}", "find", index=0, id="b")], [A], id="fresh id and name"),
        pytest.param([first('{"q":'), *more(A, "}")], ['{"q":{"q":1}}'], id="nested, and no repeat"),
        pytest.param([first('{"q":1'), *more("0", "0", "}")], ['{"q":100}'], id="digits, and no repeat"),
        pytest.param([first(A), *more(B)], [A + B], id="two that differ"),
        pytest.param([first(A), *more('{"q":true}')], [A + '{"q":true}'], id="two that only Python calls equal"),
        pytest.param([first(A), *more('{"q')], [A + '{"q'], id="a second that is cut"),
        pytest.param([first(A), first(B)], [A, B], id="two calls with one id"),
        pytest.param([part(A, "find", index=0)] * 2, [A, A], id="two calls with no id"),
    ],
)
async def test_an_oddly_streamed_call_is_taken_only_where_it_can_mean_one_thing(stub, fragments, calls):
    stub.streams(*(chunk(tool_calls=[fragment]) for fragment in fragments), chunk("tool_calls"))
    reply = await stub.model("chat").complete(ask(listener=Heard()))
    assert [(call.name, call.arguments) for call in reply.calls] == [("find", each) for each in calls]


async def test_the_names_of_two_tools_are_not_joined(stub):
    stub.streams(*(chunk(tool_calls=[part("", name, index=0)]) for name in ("find", "book")), "[DONE]")
    reply = await stub.model("chat").complete(ask(listener=Heard()))
    assert [call.name for call in reply.calls] == ["find", "book"]


async def test_arguments_that_come_whole_each_time_do_not_count_against_the_cap_each_time(stub):
    whole = json.dumps({"q": "word " * 200})
    pieces = [first(whole[:end]) for end in range(5, len(whole) + 5, 5)]
    stub.streams(*(chunk(tool_calls=[piece]) for piece in pieces), "[DONE]")
    heard = Heard()
    reply = await stub.model("chat").complete(ask(listener=heard, max_tokens=256))
    assert (reply.calls[0].arguments, heard.calls) == (whole, {0: ("find", whole)})


@pytest.mark.parametrize("wire", EVERY_WIRE)
async def test_keep_alives_are_passed_over_but_a_damaged_event_is_not(stub, wire):
    (*opening, last), closing = spoken(wire, "1", "00")
    stub.streams(": keepalive", *opening, "ping", "null", {"type": "ping", "message": "Hi"}, last, *closing)
    assert (await stub.model(wire).complete(ask(listener=Heard()))).text == "100"
    stub.streams(*opening, json.dumps(last)[:-5], *closing)
    assert (await failure_of(stub.model(wire), ask(listener=Heard()))).fault is Fault.TRANSIENT


@pytest.mark.parametrize("wire", EVERY_WIRE)
@pytest.mark.parametrize("kept", [1, 2])
async def test_a_call_that_was_sent_twice_goes_back_paired(stub, wire, kept):
    stub.answers(plain(wire, calls=[("twin", "find", A)] * 2))
    model = stub.model(wire)
    reply = await model.complete(ask())
    await model.complete(ask(HELLO, replace(reply, calls=reply.calls[:kept]), Results((Result("{}", False),) * kept)))
    ids = Counter(re.findall(r'id":"(\w+)"', stub.bodies[-1].decode()))
    assert [*ids.values()] == [2] * kept


@pytest.mark.parametrize(
    ("wire", "zeros"),
    [
        ("anthropic", {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 0, "output_tokens": 5}}),
        ("chat", {"usage": {"prompt_tokens": 0, "completion_tokens": 5}}),
    ],
)
async def test_a_later_zero_does_not_erase_the_count_of_the_prompt(stub, wire, zeros):
    opening, (*closing, last) = spoken(wire, "Hi")
    stub.streams(*opening, *closing, zeros, last)
    assert (await stub.model(wire).complete(ask(listener=Heard()))).tokens == Tokens(10, 5)
