"""Raw schemas, which come in every draft and in OpenAPI's dialect, as one valid schema of draft 2020-12."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from agentloop.core.model import Schema
from agentloop.core.schemas import resolve
from agentloop.toolkit.patterns import matcher

_HOLDS_SCHEMAS = {
    *("items", "prefixItems", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
}
_NAMES_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_ADDRESSES = {"$id", "id", "$anchor", "$recursiveAnchor"}  # of no use once every reference is a pointer
_RENAMED = {"$recursiveRef": "$ref", "divisibleBy": "multipleOf"}
_TAKES_NULL = {"default", "const"}
_REFUSES_NULL = {"$ref", "const", "allOf", "anyOf", "oneOf", "not"}
_STAYS_OUTSIDE = {"title", "description", "default"}
_PLAIN_REFERENCE = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")


def upgraded(given: Schema) -> Schema:
    """Raises `ValueError`, with the reason, for a schema that no vendor would take or no call could pass."""
    try:
        schema = _Upgrade(given).schema
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))  # it knows only Python's patterns
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message}") from None
    except (RecursionError, TypeError, AttributeError):
        raise ValueError("it is nested too deeply, or a keyword has a value of the wrong type") from None
    return schema


class _Upgrade:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._names: dict[int, str] = {}  # of what references point to, by its id
        self._moved: Schema = {}
        self.schema: Schema = self._node(root)
        if self._moved:
            self.schema["$defs"] = self.schema.get("$defs", {}) | self._moved
        if "properties" not in self.schema and "$ref" in self.schema:  # vendors want the object itself at the root
            self.schema = resolve(self.schema.pop("$ref"), self.schema) | self.schema
        if "properties" in self.schema:
            self.schema.setdefault("type", "object")

    def _node(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._node(member) for member in given]
        if not isinstance(given, dict):
            return given
        # Go writes an empty field as null.
        kept = {key: value for key, value in given.items() if value is not None or key in _TAKES_NULL}
        node = {_RENAMED.get(key, key): value for key, value in kept.items() if key not in _ADDRESSES}
        if given is not self._root or "2020-12" not in str(node.get("$schema")):
            node.pop("$schema", None)
        _respell(node)
        for key, value in node.items():
            if key in _HOLDS_SCHEMAS:
                node[key] = self._node(value)
            elif key in _NAMES_SCHEMAS:  # PHP writes an empty object as []
                node[key] = {name: self._node(member) for name, member in (value or {}).items()}
        if "$ref" in node:
            node["$ref"] = self._reference(node["$ref"])
        _check_patterns(node)
        return _or_null(node) if node.pop("nullable", False) is True and given is not self._root else node

    def _reference(self, reference: str) -> str:
        """What is not a definition becomes one, since the way to it may be respelt."""
        target = link = self._find(reference)
        seen = set()
        while isinstance(link, dict) and link.get("$ref"):
            if id(link) in seen:
                raise ValueError(f"{reference[:100]!r} refers to itself")
            seen.add(id(link))
            link = self._find(link["$ref"])
        if _PLAIN_REFERENCE.fullmatch(reference):
            return reference
        if id(target) not in self._names:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2], flags=re.ASCII)
            while name in self._names.values() or name in (self._root.get("$defs") or ()):
                name += "_"
            self._names[id(target)] = name
            self._moved[name] = self._node(target)
        return f"#/$defs/{self._names[id(target)]}"

    def _find(self, reference: str) -> Any:
        if isinstance(target := resolve(reference, self._root), dict | bool):
            return target
        draft = specification_with(self._root.get("$schema") or "", default=DRAFT202012)
        try:  # by an anchor or an id. An empty registry fetches nothing
            return Registry().resolver_with_root(draft.create_resource(self._root)).lookup(reference).contents
        except (Unresolvable, AttributeError):  # the search trips over a keyword of another draft
            raise ValueError(f"it refers to {reference[:100]!r}, which is not in it") from None


def _respell(node: Schema) -> None:
    """Today's keywords for those of earlier drafts."""
    if isinstance(node.get("items"), list):
        if leading := node.pop("items"):
            node["prefixItems"] = leading
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for exclusive, limit in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and limit in node:
            node[exclusive] = node.pop(limit)
    for name, needs in node.pop("dependencies", {}).items():
        key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        node[key] = node.get(key, {}) | {name: needs}
    if isinstance(node.get("required"), bool):  # its parent has read it
        del node["required"]
    for name, member in (node.get("properties") or {}).items():
        if isinstance(member, dict) and member.get("required") is True:
            node["required"] = list(dict.fromkeys([*node.get("required", ()), name]))


def _or_null(node: Schema) -> Schema:
    if not _REFUSES_NULL.isdisjoint(node):
        outside = {key: node.pop(key) for key in list(node) if key in _STAYS_OUTSIDE}
        return {"anyOf": [node, {"type": "null"}]} | outside
    for key, null in (("type", "null"), ("enum", None)):
        if key in node and null not in (members := [node[key]] if isinstance(node[key], str) else node[key]):
            node[key] = [*members, null]
    return node


def _check_patterns(node: Schema) -> None:
    if "pattern" in node:
        matcher(node["pattern"])
    for pattern in node.get("patternProperties", ()):
        try:
            re.compile(pattern)  # the validator reads these itself
        except re.error:
            raise ValueError(f"the pattern {pattern[:100]!r} can't be used for keys") from None


def _pattern(validator: Any, pattern: str, value: Any, _: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, value: Any, _: Schema) -> Iterator[ValidationError]:
    """As the numbers were written: in floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern, "multipleOf": _multiple_of})  # type: ignore[no-untyped-call]


def validator_of(schema: Schema) -> Any:
    # A `$schema` would bring the stock validator back. With a registry of its own, nothing is ever fetched.
    bare = {key: value for key, value in schema.items() if key != "$schema"}
    return _Validator(bare, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)
