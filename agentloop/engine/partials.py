"""JSON that is still being written, as a value to display.

Each piece of text is parsed once. A finished member is never touched again, so snapshots share it, and a snapshot
copies only the containers that are still open.
"""

import re
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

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
