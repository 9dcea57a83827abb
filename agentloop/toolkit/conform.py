"""Holds what a model wrote to the structure of its schema, before pydantic converts it.

Left alone, pydantic would read `true` as an amount of 1 and drop a misspelt key in silence. This pass refuses both.
It also takes what can mean only one thing: a forced `null` for a field that was meant to be left out, an enum value in
the wrong letter case, JSON inside a string, and an integer in place of a string. It runs none of the user's code.
"""

import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

from pydantic_core import to_json

from agentloop.core.errors import suggest
from agentloop.core.model import Schema
from agentloop.core.schemas import is_closed, key_mark, resolve
from agentloop.toolkit.patterns import matcher
from agentloop.toolkit.syntax import EXACT_DIGITS, Rounded, load

Path: TypeAlias = tuple[str | int, ...]
Faults: TypeAlias = list[tuple[Path, str]]

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    Rounded: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WHOLE_TYPES = {type(None): "null", bool: "boolean", int: "integer", str: "string"}
_MORE_THAN_A_TYPE = frozenset(
    {"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "format", "pattern", "minLength", "maxLength"}
)
_TIMES = {"date", "time", "date-time", "iso-time", "iso-date-time", "duration"}  # in which a bare number has no unit
_NEVER_JSON = {*_TIMES, "uuid", "uuid4", "email", "uri", "ipv4", "ipv6"}
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2}\.000\s*")  # as much of the world writes them
_MAY_BE_JSON = re.compile(r"\s*+(?:[\[{]|(?:null|none|true|false|-?[\d.]++)\s*+$)", re.IGNORECASE)
_DEEPEST = 200  # what pydantic reads
_NOTHING: Any = object()

# Two notes travel among the faults, and only help a union to choose its branch.
_DECODED = "was decoded"
_UNFIT = "is a string that the later checks will refuse"


def conform(value: Any, schema: Schema, *, decode: bool = False) -> tuple[Any, Faults]:
    """The value as it was meant, and what is wrong with it. Only with `decode` may a value change its JSON type."""
    value, faults = _Walk(schema, decode).value(value, schema, ())
    return value, faults and _real(faults)


class _Walk:
    def __init__(self, root: Schema, decode: bool) -> None:
        self._root, self._decode = root, decode
        self._unions: dict[tuple[Path, int], tuple[Any, Faults]] = {}  # else nested unions take exponential time
        self._contested: set[Path] = set()  # where only its keys tell which of several objects a value is

    def value(self, value: Any, schema: Any, path: Path) -> tuple[Any, Faults]:
        if _fits_plainly(value, schema):
            return value, []
        if len(path) > _DEEPEST:
            raise RecursionError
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
            if _fits_plainly(value, branches[0]) or _fits_plainly(value, branches[-1]):  # most are `X | None`
                return value, []
            if (path, id(branches)) not in self._unions:
                if "anyOf" in schema and sum(isinstance(each, dict) and "$ref" in each for each in branches) > 1:
                    self._contested.add(path)
                self._unions[path, id(branches)] = self._union(value, branches, path)
            return self._unions[path, id(branches)]
        conformed, faults = self._as_written(value, schema, path)
        if self._decode and faults and isinstance(value, str | int):
            return self._decoded(value, schema, path) or (conformed, faults)
        return conformed, faults

    def _as_written(self, value: Any, schema: Schema, path: Path) -> tuple[Any, Faults]:
        if "enum" in schema or "const" in schema:
            return _member(value, schema["enum"] if "enum" in schema else [schema["const"]], path)
        kind = schema.get("type")
        if kind and kind != _TYPE_NAMES[type(value)] and not _has_type(value, kind):
            if kind == "string" and schema.get("format") == "decimal" and _has_type(value, "number"):
                return _decimal(value, path)
            return value, [(path, f"must be of type {schema['type']}, not {_TYPE_NAMES[type(value)]}")]
        if isinstance(value, dict):
            return self._object(value, schema, path)
        if isinstance(value, list):
            return self._array(value, schema, path)
        if isinstance(value, float):
            return (float(value), []) if "number" in schema.get("type", "number") else _whole(value, path)
        return value, [(path, _UNFIT)] if isinstance(value, str) and _is_unfit(value, schema) else []

    def _decoded(self, value: str | int, schema: Schema, path: Path) -> tuple[Any, Faults] | None:
        """Another reading of a value that the schema does not take as it is. None if there is none."""
        if isinstance(value, str):
            if (meant := _held(value, schema)) is _NOTHING or (schema.get("type") == "string" and "enum" not in schema):
                return None
        elif schema.get("format") in _TIMES or (isinstance(value, bool) and "enum" not in schema):
            return None
        else:
            meant = to_json(value).decode()
        conformed, faults = self._as_written(meant, schema, path)
        return None if any(at == path for at, _ in _real(faults)) else (conformed, [(path, _DECODED), *faults])

    def _union(self, value: Any, branches: list[Any], path: Path) -> tuple[Any, Faults]:
        def distance(attempt: tuple[Any, Faults]) -> tuple[bool, bool, int, bool, int, bool]:
            changed, noted = attempt
            faults = noted and _real(noted)
            # A wrong type or tag marks the wrong branch, however few other faults it has.
            wrong = any(at == path or (at[:-1] == path and text.startswith("must be one")) for at, text in faults)
            is_unfit = any(text is _UNFIT for _, text in noted)
            return bool(faults), wrong, len(faults), is_unfit, len(noted), changed != value

        attempts = [self.value(value, branch, path) for branch in branches]
        if len(clean := [attempt for attempt in attempts if not attempt[1]]) == 1:
            return clean[0]
        best, noted = min(clean or attempts, key=distance)
        # The least decoding wins. Another branch that decodes something else instead is a second meaning.
        for other, found in attempts if noted else ():
            if all(text is _DECODED for _, text in noted + found) and set(noted) - set(found) and other != best:
                return value, [(path, "could be read in two ways. Write each value in its own JSON type")]
        return best, noted

    def _object(self, value: dict[str, Any], schema: Schema, path: Path) -> tuple[Any, Faults]:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        others = True
        if not value.keys() <= properties.keys():
            value = _with_own_keys(value, properties)
            if "patternProperties" not in schema:
                others = schema.get("additionalProperties", not is_closed(schema, self._root))
        kept, faults = {}, [((*path, name), "is required") for name in required if name not in value]
        for name, member in value.items():
            if (wanted := properties.get(name, others)) is False and name not in properties:
                faults.append(((*path, name), f"is not in the schema. {suggest(name, properties)}"))
                continue
            if member is not None and _fits_plainly(member, wanted):
                kept[name] = member
                continue
            conformed, found = self.value(member, wanted, (*path, name))
            is_null = conformed is None or (found and member == "null" and self._decode)
            if not (is_null and name in properties and name not in required and _is_left_out(properties[name], found)):
                kept[name] = conformed
                faults += found
                continue
            if member is not None:
                faults.append(((*path, name), _DECODED))
            if path in self._contested and _shows_default(properties[name]):
                kept[name] = properties[name]["default"]
        return kept, faults

    def _array(self, value: list[Any], schema: Schema, path: Path) -> tuple[Any, Faults]:
        leading, rest = schema.get("prefixItems", ()), schema.get("items", True)
        members = [
            self.value(member, leading[index] if index < len(leading) else rest, (*path, index))
            for index, member in enumerate(value)
        ]
        return [member for member, _ in members], [fault for _, faults in members for fault in faults]


