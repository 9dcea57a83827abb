"""One authenticated request: what it says, and the work that it starts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from agentloop.agent import Agent
from agentloop.core.errors import ConversationBusy, InvalidInput
from agentloop.core.inputs import MAX_ID, identifier
from agentloop.service.feeds import Feed, Json
from agentloop.service.guards import too_large
from agentloop.service.principals import Authenticate, Principal, identify
from agentloop.service.problems import Problem, problem_of, restarting
from agentloop.service.shifts import Shift
from agentloop.toolkit.files import MAX_FILES
from agentloop.toolkit.shapes import Invalid

M = TypeVar("M", bound=BaseModel)
FOLLOW_SECONDS = 300  # then the client connects again
TRUST_SECONDS = 1.0  # after which a follower is authenticated again before it is sent anything
MOST_VALUES = 200_000  # in a body that passes `max_body`, as parsing them holds up the event loop
MOST_FAULTS = 1000  # that are put into words, for the same reason
NO_WORDS = "(See the attachment.)"  # a message needs text
FORM = "multipart/form-data"


class Upload(NamedTuple):
    name: str
    data: bytes | str | None  # its bytes, or their base64; None for a link


class Terms(NamedTuple):
    """Those of the service's settings that bind a request until it ends."""

    authenticate: Authenticate
    max_body: int


class Exchange:
    def __init__(
        self,
        agent: Agent[Any, Any],
        shift: Shift,
        principal: Principal,
        request: Request,
        receive: Receive,
        terms: Terms,
    ) -> None:
        self.agent, self.principal, self.request = agent, principal, request
        self.as_staff = False
        self._timer: asyncio.TimerHandle | None = None  # set while it follows
        self.task: asyncio.Task[None] | None = None
        self.uploads: list[Upload] = []  # that came in a form
        self._shift, self._feed, self._terms, self._trusted_at = shift, Feed(receive), terms, time.monotonic()

    @property
    def conversation(self) -> str:
        return checked_id("A conversation's id", self.request.path_params["id"])

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.request.headers.get("accept", "").lower()

    async def body(self, shape: type[M], *, takes_form: bool) -> M:
        kind = media_type(self.request.headers)
        try:
            # No form can send this header or that type, and no other origin's script can without asking first.
            if takes_form and kind == FORM:
                if "idempotency-key" not in self.request.headers:
                    raise Problem(415, "not_json", "Send JSON or, with an Idempotency-Key header, a form.")
                return validated(shape, await self._form())
            raw = b"".join([each async for each in self.request.stream()])  # `body()` would keep it while the run works
        except ClientDisconnect:
            raise Problem(400, "malformed", "The body ended early.") from None
        if (raw or kind) and kind != "application/json":
            raise Problem(415, "not_json", "Send the body as Content-Type: application/json.")
        if len(raw) > self._terms.max_body and len(raw) - len(raw.translate(None, b",[{")) > MOST_VALUES:
            raise Problem(413, "too_large", f"A body may hold at most {MOST_VALUES:,} values. Send less history.")
        try:
            data = from_json(raw or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise Problem(400, "malformed", f"The body is not JSON: {error}.") from None
        if not isinstance(data, dict):
            raise Problem(422, "invalid", "The body must be a JSON object.")
        return validated(shape, data)

    async def _form(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        try:
            async with self.request.form(max_files=MAX_FILES, max_fields=1, max_part_size=self._terms.max_body) as form:
                for name, value in form.multi_items():
                    if isinstance(value, UploadFile) and name == "files":
                        self.uploads.append(Upload(value.filename or "", await value.read()))
                    else:  # a browser sends each line break as two characters
                        fields[name] = value.replace("\r\n", "\n") if isinstance(value, str) else None
        except (HTTPException, ValueError):
            parts = f"one `text` of at most {self._terms.max_body:,} bytes, and at most {MAX_FILES} `files`"
            raise Problem(400, "malformed", f"Send a well-made form, with {parts}.") from None
        return fields | ({"text": NO_WORDS} if self.uploads and not (fields.get("text") or "").strip() else {})

    def refuse_if_large(self, part: bytes) -> None:
        """Only files and history may pass `max_body`."""
        if len(part) > self._terms.max_body:
            raise too_large(self._terms.max_body)

    def query(self, shape: type[M]) -> M:
        return validated(shape, dict(self.request.query_params))

    async def result(self, verb: Callable[[], Awaitable[Any]]) -> Json:
        """The verb goes on whatever becomes of this request."""

        async def work(feed: Feed) -> None:
            feed.put("outcome", await verb())

        return Json(await self.start(work).first())

    def follow(self, watch: Callable[[Feed], Awaitable[None]]) -> Feed:
        """Unlike a verb, `watch` ends with the request."""
        feed = self.start(watch)
        self._timer = asyncio.get_running_loop().call_later(FOLLOW_SECONDS, feed.end)
        feed.before_sending = self._authenticate_again
        return feed

    async def _authenticate_again(self) -> None:
        if time.monotonic() - self._trusted_at < TRUST_SECONDS:
            return
        try:
            now, was = await identify(self._terms.authenticate, self.request), self.principal
            if (now.id, now.tenant) != (was.id, was.tenant) or (self.as_staff and not now.is_operator):
                raise Problem(403, "forbidden", "Your sign-in has changed.")
        except Exception as error:
            self._feed.cut_off(problem_of(error))
        self._trusted_at = time.monotonic()

    def start(self, work: Callable[[Feed], Awaitable[None]]) -> Feed:
        self._shift.refuse_if_ending()
        self._shift.feeds.add(self._feed)
        self.task = self._shift.spawn(self._run(work))
        return self._feed

    def close(self) -> None:
        self._feed.end()
        self._shift.feeds.discard(self._feed)
        if self.task and self._timer:
            self._timer.cancel()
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


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def checked_id(name: str, value: str) -> str:
    try:
        return identifier(name, value)
    except InvalidInput:
        raise Problem(
            422, "invalid", f"{name} must have 1 to {MAX_ID} characters, not all blank, and no NUL."
        ) from None


def validated(shape: type[M], data: Any) -> M:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        if (count := error.error_count()) > MOST_FAULTS:
            raise Problem(422, "invalid", f"The body has {count:,} faults. See /openapi.json for its shape.") from None
        raise Problem(422, "invalid", str(Invalid.of_pydantic(error))) from None
