"""An approver's edit of a write's arguments. It runs only if the values that will run are those that were passed."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import RootModel
from pydantic_core import from_json, to_json

from agentloop.core.effects import ValidatedCall
from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Pinned
from agentloop.core.repeats import is_same_write
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.toolkit.arguments import as_meant, pin_anew, with_nulls
from agentloop.toolkit.conform import conform
from agentloop.toolkit.identity import identify, is_equal, part_of, paths
from agentloop.toolkit.rows import origins
from agentloop.toolkit.shapes import Invalid, filled
from agentloop.toolkit.shown import MASK, Record, shown
from agentloop.toolkit.snapshots import fields_of, is_record, key_of, snapshot, text_of
from agentloop.toolkit.tools import Tool

_ABSENT: Any = object()
_UNSURE = (
    "Nothing was decided: it is not clear which row of a list an edited row was, and so which of its fields are meant "
    "to be set. Change fewer rows, or pass only the fields to set."
)


class Edit(NamedTuple):
    write: ValidatedCall
    pin: Pinned
    arguments: str  # as if the model had sent them
    is_as_given: bool  # if not, other values than were passed would run, which the approver has yet to see


def as_json(arguments: Mapping[str, Any]) -> Any:
    try:
        return json_or_text(to_json(_unmasked(arguments)).decode())
    except ValueError as fault:
        raise InvalidInput(f"These arguments are not JSON data, so nothing was decided. {fault}") from None


def _unmasked(value: Any) -> Any:
    """As JSON, a secret would become asterisks, and a model would lose or rewrite fields."""
    if hasattr(value, "get_secret_value"):
        return _unmasked(value.get_secret_value())
    if is_record(value):
        raise ValueError(f"Pass a dict in place of the {type(value).__name__}.")
    if isinstance(value, Mapping):
        return {key: _unmasked(member) for key, member in value.items()}
    is_sequence = isinstance(value, list | tuple | set | frozenset | deque | Iterator)
    return list(map(_unmasked, value)) if is_sequence else value


def is_current(call: CallRecord, given: Any) -> bool:
    """Whether these are the call's own arguments, as sent or as shown."""
    written = json_or_text(call.arguments)
    with suppress(InvalidInput):
        return is_equal(given, written) or is_equal(_as_sent(given, json_or_text(call.in_full), written), written)
    return False


def read_edit(tool: Tool[..., Any], call: CallRecord, given: Any) -> Edit | None:
    """None if it changes nothing. What was left as shown is read as the model sent it, if the values agree."""
    shape, before, generated = tool.signature.shape, json_or_text(call.in_full), None
    if is_equal(given, before):
        return None
    written, fresh = as_meant(call, conform(json_or_text(call.arguments), shape.schema, decode=False)[0]), None
    whole = given
    with suppress(Exception):
        whole = shape.conform(given, decode=False)
        generated = snapshot(shape.convert(whole))
    with suppress(Exception):
        fresh = shown(tool, shape.convert(written), written)
    as_sent = _as_sent(given, before, written, fresh, is_top=True)
    edits: list[Edit] = []
    faults: list[Exception] = []
    readings = [as_sent, with_nulls(whole, as_sent)]
    for arguments in readings:
        if MASK.encode() in to_json(arguments):
            faults.append(Invalid(f"Pass the value itself in place of {MASK!r}."))
            continue
        try:
            write, pin = pin_anew(tool, call, with_nulls(shape.conform(arguments, decode=False), arguments), generated)
        except Exception as fault:
            faults.append(fault)
            continue
        # A null that was passed stands, though a model's would have meant "left out".
        values = shown(tool, write.values, arguments)
        meant = _completed(filled(conform(given, shape.schema, decode=False)[0], given), values, values)
        forms = (
            identify(tool.name, tool.signature, each, write.values)[:2] for each in (meant, from_json(write.in_full))
        )
        fields = [(name, field, write.values.get(name)) for name, field in tool.signature.fields.items()]
        is_as_given = is_same_write(*forms) and not _has_unseen(fields, values, given, before)
        edits.append(Edit(write, pin, to_json(arguments).decode(), is_as_given))
        if edits[-1].is_as_given:
            is_unchanged = is_equal(arguments, written) and is_equal(_completed(given, values, before), before)
            return None if is_unchanged else edits[-1]
        with suppress(Exception):  # a partial update would set the defaults too
            anew = shown(tool, shape.convert(with_nulls(shape.conform(as_sent, decode=False), as_sent)), as_sent)
            readings[1] = _without_defaults(readings[1], as_sent, anew)
    if edits:
        return edits[0]
    words = faults[0] if isinstance(faults[0], Invalid) else f"Validating them raised {type(faults[0]).__name__}."
    raise InvalidInput(f"These arguments don't fit the tool, so nothing was decided. {words}") from faults[0]


