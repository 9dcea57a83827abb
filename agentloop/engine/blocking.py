"""The sync twins of the streams."""

import functools
from collections.abc import AsyncIterator, Callable, Generator
from typing import Generic, ParamSpec, Self

from agentloop import background
from agentloop.background import blocking as blocking
from agentloop.core.events import Event
from agentloop.core.outcomes import OutputT
from agentloop.engine.serving import drain
from agentloop.engine.streams import Stream

P = ParamSpec("P")

background.at_exit(drain, first=True)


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
