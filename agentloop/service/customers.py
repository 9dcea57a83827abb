"""The owner's routes. What a customer may see is decided in `observers.projection`."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

from starlette.types import ASGIApp

from agentloop.agent import Stream
from agentloop.core.outcomes import HandedOff, Outcome
from agentloop.observers.projection import Standing, View, standing
from agentloop.service import bodies, shapes
from agentloop.service.exchanges import Exchange, checked_id
from agentloop.service.feeds import Feed, Json
from agentloop.service.operations import Operation, approval_named
from agentloop.service.problems import Problem


async def _carry(
    exchange: Exchange,
    plain: Callable[..., Awaitable[Outcome[Any]]],
    streamed: Callable[..., Stream[Any]],
    *args: Any,
    **options: Any,
) -> ASGIApp:
    async def outcome() -> Standing:
        return standing(await plain(*args, **options, owner=exchange.principal.id))

    async def stream(feed: Feed) -> None:
        async for event in streamed(*args, **options, owner=exchange.principal.id).for_owner():
            match event.type:
                case "text_delta":
                    feed.put_text(event.text)
                case "begun" | "discard":
                    feed.put("working" if event.type == "begun" else "discard", {})
                case "outcome":
                    feed.put("outcome", standing(event.outcome))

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
    agent, message = exchange.agent, {"message_id": message_id, "roles": exchange.principal.roles}
    return await _carry(exchange, agent.run, agent.stream, body.text, conversation=exchange.conversation, **message)


async def read_conversation(exchange: Exchange) -> ASGIApp:
    """Read the messages, and where the latest run stands."""
    return Json((await _read(exchange)).data())


async def follow_conversation(exchange: Exchange) -> ASGIApp:
    """Receive messages and changes of state as they happen, in whatever process."""
    views = exchange.agent.follow(exchange.conversation, owner=exchange.principal.id)
    last = exchange.request.headers.get("last-event-id", "")

    async def watch(feed: Feed) -> None:
        sent, told = int(last) if last.isdecimal() and len(last) < 10 else 0, None
        async with aclosing(views):
            async for view in views:
                for message in view.messages[sent:]:
                    feed.put("message", message, message["number"])
                sent, latest = len(view.messages), standing(view.outcome)
                if latest != told:
                    feed.put("standing", told := latest)

    return exchange.follow(watch)


async def approve_own(exchange: Exchange, _: bodies.Nothing) -> ASGIApp:
    """Allow a write that is the customer's to approve."""
    agent, approval = exchange.agent, approval_named(exchange, await _read(exchange))
    return await _carry(exchange, agent.approve, agent.stream_approve, exchange.conversation, approval.id)


async def deny_own(exchange: Exchange, body: bodies.Deny) -> ASGIApp:
    """Refuse a write that is the customer's to approve."""
    agent, approval, reason = exchange.agent, approval_named(exchange, await _read(exchange)), body.reason.strip()
    return await _carry(exchange, agent.deny, agent.stream_deny, exchange.conversation, approval.id, reason=reason)


async def cancel_own(exchange: Exchange, _: bodies.Nothing) -> ASGIApp:
    """Stop the open run, unless it has been handed to staff."""

    async def cancel() -> Standing:
        outcome = await exchange.agent.cancel(exchange.conversation, owner=exchange.principal.id)
        if isinstance(outcome, HandedOff):
            raise Problem(409, "wrong_state", "The conversation is with a member of staff, who will end it.")
        return standing(outcome)

    return await exchange.result(cancel)


_ONE = "/conversations/{id}"
_RUN = (
    "With `Accept: text/event-stream`: `working`, then any of `text_delta` (`text`) and `discard` (drop the text so "
    "far), and last `outcome` (a Standing) or `error` (an Error)."
)
_CHANGES = "`message` (a Message, with its number as the event's id), `standing` (a Standing) and `error` (an Error)."
_KEY = {"Idempotency-Key": "A repeat joins the first run, or gives its outcome, and starts no second."}
_LAST = {"Last-Event-ID": "The number of the last message that the client has."}

OPERATIONS = [
    Operation("GET", "/me", me, shapes.Me),
    Operation("POST", f"{_ONE}/messages", send_message, Standing, bodies.Say, events=_RUN, headers=_KEY),
    Operation("GET", _ONE, read_conversation, shapes.Conversation),
    Operation("GET", f"{_ONE}/events", follow_conversation, events=_CHANGES, headers=_LAST),
    Operation("POST", _ONE + "/approvals/{approval}/approve", approve_own, Standing, bodies.Nothing, events=_RUN),
    Operation("POST", _ONE + "/approvals/{approval}/deny", deny_own, Standing, bodies.Deny, events=_RUN),
    Operation("POST", f"{_ONE}/cancel", cancel_own, Standing, bodies.Nothing),
]
