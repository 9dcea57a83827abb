"""The part of a run's one view that only staff see."""

from datetime import datetime
from typing import Any, Unpack

from typing_extensions import TypedDict

from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.outcomes import Call, Outcome, Working, moment
from agentloop.core.run import ApprovalRecord
from agentloop.core.states import Move
from agentloop.core.text import json_or_text
from agentloop.observers.records import as_data


class Particulars(TypedDict, total=False):
    approval: str
    reason: str  # for a denial, as the model was told it
    note: str  # for staff alone
    before: Any  # this and the next are the arguments, around an edit
    after: Any
    limits: dict[str, Any]  # the run's, from then on
    beyond: tuple[float, float]  # the tokens and dollars that it may spend past the allowances
    handoff: str  # why a tool asked for a person


class Moment(Particulars):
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
        "approvers": {name: list(call.approvers) for name, call in conversation.calls.items() if call.approvers},
        "reasons": {each.asked.approval: _reasons(conversation, each) for each in run.open_approvals},
        "events": [HeldEvent(id=e.id, text=e.text, source=e.source, due=due) for e, due in (*held, *timed)],
        "timeline": timeline.copy(),
    }


def _reasons(conversation: Conversation, approval: ApprovalRecord) -> list[str]:
    """Why it is asked for, other than by its tool's rule. The journal has them at the start of its summary."""
    asked = approval.asked
    is_suspect = conversation.calls[asked.call].is_suspect and "text that outsiders wrote: " in asked.summary
    return asked.summary.split(": ", bool(asked.repeats) + is_suspect + len(asked.excess))[:-1]


def moments(conversation: Conversation, entry: j.Entry) -> list[Moment]:
    def one(
        detail: str = "",
        kind: str = entry.kind,
        call: str | None = getattr(entry, "call", None),
        by: str | None = None,
        **more: Unpack[Particulars],
    ) -> Moment:
        name, by = conversation.calls[call].name if call else None, getattr(entry, "by", by)
        return Moment(
            at=moment(entry.at), run=conversation.run.id, kind=kind, call=call, name=name, by=by, detail=detail, **more
        )

    match entry:
        case j.Moved(move=Move.REQUEST_TOOLS):
            return [one(kind="requested", call=call.id) for call in conversation.run.batch]
        case j.Finished(source="complete"):
            return [one(entry.status, "completed")]
        case j.Finished(handoff=str(why)):
            return [one(entry.status, handoff=why)]
        case j.Decided(arguments=str(edit)):
            approval = conversation.approvals[entry.approval]
            before, after = json_or_text(approval.asked.arguments), json_or_text(entry.pinned or edit)
            verdict = "edited" if approval.is_short else entry.verdict
            return [one(verdict, approval=entry.approval, note=entry.note, before=before, after=after)]
        case j.Decided():
            return [one(entry.verdict, approval=entry.approval, reason=entry.reason, note=entry.note)]
        case j.Endorsed():
            return [one(approval=entry.approval, note=entry.note)]
        case j.ApprovalAsked(summary=detail) | j.Finished(status=detail) | j.Progressed(text=detail):
            return [one(detail)]
        case j.Started():
            return [one(limits=as_data(entry.limits))]
        case j.Transferred():
            return [one(entry.agent, limits=as_data(entry.limits))]
        case j.Resumed():
            return [one(limits=as_data(entry.limits), beyond=entry.beyond)]
        case j.Woken() | j.Rung():
            event = conversation.events[entry.id].woken
            return [one(event.text, "scheduled" if entry.id in conversation.timers else "event", by=event.source)]
        case j.Stopped():
            return [one(entry.message)]
        case j.Said(role="note"):
            return [one(entry.text, "note")]
        case j.Claimed():
            return [one("released" if entry.released else "")]
        case j.Intended() | j.Tainted() | j.Answered() | j.Interrupted():
            return [one()]
    return []
