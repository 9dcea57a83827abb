"""The API and its console on loopback, for whoever holds the link."""

import os
import re
import secrets
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from agentloop import Agent, AgentLoopError, NeedsApproval
from agentloop.cli.safe import safe_line

if not (find_spec("starlette") and find_spec("uvicorn")):
    raise click.ClickException("The console needs the `web` extra. In agentloop's folder: pip install '.[web]'")

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Route

from agentloop.service import Principal, console, create_app

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Parts:
    """Who the token's holder is: `owner` on the customer's routes, and `by` on the rest, webhooks included."""

    by: str
    owner: str
    roles: Sequence[str] = ()
    staff_roles: Sequence[str] = ()
    plays_all: bool = False  # in the demo, where nobody else could give a second approval
    token: str = field(default_factory=secrets.token_urlsafe, repr=False)


def local_app(agent: Agent[Any, Any], parts: Parts, *, tips: Sequence[str] | None = None) -> "ASGIApp":
    """With `tips`, even none, the console has a customer's chat that offers them."""
    staff, customer = Principal(parts.by, ["operator", *parts.staff_roles]), Principal(parts.owner, parts.roles)
    others = {"conversations": customer, "webhooks": Principal(parts.by, ["integration"])}

    async def authenticate(request: "Request") -> Principal | None:
        section = request.scope["path"].removeprefix("/").partition("/")[0]
        if section in ("", "console"):  # the page must load before it can send the token, and it holds no data
            return Principal("visitor")
        if secrets.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {parts.token}".encode()):
            if section in others:
                return others[section]
            return await _in_the_demo(agent, staff, request.scope["path"]) if parts.plays_all else staff
        return None

    agent.store_was_chosen = True  # the default one is right here: the other commands share it
    app = create_app(agent, authenticate=authenticate)
    chat = None if tips is None else {"owner": parts.owner, "tips": tips}
    app.routes[:0] = [Route("/", console.redirect), console.settings_route(token=True, chat=chat)]
    # Another site can point its own name at loopback.
    return TrustedHostMiddleware(app, [LOOPBACK, "localhost"])


async def _in_the_demo(agent: Agent[Any, Any], staff: Principal, path: str) -> Principal:
    """Each approval but the last is a colleague's, as the console offers none to someone who has given theirs."""
    if match := re.fullmatch(r"/cases/(.+)/approvals/([^/]+)/approve", path):
        with suppress(AgentLoopError):  # the route says what is wrong
            status = await agent.status(match[1], by=staff.id)
            for approval in status.approvals if isinstance(status, NeedsApproval) else ():
                if approval.id == match[2] and (number := len(approval.approved_by) + 1) < approval.count:
                    return Principal(f"colleague {number}", staff.roles)
    return staff


def serve(agent: Agent[Any, Any], parts: Parts, port: int, *, tips: Sequence[str] | None = None) -> None:
    config = uvicorn.Config(local_app(agent, parts, tips=tips), log_level="warning", proxy_headers=False, ws="none")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too unwinds, once the app has drained
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        models = ", then ".join(route.model.name for route in agent.setup.routes)
        click.echo(safe_line(f"The console of {agent.name} (model: {models}) is at"), err=True)
        click.echo(f"http://{LOOPBACK}:{listener.getsockname()[1]}/console/#token={parts.token}")
        click.echo("Whoever has this link is an operator. Ctrl-C lets writes finish, then stops.", err=True)
        uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise click.ClickException(f"Can't listen on port {port}: {why}. Leave --port out for a free one.") from None
