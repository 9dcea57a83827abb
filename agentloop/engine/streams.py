"""Any verb that carries a run on, as a stream of events."""

import asyncio
import functools
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextvars import copy_context
from typing import Any, Generic, ParamSpec, Self

from agentloop.core.errors import WrongState
from agentloop.core.events import Event, OutcomeEvent, Progress
from agentloop.core.outcomes import Outcome, OutputT
from agentloop.engine.serving import current_sink

P = ParamSpec("P")


class Stream(Generic[OutputT]):
    """Use it with `async for`, or with `async with` to be sure that leaving early has stopped the run."""

    def __init__(self, verb: Callable[[], Coroutine[Any, Any, Outcome[OutputT]]]) -> None:
        self._verb = verb
        self._events: deque[Progress] = deque()
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[Outcome[OutputT]] | None = None

    def __aiter__(self) -> AsyncIterator[Event[OutputT]]:
        if self._task:
            raise WrongState("A stream can be read once. Call `status` for its outcome.")
        context = copy_context()
        context.run(current_sink.set, self._put)
        self._task = asyncio.create_task(self._verb(), context=context)
        self._task.add_done_callback(lambda _: self._arrived.set())
        # Not kept here: when the loop that reads it is left, asyncio closes it, which interrupts the run.
        return self._read(self._task)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if task := self._task:
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])
            _ = task.cancelled() or task.exception()

    def ready(self) -> list[Progress]:
        """Take the events that have arrived, without waiting."""
        events = list(self._events)
        self._events.clear()
        return events

    def _put(self, event: Progress) -> None:
        self._events.append(event)
        self._arrived.set()

    async def _read(self, task: asyncio.Task[Outcome[OutputT]]) -> AsyncGenerator[Event[OutputT]]:
        try:
            while self._events or not task.done():
                if self._events:
                    yield self._events.popleft()
                else:
                    self._arrived.clear()
                    await self._arrived.wait()
            yield OutcomeEvent(task.result())
        finally:
            await self.aclose()


def streamed(verb: Callable[P, Coroutine[Any, Any, Outcome[OutputT]]]) -> Callable[P, Stream[OutputT]]:
    @functools.wraps(verb, assigned=("__module__",))
    def stream(*args: P.args, **kwargs: P.kwargs) -> Stream[OutputT]:
        return Stream(lambda: verb(*args, **kwargs))

    stream.__name__ = "stream" if verb.__name__ == "run" else f"stream_{verb.__name__}"
    stream.__doc__ = f"`{verb.__name__}` as events, the last of which holds the outcome. Leaving early interrupts it."
    return stream
