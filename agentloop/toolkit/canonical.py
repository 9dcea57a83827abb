"""One form for equal arguments, the same in every process: what makes two writes the same write."""

import dataclasses
import decimal
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

WHOLE = object()  # in place of `written`: leave out nothing that a factory made
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def canonical(value: Any, written: Any) -> Any:
    """`written` is the JSON that `value` was made from. Unlike a dump this sees secrets, so it is only hashed."""
    match value:
        case Enum():
            return canonical(value.value, None)
        case None | bool() | int() | str():
            return value
        case float():
            return int(value) if value.is_integer() else value
        case decimal.Decimal():
            return str(value.normalize(_EXACT))
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case BaseModel():
            made = {name for name, field in type(value).model_fields.items() if field.default_factory}
            return _record(dict(value), set() if written is WHOLE else made - value.model_fields_set, written)
        case Mapping():
            pairs = ([canonical(key, None), canonical(member, _part(written, key))] for key, member in value.items())
            return sorted(pairs, key=to_json)
        case set() | frozenset():
            return sorted((canonical(member, None) for member in value), key=to_json)
        case list() | tuple():
            return [canonical(member, _part(written, index)) for index, member in enumerate(value)]
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        made = {field.name for field in fields if field.default_factory is not dataclasses.MISSING}
        # Only if every key is a field's own name is it certain that the rest were left out.
        known = isinstance(written, dict) and written.keys() <= {field.name for field in fields}
        members = {field.name: getattr(value, field.name) for field in fields}
        return _record(members, made - written.keys() if known else set(), written)
    if hasattr(value, "get_secret_value"):
        return canonical(value.get_secret_value(), None)
    return to_jsonable_python(value, bytes_mode="hex", fallback=str)


def _record(members: dict[str, Any], made: set[str], written: Any) -> Any:
    """What a factory made (an id, the time) differs on every parse, unless it is empty."""
    return canonical({name: member for name, member in members.items() if name not in made or not member}, written)


def _part(written: Any, key: Any) -> Any:
    try:
        return written if written is WHOLE else written[key]
    except (LookupError, TypeError):
        return None
