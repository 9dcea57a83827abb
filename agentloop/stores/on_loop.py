"""An exchange with PostgreSQL on the event loop. It never blocks, and costs far less CPU than a trip to a thread."""

import asyncio
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from psycopg.waiting import Ready, Wait

from agentloop.stores.base import T

_READABLE, _WRITABLE, _WANTS_TO_WRITE = int(Ready.R), int(Ready.W), int(Wait.W)


async def drive(exchange: Generator[Any, Any, T], socket: int, patience: float) -> T:
    """Wake `exchange` when its socket is ready, or has been silent for `patience` seconds.

    A cancel waits for its end, since the release that follows must not overtake a commit.
    """
    driver = _Driver(exchange, socket, patience)
    try:
        driver.step(None)
        result: T = await driver.ended
        return result
    except asyncio.CancelledError:
        if driver.timer:
            driver.ended = driver.loop.create_future()
            with suppress(Exception):
                await driver.ended
        raise
    finally:
        driver.watch(None)


class _Driver:
    def __init__(self, exchange: Generator[Any, Any, Any], socket: int, patience: float) -> None:
        self._exchange, self._socket, self._patience = exchange, socket, patience
        self.loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Any] = self.loop.create_future()
        self.timer: asyncio.TimerHandle | None = None  # while it waits
        self._is_writing = False

    def step(self, ready: int | None) -> None:
        try:
            self.watch(self._exchange.send(ready))
        except Exception as end:
            self.watch(None)  # at once: libpq may have closed the socket, and another may be given its number
            if self.ended.cancelled():
                return
            if isinstance(end, StopIteration):
                self.ended.set_result(end.value)
            else:
                self.ended.set_exception(end)

    def watch(self, wanted: int | None) -> None:
        """Every wait is for reading, and some are for writing too."""
        loop, socket = self.loop, self._socket
        if self._is_writing:
            with suppress(OSError):  # it is closed
                loop.remove_writer(socket)
        if self.timer:
            self.timer.cancel()
            if not wanted:
                loop.remove_reader(socket)
        elif wanted:
            loop.add_reader(socket, self.step, _READABLE)
        self.timer = loop.call_later(self._patience, self.step, 0) if wanted else None
        self._is_writing = bool(wanted and int(wanted) & _WANTS_TO_WRITE)
        if self._is_writing:
            loop.add_writer(socket, self.step, _WRITABLE)
