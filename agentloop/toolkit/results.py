"""From whatever a tool returns to JSON that can be stored and shown to a model. This happens once, on entry."""

from itertools import takewhile
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from agentloop.core.shown import json_in
from agentloop.core.text import capped, clean
from agentloop.toolkit.dumps import Dump, Unshowable, dump
from agentloop.toolkit.files import File
from agentloop.toolkit.redaction import Redactor

__all__ = ["Unshowable", "as_data", "as_words"]

DEEPEST = 190  # the JSON parser takes 200 levels, and an envelope adds some
_LONGEST_SECRET = 1000


def as_data(value: Any, declared: TypeAdapter[Any], redact: Redactor, limit: int) -> tuple[str, list[File]]:
    """The `data` of a result, as JSON: redacted, then cut to `limit` characters. Files in it are taken out.

    Raises `Unshowable`.
    """
    dumped = value if isinstance(value, Dump) else dump(value, declared)
    if dumped.fault:
        raise dumped.fault
    try:
        return _shown(dumped.text, redact, limit), dumped.files
    except ValueError as error:
        raise Unshowable("The result can't be shown: it is nested too deeply, or has too long a number.") from error


def _shown(whole: str, redact: Redactor, limit: int) -> str:
    text = whole
    is_cut = False
    if redact:
        walk = _Redaction(redact, limit)
        value = from_json(whole)
        if isinstance(value, str) and "\\u" in value:  # the model will be shown it without these escapes
            value = json_in(value) or value
        text = to_json(walk.value(value)).decode()
        is_cut = walk.room < 0
    if is_cut or len(text) > limit:
        shown = (from_json(text) if text.startswith('"') else text)[:limit]
        text = to_json(f"{shown}… [cut: about {max(len(whole) - limit, 1)} more characters]").decode()
    elif text.count("[") + text.count("{") > DEEPEST:
        from_json("[" * 10 + text + "]" * 10)  # raises if it could never be read back
    return text


def as_words(text: str, redact: Redactor, limit: int) -> str:
    """An error or a hint."""
    return capped(redact(clean(text)), limit)


class _Redaction:
    """Redacts as far as the result will be shown. The rest is left out, which makes `room` negative."""

    def __init__(self, redact: Redactor, limit: int) -> None:
        self._redact, self.room = redact, limit

    def value(self, value: Any, field: str = "") -> Any:
        self.room -= 1
        match value:
            case str():
                return self._text(value, field)
            case dict():
                kept: dict[str, Any] = {}
                for key, member in takewhile(self._has_room, value.items()):
                    name = self._text(key, "")
                    # Two keys may redact to the same marker, and neither entry may be lost.
                    kept[f"{name} {len(kept)}" if name in kept else name] = self.value(member, f"{field} {key}"[-200:])
                return kept
            case list():
                return [self.value(member, field) for member in takewhile(self._has_room, value)]
            case int() if (hidden := self._text(str(value), field)) != str(value):
                return hidden
        return value

    def _has_room(self, _: object) -> bool:
        return self.room >= 0

    def _text(self, text: str, field: str) -> str:
        reach = 2 * max(self.room, 0) + 2 * _LONGEST_SECRET
        redacted = self._redact(text[:reach], field)
        self.room -= len(redacted)
        if len(text) <= reach:
            return redacted
        self.room = -1
        return redacted[:-_LONGEST_SECRET]  # which may end in half of something
