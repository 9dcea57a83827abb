"""Validated values that may hold objects of any class: data to stand for those, and copies that share nothing."""

from collections import deque
from contextlib import suppress
from copy import copy, deepcopy
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic.fields import FieldInfo

from agentloop.toolkit.snapshots import HIDDEN, PLAIN, is_record, snapshot

_IMMUTABLE = PLAIN | {Decimal, date, datetime, UUID, bytes}


def stand_in(value: Any, field: Any, written: Any) -> Any:
    """Data for a field that holds objects with no form of their own: what its serializer gives, else `written`."""
    for adapter in _adapters(field, value.__class__) if _holds_objects(value) else ():
        with suppress(Exception):  # it has no serializer, or the user's code has failed
            text = adapter.dump_json([value], warnings="error")
            # One that masks or rounds would give two values one form, so it has to lead back to the same value.
            if _is_same(adapter.validate_json(text)[0], value):
                return adapter.dump_python([value], mode="json")[0]
    return written


def copied(value: Any, memo: dict[int, Any]) -> Any:
    """Shared still are what can't be copied, and a handle or a sentinel, which no copy of it would equal."""
    if type(value) in _IMMUTABLE:
        return value
    if id(value) in memo:
        return memo[id(value)]
    if type(value) is dict:
        return {key: copied(member, memo) for key, member in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(copied(each, memo) for each in value)
    with suppress(Exception):
        if is_record(value) and hasattr(value, "__dict__"):
            twin = memo[id(value)] = copy(value)
            others = (twin.__pydantic_extra__, twin.__pydantic_private__) if isinstance(twin, BaseModel) else ()
            for members in filter(None, (vars(twin), *others)):
                members.update(copied(members, memo))
            return twin
        if _has_equality(value) or hasattr(value, "__get_pydantic_core_schema__"):
            return deepcopy(value)
    return value


def _holds_objects(value: Any) -> bool:
    if type(value) in _IMMUTABLE:
        return False
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        return any(map(_holds_objects, value.values() if isinstance(value, dict) else value))
    return not (is_record(value) or hasattr(value, "get_secret_value")) and snapshot(value) is HIDDEN


def _has_equality(value: Any) -> bool:
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _is_same(first: Any, second: Any) -> bool:
    """By their state, if their class has no equality of its own."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return _is_same(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if not _has_equality(first) and first is not second:
        return first.__getstate__() is not None and _is_same(first.__getstate__(), second.__getstate__())
    return bool(first == second)


@lru_cache(maxsize=1024)
def _adapters(field: Any, actual: Any) -> list[TypeAdapter[list[Any]]]:
    """With the field's validators, then without, as one may change a value each time. A list can be given a config."""
    adapters: list[TypeAdapter[list[Any]]] = []
    is_pydantic = isinstance(field, FieldInfo)
    kinds = (field.rebuild_annotation(), field.annotation) if is_pydantic else (getattr(field, "type", actual),)
    for kind in (*kinds, actual):
        with suppress(Exception):
            adapters.append(TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True)))  # type: ignore[valid-type]
    return adapters
