"""Validated values as JSON data, and back. Validators and factories run again in each process, and may give other
values each time. Setting those back to a snapshot makes sure that what was approved, or has started, is what runs."""

import dataclasses
from collections import deque
from collections.abc import Container, Iterator
from copy import copy
from datetime import date
from enum import Enum
from functools import cache
from numbers import Number
from typing import Any

from pydantic import AliasChoices, BaseModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_json, to_jsonable_python

from agentloop.toolkit.shapes import Invalid

PLAIN = frozenset((str, int, float, bool, type(None)))
HIDDEN: Any = object()  # a secret, or an object with no form as data
_CLASS = "(class)"
_EXTRAS = "__pydantic_extra__"
CHANGED = "These arguments no longer give the values that they first gave. Make the call again if it is still needed."


def snapshot(value: Any) -> Any:
    if type(value) in PLAIN:
        return value
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [None if (item := snapshot(each)) is HIDDEN else item for each in value]
        return sorted(items, key=to_json) if isinstance(value, set | frozenset) else items
    if isinstance(value, dict):
        members = {text_of(key): member for key, member in value.items()}
    elif is_record(value):
        members = {name: getattr(value, name, None) for name, _ in fields_of(value)} | {_CLASS: type(value).__name__}
        members |= {name: each for name, each in getattr(value, "__dict__", {}).items() if _is_derived(name, each)}
        if (extras := getattr(value, _EXTRAS, None)) is not None:
            members[_EXTRAS] = extras
    elif isinstance(value, Iterator) or is_more_than_it_seems(value):  # reading an iterator would use it up
        return HIDDEN
    else:
        try:
            return HIDDEN if hasattr(value, "get_secret_value") else to_jsonable_python(value)
        except ValueError:
            return HIDDEN
    return {key: data for key, member in members.items() if (data := snapshot(member)) is not HIDDEN}


def restored(values: dict[str, Any], stored: dict[str, Any], only: Container[str] | None = None) -> dict[str, Any]:
    """Raises `Invalid` if they have changed in shape. Given `only` some paths, it leaves all else as it is."""
    return {
        name: _restored(value, stored[name], f"/{name}", only) if name in stored else value
        for name, value in values.items()
    }


def key_of(name: str, field: Any) -> str:
    alias = field.validation_alias if isinstance(field, FieldInfo) else None
    if isinstance(alias, AliasChoices):
        alias = next((each for each in alias.choices if isinstance(each, str)), None)
    return alias if isinstance(alias, str) else name


def _restored(value: Any, stored: Any, path: str, only: Container[str] | None) -> Any:
    if (now := snapshot(value)) is HIDDEN or to_json(now) == to_json(stored):
        return value
    if is_record(value) and isinstance(stored, dict) and stored.get(_CLASS) == now[_CLASS]:
        value = copy(value)  # it may be a default, which other calls share
        for name in now.keys() & stored.keys() - {_CLASS}:
            object.__setattr__(value, name, _restored(getattr(value, name), stored[name], f"{path}/{name}", only))
        return value
    if isinstance(value, dict) and isinstance(stored, dict) and (only is not None or now.keys() <= stored.keys()):
        by_key = {key: stored[text_of(key)] for key in value if text_of(key) in stored}
        if only is not None or len(by_key) == len(stored):
            value = copy(value)
            for key, each in by_key.items():
                value[key] = _restored(value[key], each, f"{path}/{key}", only)
            return value
    if isinstance(value, list | tuple) and isinstance(stored, list) and len(value) == len(stored):
        items = [_restored(each, stored[index], f"{path}/{index}", only) for index, each in enumerate(value)]
        return _with_items(value, items)
    if only is not None and path not in only:
        return value
    try:
        if not isinstance(now, list | dict):
            value = None if stored is None else _adapter(value.__class__).validate_json(to_json(stored))
            if snapshot(value) == stored:  # its class may have changed it once more
                return value
    except Exception:  # it was of another type
        pass
    raise Invalid(CHANGED)


def _with_items(old: Any, items: list[Any]) -> Any:
    """Of the same class, and with the same attributes, which its constructor would set afresh."""
    if isinstance(old, list):
        (new := copy(old))[:] = items
        return new
    made = tuple.__new__(type(old), items)
    getattr(made, "__dict__", {}).update(getattr(old, "__dict__", {}))
    return made


def _is_derived(name: str, value: Any) -> bool:
    """Such as a total that `__post_init__` works out. Anything but a single value may lead back to its holder."""
    return not name.startswith("_") and isinstance(value, str | Number | date)


def is_more_than_it_seems(value: Any) -> bool:
    """A number or a string of the user's own class, such as an amount that knows its currency."""
    is_subclass = isinstance(value, str | Number) and not isinstance(value, Enum)
    return is_subclass and bool(getattr(value, "__dict__", None) or hasattr(value, "__get_pydantic_core_schema__"))


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def members_of(model: BaseModel) -> dict[str, Any]:
    """Its fields and extras. `dict(model)` would ask its own `__iter__`, and let an extra replace an aliased field."""
    own = {name: each for name, each in vars(model).items() if not name.startswith("_")}
    taken = own.keys() | (model.__pydantic_private__ or ())
    return own | {
        f"(extra) {name}" if name in taken else name: each for name, each in (model.model_extra or {}).items()
    }


def fields_of(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, BaseModel):
        return iter(type(value).model_fields.items())
    return ((field.name, field) for field in dataclasses.fields(value))


def text_of(key: Any) -> str:
    return key if type(key) is str else str(to_jsonable_python(key, fallback=str))


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
