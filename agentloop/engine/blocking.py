"""The sync twins of the async verbs. They share one event loop, in a thread of its own."""

import asyncio
import atexit
import functools
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import Any, Generic, ParamSpec, Self, TypeVar

from agentloop.core.errors import WrongState
from agentloop.core.events import Event
from agentloop.core.outcomes import OutputT
from agentloop.engine.serving import drain
from agentloop.engine.streams import Stream
from agentloop.threads import PerProcess

P = ParamSpec("P")
T = TypeVar("T")


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agentloop-sync", daemon=True).start()
    atexit.register(lambda: _wait(drain()) if _loop.get() is loop else None)
    return loop


_loop = PerProcess(_start_loop)


def _wait(work: Coroutine[Any, Any, T]) -> T:
    unwound = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            unwound.set()

    future = asyncio.run_coroutine_threadsafe(watched(), _loop.get())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        unwound.wait(2)
        raise


def _refuse_in_a_loop(name: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise WrongState(f"{name}_sync would block the running event loop. Use the async `{name}` here.")


def blocking(verb: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(verb)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        _refuse_in_a_loop(verb.__name__)
        return _wait(verb(*args, **kwargs))

    return twin


class SyncStream(Generic[OutputT]):
    """Use it with `for`, or with `with` to be sure that leaving early has stopped the run."""

    def __init__(self, stream: Stream[OutputT]) -> None:
        self._stream = stream

    def __iter__(self) -> Generator[Event[OutputT]]:
        events: AsyncIterator[Event[OutputT]] | None = None

        async def take() -> list[Event[OutputT]]:
            """All that has arrived, as each trip between threads costs far more than an event."""
            nonlocal events
            events = events or aiter(self._stream)
            return [await anext(events), *self._stream.ready()]

        try:
            while (batch := _wait(take()))[0].type != "outcome":
                yield from batch
            yield from batch
        finally:
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # The garbage collector may call this from any thread, or after the loop's thread has been stopped.
        closing = asyncio.run_coroutine_threadsafe(self._stream.aclose(), _loop.get())
        if not sys.is_finalizing() and threading.current_thread().name != "agentloop-sync":
            closing.result()


def blocking_stream(verb: Callable[P, Stream[OutputT]]) -> Callable[P, SyncStream[OutputT]]:
    @functools.wraps(verb)
    def twin(*args: P.args, **kwargs: P.kwargs) -> SyncStream[OutputT]:
        _refuse_in_a_loop(verb.__name__)
        return SyncStream(verb(*args, **kwargs))

    return twin
