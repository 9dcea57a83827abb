"""The owner's routes. What a customer may see is decided in `observers.projection`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any

from starlette.types import ASGIApp

from agentloop.agent import Stream
from agentloop.core.outcomes import HandedOff, Outcome, Working
from agentloop.observers.projection import Standing, View, standing
from agentloop.service import bodies, shapes
from agentloop.service.exchanges import Exchange, checked_id
from agentloop.service.feeds import Feed, Json
from agentloop.service.files import read_uploads
from agentloop.service.operations import Operation, approval_named, call_named, refuse_without_deps
from agentloop.service.problems import Problem, explaining


async def _carry(
    exchange: Exchange,
    plain: Callable[..., Awaitable[Outcome[Any] | Working]],
    streamed: Callable[..., Stream[Any]],
    *args: Any,
    refusals: Callable[[], AbstractContextManager[None]] = nullcontext,
    **options: Any,
) -> ASGIApp:
    async def outcome() -> Standing:
        with refusals():
            return standing(await plain(*args, **options, owner=exchange.principal.id), exchange.agent.setup)

    async def stream(feed: Feed) -> None:
        with refusals():
            async for event in streamed(*args, **options, owner=exchange.principal.id).for_owner():
                match event.type:
                    case "text_delta":
                        feed.put_text(event.text)
                    case "progress":
                        feed.put_latest("progress", {"text": event.text})
                    case "begun" | "discard":
                        feed.put("working" if event.type == "begun" else "discard", {})
                    case "shown_call":
                        feed.put("call", event.call)
                    case "outcome":
                        feed.put("outcome", standing(event.outcome, exchange.agent.setup))

    return exchange.start(stream) if exchange.wants_events else await exchange.result(outcome)


async def _read(exchange: Exchange) -> View:
    return await exchange.agent.read(exchange.conversation, owner=exchange.principal.id)


async def me(exchange: Exchange) -> ASGIApp:
    """Say who the caller is taken to be."""
    principal, agent = exchange.principal, exchange.agent
    schema = agent.setup.output.schema if principal.is_operator else None
    return Json(shapes.Me(id=principal.id, roles=list(principal.roles), agent=agent.name, output_schema=schema))


async def send_message(exchange: Exchange, body: bodies.Say) -> ASGIApp:
    """Send a message. The first one begins the conversation, and makes the caller its owner."""
    key = exchange.request.headers.get("idempotency-key")
    message_id = None if key is None else checked_id("Idempotency-Key", key)
    agent, files = exchange.agent, await read_uploads(exchange, exchange.uploads)
    message: dict[str, Any] = {"message_id": message_id, "roles": exchange.principal.roles, "files": files}
    return await _carry(exchange, agent.run, agent.stream, body.text, conversation=exchange.conversation, **message)


async def read_conversation(exchange: Exchange) -> ASGIApp:
    """Read the messages, and where the latest run stands."""
    return Json((await _read(exchange)).data())


async def follow_conversation(exchange: Exchange) -> ASGIApp:
    """Receive messages, progress and changes of state as they happen, in whatever process."""
    views = exchange.agent.follow(exchange.conversation, owner=exchange.principal.id)
    last = exchange.request.headers.get("last-event-id", "")

    async def watch(feed: Feed) -> None:
        sent, told, shown = int(last) if last.isdecimal() and len(last) < 10 else 0, None, None
        statuses: dict[str, str] = {}
        async with aclosing(views):
            async for view in views:
                for item in view.items:
                    if "role" in item and item["number"] > sent:
                        feed.put("message", item, item["number"])
                    elif "kind" in item and item["kind"] == "tool" and statuses.get(item["id"]) != item["status"]:
                        statuses[item["id"]] = item["status"]
                        feed.put("call", item)
                sent, latest = len(view.messages), view.standing
                if latest != told:
                    feed.put("standing", told := latest)
                if (progress := view.progress and view.progress.text) != shown:
                    feed.put_latest("progress", {"text": (shown := progress)})

    return exchange.follow(watch)


async def approve_own(exchange: Exchange, _: bodies.Nothing) -> ASGIApp:
    """Allow a write that is the customer's to approve."""
    agent, approval = exchange.agent, approval_named(exchange, await _read(exchange))
    return await _carry(exchange, agent.approve, agent.stream_approve, exchange.conversation, approval.id)


async def deny_own(exchange: Exchange, body: bodies.Deny) -> ASGIApp:
    """Refuse a write that is the customer's to approve."""
    agent, approval, reason = exchange.agent, approval_named(exchange, await _read(exchange)), body.reason.strip()
    return await _carry(exchange, agent.deny, agent.stream_deny, exchange.conversation, approval.id, reason=reason)


async def answer_question(exchange: Exchange, body: bodies.Complete) -> ASGIApp:
    """Answer a question that was put to the customer: one of the standing's `waits`."""
    agent, seen = exchange.agent, await _read(exchange)
    ids, answer = (exchange.conversation, call_named(exchange, seen)), {"result": body.result, "error": body.error}
    refuse_without_deps(exchange, seen)
    return await _carry(exchange, agent.complete, agent.stream_complete, *ids, refusals=explaining, **answer)


async def cancel_own(exchange: Exchange, _: bodies.Nothing) -> ASGIApp:
    """Stop the open run, unless it has been handed to staff."""

    async def cancel() -> Standing:
        outcome = await exchange.agent.cancel(exchange.conversation, owner=exchange.principal.id)
        if isinstance(outcome, HandedOff):
            raise Problem(409, "wrong_state", "The conversation is with a member of staff, who will end it.")
        return standing(outcome, exchange.agent.setup)

    return await exchange.result(cancel)


_ONE = "/conversations/{id}"
_RUN = (
    "With `Accept: text/event-stream`: `working`, then any of `progress` (`text`), `call` (a ShownCall), `text_delta` "
    "(`text`) and `discard` (drop the text so far), and last `outcome` (a Standing) or `error` (an Error)."
)
_CHANGES = (
    "`message` (a Message, with its number as the event's id), `call` (a ShownCall), `standing` (a Standing), "
    "`progress` (`text`, which is null once its call has ended) and `error` (an Error)."
)
_KEY = {"Idempotency-Key": "A repeat joins the first run, or gives its outcome, and starts no second."}
_LAST = {"Last-Event-ID": "The number of the last message that the client has."}

OPERATIONS = [
    Operation("GET", "/me", me, shapes.Me),
    Operation("POST", f"{_ONE}/messages", send_message, Standing, bodies.Say, events=_RUN, headers=_KEY, files="form"),
    Operation("GET", _ONE, read_conversation, shapes.Conversation),
    Operation("GET", f"{_ONE}/events", follow_conversation, events=_CHANGES, headers=_LAST),
    Operation("POST", _ONE + "/approvals/{approval}/approve", approve_own, Standing, bodies.Nothing, events=_RUN),
    Operation("POST", _ONE + "/approvals/{approval}/deny", deny_own, Standing, bodies.Deny, events=_RUN),
    Operation("POST", _ONE + "/calls/{call}/complete", answer_question, Standing, bodies.Complete, events=_RUN),
    Operation("POST", f"{_ONE}/cancel", cancel_own, Standing, bodies.Nothing),
]
