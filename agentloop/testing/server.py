"""The fake vendor's HTTP side: a loopback server in a thread of its own, which sends what it is told to."""

import asyncio
import json
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Thread

from agentloop.testing.seen import utf8
from agentloop.testing.wires.base import Event, Json


@dataclass(frozen=True)
class Answer:
    chunks: Sequence[bytes] = ()
    status: int = 200
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0
    hangs: bool = False  # after the chunks; with none, before even the status line


def encode(body: Json) -> bytes:
    # A lone surrogate becomes the JSON escape for it.
    return json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")


def encode_event(event: Event) -> bytes:
    if isinstance(event, str):
        return b"data: %s\n\n" % utf8(event)
    name = b"event: %s\n" % utf8(event["type"]) if "type" in event else b""
    return b"%sdata: %s\n\n" % (name, encode(event))


@contextmanager
def serve(answer: Callable[[str, bytes], Answer]) -> Iterator[str]:
    """Answer each request by `answer(path, body)`, and yield the server's URL."""
    from aiohttp import web

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        plan = answer(request.path, await request.content.read())
        response = web.StreamResponse(status=plan.status, headers={"content-type": plan.content_type, **plan.headers})
        await asyncio.sleep(plan.delay)
        with suppress(ConnectionError):  # the client may leave at any time
            for chunk in plan.chunks:
                await response.prepare(request)
                await response.write(chunk)
        if plan.hangs:
            await asyncio.Event().wait()
        return response

    async def run() -> None:
        runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None), shutdown_timeout=1e-3)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await stopping.wait()
        await runner.cleanup()

    def run_in_thread() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(run())

    # The socket listens at once, so nothing needs to wait for the thread.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        loop, stopping = asyncio.new_event_loop(), asyncio.Event()
        thread = Thread(target=run_in_thread, name="fake-vendor", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(stopping.set)
            thread.join()
