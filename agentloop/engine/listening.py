"""Turns a reply's deltas into stream events."""

from agentloop.core.events import TextDelta, ThinkingDelta
from agentloop.engine.worker import Sink


class Relay:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.heard: list[str] = []  # what a broken attempt's output is estimated from

    def text(self, delta: str) -> None:
        self.heard.append(delta)
        self._sink(TextDelta(delta))

    def thinking(self, delta: str) -> None:
        self.heard.append(delta)
        self._sink(ThinkingDelta(delta))

    def arguments(self, index: int, name: str, delta: str) -> None:
        self.heard.append(delta)
