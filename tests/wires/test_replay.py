import json
import re

import pytest

from agentloop.core.turns import Reply, Result, Results, Stop, Text, ToolCall
from agentloop.testing import FakeVendor, call, reply
from tests.wires.stub import HELLO, WIRES, Heard, ask, completion, message, plain, response, said

OK, BAD = Result('{"status":"ok"}', False), Result('{"status":"error"}', True)
THINKING = {"type": "thinking", "thinking": "", "signature": "SECRET"}
USE = {"type": "tool_use", "id": "t1", "name": "find", "input": {"q": "x"}, "caller": {"type": "direct"}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SECRET"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "t1", "name": "find", "arguments": "{}", "namespace": "n"}
SIGNED = {"id": "t1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
SIGNED["extra_content"] = {"google": {"thought_signature": "SECRET"}}
THOUGHTFUL = {
    "anthropic": message(THINKING, {"type": "text", "text": "Looking."}, {"type": "new_kind"}, THINKING, USE),
    "responses": response(REASONING, said("Looking.", id="msg_1", phase="commentary"), {"type": "new_kind"}, CALL),
    "chat": completion(
        content="Looking.", reasoning_content="SECRET", reasoning_details=[{"data": "SECRET"}], tool_calls=[SIGNED]
    ),
}


async def receive(stub, wire, body, name=None):
    stub.answers(body)
    return await stub.model(wire, name).complete(ask())


async def replay(stub, wire, *turns, name=None, stale=0, **settings):
    stub.answers(plain(wire))
    await stub.model(wire, name, **settings).complete(ask(HELLO, *turns, stale=stale))
    return stub.history[1:]


def ids(stub):
    """Those of the calls and of the results, in the order sent."""
    return re.findall(r'"(?:id|call_id|tool_use_id|tool_call_id)": "(.*?)"', json.dumps(stub.history))


async def test_a_reply_is_kept_whole_and_goes_back_untouched(stub, wire):
    body = json.loads(json.dumps(THOUGHTFUL[wire]))
    blocks = body.get("content") or body.get("output") or body["choices"][0]["message"]
    received = await receive(stub, wire, body)
    assert json.loads(received.raw) == blocks
    history = await replay(stub, wire, received, Results((OK,)), stale=1)
    assert {"anthropic": history[0].get("content"), "responses": history[:-1], "chat": history[0]}[wire] == blocks


@pytest.mark.parametrize("target", WIRES)
async def test_any_other_origin_gets_only_the_text_and_calls(stub, wire, target):
    received = await receive(stub, wire, THOUGHTFUL[wire])
    history = json.dumps(await replay(stub, target, received, Results((OK,)), name="another"))
    assert "Looking." in history
    assert not re.search("SECRET|new_kind", history)
    assert ids(stub) == ["t1", "t1"]


async def test_stale_reasoning_is_left_out_with_the_ids_that_point_to_it(stub, wire):
    received = await receive(stub, wire, THOUGHTFUL[wire])
    history = json.dumps(await replay(stub, wire, received, Results((OK,)), stale=2))
    assert "SECRET" not in history
    assert "Looking." in history
    assert ids(stub) == ["t1", "t1"]


async def test_bad_calls_are_mended(stub, wire):
    calls = [("", "web.find", '{"q": "cu'), ("dup", "", "[1]"), ("dup", "x" * 99, "{}"), ("a b" * 30, "find", "{}")]
    received = await receive(stub, wire, plain(wire, " \n", calls))
    assert [(each.wire_id, each.name, each.arguments) for each in received.calls] == calls

    history = json.dumps(await replay(stub, wire, received, Results((OK,) * 4)))
    first = ids(stub)
    assert first[:4] == first[4:]
    assert len(set(first)) == 4
    assert first[1] == "dup"
    assert all(re.fullmatch("[a-z0-9]{3,9}", each) for each in first)
    assert re.findall(r'"name": "(.*?)"', history) == ["web_find", "unnamed", "x" * 64, "find"]
    assert len(re.findall(r'"input": {}|"arguments": "{}"', history)) == 4
    assert "\\n" not in history

    await replay(stub, wire, *[received, Results((OK,) * 4)] * 2)
    assert ids(stub)[:8] == first
    assert len(set(ids(stub))) == 8


async def test_a_gateway_gets_its_own_long_ids_back_but_not_anothers(stub):
    received = await receive(stub, "chat", plain("chat", calls=[("x" * 50, "find", "{}")]), "gemini")
    await replay(stub, "chat", received, Results((OK,)), name="gemini")
    assert ids(stub) == ["x" * 50] * 2
    await replay(stub, "chat", received, Results((OK,)), name="llama")
    assert [len(each) for each in ids(stub)] == [9, 9]


async def test_anthropic_gets_all_results_in_one_message_with_error_flags(stub):
    foreign = Reply("elsewhere", Stop.END, calls=(ToolCall("find", "{}", "a"), ToolCall("find", "{}", "b")))
    _, results, after = await replay(stub, "anthropic", foreign, Results((OK, BAD)), HELLO)
    assert [(block["tool_use_id"], block.get("is_error")) for block in results["content"]] == [("a", None), ("b", True)]
    assert after == {"role": "user", "content": "Hello"}


async def test_reasoning_with_nothing_after_it_is_left_out(stub):
    text = {"type": "text", "text": "Hi"}
    received = await receive(stub, "anthropic", message(text, THINKING))
    assert (await replay(stub, "anthropic", received, HELLO))[0]["content"] == [text]
    received = await receive(stub, "responses", response(said("Hi"), REASONING))
    assert (await replay(stub, "responses", received, HELLO))[:-1] == [said("Hi")]


async def test_a_bare_reasoning_id_is_never_sent(stub):
    received = await receive(stub, "responses", response(REASONING | {"encrypted_content": None}, CALL))
    await replay(stub, "responses", received, Results((OK,)))
    assert ids(stub) == ["t1", "t1"]


async def test_a_paused_reply_goes_back_as_the_last_message(stub):
    blocks = [THINKING, {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}]
    received = await receive(stub, "anthropic", message(*blocks, stop="pause_turn"))
    assert await replay(stub, "anthropic", received) == [{"role": "assistant", "content": blocks}]


async def test_chat_joins_adjacent_texts_and_can_bridge_from_results_to_the_user(stub):
    foreign = Reply("elsewhere", Stop.END, calls=(ToolCall("find", "{}", "a"),))
    turns = foreign, Results((OK,)), Text("user", "One"), Text("user", "Two")
    history = await replay(stub, "chat", *turns)
    assert history[2:] == [{"role": "user", "content": "One\n\nTwo"}]
    history = await replay(stub, "chat", *turns, user_after_tool=False)
    assert [entry["role"] for entry in history] == ["assistant", "tool", "assistant", "user"]


async def test_echoing_reasoning_is_a_setting(stub):
    received = await receive(stub, "chat", THOUGHTFUL["chat"])
    assert "SECRET" not in str(await replay(stub, "chat", received, Results((OK,)), echo_reasoning="never"))
    history = await replay(stub, "chat", received, Results((OK,)), Text("assistant", "Hi"), HELLO, name="deepseek-chat")
    assert [entry["reasoning_content"] for entry in history if entry["role"] == "assistant"] == ["", ""]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_conversation_that_changes_vendor_at_every_step_stays_valid(streamed):
    wires = ["anthropic", "openai", "openai-chat"] * 3
    step = reply("Looking.", [call("find", q="a"), call("book", q="b")], thinking="Hmm.")
    with FakeVendor([step] * len(wires)) as vendor:
        turns = [Text("user", "Today is Monday."), HELLO]
        for wire in wires:
            received = await vendor.model(wire).complete(ask(*turns, listener=Heard() if streamed else None))
            assert (received.text, [each.name for each in received.calls]) == ("Looking.", ["find", "book"])
            turns += [received, Results((OK, BAD)), Text("user", "Hurry.")]
