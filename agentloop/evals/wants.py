"""What a case expects of a value, split into fields. Each is held to the schema, so that a typo costs no model call."""

from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from agentloop.core.errors import InvalidInput, suggest
from agentloop.core.model import Schema
from agentloop.core.schemas import is_closed, resolve
from agentloop.evals.values import read_as
from agentloop.toolkit.conform import Path, conform

_FORMATS: dict[str, tuple[type, str]] = {
    "decimal": (Decimal, "1234.50"),
    "date": (date, "2025-01-31"),
    "date-time": (datetime, "2025-01-31T09:30:00Z"),
    "iso-date-time": (datetime, "2025-01-31T09:30:00"),
    "time": (time, "09:30:00Z"),
    "iso-time": (time, "09:30:00"),
    "uuid": (UUID, str(UUID(int=0))),
}


class Want(NamedTuple):
    path: Path
    value: Any
    is_length: bool = False  # `value` is the length of the list at `path`


def spelt(name: str, path: Path, *, indexes: bool = True) -> str:
    steps = (f".{step}" if isinstance(step, str) else f"[{step if indexes else ''}]" for step in path)
    return (name + "".join(steps)).removeprefix(".")


def branches(schema: Any, root: Schema, above: tuple[int, ...] = ()) -> list[Schema]:
    """The plain schemas that `schema` offers, with references followed and unions taken apart."""
    if not isinstance(schema, dict):
        return [{}]
    if id(schema) in above:
        return []
    if "properties" in schema:
        return [schema]
    members = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or ()
    members = [resolve(schema["$ref"], root)] if "$ref" in schema else members
    return [each for member in members for each in branches(member, root, (*above, id(schema)))] or [schema]


def wants(name: str, expected: Any, schema: Schema, root: Schema) -> list[Want]:
    """Raises `InvalidInput`, naming the field, if no value of this schema could be right."""
    return list(_Split(name, root).value(expected, [schema], ()))


class _Split:
    def __init__(self, name: str, root: Schema) -> None:
        self._name, self._root = name, root

    def value(self, expected: Any, schemas: list[Any], path: Path) -> Iterator[Want]:
        offered = [each for schema in schemas for each in branches(schema, self._root)]
        if isinstance(expected, dict) and (records := [each for each in offered if "properties" in each]):
            yield from self._record(expected, records, path)
        elif isinstance(expected, list) and (lists := list(filter(self._lists_objects, offered))):
            yield Want(path, len(expected), is_length=True)
            for index, member in enumerate(expected):
                yield from self.value(member, [_item(each, index) for each in lists], (*path, index))
        else:
            yield Want(path, self._whole(expected, offered, path))

    def _record(self, expected: dict[str, Any], records: list[Schema], path: Path) -> Iterator[Want]:
        if not expected and not path:
            raise self._fault(path, "names no field. Name one, or leave it out.")
        if not expected:
            yield Want(path, {})
        for key, member in expected.items():
            schemas = [each["properties"][key] for each in records if key in each["properties"]]
            others = [each.get("additionalProperties") for each in records if not is_closed(each, self._root)]
            if not schemas and not others:
                known = {name for each in records for name in each["properties"]}
                raise self._fault(path, f"has no field {key!r}. {suggest(key, known)}")
            yield from self.value(member, schemas or others, (*path, key))

    def _whole(self, expected: Any, offered: list[Schema], path: Path) -> Any:
        definitions: Schema = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root}
        conformed, faults = conform(expected, {"anyOf": offered, **definitions})
        for where, text in faults:
            text += f", not {expected!r}" if text.startswith("must be one of") and not where else ""
            raise self._fault((*path, *where), f"{text.rstrip('.')}{'.' * (not text.endswith('?'))}")
        texts = [each for each in offered if each.get("type", "string") == "string"]
        forms = [_FORMATS.get(each.get("format", "")) for each in texts]
        if isinstance(conformed, str) and all(form and read_as(form[0], conformed) is None for form in forms):
            for form in filter(None, forms):
                raise self._fault(path, f"is {expected!r}. Write it like {form[1]!r}.")
        return expected if isinstance(expected, dict | list) else conformed

    def _lists_objects(self, schema: Schema) -> bool:
        members = [*schema.get("prefixItems", ()), schema.get("items")]
        has_objects = any("properties" in each for member in members for each in branches(member, self._root))
        return has_objects and not schema.get("uniqueItems")

    def _fault(self, path: Path, text: str) -> InvalidInput:
        return InvalidInput(f"{spelt(self._name, path)} {text}")


def _item(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items")
