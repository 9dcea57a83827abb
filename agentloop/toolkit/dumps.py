"""What a tool returned, as JSON in full: dumped as its declared type, with nothing left out in silence."""

import inspect
import secrets
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, is_dataclass
from datetime import datetime
from enum import Enum
from functools import lru_cache
from itertools import islice
from traceback import walk_tb
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from agentloop.core.text import clean
from agentloop.toolkit.files import File
from agentloop.toolkit.foreign import MOST_ITEMS, NO_FORM, plain

_GAP = secrets.token_hex(8)  # stands where an object had no form, so that its place can be found
_UNAWAITED = "A result holds work that was never awaited."
# The faults of validation that stand for an exception, which pydantic has caught.
_CAUGHT = frozenset(("get_attribute_error", "iteration_error", "value_error", "assertion_error"))


class Unshowable(ValueError):
    """A result can't be shown. The message is for the model: it names a type and a place, and never the content."""


class BrokeOff(Exception):
    """An iterator may do the tool's work as it is read, so nobody knows how much of that was done."""


class Uncommitted(Unshowable):
    """Reading it raised an error, which was thrown into the deps. So the call may have been rolled back."""


@dataclass(slots=True)
class Dump:
    text: str = ""
    files: list[File] = field(default_factory=list)
    fault: Unshowable | None = None  # kept for later, since the call itself has worked
    raised: BaseException | None = None  # by the user's code, as it was read


def dump(value: Any, declared: TypeAdapter[Any]) -> Dump:
    """Lazy parts, such as querysets, are read now and in this thread."""
    done = Dump()
    forms: dict[int, tuple[Any, Any]] = {}  # a second attempt must not read anything again
    gaps: list[tuple[str, Exception | None]] = []

    def fallback(member: Any) -> Any:
        if isinstance(member, File):
            if member not in done.files:
                done.files.append(member)
            return {"attached_file": done.files.index(member) + 1, "name": member.attachment.name}
        if id(member) not in forms:
            form, cause = NO_FORM, None
            try:
                if inspect.isawaitable(member):
                    raise BrokeOff(_UNAWAITED)
                form = _cleaned(plain(member))
            except Exception as error:
                cause, done.raised = error, done.raised or error
            if form is NO_FORM:
                form = f"{_GAP}{len(gaps)}"
                gaps.append((type(member).__name__, cause))
            forms[id(member)] = member, form
        return forms[id(member)][1]

    cause: BaseException | None
    try:
        done.text = _json(value, declared, fallback).decode()
        if not gaps or not (gap := next(_gaps(from_json(done.text), "result"), None)):
            return done
        kind, cause = gaps[gap[1]]
        why = f"could not be read ({type(cause).__name__})" if cause else "has no form as data"
        done.fault = Unshowable(
            f"The result can't be shown: the {kind} at {gap[0][:200]} {why}. "
            "The tool must return plain data, or declare a model as its return type."
        )
    except Unshowable as fault:
        done.fault, cause, before = fault, fault.__cause__, fault.__context__
        # Of what an iterator raised pydantic keeps only the words, so any error that has used one up counts.
        done.raised = done.raised or (_raised(before) if isinstance(before, ValidationError) else before)
    except Exception as error:
        done.fault, cause = (
            Unshowable(f"The result can't be shown: this {type(value).__name__} has no JSON form."),
            error,
        )
        done.raised = done.raised or _raised(error)
    done.fault.__cause__ = done.raised if isinstance(done.raised, BrokeOff) else cause
    return done


def _raised(error: BaseException | None) -> BaseException | None:
    """What the user's code raised on the way to this error. None if the value only has no form, or the wrong one."""
    if isinstance(error, ValidationError):
        return error if any(each["type"] in _CAUGHT for each in error.errors()) else None
    if isinstance(error, ValueError | TypeError):
        modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
        if modules and modules[-1] in (__name__, TypeAdapter.__module__):  # pydantic's own complaint
            return _raised(error.__cause__)
    return None if isinstance(error, RecursionError) else error


