"""One verb's hold on one conversation: its journal, its clock, and the signals that stop it."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from agentloop.core import journal as j
from agentloop.core.budget import WRITABLE_SHARE, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.events import Progress, events_of
from agentloop.core.machine import Move
from agentloop.core.run import CallRecord, Run
from agentloop.core.turns import Attachment
from agentloop.core.views import view
from agentloop.engine import deps
from agentloop.engine.jobs import Ended, Job, finite, within
from agentloop.engine.log import RunLog, log_error
from agentloop.engine.setup import Setup
from agentloop.providers.fallback import Route
from agentloop.stores.base import Key, Lease, Signal
from agentloop.toolkit.context import Context
from agentloop.toolkit.tools import Tool

if TYPE_CHECKING:
    from agentloop.engine.telemetry import Trace

T = TypeVar("T")
LONGEST_TIMER = 1e9  # seconds; event loops take no infinity
_DURABLE = j.Intended, j.ApprovalAsked, j.Decided, j.Stopped
Sink = Callable[[Progress], None]


class Halted(Exception):
    """The deadline has passed or, if the worker has a `signal`, that came first. Only the driver catches this."""


@dataclass(slots=True, eq=False)
class Planned:
    """A call whose arguments fit its tool."""

    call: CallRecord
    tool: Tool[..., Any]
    arguments: dict[str, Any]
    in_full: str = ""  # a write's arguments with their defaults, as JSON


@dataclass(slots=True)
class Writing:
    """A write whose result is not yet in the journal."""

    planned: Planned
    key: str
    job: Job
    expiry: float  # on the monotonic clock


class Worker:
    def __init__(self, setup: Setup, conversation: str, sink: Sink | None = None) -> None:
        self.setup, self.sink = setup, sink
        self.conversation = Conversation(conversation)
        self.lease = Lease(Key(setup.name, conversation), self.halt)
        self.holds_lease = False
        self.signal: Signal | None = None
        self.paused = False
        self.deps: Any = None
        self.route = setup.routes[0]
        self.failed_routes: list[Route] = []
        self.window = self.route.window  # or a guess at it, once the vendor has said that it is full
        self.overflowed = False
        self.planned: dict[CallRecord, Planned] = {}
        self.cleared: list[Planned] = []  # passed by `validating`, for `executing`
        self.writing: Writing | None = None
        self.news: set[str] = set()  # the handoffs and approvals to notify of
        self.uncommitted: list[j.Entry] = []
        self.trace: Trace | None = None  # while the driver runs, if the application has set up OpenTelemetry
        self._clock_zero: float | None = None
        self._is_late = False
        self._alarm: asyncio.Timeout | None = None
        self._log = RunLog.open(setup.name, conversation)

    @property
    def run(self) -> Run:
        return self.conversation.runs[-1]

    def use(self, route: Route) -> None:
        if route is not self.route:
            # What was compacted for one model's window may not fit another's.
            self.route, self.window, self.overflowed = route, route.window, True

    # The journal

    def record(self, entry: j.Entry) -> None:
        if isinstance(entry, (j.Said, j.Finished)) and entry.files:
            entry = replace(entry, files=tuple(self._stored_once(entry.files)))
        self.conversation.apply(entry)
        self.uncommitted.append(entry)
        if self.sink:
            for event in events_of(self.conversation, entry):
                self.sink(event)
        if self.trace:
            self.trace.saw(entry)
        if self._log and type(entry) in self._log.kinds:
            self._log.write(entry, self.conversation, self.route.model.name, self.setup.tools)

    def _stored_once(self, files: Iterable[Attachment]) -> Iterator[Attachment]:
        stored = set(self.conversation.files)
        for file in files:
            yield replace(file, data="") if file.id in stored else file
            stored.add(file.id)

    def move(self, move: Move) -> None:
        self.record(j.Moved(move, round(self.seconds, 4)))

    async def commit(self, *, release: bool = False) -> None:
        if not self.uncommitted:
            return
        await self.setup.store.append(
            self.lease,
            j.encode(self.uncommitted),
            self.setup.attention(self.conversation),
            # What a verb returns is on disk. With workers, each of a verb's commits may be its last.
            durable=release or bool(self.setup.workers) or any(map(self._must_survive, self.uncommitted)),
            release=release,
        )
        self.uncommitted, self.holds_lease = [], not release

    def _must_survive(self, entry: j.Entry) -> bool:
        if isinstance(entry, j.Finished):
            return bool(self.conversation.calls[entry.call].intents)
        return isinstance(entry, _DURABLE)

    def outcome(self, run: Run | None = None) -> Any:
        return view(self.conversation, run or self.run, self.setup.output.load, held=False)

    # The clock. It runs only while the driver does, so waiting for a person costs no time.

    @contextlib.contextmanager
    def clock(self, spent: float) -> Iterator[None]:
        self._clock_zero = time.monotonic() - self.run.seconds - spent
        deadline = self.lease.loop.call_later(min(self.seconds_left, LONGEST_TIMER), self._time_is_up)
        try:
            yield
        finally:
            deadline.cancel()
            self._clock_zero, self._is_late = None, False

    def _time_is_up(self) -> None:
        self._is_late = True
        self._ring()

    @property
    def seconds(self) -> float:
        return self.run.seconds if self._clock_zero is None else time.monotonic() - self._clock_zero

    @property
    def seconds_left(self) -> float:
        return self.run.limits.seconds - self.seconds

    @property
    def in_last_tenth(self) -> bool:
        """Too late to start a write, and time for a wrap-up."""
        return self.seconds >= WRITABLE_SHARE * self.run.limits.seconds

    @property
    def left(self) -> Limits:
        return self.run.limits.less(self.run.usage, self.seconds)

    # Stopping

    def halt(self, signal: Signal) -> None:
        """Safe to call from any thread. A later signal replaces only a milder one."""
        if self.signal is None or list(Signal).index(signal) > list(Signal).index(self.signal):
            self.signal = signal
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.lease.loop.call_soon_threadsafe(self._ring)

    def _ring(self) -> None:
        if self._alarm and not self._alarm.expired():
            self._alarm.reschedule(0)

    def check_halt(self) -> None:
        if self.signal or self._is_late or self.seconds_left <= 0:
            raise Halted

    async def bounded(self, awaitable: Awaitable[T], seconds: float = math.inf) -> T:
        """Wait, but raise `Halted` on a signal, at the run's deadline, or after `seconds`."""
        alarm = asyncio.timeout(0 if self.signal or self._is_late else finite(seconds))
        try:
            async with alarm:
                self._alarm = alarm
                return await awaitable
        except TimeoutError:
            if alarm.expired():
                raise Halted from None
            raise
        finally:
            self._alarm = None

    # Users' code

    async def call(self, hook: Callable[..., Any], subject: Any) -> Ended:
        return await self.wait_for(deps.start(hook, self.context(), lambda ctx: ((ctx, subject), {})))

    async def wait_for(self, job: Job) -> Ended:
        if self._clock_zero is None:  # a verb is asking, before the run goes on
            return await within(self.run.limits.seconds, job)
        try:
            return await self.bounded(asyncio.shield(job.ended))
        finally:
            job.cancel()

    def context(self, key: str = "") -> Context[Any]:
        conversation = self.conversation
        return Context(self.deps, conversation.owner, conversation.id, self.run.started.roles, self.left, key)

    # Telling others

    def log_error(self, event: str, error: BaseException, **fields: Any) -> None:
        run = self.run.id if self.conversation.runs else None
        log_error(event, error, agent=self.setup.name, conversation=self.conversation.id, run=run, **fields)
