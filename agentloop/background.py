"""The process's one background event loop. It runs the sync twins of the verbs, and holds MCP connections."""

import asyncio
import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from agentloop import hosts
from agentloop.core.errors import WrongState
from agentloop.threads import PerProcess

P = ParamSpec("P")
T = TypeVar("T")

_THREAD = "agentloop-background"
_exit_work: list[Callable[[], Coroutine[Any, Any, None]]] = []


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop.get())


def wait(work: Coroutine[Any, Any, T]) -> T:
    """Block until `work` ends. Never call this where `is_here()`: the loop would wait for itself."""
    unwound = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            unwound.set()

    future = submit(watched())
    try:
        return future.result()
    finally:
        if future.cancel():  # the caller was stopped: by Ctrl-C, Celery's soft time limit or a gevent timeout
            unwound.wait(2)


def clean_up(work: Coroutine[Any, Any, None]) -> None:
    """Wait for `work` where that can be done. The garbage collector calls from any thread, and after the loop's end."""
    future = submit(work)
    if not sys.is_finalizing() and not is_here():
        future.result()


def is_here() -> bool:
    """Whether the caller is running on the background loop, as an async tool does under `run_sync`."""
    return threading.current_thread().name == _THREAD


def async_job() -> contextlib.AbstractContextManager[None]:
    """Goes around users' async code, in a task of its own. On a host's own loop, the host does this housekeeping."""
    return hosts.django_thread() if "asgiref.sync" in sys.modules and is_here() else contextlib.nullcontext()


def refuse_in_a_loop(name: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise WrongState(f"{name}_sync would block the running event loop. Use the async `{name}` here.")


def blocking(verb: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(verb)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        refuse_in_a_loop(verb.__name__)
        return wait(verb(*args, **kwargs))

    return twin


def at_exit(work: Callable[[], Coroutine[Any, Any, None]], *, first: bool = False) -> None:
    """Run `work` on the loop at exit, if this process started one. `first` is for work that needs what others close."""
    _exit_work.insert(0 if first else len(_exit_work), work)


def _start() -> asyncio.AbstractEventLoop:
    loop = hosts.GreenletLoop() if hosts.is_gevent() else asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    atexit.register(_finish, os.getpid())  # as late as this, so that it runs before what the program registered earlier
    return loop


def _finish(pid: int) -> None:
    if pid == os.getpid():  # a forked child inherits its parent's handlers
        for work in _exit_work:
            wait(work())


_loop = PerProcess(_start)
