"""Each vendor's strict subset of JSON Schema. The checks return what is wrong, or an empty list."""

import re
from collections.abc import Iterator
from typing import Any

from agentloop.core.model import Schema

TYPES = {"string", "number", "integer", "boolean", "object", "array", "null"}
SHARED_KEYWORDS = {
    *("type", "enum", "const", "anyOf", "properties", "required", "additionalProperties", "items", "minItems"),
    *("$ref", "$defs", "definitions", "$schema", "format", "pattern", "title", "description", "examples"),
}
ANTHROPIC_KEYWORDS = SHARED_KEYWORDS | {"allOf", "default"}
OPENAI_KEYWORDS = SHARED_KEYWORDS | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"),
}
OPENAI_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
ANTHROPIC_FORMATS = OPENAI_FORMATS | {"uri"}
LOOKAROUND = {"(?=", "(?!", "(?<=", "(?<!"}
PATTERN_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])*\]|\(\?<?[=!]|\{[\d,]+\}")
LARGE_REPEAT = re.compile(r"\{.*\d{4}")  # the vendor gives no figure for "large", so 1,000 is a guess


def anthropic_problems(*tools: Schema, output: Schema | None = None) -> list[str]:
    """Check one request: the schemas of its strict tools, and of its output format. The limits are sums."""
    schemas = [*tools, output] if output is not None else tools
    problems = [problem for schema in schemas for problem in _anthropic_schema(schema)]
    objects = [node for schema in schemas for node in _nodes(schema) if "properties" in node]
    optional = sum(len(node["properties"].keys() - node.get("required", ())) for node in objects)
    unions = sum(_is_union(value) for node in objects for value in node["properties"].values())
    if len(tools) > 20:
        problems.append(f"Too many strict tools ({len(tools)}). The maximum number of strict tools supported is 20.")
    if optional > 24:
        problems.append(f"Schemas contains too many optional parameters ({optional}). The limit is 24.")
    if unions > 16:
        problems.append(f"Schemas contains too many parameters with union types ({unions}). The limit is 16.")
    return problems


def openai_problems(schema: Schema) -> list[str]:
    """Check one strict tool or output format. The limits apply to each schema alone."""
    problems = list(_shared(schema, OPENAI_KEYWORDS, OPENAI_FORMATS))
    for path, node in _walk(schema):
        if isinstance(node, dict):
            problems += [f"{path}: {problem}" for problem in _openai_node(node)]
    return problems + [f"#: {size} {what}, over {limit}" for what, size, limit in _openai_sizes(schema) if size > limit]


def _shared(schema: Schema, keywords: set[str], formats: set[str]) -> Iterator[str]:
    if schema.get("type") != "object" or "anyOf" in schema:
        yield "#: the root must be of type object, and not a union"
    for path, node in _walk(schema):
        if not isinstance(node, dict) or not node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}:
            yield f"{path}: a schema must have a 'type'"
            continue
        yield from (f"{path}: {keyword!r} is not supported" for keyword in sorted(node.keys() - keywords))
        yield from (f"{path}: {name!r} is not a type" for name in sorted(_types(node) - TYPES))
        if "object" in _types(node) and node.get("additionalProperties") is not False:
            yield f"{path}: 'additionalProperties' must be supplied and be false"
        if "format" in node and node["format"] not in formats:
            yield f"{path}: format {node['format']!r} is not supported"
        if LOOKAROUND.intersection(PATTERN_TOKEN.findall(node.get("pattern", ""))):
            yield f"{path}: regex lookaround is not supported"
        if "$ref" in node and _resolve(schema, node["$ref"]) is None:
            yield f"{path}: {node['$ref']!r} does not point into this schema"


def _anthropic_schema(schema: Schema) -> Iterator[str]:
    yield from _shared(schema, ANTHROPIC_KEYWORDS, ANTHROPIC_FORMATS)
    for path, node in _walk(schema):
        if isinstance(node, dict):
            yield from (f"{path}: {problem}" for problem in _anthropic_node(node))
    if _is_recursive(schema, schema, ()):
        yield "#: recursive schemas are not supported"


