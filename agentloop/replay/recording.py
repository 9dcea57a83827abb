"""A stored journal, read as steps: each thing that came from outside, and what the agent did until the next one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agentloop.core import journal as j
from agentloop.core.approvers import Need
from agentloop.core.budget import LIMIT_NAMES, Budget, Usage
from agentloop.core.conversation import Conversation
from agentloop.core.journal import Entry, Reason, Status
from agentloop.core.machine import TARGETS
from agentloop.core.results import CANCELLED
from agentloop.core.run import CallRecord
from agentloop.core.states import RESTING, State
from agentloop.core.turns import Stop, Text

Kind = Literal["message", "decision", "result", "event", "time", "reply", "resume", "resolve", "cancel", "sweep"]

_NOTE, _RESOLVED, _REPAIR = "A member of staff adds: ", "A member of staff has dealt", "Your answer was not accepted. "
_ASKED_AGAIN = ("The call or its tool changed.", "The process that came to run it lacks the tool.")
_PLAYED_REPLIES = (Stop.END, Stop.PAUSE, Stop.MALFORMED)  # the others come of a limit or a vendor, not of the agent


class Ending(NamedTuple):
    state: State
    reason: Reason | None
    agent: str

    @classmethod
    def of(cls, conversation: Conversation) -> "Ending":
        run = conversation.run
        reason = run.stopped.reason if run.stopped and run.open_stop else None
        return cls(run.state, Reason.UNKNOWN_WRITE if reason and run.unsettled else reason, run.agent)


@dataclass(eq=False)
class RecordedCall:
    record: CallRecord  # as it stands at the end
    arguments: str  # as the model meant them, before any edit
    step: int
    identity: tuple[j.Form, ...] = ()  # likewise
    asked: list[tuple[int, j.ApprovalAsked]] = field(default_factory=list)  # each with its step
    result: j.Finished | None = None  # the tool's first
    refusal: j.Finished | None = None  # by a check, a hook or the policy
    ended: int = 0  # the step of either
    started: int | None = None  # the step of its intent
    steps: set[int] = field(default_factory=set)  # those in which it got as far as any of these
    writes_before: int = 0  # its result

    def needs(self, until: float = float("inf")) -> list[Need]:
        return list(dict.fromkeys(Need(e.approver, e.count, e.role) for step, e in self.asked if step <= until))


@dataclass(eq=False)
class RecordedReply:
    entry: j.Replied
    calls: list[RecordedCall]
    input: int  # the tokens that its request was judged to have
    objection: str | j.Stopped | None = None  # to its answer


@dataclass(eq=False)
class Step:
    kind: Kind
    entry: Entry
    started: j.Started | None = None  # the run that a message began
    grant: Budget | None = None  # this and the next are of a resume
    note: str = ""
    output: str | None = None  # of a resolve
    replies: list[RecordedReply] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)  # those that got anywhere in it
    contexts: list[str] = field(default_factory=list)
    asides: list[j.Said] = field(default_factory=list)  # staff's replies while the run worked
    usage: Usage = field(default_factory=Usage)
    answer: j.Answered | None = None
    ending: Ending | None = None  # None if it did not come to rest
    stop: j.Stopped | None = None  # unless a tool or a check asked for it
    has_worked: bool = False
    is_interrupted: bool = False


class Recording:
    def __init__(self, conversation: str, agent: str, entries: Iterable[Entry]) -> None:
        entries = list(entries)
        self.conversation = Conversation(conversation, agent)
        self.steps: list[Step] = []
        self.calls: dict[str, RecordedCall] = {}
        self.writes: list[RecordedCall] = []  # those that ran, in order
        self.history: tuple[Text, ...] = ()
        self.models: dict[str, str] = {}  # the latest that each version had, by its digest
        self.untrusted: set[str] = set()  # the tools that brought text that outsiders wrote
        # After a deploy or a grown excess, staff said the same twice. Only their last word is played.
        self._void = {e.approval for e in entries if isinstance(e, j.Decided) and e.reason in _ASKED_AGAIN and not e.by}
        self._last: Entry | None = None
        for entry in entries:
            if kind := self._kind_of_step(entry):
                rest = self.steps and not self.conversation.run.is_working
                self.steps.append(Step(kind, entry, ending=Ending.of(self.conversation) if rest else None))
            if self.steps and self.conversation.runs:
                self._before(self.steps[-1], entry)
            self.conversation.apply(entry)
            if isinstance(entry, j.Opened):
                self.history = entry.history
            elif self.steps:
                self._after(self.steps[-1], entry)
            self._last = entry

    def _kind_of_step(self, entry: Entry) -> Kind | None:
        """If this entry begins one."""
        if not self.steps:
            return "message" if isinstance(entry, j.Started) else None
        step, run = self.steps[-1], self.conversation.run
        is_at_work = step.has_worked and run.is_working
        time: Kind | None = None if step.kind == "time" and not step.has_worked and step.stop is None else "time"
        match entry:
            case j.Started():
                return "message" if not entry.for_events else "sweep" if step.has_worked else None
            case j.Said(role="user"):
                return None if isinstance(step.entry, j.Started) and not step.entry.for_events else "message"
            case j.Said(role="staff"):
                return None if is_at_work else "reply"
            case j.Said(role="note") if entry.by and entry.text.startswith(_RESOLVED):
                return "resolve"
            case j.Said(role="note", text=text) if text == CANCELLED:
                return None if step.kind == "cancel" and not step.has_worked else "cancel"
            case j.Stopped() if entry.is_cancelled or entry.reason is Reason.CANCELLED:
                return None if step.kind in ("cancel", "resolve") and not step.has_worked else "cancel"
            case j.Decided(verdict="expired"):
                return None if is_at_work else time
            case j.Decided(verdict="approved", arguments=None) | j.Endorsed() if entry.approval in self._void:
                return None
            case j.Decided(verdict="approved" | "denied") | j.Endorsed():
                return "decision"
            case j.Finished(source="complete" | "settle" | "late"):
                return "result"
            case j.Finished(source="loop", status=Status.ERROR | Status.UNKNOWN):
                return time if entry.call in self.conversation.waits else None
            case j.Rung():
                return time
            case j.Woken():
                return "event"
            case j.Resumed():
                return None if is_at_work else "resume"
            case j.Moved() if not run.is_working and TARGETS.get((run.state, entry.move)) not in RESTING:
                is_caused = not step.has_worked and step.kind in ("decision", "result", "time", "resume", "event")
                return None if is_caused or isinstance(self._last, j.Decided | j.Endorsed) else "resume"
        return None

    def _before(self, step: Step, entry: Entry) -> None:
        """What needs the run as it stood."""
        run = self.conversation.run
        is_answering = bool(run.reply and run.reply.stop is Stop.END and not run.reply.calls and step.replies)
        match entry:
            case j.Resumed() if step.entry is entry:
                more = {name: getattr(entry.limits, name) - getattr(run.limits, name) for name in LIMIT_NAMES}
                step.grant = Budget(
                    **{name: each for name, each in more.items() if each > 0}, wrap_up=entry.limits.wrap_up
                )
            case j.Stopped(reason=Reason.REQUESTED | Reason.INVALID_OUTPUT) if is_answering and not run.is_sent_back:
                step.replies[-1].objection = entry
            case j.Stopped(reason=Reason.REQUESTED) if run.wants_person and run.state is State.RETURNING_RESULTS:
                pass
            case j.Stopped() if entry.reason is not Reason.SUPERSEDED:
                step.stop = entry
            case j.Said(role="repair") if is_answering and entry.text.startswith(_REPAIR):
                step.replies[-1].objection = entry.text.removeprefix(_REPAIR)

    def _after(self, step: Step, entry: Entry) -> None:
        run, number = self.conversation.run, len(self.steps) - 1
        match entry:
            case j.Started() | j.Resumed() | j.Moved() if run.is_working:
                step.has_worked, step.ending, step.is_interrupted = True, None, False
            case j.Moved() if not (run.stopped and run.stopped.reason is Reason.SUPERSEDED):
                step.ending = Ending.of(self.conversation)
            case j.Interrupted():
                step.is_interrupted = True
            case j.Said(role="user"):
                step.started = step.entry if isinstance(step.entry, j.Started) else None
                step.entry = entry
                step.contexts.append(entry.context)
            case j.Said(role="context"):
                step.contexts.append(entry.text)
            case j.Said(role="staff") if step.entry is not entry:
                step.asides.append(entry)
            case j.Said(role="note") if entry.text.startswith(_NOTE):
                step.note = entry.text.removeprefix(_NOTE)
            case j.Answered():
                step.output, step.answer = (entry.output, None) if entry.by else (step.output, entry)
            case j.Asked():
                self.models[entry.prefix] = entry.model
            case j.Replied() | j.Broke() | j.Summarised():
                step.usage = step.usage.plus(entry.tokens, entry.cost, steps=isinstance(entry, j.Replied))
                is_summary = run.asked and run.asked.wrap_up
                if isinstance(entry, j.Replied) and entry.reply.stop in _PLAYED_REPLIES and not is_summary:
                    self.calls |= {call.id: RecordedCall(call, call.arguments, number) for call in run.batch}
                    calls = [self.calls[call.id] for call in run.slots] if run.batch else []
                    step.replies.append(RecordedReply(entry, calls, run.asked.input if run.asked else 0))
            case j.Decoded() | j.Pinned() | j.ApprovalAsked() | j.Intended() | j.Finished() | j.Tainted():
                call = self.calls[entry.call]
                if self._gets_further(call, entry, number) and number not in call.steps:
                    call.steps.add(number)
                    step.calls.append(call)

    def _gets_further(self, call: RecordedCall, entry: Entry, step: int) -> bool:
        match entry:
            case j.Decoded():
                call.arguments = entry.arguments
            case j.Pinned():
                call.identity = call.identity or entry.identity
            case j.Tainted():
                self.untrusted.add(call.record.name)
            case j.ApprovalAsked():
                call.asked.append((step, entry))
                return True
            case j.Intended() if call.started is None:
                call.started = step
                self.writes.append(call)
                return True
            case j.Finished(status=Status.SKIPPED) if call.started is not None:  # it was stopped just before it ran
                self.writes.remove(call)
                call.steps.discard(call.started)
                self.steps[call.started].calls.remove(call)
                call.started = None
            case j.Finished(source="check"):
                call.refusal, call.ended = entry, step
                return True
            case j.Finished() if call.result is None and (
                entry.source in ("tool", "reconcile") or entry.status is Status.UNKNOWN
            ):
                call.result, call.ended, call.writes_before = entry, step, len(self.writes)
                return True
        return False
