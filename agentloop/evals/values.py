"""Whether a value is the one that a case wrote down as JSON. The value's own type says how the JSON is read."""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, Final

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from agentloop.toolkit.conform import Path
from agentloop.toolkit.snapshots import members_of

MISSING: Final = object()  # the same as nothing, not even null

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class _Record(dict[str, Any]):
    """The fields of a model or a dataclass, of which a case may name only some."""


def at(value: Any, path: Path) -> Any:
    value = _opened(value)
    for step in path:
        if isinstance(step, str):
            value = value.get(step, MISSING) if isinstance(value, dict) else MISSING
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else MISSING
        value = _opened(value)
    return value


def same(expected: Any, value: Any) -> bool:
    match value := _opened(value):
        case _ if value is MISSING:
            return False
        case None | bool():
            return expected is value
        case str():
            return bool(expected == value)
        case int() | float():
            return type(expected) in (int, float) and expected == value
        case Decimal():
            return type(expected) in (int, float, str) and read_as(Decimal, str(expected)) == value
        case dict():
            fits = isinstance(expected, dict) and (isinstance(value, _Record) or expected.keys() == value.keys())
            return fits and all(same(member, value.get(key, MISSING)) for key, member in expected.items())
        case list():
            return isinstance(expected, list) and len(expected) == len(value) and all(map(same, expected, value))
        case set() | frozenset():
            fits = isinstance(expected, list) and len(expected) == len(value)
            return fits and len(pairing(expected, list(value), same)) == len(value)
    return isinstance(expected, str) and bool(read_as(type(value), expected) == value)


def read_as(kind: type, text: str) -> Any:
    """The date, decimal or the like that `text` spells, or None."""
    try:
        return _adapter(kind).validate_json(to_json(text), strict=True)
    except (ValueError, PydanticUserError):
        return None


def pairing(left: Sequence[Any], right: Sequence[Any], fits: Callable[[Any, Any], bool]) -> dict[int, int]:
    """As many pairs that fit as can be made, by index. First come, first served would make fewer."""
    taken: dict[int, int] = {}

    def place(ours: int, tried: set[int]) -> bool:
        for theirs, member in enumerate(right):
            if theirs not in tried and fits(left[ours], member):
                tried.add(theirs)
                if theirs not in taken or place(taken[theirs], tried):
                    taken[theirs] = ours
                    return True
        return False

    for ours in range(len(left)):
        place(ours, set())
    return {ours: theirs for theirs, ours in taken.items()}


def shown(value: Any) -> str:
    return "nothing" if value is MISSING else to_json(value, bytes_mode="base64", fallback=str).decode()


def _opened(value: Any) -> Any:
    """The outermost level as plain data, under the names that the model writes. No serializer has a say."""
    match value:
        case RootModel():
            return _opened(value.root)
        case Enum():
            return _opened(value.value)
        case BaseModel():
            return _record(members_of(value), type(value).model_fields)
        case _Record():
            return value
        case Mapping():
            keys = to_jsonable_python(dict.fromkeys(value), fallback=str)
            return dict(zip(keys, value.values(), strict=False))
        case tuple() | deque():
            return list(value)
    if dataclasses.is_dataclass(value):
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _record(members, getattr(value, "__pydantic_fields__", {}))
    return value


def _record(members: dict[str, Any], fields: Mapping[str, Any]) -> _Record:
    def written(name: str) -> str:
        alias = getattr(fields.get(name), "validation_alias", None)
        return next((each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)), name)

    return _Record({written(name): member for name, member in members.items()})
