"""A store's blocking calls, run on its threads and never waited for without end."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from agentloop.core.errors import StoreError
from agentloop.threads import Threads

T = TypeVar("T")


class Calls:
    """A call may run for `seconds`. It waits for a thread until that long has passed with no call succeeding."""

    def __init__(self, threads: int, seconds: float) -> None:
        self._threads, self._seconds = Threads(threads), seconds
        self._succeeded = 0.0
        self.pending: set[object] = set()

    async def run(self, function: Callable[[], T], *, writes: bool = False) -> T:
        loop, deadline = asyncio.get_running_loop(), asyncio.timeout(None)
        queued, started, is_running = time.monotonic(), 0.0, False
        no_start: RuntimeError | None = None
        timer: asyncio.TimerHandle

        def call() -> T:
            nonlocal started, is_running
            started, is_running = time.monotonic(), True
            try:
                if deadline not in self.pending:
                    raise StoreError("Its caller has left.")
                result = function()
                self._succeeded = time.monotonic()
                return result
            finally:
                is_running = False

        def seconds_left() -> float:
            return (started or max(queued, self._succeeded)) + self._seconds - time.monotonic()

        def check() -> None:
            nonlocal timer
            if (left := seconds_left()) > 0:
                timer = loop.call_later(left, check)
            else:
                deadline.reschedule(0)

        timer = loop.call_later(self._seconds, check)
        self.pending.add(deadline)
        try:
            async with deadline:
                while True:
                    try:
                        future = self._threads.run(call)
                    except RuntimeError as error:  # no thread can be started, but one that is running may come free
                        no_start = error
                        await asyncio.sleep(0.01)
                    else:
                        no_start = None
                        return await future
        except TimeoutError:
            if no_start:
                raise no_thread(no_start) from no_start
            raise StoreError(f"The store gave no answer in {self._seconds:g} s. Check its server or disk.") from None
        finally:
            timer.cancel()
            self.pending.discard(deadline)
            # A cancelled write's thread can't be stopped, and the release that follows must not overtake it.
            while writes and is_running and seconds_left() > 0:
                await asyncio.sleep(0.002)


def no_thread(error: RuntimeError) -> StoreError:
    return StoreError(f"The store needs a thread: {error}. Raise this process's limit on threads, or run fewer.")
