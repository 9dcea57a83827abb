"""What gevent and Django need from code that runs beside them. Neither is imported unless the program uses it."""

import asyncio
import contextlib
import os
import selectors
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from typing import IO, Any


def is_gevent() -> bool:
    """Whether gevent has turned threads into greenlets, which take turns in one real thread."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def read_pipe(descriptor: int) -> IO[str]:
    """Under gevent, reading from a plain file would stop every greenlet."""
    opener = import_module("gevent.fileobject").FileObject if is_gevent() else open
    pipe: IO[str] = opener(descriptor, "r", encoding="utf-8", errors="replace")
    return pipe


class GreenletLoop(asyncio.SelectorEventLoop):
    """An event loop that only its own greenlet can see.

    asyncio keeps the running loop for each real thread, so every other greenlet would take itself for async code, and
    Django would refuse its queries. A second real thread would not do: tools use the host's sockets, which gevent ties
    to the first.
    """

    def __init__(self) -> None:
        selector = selectors.DefaultSelector()
        select, pid = selector.select, os.getpid()

        def select_unless_forked(timeout: float | None = None) -> Any:
            ready = select(timeout)
            if os.getpid() != pid:  # unlike a thread, a greenlet outlives a fork, and would read its parent's sockets
                threading.Event().wait()
            return ready

        selector.select = select_unless_forked  # type: ignore[method-assign]
        super().__init__(selector)

    def run_forever(self) -> None:
        greenlet = import_module("greenlet")
        mine = greenlet.getcurrent()
        put_aside: Any = None, (None, None)

        def swap() -> None:
            nonlocal put_aside
            (loop, hooks), put_aside = put_aside, (asyncio._get_running_loop(), sys.get_asyncgen_hooks())
            asyncio._set_running_loop(loop)  # exported by asyncio for those who write event loops
            sys.set_asyncgen_hooks(*hooks)

        def on_switch(event: str, greenlets: tuple[object, object]) -> None:
            if mine in greenlets:
                swap()
            if earlier:
                earlier(event, greenlets)

        earlier = greenlet.settrace(on_switch)
        swap()
        while True:
            try:
                return super().run_forever()
            except (KeyboardInterrupt, SystemExit) as error:  # a signal's handler runs in whichever greenlet is active
                import_module("gevent").get_hub().handle_system_error(type(error), error)


def close_django_connections() -> None:
    """Django opens them for each thread, and closes only a request's. Ours would go stale, or drain its pool."""
    if db := sys.modules.get("django.db"):
        with contextlib.suppress(Exception):  # Django may not be set up, and the job has its outcome already
            db.connections.close_all()


@contextlib.contextmanager
def django_thread() -> Iterator[None]:
    """Give this task's `sync_to_async` calls, which the async ORM makes, a thread that ends with the block.

    Otherwise they would go to the thread of the view, which is waiting for them, or to one that nobody looks after.
    """
    sync = sys.modules["asgiref.sync"]
    context = sync.ThreadSensitiveContext()
    sync.SyncToAsync.thread_sensitive_context.set(context)  # entering it would do nothing inside a request's own
    sync.AsyncToSync.executors.current = None
    try:
        yield
    finally:
        if executor := sync.SyncToAsync.context_to_thread_executor.pop(context, None):
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting
                executor.submit(close_django_connections)
            executor.shutdown(wait=False)
