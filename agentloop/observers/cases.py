"""The part of a run's one view that only staff see."""

from datetime import datetime
from typing import Any

from typing_extensions import TypedDict

from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.outcomes import Call, Outcome, Working, moment
from agentloop.core.states import Move
from agentloop.observers.records import as_data


class Moment(TypedDict):
    """What happened. `kind` is a journal entry's, or `requested`, `completed`, `note`, `event` or `scheduled`."""

    at: datetime
    run: str
    kind: str
    call: str | None
    name: str | None
    by: str | None
    detail: str


class HeldEvent(TypedDict):
    """One that no model has seen. `due` is null unless its time is still to come."""

    id: str
    text: str
    source: str
    due: datetime | None


def case_data(
    conversation: Conversation, outcome: Outcome[Any] | Working, timeline: list[Moment], *, is_tended: bool
) -> dict[str, Any]:
    run = conversation.run
    held = [(each.woken, None) for each in conversation.unseen_events]
    timed = [(conversation.events[name].woken, moment(due)) for name, due in conversation.timers.items()]
    return {
        **as_data(outcome),
        "handoff": run.open_stop,
        "unknown": [] if run.is_working and is_tended else as_data([Call.of(each) for each in run.unsettled]),
        "earlier_calls": as_data([Call.of(call) for earlier in conversation.runs[:-1] for call in earlier.calls]),
        "events": [HeldEvent(id=e.id, text=e.text, source=e.source, due=due) for e, due in (*held, *timed)],
        "timeline": timeline.copy(),
    }


def moments(conversation: Conversation, entry: j.Entry) -> list[Moment]:
    def one(
        detail: str = "", kind: str = entry.kind, call: str | None = getattr(entry, "call", None), by: str | None = None
    ) -> Moment:
        name, by = conversation.calls[call].name if call else None, getattr(entry, "by", by)
        return Moment(
            at=moment(entry.at), run=conversation.run.id, kind=kind, call=call, name=name, by=by, detail=detail
        )

    match entry:
        case j.Moved(move=Move.REQUEST_TOOLS):
            return [one(kind="requested", call=call.id) for call in conversation.run.batch]
        case j.Finished(source="complete"):
            return [one(entry.status, "completed")]
        case j.Decided(arguments=str()) if conversation.approvals[entry.approval].is_short:
            return [one("edited")]
        case j.ApprovalAsked(summary=detail) | j.Decided(verdict=detail) | j.Finished(status=detail):
            return [one(detail)]
        case j.Transferred(agent=detail) | j.Progressed(text=detail):
            return [one(detail)]
        case j.Woken() | j.Rung():
            event = conversation.events[entry.id].woken
            return [one(event.text, "scheduled" if entry.id in conversation.timers else "event", by=event.source)]
        case j.Stopped():
            return [one(entry.message)]
        case j.Said(role="note"):
            return [one(entry.text, "note")]
        case j.Claimed():
            return [one("released" if entry.released else "")]
        case j.Intended() | j.Endorsed() | j.Tainted() | j.Started() | j.Resumed() | j.Answered() | j.Interrupted():
            return [one()]
    return []
