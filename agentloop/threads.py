"""Blocking code, kept off the event loop."""

import asyncio
import contextlib
import math
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from agentloop.hosts import close_django_connections

T = TypeVar("T")
IDLE_SECONDS = 30


class PerProcess(Generic[T]):
    """A value that is made on first use, and made again in a forked child, where threads and sockets are dead."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}  # the parent's stays referenced, so that the child never closes it
        self._making: dict[int, threading.RLock] = {}

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._values:
            with self._making.setdefault(pid, threading.RLock()):
                if pid not in self._values:
                    self._values.setdefault(pid, self._make())
        return self._values[pid]


class Threads:
    """A pool of daemon threads. The standard pool joins its threads at exit, so one hung tool would block that."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        # Looked up now, not at import: gevent may have replaced it since, as in a worker of `gunicorn --preload`.
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def run(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def job() -> None:
            outcome: tuple[Callable[[Any], None], Any]
            try:
                outcome = future.set_result, function(*arguments)
            except BaseException as error:
                outcome = future.set_exception, error
            close_django_connections()
            with self._lock:
                self._unfinished -= 1
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_deliver, future, *outcome)

        with self._lock:
            if self._threads < min(self._unfinished + 1, self._limit):
                threading.Thread(target=self._work, name="agentloop", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._jobs.put(job)
        return future

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return


def _deliver(future: asyncio.Future[Any], setter: Callable[[Any], None], value: Any) -> None:
    if not future.cancelled():
        setter(value)
