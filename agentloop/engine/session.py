"""One verb's hold on one conversation: what it records, and the context in which it calls users' code."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast
from weakref import proxy, ref

from agentloop.core import decisions, ledger
from agentloop.core import journal as j
from agentloop.core.allowances import ALL_THE_ROOM
from agentloop.core.budget import Limits
from agentloop.core.codec import decode, encode
from agentloop.core.conversation import Conversation
from agentloop.core.effects import Facts, Finding, ValidatedCall
from agentloop.core.errors import MessageConflict
from agentloop.core.inputs import Access
from agentloop.core.outcomes import Call
from agentloop.core.run import CallRecord, Run
from agentloop.core.turns import Attachment, Tokens
from agentloop.engine.config import Config
from agentloop.engine.deadline import Deadline
from agentloop.observers import telemetry
from agentloop.observers.live import Live
from agentloop.observers.log import RunLog, log_error
from agentloop.observers.progress import Progress
from agentloop.stores.base import Key, Lease
from agentloop.toolkit import deps
from agentloop.toolkit.context import Context
from agentloop.toolkit.jobs import Ended, Job, within
from agentloop.toolkit.objects import copied
from agentloop.toolkit.results import as_words

_DURABLE = {j.Intended, j.ApprovalAsked, j.Endorsed, j.Decided, j.Stopped, j.Woken}
_HAVE_FILES = j.Said, j.Finished
_BILLS = j.Replied, j.Broke, j.Summarised, j.Repaid
_ARRIVALS = j.Finished, j.Woken
LONGEST_PROGRESS = 1000  # characters


@dataclass(slots=True)
class WriteInFlight:
    """Its result is not yet in the journal."""

    call: CallRecord
    key: str
    job: Job
    expiry: float  # on the event loop's clock
    is_answered: bool = False  # in time, so the next commit has what became of it


class Session:
    def __init__(self, config: Config, conversation: str, live: Live | None = None) -> None:
        self.first, self.live = config, live
        self.config = config  # of whichever agent has the conversation
        self.conversation = Conversation(conversation, config.name)
        self.deadline = Deadline(config.clock.monotonic)
        self.lease = Lease(Key(config.name, conversation), self.deadline.halt, receive=partial(_deliver, ref(self)))
        self.holds_lease = False
        self.is_asking = False  # a model, for its next reply
        self.access: Access | None = None  # None for the runtime's own work
        self.deps: Any = None
        self.room = ALL_THE_ROOM
        self.bills: list[tuple[str, Tokens, float | None]] | None = None  # a sub-agent's, by model, for its parent
        self.write: WriteInFlight | None = None
        self.memos: dict[int, dict[object, Any]] = {}  # the models' scratch space, for one edition of the transcript
        self.uncommitted: list[j.Entry] = []
        self._changes: list[ledger.Change] = []  # that those make to the ledger
        self.trace: telemetry.Trace | None = None  # while it works, if the application has set up OpenTelemetry
        weak = proxy(self)  # with no cycle, a session and its deps are freed at once, and not by the collector
        self.progress = Progress(partial(Session._report, weak), partial(Session._store, weak))
        self._log = RunLog.open(config.name, conversation)

    @property
    def run(self) -> Run:
        return self.conversation.run

    @property
    def seconds(self) -> float:
        if self.deadline.is_running:
            return int(self.deadline.seconds() * 1e4 + 1) / 1e4  # short, for the journal
        return self.run.seconds if self.conversation.runs else 0.0

    @property
    def is_queued(self) -> bool:
        """The run is a worker's to carry on."""
        return (
            bool(self.config.workers) and self.conversation.exists and self.run.is_working and not self.run.interrupted
        )

    @property
    def left(self) -> Limits:
        return self.run.limits.less(self.run.usage, self.seconds)

    def facts(self, finding: Finding = None, gives_way: bool = False) -> Facts:
        config, signal = self.config, self.deadline.signal
        return Facts(
            config.clock.time(), self.seconds, config.new_id, signal, finding, config.is_down, gives_way, self.room
        )

    def outcome(self, run: Run | None = None) -> Any:
        return self.config.outcome(self.conversation, run or self.run)

    @contextlib.contextmanager
    def working(self, spent: float) -> Iterator[None]:
        self.deadline.start(self.run.seconds + spent, self.run.limits.seconds)
        self.trace = self._new_trace()
        try:
            with self.trace.invoke() if self.trace else contextlib.nullcontext():
                yield
        finally:
            self.trace = None
            self.deadline.stop()

    def _new_trace(self) -> telemetry.Trace | None:
        if not (instruments := telemetry.instruments()):
            return None
        config = self.config
        traced = config.agent, self.conversation, config.tools, config.policy.redactor, lambda: self.deadline.signal
        return telemetry.Trace(telemetry.Subject(*traced), instruments)

    # The journal

    def record(self, *entries: j.Entry) -> None:
        conversation, now = self.conversation, self.config.clock.time()
        for entry in entries:
            if isinstance(entry, _HAVE_FILES) and entry.files:
                entry = replace(entry, files=tuple(self._stored_once(entry.files)))
            if type(entry) in ledger.POSTED:
                entry.at = now
                if change := ledger.change(conversation, entry):
                    self._changes.append(change)
                    if self.bills is not None and isinstance(change, ledger.Spend) and isinstance(entry, _BILLS):
                        self.bills.append((change.model, entry.tokens, entry.cost))
            self.uncommitted.append(entry)
            self._apply(entry, now)

    def _apply(self, entry: j.Entry, now: float) -> None:
        conversation = self.conversation
        conversation.add(entry, now)
        if self.live:
            self.live.saw(conversation, entry)
        if self.trace:
            self.trace.saw(entry)
        elif not self.deadline.is_running and isinstance(entry, _ARRIVALS) and (trace := self._new_trace()):
            trace.arrived(entry)
        if self._log and type(entry) in self._log.kinds:
            self._log.write(entry, conversation, self.config.tools)

    def record_each(self, entries: Iterable[j.Entry]) -> None:
        """For what `core.decisions` yields, where each entry depends on the one before."""
        for entry in entries:
            self.record(entry)

    async def commit(self, *, release: bool = False) -> None:
        if not self.uncommitted:
            return
        await self._store(release)
        if self.write and self.write.is_answered:
            self.write = None

    async def commit_if(self, entries: Sequence[j.Entry], claims: Sequence[ledger.Claim], now: float) -> None:
        """Record and commit these if the claims hold. Else raise `NoRoom`, and leave everything as it was."""
        for entry in entries:
            entry.at = now
            if isinstance(entry, j.Lent | j.Intended):
                entry.tool = self.conversation.calls[entry.call].name
        await self._store(False, entries, claims)
        for entry in entries:
            self._apply(entry, now)

    async def _store(
        self, release: bool = False, more: Sequence[j.Entry] = (), claims: Sequence[ledger.Claim] = ()
    ) -> None:
        config, conversation, entries = self.config, self.conversation, [*self.uncommitted, *more]
        count, changes = len(self.uncommitted), self._changes.copy()
        # What a verb returns is on disk. With workers, each of a verb's commits may be its last.
        durable = release or config.workers is not None or self._must_survive(entries)
        requests = [entry.text for entry in entries if type(entry) is j.Said and entry.role == "user"]
        claimed = [change for entry in more if (change := ledger.change(conversation, entry))] if more else []
        posting = ledger.Posting(conversation, changes + claimed, requests, tuple(claims))
        attention = config.attention(conversation)
        await config.store.append(
            self.lease, encode(entries), attention, durable=durable, release=release, posting=posting
        )
        del self._changes[: len(changes)], self.uncommitted[:count]  # tools may have run meanwhile
        self.holds_lease = not release

    def receive(self, letter: bytes) -> None:
        """A staff reply. Its sender tries again, so it is taken only while the loop merely waits."""
        if self.progress.is_open or self.is_asking:
            with contextlib.suppress(MessageConflict):  # its sender will find that out
                self.record_each(decisions.reply(self.conversation, cast(j.Said, decode([letter])[0])))
            self.progress.store_soon()

    def _stored_once(self, files: Iterable[Attachment]) -> Iterator[Attachment]:
        stored = set(self.conversation.files)
        for file in files:
            yield replace(file, data="") if file.id in stored else file
            stored.add(file.id)

    def _must_survive(self, entries: list[j.Entry]) -> bool:
        for entry in entries:
            if type(entry) in _DURABLE or (type(entry) is j.Said and entry.by):
                return True
            if type(entry) is j.Finished and (entry.completion or self.conversation.calls[entry.call].intents):
                return True
        return False

    # Users' code

    def context(self, call: str = "", key: str = "") -> Context[Any]:
        conversation, roles, progress = self.conversation, self.run.started.roles, partial(self.progress.put, call)
        approvers = conversation.calls[call].approvers if call and conversation.calls[call].approvals else ()
        return Context(self.deps, conversation.owner, conversation.id, roles, self.left, key, call, approvers, progress)

    def _report(self, call: str, text: str, is_kept: bool) -> bool:
        """Whether the call is running, as nothing else may report progress."""
        if all(each.id != call for each in self.run.pending):
            return False
        entry = j.Progressed(call, as_words(text, self.config.policy.redactor, LONGEST_PROGRESS))
        if is_kept:
            self.record(entry)
        elif self.live:
            self.live.saw(self.conversation, entry)
        return True

    def start(self, validated: ValidatedCall, role: str, key: str = "") -> Job:
        """The tool's function, or one of its callbacks."""
        tool = self.config.tools[validated.call.name]
        callback, values = tool.callbacks[role], validated.values
        if role != "function":
            values = copied(callback.takes(values), {})  # nothing that a callback does to them may change what runs
        if not (callback.context or isinstance(self.deps, deps.Scope)):
            return Job(callback.function, **callback.takes(values))
        ctx, read = self.context(validated.call.id, key), tool.dumped if role == "function" else None
        return deps.start(callback.function, ctx, lambda ctx: ((), callback.keywords(ctx, values)), read)

    def traced(self, call: CallRecord, start: Callable[[], Job]) -> Job:
        return self.trace.execute(call, start) if self.trace else start()

    async def consult(self, validated: ValidatedCall, role: str, key: str = "") -> Ended:
        return await self._wait_for(self.start(validated, role, key))

    async def call_hook(self, hook: Callable[..., Any], *subject: Any) -> Ended:
        ctx = self.context(next((each.id for each in subject if isinstance(each, Call)), ""))
        return await self._wait_for(deps.start(hook, ctx, lambda ctx: ((ctx, *subject), {})))

    async def show_to_hooks(self, calls: Iterable[CallRecord]) -> None:
        for call in calls:
            for hook in self.config.of(call.agent).methods["on_result"] if call.status is not j.Status.WAITING else ():
                if error := (await self.call_hook(hook, Call.of(call))).error:
                    self.log_error("hook_failed", error, call=call.id)

    async def _wait_for(self, job: Job) -> Ended:
        if not self.deadline.is_running:  # a verb is asking, before the run goes on
            return await within(self.run.limits.seconds, job)
        try:
            return await self.deadline.bounded(asyncio.shield(job.ended))
        finally:
            job.cancel()

    def log_error(self, event: str, error: BaseException, **fields: Any) -> None:
        run = self.run.id if self.conversation.runs else None
        log_error(event, error, agent=self.config.name, conversation=self.conversation.id, run=run, **fields)


def _deliver(addressee: "ref[Session]", letter: bytes) -> None:
    """From any thread. A store's thread may keep a lease for a while, which must not keep the session's deps."""
    if session := addressee():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            session.lease.loop.call_soon_threadsafe(session.receive, letter)
