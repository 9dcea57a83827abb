"""What makes two calls the same write: digests of their arguments, which are equal in every process."""

import dataclasses
import decimal
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from agentloop.core.journal import Form
from agentloop.core.model import Schema
from agentloop.core.repeats import SPELLING
from agentloop.core.schemas import resolve
from agentloop.core.text import digest
from agentloop.toolkit.objects import stand_in
from agentloop.toolkit.signatures import Signature
from agentloop.toolkit.snapshots import is_more_than_it_seems, key_of, members_of

UNSET = "unset"  # in a call's validated form: a digest of the fields that `exclude_unset` would leave out
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_FORMATS: dict[str, Any] = {
    "decimal": decimal.Decimal,
    "date-time": datetime.fromisoformat,
    "iso-date-time": datetime.fromisoformat,
    "uuid": UUID,
}
_DECIMAL = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{1,30})?")
_EXACT_TYPES = frozenset((str, int, bool, type(None)))  # which have one spelling
_MISSING: Any = dataclasses.MISSING


def identify(name: str, signature: Signature, sent: Any, values: dict[str, Any] | None = None) -> tuple[Form, ...]:
    """The arguments as sent, as the schema reads them, and as validated. The first two run none of the user's code."""
    as_sent = digest(name, "sent", _sorted(sent))
    each, validated = _ValueReader(as_sent), []
    if values is not None:
        with suppress(ValueError, TypeError, RecursionError):  # as when they hold themselves
            read = each.record(values, signature.fields, sent, "")
            unset = {UNSET: digest(sorted(each.unset))[:16]} if each.unset else {}
            validated = [Form(digest(name, "values", read), each.sent, each.unsent | unset)]
    reader = _SchemaReader(signature.shape.schema, has_sets=each.has_sets, is_raw=signature.raw_schema is not None)
    by_schema = Form(digest(name, "schema", reader.read(sent, signature.shape.schema, "")), reader.sent, reader.unsent)
    # Equal values leave a doubt if other fields were given, or if some are known only by what stands in for them.
    fields = sorted(path for key, member in _members(sent) for path in paths(member, f"/{key}"))
    doubts = [*fields, *[by_schema.digest] * each.has_objects, *reader.guesses]
    return Form(as_sent, {}, {SPELLING: digest(doubts)[:16]} if doubts else {}), by_schema, *validated


class _Reader:
    """Brings equal data to one spelling. A default, or what a factory makes, is set aside under its path."""

    def __init__(self) -> None:
        self.sent: dict[str, str] = {}
        self.unsent: dict[str, str] = {}
        self.has_sets = False

    def set_aside(self, path: str, value: Any, *, was_sent: bool) -> None:
        (self.sent if was_sent else self.unsent)[path] = digest(value)[:16]


