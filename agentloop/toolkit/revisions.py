"""A typed draft as a person has revised it. They were shown its dump, which masks, converts, adds and omits fields."""

from typing import Any

from pydantic_core import to_json

from agentloop.core.model import Schema
from agentloop.toolkit.conform import Path, conform
from agentloop.toolkit.identity import is_equal
from agentloop.toolkit.rows import origins
from agentloop.toolkit.shapes import Invalid, filled

_STARS = b'"**********"'  # pydantic's mask


def revised(edited: Any, shown: Any, stored: Any, schema: Schema) -> Any:
    """`stored`, changed only where `edited` differs from what was `shown`. Raises `Invalid`."""
    unlisted = {_field(path) for path, _ in conform(stored, schema)[1]}  # such as an id that the model may not set

    def merge(edited: Any, shown: Any, stored: Any, path: Path) -> Any:
        if is_equal(edited, shown):
            return stored
        if all(isinstance(each, dict) for each in (edited, shown, stored)):
            kept = {key: member for key, member in stored.items() if key not in shown or (*path, key) in unlisted}
            return kept | {
                key: merge(member, shown[key], stored[key], (*path, key)) if key in shown and key in stored else member
                for key, member in edited.items()
                if key in stored or key not in shown or not is_equal(member, shown[key])
            }
        if all(isinstance(each, list) for each in (edited, shown, stored)) and len(shown) == len(stored):
            sure = (places[0] if len(places) == 1 else None for places in origins(edited, shown, stored))
            rows = zip(edited, sure, strict=True)
            return [row if at is None else merge(row, shown[at], stored[at], path) for row, at in rows]
        return edited

    merged = merge(edited, shown, stored, ())
    if _STARS in to_json(merged) and _STARS not in to_json(stored):
        raise Invalid("A hidden value has been moved or copied. Type the value itself in place of the stars.")
    data, faults = conform(merged, schema, decode=True)
    if faults := [fault for fault in faults if _field(fault[0]) not in unlisted]:
        raise Invalid.of(faults)
    return filled(data, merged)


def _field(path: Path) -> Path:
    return tuple(step for step in path if isinstance(step, str))