def _without_defaults(whole: Any, sent: Any, values: Any) -> Any:
    """`whole`, less the fields that `sent` left out and that come out the same by themselves, in `values`."""
    if all(isinstance(each, dict) for each in (whole, sent, values)):
        return {
            key: _without_defaults(member, sent.get(key), values.get(key))
            for key, member in whole.items()
            if key in sent or key not in values or not is_equal(member, values[key])
        }
    if all(isinstance(each, list) and len(each) == len(whole) for each in (whole, sent, values)):
        return list(map(_without_defaults, whole, sent, values))
    return whole


def _has_unseen(fields: list[tuple[str, Any, Any]], values: Any, given: Any, before: Any) -> bool:
    """Whether a validator has filled in a field that the edit left out, with a value that was never shown."""
    for name, field, value in fields:
        key = key_of(name, field)
        now, passed, earlier = (part_of(each, key, _ABSENT) for each in (values, given, before))
        if passed is not _ABSENT:
            if _holds_unseen(value, now, passed, earlier):
                return True
        elif now is not _ABSENT:
            factory = getattr(field, "default_factory", None)
            if factory in (list, dict, set):
                is_default = not value
            else:  # any other factory may make anything
                is_default = callable(factory) or snapshot(value) == snapshot(getattr(field, "default", _ABSENT))
            if not is_default and (earlier is _ABSENT or not is_equal(now, earlier)):
                return True
    return False


def _holds_unseen(value: Any, values: Any, given: Any, before: Any) -> bool:
    if isinstance(value, RootModel):
        return _holds_unseen(value.root, values, given, before)
    if is_record(value):
        fields = [(name, field, getattr(value, name, None)) for name, field in fields_of(value)]
        return _has_unseen(fields, values, given, before)
    members: Any = enumerate(value) if isinstance(value, list | tuple) else ()
    members = ((text_of(key), each) for key, each in value.items()) if isinstance(value, dict) else members
    return any(
        _holds_unseen(member, *(part_of(each, key, _ABSENT) for each in (values, given, before)))
        for key, member in members
    )


def _completed(given: Any, values: Any, rest: Any) -> Any:
    """With the fields that it leaves out taken from `rest`. An entry that is missing from a mapping is meant to be."""
    if all(isinstance(each, dict) for each in (given, values, rest)):
        members = {key: _completed(member, values.get(key), rest.get(key)) for key, member in given.items()}
        return rest | members if isinstance(values, Record) else members
    if all(isinstance(each, list) and len(each) == len(given) for each in (given, values, rest)):
        return list(map(_completed, given, values, rest))
    return given


def _as_sent(edited: Any, before: Any, written: Any, fresh: Any = None, *, is_top: bool = False) -> Any:
    """`edited`, with what is as it was shown `before` taken back to how it was `written`, or left out.

    An object that lacks a field which was shown is no copy, so its defaults are spelt out on purpose. They are what
    comes out the same in a `fresh` showing, as a generated value does not.
    """
    if is_equal(edited, before):
        return edited if written is None else written
    if not is_top and MASK.encode() in to_json(edited):
        return edited  # it may have been moved or copied, so nothing says whose hidden value it means
    if isinstance(edited, dict) and isinstance(before, dict) and isinstance(written, dict | None):
        written, fresh = written or {}, fresh if isinstance(fresh, dict) else {}
        defaults = fresh if before.keys() - edited.keys() and not is_top else {}
        return {
            key: _as_sent(member, before.get(key), written.get(key), fresh.get(key))
            for key, member in edited.items()
            if key in written
            or key not in before
            or not is_equal(before[key], member)
            or (key in defaults and is_equal(defaults[key], member))
        }
    if all(isinstance(each, list) for each in (edited, before, written)) and len(before) == len(written) > 0:
        fresh, rows = dict(enumerate(fresh if isinstance(fresh, list) else ())), []
        for row, places in zip(edited, origins(edited, before, written), strict=True):
            readings = [row if at is None else _as_sent(row, before[at], written[at], fresh.get(at)) for at in places]
            if any(sorted(paths(each)) != sorted(paths(readings[0])) for each in readings):
                raise InvalidInput(_UNSURE)
            rows.append(
                readings[0] if all(is_equal(each, readings[0]) for each in readings) else _cut_to(row, readings[0])
            )
        return rows
    return edited


def _cut_to(data: Any, pattern: Any) -> Any:
    """With only the keys that `pattern` has."""
    if isinstance(data, dict) and isinstance(pattern, dict):
        return {key: _cut_to(member, pattern[key]) for key, member in data.items() if key in pattern}
    if isinstance(data, list) and isinstance(pattern, list) and len(data) == len(pattern):
        return list(map(_cut_to, data, pattern))
    return data
