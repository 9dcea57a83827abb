"""One view of a run, for every interface. Who may see what is decided here, and nowhere else.

What an owner is shown is built up from what a customer may see, never cut down from a fuller record.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from agentloop.core import events as ev
from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError
from agentloop.core.outcomes import Approval, Call, Done, Failed, HandedOff, NeedsApproval, Outcome, Working, moment
from agentloop.core.states import Move, State
from agentloop.core.turns import Stop
from agentloop.core.views import outcome_of
from agentloop.observers.records import as_data


class Live:
    """Turns entries, and a reply's deltas where there are any, into the events of a stream."""

    def __init__(self, put: Callable[[ev.Progress], None], *, for_owner: bool, is_checked: bool, is_typed: bool):
        self._put, self._for_owner, self._is_checked = put, for_owner, is_checked
        self._is_draft = is_checked or is_typed  # an answer is, until it has passed
        self._has_begun = self._is_summary = False
        self._is_open = self._has_text = False  # whether the current reply has shown anything, and any text
        self._withheld = ""
        self.is_listening = False  # to the current reply's deltas

    def text(self, delta: str) -> None:
        self._is_open = True
        if self._shows_text:
            self._has_text = True
            self._put(ev.TextDelta(delta))

    def retract(self) -> None:
        self._end(is_kept=False, is_answer=False)

    def show(self, event: ev.ThinkingDelta | ev.PartialOutput | ev.PartialArguments) -> None:
        self._is_open = True
        if not self._for_owner and (self._shows_text or event.type != "partial_output"):
            self._put(event)

    def saw(self, conversation: Conversation, entry: j.Entry) -> None:
        """An entry that has just been applied."""
        if self._for_owner and not self._has_begun:
            self._has_begun = True
            self._put(ev.Begun())
        match entry:
            case j.Asked():
                self._is_summary, self.is_listening = entry.wrap_up, False
            case j.Replied(reply=reply):
                # A reply comes whole if it was held back, or another process heard its deltas.
                self._withheld = (
                    ""
                    if (self.is_listening and self._shows_text) or reply.stop not in (Stop.END, Stop.PAUSE)
                    else reply.text
                )
                if self._withheld and self._shows_text:
                    self._release()
                self._is_open = not self._is_summary and not (reply.stop is Stop.PAUSE and not reply.calls)
            case j.Answered(by=None) | j.Moved(move=Move.REQUEST_TOOLS):
                self._release()
                self._end(is_kept=True, is_answer=isinstance(entry, j.Answered))
            case j.Broke() | j.Said(role="repair") | j.Stopped() | j.Moved(move=Move.REGENERATE):
                self._end(is_kept=not self._is_open, is_answer=False)
        if not self._for_owner:
            for event in _events_of(conversation, entry):
                self._put(event)

    @property
    def _shows_text(self) -> bool:
        """Text that a hook may still refuse is held back. A summary is for staff."""
        if self._for_owner:
            return not (self._is_draft or self._is_summary)
        return self._is_summary or not self._is_checked

    def _release(self) -> None:
        if self._withheld and not (self._for_owner and self._is_draft):
            self._has_text = True
            self._put(ev.TextDelta(self._withheld))
        self._withheld = ""

    def _end(self, *, is_kept: bool, is_answer: bool) -> None:
        # An owner is left with the answer alone.
        if (self._has_text and not is_answer) if self._for_owner else not is_kept:
            self._put(ev.Discard())
        self._is_open, self._has_text, self._withheld = False, False, ""


def _events_of(conversation: Conversation, entry: j.Entry) -> list[ev.Progress]:
    if isinstance(entry, j.Finished):
        return [ev.ResultEvent(Call.of(conversation.calls[entry.call]))]
    if isinstance(entry, j.Asked) and entry.wrap_up:
        return [ev.WrapUp()]
    if not isinstance(entry, j.Moved | j.Started):
        return []
    run = conversation.run
    calls = (ev.CallEvent(Call.of(call)) for call in run.batch if run.state is State.TOOL_REQUESTED)
    return [ev.StateEvent(run.state, replace(run.usage, seconds=run.seconds), run.limits), *calls]


class Message(TypedDict):
    """`text` is null for an answer that is typed, and `output` then holds it. Only staff are told `by`."""

    number: int
    role: Literal["user", "assistant", "staff"]
    text: str | None
    output: NotRequired[Any]
    at: datetime
    by: NotRequired[str | None]


class Moment(TypedDict):
    """Something that happened in a run. `kind` is `requested`, `note`, or the kind of a journal entry."""

    at: datetime
    run: str
    kind: str
    call: str | None
    name: str | None
    by: str | None
    detail: str