class _SchemaReader(_Reader):
    def __init__(self, root: Schema, *, has_sets: bool, is_raw: bool) -> None:
        super().__init__()
        self._root, self.has_sets = root, has_sets  # without any, items that are unique still have an order
        # A raw schema, such as an MCP server's, has no types behind it to say what is a set or a decimal.
        self._is_raw = is_raw
        self.guesses: list[str] = []  # what was taken for one, as it was written

    def read(self, value: Any, schema: Any, path: str | None) -> Any:
        if type(value) in _EXACT_TYPES and (type(value) is not str or schema == {"type": "string"}):
            return value
        branches = [each for each in self._branches(schema) if _may_hold(each, value)]
        only = branches[0] if len(branches) == 1 else {}
        if self._is_raw and not branches and isinstance(value, dict):  # keywords not read here allow its other keys
            only = self._sole(schema)
        if isinstance(value, dict):
            # In a union, the members that have their default may be all that tells the branches apart.
            is_contested = (
                only and only is not schema and sum("properties" in each for each in self._branches(schema)) > 1
            )
            return [sorted(only.get("properties", ())) if is_contested else None, self._object(value, only, path)]
        if isinstance(value, list):
            if (self.has_sets or self._is_raw) and only.get("uniqueItems"):
                self.guesses += [to_json(value).decode()] * self._is_raw
                return sorted({to_json(self.read(each, only.get("items"), None)).decode() for each in value})
            items = dict(enumerate(only.get("prefixItems", ())))
            return [
                self.read(each, items.get(index, only.get("items")), _below(path, index))
                for index, each in enumerate(value)
            ]
        if isinstance(value, str) and only.get("format") in _FORMATS:
            with suppress(ValueError, ArithmeticError):
                return _scalar(_FORMATS[only["format"]](value))
        may_be_number = self._is_raw and any(_may_be_number(each) for each in self._branches(schema))
        if isinstance(value, str) and may_be_number and _DECIMAL.fullmatch(value):
            self.guesses.append(value)
            return _scalar(decimal.Decimal(value)) if "." in value else int(value)
        return _scalar(value)

    def _object(self, value: dict[str, Any], schema: Schema, path: str | None) -> dict[str, Any]:
        properties, members = schema.get("properties", {}), {}
        for name in sorted({*value, *properties}):
            below, described = _below(path, name), properties.get(name, schema.get("additionalProperties"))
            # A secret's default is shown masked.
            keywords = self._sole(described) | described if isinstance(described, dict) else {}
            if below and "default" in keywords and not keywords.get("writeOnly"):
                default = self.read(keywords["default"], described, None)
                if name not in value or to_json(self.read(value[name], described, None)) == to_json(default):
                    self.set_aside(below, default, was_sent=False)
                    self.set_aside(below, default, was_sent=name in value)
                    continue
            if name in value:
                members[name] = self.read(value[name], described, below)
        return members

    def _branches(self, schema: Any) -> Iterator[Schema]:
        if not isinstance(schema, dict):
            yield {}
        elif "$ref" in schema and "properties" not in schema:
            yield from self._branches(resolve(schema["$ref"], self._root))
        elif "properties" not in schema and (branches := schema.get("anyOf") or schema.get("oneOf")):
            for branch in branches:
                yield from self._branches(branch)
        elif "allOf" in schema:
            yield from self._branches(self._merged(schema))
        else:
            yield schema

    def _sole(self, schema: Any) -> Schema:
        """Its one branch, which may lie behind a reference."""
        first, *others = self._branches(schema)
        return {} if others else first

    def _merged(self, schema: Schema) -> Schema:
        """Its own keywords, and then those of each member of its `allOf`."""
        merged = {key: value for key, value in schema.items() if key != "allOf"}
        for member in schema["allOf"]:
            first, *others = self._branches(member)
            if not others:
                ours, theirs = merged.get("properties", {}), first.get("properties", {})
                shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours.keys() & theirs.keys()}
                merged = first | merged | {"properties": ours | theirs | shared}
            elif "type" not in merged:
                merged = {"anyOf": [first, *others]} | merged
        return {key: value for key, value in merged.items() if key != "properties" or value}


def _may_be_number(schema: Schema) -> bool:
    return any(kind in schema.get("type", "") for kind in ("number", "integer"))


def _may_hold(schema: Schema, value: Any) -> bool:
    kind = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else "string"
    if kind not in schema.get("type", kind):
        return False
    if not isinstance(value, dict) or not (properties := schema.get("properties")):
        return True
    tags = {name: each["const"] for name, each in properties.items() if isinstance(each, dict) and "const" in each}
    return (
        all(name in value for name in schema.get("required", ()))
        and all(value.get(name, tag) == tag for name, tag in tags.items())
        and (value.keys() <= properties.keys() or bool(schema.get("additionalProperties")))
    )


