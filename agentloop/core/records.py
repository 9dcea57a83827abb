"""Outcomes and journal entries as JSON data: the one form that the CLI prints and the service sends."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from agentloop.core.budget import Usage
from agentloop.core.outcomes import Call, Standing


def as_data(value: Any) -> Any:
    match value:
        case Standing():
            return _members(value, "state", "cursor")
        case Usage():
            return _members(value, "total_tokens")
        case Call():
            names = ("id", "name", "status", "arguments", "result", "idempotency_key")
            return {name: as_data(getattr(value, name)) for name in names}
        case list() | tuple():
            return [as_data(item) for item in value]
        case dict():
            return {key: as_data(item) for key, item in value.items()}
        case float() if not math.isfinite(value):  # no limit
            return None
    return _members(value) if is_dataclass(value) else to_jsonable_python(value, fallback=str)


def _members(value: Any, *properties: str) -> dict[str, Any]:
    return {name: as_data(getattr(value, name)) for name in (*properties, *(field.name for field in fields(value)))}
