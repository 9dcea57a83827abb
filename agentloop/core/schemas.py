"""The two readings of JSON Schema on which the schema that is sent and the local checks must agree."""

from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from agentloop.core.model import Schema

_OPENS_AN_OBJECT = {"patternProperties", "dependentSchemas", "dependencies", "allOf", "anyOf", "oneOf", "if", "$ref"}


def is_closed(schema: Schema, root: Schema) -> bool:
    """Whether an object takes only the keys that it names. Unless it says otherwise, one that names any does."""
    if "additionalProperties" in schema:
        return schema["additionalProperties"] is False and "patternProperties" not in schema
    named = schema.get("properties")
    if named is None or not (named or schema is root) or schema.get("unevaluatedProperties", False) is not False:
        return False
    return _OPENS_AN_OBJECT.isdisjoint(schema) and all(name in named for name in schema.get("required", ()))


def resolve(reference: str, root: Schema) -> Any:
    """What a `$ref` points to, or None if it is not a pointer into this schema."""
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    try:
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def key_mark(key: str) -> str:
    """Ends the name that stands in for a key which a vendor refuses, and leads back to that key."""
    return sha256(key.encode(errors="replace")).hexdigest()[:6]