def _anthropic_node(node: Schema) -> Iterator[str]:
    members = [member for member in node.get("allOf", ()) if isinstance(member, dict)]
    if "anyOf" in node and node.keys() & {"type", "properties"}:
        yield "'anyOf' can't stand beside 'type' or 'properties'"
    if len(members) > 1 and any(member.keys() & {"$ref", "anyOf", "allOf"} for member in members):
        yield "an 'allOf' of several members can't directly hold '$ref', 'anyOf' or 'allOf'"
    if members and not TYPES.intersection(*(_types(member) or TYPES for member in members)):
        yield "the members of 'allOf' conflict"
    if any(isinstance(value, dict | list) for value in _literals(node)):
        yield "'enum' and 'const' take only primitive values"
    if node.get("minItems", 0) not in (0, 1):
        yield "'minItems' must be 0 or 1"
    for token in PATTERN_TOKEN.findall(node.get("pattern", "")):
        if re.fullmatch(r"\\[1-9bBk]", token) or LARGE_REPEAT.match(token):
            yield f"{token} is not supported in a pattern"


def _openai_node(node: Schema) -> Iterator[str]:
    if set(node.get("required", ())) != set(node.get("properties", ())):
        yield "'required' must list every key in 'properties', and no other"
    if "$ref" in node and len(node) > 1:
        yield f"$ref cannot have keywords {sorted(node.keys() - {'$ref'})}"
    if "array" in _types(node) and "items" not in node:
        yield "array schema missing items"


def _openai_sizes(schema: Schema) -> Iterator[tuple[str, int, int]]:
    nodes = _nodes(schema)
    names = [name for node in nodes for key in ("properties", "$defs", "definitions") for name in node.get(key, ())]
    values = [str(value) for node in nodes for value in _literals(node)]
    enums = [node["enum"] for node in nodes if "enum" in node]
    yield "properties", sum(len(node.get("properties", ())) for node in nodes), 5_000
    yield "levels of nesting", _depth(schema, schema, ()), 10
    yield "characters of names and values", sum(map(len, names + values)), 120_000
    yield "enum values", sum(map(len, enums)), 1_000
    for enum in enums:
        if len(enum) > 250:
            yield "characters in an enum of more than 250 values", sum(len(str(value)) for value in enum), 15_000


def _children(node: Any, maps: tuple[str, ...] = ("properties",)) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, dict):
        return
    for key in maps:
        yield from ((f"{key}/{name}", child) for name, child in node.get(key, {}).items())
    for key in ("anyOf", "allOf", "oneOf"):
        yield from ((f"{key}/{index}", child) for index, child in enumerate(node.get(key, ())))
    if "items" in node:
        yield "items", node["items"]


def _walk(node: Any, path: str = "#") -> Iterator[tuple[str, Any]]:
    yield path, node
    for step, child in _children(node, ("properties", "$defs", "definitions")):
        yield from _walk(child, f"{path}/{step}")


def _nodes(schema: Schema) -> list[Schema]:
    return [node for _, node in _walk(schema) if isinstance(node, dict)]


def _resolve(root: Schema, ref: str) -> Any:
    return next((node for path, node in _walk(root) if path == ref), None)


def _is_recursive(root: Schema, node: Any, open_refs: tuple[str, ...]) -> bool:
    if isinstance(node, dict) and (ref := node.get("$ref")):
        return ref in open_refs or _is_recursive(root, _resolve(root, ref), (*open_refs, ref))
    return any(_is_recursive(root, child, open_refs) for _, child in _children(node))


def _depth(root: Schema, node: Any, open_refs: tuple[str, ...]) -> int:
    if not isinstance(node, dict):
        return 0
    if ref := node.get("$ref"):
        return 0 if ref in open_refs else _depth(root, _resolve(root, ref), (*open_refs, ref))
    return ("properties" in node) + max((_depth(root, child, open_refs) for _, child in _children(node)), default=0)


def _types(node: Schema) -> set[str]:
    named = node.get("type", [])
    return {named} if isinstance(named, str) else set(named)


def _literals(node: Schema) -> list[Any]:
    return [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]


def _is_union(node: Any) -> bool:
    return isinstance(node, dict) and ("anyOf" in node or isinstance(node.get("type"), list))
