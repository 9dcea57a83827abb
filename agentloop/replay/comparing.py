"""Follows today's agent through a recording: pairs its calls with the recorded ones, and finds where the two part."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

from agentloop.agent import Config
from agentloop.core import journal as j
from agentloop.core.approvers import Need
from agentloop.core.budget import Usage
from agentloop.core.journal import Entry, Status
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.evals.reports import total
from agentloop.replay.matching import Ignored, as_written, is_same_call, other_arguments
from agentloop.replay.recording import Ending, RecordedCall, RecordedReply, Recording, Step
from agentloop.replay.reports import Divergence, Result, Rewording
from agentloop.replay.stage import Halt, Stage
from agentloop.stores.base import Key
from agentloop.toolkit.shapes import Invalid


class Comparison:
    def __init__(self, config: Config, recording: Recording, ignore: Ignored, *, recorded_model: bool) -> None:
        self.config, self.recording, self.recorded_model, self._ignore = config, recording, recorded_model, ignore
        self.result = Result(recording.conversation.id, versions=recording.models)
        self.stage = Stage(Key(config.name, recording.conversation.id), self._watch)
        self.pairs: dict[str, RecordedCall] = {}  # by the id of today's call
        self.twins: dict[RecordedCall, str] = {}  # the other way round
        self.diverging: CallRecord | None = None
        self.read_deps: set[str] = set()  # the tools whose approval function did
        self.marks: list[tuple[int, Ending]] = []  # after each step: how many calls there were, and how it ended
        self._given: dict[str, RecordedCall] = {}  # of the recorded replies that have been played
        self._writes = iter(recording.writes)  # yet to start
        self._by_run: dict[int, list[RecordedCall]] = {}
        for call in sorted(recording.calls.values(), key=lambda each: not each.steps):  # skipped ones come last
            self._by_run.setdefault(call.record.run, []).append(call)
        self.begin(0)

    def begin(self, number: int) -> None:
        self.number, self.step = number, self.recording.steps[number]
        self.replies, self.contexts = deque(self.step.replies), deque(self.step.contexts)
        self.last_reply: RecordedReply | None = None
        self.has_worked, self._usage, self._words = False, Usage(), ""
        self._answer: j.Answered | None = None
        self.stage.now, self.stage.is_halted = self.step.entry.at, False
        self.is_cut = self.step.ending is None or self._is_stopped_from_outside(self.step)

    def _is_stopped_from_outside(self, step: Step) -> bool:
        """No replay can bring back a slow tool, an outage or a spent allowance. So the run is stopped as it was."""
        outside = [j.Reason.TIME, j.Reason.ALLOWANCE, j.Reason.MODEL_ERROR, j.Reason.REQUESTED]
        if self.recorded_model:
            outside += [j.Reason.STEPS, j.Reason.TOKENS, j.Reason.COST, j.Reason.TRUNCATED, j.Reason.REFUSAL]
        return step.stop is not None and step.stop.reason in outside

    def halt(self) -> NoReturn:
        self.stage.is_halted = True
        raise Halt

    def diverge(self, kind: Any, what: str, before: str, after: str, call: CallRecord | None = None) -> NoReturn:
        if not self.stage.is_halted:
            self.result.divergence, self.diverging = Divergence(kind, what, _when(self.step), before, after), call
        self.halt()

    # Calls

    def find(self, call: CallRecord) -> RecordedCall | None:
        """The recorded call that stands for this one."""
        if call.id in self.pairs:
            return self.pairs[call.id]
        tool, conversation = self.config.of(call.agent).tools[call.name], self.stage.conversation
        if self.recorded_model:
            candidates = [self._given[call.id]]
        else:
            unused = (each for each in self._by_run.get(call.run, ()) if each not in self.twins)
            candidates = [each for each in unused if each.steps or (self.is_cut and each.step == self.number)]
            if tool.effect == "read":  # its result holds only between the same two writes
                nearest = sorted(self.recording.calls.values(), key=lambda each: abs(each.step - self.number))
                candidates += [each for each in nearest if each.result and each.result.status is not Status.WAITING]
                writes = len(conversation.writes)
                candidates = [each for each in candidates if not each.result or each.writes_before == writes]
        found = next((each for each in candidates if is_same_call(tool, call.arguments, each, self._ignore)), None)
        if found:
            self.pairs[call.id] = found
            self.twins.setdefault(found, call.id)
        return found

    def pair(self, call: CallRecord) -> RecordedCall:
        found = self.find(call)
        is_reached = not found or self.number in found.steps or (found.result and found.ended < self.number)
        if self.is_cut and not is_reached:
            self.halt()  # the recorded run got no further
        if not (found and found.steps):
            self.diverge_at(call)
        return found

    def diverge_at(self, call: CallRecord) -> NoReturn:
        """Of a call that the recording lacks. A write that comes later in the same reply matters more."""
        rules, tools = self.config.of(call.agent).rules, self.config.of(call.agent).tools
        for later in () if rules.is_write(call) else self.stage.conversation.run.pending:
            with suppress(Invalid):
                if rules.is_write(later) and tools[later.name].signature.shape.read(later.arguments) is not None:
                    call = call if rules.is_write(call) or self.find(later) else later
        if not rules.is_write(call):
            what = f"It would call {call.name} in a way that has no recorded result."
            self.diverge("other", what, self._then(), _call(call.name, call.arguments), call)
        given, what = self._given.get(call.id), f"It would make a write that it did not make: {call.name}."
        alike = (each for each in self._by_run.get(call.run, ()) if each.steps and each not in self.twins)
        if like := next((each for each in alike if each.record.name == call.name), None):
            names = other_arguments(tools[call.name], call.arguments, like, self._ignore)
            what = f"It would call {call.name} with another {' and '.join(names)}." if names else what
        if given and given.steps and call.id not in self.pairs:
            what = f"The same call of {call.name} would write something else, as a default has changed."
        self.diverge("write", what, self._then(), _call(call.name, call.arguments), call)

    def diverge_at_end(self) -> NoReturn:
        """Of the recorded replies."""
        self._check_writes("(asks the model again)")
        notes = self.stage.conversation.run.notes[-1:]
        self.diverge("other", "It would ask the model again.", self._then(), "\n".join([*notes, "(asks again)"]))

    def diverge_at_refusal(self, why: str) -> NoReturn:
        """Of a verb."""
        self._check_writes(why)
        self.diverge("other", "This would be refused.", self._then(), why)

    def unpaired(self, recorded: RecordedCall) -> str | None:
        """Today's call for one that a crash kept from being checked."""
        return next((name for name, each in self._given.items() if each is recorded), None)

    def check_approvers(self, call: CallRecord, *, is_starting: bool) -> None:
        recorded, now = self.pair(call), [each.need for each in call.approvals]
        then = recorded.needs(self.number) or recorded.needs()
        sides = [f"{_call(call.name, call.arguments)}\n{_approvers(needs)}" for needs in (then, now)]
        if not all(any(each.meets(need) for each in now) for need in then):
            what = f"It would {'ask less for' if now else 'skip'} the approval of {call.name}."
            self.diverge("approval", what, sides[0] + _fate(recorded), sides[1], call)
        if not set(now) <= set(recorded.needs()):
            what = f"It would ask for an approval of {call.name} that it did not ask for."
            self.diverge("other", what, sides[0], sides[1], call)
        if is_starting and next(self._writes, None) is not recorded:
            self.diverge_at(call)

    # Commits

    def _watch(self, entries: list[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, j.Replied | j.Broke | j.Summarised) and not self.recorded_model:
                billed = entry.tokens, entry.cost, isinstance(entry, j.Replied)
                self._usage, self.result.spent = self._usage.plus(*billed), self.result.spent.plus(*billed)
        for entry in () if self.stage.is_halted else entries:
            self._saw(entry)

    def _saw(self, entry: Entry) -> None:
        calls = self.stage.conversation.calls
        self.has_worked |= isinstance(entry, j.Started | j.Resumed | j.Intended | j.Asked)
        match entry:
            case j.Asked() if self.is_cut:
                is_left = self.replies if self.recorded_model else set(self.step.calls) - self.twins.keys()
                self.stage.is_halted = not is_left
            case j.Replied():
                self._words = entry.reply.text
                self._given |= zip(entry.calls, self.last_reply.calls if self.last_reply else (), strict=False)
            case j.Answered():
                self._answer = entry
            case j.ApprovalAsked():
                self.check_approvers(calls[entry.call], is_starting=False)
            case j.Intended():
                self.check_approvers(calls[entry.call], is_starting=True)
            case j.Finished(source="arguments" | "check") | j.Finished(status=Status.REPEATED):
                self._check_refusal(calls[entry.call], entry)

    def _check_refusal(self, call: CallRecord, entry: j.Finished) -> None:
        """A live model may mend its call, or do without it. That shows in what it does next."""
        recorded = self._given.get(call.id) or (self.find(call) if entry.source == "check" else None)
        was_refused = recorded and (recorded.refusal or recorded.record.source in ("arguments", "loop"))
        if recorded and recorded.steps and (recorded.result or not was_refused):
            kind = "write" if recorded.started is not None or recorded.asked else "other"
            words = json_or_text(entry.result).get("error", "")
            made = _call(recorded.record.name, recorded.arguments)
            self.diverge(kind, f"Its call of {recorded.record.name} would be refused.", made, words)

    # The end of a step

    def finish(self) -> None:
        step, conversation = self.step, self.stage.conversation
        self.stage.is_halted, run = False, conversation.run
        if run.failures and run.stopped and run.stopped.reason is j.Reason.MODEL_ERROR:
            self.result.error = f"The model failed. {run.stopped.message}"
            self.halt()
        now = f"{self._words}\n{_ending(Ending.of(conversation), run.stopped)}".strip()
        self._check_writes(now)
        if (step.ending and step.ending != Ending.of(conversation)) or (self.recorded_model and self.replies):
            self.diverge("other", "It would end otherwise.", self._then(), now)
        if step.answer and self._answer and not self.recorded_model:
            then, now = step.answer.output, self._answer.output
            written = self._words + step.replies[-1].entry.reply.text
            is_typed = self.config.output.schema is not None
            if is_typed and as_written(then, written, self._ignore) != as_written(now, written, self._ignore):
                self.diverge("other", "It would give another output.", then, now)
            if then != now and not is_typed:
                self.result.reworded.append(Rewording(_when(step), then, now))
        self.marks.append((len(conversation.calls), Ending.of(conversation)))
        self.result.before = total([self.result.before, step.usage])
        self.result.after = total([self.result.after, self._usage])

    def _check_writes(self, now: str) -> None:
        for recorded in (each for each in self.step.calls if each.asked or each.started is not None):
            twin = self.stage.conversation.calls.get(self.twins.get(recorded, ""))
            if not twin or (recorded.started == self.number and not twin.intents):
                what = f"It would drop a write: {recorded.record.name}."
                self.diverge("write", what, _call(recorded.record.name, recorded.arguments), now)

    def _then(self) -> str:
        """What the recorded agent did in this step, that today's has not."""
        step = self.step
        calls = [call for reply in step.replies for call in reply.calls if call not in self.twins or call.refusal]
        lines = [_call(call.record.name, call.arguments) + _fate(call) for call in dict.fromkeys(calls)]
        lines += [step.answer.output] if step.answer else []
        return "\n".join([*lines, _ending(step.ending, step.stop) if step.ending else "(cut short)"])


def _call(name: str, arguments: str) -> str:
    return f"{name} {arguments}"


def _fate(call: RecordedCall) -> str:
    if call.refusal:
        return f"\n(refused: {json_or_text(call.refusal.result).get('error', '')})"
    return "\n(denied)" if call.record.status is Status.DENIED else ""


def _approvers(needs: Iterable[Need]) -> str:
    names = ["the owner" if need.approver == "owner" else f"{need.people} of {need.role or 'staff'}" for need in needs]
    return f"(needs {' and '.join(dict.fromkeys(names)) or 'no approval'})"


def _ending(ending: Ending, stop: j.Stopped | None) -> str:
    why = f", {ending.reason}: {stop.message if stop else ''}".rstrip(": ") if ending.reason else ""
    return f"({ending.agent}: {ending.state}{why})"


def _when(step: Step) -> str:
    match entry := step.entry:
        case j.Said(role="user" | "staff"):
            return f"{entry.by or 'The user'} said: {entry.text}"
        case j.Woken():
            return f"An event from {entry.source}: {entry.text}"
        case j.Decided(verdict="approved" | "denied") | j.Endorsed():
            return f"{entry.by or 'The owner'} {getattr(entry, 'verdict', 'approved')} {entry.tool}."
        case j.Finished() if step.kind == "result":
            return f"{entry.tool} got its result: {entry.result}"
    verbs = {"resume": "It was resumed.", "resolve": "It was resolved.", "cancel": "It was cancelled."}
    return verbs.get(step.kind, "Time passed.")
