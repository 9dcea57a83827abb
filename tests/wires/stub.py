"""A loopback server that sends exactly the bytes it is given, and builders for the smallest replies of each wire."""

import asyncio
import json

import pytest
from aiohttp import web

from agentloop.core.model import ModelFailure, Prefix, Request, ToolSpec
from agentloop.core.turns import Text
from agentloop.providers import AnthropicModel, GeminiModel, OpenAIChatModel, OpenAIModel

WIRES = {"anthropic": AnthropicModel, "responses": OpenAIModel, "chat": OpenAIChatModel}
EVERY_WIRE = WIRES | {"gemini": GeminiModel}
NAMES = {"anthropic": "claude-haiku-4-5", "responses": "gpt-5.5", "chat": "gpt-5.5", "gemini": "gemini-4-hydrogen"}
KEY = "sk-not-a-real-key-0123456789"
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
PREFIX = Prefix("Be brief.", (ToolSpec("find", "Find it.", SCHEMA), ToolSpec("book", "Book it.", SCHEMA)))
HELLO = Text("user", "Hello")


class Stub:
    def __init__(self, tls=None):
        self._tls = tls

    async def __aenter__(self):
        self.bodies, self.requests, self.peers = [], [], set()
        self.respond = None
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        self.bodies.append(await request.content.read())
        self.requests.append(request)
        self.peers.add(request.transport.get_extra_info("peername"))
        return await self.respond(request)

    @property
    def sent(self):
        return json.loads(self.bodies[-1])

    @property
    def history(self):
        return [entry for entry in self.sent.get("messages") or self.sent["input"] if entry.get("role") != "system"]

    def model(self, wire, name=None, **settings):
        return EVERY_WIRE[wire](name or NAMES[wire], **{"api_key": KEY, "base_url": self.url} | settings)

    def answers(self, body, status=200, content_type="application/json", headers=None):
        data = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()

        async def respond(_):
            return web.Response(body=data, status=status, headers={"content-type": content_type} | (headers or {}))

        self.respond = respond

    def streams(self, *events):
        self.answers(sse(*events), content_type="text/event-stream")

    def trickles(self, chunks, then=None, status=200, content_type="text/event-stream"):
        async def respond(request):
            response = web.StreamResponse(status=status, headers={"content-type": content_type})
            await response.prepare(request)
            for chunk in chunks:
                await response.write(chunk)
                for _ in range(3):  # lets the client read each chunk by itself
                    await asyncio.sleep(0)
            if then:
                await then(request)
            return response

        self.respond = respond


class Heard:
    def __init__(self):
        self.texts, self.thoughts, self.calls, self.discarded = [], [], {}, []

    def text(self, delta):
        self.texts.append(delta)

    def discard(self):
        self.texts, self.discarded = [], self.texts

    def thinking(self, delta):
        self.thoughts.append(delta)

    def arguments(self, index, name, delta):
        self.calls[index] = (name, self.calls.get(index, ("", ""))[1] + delta)


def ask(*turns, prefix=PREFIX, max_tokens=1000, **fields):
    return Request(prefix, turns or [HELLO], max_tokens, **fields)


async def failure_of(model, request=None):
    with pytest.raises(ModelFailure) as caught:
        await model.complete(request or ask())
    return caught.value


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def message(*blocks, stop="end_turn", **fields):
    return {"content": blocks, "stop_reason": stop, "usage": {"input_tokens": 10, "output_tokens": 5}} | fields


def response(*items, status="completed", **fields):
    return {"output": items, "status": status, "usage": {"input_tokens": 10, "output_tokens": 5}} | fields


def completion(finish="stop", usage=None, **message):
    choice = {"message": {"role": "assistant"} | message, "finish_reason": finish}
    return {"choices": [choice], "usage": usage or {"prompt_tokens": 10, "completion_tokens": 5}}


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]} | fields


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def candidate(*parts, reason="STOP"):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
    return {"candidates": [{"content": {"parts": parts}, "finishReason": reason}], "usageMetadata": usage}


def plain(wire, text="Hi", calls=()):
    """A normal reply. Each call is (id, name, arguments)."""
    if wire == "anthropic":
        uses = [{"type": "tool_use", "id": i, "name": n, "input": _input(a)} for i, n, a in calls]
        return message({"type": "text", "text": text}, *uses, stop="tool_use" if calls else "end_turn")
    if wire == "responses":
        uses = [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in calls]
        return response(said(text), *uses)
    if wire == "gemini":
        uses = [{"functionCall": {"id": i, "name": n, "args": _input(a)}} for i, n, a in calls]
        return candidate({"text": text}, *uses)
    uses = [{"type": "function", "id": i, "function": {"name": n, "arguments": a}} for i, n, a in calls]
    return completion(content=text, tool_calls=uses)


def _input(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def spoken(wire, *deltas):
    """The events of a streamed text, as (opening and deltas, closing)."""
    if wire == "anthropic":
        return [
            {"type": "message_start", "message": message(stop=None, usage={"input_tokens": 10, "output_tokens": 1})},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": d}} for d in deltas),
        ], [
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
            {"type": "message_stop"},
        ]
    if wire == "responses":
        closing = {"type": "response.completed", "response": response(said("".join(deltas)))}
        return [{"type": "response.output_text.delta", "delta": delta} for delta in deltas], [closing]
    if wire == "gemini":
        return [candidate({"text": delta}, reason=None) for delta in deltas], [candidate()]
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
    return [chunk(content=delta) for delta in deltas], [chunk("stop"), usage, "[DONE]"]
