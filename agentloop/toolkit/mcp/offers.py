"""What it takes to offer a foreign tool to a model: a name that every vendor accepts, and a schema that works."""

import re
from collections import Counter
from collections.abc import Iterable

from agentloop.core.errors import ConfigError
from agentloop.core.model import Schema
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
    return ""
