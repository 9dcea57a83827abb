"""Any verb that carries a run on, as a stream of events, async or sync."""

import asyncio
import functools
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from contextvars import ContextVar, copy_context
from typing import Any, Generic, ParamSpec, Self, cast

from agentloop import background
from agentloop.core.errors import WrongState
from agentloop.core.events import Event, OutcomeEvent, Progress
from agentloop.core.outcomes import Outcome, OutputT, Working
from agentloop.engine.config import Config
from agentloop.observers.live import Live

P = ParamSpec("P")

# Set by a stream, for the one verb that it calls: where events go, and whether they are for the owner.
watcher: ContextVar[tuple[Callable[[Progress], None], bool] | None] = ContextVar("agentloop_watcher", default=None)


def live_view(config: Config) -> Live | None:
    if (watching := watcher.get()) is None:
        return None

    def is_checked(agent: str) -> bool:
        return bool(config.of(agent).methods["on_answer"])

    return Live(watching[0], config, for_owner=watching[1], is_checked=is_checked)


class Stream(Generic[OutputT]):
    """Use it with `async for`, or with `async with` to be sure that leaving early has stopped the run."""

    def __init__(self, verb: Callable[[], Coroutine[Any, Any, Outcome[OutputT]]]) -> None:
        self._verb, self._for_owner = verb, False
        self._events: deque[Progress] = deque()
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[Outcome[OutputT]] | None = None

    def for_owner(self) -> Self:
        """Only what a customer may see: `begun`, `progress`, `shown_call`, `text_delta`, `discard`, the outcome."""
        self._for_owner = True
        return self

    def __aiter__(self) -> AsyncIterator[Event[OutputT]]:
        if self._task:
            raise WrongState("A stream can be read once. Call `status` for its outcome.")
        context = copy_context()
        context.run(watcher.set, (self._put, self._for_owner))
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


def streamed(verb: Callable[P, Coroutine[Any, Any, Outcome[OutputT] | Working]]) -> Callable[P, Stream[OutputT]]:
    @functools.wraps(verb, assigned=("__module__",))
    def stream(*args: P.args, **kwargs: P.kwargs) -> Stream[OutputT]:
        return Stream(lambda: cast(Any, verb(*args, **kwargs)))

    stream.__name__ = "stream" if verb.__name__ == "run" else f"stream_{verb.__name__}"
    stream.__doc__ = f"`{verb.__name__}` as events, the last of which holds the outcome. Leaving early interrupts it."
    return stream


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
            while (batch := background.wait(take()))[0].type != "outcome":
                yield from batch
            yield from batch
        finally:
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        background.clean_up(self._stream.aclose())


def blocking_stream(verb: Callable[P, Stream[OutputT]]) -> Callable[P, SyncStream[OutputT]]:
    @functools.wraps(verb)
    def twin(*args: P.args, **kwargs: P.kwargs) -> SyncStream[OutputT]:
        background.refuse_in_a_loop(verb.__name__)
        return SyncStream(verb(*args, **kwargs))

    return twin
