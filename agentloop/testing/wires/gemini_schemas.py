"""The part of JSON Schema that Gemini holds a model to."""

from collections.abc import Iterator
from typing import Any

from agentloop.core.model import Schema
from agentloop.core.schemas import resolve

KEYWORDS = {
    *("$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum", "items", "prefixItems"),
    *("minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf", "properties", "additionalProperties"),
    *("required", "propertyOrdering"),
}


def gemini_problems(schema: Schema) -> list[str]:
    """What Gemini would refuse in a schema, or silently ignore."""
    return [*_ignored(schema), *(f"{ref} loops through required properties" for ref in required_loops(schema))]


def required_loops(schema: Schema) -> list[str]:
    """The references that lead back to themselves with no optional property on the way."""
    return sorted(ref for ref in set(_refs(schema, everywhere=True)) if ref in _reached(schema, ref))


def _reached(root: Schema, start: str) -> set[str]:
    reached: set[str] = set()
    waiting = [start]
    while waiting:
        found = set(_refs(resolve(waiting.pop(), root), everywhere=False)) - reached
        reached |= found
        waiting += found
    return reached


def _refs(node: Any, *, everywhere: bool) -> Iterator[str]:
    if isinstance(node, dict):
        if "$ref" in node:
            yield node["$ref"]
        for child in _children(node, everywhere=everywhere):
            yield from _refs(child, everywhere=everywhere)


def _ignored(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield from (f"{keyword!r} is not supported" for keyword in sorted(node.keys() - KEYWORDS))
        if "$ref" in node and not all(keyword.startswith("$") for keyword in node):
            yield "'$ref' takes only siblings that start with '$'"
        if any(type(member) not in (str, int, float) for member in node.get("enum", ())):
            yield "'enum' takes only strings and numbers"
        for child in _children(node, everywhere=True):
            yield from _ignored(child)


def _children(node: Schema, *, everywhere: bool) -> list[Any]:
    """Unless `everywhere`, without definitions and optional properties."""
    named = [
        each for name, each in node.get("properties", {}).items() if everywhere or name in node.get("required", ())
    ]
    listed = [each for keyword in ("anyOf", "oneOf", "allOf", "prefixItems") for each in node.get(keyword, ())]
    optional = [*node.get("$defs", {}).values(), node.get("additionalProperties")] if everywhere else []
    return [*named, *listed, node.get("items"), *optional]
