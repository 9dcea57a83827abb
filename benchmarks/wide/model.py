"""The model for these cases: it follows the script in the latest prompt, on Messages or on Gemini's API."""

import asyncio
import json
import re
from collections import Counter
from secrets import token_hex
from typing import NamedTuple

from benchmarks import server
from benchmarks.wires import WIRES

ANSWER = "That is all."
MESSAGES = WIRES["messages"]

steps_taken: Counter[str] = Counter()
waiting: list[asyncio.Event] = []


class Script(NamedTuple):
    tool: str = "lookup"
    steps: int = 0  # with calls; one more gives the answer
    calls: int = 1  # in each
    rows: int = 0  # for an answer in JSON
    crowd: int = 0  # no answer comes until that many requests are waiting
    apart: float = 0  # seconds between their answers

    def prompt(self) -> str:
        return f"Script {token_hex(8)} {' '.join(map(str, self))};"


def rows(number: int) -> list[dict]:
    return [{"sku": f"A-{row}", "note": f"Mail ann{row}@example.com today.", "cents": row} for row in range(number)]


def gemini(parts: list[dict], tokens: int) -> dict:
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 30, "totalTokenCount": tokens + 30}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


def calling(script: Script, key: str, is_gemini: bool, tokens: int) -> dict:
    keys = [f"{key}-{number}" for number in range(script.calls)]
    if is_gemini:
        calls = [{"id": key, "name": script.tool, "args": {"key": key}} for key in keys]
        return gemini([{"functionCall": call, "thoughtSignature": "c2lnbmVk" * 40} for call in calls], tokens)
    replies = [MESSAGES.call(key, script.tool, {"key": key}, tokens) for key in keys]
    return replies[0] | {"content": [reply["content"][0] for reply in replies]}


async def wait_for_crowd(script: Script) -> None:
    waiting.append(turn := asyncio.Event())
    if len(waiting) == script.crowd:
        for place, each in enumerate(waiting):
            asyncio.get_running_loop().call_later(place * script.apart, each.set)
        waiting.clear()
    await turn.wait()


async def respond(path: str, body: bytes) -> tuple[list[bytes], bool]:
    tokens, is_gemini = body.count(b" ") + 100, path.startswith("/gemini")  # a token a word, so files cost none
    if "count" in path:
        return [server.plain({"input_tokens": tokens, "totalTokens": tokens})], False
    if b"You condense the transcript" in body:
        return [server.plain(MESSAGES.answer("summary", ["Records were looked up."], tokens))], False
    run, tool, *numbers, apart = re.match(rb"[^;]*", body[body.rindex(b"Script ") + 7 :])[0].decode().split()
    script = Script(tool, *map(int, numbers), float(apart))
    if script.crowd:
        await wait_for_crowd(script)
    if (step := steps_taken.pop(run, 0)) < script.steps:
        steps_taken[run] = step + 1
        return [server.plain(calling(script, f"{run}-{step}", is_gemini, tokens))], False
    text = json.dumps({"rows": rows(script.rows)}) if script.rows else ANSWER
    if b'"stream":true' in body:
        return server.chunked(list(MESSAGES.stream(run, re.findall(".{1,16}", text), tokens)), burst=False), False
    return [
        server.plain(gemini([{"text": text}], tokens) if is_gemini else MESSAGES.answer(run, [text], tokens))
    ], False


if __name__ == "__main__":
    asyncio.run(server.main(respond))
