"""Scripts played on the event loop. That never blocks it, and costs far less CPU than a trip to a thread."""

import asyncio
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from psycopg.waiting import Ready, Wait

from agentloop.stores.connections import HARMLESS, Connection
from agentloop.stores.deadlines import Calls
from agentloop.stores.dialects import Script

LOOK_SECONDS = 0.005

_READABLE, _WRITABLE, _WANTS_TO_WRITE = int(Ready.R), int(Ready.W), int(Wait.W)


class Loan(Protocol):
    connection: Connection

    @property
    def is_retired(self) -> bool: ...

    def end(self, error: BaseException | None) -> None: ...


@dataclass(slots=True, eq=False)
class _Order:
    script: Script
    ended: asyncio.Future[list[Any] | None]
    lane: "_Lane | None" = None  # while it is being played

    def end(self, rows: list[Any] | None, error: BaseException | None = None) -> None:
        self.lane = None
        if self.ended.done():  # its caller was cancelled
            return
        if isinstance(error, Exception):
            self.ended.set_exception(error)
        else:
            self.ended.set_result(rows)


class Lanes:
    """One event loop's scripts, first come first served. A burst waits here, and does not spill over to the threads."""

    def __init__(self, calls: Calls, borrow: Callable[[], Loan | None]) -> None:
        self.loop, self.calls, self._borrow = asyncio.get_running_loop(), calls, borrow
        self.running = 0  # lanes, each with one of the turns of `calls`
        self.waiting: deque[_Order] = deque()
        self._will_look_again = False

    async def play(self, script: Script) -> list[Any] | None:
        """None if there was no connection to borrow.

        A cancel waits for a script that has begun, since the release that follows must not overtake a commit.
        """
        self.waiting.append(order := _Order(script, self.loop.create_future()))
        self.fill()
        try:
            return await order.ended
        except asyncio.CancelledError:
            if order.lane:
                order.ended = self.loop.create_future()
                with suppress(Exception):
                    await order.ended
            raise
        finally:
            if lane := order.lane:  # cancelled twice, or its loop has closed
                order.lane = None
                lane.close(asyncio.CancelledError())

    def fill(self) -> None:
        while self.has_orders() and not self.loop.is_closed():
            if self.calls.take_spare_turn():
                if loan := self._borrow():
                    _Lane(self, loan).step(None)
                    continue
                self.calls.turns.put(None)
            elif self.running:
                # Threads and other loops tell nobody when they give a turn back.
                if self.running < self.calls.spare_turns and not self._will_look_again:
                    self._will_look_again = True
                    self.loop.call_later(LOOK_SECONDS, self._look_again)
                return
            self.waiting.popleft().end(None)

    def has_orders(self) -> bool:
        while self.waiting and self.waiting[0].ended.cancelled():
            self.waiting.popleft()
        return bool(self.waiting)

    def _look_again(self) -> None:
        self._will_look_again = False
        self.fill()


class _Lane:
    """A borrowed connection. It goes straight on to the next script, as watching a socket anew costs system calls."""

    def __init__(self, lanes: Lanes, loan: Loan) -> None:
        self._lanes, self._loan, self._loop = lanes, loan, lanes.loop
        self._socket, self._patience = -1, loan.connection.patience
        self._timer: asyncio.TimerHandle | None = None  # once it watches the socket
        self._due = 0.0  # when the server will have been silent for too long
        self._is_writing = False
        lanes.running += 1
        self._take_order()

    def step(self, ready: int | None) -> None:
        while True:
            try:
                return self._watch(self._exchange.send(ready))
            except StopIteration as end:
                self._order.end(end.value)
            except HARMLESS as refusal:
                self._order.end(None, refusal)
            except BaseException as error:
                self._order.end(None, error)
                self.close(error)  # at once: libpq may have closed the socket, and another may be given its number
                if isinstance(error, Exception):
                    return None
                raise
            # With no turn left, a thread may be waiting for this one.
            if self._lanes.calls.turns.empty() or self._loan.is_retired or not self._lanes.has_orders():
                return self.close(None)
            self._take_order()
            ready = None

    def close(self, error: BaseException | None) -> None:
        try:
            self._watch_for_room(False)
            if self._timer:
                self._timer.cancel()
                self._loop.remove_reader(self._socket)
        finally:
            self._loan.end(error)
            self._lanes.running -= 1
            self._lanes.calls.turns.put(None)
        self._lanes.fill()

    def _take_order(self) -> None:
        connection, order = self._loan.connection, self._lanes.waiting.popleft()
        self._order, order.lane = order, self
        self._exchange: Generator[Any, Any, list[Any]] = connection.watched(connection.play(order.script))

    def _watch(self, wanted: int) -> None:
        """Every wait is for reading, and some are for writing too."""
        self._due = self._loop.time() + self._patience
        if not self._timer:
            self._socket = self._loan.connection.pgconn.socket
            self._loop.add_reader(self._socket, self.step, _READABLE)
            self._set_timer()
        self._watch_for_room(bool(int(wanted) & _WANTS_TO_WRITE))

    def _watch_for_room(self, is_wanted: bool) -> None:
        if self._is_writing and not is_wanted:
            with suppress(OSError):  # it is closed
                self._loop.remove_writer(self._socket)
        elif is_wanted and not self._is_writing:
            self._loop.add_writer(self._socket, self.step, _WRITABLE)
        self._is_writing = is_wanted

    def _set_timer(self) -> None:
        self._timer = self._loop.call_at(self._due, self._ring, self._due)

    def _ring(self, due: float) -> None:
        """One timer serves all the waits, so it may have been set for one that has ended."""
        is_silent = due == self._due
        if is_silent:
            self._due = self._loop.time() + self._patience
        self._set_timer()
        if is_silent:
            self.step(0)
