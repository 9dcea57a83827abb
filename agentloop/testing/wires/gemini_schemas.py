"""The one thing that Gemini refuses in a schema: a loop of required properties."""

from collections.abc import Iterator
from typing import Any

from agentloop.core.model import Schema
from agentloop.core.schemas import resolve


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
        for child in children(node, everywhere=everywhere):
            yield from _refs(child, everywhere=everywhere)


def children(node: Schema, *, everywhere: bool) -> list[Any]:
    """Unless `everywhere`, without definitions and optional properties."""
    named = [
        each for name, each in node.get("properties", {}).items() if everywhere or name in node.get("required", ())
    ]
    listed = [each for keyword in ("anyOf", "oneOf", "allOf", "prefixItems") for each in node.get(keyword, ())]
    optional = [*node.get("$defs", {}).values(), node.get("additionalProperties")] if everywhere else []
    return [*named, *listed, node.get("items"), *optional]
