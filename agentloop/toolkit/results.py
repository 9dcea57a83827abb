"""From whatever a tool returns to JSON that can be stored and shown to a model. This happens once, on entry."""

from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from agentloop.core.text import capped, clean
from agentloop.toolkit.files import File
from agentloop.toolkit.redaction import Redactor


def as_data(value: Any, declared: TypeAdapter[Any], redact: Redactor, limit: int) -> tuple[str, list[File]]:
    """The `data` of a result, as JSON: redacted, then cut to `limit` characters. Files in it are taken out."""
    files: list[File] = []

    def fallback(member: Any) -> Any:
        if not isinstance(member, File):
            return _stand_in(member)
        if member not in files:
            files.append(member)
        return {"attached_file": files.index(member) + 1, "name": member.attachment.name}

    try:
        dump = declared.dump_json(value, warnings=False, fallback=fallback)
    except ValueError:  # lone surrogates, or bytes that are not text
        # Still in JSON mode, so that a serializer which masks a field is not passed over.
        data = declared.dump_python(_cleaned(value), mode="json", warnings=False, fallback=fallback)
        dump = to_json(_cleaned(data), inf_nan_mode="null")
    if redact:
        dump = to_json(_redacted(from_json(dump), redact))
    text = dump.decode()
    if len(text) > limit:
        text = to_json(capped(from_json(dump) if text.startswith('"') else text, limit)).decode()
    return text, files


def as_words(text: str, redact: Redactor, limit: int) -> str:
    """An error or a hint."""
    return capped(redact(clean(text)), limit)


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
    return (
        str(value) if any("__str__" in vars(cls) for cls in type(value).__mro__[:-1]) else f"<{type(value).__name__}>"
    )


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
    return value


def _redacted(value: Any, redact: Redactor, field: str = "") -> Any:
    match value:
        case str():
            return redact(value, field)
        case dict():
            kept: dict[str, Any] = {}
            for key, member in value.items():
                name = redact(key)
                # Two keys may redact to the same marker, and neither entry may be lost.
                kept[f"{name} {len(kept)}" if name in kept else name] = _redacted(member, redact, key)
            return kept
        case list():
            return [_redacted(member, redact, field) for member in value]
        case int() if (hidden := redact(str(value), field)) != str(value):
            return hidden
    return value
