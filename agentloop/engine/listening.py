"""Turns a reply's deltas into stream events."""

import asyncio
from dataclasses import dataclass, field

from agentloop.core.events import PartialArguments, PartialOutput, TextDelta, ThinkingDelta
from agentloop.engine.partials import PartialJson
from agentloop.engine.worker import Sink
from agentloop.toolkit.outputs import TextOutput

_INTERVAL = 0.05  # seconds that a delta may wait to be shown, which leaves as long again for a busy loop
_GROWTH = 1.25  # a reply that arrives faster is also shown each time it has grown by this factor


@dataclass(slots=True)
class _Writing:
    name: str = ""
    unread: list[str] = field(default_factory=list)
    json: PartialJson = field(default_factory=PartialJson)


class Relay:
    def __init__(self, sink: Sink, output: TextOutput, *, holds_back: bool) -> None:
        self._holds_back = holds_back
        self._sink, self._output = sink, output
        self._writings: dict[int | None, _Writing] = {}  # by the call's index; None for the answer
        self._changed: dict[int | None, _Writing] = {}
        self._length = self._shown = 0
        self._timer: asyncio.TimerHandle | None = None
        self.heard: list[str] = []  # what a broken attempt's output is estimated from

    def text(self, delta: str) -> None:
        self.heard.append(delta)
        if self._holds_back:  # a hook may still refuse it
            return
        self._sink(TextDelta(delta))
        if self._output.schema is not None:
            self._extend(None, "", delta)

    def thinking(self, delta: str) -> None:
        self.heard.append(delta)
        self._sink(ThinkingDelta(delta))

    def arguments(self, index: int, name: str, delta: str) -> None:
        self.heard.append(delta)
        self._extend(index, name, delta)

    def flush(self) -> None:
        """Show what has not been shown. No event follows unless another delta does."""
        if self._timer:
            self._timer.cancel()
        changed, self._changed, self._timer, self._shown = self._changed, {}, None, self._length
        for index, writing in changed.items():
            value = writing.json.feed("".join(writing.unread))
            writing.unread.clear()
            if index is not None and value is not None:
                self._sink(PartialArguments(index, writing.name, value))
            elif (answer := self._output.unwrap(value)) is not None:
                self._sink(PartialOutput(answer))

    def _extend(self, index: int | None, name: str, delta: str) -> None:
        if index not in self._writings:
            self._writings[index] = _Writing()
        writing = self._changed[index] = self._writings[index]
        writing.name = name
        writing.unread.append(delta)
        self._length += len(delta)
        if self._length >= self._shown * _GROWTH:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_INTERVAL, self.flush)
