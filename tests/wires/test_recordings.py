"""Real traffic, served again through the real SDKs. The SDKs' own parsers and accumulators say what is right."""

import json
import os
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import pytest

from agentloop.core.model import Fault
from agentloop.core.turns import Result, Results, Stop, Text, Tokens
from tests.wires.stub import HELLO, KEY, Heard, ask, failure_of

FOLDER = os.environ.get("AGENTLOOP_RECORDINGS")
pytestmark = [
    pytest.mark.skipif(not FOLDER, reason="set AGENTLOOP_RECORDINGS to a folder of recorded vendor traffic"),
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
]

# The exchanges that hold no reply, by name and turn.
ERRORS = {
    ("test_model_name_suggestion[anthropic]", 0): Fault.PERMANENT,
    ("test_tool_regular_error", 0): Fault.PERMANENT,
    ("test_openai_o1_mini_system_role[developer]", 0): Fault.PERMANENT,
    ("test_openai_o1_mini_system_role[system]", 0): Fault.PERMANENT,
    ("test_openai_web_search_tool_model_not_supported", 0): Fault.PERMANENT,
    ("test_openrouter_stream_error", 0): Fault.PERMANENT,
    ("test_invalid_response", 0): Fault.TRANSIENT,
    ("test_text_response", 0): Fault.TRANSIENT,
}


@dataclass
class Expected:
    stop: Stop
    text: str = ""
    calls: list = field(default_factory=list)
    tokens: Tokens | None = None