class Question(TypedDict):
    """An approval that is the customer's to decide."""

    id: str
    summary: str
    expires: datetime


class Standing(TypedDict):
    """A run, as its customer sees it. One that awaits approval and lists none is waiting for staff."""

    conversation: str
    run: str
    state: Literal["working", "awaiting_approval", "handed_off", "done", "failed"]
    output: Any
    reason: j.Reason | None
    approvals: list[Question]


def standing(outcome: Outcome[Any] | Working) -> Standing:
    seen = Standing(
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
            seen["approvals"] = [Question(id=each.id, summary=each.summary, expires=each.expires) for each in own]
    return seen


class View:
    """A conversation as its reader may see it. While it is being followed, it keeps up with the journal."""

    def __init__(self, load: Callable[[str], Any] | None, *, for_staff: bool) -> None:
        """`load` turns a stored answer into the agent's output type, if it has one."""
        self._load, self._for_staff = load, for_staff
        self._conversation, self.is_tended = Conversation(""), False
        self.messages: list[Message] = []
        self.timeline: list[Moment] = []  # for staff alone

    @property
    def outcome(self) -> Outcome[Any] | Working:
        """Of the latest run, as `status` gives it."""
        return outcome_of(self._conversation, self._conversation.run, self._load or str, held=self.is_tended)

    @property
    def handoff(self) -> str | None:
        """The id of the handoff or failure at which the latest run rests."""
        return self._conversation.run.open_stop

    @property
    def has_deps(self) -> bool:
        """Whether the latest run began with deps, without which it can't be carried on."""
        return self._conversation.run.started.has_deps

    @property
    def approvals(self) -> dict[str, Approval]:
        """Open or not. An owner sees only their own."""
        name, records = self._conversation.id, self._conversation.approvals.values()
        shown = (each for each in records if self._for_staff or each.asked.approver == "owner")
        return {each.asked.approval: Approval.of(name, each.tool, each.asked) for each in shown}

    def data(self) -> dict[str, Any]:
        """All that this reader may see, as JSON data."""
        conversation, run = self._conversation, self._conversation.run
        if not self._for_staff:
            return {**standing(self.outcome), "messages": self.messages.copy()}
        return {
            **as_data(self.outcome),
            "handoff": self.handoff,
            "unknown": [] if run.is_working and self.is_tended else as_data([Call.of(each) for each in run.unsettled]),
            "earlier_calls": as_data([Call.of(call) for earlier in conversation.runs[:-1] for call in earlier.calls]),
            "messages": self.messages.copy(),
            "timeline": self.timeline.copy(),
        }

    def saw(self, conversation: Conversation, entry: j.Entry) -> None:
        self._conversation = conversation
        match entry:
            case j.Opened():
                for turn in entry.history:
                    self._say(turn.role, turn.text, entry)
            case j.Said(role="user" | "staff" as role):
                self._say(role, entry.text, entry, entry.by)
            case j.Answered():
                if entry.by is None:  # a person's answer is there already, as their reply
                    self._say("assistant", entry.output, entry)
                if self._load and (last := self.messages[-1])["text"] == entry.output:
                    last["text"] = last["output"] = None
                    with suppress(ConfigError):  # it was made with a type that has changed since
                        last["output"] = as_data(self._load(entry.output))
        if self._for_staff:
            self.timeline += _moments(conversation, entry)

    def _say(
        self, role: Literal["user", "assistant", "staff"], text: str, entry: j.Entry, by: str | None = None
    ) -> None:
        self.messages.append(Message(number=len(self.messages) + 1, role=role, text=text, at=moment(entry.at)))
        if self._for_staff:
            self.messages[-1]["by"] = by


def _moments(conversation: Conversation, entry: j.Entry) -> list[Moment]:
    def one(detail: str = "", kind: str = entry.kind, call: str | None = getattr(entry, "call", None)) -> Moment:
        name, by = conversation.calls[call].name if call else None, getattr(entry, "by", None)
        return Moment(
            at=moment(entry.at), run=conversation.run.id, kind=kind, call=call, name=name, by=by, detail=detail
        )

    match entry:
        case j.Moved(move=Move.REQUEST_TOOLS):
            return [one(kind="requested", call=call.id) for call in conversation.run.batch]
        case j.ApprovalAsked(summary=detail) | j.Decided(verdict=detail) | j.Finished(status=detail):
            return [one(detail)]
        case j.Stopped():
            return [one(entry.message)]
        case j.Said(role="note"):
            return [one(entry.text, "note")]
        case j.Claimed():
            return [one("released" if entry.released else "")]
        case j.Intended() | j.Started() | j.Resumed() | j.Answered() | j.Interrupted():
            return [one()]
    return []
