"""Users' code, sync or async, run where it can neither block the event loop nor outstay a deadline unseen."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any, NamedTuple

from agentloop import background
from agentloop.core.errors import CallbackTimeout, ConversationBusy
from agentloop.threads import PerProcess, Threads
from agentloop.toolkit.dumps import listed

GRACE_SECONDS = 10.0  # how long closing, exiting or a cancelled verb waits for writes in flight
MOST_THREADS = 2000

_threads = PerProcess(Threads)
_free_threads = PerProcess(lambda: threading.Semaphore(MOST_THREADS))


class CutShort(TimeoutError):
    """Async code was cancelled, so nobody knows how far it got."""


class NotStarted(Exception):
    """The code was never called."""


class Ended(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    @classmethod
    def raising(cls, error: BaseException) -> "Ended":
        """An exception with a length can be false, and must not pass for none."""
        return cls(error=error or BaseExceptionGroup("It raised an exception that is false.", [error]))

    def get(self) -> Any:
        if self.error:
            raise self.error
        return self.value

    def objection(self, refusal: Exception) -> BaseException | None:
        """Of a check, which passes only by returning None or something true."""
        if self.error or self.value is None:
            return self.error
        if isinstance(self.value, Exception):  # it was meant to be raised
            return self.value
        try:
            return None if self.value and not inspect.isawaitable(self.value) else refusal
        except Exception as error:
            return error


class Job:
    """`ended` never raises, and is done only when the code has really stopped."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.ended: asyncio.Future[Ended] = asyncio.get_running_loop().create_future()
        self.on_end: Callable[[], object] = lambda: None  # a turn of the loop sooner than a callback on `ended`
        self._task: asyncio.Task[None] | None = None
        self.is_abandoned = False
        self._rest: Job | None = None
        if inspect.iscoroutinefunction(function):
            self._await(lambda: function(*args, **kwargs))
        elif thread := _start_thread(lambda: function(*args, **kwargs)):
            thread.add_done_callback(self._returned)
        else:
            self._end(
                Ended(error=NotStarted(f"This process has no thread to spare. It uses at most {MOST_THREADS:,}."))
            )

    def cancel(self) -> None:
        """Ask async code to stop. A thread can't be stopped, but may look at `is_abandoned`."""
        self.is_abandoned = True
        if self._task:
            self._task.cancel()
        if self._rest:
            self._rest.cancel()

    def go_on_with(self, awaitable: Awaitable[Any], tell: Callable[[Ended], object]) -> None:
        """Run async code that this job's thread is waiting for. Cancelling this job cancels that too."""
        self._rest = rest = Job(_awaited, awaitable)
        rest.on_end = lambda: tell(rest.ended.result())
        if self.is_abandoned:
            rest.cancel()

    async def wait(self, seconds: float) -> bool:
        """Whether it has ended within that time."""
        if not self.ended.done():
            await asyncio.wait([self.ended], timeout=finite(seconds))
        return self.ended.done()

    async def join(self) -> Ended:
        """Passes a cancellation on to the code, and still waits until that has stopped."""
        while not self.ended.done():
            try:
                await asyncio.wait([self.ended])
            except asyncio.CancelledError:
                self.cancel()
        return self.ended.result()

    def _end(self, ended: Ended) -> None:
        if inspect.isasyncgen(ended.value):  # none of its body has run
            ended = Ended(error=TypeError("An async generator can't be used here. Return the result instead."))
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
            with background.async_job():
                value = await start()
                while inspect.iscoroutine(value):  # an `await` was forgotten, and the work is still undone
                    value = await value
            ended = Ended(listed(value))
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            ended = Ended.raising(error)
        if self._task:  # it ended by itself
            self._task.remove_done_callback(self._cut_short)
            self._task = None
        self._end(ended)

    def _cut_short(self, _: object) -> None:
        self._end(Ended(error=CutShort("cancelled")))


async def in_this_task(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Ended:
    """As `Job(...).join()`, but async code runs in the caller's task. Sync code still gets a thread."""
    try:
        if inspect.iscoroutinefunction(function):
            value = await function(*args, **kwargs)
        else:  # in a list, or the job itself would await it
            (value,) = (await Job(lambda: [listed(function(*args, **kwargs))]).join()).get()
            value = await value if inspect.isawaitable(value) else value
        while inspect.iscoroutine(value):
            value = await value
        return Ended(listed(value))
    except asyncio.CancelledError:
        return Ended(error=CutShort("cancelled"))
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return Ended.raising(error)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def finite(seconds: float) -> float | None:
    """A timeout as asyncio takes it."""
    return None if seconds == float("inf") else seconds


async def within(seconds: float, job: Job, name: str = "A callback") -> Ended:
    """For callbacks outside a run's own clock."""
    try:
        if not await job.wait(seconds):
            raise CallbackTimeout(f"{name} did not return in time.")
    finally:
        job.cancel()
    # The verb's caller may be a write of another agent, which did start.
    if isinstance(error := (ended := job.ended.result()).error, NotStarted):
        return Ended(error=error.__cause__ or ConversationBusy(str(error)))
    return ended


async def call_within(seconds: float, function: Callable[..., Any], *args: Any) -> Any:
    return (await within(seconds, Job(function, *args), getattr(function, "__qualname__", "A callback"))).get()


def _start_thread(function: Callable[[], Any]) -> asyncio.Future[Ended] | None:
    free = _free_threads.get()

    def call() -> Ended:
        try:
            # A lazy result does its work as it is read, which must happen here and not on the event loop.
            return Ended(listed(function()))
        except BaseException as error:
            return Ended.raising(error)
        finally:
            free.release()

    if not free.acquire(blocking=False):
        return None
    try:
        return _threads.get().run(copy_context().run, call)
    except RuntimeError:  # the system allows no more
        free.release()
        return None
