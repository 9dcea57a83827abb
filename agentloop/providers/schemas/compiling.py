"""The one place where a JSON Schema becomes what a vendor is sent."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Prefix, Schema
from agentloop.providers.codec import dumps, loads
from agentloop.providers.schemas.rewriting import Misfit, Rewrite, described
from agentloop.providers.schemas.subsets import SUBSETS, Subset

_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not")
_HOLDS_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMES_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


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
        compiled = _compile(dumps(schema), subset)
        if compiled.strict and subset.per_request:
            sizes = {**compiled.sizes, "strict tools": tools}
            if limit := _passed(subset.per_request, {what: used[what] + sizes[what] for what in subset.per_request}):
                return loose(schema, f"the request would have {limit}")
            used.update(sizes)
        return compiled

    output = None if prefix.output is None else admit(prefix.output, tools=0)
    return Schemas({tool.name: admit(tool.schema, tools=1) for tool in prefix.tools}, output)


def loose(schema: Schema, why_not: str) -> Compiled:
    """The schema as it is, but for what vendors refuse even when it is not strict."""
    return _loose(dumps(schema), why_not)


@lru_cache(maxsize=4096)
def _compile(source: bytes, subset: Subset) -> Compiled:
    """Keyed by content, so it also serves tools that are made anew for each request."""
    try:
        rewrite = Rewrite(loads(source), subset)
    except Misfit as misfit:
        return _loose(source, str(misfit))
    except RecursionError:
        return _loose(source, "the schema is nested too deeply")
    if limit := _passed(subset.per_schema, rewrite.sizes):
        return _loose(source, f"the schema has {limit}")
    why_not = "" if subset.wires else "this server has no strict mode"
    return Compiled(rewrite.schema, why_not, tuple(dict.fromkeys(rewrite.local)), rewrite.sizes)


@lru_cache(maxsize=4096)
def _loose(source: bytes, why_not: str) -> Compiled:
    schema = loads(source)
    _give_arrays_items(schema)
    moved = {keyword: schema.pop(keyword) for keyword in _NOT_AT_THE_ROOT if keyword in schema}
    schema.setdefault("properties", {})
    return Compiled(described(schema, moved), why_not, tuple(moved))


def _give_arrays_items(node: Any) -> None:
    if isinstance(node, list):
        for member in node:
            _give_arrays_items(member)
    elif isinstance(node, dict):
        if "array" in node.get("type", ()):
            node.setdefault("items", {})
        _give_arrays_items([node.get(keyword) for keyword in _HOLDS_SCHEMAS])
        _give_arrays_items([list(node.get(keyword, {}).values()) for keyword in _NAMES_SCHEMAS])


def _passed(limits: Mapping[str, int], sizes: Mapping[str, int]) -> str:
    return next((f"more than {limit:,} {what}" for what, limit in limits.items() if sizes[what] > limit), "")