def _fits_plainly(value: Any, schema: Any) -> bool:
    """The usual case, which needs no closer look."""
    kind = _WHOLE_TYPES.get(type(value), "")
    return type(schema) is dict and schema.get("type") == kind and _MORE_THAN_A_TYPE.isdisjoint(schema)


def _real(faults: Faults) -> Faults:
    return [fault for fault in faults if fault[1] is not _DECODED and fault[1] is not _UNFIT]


def _held(text: str, schema: Schema) -> Any:
    """The JSON value inside a string, however many times it was encoded. No digit may be lost or guessed at."""
    with suppress(ValueError, OverflowError):
        while isinstance(value := load(text), str):
            text = value
        kinds = schema.get("type", ())
        if type(value) is int and "number" in kinds and "integer" not in kinds and float(value) != value:
            return _NOTHING
        if isinstance(value, Rounded):
            return _NOTHING
        return _NOTHING if "number" not in kinds and _THOUSANDS.fullmatch(text) else value
    return _NOTHING


def _is_unfit(text: str, schema: Schema) -> bool:
    """Whether it is a string that the schema does not take, and which may hold a value that the schema does."""
    if not _MAY_BE_JSON.match(text):
        return False
    try:
        if "pattern" in schema and not matcher(schema["pattern"])(text):
            return True
    except ValueError:  # a pattern that only its own validator can read
        return False
    fits = schema.get("minLength", 0) <= len(text) <= schema.get("maxLength", math.inf)
    return not fits or schema.get("format") in _NEVER_JSON


def _with_own_keys(value: dict[str, Any], properties: Schema) -> dict[str, Any]:
    """A key that a vendor refuses is sent under a plain name, which ends in `-` and the start of the key's digest."""
    if not any("-" in name for name in value.keys() - properties.keys()):
        return value
    own = {f"-{key_mark(name)}": name for name in properties if name not in value}
    return {name if name in properties else own.pop(name[-7:], name): member for name, member in value.items()}


def _has_type(value: Any, wanted: str | list[str]) -> bool:
    names = [wanted] if isinstance(wanted, str) else wanted
    found = _TYPE_NAMES[type(value)]
    if found == "integer":
        return "integer" in names or "number" in names
    return found in names or (found == "number" and "integer" in names and value.is_integer())


def _is_left_out(schema: Any, found: Faults) -> bool:
    """Of a null. Were it kept beside a default of null, an update built with `exclude_unset` would clear the field."""
    return bool(found and _real(found)) or (isinstance(schema, dict) and schema.get("default", ...) is None)


def _shows_default(schema: Any) -> bool:
    return isinstance(schema, dict) and "default" in schema and not schema.get("writeOnly")  # a secret's is masked


def _whole(value: float, path: Path) -> tuple[Any, Faults]:
    if abs(value) < 10**EXACT_DIGITS and not isinstance(value, Rounded):
        return int(value), []
    return value, [(path, "must be written as an integer, with no point or exponent")]


def _decimal(value: float, path: Path) -> tuple[Any, Faults]:
    number = Decimal(repr(value))
    if isinstance(value, Rounded) or (isinstance(value, float) and len(number.as_tuple().digits) > EXACT_DIGITS):
        return value, [(path, "has too many digits for a number, and must be written as a string")]
    return f"{number:f}", []


def _member(value: Any, members: list[Any], path: Path) -> tuple[Any, Faults]:
    for member in members:
        if member == value and isinstance(member, bool) == isinstance(value, bool):
            if isinstance(value, Rounded) and isinstance(member, int):
                break
            return value if isinstance(value, dict | list) else member, []
    if isinstance(value, str):
        alike = [member for member in members if isinstance(member, str) and member.casefold() == value.casefold()]
        if len(alike) == 1:
            return alike[0], []
    return value, [(path, f"must be one of {to_json(members[:50]).decode()}")]
