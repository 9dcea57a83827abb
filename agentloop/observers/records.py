"""Outcomes and journal entries as JSON data, and its types: the one form that the CLI prints and the service sends."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import GenericAlias
from typing import Any, NotRequired, TypeVar, cast, get_args, get_type_hints

from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from agentloop.core.budget import Limits
from agentloop.core.outcomes import Done, Failed, HandedOff, NeedsApproval, Standing, Waiting, Working

_PROPERTIES = ("state", "cursor", "total_tokens", "arguments", "result")  # that are part of the data


def as_data(value: Any) -> Any:
    match value:
        case list() | tuple():
            return [as_data(item) for item in value]
        case dict():
            return {key: as_data(item) for key, item in value.items()}
        case float() if not math.isfinite(value):  # no limit
            return None
    if is_dataclass(kind := value.__class__):
        return {name: as_data(getattr(value, name)) for name in _members(cast(Any, kind))}
    return to_jsonable_python(value, fallback=str)


def shape_of(name: str, members: dict[str, Any], doc: str | None = None) -> Any:
    shape = cast(Any, TypedDict)(name, {key: _type_of(kind) for key, kind in members.items()})
    shape.__doc__ = doc
    return shape


def outcome_shape(name: str, doc: str, **more: Any) -> Any:
    kinds = (Done, NeedsApproval, Waiting, HandedOff, Failed, Working)
    own = {key: NotRequired[_type_of(kind)] for each in kinds for key, kind in _types(each).items()}
    return shape_of(name, own | _types(Standing) | more, doc)


@cache
def _members(kind: Any) -> list[str]:
    if not kind.__module__.startswith("agentloop."):  # a user's output type
        return [field.name for field in fields(kind)]
    properties = [name for name in _PROPERTIES if isinstance(getattr(kind, name, None), property)]
    return [*properties, *(field.name for field in fields(kind) if not field.name.endswith("_json"))]


def _types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {name: hints.get(name) or get_type_hints(getattr(kind, name).fget)["return"] for name in _members(kind)}


@cache
def _type_of(kind: Any) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        members = {
            name: each | None if kind is Limits and each is float else each for name, each in _types(kind).items()
        }
        return shape_of(kind.__name__, members, "Null is no limit." if kind is Limits else None)
    if getattr(kind, "__origin__", None) is list or ... in get_args(kind):
        return GenericAlias(list, _type_of(get_args(kind)[0]))
    return Any if isinstance(kind, TypeVar) else kind
