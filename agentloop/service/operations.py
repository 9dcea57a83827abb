"""A route and its description in one place, so that the OpenAPI document can't drift from what is served."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from agentloop.core.outcomes import Approval
from agentloop.observers.projection import View
from agentloop.service.exchanges import Exchange
from agentloop.service.problems import Problem

Handler: TypeAlias = Callable[..., Awaitable[ASGIApp]]
EXCHANGE = "agentloop.exchange"  # its key in the ASGI scope


@dataclass(frozen=True, slots=True)
class Operation:
    """The handler takes the exchange, then the body or the query if there is one. Its docstring is published."""

    method: str
    path: str
    handler: Handler
    returns: Any = None  # the shape of its JSON
    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    events: str = ""  # what its stream holds, if it has one
    headers: Mapping[str, str] = field(default_factory=dict)
    role: Literal["operator", "integration"] | None = None  # that the caller needs
    status: int = 200
    files: Literal["form", "inline"] | None = None  # how its body can hold files, which let it pass `max_body`
    media_types: tuple[str, ...] = ()  # of what it returns, if that is a file
    may_be_empty: bool = False  # a 204

    async def respond(self, exchange: Exchange) -> ASGIApp:
        if self.role and self.role not in exchange.principal.roles:
            raise Problem(403, "forbidden", f"This needs the role `{self.role}`.")
        exchange.as_staff = self.role == "operator"
        if self.body:
            return await self.handler(exchange, await exchange.body(self.body, takes_form=self.files == "form"))
        return await (self.handler(exchange, exchange.query(self.query)) if self.query else self.handler(exchange))


class Endpoint:
    """The operations of one path, as an ASGI app."""

    def __init__(self, operations: list[Operation]) -> None:
        self._operations = {operation.method: operation for operation in operations}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in self._operations:
            allowed = ", ".join(self._operations)
            raise Problem(405, "method_not_allowed", f"This path takes {allowed}.", {"allow": allowed})
        response = await self._operations[scope["method"]].respond(scope[EXCHANGE])
        await response(scope, receive, send)


def approval_named(exchange: Exchange, seen: View) -> Approval:
    found = seen.approvals.get(exchange.request.path_params["approval"])
    if found is None:
        raise Problem(404, "not_found", "This conversation has no such approval.")
    refuse_without_deps(exchange, seen)
    return found


def call_named(exchange: Exchange, seen: View) -> str:
    call: str = exchange.request.path_params["call"]
    if not seen.has_call(call):
        raise Problem(404, "not_found", "This conversation has no such call.")
    return call


def refuse_without_deps(exchange: Exchange, seen: View) -> None:
    if seen.has_deps and exchange.agent.setup.load_deps is None:
        raise Problem(409, "wrong_state", "This run can only be carried on by the program that began it.")
