"""Thinking that a server leaves in the text."""

import asyncio
from itertools import chain

import pytest

from tests.wires.stub import EVERY_WIRE, Heard, ask, chunk, completion, failure_of, plain, spoken, sse

TEXTS = {  # and the answer in each
    "<think>Secret <b>.</think>\n\nIn Oslo.": "In Oslo.",
    "\n<think>\nSecret\n</think>\n<think></think>In <think>Oslo.": "In <think>Oslo.",
    "<think>Secret, and never closed": "",
    "Secret.\n</think>\n\nIn Oslo.": "In Oslo.",
    'Secret "x"</think>{"a": 1}': '{"a": 1}',
    "Secret too </think>\nIn Oslo.": "In Oslo.",
    "</think>In Oslo.": "In Oslo.",
}
TEXTS |= {
    text: text
    for text in (
        "Write <think>a draft</think> first.",
        "It ends with </think>, or `</think>`.",
        '{"quote": "a.</think>b"}',
        " <thin> is no tag",
        "<thi",
    )
}


@pytest.mark.parametrize("wire", EVERY_WIRE)
@pytest.mark.parametrize("size", [None, 1, 5, 100], ids=lambda size: f"deltas of {size}")
async def test_leading_thinking_is_no_part_of_the_answer(stub, wire, size):
    for number, (text, answer) in enumerate(TEXTS.items()):
        deltas = [text[start : start + size] for start in range(0, len(text), size)] if size else []
        stub.streams(*chain(*spoken(wire, *deltas))) if size else stub.answers(plain(wire, text))
        model, heard = stub.model(wire, f"qwq-{number}"), Heard()
        reply = await model.complete(ask(listener=heard))
        assert (reply.text, "".join(heard.texts)) == (answer, answer)
        assert wire == "gemini" or not heard.discarded  # whose models are never held back
        assert ("Secret" in "".join(heard.thoughts)) == ("Secret" in text) == ("Secret" in reply.raw)


async def test_a_model_that_thinks_with_no_opening_tag_is_found_out_once(stub, monkeypatch):
    monkeypatch.setattr("agentloop.providers.wires.thinking.HOLD_SECONDS", 0.01)

    async def finish(request):
        while not (heard.texts or len(stub.requests) > 1):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.03)
        await request.writer.write(sse(chunk("stop", content="</think>Hi")))

    stub.trickles([sse(chunk(content="Secret."))], then=finish)
    for shown in (["Secret.", "</think>Hi"], []):
        heard = Heard()
        await stub.model("chat", "local").complete(ask(listener=heard))
        assert (heard.discarded, heard.texts) == (shown, ["Hi"])

    stub.answers(completion("length", content="Secret, and cut"))
    assert (await stub.model("chat", "local").complete(ask())).text == ""
    stub.streams(chunk(content="Secret, and broken off"))
    await failure_of(stub.model("chat", "local"), ask(listener=(heard := Heard())))
    assert (heard.texts, heard.thoughts) == ([], ["Secret, and broken off"])


@pytest.mark.parametrize("sign", ["an earlier reply", "reasoning in its own field"])
async def test_text_streams_at_once_when_it_cannot_be_thinking(stub, sign):
    model, heard = stub.model("chat", "deepseek-r1"), Heard()

    async def finish(request):
        while not heard.texts:
            await asyncio.sleep(0.01)
        await request.writer.write(sse(chunk("stop")))

    if sign == "an earlier reply":
        stub.answers(plain("chat"))
        await model.complete(ask())
    stub.trickles([sse(chunk(reasoning="Hm." if "reasoning" in sign else None), chunk(content="Hi"))], then=finish)
    assert (await asyncio.wait_for(model.complete(ask(listener=heard)), 30)).text == "Hi"
