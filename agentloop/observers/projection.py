"""One view of a run, for every interface. Who may see what is decided here and in `live`, and nowhere else.

What an owner is shown is built up from what a customer may see, never cut down from a fuller record.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from agentloop.core import events as ev
from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError
from agentloop.core.outcomes import (
    Approval,
    Done,
    Failed,
    HandedOff,
    NeedsApproval,
    Outcome,
    Waiting,
    Working,
    moment,
)
from agentloop.core.run import Run
from agentloop.observers.cases import Moment, case_data, moments
from agentloop.observers.records import as_data

Stage: TypeAlias = Literal["working", "awaiting_approval", "waiting", "handed_off", "done", "failed"]


class Message(TypedDict):
    """`text` is null for an answer that is typed, and `output` then holds it. Only staff are told `by`."""

    number: int
    role: Literal["user", "assistant", "staff"]
    text: str | None
    output: NotRequired[Any]
    at: datetime
    by: NotRequired[str | None]


class Question(TypedDict):
    """An approval that is the customer's to decide."""

    id: str
    summary: str
    expires: datetime


class OwnerWait(TypedDict):
    """A call that is the customer's to complete: a question, or a tool in their browser."""

    call: str
    name: str
    arguments: dict[str, Any]
    expires: datetime


class Standing(TypedDict):
    """A run, as its customer sees it. One that lists no approval or wait of theirs is waiting for someone else."""

    conversation: str
    run: str
    state: Stage
    output: Any
    reason: j.Reason | None
    approvals: list[Question]
    waits: list[OwnerWait]
    say: str


def standing(outcome: Outcome[Any] | Working) -> Standing:
    seen = Standing(
        conversation=outcome.conversation,
        run=outcome.run,
        state="working",
        output=None,
        reason=None,
        approvals=[],
        waits=[],
        say="",
    )
    match outcome:
        case Done():
            seen["state"], seen["output"] = "done", as_data(outcome.output)
        case Failed():
            seen["state"], seen["reason"] = "failed", outcome.reason
        case HandedOff():
            seen["state"], seen["say"] = "handed_off", outcome.say
        case Waiting():
            asked = (each for each in outcome.waits if each.ask_owner)
            seen["state"] = "waiting"
            seen["waits"] = [
                OwnerWait(call=w.call, name=w.name, arguments=w.arguments, expires=w.expires) for w in asked
            ]
        case NeedsApproval():
            own = (each for each in outcome.approvals if each.approver == "owner")
            seen["state"] = "awaiting_approval"
            seen["approvals"] = [Question(id=each.id, summary=each.summary, expires=each.expires) for each in own]
    return seen


class View:
    """A conversation as its reader may see it. While it is being followed, it keeps up with the journal."""

    def __init__(
        self, outcome: Callable[[Conversation, Run, bool], Any], load: Callable[[str], Any] | None, *, for_staff: bool
    ) -> None:
        """`load` turns a stored answer into the agent's output type, if it has one."""
        self._outcome, self._load, self._for_staff = outcome, load, for_staff
        self._conversation, self.is_tended = Conversation("", ""), False
        self.messages: list[Message] = []
        self.timeline: list[Moment] = []  # for staff alone
        self.progress: ev.ProgressEvent | None = None  # the latest, until its call has ended

    @property
    def outcome(self) -> Outcome[Any] | Working:
        """Of the latest run, as `status` gives it."""
        outcome: Outcome[Any] | Working = self._outcome(self._conversation, self._conversation.run, self.is_tended)
        return outcome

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
        return {each.asked.approval: Approval.of(name, each) for each in shown}

    def has_call(self, call: str) -> bool:
        """Open or not. An owner knows only of the questions that were put to them."""
        record = self._conversation.calls.get(call)
        return record is not None and (self._for_staff or record.asks_owner)

    def data(self) -> dict[str, Any]:
        """All that this reader may see, as JSON data."""
        conversation = self._conversation
        common = {"messages": self.messages.copy(), "progress": self.progress and self.progress.text}
        if not self._for_staff:
            return {**standing(self.outcome), **common}
        return case_data(conversation, self.outcome, self.timeline, is_tended=self.is_tended) | common

    def saw(self, conversation: Conversation, entry: j.Entry) -> None:
        self._conversation = conversation
        match entry:
            case j.Opened():
                for turn in entry.history:
                    self._say(turn.role, turn.text, entry)
            case j.Said(role="user" | "staff" as role):
                self._say(role, entry.text, entry, entry.by)
            case j.Stopped() if entry.say:
                self._say("assistant", entry.say, entry)
            case j.Progressed():
                self.progress = ev.ProgressEvent(entry.text, entry.call)
            case j.Finished() if self.progress and self.progress.call == entry.call:
                self.progress = None
            case j.Answered():
                if entry.by is None:  # a person's answer is there already, as their reply
                    self._say("assistant", entry.output, entry)
                if self._load and (last := self.messages[-1])["text"] == entry.output:
                    last["text"] = last["output"] = None
                    with suppress(ConfigError):  # it was made with a type that has changed since
                        last["output"] = as_data(self._load(entry.output))
        if self._for_staff:
            self.timeline += moments(conversation, entry)

    def _say(
        self, role: Literal["user", "assistant", "staff"], text: str, entry: j.Entry, by: str | None = None
    ) -> None:
        self.messages.append(Message(number=len(self.messages) + 1, role=role, text=text, at=moment(entry.at)))
        if self._for_staff:
            self.messages[-1]["by"] = by
