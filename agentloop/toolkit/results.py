"""From whatever a tool returns to JSON that can be stored and shown to a model. This happens once, on entry."""

import inspect
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from agentloop.core.text import capped, clean
from agentloop.toolkit.files import File
from agentloop.toolkit.redaction import Redactor

DEEPEST = 190  # the JSON parser takes 200 levels, and an envelope adds some
MOST_ITEMS = 1_000_000
_LONGEST_SECRET = 1000


def as_data(value: Any, declared: TypeAdapter[Any], redact: Redactor, limit: int) -> tuple[str, list[File]]:
    """The `data` of a result, as JSON: redacted, then cut to `limit` characters. Files in it are taken out."""
    files: list[File] = []

    def fallback(member: Any) -> Any:
        if not isinstance(member, File):
            return _stand_in(member)
        if member not in files:
            files.append(member)
        return {"attached_file": files.index(member) + 1, "name": member.attachment.name}

    whole = text = _dump(value, declared, fallback).decode()
    is_cut = False
    if redact:
        walk = _Redaction(redact, limit)
        text = to_json(walk.value(from_json(whole))).decode()
        is_cut = walk.room < 0
    if is_cut or len(text) > limit:
        shown = (from_json(text) if text.startswith('"') else text)[:limit]
        text = to_json(f"{shown}… [cut: about {max(len(whole) - limit, 1)} more characters]").decode()
    elif text.count("[") + text.count("{") > DEEPEST:
        from_json("[" * 10 + text + "]" * 10)  # raises if it could never be read back
    return text, files


def as_words(text: str, redact: Redactor, limit: int) -> str:
    """An error or a hint."""
    return capped(redact(clean(text)), limit)


def listed(value: Any) -> Any:
    """An iterator can be read only once."""
    is_lazy = hasattr(value, "__next__") and not inspect.isawaitable(value)
    return list(islice(value, MOST_ITEMS)) if is_lazy else value


def _dump(value: Any, declared: TypeAdapter[Any], fallback: Callable[[Any], Any]) -> bytes:
    value = {key: listed(member) for key, member in value.items()} if type(value) is dict else listed(value)
    try:
        return declared.dump_json(value, warnings="error", fallback=fallback)
    except ValueError:  # it is not of its declared type, or has lone surrogates, or bytes that are not text
        value = _cleaned(value)
    # Still in JSON mode, so that a serializer which masks a field is not passed over.
    try:
        data = declared.dump_python(value, mode="json", warnings="error", fallback=fallback)
    except ValueError:
        data = declared.dump_python(_as_declared(value, declared), mode="json", warnings=False, fallback=fallback)
    return to_json(_cleaned(data), inf_nan_mode="null")


def _as_declared(value: Any, declared: TypeAdapter[Any]) -> Any:
    """A dict in place of a model would otherwise carry out the very fields that the model excludes."""
    if value is None or isinstance(value, str | int | float):
        return value
    if "properties" not in str(declared.json_schema(mode="serialization")):
        return value
    try:
        return declared.validate_python(value, from_attributes=True, by_name=True)
    except ValidationError:
        raise ValueError("The result is not of the tool's declared return type.") from None


def _stand_in(value: Any) -> Any:
    """For what pydantic can't dump. Never `repr` or the attributes, which could hold anything."""
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # a database row
        return dict(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, range | type({}.keys()) | type({}.values()) | type({}.items())):
        return list(value)
    has_words = any("__str__" in vars(cls) for cls in type(value).__mro__[:-1])
    return str(value) if has_words else f"<{type(value).__name__}>"


def _cleaned(value: Any) -> Any:
    match value:
        case str():
            return clean(value)
        case bytes() | bytearray():
            return clean(value.decode(errors="replace"))
        case dict():
            return {_cleaned(key) if isinstance(key, str) else key: _cleaned(member) for key, member in value.items()}
        case list() | tuple() | set() | frozenset():
            return [_cleaned(member) for member in value]
        case Iterator():
            raise ValueError("The result holds an iterator, which has been used up. Return a list.")
    return value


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