def exchanges(wire):
    with Path(FOLDER, f"{wire}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def is_stream(exchange):
    return "event-stream" in exchange["content_type"]


def fault_of(exchange):
    if exchange["status"] != 200 and "tool_use_failed" not in exchange["response"]:
        unknown_model = exchange["status"] == 404 or "model_not_found" in exchange["response"]
        return Fault.UNAVAILABLE if unknown_model or exchange["status"] in (401, 402, 403) else Fault.PERMANENT
    return ERRORS.get((exchange["name"], exchange["turn"]))


async def by_anthropic(client, streamed):
    arguments = {"model": "m", "max_tokens": 1, "messages": []}
    if streamed:
        async with client.beta.messages.stream(**arguments) as stream:
            message = await stream.get_final_message()
    else:
        message = await client.beta.messages.create(**arguments)
    parts = message.usage.iterations or [message.usage]
    read = sum(part.cache_read_input_tokens or 0 for part in parts)
    written = sum(part.cache_creation_input_tokens or 0 for part in parts)
    fresh, output = sum(part.input_tokens for part in parts), sum(part.output_tokens for part in parts)
    searches = message.usage.server_tool_use.web_search_requests if message.usage.server_tool_use else 0
    return Expected(
        {"end_turn": Stop.END, "tool_use": Stop.END, "stop_sequence": Stop.END}[message.stop_reason],
        "".join(block.text for block in message.content if block.type == "text"),
        [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"],
        Tokens(fresh + read + written, output, read, written, searches=searches),
    )


async def by_responses(client, streamed):
    response = await client.responses.create(model="m", input="", stream=streamed)
    if streamed:
        response = [event async for event in response][-1].response
    if any(getattr(item, "phase", None) == "final_answer" for item in response.output):
        response.output = [item for item in response.output if getattr(item, "phase", None) != "commentary"]
    usage = response.usage
    details = usage and usage.input_tokens_details
    cached = (details.cached_tokens, details.cache_write_tokens or 0) if details else ()
    actions = [item.action for item in response.output if item.type == "web_search_call"]
    searches = sum(not action or action.type == "search" for action in actions)
    return Expected(
        {"completed": Stop.END, "complete": Stop.END, "queued": Stop.UNKNOWN}[response.status],
        response.output_text,
        [(it.call_id, it.name, json.loads(it.arguments)) for it in response.output if it.type == "function_call"],
        Tokens(usage.input_tokens, usage.output_tokens, *cached, searches=searches)
        if usage and usage.total_tokens
        else None,
    )


async def by_chat(client, streamed):
    import openai

    try:
        completion = await client.chat.completions.create(model="m", messages=[], stream=streamed)
        if streamed:
            completion = await accumulate(completion)
    except openai.APIError as error:
        assert error.code == "tool_use_failed"
        return Expected(Stop.MALFORMED)
    message, usage = completion.choices[0].message, completion.usage
    details = usage.prompt_tokens_details
    read = (details and details.cached_tokens) or usage.model_extra.get("num_cached_tokens")
    return Expected(
        Stop.LENGTH if completion.choices[0].finish_reason == "length" else Stop.END,
        words(message.content),
        [(it.id, it.function.name, json.loads(it.function.arguments or "{}")) for it in message.tool_calls or ()],
        Tokens(
            usage.prompt_tokens,
            usage.total_tokens - usage.prompt_tokens,
            read or usage.model_extra.get("cached_tokens", 0),
            (details and details.cache_write_tokens) or 0,
        ),
    )


async def accumulate(stream):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat.chat_completion_chunk import ChoiceDelta

    state, usage = ChatCompletionStreamState(), None
    async for chunk in stream:
        usage = chunk.usage or usage
        chunk.object = "chat.completion.chunk"
        for choice in chunk.choices:  # the accumulator takes only OpenAI's own fields
            choice.delta = ChoiceDelta(content=words(choice.delta.content), tool_calls=choice.delta.tool_calls)
        state.handle_chunk(chunk)
    state.current_completion_snapshot.usage = usage
    return state.current_completion_snapshot


def words(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


ORACLES = {"anthropic": by_anthropic, "responses": by_responses, "chat": by_chat}


@pytest.fixture
async def sdk(stub, wire):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

    async with (AsyncAnthropic if wire == "anthropic" else AsyncOpenAI)(api_key=KEY, base_url=stub.url) as client:
        yield client


def serve(stub, exchange):
    stub.answers(exchange["response"], exchange["status"], exchange["content_type"])
    return ask(max_tokens=20_000, listener=Heard() if is_stream(exchange) else None)


async def test_every_recorded_reply_decodes_as_the_sdk_reads_it(stub, wire, sdk):
    model, recorded = stub.model(wire), exchanges(wire)
    assert recorded
    for exchange in recorded:
        request, name = serve(stub, exchange), (exchange["name"], exchange["turn"])
        if fault := fault_of(exchange):
            assert (await failure_of(model, request)).fault is fault, name
            continue
        reply = await model.complete(request)
        calls = [(call.wire_id, call.name, json.loads(call.arguments)) for call in reply.calls]
        expected = await ORACLES[wire](sdk, is_stream(exchange))
        if expected.text.lstrip().startswith("<think>"):
            expected.text = expected.text.partition("</think>")[2].lstrip()
        assert Expected(reply.stop, reply.text, calls, reply.tokens) == expected, name
        if request.listener and reply.stop is Stop.END:
            assert "".join(request.listener.texts) == reply.text, name
            for index, (tool, arguments) in request.listener.calls.items():
                assert (tool, json.loads(arguments)) == calls[index][1:], name


OPAQUE = ("signature", "data", "thinking", "encrypted_content", "reasoning_content", "reasoning")


def essentials(value):
    """The call ids and the reasoning in any wire's messages, in order."""
    if isinstance(value, list):
        return [found for entry in value for found in essentials(entry)]
    if not isinstance(value, dict) or value.get("role") in ("user", "tool") or "output" in value:
        return []
    found = [(key, value[key]) for key in OPAQUE if isinstance(value.get(key), str) and value[key]]
    if value.get("type") in ("tool_use", "function", "function_call"):
        found.append(("call", value.get("call_id") or value["id"]))
    return found + [
        each for key in ("content", "reasoning_details", "tool_calls") for each in essentials(value.get(key))
    ]


async def test_a_reply_is_replayed_with_all_that_the_recorded_client_sent_back(stub, wire):
    model, recorded, compared = stub.model(wire, "recorded"), exchanges(wire), 0
    key = "input" if wire == "responses" else "messages"
    for exchange, following in pairwise(recorded):
        if (following["name"], following["turn"] - 1) != (exchange["name"], exchange["turn"]) or fault_of(exchange):
            continue
        reply = await model.complete(serve(stub, exchange))
        if reply.stop is not Stop.END or not all(call.wire_id for call in reply.calls):
            continue
        after = Results((Result("{}", False),) * len(reply.calls)) if reply.calls else Text("user", "And?")
        await model.complete(ask(HELLO, reply, after, listener=serve(stub, exchange).listener))
        # The recorded client also added turns of its own; what counts is what it took from this reply.
        before = essentials(exchange["request"].get(key))
        theirs = [it for it in essentials(following["request"].get(key)) if it not in before]
        theirs = [it for it in theirs if it[0] != "call" or it[1] in {call.wire_id for call in reply.calls}]
        ours = essentials(stub.history)
        if is_stream(exchange):  # OpenAI encrypts the same reasoning afresh for each event
            ours, theirs = ([(k, k == "encrypted_content" or v) for k, v in side] for side in (ours, theirs))
        assert [it for it in ours if it in theirs] == theirs, exchange["name"]
        compared += bool(theirs)
    assert compared > 20