def listed(value: Any) -> Any:
    """An iterator can be read only once."""
    if not hasattr(value, "__next__") or inspect.isawaitable(value):
        return value
    try:
        return list(islice(value, MOST_ITEMS))
    except Exception as error:
        raise BrokeOff("A lazy result raised as it was read.") from error


def _json(value: Any, declared: TypeAdapter[Any], fallback: Callable[[Any], Any]) -> bytes:
    value = {key: listed(member) for key, member in value.items()} if type(value) is dict else listed(value)
    # From any other object pydantic would take only what is in its `__dict__`, and an ORM's may have expired.
    if not isinstance(value, BaseModel) and _has_fields(declared) and _holds_objects(value):
        value = _as_declared(value, declared)
    try:
        return declared.dump_json(value, warnings="error", fallback=fallback)
    except ValueError:  # it is not of its declared type, or has lone surrogates, or bytes that are not text
        value = _cleaned(value, again=True)
    # Still in JSON mode, so that a serializer which masks a field is not passed over.
    try:
        data = declared.dump_python(value, mode="json", warnings="error", fallback=fallback)
    except ValueError:
        data = declared.dump_python(_as_declared(value, declared), mode="json", warnings=False, fallback=fallback)
    return to_json(_cleaned(data), inf_nan_mode="null")


@lru_cache(maxsize=1024)
def _has_fields(declared: TypeAdapter[Any]) -> bool:
    return any(f"'type': '{kind}'" in str(declared.core_schema) for kind in ("model", "dataclass", "typed-dict"))


def _holds_objects(value: Any) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    kinds = set(map(type, members))
    return any(
        kind.__dictoffset__ and not (issubclass(kind, BaseModel | Enum | dict) or is_dataclass(kind)) for kind in kinds
    )


def _holds_work(value: Any) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple | set) else ()
    return inspect.isawaitable(value) or any(map(_holds_work, members))


def _as_declared(value: Any, declared: TypeAdapter[Any]) -> Any:
    """A dict in place of a model would otherwise carry out the very fields that the model excludes."""
    if value is None or isinstance(value, str | int | float) or not _has_fields(declared):
        return value
    try:
        return declared.validate_python(value, from_attributes=True, by_name=True)
    except ValidationError:
        if _holds_work(value):
            raise BrokeOff(_UNAWAITED) from None
        kind = type(value).__name__
        raise Unshowable(f"The result can't be shown: this {kind} is not of the tool's declared return type.") from None


def _cleaned(value: Any, again: bool = False) -> Any:
    """`again` says that a dump has been tried, which has used up any iterator."""
    match value:
        case str():
            return clean(value)
        case bytes() | bytearray():
            return clean(value.decode(errors="replace"))
        case datetime() if value != value:  # the missing date of pandas
            return None
        case dict():
            return {
                _cleaned(key) if isinstance(key, str | datetime) else key: _cleaned(member, again)
                for key, member in value.items()
            }
        case list() | tuple() | set() | frozenset():
            return [_cleaned(member, again) for member in value]
        case Iterator() if again:
            raise Unshowable("The result can't be shown: an iterator in it is used up. The tool must return a list.")
        case _ if _is_record(value):
            value = copy(value)  # which keeps its class, and so what that excludes
            for name, member in vars(value).items():
                if isinstance(member, datetime | list | dict | Iterator) or _is_record(member):
                    vars(value)[name] = _cleaned(member, again)
    return value


def _is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or (is_dataclass(type(value)) and hasattr(value, "__dict__"))


def _gaps(data: Any, path: str) -> Iterator[tuple[str, int]]:
    """The place and number of each gap. A key is named only if it looks like a field's name."""
    if isinstance(data, str) and _GAP in data:
        yield path, int(data.partition(_GAP)[2].partition(",")[0])
    elif isinstance(data, list):
        for index, member in enumerate(data):
            yield from _gaps(member, f"{path}[{index}]")
    elif isinstance(data, dict):
        for key, member in data.items():
            yield from _gaps(key, f"a key of {path}")
            yield from _gaps(member, f"{path}.{key if key.isidentifier() else '*'}")
