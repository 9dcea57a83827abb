"""The routes of other systems, which report results and events, and are told nothing of the conversation."""

from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.types import ASGIApp

from agentloop.agent import Stream
from agentloop.core.inputs import MAX_ID
from agentloop.core.states import RESTING
from agentloop.core.text import digest
from agentloop.observers.log import log_error
from agentloop.observers.projection import Stage, View, standing
from agentloop.service import bodies, shapes
from agentloop.service.exchanges import Exchange, checked_id
from agentloop.service.feeds import Feed, Json
from agentloop.service.operations import Operation, call_named
from agentloop.service.problems import Problem, explaining, was_stored

ACCEPTED = 202


async def _take(exchange: Exchange, stream: Stream[Any]) -> ASGIApp:
    """Answers once the report is stored, as a sender gives up long before a model has finished. The run goes on."""
    agent, conversation = exchange.agent, exchange.conversation

    async def work(feed: Feed) -> None:
        def accept(state: Stage) -> None:
            feed.put("outcome", shapes.Receipt(state=state))
            feed.end()

        try:
            with explaining():
                async for event in stream:
                    # A run goes on only after the commit of what it goes on from.
                    if event.type == "state" and event.state not in RESTING:
                        accept("working")
                    elif event.type == "outcome":
                        accept(standing(event.outcome, agent.setup)["state"])
        except Exception as error:
            if not (feed.has_ended or was_stored(error)):
                raise
            # It is not the sender's to mend: the sweep carries the run on, or staff find it in the inbox.
            log_error("background_failed", error, agent=agent.name, conversation=conversation)
            if not feed.has_ended:
                accept(standing(await agent.status(conversation, by=exchange.principal.id), agent.setup)["state"])

    return Json(await exchange.start(work).first(), ACCEPTED)


async def complete_call(exchange: Exchange, body: bodies.Complete) -> ASGIApp:
    """Give a call that waits its result. The same one again counts once."""
    agent, source = exchange.agent, exchange.principal.id
    call = call_named(exchange, await _read(exchange))
    stream = agent.stream_complete(exchange.conversation, call, result=body.result, error=body.error, source=source)
    return await _take(exchange, stream)


async def send_event(exchange: Exchange, body: bodies.Event) -> ASGIApp:
    """Tell the model that something has happened, now or at a later time."""
    source = exchange.principal.id
    if not set(body.roles) <= set(exchange.principal.roles):
        raise Problem(403, "forbidden", "An event can give its run only roles that its sender has.")
    await _read(exchange)
    name = _scoped(source, checked_id("event_id", body.event_id))
    options: dict[str, Any] = {"roles": body.roles, "untrusted": body.untrusted, "at": body.at}
    stream = exchange.agent.stream_wake(exchange.conversation, body.text, event_id=name, source=source, **options)
    return await _take(exchange, stream)


async def _read(exchange: Exchange) -> View:
    seen = await exchange.agent.read(exchange.conversation, by=exchange.principal.id)
    if seen.outcome.owner == exchange.principal.id:
        raise Problem(403, "own_conversation", "This conversation is your own, so another system must report this.")
    return seen


def _scoped(source: str, event_id: str) -> str:
    """Two senders may well both count from 1, and neither may use up the other's ids."""
    name = f"{quote(source, safe='')}:{event_id}"
    return name if len(name) <= MAX_ID else digest(source, event_id)


_ONE = "/webhooks/{id:path}"
_report = partial(Operation, "POST", returns=shapes.Receipt, role="integration", status=ACCEPTED)

OPERATIONS = [
    _report(_ONE + "/calls/{call}/complete", complete_call, body=bodies.Complete),
    _report(f"{_ONE}/events", send_event, body=bodies.Event),
]
