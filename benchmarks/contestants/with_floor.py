"""The least that a step can cost in Python: one aiohttp post, its JSON, and the tool. No SDK, check, log or store."""

import os

import aiohttp
from pydantic_core import from_json, to_json

from benchmarks.contestants.with_bare import FUNCTIONS, OFFERS, SCHEMA
from benchmarks.workloads import INSTRUCTIONS

PATHS = {"messages": "/v1/messages", "responses": "/responses", "chat": "/chat/completions"}

_sessions = []  # the process ends without closing them, and one that was collected first would complain


async def on_messages(reply, call):
    """Like the two below, it gives the answer, or the messages that the history gains."""
    if "text" in (block := reply["content"][0]):
        return block["text"]
    result = {"type": "tool_result", "tool_use_id": block["id"]}
    result["content"] = await call(block["name"], block["input"])
    return [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


async def on_responses(reply, call):
    if "content" in (item := reply["output"][0]):
        return item["content"][0]["text"]
    result = await call(item["name"], from_json(item["arguments"]))
    return [item, {"type": "function_call_output", "call_id": item["call_id"], "output": result}]


async def on_chat(reply, call):
    if (message := reply["choices"][0]["message"])["content"]:
        return message["content"]
    asked = message["tool_calls"][0]
    result = await call(asked["function"]["name"], from_json(asked["function"]["arguments"]))
    return [message, {"role": "tool", "tool_call_id": asked["id"], "content": result}]


STEPS = {"messages": on_messages, "responses": on_responses, "chat": on_chat}


def text_in(event):
    delta = event["choices"][0]["delta"] if event.get("choices") else event.get("delta", "")
    return delta if isinstance(delta, str) else delta.get("text") or delta.get("content") or ""


def connect(setup, **options):
    """A session, the wire's URL, and the start of every request."""
    connector, cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
    _sessions.append(session := aiohttp.ClientSession(connector=connector, cookie_jar=cookies, **options))
    opening = to_json([setup.model, INSTRUCTIONS, [offer | {"parameters": SCHEMA} for offer in OFFERS]])
    return session, os.environ["OPENAI_BASE_URL"] + PATHS[setup.wire], opening


async def build(setup):
    session, url, opening = connect(setup)
    step = STEPS[setup.wire]

    def call(name, arguments):
        return FUNCTIONS[name](**arguments)

    async def run(prompt, conversation):
        parts = [opening, to_json(prompt)]
        while True:
            async with session.post(url, data=b"[%b]" % b",".join(parts)) as response:
                if isinstance(more := await step(from_json(await response.read()), call), str):
                    return more
            parts.append(to_json(more))

    async def stream(prompt, conversation):
        pending = b""
        async with session.post(url, data=b"[%b,%b]" % (opening, to_json(prompt))) as response:
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        yield text_in(from_json(line[6:]))

    return run, stream
