"""The owner's routes. What they send is built up from what a customer may see, never cut down from a fuller record."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.types import ASGIApp

from agentloop.core.events import Discard, Progress, StateEvent, TextDelta, WrapUp
from agentloop.core.machine import State
from agentloop.core.outcomes import Done, Failed, HandedOff, NeedsApproval, Outcome, Working
from agentloop.core.records import as_data
from agentloop.core.views import view
from agentloop.engine.access import Access, Snapshot, read_as
from agentloop.engine.serving import current_sink
from agentloop.engine.setup import Setup
from agentloop.service import bodies, shapes
from agentloop.service.exchanges import Exchange, checked_id
from agentloop.service.feeds import Feed, Json
from agentloop.service.operations import Operation, approval_named
from agentloop.service.problems import Problem
from agentloop.service.transcripts import Transcript


def standing(outcome: Outcome[Any] | Working) -> shapes.Standing:
    seen = shapes.Standing(
        conversation=outcome.conversation, run=outcome.run, state="working", output=None, reason=None, approvals=[]
    )
    match outcome:
        case Done():
            seen["state"], seen["output"] = "done", as_data(outcome.output)
        case Failed():
            seen["state"], seen["reason"] = "failed", outcome.reason
        case HandedOff():
            seen["state"] = "handed_off"
        case NeedsApproval():
            own = (each for each in outcome.approvals if each.approver == "owner")
            seen["state"] = "awaiting_approval"
            seen["approvals"] = [
                shapes.Question(id=each.id, summary=each.summary, expires=each.expires) for each in own
            ]
    return seen


class _Relay:
    """Passes on the text of what may become the answer, and nothing else."""

    def __init__(self, setup: Setup, feed: Feed) -> None:
        self._feed = feed
        # An answer that is typed or checked is a draft until it has passed.
        self._is_muted = setup.output.schema is not None or bool(setup.hooks["on_answer"])
        self._has_begun = self._has_text = False

    def __call__(self, event: Progress) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._feed.put("working", {})
        match event:
            case TextDelta() if not self._is_muted:
                self._has_text = True
                self._feed.put_text(event.text)
            case WrapUp():
                self._is_muted = True
            case Discard() | StateEvent(state=State.TOOL_REQUESTED | State.GENERATING) if self._has_text:
                self._has_text = False
                self._feed.put("discard", {})


async def _carry(exchange: Exchange, verb: Callable[..., Awaitable[Outcome[Any]]]) -> ASGIApp:
    async def outcome() -> shapes.Standing:
        return standing(await verb(owner=exchange.principal.id))

    async def stream(feed: Feed) -> None:
        current_sink.set(_Relay(exchange.agent.setup, feed))
        feed.put("outcome", await outcome())

    return exchange.start(stream) if exchange.wants_events else await exchange.result(outcome)


def _access(exchange: Exchange) -> Access:
    return Access(exchange.conversation, exchange.principal.id)


def _standing_at(setup: Setup, seen: Snapshot) -> shapes.Standing:
    return standing(view(seen.conversation, seen.conversation.run, setup.output.load, held=seen.held))


async def me(exchange: Exchange) -> ASGIApp:
    """Say who the caller is taken to be."""
    principal, agent = exchange.principal, exchange.agent
    schema = agent.setup.output.schema if principal.is_operator else None
    return Json(shapes.Me(id=principal.id, roles=list(principal.roles), agent=agent.name, output_schema=schema))


async def send_message(exchange: Exchange, body: bodies.Say) -> ASGIApp:
    """Send a message. The first one begins the conversation, and makes the caller its owner."""
    key = exchange.request.headers.get("idempotency-key")
    message_id = None if key is None else checked_id("Idempotency-Key", key)
    run = partial(exchange.agent.run, body.text, conversation=exchange.conversation, message_id=message_id)
    return await _carry(exchange, partial(run, roles=exchange.principal.roles))


async def read_conversation(exchange: Exchange) -> ASGIApp:
    """Read the messages, and where the latest run stands."""
    transcript = Transcript(exchange.agent.setup, _access(exchange))
    latest = _standing_at(transcript.setup, await transcript.read())
    return Json(shapes.Conversation(**latest, messages=transcript.messages))


async def follow_conversation(exchange: Exchange) -> ASGIApp:
    """Receive messages and changes of state as they happen, in whatever process."""
    transcript = Transcript(exchange.agent.setup, _access(exchange))
    last = exchange.request.headers.get("last-event-id", "")

    async def watch(feed: Feed) -> None:
        sent, told = int(last) if last.isdecimal() and len(last) < 10 else 0, None
        async with transcript.follow() as snapshots:
            async for seen in snapshots:
                for message in transcript.messages[sent:]:
                    feed.put("message", message, message["number"])
                sent, latest = len(transcript.messages), _standing_at(transcript.setup, seen)
                if latest != told:
                    feed.put("standing", told := latest)

    return exchange.follow(watch)


async def _own_approval(exchange: Exchange) -> str:
    seen = await read_as(exchange.agent.setup, _access(exchange))
    return approval_named(exchange, seen, approver="owner").asked.approval


async def approve_own(exchange: Exchange, _: bodies.Nothing) -> ASGIApp:
    """Allow a write that is the customer's to approve."""
    approval = await _own_approval(exchange)
    return await _carry(exchange, partial(exchange.agent.approve, exchange.conversation, approval))


async def deny_own(exchange: Exchange, body: bodies.Deny) -> ASGIApp:
    """Refuse a write that is the customer's to approve."""
    approval, reason = await _own_approval(exchange), body.reason.strip()
    return await _carry(exchange, partial(exchange.agent.deny, exchange.conversation, approval, reason=reason))


async def cancel_own(exchange: Exchange, _: bodies.Nothing) -> ASGIApp:
    """Stop the open run, unless it has been handed to staff."""

    async def cancel() -> shapes.Standing:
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
    Operation("POST", f"{_ONE}/messages", send_message, shapes.Standing, bodies.Say, events=_RUN, headers=_KEY),
    Operation("GET", _ONE, read_conversation, shapes.Conversation),
    Operation("GET", f"{_ONE}/events", follow_conversation, events=_CHANGES, headers=_LAST),
    Operation(
        "POST", _ONE + "/approvals/{approval}/approve", approve_own, shapes.Standing, bodies.Nothing, events=_RUN
    ),
    Operation("POST", _ONE + "/approvals/{approval}/deny", deny_own, shapes.Standing, bodies.Deny, events=_RUN),
    Operation("POST", f"{_ONE}/cancel", cancel_own, shapes.Standing, bodies.Nothing),
]
