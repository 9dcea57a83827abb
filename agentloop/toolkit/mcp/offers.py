"""What it takes to offer a foreign tool to a model: a name that every vendor accepts, and a schema that works."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from agentloop.core.errors import ConfigError
from agentloop.core.model import Schema
from agentloop.core.schemas import resolve
from agentloop.core.text import digest
from agentloop.toolkit.shapes import shape_of_schema

LONGEST_NAME = 64
_MARK = 8


def local_names(names: Iterable[str], prefix: str) -> dict[str, str]:
    """A name that is valid already never changes. One that would be too long, or collide, ends in its own hash."""
    plain = {name: re.sub(r"[^a-zA-Z0-9_-]|^(?![a-zA-Z_])(?=[0-9-]|$)", "_", prefix + name) for name in names}
    uses = Counter(plain.values())
    return {
        name: local
        if len(local) <= LONGEST_NAME and (local == prefix + name or uses[local] == 1)
        else f"{local[: LONGEST_NAME - _MARK - 1]}_{digest(prefix, name)[:_MARK]}"
        for name, local in plain.items()
    }


def schema_fault(schema: Schema) -> str:
    try:
        shape_of_schema(schema, "its arguments")
    except ConfigError as error:
        return f"{str(error)[:300].rstrip('.')}."
    except (RecursionError, TypeError, AttributeError):  # too deep, or a `$schema` that is not a string
        return "Its schema can't be read."
    # A vendor refuses the whole request for one of these.
    broken = (reference for reference in _references(schema) if resolve(reference, schema) is None)
    return next((f"Its schema refers to {reference[:100]!r}, which is not in it." for reference in broken), "")


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(reference := node.get("$ref"), str):
            yield reference
        node = list(node.values())
    if isinstance(node, list):
        for member in node:
            yield from _references(member)
