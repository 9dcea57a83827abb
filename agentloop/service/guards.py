"""What every request must pass, and what every response carries."""

import asyncio
from collections.abc import Callable, Collection

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Send

from agentloop.service.problems import Problem
from agentloop.toolkit.files import MB

BODY_SECONDS, SECONDS_PER_MB = 30, 10
MAX_UPLOAD = 32 * MB  # a message's files in base64, and a history
HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", b"default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def refuse_other_sites(headers: Headers, trusted: Collection[str]) -> None:
    """A page can't forge either header, and a client that sends neither is not a browser."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site is None:
        is_ours = origin is None or origin.partition("://")[2] == headers.get("host")
    else:
        is_ours = site in ("same-origin", "none")
    if not is_ours and origin not in trusted:
        raise Problem(403, "cross_site", "Pages of other origins may not send this request.")


class Body:
    """Refuses a body that is too large or too slow as soon as that is known, whoever reads it."""

    def __init__(self, receive: Receive, headers: Headers, max_body: int, *, has_files: bool) -> None:
        self._receive, self._max_body = receive, max_body
        self._limit = max(max_body, MAX_UPLOAD) if has_files else max_body
        declared = headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > self._limit:
            raise too_large(self._limit)
        self._size, self._began = 0, asyncio.get_running_loop().time()
        self.take_room: Callable[[], None] | None = None  # for each megabyte past `max_body`. It may refuse
        self.room = 0  # that has been taken

    async def __call__(self) -> Message:
        try:
            async with asyncio.timeout_at(self._began + BODY_SECONDS + self.room * SECONDS_PER_MB):
                message = await self._receive()
        except TimeoutError:
            raise Problem(408, "too_slow", f"Send the whole body within {BODY_SECONDS} seconds.") from None
        self._size += len(message.get("body", b""))
        if self._size > self._limit:
            raise too_large(self._limit)
        while self.take_room and self._size > self._max_body + self.room * MB:
            self.take_room()
            self.room += 1
        return message


def too_large(limit: int) -> Problem:
    return Problem(413, "too_large", f"A body may hold at most {limit:,} bytes.")


class Sender:
    """Adds each of `HEADERS` that a response does not set itself."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = False

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.has_begun = True
            given = {name for name, _ in message["headers"]}
            message["headers"] = [*message["headers"], *(pair for pair in HEADERS if pair[0] not in given)]
        await self._send(message)
