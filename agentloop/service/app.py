"""The ASGI app: every request is checked, authenticated and given a slot before any route sees it."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Collection
from functools import partial

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.routing import BaseRoute, Match, Route, Router
from starlette.types import Receive, Scope, Send

from agentloop.core.errors import ConfigError
from agentloop.service import console
from agentloop.service.exchanges import FORM, Exchange, Terms, media_type
from agentloop.service.feeds import Json
from agentloop.service.guards import Body, Sender, refuse_other_sites
from agentloop.service.openapi import OPERATIONS
from agentloop.service.operations import EXCHANGE, Endpoint
from agentloop.service.principals import Authenticate, Principal, Slots, identify
from agentloop.service.problems import problem_of
from agentloop.service.shifts import Shift
from agentloop.service.tenants import Agents, Tenants

UPLOAD_ROOM = 1024  # the megabytes of large bodies that one process has open


def create_app(
    agent: Agents,
    *,
    authenticate: Authenticate,
    origins: Collection[str] = (),
    max_body: int = 256 * 1024,
    capacity: int = 4096,
) -> "Service":
    """The agent's HTTP API, to serve or to mount. Given a list, a principal reaches the one that its `tenant` names.

    `authenticate(request)`, sync or async, returns a `Principal` or None. `origins` names the other origins whose pages
    may send requests, `max_body` is in bytes, and `capacity` bounds the requests and runs that a process has open.
    """
    if not callable(authenticate):
        raise ConfigError("authenticate= takes a function of the request, which returns a Principal or None.")
    if isinstance(origins, str) or not all(re.fullmatch(r"https?://[^/*\s]+", origin) for origin in origins):
        raise ConfigError('origins= takes a list of exact origins with no path, such as ["https://shop.example"].')
    for name, value in (("max_body", max_body), ("capacity", capacity)):
        if not isinstance(value, int) or value < 1:
            raise ConfigError(f"{name}= takes a whole number above zero, not {value!r}.")
    return Service(Tenants(agent), authenticate, frozenset(origins), max_body, capacity)


class Service:
    """Made by `create_app`."""

    def __init__(
        self, tenants: Tenants, authenticate: Authenticate, origins: frozenset[str], max_body: int, capacity: int
    ) -> None:
        self._tenants, self._origins, self._terms = tenants, origins, Terms(authenticate, max_body)
        # Apart, so that staff and webhooks get in during a rush.
        self._customers, self._operators, self._integrations = (Slots(capacity, len(tenants.agents)) for _ in range(3))
        self._uploads = Slots(UPLOAD_ROOM, len(tenants.agents))
        self._shifts: dict[asyncio.AbstractEventLoop, Shift] = {}
        paths = dict.fromkeys(operation.path for operation in OPERATIONS)
        routes = {path: Route(path, Endpoint([each for each in OPERATIONS if each.path == path])) for path in paths}
        self._with_files = [(routes[each.path], each.files) for each in OPERATIONS if each.files]
        self._router = Router([*routes.values(), *console.routes()], redirect_slashes=False, lifespan=self.lifespan)

    @property
    def routes(self) -> list[BaseRoute]:
        """One that is added here is behind the same authentication and guards."""
        return self._router.routes

    @contextlib.asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Sweeps from the start; at the end, drains and closes the agents. For the app that this one is mounted in."""
        shift = self._shift()
        try:
            yield
        finally:
            await shift.end()
            self._shifts.pop(asyncio.get_running_loop(), None)
            self._tenants.close()
            # Side by side, as each may wait for a write, and all of them even if one fails.
            errors = await asyncio.gather(*(each.aclose() for each in self._tenants.agents), return_exceptions=True)
            for error in filter(None, errors):
                raise error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._router(scope, receive, send)
        if scope["type"] != "http":
            return await self._router.not_found(scope, receive, send)
        scope.setdefault("app", self)
        sender = Sender(send)
        try:
            return await self._serve(scope, receive, sender)
        except Exception as error:
            if sender.has_begun:
                raise
            problem = problem_of(error, for_staff=EXCHANGE in scope and scope[EXCHANGE].as_staff)
        wants_page = "text/html" in Headers(scope=scope).get("accept", "")
        page = console.refusal(scope, problem) if wants_page else None
        response = page or Json(problem.body, problem.status, problem.headers)
        return await response(scope, receive, sender)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        shift, headers = self._shift(), Headers(scope=scope)
        shift.refuse_if_ending()
        if scope["method"] not in ("GET", "HEAD", "OPTIONS"):
            refuse_other_sites(headers, self._origins)
        has_files = any(
            (way == "inline" or media_type(headers) == FORM) and route.matches(scope)[0] is Match.FULL
            for route, way in self._with_files
        )
        request = Request(scope, body := Body(receive, headers, self._terms.max_body, has_files=has_files))
        principal = await identify(self._terms.authenticate, request)
        agent, slots = self._tenants.agent_for(principal), self._slots_of(principal)
        exchange = scope[EXCHANGE] = Exchange(agent, shift, principal, request, receive, self._terms)
        slots.take(agent.name, principal.id)
        body.take_room = partial(self._uploads.take, agent.name, principal.id)

        def give_back(_: object = None) -> None:
            for each in (slots, *[self._uploads] * body.room):
                each.give_back(agent.name, principal.id)

        try:
            await self._router(scope, request.receive, send)
        finally:
            exchange.close()
            if exchange.task and not exchange.task.done():  # a run keeps its slot after its client has left
                exchange.task.add_done_callback(give_back)
            else:
                give_back()

    def _slots_of(self, principal: Principal) -> Slots:
        if principal.is_operator:
            return self._operators
        return self._integrations if principal.is_integration else self._customers

    def _shift(self) -> Shift:
        loop = asyncio.get_running_loop()
        if loop not in self._shifts:
            self._shifts = {each: shift for each, shift in self._shifts.items() if not each.is_closed()}
            self._shifts[loop] = Shift(self._tenants.agents)
            self._tenants.open()
        return self._shifts[loop]