class _ValueReader(_Reader):
    """Unlike a dump this sees secrets and excluded fields, so what it gives is only ever hashed."""

    def __init__(self, whole: str = "") -> None:
        super().__init__()
        self._whole, self.has_objects = whole, False  # a digest of the arguments, for an object whose place is lost
        self.unset: list[str] = []

    def read(self, value: Any, sent: Any, path: str | None) -> Any:
        if type(value) in _EXACT_TYPES:
            return value
        match value:
            case Enum():
                return [type(value).__name__, self.read(value.value, None, None)]
            case None | str() | int() | float() if not is_more_than_it_seems(value):
                return _scalar(value)
            case BaseModel():
                members = members_of(value) | (value.__pydantic_private__ or {})
                # A validator may have replaced what a private attribute's factory made, so that leaves a doubt.
                made = {name: each for name, each in value.__private_attributes__.items() if each.default_factory}
                self.has_objects |= bool(made)
                self.unset += [f"{path}/{name}" for name in type(value).model_fields.keys() - value.model_fields_set]
                known = type(value).model_fields | made
                return [type(value).__name__, self.record(members, known, sent, path, value.model_fields_set)]
            case Mapping() | set() | frozenset() | list() | tuple() | deque():
                # One of the user's own class may have attributes too, such as a currency.
                items, attributes = self._items(value, sent, path), object.__getstate__(value)
                return items if attributes is None else [items, self.read(attributes, None, None)]
        if dataclasses.is_dataclass(value):
            fields = {field.name: field for field in dataclasses.fields(value)}
            members = {name: getattr(value, name, None) for name in (*fields, *getattr(value, "__dict__", ()))}
            return [type(value).__name__, self.record(members, fields, sent, path)]
        if hasattr(value, "get_secret_value"):
            return self.read(value.get_secret_value(), None, None)
        with suppress(ValueError, TypeError):
            if not is_more_than_it_seems(value):
                return _scalar(value)
        self.has_objects = True
        return type(value).__name__, self._whole if sent is None else _sorted(sent)  # no list, as it is one value

    def _items(self, value: Any, sent: Any, path: str | None) -> Any:
        if isinstance(value, Mapping):
            pairs = (
                [self.read(key, None, None), self.read(each, part_of(sent, key), _below(path, key))]
                for key, each in value.items()
            )
            return {"": sorted(pairs, key=to_json)}
        if isinstance(value, set | frozenset):
            self.has_sets = True
            places = sent if isinstance(sent, list) and len(sent) == len(value) else None
            return sorted((self.read(each, part_of(places, at), None) for at, each in enumerate(value)), key=to_json)
        return [self.read(each, part_of(sent, index), _below(path, index)) for index, each in enumerate(value)]

    def record(
        self,
        members: dict[str, Any],
        fields: Mapping[str, Any],
        sent: Any,
        path: str | None,
        given: set[str] | None = None,
    ) -> dict[str, Any]:
        """`given` names the fields that were not left out, where the type itself knows."""
        keys = {name: key_of(name, field) for name, field in fields.items()}
        # Only if every key that was sent is accounted for is it certain which fields were left out.
        is_certain = isinstance(sent, dict) and all(key in keys or key in keys.values() for key in sent)
        read = {}
        for name, member in sorted(members.items()):
            below, field, key = _below(path, name), fields.get(name), keys.get(name, name)
            was_sent = name in given if given is not None else (not is_certain or key in sent or name in sent)
            one = self.read(member, stand_in(member, field, part_of(sent, key) if was_sent else {}), below)
            if below and _factory(field) and not getattr(field, "default_factory_takes_validated_data", False):
                # What is in a collection that began empty was not generated, though a validator may have moved it.
                self.set_aside(below, one, was_sent=was_sent or (_factory(field) in (list, dict, set) and bool(member)))
            elif one not in ([], {"": []}) or not _factory(field):  # an empty collection says nothing
                read[name] = one
        return read


def _sorted(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _sorted(data[key]) for key in sorted(data)}
    return [_sorted(each) for each in data] if isinstance(data, list) else data


def _members(data: Any) -> Iterable[tuple[Any, Any]]:
    return data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()


def paths(data: Any, path: str = "") -> Iterator[str]:
    """Of each key in it."""
    for key, member in _members(data):
        if isinstance(data, dict):
            yield f"{path}/{key}"
        if isinstance(member, dict | list):
            yield from paths(member, f"{path}/{key}")


def _factory(field: Any) -> Any:
    factory = getattr(field, "default_factory", None)
    return None if factory is _MISSING else factory


def _scalar(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return int(value) if value.is_integer() else value
        case decimal.Decimal() if value.is_finite() and value == decimal.Decimal(repr(float(value))):
            # It is spelt as a float of equal value would be.
            return _scalar(float(value)) if abs(value) < 2**53 else str(value.normalize(_EXACT))
        case decimal.Decimal():
            return str(value.normalize(_EXACT) if value else 0)
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case time() if value.utcoffset() is not None:
            return datetime.combine(date(2000, 1, 2), value).astimezone(UTC).timetz().isoformat()
        case Iterator():
            raise TypeError("Reading it would use it up.")
    return to_jsonable_python(value, bytes_mode="hex")


def _below(path: str | None, key: Any) -> str | None:
    """None where members have no fixed place, as in a set. Nothing there is set aside."""
    return None if path is None else f"{path}/{key}"


def part_of(sent: Any, key: Any, missing: Any = None) -> Any:
    try:
        return sent[key]
    except (LookupError, TypeError):
        return missing


def is_equal(first: Any, second: Any) -> bool:
    """Of two pieces of JSON data, in every part."""
    with suppress(ValueError, TypeError, RecursionError):
        return to_json(_ValueReader().read(first, None, None)) == to_json(_ValueReader().read(second, None, None))
    return bool(first == second)
