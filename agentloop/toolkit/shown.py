"""A write's validated values as an approver sees them: under the keys that a model would send, and with no secret that
the call does not hold itself."""

from collections import deque
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_json

from agentloop.toolkit.objects import stand_in
from agentloop.toolkit.snapshots import HIDDEN, fields_of, is_record, key_of, snapshot, text_of
from agentloop.toolkit.tools import Tool

MASK = "(a hidden value)"


class Record(dict[str, Any]):
    """A model or a dataclass, as against a mapping."""


def shown(tool: Tool[..., Any], values: dict[str, Any], written: dict[str, Any]) -> Record:
    if tool.signature.raw_schema is not None:
        return Record(written)
    fields = ((key_of(name, field), values[name], field) for name, field in tool.signature.fields.items())
    return _record([(*each, each[0] in written) for each in fields], written, to_json(written))


def _show(value: Any, written: Any, sent: bytes) -> Any:
    """`written` is what the model put in the same place, and `sent` is the whole of the arguments."""
    if isinstance(value, RootModel):
        return _show(value.root, stand_in(value.root, type(value).model_fields["root"], written), sent)
    if _is_secret(value):
        return _if_sent(_show(value.get_secret_value(), written, sent), sent)
    if isinstance(value, list | tuple | set | frozenset | deque):
        places = written if isinstance(written, list) and len(written) == len(value) else [None] * len(value)
        items = [_show(*pair, sent) for pair in zip(value, places, strict=True)]
        return sorted(items, key=to_json) if isinstance(value, set | frozenset) else items
    if isinstance(value, dict):
        members = written if isinstance(written, dict) else {}
        return {text_of(key): _show(member, members.get(text_of(key)), sent) for key, member in value.items()}
    if is_record(value):
        fields = [
            (key_of(name, field), getattr(value, name, None), field, _is_set(value, name, field))
            for name, field in fields_of(value)
        ]
        written = written if isinstance(written, dict) else {}
        extras = [(key, member, None, True) for key, member in _extras(value, written).items()]
        return _record(extras + fields, written, sent)
    return written if (data := snapshot(value)) is HIDDEN else data


def _record(fields: list[tuple[str, Any, Any, bool]], written: dict[str, Any], sent: bytes) -> Record:
    record = Record()
    for key, value, field, is_set in fields:
        is_excluded = getattr(field, "exclude", False)
        # An object that a factory makes can't be set back, so another would run than was shown.
        is_made = key not in written and callable(getattr(field, "default_factory", None))
        data = _show(value, None if is_made else stand_in(value, field, written.get(key)), sent)
        if is_excluded or _is_secret(value):
            if is_set:
                record[key] = _if_sent(data, sent)
        elif data is not None or value is None:
            record[key] = data
    return record


def _extras(record: Any, written: dict[str, Any]) -> dict[str, Any]:
    """What it has taken besides its fields. A dataclass keeps those among attributes that are its own business."""
    if isinstance(record, BaseModel):
        return record.model_extra or {}
    fields, attributes = dict(fields_of(record)), getattr(record, "__dict__", {})
    return {key: attributes.get(key, member) for key, member in written.items() if key not in fields}


def _if_sent(data: Any, sent: bytes) -> Any:
    """By value and not by place, since a validator may have moved it or changed it."""
    return data if to_json(data) in sent else MASK


def _is_secret(value: Any) -> bool:
    return hasattr(value, "get_secret_value")


def _is_set(record: Any, name: str, field: Any) -> bool:
    if isinstance(record, BaseModel):
        return name in record.model_fields_set
    return getattr(record, name, None) is not field.default
