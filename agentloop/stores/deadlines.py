"""A store's blocking calls, run on its threads and never waited for without end."""

import asyncio
import contextlib
import queue
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from agentloop.core.errors import StoreError
from agentloop.threads import Threads

T = TypeVar("T")


class _Call:
    queued: float
    future: asyncio.Future[Any] | None = None
    started = 0.0
    is_running = is_late = False


class Calls:
    """A call may run for `seconds`. It waits for a thread until that long has passed with no call succeeding."""

    def __init__(self, threads: int, seconds: float) -> None:
        self._threads, self._seconds = Threads(threads), seconds
        self._succeeded = 0.0
        # Each stands for a connection. A call on a thread has one, and so has one that needs no thread.
        self.turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(threads):
            self.turns.put(None)
        self.spare_turns = threads - 1  # that event loops may take
        self.pending: set[_Call] = set()
        # One timer serves all the calls of an event loop, as one for each would add to every commit.
        self._watched: WeakKeyDictionary[asyncio.AbstractEventLoop, set[_Call]] = WeakKeyDictionary()

    async def run(self, function: Callable[[], T], *, writes: bool = False) -> T:
        loop, call = asyncio.get_running_loop(), _Call()
        call.queued, task = time.monotonic(), asyncio.current_task(loop)
        cancels = task.cancelling() if task else 0
        if (watched := self._watched.get(loop)) is None:
            watched = self._watched[loop] = set()
            loop.call_later(self._seconds, self._check, loop, context=Context())
        watched.add(call)
        self.pending.add(call)
        try:
            while call.future is None:
                try:
                    call.future = self._threads.run(self._perform, call, function)
                except RuntimeError as error:  # no thread can be started, but one that is running may come free
                    if call.is_late:
                        raise no_thread(error) from error
                    await asyncio.sleep(0.01)
            result: T = await call.future
            return result
        except asyncio.CancelledError:
            if not call.is_late or (task and task.cancelling() > cancels):
                raise
            raise StoreError(f"The store gave no answer in {self._seconds:g} s. Check its server or disk.") from None
        finally:
            watched.discard(call)
            self.pending.discard(call)
            # A cancelled write's thread can't be stopped, and the release that follows must not overtake it.
            while writes and call.is_running and self._seconds_left(call) > 0:
                await asyncio.sleep(0.002)

    def take_spare_turn(self) -> bool:
        """The last is left for the threads, as an event loop that is stopped gives none back."""
        with contextlib.suppress(queue.Empty):
            return self.turns.qsize() > 1 and self.turns.get_nowait() is None
        return False

    def _perform(self, call: _Call, function: Callable[[], T]) -> T:
        self.turns.get()
        call.started, call.is_running = time.monotonic(), True
        try:
            if call not in self.pending:
                raise StoreError("Its caller has left.")
            result = function()
            self._succeeded = time.monotonic()
            return result
        finally:
            call.is_running = False
            self.turns.put(None)

    def _seconds_left(self, call: _Call) -> float:
        return (call.started or max(call.queued, self._succeeded)) + self._seconds - time.monotonic()

    def _check(self, loop: asyncio.AbstractEventLoop) -> None:
        """A call that comes later is due later, so the timer is never late for it."""
        if not (watched := self._watched[loop]):
            del self._watched[loop]
            return
        soonest = self._seconds
        for call in watched:
            if (left := self._seconds_left(call)) > 0:
                soonest = min(soonest, left)
                continue
            call.is_late = True
            if call.future:
                call.future.cancel()
        loop.call_later(soonest, self._check, loop)


def no_thread(error: RuntimeError) -> StoreError:
    return StoreError(f"The store needs a thread: {error}. Raise this process's limit on threads, or run fewer.")
