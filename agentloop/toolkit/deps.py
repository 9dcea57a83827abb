"""A run's deps. A `load_deps` that yields is entered anew around each call and callback."""

import asyncio
import contextlib
import inspect
import queue
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from agentloop.toolkit.context import Context
from agentloop.toolkit.dumps import Dump, Uncommitted, listed
from agentloop.toolkit.jobs import Ended, Job, NotStarted, in_this_task, within


class ExitFailed(Exception):
    """`load_deps` raised an error of its own at its exit, so nobody knows whether its commit went through."""


@dataclass(frozen=True, slots=True)
class Scope:
    """Stands for the deps wherever they have not been entered."""

    open: Callable[[], Any]  # gives a context manager
    is_async: bool


async def load(load_deps: Callable[[Any], Any], owner: str | None, seconds: float) -> Any:
    """The deps, or their `Scope`."""

    def call() -> Any:
        made = load_deps(owner)
        if inspect.isasyncgen(made):
            return Scope(lambda: contextlib.asynccontextmanager(load_deps)(owner), is_async=True)
        if inspect.isgenerator(made):
            return Scope(lambda: contextlib.contextmanager(load_deps)(owner), is_async=False)
        if isinstance(made, contextlib.ContextDecorator | contextlib.AsyncContextDecorator):  # it is decorated already
            return Scope(lambda: load_deps(owner), is_async=isinstance(made, contextlib.AsyncContextDecorator))
        return made

    job = Job(load_deps, owner) if inspect.iscoroutinefunction(load_deps) else Job(call)
    return (await within(seconds, job, "load_deps")).get()


def start(
    function: Callable[..., Any],
    ctx: Context[Any],
    keywords: Callable[[Context[Any]], Any],
    read: Callable[[Any], Any] | None = None,
) -> Job:
    """`keywords` gives the function's arguments, positional and named, for a context.

    `read` gets an async function's value before the deps are left, since its lazy parts may still need them.
    """
    scope = ctx.deps
    if not isinstance(scope, Scope):
        args, kwargs = keywords(ctx)
        return Job(function, *args, **kwargs)

    loop = asyncio.get_running_loop()

    def with_value_read(ended: Ended) -> Ended:
        return Ended(read(ended.value)) if read and not ended.error else ended

    async def on_the_loop() -> Any:
        """One task enters, calls and leaves, since a database session may belong to its task."""
        manager = scope.open()
        with _entering():
            args, kwargs = keywords(replace(ctx, deps=await manager.__aenter__()))
        ended = with_value_read(await in_this_task(function, *args, **kwargs))
        with _leaving(ended):
            await manager.__aexit__(*_raised(ended))
        return ended.get()

    def in_a_thread() -> Any:
        """One thread enters, calls and leaves, since a database connection may belong to its thread."""
        manager = scope.open()
        with _entering():
            args, kwargs = keywords(replace(ctx, deps=manager.__enter__()))
        try:
            if jobs and jobs[0].is_abandoned:  # entering took so long that a person may have settled it by now
                raise NotStarted("It was given up on while load_deps was being entered.")
            value = listed(function(*args, **kwargs))
            ended = with_value_read(wait_for(value)) if inspect.isawaitable(value) else Ended(value)
        except BaseException as error:
            ended = Ended.raising(error)
        with _leaving(ended):
            manager.__exit__(*_raised(ended))
        return ended.get()

    def wait_for(awaitable: Any) -> Ended:
        """Were the thread let go meanwhile, another call could be handed its open session."""
        answers: queue.SimpleQueue[Ended] = queue.SimpleQueue()
        loop.call_soon_threadsafe(lambda: jobs[0].go_on_with(awaitable, answers.put))
        return answers.get()

    jobs: list[Job] = []
    jobs.append(Job(on_the_loop if scope.is_async else in_a_thread))
    return jobs[0]


def _error_of(ended: Ended) -> BaseException | None:
    """Reading a result can flush a session and spoil it, which its exit may then roll back in silence."""
    return ended.value.raised if isinstance(ended.value, Dump) else ended.error


def _raised(ended: Ended) -> tuple[Any, Any, Any]:
    error = _error_of(ended)
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


@contextlib.contextmanager
def _entering() -> Any:
    try:
        yield
    except Exception as error:
        raise NotStarted("load_deps failed before it yielded.") from error


@contextlib.contextmanager
def _leaving(ended: Ended) -> Any:
    """The function's own error stands, even if `load_deps` swallows it."""
    try:
        yield
    except Exception as error:
        if error is not _error_of(ended):
            raise ExitFailed("load_deps failed after it had yielded.") from error
    if isinstance(dumped := ended.value, Dump) and dumped.raised:
        dumped.fault = Uncommitted(str(dumped.fault or "The result can't be shown: it could not be read."))
        dumped.fault.__cause__ = dumped.raised
