"""What is left of a write's arguments once its text has gone. That depends on what a field is, not on its spelling."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

from agentloop.core.ledger import amount_of

Field: TypeAlias = tuple[str, ...]  # a tool's name, and the keys that lead to a value. A list's items add none


class _Number(str):
    """Just as it was spelt, so that no digit is lost."""


def declared(tool: str, schema: Mapping[str, Any], *, integers: bool) -> set[Field]:
    """The fields that a tool's schema names and gives a type of number."""

    def walk(node: Any, field: Field, inside: tuple[str, ...]) -> Iterator[Field]:
        if not isinstance(node, Mapping):
            return
        if isinstance(reference := node.get("$ref"), str) and reference not in inside:
            target: Any = schema
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, Mapping) else None
            yield from walk(target, field, (*inside, reference))
        types = kind if isinstance(kind := node.get("type"), list) else [kind]
        if "number" in types or node.get("format") == "decimal" or (integers and "integer" in types):
            yield field
        for each in (node.get("items"), *node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            yield from walk(each, field, inside)
        for name, each in node.get("properties", {}).items():
            yield from walk(each, (*field, name), inside)

    return set(walk(schema, (tool,), ()))


def only(kept: Collection[Field], tool: str, arguments: str) -> str:
    """The numbers in those fields, as JSON."""

    def left(value: Any, field: Field) -> str:
        if isinstance(value, dict):
            named = ((key, left(each, (*field, key))) for key, each in value.items())
            members = ",".join(f"{json.dumps(key)}:{each}" for key, each in named if each)
            return members and f"{{{members}}}"
        if isinstance(value, list):
            items = ",".join(filter(None, (left(each, field) for each in value)))
            return items and f"[{items}]"
        if field not in kept or not isinstance(value, str):
            return ""
        if isinstance(value, _Number):
            return value
        return json.dumps(value) if amount_of("t.n", "t", json.dumps({"n": value})) is not None else ""  # a decimal

    try:
        return left(json.loads(arguments, parse_float=_Number, parse_int=_Number), (tool,)) or "{}"
    except (ValueError, RecursionError):
        return "{}"
