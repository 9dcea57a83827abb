"""Tell a ticket system of each handoff, by a signed webhook. Both ends are here.

    agent = Agent(..., on_handoff=sender("https://tickets.example/handoffs", secret))
    app = receiver(secret, tickets)

A delivery that fails is sent again by the next sweep, so the receiver drops repeats by id.
"""

import hmac
import json
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

import aiohttp
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentloop import HandedOff

TOLERANCE_SECONDS = 300


def sign(secret: bytes, body: bytes, sent: int) -> dict[str, str]:
    """The time is signed too, so that a captured delivery soon stops working."""
    signature = hmac.new(secret, b"%d.%b" % (sent, body), "sha256").hexdigest()
    return {"x-sent-at": str(sent), "x-signature": signature}


def is_genuine(secret: bytes, body: bytes, headers: Mapping[str, str]) -> bool:
    """Takes the body's bytes as they came: JSON that has been parsed and written again would not match."""
    sent = headers.get("x-sent-at", "")
    if not sent.isdecimal() or abs(time.time() - float(sent)) > TOLERANCE_SECONDS:
        return False
    expected = sign(secret, body, int(float(sent)))["x-signature"]
    return hmac.compare_digest(expected.encode(), headers.get("x-signature", "").encode())


def sender(url: str, secret: bytes) -> Callable[[HandedOff], Awaitable[None]]:
    async def send(handoff: HandedOff) -> None:
        ticket = {"id": handoff.id, "conversation": handoff.conversation, "briefing": str(handoff.briefing)}
        body = json.dumps(ticket).encode()
        headers = {"content-type": "application/json", **sign(secret, body, int(time.time()))}
        timeout = aiohttp.ClientTimeout(total=10)
        async with aiohttp.request(
            "POST", url, data=body, headers=headers, timeout=timeout, allow_redirects=False
        ) as response:
            if response.status >= 300:  # raising is what has it sent again
                raise ConnectionError(f"The ticket system answered {response.status}.")

    return send


def receiver(secret: bytes, tickets: MutableMapping[str, Any]) -> Starlette:
    async def receive(request: Request) -> Response:
        body = await request.body()
        if not is_genuine(secret, body, request.headers):
            return Response(status_code=401)
        ticket = json.loads(body)
        tickets.setdefault(ticket["id"], ticket)
        return Response(status_code=204)

    return Starlette(routes=[Route("/handoffs", receive, methods=["POST"])], max_body_size=1024 * 1024)
