"""Takes what tools report, from any thread, and has it stored while they run, for watchers in other processes."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

ALWAYS_KEPT = 100  # reports of one call. After that the journal gets one a second, and a stream still gets all
STORE_SECONDS = 0.1  # a call that is quicker costs no commit


class Progress:
    def __init__(self, report: Callable[[str, str, bool], bool], store: Callable[[], Awaitable[None]]) -> None:
        self._report, self._store, self._loop = report, store, asyncio.get_running_loop()
        self._counts: Counter[str] | None = None
        self._kept_at, self._is_due = 0.0, False
        self._timer: asyncio.TimerHandle | None = None
        self._storing: asyncio.Task[None] | None = None
        self.is_open = False  # while tools run
        self.relay: Callable[[str], None] | None = None  # a sub-agent's reports are its parent's

    def put(self, call: str, text: object) -> None:
        """It never raises, since that would leave a write unknown."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._take, call, str(text))

    async def finish(self) -> None:
        """After the tools have ended, and before anything else is committed."""
        self.is_open = self._is_due = False
        if self._timer:
            self._timer.cancel()
        self._timer, storing, self._storing = None, self._storing, None
        if storing:
            with suppress(Exception):  # the next commit holds the same entries, and more
                await storing

    def _take(self, call: str, text: str) -> None:
        if self.relay:
            self.relay(text)
            return
        self._counts = counts = self._counts or Counter()
        is_kept = counts[call] < ALWAYS_KEPT or time.monotonic() - self._kept_at >= 1
        if self.is_open and text.strip() and self._report(call, text, is_kept) and is_kept:
            counts[call] += 1
            self._kept_at = time.monotonic()
            self.store_soon()

    def store_soon(self) -> None:
        self.is_open = self._is_due = True
        self._timer = self._timer or self._loop.call_later(STORE_SECONDS, self._ring)

    def _ring(self) -> None:
        if self._is_due and (self._storing is None or (self._storing.done() and not self._storing.exception())):
            self._is_due, self._storing = False, asyncio.ensure_future(self._store())
        self._timer = self._loop.call_later(STORE_SECONDS, self._ring)
