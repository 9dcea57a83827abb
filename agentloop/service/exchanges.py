"""One authenticated request: what it says, and the work that it starts."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from agentloop.agent import Agent
from agentloop.core.errors import ConversationBusy, InvalidInput
from agentloop.core.inputs import MAX_ID, identifier
from agentloop.service.feeds import Feed, Json
from agentloop.service.principals import Principal
from agentloop.service.problems import Problem, problem_of, restarting
from agentloop.service.shifts import Shift

M = TypeVar("M", bound=BaseModel)
FOLLOW_SECONDS = 300  # then the client connects again, and so is authenticated again


class Exchange:
    def __init__(
        self, agent: Agent[Any, Any], shift: Shift, principal: Principal, request: Request, receive: Receive
    ) -> None:
        self.agent, self.principal, self.request = agent, principal, request
        self.as_staff = self._is_following = False
        self.task: asyncio.Task[None] | None = None
        self._shift, self._feed = shift, Feed(receive)

    @property
    def conversation(self) -> str:
        return checked_id("A conversation's id", self.request.path_params["id"])

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.request.headers.get("accept", "").lower()

    async def body(self, shape: type[M]) -> M:
        try:
            raw = await self.request.body()
        except ClientDisconnect:
            raise Problem(400, "malformed", "The body ended early.") from None
        kind = self.request.headers.get("content-type", "").partition(";")[0].strip().lower()
        # No form can send this type, and no other origin's script can without asking first.
        if (raw or kind) and kind != "application/json":
            raise Problem(415, "not_json", "Send the body as Content-Type: application/json.")
        try:
            data = from_json(raw or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise Problem(400, "malformed", f"The body is not JSON: {error}.") from None
        if not isinstance(data, dict):
            raise Problem(422, "invalid", "The body must be a JSON object.")
        return _validated(shape, data)

    def query(self, shape: type[M]) -> M:
        return _validated(shape, dict(self.request.query_params))

    async def result(self, verb: Callable[[], Awaitable[Any]]) -> Json:
        """The verb goes on whatever becomes of this request."""

        async def work(feed: Feed) -> None:
            feed.put("outcome", await verb())

        return Json(await self.start(work).first())

    def follow(self, watch: Callable[[Feed], Awaitable[None]]) -> Feed:
        """Unlike a verb, `watch` ends with the request."""

        async def work(feed: Feed) -> None:
            try:
                await watch(feed)
            finally:
                timer.cancel()

        feed = self.start(work)
        timer = asyncio.get_running_loop().call_later(FOLLOW_SECONDS, feed.end)
        self._is_following = True
        return feed

    def start(self, work: Callable[[Feed], Awaitable[None]]) -> Feed:
        self._shift.refuse_if_ending()
        self._shift.feeds.add(self._feed)
        self.task = self._shift.spawn(self._run(work))
        return self._feed

    def close(self) -> None:
        self._feed.end()
        self._shift.feeds.discard(self._feed)
        if self.task and self._is_following:
            self.task.cancel()

    async def _run(self, work: Callable[[Feed], Awaitable[None]]) -> None:
        try:
            await work(self._feed)
            self._feed.end()
        except Exception as error:
            was_paused = self._shift.is_ending and isinstance(error, ConversationBusy)
            self._feed.end(restarting() if was_paused else problem_of(error, for_staff=self.as_staff))
        finally:
            self._feed.end(restarting())  # if it was cancelled


def checked_id(name: str, value: str) -> str:
    try:
        return identifier(name, value)
    except InvalidInput:
        raise Problem(
            422, "invalid", f"{name} must have 1 to {MAX_ID} characters, not all blank, and no NUL."
        ) from None


def _validated(shape: type[M], data: dict[str, Any]) -> M:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))[:80] or 'body'}: {each['msg']}." for each in error.errors()[:5])
        raise Problem(422, "invalid", " ".join(faults)) from None
