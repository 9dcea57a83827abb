"""What comes from outside a run: a call's result, an event, or the time for something."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agentloop.core import arrivals
from agentloop.core import journal as j
from agentloop.core.errors import InvalidInput
from agentloop.core.inputs import Access, receipt
from agentloop.core.views import to_notify
from agentloop.engine.results import completed
from agentloop.engine.session import Session
from agentloop.engine.verbs.continuing import join, prepare, proceed


async def complete(session: Session, access: Access, call_id: str, result: Any, error: str | None, deps: Any) -> Any:
    conversation = session.conversation
    if (call := conversation.calls.get(call_id)) is None or (access.is_owner and not call.asks_owner):
        what = "question to its owner" if access.is_owner else "call"
        raise InvalidInput(f"This conversation has no {what} {call_id!r}. See `status` for the calls that wait.")
    is_unfinished = not call.returned and session.run.is_working and not session.is_queued  # as a first try left it
    maker, is_news = session.config.of(call.agent), not call.completion or is_unfinished
    finished = replace(completed(maker, call, result, error), by=access.source or access.owner)
    if (tool := maker.tools.get(call.name)) and tool.untrusted and not conversation.has_untrusted:
        session.record(j.Tainted(call.id))  # its worker died before it could
    session.record_each(arrivals.complete(conversation, session.config.rules, session.facts(), finished))
    await session.commit()  # whatever goes wrong from here on
    with _stored("The result"):
        if is_news and maker.methods["on_result"]:
            await prepare(session, deps)
            await session.show_to_hooks([call])
        if conversation.runs[call.run].interrupted and conversation.runs[call.run].is_working:
            return await join(session, session.run, deps, None)
        await proceed(session, deps)
    return session.outcome(conversation.runs[min(call.ended_in, len(conversation.runs) - 1)])


async def wake(session: Session, woken: j.Woken, deps: Any) -> Any:
    conversation, first = session.conversation, session.first
    is_new = woken.id not in conversation.events
    if is_new and await first.store.has_receipt(first.name, receipt(conversation.id, woken.id, "event")):
        return session.outcome()  # it was taken before the conversation was deleted, and its id used again
    is_due = woken.due is None or woken.due <= session.config.clock.time()
    for config in first.members:  # any of them may have the conversation by then
        woken = replace(woken, text=config.policy.redactor(woken.text), due=None if is_due else woken.due)
    session.record_each(arrivals.wake(conversation, woken))
    if is_due:
        await session.commit()
        with _stored("The event"):
            await proceed(session, deps)
    return session.outcome(conversation.events[woken.id].run)


async def sweep(session: Session) -> Any:
    """The outcome, if there was anything to do or to tell."""
    conversation, rules, facts = session.conversation, session.config.rules, session.facts()
    if not conversation.exists:
        return None
    if not arrivals.is_due(conversation, facts):
        return session.outcome() if to_notify(conversation, facts.now) else None
    session.record_each(arrivals.stop_or_expire(conversation, rules, facts))
    await proceed(session, None)
    return session.outcome()


@contextmanager
def _stored(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"{what} has been stored. To carry the run on, make the same call again.")
        raise
