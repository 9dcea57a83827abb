"""Google's recorded traffic. Its SDK's own types say what each reply means, and the fake accepts each request."""

import json
import os
from pathlib import Path

import pytest
from google.genai.types import GenerateContentResponse

from agentloop import GeminiModel
from agentloop.core.model import Fault
from agentloop.core.turns import Result, Results, Stop
from agentloop.testing.wires import BY_NAME
from tests.wires.stub import HELLO, KEY, Heard, ask, failure_of

FOLDER = os.environ.get("AGENTLOOP_RECORDINGS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="AGENTLOOP_RECORDINGS does not name a folder of recorded traffic")

STOPS = {
    "STOP": Stop.END,
    "MAX_TOKENS": Stop.LENGTH,
    "SAFETY": Stop.REFUSAL,
    "MODEL_ARMOR": Stop.REFUSAL,
    "UNEXPECTED_TOOL_CALL": Stop.MALFORMED,
}
STRICTER = {
    "signature": "the fake can verify only its own signatures",
    "blank_text": "Google has taken an empty prompt, and is also reported to refuse one",
}


def recorded():
    for exchange in map(json.loads, Path(FOLDER, "gemini.jsonl").read_bytes().splitlines()):
        exchange["streamed"] = "stream" in exchange["content_type"]
        events = [line[5:] for line in exchange["response"].split("\n") if line.startswith("data:")]
        texts = events if exchange["streamed"] else [exchange["response"]]
        yield exchange, [GenerateContentResponse._from_response(response=json.loads(text), kwargs={}) for text in texts]


def signed(parts):
    return [part.model_dump(exclude={"function_call": {"id"}}) for part in parts if part.thought_signature]


async def test_every_reply_decodes_as_the_sdk_reads_it_and_goes_back_with_its_signatures(stub):
    model, seen = GeminiModel("gemini-3-flash-preview", api_key=KEY, base_url=stub.url), 0
    for exchange, chunks in recorded():
        seen += 1
        stub.answers(exchange["response"], content_type=exchange["content_type"])
        heard, last = Heard() if exchange["streamed"] else None, chunks[-1]
        if not last.candidates:
            assert (await failure_of(model)).fault is Fault.BLOCKED and last.prompt_feedback.block_reason
            continue

        reply = await model.complete(ask(listener=heard))

        parts = [part for chunk in chunks for part in chunk.parts or ()]
        calls = [(each.name, each.args, each.id or "") for chunk in chunks for each in chunk.function_calls or ()]
        usage, tokens = last.usage_metadata, reply.tokens
        assert reply.stop is STOPS[last.candidates[0].finish_reason.value], exchange["name"]
        assert reply.text == "".join(chunk.text or "" for chunk in chunks)
        assert not heard or "".join(heard.texts) == reply.text
        assert tokens.output == (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        assert tokens.input + tokens.output == usage.total_token_count
        assert tokens.cache_read == (usage.cached_content_token_count or 0)
        if reply.stop is Stop.END and (reply.text.strip() or calls):
            assert [(each.name, json.loads(each.arguments), each.wire_id) for each in reply.calls] == calls
            await model.complete(ask(HELLO, reply, Results((Result("{}", False),) * len(calls)), listener=heard))
            sent = {"candidates": [{"content": stub.sent["contents"][1]}]}
            assert signed(GenerateContentResponse._from_response(response=sent, kwargs={}).parts) == signed(parts)
    assert seen > 250


def test_the_fake_accepts_what_google_accepted():
    wire, refused = BY_NAME["gemini"], {}
    for exchange, chunks in recorded():
        body = exchange["request"] | {"model": chunks[-1].model_version}
        refused |= {rejection.rule: (exchange["name"], rejection.message) for rejection in wire.check(body)}
        seen = wire.see(body)
        assert len(seen.calls) == len(seen.results)

    assert refused.keys() == STRICTER.keys(), refused
