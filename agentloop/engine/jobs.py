"""Users' code, sync or async, run where it can neither block the event loop nor outstay a deadline unseen."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any, NamedTuple

from agentloop.core.errors import CallbackTimeout
from agentloop.threads import PerProcess, Threads
from agentloop.toolkit.results import listed

GRACE_SECONDS = 10.0  # how long closing, or exiting, waits for writes in flight

_threads = PerProcess(Threads)  # with no limit, so that hung tools starve nobody


class CutShort(TimeoutError):
    """Async code was cancelled, so nobody knows how far it got."""


class Ended(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def get(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Job:
    """`ended` never raises, and is done only when the code has really stopped."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.ended: asyncio.Future[Ended] = asyncio.get_running_loop().create_future()
        self.on_end: Callable[[], object] = lambda: None  # a turn of the loop sooner than a callback on `ended`
        self._task: asyncio.Task[None] | None = None
        if inspect.iscoroutinefunction(function):
            self._await(lambda: function(*args, **kwargs))
        else:
            thread = _threads.get().run(copy_context().run, _call, function, args, kwargs)
            thread.add_done_callback(self._returned)

    def cancel(self) -> None:
        """Ask async code to stop. A thread can't be stopped."""
        if self._task:
            self._task.cancel()

    async def wait(self, seconds: float) -> bool:
        """Whether it has ended within that time."""
        if not self.ended.done():
            await asyncio.wait([self.ended], timeout=finite(seconds))
        return self.ended.done()

    def _end(self, ended: Ended) -> None:
        if ended.error is not None and not ended.error:  # an exception with a length must not pass for none
            ended = Ended(error=BaseExceptionGroup("It raised an exception that is false.", [ended.error]))
        self.ended.set_result(ended)
        self.on_end()

    def _returned(self, thread: asyncio.Future[Ended]) -> None:
        ended = thread.result()
        if inspect.isawaitable(ended.value):  # a lambda or a decorator around async code
            self._await(lambda: ended.value)
        else:
            self._end(ended)

    def _await(self, start: Callable[[], Awaitable[Any]]) -> None:
        self._task = asyncio.create_task(self._guard(start))
        self._task.add_done_callback(self._cut_short)

    async def _guard(self, start: Callable[[], Awaitable[Any]]) -> None:
        try:
            ended = Ended(await start())
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            ended = Ended(error=error)
        if self._task:  # it ended by itself
            self._task.remove_done_callback(self._cut_short)
            self._task = None
        self._end(ended)

    def _cut_short(self, _: object) -> None:
        self._end(Ended(error=CutShort("cancelled")))


def finite(seconds: float) -> float | None:
    """A timeout as asyncio takes it."""
    return None if seconds == float("inf") else seconds


async def call_within(seconds: float, function: Callable[..., Any], *args: Any) -> Any:
    """For callbacks outside a run's own clock. Their errors are raised."""
    job = Job(function, *args)
    try:
        if not await job.wait(seconds):
            raise CallbackTimeout(f"{getattr(function, '__qualname__', 'A callback')} did not return in time.")
    finally:
        job.cancel()
    return job.ended.result().get()


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Ended:
    try:
        # A lazy result does its work as it is read, which must happen here and not on the event loop.
        return Ended(listed(function(*args, **kwargs)))
    except BaseException as error:
        return Ended(error=error)
