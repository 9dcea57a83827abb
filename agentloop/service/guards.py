"""What every request must pass, and what every response carries."""

import asyncio
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Send

from agentloop.service.problems import Problem

BODY_SECONDS = 30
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


def limited(receive: Receive, headers: Headers, limit: int) -> Receive:
    """Refuses a body that is too large or too slow as soon as that is known, whoever reads it."""
    declared = headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise _too_large(limit)
    size, give_up = 0, asyncio.get_running_loop().time() + BODY_SECONDS

    async def receive_within_limit() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout_at(give_up):
                message = await receive()
        except TimeoutError:
            raise Problem(408, "too_slow", f"Send the whole body within {BODY_SECONDS} seconds.") from None
        if (size := size + len(message.get("body", b""))) > limit:
            raise _too_large(limit)
        return message

    return receive_within_limit


def _too_large(limit: int) -> Problem:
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
