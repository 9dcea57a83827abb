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
        queued, started = time.monotonic(), 0.0

        def seconds_left() -> float:
            return (started or max(queued, self._succeeded)) + self._seconds - time.monotonic()

        def call() -> T:
            nonlocal started
            if call not in self.pending:
                raise asyncio.CancelledError  # its caller has left
            started = time.monotonic()
            result = function()
            self._succeeded = time.monotonic()
            return result

        async def wait() -> None:
            while not future.done() and (left := seconds_left()) > 0:
                await asyncio.wait([future], timeout=left)

        self.pending.add(call)
        try:
            future = await self._submit(call, seconds_left)
            try:
                await wait()
            except asyncio.CancelledError:
                if writes:  # its thread can't be stopped, and the release that follows must not overtake it
                    await wait()
                raise
            finally:
                future.cancel()
        finally:
            self.pending.discard(call)
        if future.cancelled():
            raise StoreError(f"The store gave no answer in {self._seconds:g} s. Check its server or its disk.")
        return future.result()

    async def _submit(self, call: Callable[[], T], seconds_left: Callable[[], float]) -> asyncio.Future[T]:
        while True:
            try:
                return self._threads.run(call)
            except RuntimeError as error:  # no thread can be started, but one that is running may come free
                if seconds_left() <= 0:
                    raise no_thread(error) from error
                await asyncio.sleep(0.01)


def no_thread(error: RuntimeError) -> StoreError:
    return StoreError(f"The store needs a thread: {error}. Raise this process's limit on threads, or run fewer.")
