"""JSON in and out. pydantic-core does the work; the standard library takes what it refuses, such as lone surrogates."""

import json
from typing import Any

from pydantic_core import from_json, to_json

Json = dict[str, Any]


def loads(data: bytes | str) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig", "replace"), strict=False)


def dumps(value: object) -> bytes:
    try:
        return to_json(value, inf_nan_mode="strings")
    except ValueError:
        return clean(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def members(value: Json | list[Json]) -> bytes:
    """The inside of an object or array, to be joined with others by commas."""
    return dumps(value)[1:-1]


def clean(text: str) -> str:
    """Text that any store takes: split surrogate pairs are rejoined, and lone ones and NULs become U+FFFD."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\0", "\ufffd")


def parse_object(text: str) -> Json | None:
    """The object that `text` spells in strict JSON, if it does."""
    try:
        value = from_json(clean(text), allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
