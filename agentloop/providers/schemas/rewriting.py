"""Rewrites one JSON Schema into a vendor's subset.

The result may allow more than the original, since the local checks hold every value to the original. It never allows
less. Where that can't be done, the rewrite gives up.
"""

import re
from collections import Counter
from itertools import count
from typing import Any

from agentloop.core.model import Schema
from agentloop.core.schemas import is_closed, resolve
from agentloop.providers.codec import dumps
from agentloop.providers.schemas.subsets import Subset

_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_DECIMAL = (*_NUMERIC, "maxDigits", "decimalPlaces")  # which is sent as a string
_CONSTRAINTS = {
    "string": ("format", "pattern", "minLength", "maxLength", "contentMediaType", "contentSchema", *_DECIMAL),
    "number": _NUMERIC,
    "integer": _NUMERIC,
    "array": ("minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"),
    "object": (
        *("minProperties", "maxProperties", "propertyNames", "patternProperties"),
        *("dependentRequired", "dependentSchemas", "dependencies"),
    ),
    "boolean": (),
    "null": (),
}
_ANY_CONSTRAINT = {keyword for keywords in _CONSTRAINTS.values() for keyword in keywords}
_LOGIC = ("not", "if", "then", "else")
_ALTERNATIVES = ("$ref", "anyOf", "oneOf", "allOf")
_STRUCTURE = {"properties", "required", "additionalProperties", "items", "prefixItems", "enum", "const"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_LONG_ENUM = 250
_MOST_NODES = 50_000  # with references expanded


class Misfit(Exception):
    """The schema can't be put into the subset without changing its meaning."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path or 'the schema'} {reason}")


class Rewrite:
    def __init__(self, root: Schema, subset: Subset) -> None:
        self._root, self._subset = root, subset
        self._names: dict[str, str] = {}  # a reference -> its name among the definitions
        self._definitions: dict[str, Schema] = {}
        self.local: list[str] = []  # the constraints that the subset lacks
        self.sizes: Counter[str] = Counter()
        self.schema = self._node(root, "")
        if self.schema.get("type") != "object":
            raise Misfit("", "is not a plain object at its root")
        self._measure(self.schema, 0, ())
        if self._definitions:
            self.schema["$defs"] = self._definitions

    def _node(self, node: Any, path: str) -> Schema:
        if not isinstance(node, dict):
            if node is not True:
                raise Misfit(path, "can have no value")
            node = {}
        rewritten = self._shape(node, path)
        for key in ("title", "description"):
            if key in node:  # a lone branch may have brought words of its own
                rewritten[key] = f"{node[key]} {rewritten.get(key, '')}".strip()
        hints = {key: node[key] for key in ("default", "examples") if node.get(key) is not None}
        if "default" in hints and self._subset.defaults:
            rewritten["default"] = hints.pop("default")
        self._keep_local(rewritten, {key: node[key] for key in _LOGIC if key in node}, path)
        described(rewritten, rewritten.pop("notes", {}) | hints)
        if "$ref" in rewritten and len(rewritten) > 1 and not self._subset.ref_siblings:
            rewritten["anyOf"] = [{"$ref": rewritten.pop("$ref")}]
        return rewritten

    def _shape(self, node: Schema, path: str) -> Schema:
        if ways := [key for key in _ALTERNATIVES if key in node]:
            if len(ways) > 1 or not _STRUCTURE.isdisjoint(node) or len(node.get("allOf", ())) > 1:
                raise Misfit(path, f"combines several schemas with {ways[-1]}")
            shape = self._alternatives(ways[0], node[ways[0]], path)
            return self._keep_local(shape, {key: node[key] for key in node if key in _ANY_CONSTRAINT}, path)
        if "enum" in node or "const" in node:
            return self._enum([node["const"]] if "const" in node else node["enum"], path)
        kind = node.get("type", "object" if "properties" in node else None)
        if isinstance(kind, list):
            rest = {key: value for key, value in node.items() if key in _STRUCTURE | _ANY_CONSTRAINT}
            return _union([self._node(rest | {"type": each}, path) for each in kind])
        if kind in _CONSTRAINTS:
            return self._typed(kind, node, path)
        if not self._subset.free_form or not _STRUCTURE.isdisjoint(node):
            raise Misfit(path, "can hold any value")
        return self._keep_local({}, {key: node[key] for key in node if key in _ANY_CONSTRAINT}, path)

    def _alternatives(self, way: str, given: Any, path: str) -> Schema:
        if way != "$ref":
            return _union([self._node(branch, path) for branch in given])
        if given not in self._names:
            if (target := resolve(given, self._root)) is None:
                raise Misfit(path, f"refers to {given}, which is not in the schema")
            stem = re.sub(r"[^A-Za-z0-9_]", "_", given.rpartition("/")[2].lstrip("#")) or "Root"
            names = (f"{stem}{number or ''}" for number in count())
            name = self._names[given] = next(name for name in names if name not in self._names.values())
            self.sizes["characters in names and values"] += len(name)
            self._definitions[name] = self._node(target, path)
            self._definitions[name].pop("title", None)  # it repeats the name
        return {"$ref": f"#/$defs/{self._names[given]}"}

    def _enum(self, members: list[Any], path: str) -> Schema:
        by_type: dict[str, list[Any]] = {}
        for member in members:
            if type(member) not in _TYPES:
                raise Misfit(path, "has an enum of objects or arrays")
            by_type.setdefault(_TYPES[type(member)], []).append(member)
        if not members:
            raise Misfit(path, "can have no value")
        length = sum(len(str(member)) for member in members)
        self.sizes.update({"enum values": len(members), "characters in names and values": length})
        self.sizes["characters in long enums"] += length if len(members) > _LONG_ENUM else 0
        bare = ("null",) if self._subset.boolean_enums else ("null", "boolean")
        shape = _union([{"type": kind} | ({} if kind in bare else {"enum": some}) for kind, some in by_type.items()])
        is_wider = "boolean" in bare and len(by_type.get("boolean", ())) == 1
        return self._keep_local(shape, {"enum": members} if is_wider else {}, path)

    def _typed(self, kind: str, node: Schema, path: str) -> Schema:
        shape: Schema = {"type": kind}
        constraints = {key: node[key] for key in _CONSTRAINTS[kind] if key in node}
        shape |= {key: value for key, value in constraints.items() if self._takes(kind, key, value)}
        if "pattern" in shape and "format" in constraints and "format" not in shape:
            shape["notes"] = {"format": constraints.pop("format")}  # only a hint, beside the pattern
        self._keep_local(shape, {key: value for key, value in constraints.items() if key not in shape}, path)
        if kind == "object":
            return self._object(shape, node, path)
        return self._array(shape, node, path) if kind == "array" else shape

    def _takes(self, kind: str, keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value in self._subset.formats
        if keyword == "pattern":
            return not re.search(self._subset.bad_pattern, value)
        bounds = self._subset.bounds
        return kind != "string" and keyword in bounds and type(value) in (int, float) and value <= bounds[keyword]

    def _object(self, shape: Schema, node: Schema, path: str) -> Schema:
        others: Schema | bool = False
        if not is_closed(node, self._root):
            if not self._subset.free_form:
                raise Misfit(path, "is an object with free keys")
            values = True if "patternProperties" in node else node.get("additionalProperties", True)
            others = self._node(values, f"{path}.*".lstrip(".")) or True
        given, properties = node.get("properties", {}), {}
        required = {*node.get("required", ()), *(name for name, member in given.items() if _is_tag(member))}
        for name, member in given.items():
            at, as_given = f"{path}.{name}".lstrip("."), name in required or self._subset.optional
            properties[name] = self._node(member, at) if as_given else self._null_if_absent(member, at)
            self.sizes.update({"properties": 1, "characters in names and values": len(name)})
        listed = [name for name in properties if name in required or not self._subset.optional]
        shape |= {"properties": properties, "required": listed, "additionalProperties": others}
        if not self._subset.required_recursion and (
            loops := [name for name in listed if self._loops(properties[name])]
        ):
            shape["required"] = [name for name in listed if name not in loops]
            self._keep_local(shape, {"required": loops}, path)
        return shape

    def _loops(self, rewritten: Schema) -> bool:
        """Whether it refers to a definition that it is part of."""
        unfinished = (name for name in self._names.values() if name not in self._definitions)
        return any(dumps(f"#/$defs/{name}") in dumps(rewritten) for name in unfinished)

    def _null_if_absent(self, member: Any, path: str) -> Schema:
        rewritten = self._node(member, path)
        if self._takes_null(member):
            if "default" not in member:  # else the model can write the default
                raise Misfit(path, "can be null or be left out, and strict mode can't tell the two apart")
            return rewritten
        words = {key: rewritten.pop(key) for key in ("title", "description") if key in rewritten}
        return _union([rewritten, {"type": "null"}]) | words

    def _takes_null(self, node: Any) -> bool:
        if "$ref" in node:
            return self._takes_null(resolve(node["$ref"], self._root))
        if branches := node.get("anyOf") or node.get("oneOf") or node.get("allOf"):
            return any(map(self._takes_null, branches))
        if "enum" in node or "const" in node:
            return None in node.get("enum", [node.get("const")])
        return "null" in node.get("type", ())

    def _array(self, shape: Schema, node: Schema, path: str) -> Schema:
        leading, rest = node.get("prefixItems", []), node.get("items", True)
        if isinstance(rest, list):  # a tuple, as drafts before 2020 spell it
            leading, rest = rest, node.get("additionalItems", True)
        if not leading:
            return shape | {"items": self._node(rest, f"{path}[]")}
        places = [self._node(member, f"{path}[{index}]") for index, member in enumerate(leading)]
        if node.get("maxItems", len(leading) + 1) > len(leading) and rest is not False:
            places.append(self._node(rest, f"{path}[]"))
        elif self._subset.tuples and node.get("minItems") == len(leading):
            return shape | {"prefixItems": places}
        if any(place != places[0] for place in places):
            self._keep_local(shape, {"prefixItems": places[: len(leading)]}, path)
        return shape | {"items": _union(places)}

    def _keep_local(self, shape: Schema, constraints: Schema, path: str) -> Schema:
        """`notes` gathers what `_node` will put into the description."""
        if constraints:
            self.local += [f"{path}: {keyword}".removeprefix(": ") for keyword in constraints]
            shape["notes"] = shape.get("notes", {}) | constraints
        return shape

    def _measure(self, node: Any, depth: int, inside: tuple[str, ...]) -> None:
        """Count as a grammar would: a definition once for each use."""
        self.sizes["nodes"] += 1
        if self.sizes["nodes"] > _MOST_NODES:
            raise Misfit("", "is too large")
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name not in inside:
                self._measure(self._definitions[name], depth, (*inside, name))
            elif not self._subset.recursion:
                raise Misfit(name, "is recursive")
        properties = node.get("properties", {})
        depth += "properties" in node
        self.sizes["levels of nesting"] = max(self.sizes["levels of nesting"], depth)
        self.sizes["optional parameters"] += len(properties) - len(node.get("required", ()))
        self.sizes["unions"] += "anyOf" in node
        for child in (*properties.values(), *node.get("anyOf", ()), *filter(None, [node.get("items")])):
            self._measure(child, depth, inside)


def described(schema: Schema, notes: Schema) -> Schema:
    """Tell the model in words what the schema itself can't say."""
    if notes:
        words = ", ".join(f"{keyword}: {dumps(value).decode()}" for keyword, value in notes.items())
        schema["description"] = f"{schema.get('description', '')} ({words})".lstrip()
    return schema


def _is_tag(member: Any) -> bool:
    """Its one value is also its default. Demanding it loses nothing, and a union can't be read without it."""
    return isinstance(member, dict) and "const" in member and member.get("default", ...) == member["const"]


def _union(branches: list[Schema]) -> Schema:
    flat = [each for branch in branches for each in (branch["anyOf"] if branch.keys() == {"anyOf"} else [branch])]
    distinct = list({dumps(branch): branch for branch in flat}.values())
    return dict(distinct[0]) if len(distinct) == 1 else {"anyOf": distinct}
