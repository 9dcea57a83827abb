"""Events on their way from a task to a response, which either can outlive."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agentloop.service.problems import Problem

PING_SECONDS = 15  # proxies close a connection that is silent for long
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


def encode(data: Any) -> bytes:
    return to_json(data, inf_nan_mode="null")


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


class Feed:
    """Putting never waits, so a slow client can't hold up a run. As an ASGI app, it sends server-sent events."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._events: list[tuple[str, Any, int | None]] = []
        self._changed = asyncio.Event()
        self.has_ended = False
        self._problem: Problem | None = None
        self.frame: Callable[[str, Any, int | None], bytes] = _frame  # another protocol sets its own, and its headers
        self.headers: list[tuple[bytes, bytes]] = []
        self.before_sending: Callable[[], Awaitable[None]] | None = None

    def put(self, name: str, data: Any, number: int | None = None) -> None:
        if not self.has_ended:
            self._events.append((name, data, number))
            self._changed.set()

    def put_text(self, text: str) -> None:
        """Deltas that are waiting together go out as one."""
        if self._events and self._events[-1][0] == "text_delta":
            self._events[-1][1].append(text)
        else:
            self.put("text_delta", [text])

    def put_latest(self, name: str, data: Any) -> None:
        """For an event that makes the one before it pointless."""
        if self._events and self._events[-1][0] == name and not self.has_ended:
            self._events.pop()
        self.put(name, data)

    def end(self, problem: Problem | None = None) -> None:
        if not self.has_ended:
            self.has_ended, self._problem = True, problem
            self._changed.set()

    def cut_off(self, problem: Problem) -> None:
        """End it, and send nothing more of what was put."""
        self._events, self.has_ended, self._problem = [], True, problem

    async def first(self) -> Any:
        """The first event's data. A problem that comes before any event is raised, as it can still set the status."""
        await self._changed.wait()
        if not self._events:
            raise self._problem or AssertionError("A feed ended with nothing to say.")
        return self._events[0][1]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.first()
        watching = asyncio.create_task(self._watch())
        try:
            with contextlib.suppress(OSError):  # how some servers say that the client has left
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS + self.headers})
                while True:
                    await self._changed.wait()
                    if self.before_sending:
                        await self.before_sending()
                    is_last = self.has_ended
                    await send({"type": "http.response.body", "body": self._take(), "more_body": not is_last})
                    if is_last:
                        return
        finally:
            watching.cancel()

    def _take(self) -> bytes:
        events, self._events = self._events, []
        self._changed.clear()
        if self.has_ended:
            events.append(("error", self._problem.body, None) if self._problem else ("end", None, None))
        return b"".join(self.frame(*event) for event in events) or b":\n\n"

    async def _watch(self) -> None:
        while not self.has_ended:
            try:
                async with asyncio.timeout(PING_SECONDS):
                    if (await self._receive())["type"] == "http.disconnect":
                        self.end()
            except TimeoutError:
                self._changed.set()


def _frame(name: str, data: Any, number: int | None) -> bytes:
    if name == "end":
        return b""
    body = encode({"text": "".join(data)} if name == "text_delta" else data)  # JSON has no line breaks
    return b"event: %b\n%bdata: %b\n\n" % (name.encode(), b"" if number is None else b"id: %d\n" % number, body)
