"""The model: it answers at once, and refuses a request that lacks any of the tools or of the run's history.

It searches a request's bytes and never parses them, so that its own cost stays small. Its URLs are /WIRE/..., and
/cpu gives the seconds that it has used.
"""

import asyncio
import json
import re
import time
from contextlib import suppress
from functools import cache, partial

from benchmarks.wires import WIRES
from benchmarks.workloads import INSTRUCTIONS, RECEIPT, RECORD, SUBJECTS, words

PATHS = {"/messages/v1/messages": "messages", "/responses/responses": "responses", "/chat/chat/completions": "chat"}
SCRIPT = re.compile(rb"Case (\w+): (\d+) (lookups|calls), (\d+) words, (\w+)\.")
RESULTS = RECORD.encode(), RECEIPT.encode()  # of a read and of a write
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"

steps_taken: dict[bytes, int] = {}


class Refused(Exception):
    pass


def check(body: bytes, run: bytes, step: int, writes: bool) -> None:
    """Each earlier call and its whole result must be there, in order, with the tools and instructions around them."""
    first = last = 0
    for earlier in range(step):
        key, expected = b"%s-%d" % (run, earlier), RESULTS[writes and earlier % 2]
        call = body.find(b"_" + key + b'"', last)
        result = body.find(key + b": ", call) + len(key) + 2
        if call < 0 or not body.startswith(expected, result):
            raise Refused(f"Request {step + 1} lacks the call or the result of step {earlier + 1}.")
        first, last = first or call, result + len(expected)
    rest = body[:first] + body[last:]
    for text in [INSTRUCTIONS, *(f'"lookup_{subject}"' for subject in SUBJECTS)]:
        if text.encode() not in rest:
            raise Refused(f"Request {step + 1} lacks {text}")


def reply(path: str, body: bytes) -> tuple[list[bytes], bool]:
    """The writes that answer a request, and whether to pause between them."""
    if path == "/cpu":
        return [plain(time.process_time())], False
    if path not in PATHS or not (script := SCRIPT.match(body, body.rfind(b"Case "))):
        raise Refused(f"A request to {path} is on no wire, or lacks the prompt.")
    run, tool_steps, deltas, delivery = script[1], int(script[2]), int(script[4]), script[5].decode()
    step, writes = steps_taken.get(run, 0), script[3] == b"calls"
    check(body, run, step, writes)
    wire, key, tokens = WIRES[PATHS[path]], f"{run.decode()}-{step}", len(body) // 4
    if step < tool_steps:
        steps_taken[run] = step + 1
        name = "book_repair" if writes and step % 2 else f"lookup_{SUBJECTS[step % len(SUBJECTS)]}"
        return [plain(wire.call(key, name, {"key": key, "limit": 10}, tokens))], False
    if delivery == "whole":
        key = f"{key}-answer-{len(body)}"  # one peer would replace an earlier message with the same id
        return [plain(wire.answer(key, words(deltas), tokens))], False
    return stream(PATHS[path], deltas, delivery == "burst"), delivery == "paced"


def plain(value: object, status: str = "200 OK") -> bytes:
    body = json.dumps(value)
    return f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


@cache
def stream(wire: str, deltas: int, burst: bool) -> list[bytes]:
    return chunked(list(WIRES[wire].stream("streamed", words(deltas), 800)), burst)


def chunked(events: list[str], burst: bool) -> list[bytes]:
    chunks = [f"{len(text):x}\r\n{text}\r\n".encode() for text in [*(["".join(events)] if burst else events), ""]]
    return [b"".join([STREAM_HEAD, *chunks])] if burst else [STREAM_HEAD, *chunks]


async def reply_at_once(path: str, body: bytes) -> tuple[list[bytes], bool]:
    return reply(path, body)


async def serve(respond, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            length = re.search(r"content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            try:
                writes, paced = await respond(head.split(" ", 2)[1].partition("?")[0], body)
            except Refused as refusal:
                error = {"type": "invalid_request_error", "message": str(refusal)}
                writes, paced = [plain({"type": "error", "error": error}, "400 Bad Request")], False
            for data in writes:
                writer.write(data)  # asyncio sends at once, with TCP_NODELAY
                await writer.drain()
                if paced:
                    await asyncio.sleep(0.001)
    writer.close()


async def main(respond=reply_at_once) -> None:
    server = await asyncio.start_server(partial(serve, respond), "127.0.0.1", 0, backlog=1024, limit=1 << 20)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(open(0).read)  # noqa: SIM115  # it lives until the runner closes this pipe


if __name__ == "__main__":
    asyncio.run(main())
