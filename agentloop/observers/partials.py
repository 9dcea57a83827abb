"""JSON that is still being written, as a value to display.

Each piece of text is parsed once. A finished member is never touched again, so snapshots share it, and a snapshot
copies only the containers that are still open.
"""

import asyncio
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from agentloop.core.events import PartialArguments, PartialOutput, ThinkingDelta
from agentloop.observers.live import Live
from agentloop.toolkit.outputs import TextOutput

_INTERVAL = 0.05  # seconds that a delta may wait to be shown, which leaves as long again for a busy loop
_GROWTH = 1.25  # a reply that arrives faster is also shown each time it has grown by this factor
_START = re.compile(r"[{\[]")
_TOKEN = re.compile(r'[\s,:]*+(?:(?P<mark>[{}\[\]"])|(?P<word>[^\s,:{}\[\]"]{1,400}+)(?=[\s,}\]]))?')
# Stops before an escape that is not whole, and before the first half of a surrogate pair.
# The group is not possessive, as early releases of Python 3.11 match those wrongly.
_CHARACTERS = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4})*')
_LONGEST_REST = 400  # no unfinished number or escape is longer
_DEEPEST = 200


@dataclass(slots=True)
class _Open:
    members: Any  # the finished ones, in a list or a dict
    key: str | None = None  # of the member that is being written

    def with_last(self, value: Any) -> Any:
        if isinstance(self.members, list):
            return [*self.members] if value is ... else [*self.members, value]
        return {**self.members} if value is ... or self.key is None else {**self.members, self.key: value}


class PartialJson:
    """Skips what precedes the first bracket, and stops for good at the end of the value or at a fault."""

    def __init__(self) -> None:
        self._open: list[_Open] = []
        self._string: str | None = None  # the one that is being written
        self._rest = ""
        self._whole: Any = None
        self._stopped = False

    def feed(self, text: str) -> Any:
        """A new snapshot, or None if this text shows nothing new."""
        if self._stopped:
            return None
        if not self._open:
            if (start := _START.search(text)) is None:
                return None
            text = text[start.start() :]
        text = self._rest + text
        try:
            self._rest = text[self._read(text) :]
        except ValueError:
            self._stopped = True
            return None
        progressed = len(self._rest) < len(text)
        self._stopped = not self._open or len(self._rest) > _LONGEST_REST
        return self._snapshot() if progressed else None

    def _read(self, text: str) -> int:
        """Returns how much it could use."""
        at = 0
        while self._whole is None:
            found = (_TOKEN if self._string is None else _CHARACTERS).match(text, at)
            assert found  # both match the empty string
            at = found.end()
            if self._string is not None:
                self._string += from_json(f'"{found[0]}"')
                if not text.startswith('"', at):
                    break
                at += 1
                self._add(self._string)
                self._string = None
            elif found["word"]:
                self._add(from_json(found["word"], allow_inf_nan=False))
            elif found["mark"]:
                self._mark(found["mark"])
            else:
                break
        return at

    def _mark(self, mark: str) -> None:
        if mark == '"':
            self._string = ""
        elif mark in "}]":
            self._add(self._open.pop().members)
        elif len(self._open) < _DEEPEST:
            self._open.append(_Open({} if mark == "{" else []))
        else:
            raise ValueError("nested too deeply")

    def _add(self, value: Any) -> None:
        if not self._open:
            self._whole = value
        elif isinstance((inner := self._open[-1]).members, list):
            inner.members.append(value)
        elif inner.key is not None:
            inner.members[inner.key], inner.key = value, None
        elif isinstance(value, str):
            inner.key = value
        else:
            raise ValueError("a key must be a string")

    def _snapshot(self) -> Any:
        value = ... if self._string is None else self._string
        for each in reversed(self._open):
            value = each.with_last(value)
        return value if self._open else self._whole


@dataclass(slots=True)
class _Writing:
    name: str = ""
    unread: list[str] = field(default_factory=list)
    json: PartialJson = field(default_factory=PartialJson)


class Deltas:
    """Hears a reply as it streams in, and reads the JSON in it so far."""

    def __init__(self, live: Live, output: TextOutput) -> None:
        self._live, self._output, live.is_listening = live, output, True
        self._writings: dict[int | None, _Writing] = {}  # by the call's index; None for the answer
        self._changed: dict[int | None, _Writing] = {}
        self._length = self._shown = 0
        self._timer: asyncio.TimerHandle | None = None
        self.heard: list[str] = []  # what a broken attempt's output is estimated from

    def text(self, delta: str) -> None:
        self.heard.append(delta)
        self._live.text(delta)
        if self._output.schema is not None:
            self._extend(None, "", delta)

    def discard(self) -> None:
        """The text so far has proved to be thinking."""
        self._writings.pop(None, None)
        self._changed.pop(None, None)
        self._live.retract()

    def thinking(self, delta: str) -> None:
        self.heard.append(delta)
        self._live.show(ThinkingDelta(delta))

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
                self._live.show(PartialArguments(index, writing.name, value))
            elif (answer := self._output.unwrap(value)) is not None:
                self._live.show(PartialOutput(answer))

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
