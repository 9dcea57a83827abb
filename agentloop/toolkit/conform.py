"""Holds what a model wrote to the structure of its schema, before pydantic converts it.

Left alone, pydantic would read `true` as an amount of 1 and drop a misspelt key in silence. This pass refuses both.
It also undoes two side effects of constrained decoding: a forced `null` for a field that was meant to be left out,
and an enum value in the wrong letter case.
"""

import math
from decimal import Decimal
from typing import Any, TypeAlias

from pydantic_core import to_json

from agentloop.core.errors import suggest
from agentloop.core.model import Schema
from agentloop.core.schemas import is_closed, resolve

Path: TypeAlias = tuple[str | int, ...]
Faults: TypeAlias = list[tuple[Path, str]]

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_EXACT_DIGITS = 15  # what a float is sure to keep


def conform(value: Any, schema: Schema) -> tuple[Any, Faults]:
    """The value with those side effects undone, and what is wrong with it."""
    return _Walk(schema).value(value, schema, ())


class _Walk:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._unions: dict[tuple[Path, int], tuple[Any, Faults]] = {}  # else nested unions take exponential time
        self._contested: set[Path] = set()  # where only its keys tell which of several objects a value is

    def value(self, value: Any, schema: Any, path: Path) -> tuple[Any, Faults]:
        if isinstance(value, float) and not math.isfinite(value):
            return value, [(path, "is too large a number")]
        if schema is False:
            return value, [(path, "is not allowed")]
        if not isinstance(schema, dict):
            schema = {}
        if "$ref" in schema and "properties" not in schema:
            return self.value(value, resolve(schema["$ref"], self._root), path)
        if len(schema.get("allOf", ())) == 1 and "properties" not in schema:
            return self.value(value, schema["allOf"][0], path)
        if "properties" not in schema and (branches := schema.get("anyOf") or schema.get("oneOf")):
            if (path, id(branches)) not in self._unions:
                if "anyOf" in schema and sum(isinstance(each, dict) and "$ref" in each for each in branches) > 1:
                    self._contested.add(path)
                self._unions[path, id(branches)] = self._union(value, branches, path)
            return self._unions[path, id(branches)]
        if "enum" in schema or "const" in schema:
            return _member(value, schema["enum"] if "enum" in schema else [schema["const"]], path)
        if schema.get("format") == "decimal" and schema.get("type") == "string" and type(value) in (int, float):
            return _decimal(value, path)
        if "type" in schema and not _has_type(value, schema["type"]):
            return value, [(path, f"must be of type {schema['type']}, not {_TYPE_NAMES[type(value)]}")]
        if isinstance(value, dict):
            return self._object(value, schema, path)
        if isinstance(value, list):
            return self._array(value, schema, path)
        return (
            _whole(value, path)
            if isinstance(value, float) and "number" not in schema.get("type", "number")
            else (value, [])
        )

    def _union(self, value: Any, branches: list[Any], path: Path) -> tuple[Any, Faults]:
        def distance(attempt: tuple[Any, Faults]) -> tuple[bool, bool, int, bool]:
            changed, faults = attempt
            # A wrong type or tag marks the wrong branch, however few other faults it has.
            wrong = any(at == path or (at[:-1] == path and text.startswith("must be one")) for at, text in faults)
            return bool(faults), wrong, len(faults), changed != value

        return min((self.value(value, branch, path) for branch in branches), key=distance)

    def _object(self, value: dict[str, Any], schema: Schema, path: Path) -> tuple[Any, Faults]:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        closed = is_closed(schema, self._root)
        others = True if "patternProperties" in schema else schema.get("additionalProperties", not closed)
        kept, faults = {}, [((*path, name), "is required") for name in required if name not in value]
        for name, member in value.items():
            if name not in properties and others is False:
                faults.append(((*path, name), f"is not in the schema. {suggest(name, properties)}"))
                continue
            conformed, found = self.value(member, properties.get(name, others), (*path, name))
            is_optional = name in properties and name not in required
            if not (member is None and is_optional and (found or _defaults_to_null(properties[name]))):
                kept[name] = conformed
                faults += found
            elif path in self._contested and _shows_default(properties[name]):
                kept[name] = properties[name]["default"]
        return kept, faults

    def _array(self, value: list[Any], schema: Schema, path: Path) -> tuple[Any, Faults]:
        leading, rest = schema.get("prefixItems", ()), schema.get("items", True)
        if isinstance(rest, list):  # a tuple, as drafts before 2020 spell it
            leading, rest = rest, schema.get("additionalItems", True)
        members = [
            self.value(member, leading[index] if index < len(leading) else rest, (*path, index))
            for index, member in enumerate(value)
        ]
        return [member for member, _ in members], [fault for _, faults in members for fault in faults]


def _has_type(value: Any, wanted: str | list[str]) -> bool:
    names = [wanted] if isinstance(wanted, str) else wanted
    found = _TYPE_NAMES[type(value)]
    if found == "integer":
        return "integer" in names or "number" in names
    return found in names or (found == "number" and "integer" in names and value.is_integer())


def _defaults_to_null(schema: Any) -> bool:
    """Such a null counts as left out, or an update built with `exclude_unset` would clear every other field."""
    return isinstance(schema, dict) and schema.get("default", ...) is None


def _shows_default(schema: Any) -> bool:
    return isinstance(schema, dict) and "default" in schema and not schema.get("writeOnly")  # a secret's is masked


def _whole(value: float, path: Path) -> tuple[Any, Faults]:
    if abs(value) < 10**_EXACT_DIGITS:
        return int(value), []
    return value, [(path, "must be written as an integer, with no point or exponent")]


def _decimal(value: float, path: Path) -> tuple[Any, Faults]:
    number = Decimal(repr(value))
    if isinstance(value, float) and len(number.as_tuple().digits) > _EXACT_DIGITS:
        return value, [(path, "has too many digits for a number, and must be written as a string")]
    return f"{number:f}", []


def _member(value: Any, members: list[Any], path: Path) -> tuple[Any, Faults]:
    for member in members:
        if member == value and isinstance(member, bool) == isinstance(value, bool):
            return value if isinstance(value, dict | list) else member, []
    if isinstance(value, str):
        alike = [member for member in members if isinstance(member, str) and member.casefold() == value.casefold()]
        if len(alike) == 1:
            return alike[0], []
    return value, [(path, f"must be one of {to_json(members[:50]).decode()}")]
