"""The one place where a JSON Schema becomes what a vendor is sent."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Prefix, Schema
from agentloop.core.schemas import key_mark
from agentloop.providers.codec import dumps, loads
from agentloop.providers.schemas.rewriting import Misfit, Rewrite, described
from agentloop.providers.schemas.subsets import SUBSETS, Subset

_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not")
_HOLDS_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMES_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_PLAIN_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


@dataclass(frozen=True, slots=True)
class Compiled:
    schema: Schema  # as it is sent. It is shared, so leave it as it is
    why_not: str = ""  # why it is not strict
    local: tuple[str, ...] = ()  # the constraints, as "path: keyword", that went from the schema into descriptions
    sizes: Mapping[str, int] = field(default_factory=dict, repr=False)

    @property
    def strict(self) -> bool:
        return not self.why_not


@dataclass(frozen=True, slots=True)
class Schemas:
    tools: dict[str, Compiled]  # by name, in order
    output: Compiled | None


def compile_schemas(prefix: Prefix, vendor: str) -> Schemas:
    """What `vendor`, a key of `SUBSETS`, is sent for each schema, and what that leaves to the local checks.

    Where a vendor limits a whole request, the output is served first, and then the tools in order.
    """
    if vendor not in SUBSETS:
        raise ConfigError(f"No schema rules are known for {vendor!r}. {suggest(vendor, SUBSETS)}")
    subset = SUBSETS[vendor]
    used: Counter[str] = Counter()

    def admit(schema: Schema, *, tools: int) -> Compiled:
        source, plain_keys = dumps(schema), bool(tools) and not subset.any_key
        compiled = _compile(source, subset, plain_keys)
        if compiled.strict and subset.per_request:
            sizes = {**compiled.sizes, "strict tools": tools}
            if limit := _passed(subset.per_request, {what: used[what] + sizes[what] for what in subset.per_request}):
                return _loose(source, f"the request would have {limit}", plain_keys)
            used.update(sizes)
        return compiled

    output = None if prefix.output is None else admit(prefix.output, tools=0)
    return Schemas({tool.name: admit(tool.schema, tools=1) for tool in prefix.tools}, output)


def loose(schema: Schema, why_not: str) -> Compiled:
    """The schema as it is, but for what vendors refuse even when it is not strict."""
    return _loose(dumps(schema), why_not, plain_keys=True)


@lru_cache(maxsize=4096)
def _compile(source: bytes, subset: Subset, plain_keys: bool) -> Compiled:
    """Keyed by content, so it also serves tools that are made anew for each request."""
    try:
        rewrite = Rewrite(loads(source), subset)
    except Misfit as misfit:
        return _loose(source, str(misfit), plain_keys)
    except RecursionError:
        return _loose(source, "the schema is nested too deeply", plain_keys)
    if limit := _passed(subset.per_schema, rewrite.sizes):
        return _loose(source, f"the schema has {limit}", plain_keys)
    why_not = "" if subset.wires else "this server has no strict mode"
    schema = _with_plain_keys(rewrite.schema) if plain_keys else rewrite.schema
    return Compiled(schema, why_not, tuple(dict.fromkeys(rewrite.local)), rewrite.sizes)


@lru_cache(maxsize=4096)
def _loose(source: bytes, why_not: str, plain_keys: bool) -> Compiled:
    schema = loads(source)
    _mend(schema)
    moved = {keyword: schema.pop(keyword) for keyword in _NOT_AT_THE_ROOT if keyword in schema}
    schema.setdefault("properties", {})
    return Compiled(described(_with_plain_keys(schema) if plain_keys else schema, moved), why_not, tuple(moved))


def _mend(node: Any) -> None:
    """Vendors refuse an array with no `items`, and a pattern that their own engine can't read."""
    if isinstance(node, list):
        for member in node:
            _mend(member)
    elif isinstance(node, dict):
        if "array" in node.get("type", ()):
            node.setdefault("items", {})
        try:
            re.compile(node.get("pattern", ""))
        except re.error:
            described(node, {"pattern": node.pop("pattern")})
        _mend([node.get(keyword) for keyword in _HOLDS_SCHEMAS])
        _mend([list(node.get(keyword, {}).values()) for keyword in _NAMES_SCHEMAS])


def _with_plain_keys(schema: Schema) -> Schema:
    """`$filter` goes as `filter-` and the start of its digest, by which the local checks know it again."""
    names = {
        key: f"{'_'.join(_PLAIN_KEY.findall(key))[:57] or 'key'}-{key_mark(key)}"
        for key in schema["properties"]
        if not _PLAIN_KEY.fullmatch(key)
    }
    properties = {names.get(key, key): member for key, member in schema["properties"].items()}
    for key, name in names.items():
        if isinstance(properties[name], dict):
            described(properties[name], {"stands for": key})
    required = {"required": [names.get(key, key) for key in schema["required"]]} if "required" in schema else {}
    return schema | {"properties": properties} | required


def _passed(limits: Mapping[str, int], sizes: Mapping[str, int]) -> str:
    return next((f"more than {limit:,} {what}" for what, limit in limits.items() if sizes[what] > limit), "")
