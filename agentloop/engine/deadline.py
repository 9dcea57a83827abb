"""A run's working time, and the signals that stop it. Every wait inside a run ends at either, but for a write's."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agentloop.core.effects import Signal

T = TypeVar("T")
LONGEST_TIMER = 1e9  # seconds; event loops take no infinity


class Halted(Exception):
    """The deadline has passed, or a signal has come."""


class Deadline:
    """It runs only while the loop does, so waiting for a person costs no time."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self.signal: Signal | None = None
        self.is_running = False
        self._monotonic, self._loop = monotonic, asyncio.get_running_loop()
        self._zero, self._limit, self._least = 0.0, math.inf, 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._alarm: asyncio.Timeout | None = None

    def start(self, seconds: float, limit: float) -> None:
        self._zero, self._limit, self._least = self._monotonic() - seconds, limit, 0.0
        self.is_running = True
        self._timer = self._loop.call_later(min(limit - seconds, LONGEST_TIMER), self._time_is_up)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._least, self.is_running = None, 0.0, False

    def seconds(self) -> float:
        return max(self._monotonic() - self._zero, self._least)

    def seconds_left(self) -> float:
        return self._limit - self.seconds()

    def halt(self, signal: Signal) -> None:
        """Safe to call from any thread. A later signal replaces only a milder one."""
        if self.signal is None or list(Signal).index(signal) > list(Signal).index(self.signal):
            self.signal = signal
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._ring)

    async def bounded(self, awaitable: Awaitable[T], seconds: float = math.inf) -> T:
        """Wait, but raise `Halted` on a signal, at the deadline, or after `seconds`."""
        when = 0 if self.signal or self._least else None if seconds == math.inf else self._loop.time() + seconds
        alarm = asyncio.Timeout(when)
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

    def _time_is_up(self) -> None:
        self._least = self._limit  # by the timer's own word, as some loops ring it early
        self._ring()

    def _ring(self) -> None:
        if self._alarm and not self._alarm.expired():
            self._alarm.reschedule(0)
