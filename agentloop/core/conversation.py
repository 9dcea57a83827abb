"""The fold: a conversation's state, computed from its journal by the same code live and on recovery."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, assert_never

from pydantic_core import to_json

from agentloop.core import compaction
from agentloop.core import journal as j
from agentloop.core.journal import Entry, Status
from agentloop.core.machine import Move, fire
from agentloop.core.model import Choice
from agentloop.core.run import ApprovalRecord, CallRecord, Run
from agentloop.core.text import json_or_text, note, quoted
from agentloop.core.turns import CALL_FOUND_TOOL, Attachment, Result, Results, Stop, Text, ToolCall, Turn


class Anchor(NamedTuple):
    """The vendor's own count of the first `turns` turns, from which later requests are sized."""

    origin: str
    turns: int
    tokens: int


@dataclass(slots=True, eq=False)
class Conversation:
    id: str
    exists: bool = False
    owner: str | None = None
    updated: float = 0.0
    runs: list[Run] = field(default_factory=list)
    calls: dict[str, CallRecord] = field(default_factory=dict)
    approvals: dict[str, tuple[ApprovalRecord, Run]] = field(default_factory=dict)
    messages: dict[str, tuple[j.Said, Run]] = field(default_factory=dict)  # by message id
    writes: list[CallRecord] = field(default_factory=list)  # those that started
    writes_by_digest: dict[str, list[CallRecord]] = field(default_factory=dict)
    speakers: list[str] = field(default_factory=list)
    notifying: dict[str, tuple[float, int]] = field(default_factory=dict)  # until when, and the failures so far
    notified: set[str] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)  # their data, by id
    weight: int = 0  # roughly, the characters that it holds
    # What the model is shown.
    turns: list[Turn] = field(default_factory=list)
    held: list[Turn] = field(default_factory=list)  # nothing may come between calls and their results
    accepted: int = 0  # how many of the turns a vendor has answered
    refused: int = 0  # how many there were when it last refused
    compacted: bool = False  # since the last reply, in this run
    stale: int = 0
    prefix: str | None = None
    anchor: Anchor | None = None
    memo: dict[object, Any] = field(default_factory=dict)

    @property
    def run(self) -> Run:
        return self.runs[-1]

    def replay(self, entries: Iterable[Entry]) -> "Conversation":
        for entry in entries:
            self.apply(entry)
        return self

    def apply(self, entry: Entry) -> None:
        self.updated = entry.at
        match entry:
            case j.Moved():
                self._moved(entry)
            case j.Asked():
                self._asked(entry)
            case j.Replied():
                self._replied(entry)
            case j.Finished():
                self._finished(entry)
            case j.Said():
                self._said(entry)
            case j.Opened():
                self.exists, self.owner = True, entry.owner
                self.turns += [Text(turn.role, quoted(turn.text)) for turn in entry.history]
                self.weight += sum(len(turn.text) for turn in entry.history)
            case j.Started():
                self._withhold_refused()
                self.compacted = False
                self.runs.append(Run(entry, entry.limits, entry.choice, entry.choice, since=entry.at))
            case j.Answered():
                self.run.answered = entry
            case j.Broke():
                self.run.asking = None
                self.run.usage = self.run.usage.plus(entry.tokens, entry.cost, steps=0)
            case j.ReasoningDropped():
                self.stale, self.memo = len(self.turns), {}
            case j.Cleared():
                self._rewrite(compaction.cleared(self.turns, entry.before, entry.keep, self.run.request))
            case j.Summarised():
                self.run.asking = None
                self.run.usage = self.run.usage.plus(entry.tokens, entry.cost, steps=0)
                self._rewrite(compaction.summarised(self.turns, entry.before, entry.text, self.run.request))
            case j.FilesDropped():
                self._drop_files()
            case j.Lent():
                self.run.loans[entry.call] = entry
            case j.Repaid():
                del self.run.loans[entry.call]
                self.run.usage = self.run.usage.plus(entry.tokens, entry.cost, steps=0)
            case j.Pinned():
                call = self.calls[entry.call]
                call.identity, call.pinned = entry.identity, entry.arguments
                for form in entry.identity:
                    self.writes_by_digest.setdefault(form.digest, []).append(call)
            case j.ApprovalAsked():
                call = self.calls[entry.call]
                versions = frozenset((entry.fingerprint, *(each.asked.fingerprint for each in call.approvals)))
                approval = ApprovalRecord(entry, versions)
                self.approvals[entry.approval] = approval, self.run
                call.approvals, call.in_full = (*call.approvals, approval), entry.arguments
            case j.Decided():
                approval, _ = self.approvals[entry.approval]
                approval.decided = entry
                if entry.arguments is not None:
                    call = self.calls[approval.asked.call]
                    call.arguments, call.in_full, call.was_edited = entry.arguments, entry.pinned, True
                    for other in call.approvals:
                        other.is_void = other is not approval
            case j.Intended():
                call = self.calls[entry.call]
                if not call.intents:
                    self.writes.append(call)
                    self.run.writes.append(call)
                call.intents, call.in_full = (*call.intents, entry), entry.arguments
            case j.Stopped():
                self.run.stopped = entry
                self.refused = len(self.turns) if entry.reason is j.Reason.REFUSAL else self.refused
            case j.Resumed():
                self._resumed(entry)
            case j.Interrupted():
                self.run.interrupted, self.run.seconds = True, entry.seconds
            case j.Claimed():
                self.run.claimed_by = None if entry.released else entry.by
            case j.Notifying():
                self.notifying[entry.id] = entry.until, self.notifying.get(entry.id, (0, 0))[1] + entry.failed
            case j.Notified():
                self.notified.add(entry.id)
            case _:
                assert_never(entry)

    def _moved(self, entry: j.Moved) -> None:
        run = self.run
        fire(run, entry.move)
        run.path.append(run.state)
        run.seconds, run.interrupted = entry.seconds, False
        if entry.move is Move.RETURN_RESULTS:
            run.faults = run.faults + 1 if any(call.source == "arguments" for call in run.batch) else 0
            self._return_results()
        elif not run.is_working:
            run.since = entry.at
            if run.is_over:
                self._return_results()

    def _return_results(self) -> None:
        run = self.run
        if not run.batch:
            return
        results = (
            Result(call.result, call.status not in (Status.OK, Status.NEEDS_INFO), call.files, bool(call.intents))
            for call in run.slots
        )
        self.turns += [Results(tuple(results)), *self.held]
        for call in run.batch:
            call.returned = True
        run.returned.append(run.batch)
        run.batch, self.held = [], []

    def _rewrite(self, turns: list[Turn]) -> None:
        self.accepted, self.refused = max(self.accepted - len(self.turns) + len(turns), 0), 0
        self.turns, self.stale, self.anchor, self.memo, self.compacted = turns, len(turns), None, {}, True

    def _withhold_refused(self) -> None:
        """What a vendor has refused would make it refuse each later message too."""
        # If leaving out the last request did not help, the cause lies in something earlier.
        is_again = any(run.stopped and run.stopped.reason is j.Reason.REFUSAL for run in self.runs[-2:-1])
        for index in range(self.accepted, self.refused):
            self.turns[index] = compaction.withheld(self.turns[index], None if is_again else self.run.request)
            self.memo, self.anchor = {}, None
        self.refused = 0

    def _drop_files(self) -> None:
        for index in range(self.accepted, len(self.turns)):
            turn = self.turns[index]
            lighter = self.turns[index] = compaction.without_files(turn, "because the model refused the request")
            if isinstance(lighter, Text):
                self.run.request = [lighter if each is turn else each for each in self.run.request]
        self.memo = {}

    def _whole(self, files: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        self.weight += sum(len(file.data) for file in files)
        return tuple(replace(file, data=self.files.setdefault(file.id, file.data)) for file in files)

    def _asked(self, entry: j.Asked) -> None:
        self.run.asking = entry
        if entry.prefix != self.prefix:
            # Signed reasoning is bound to the instructions and tools that it was made under.
            self.prefix, self.stale, self.anchor, self.memo = entry.prefix, len(self.turns), None, {}

    def _replied(self, entry: j.Replied) -> None:
        run, reply = self.run, entry.reply
        self.weight += len(reply.text) + len(reply.raw)
        is_summary = run.asking is not None and run.asking.wrap_up
        run.asking, run.offered, run.recoveries, run.unseen = None, run.choice, 0, []
        run.usage = run.usage.plus(entry.tokens, entry.cost, steps=1)
        run.cuts = run.cuts + 1 if reply.stop in (Stop.LENGTH, Stop.CONTEXT) else 0
        self.accepted, self.compacted = self.accepted if reply.stop is Stop.REFUSAL else len(self.turns), False
        if not (entry.tokens.estimated or reply.server_bytes):
            self.anchor = Anchor(reply.origin, len(self.turns), entry.tokens.input)
        has_text = bool(reply.text.strip())
        if has_text and reply.stop in (Stop.END, Stop.PAUSE, Stop.LENGTH):
            run.last_words = reply.text
        if is_summary:
            run.summary = reply.text if reply.stop in (Stop.END, Stop.LENGTH) else ""
            # Some servers call tools even when told not to. Those calls never run.
            self.turns += [Text("assistant", reply.text)] if has_text and reply.stop is Stop.END else []
        elif reply.stop is Stop.END and (has_text or reply.calls):
            self.turns.append(reply)
            run.slots = []
            for position, call in enumerate(reply.calls):
                if position in entry.copies:
                    run.slots.append(run.slots[reply.calls.index(call)])
                    continue
                record = CallRecord(len(self.calls) + 1, len(self.runs) - 1, len(self.speakers), *_target(call))
                self.calls[record.id] = record
                run.batch.append(record)
                run.slots.append(record)
            run.calls += run.batch
        elif reply.stop is Stop.PAUSE and not reply.calls:
            self.turns.append(reply)

    def _finished(self, entry: j.Finished) -> None:
        run, call = self.run, self.calls[entry.call]
        call.status, call.result, call.source = entry.status, entry.result, entry.source
        call.files = entry.files and self._whole(entry.files)
        call.stops_writes = entry.status not in (Status.OK, Status.REPEATED) or entry.overtaken is not None
        call.wants_person = entry.handoff is not None
        if entry.overtaken:
            self.calls[entry.overtaken].is_overtaken = True
        self.weight += len(entry.result)
        if call.returned:
            self._show(note(f"A late result for the earlier call {call.name}({call.arguments}): {entry.result}"))
            return
        run.wants_person = entry.handoff or run.wants_person
        # A denial ends a forced choice too, or the model would have to ask again and again.
        forced = run.choice.mode == "required" and (not run.choice.names or call.name in run.choice.names)
        if forced and entry.status in (Status.OK, Status.DENIED):
            run.choice = Choice()

    def _said(self, entry: j.Said) -> None:
        run = self.run
        if entry.role == "user" or entry.by:
            self.speakers.append("a member of staff" if entry.by else "the user")
        if entry.role == "user":
            run.unseen += [entry] if run.said else []
            run.said.append(entry)
            if entry.message_id is not None:
                self.messages[entry.message_id] = entry, run
            text = f"{note(entry.context)}\n{quoted(entry.text)}" if entry.context else quoted(entry.text)
            run.request.append(self._show(text, self._whole(entry.files)))
        elif entry.role == "staff":
            run.said.append(entry)
            run.request.append(self._show(note(f"A member of staff answered the user: {entry.text}")))
        else:
            run.notes.append(entry.text)
            run.faults += entry.role == "repair"
            run.wrapped_up |= entry.role == "wrap_up"
            shown = self._show(note(entry.text))
            run.request += [shown] if entry.by else []

    def _show(self, text: str, files: tuple[Attachment, ...] = ()) -> Text:
        turn = Text("user", text, files)
        self.weight += len(text)
        (self.held if self.run.batch else self.turns).append(turn)
        return turn

    def _resumed(self, entry: j.Resumed) -> None:
        run = self.run
        run.limits, run.since, run.interrupted = entry.limits, entry.at, False
        run.recoveries = run.recoveries + 1 if run.is_working else 0
        if not run.is_working:
            run.returned, run.faults, run.cuts, run.wants_person = [], 0, 0, None
            run.wrapped_up, run.summary = False, ""


def _target(call: ToolCall) -> tuple[str, str]:
    """The name and arguments of the tool that a call is for."""
    match json_or_text(call.arguments) if call.name == CALL_FOUND_TOOL else None:
        case {"name": str(name), "arguments": dict(arguments), **others} if not others:
            return name, to_json(arguments).decode()
    return call.name, call.arguments
