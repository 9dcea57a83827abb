"""The part of JSON Schema that Gemini holds a model to."""

from agentloop.testing.wires.gemini_schemas import children, required_loops

KEYWORDS = {
    *("$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum", "items", "prefixItems"),
    *("minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf", "properties", "additionalProperties"),
    *("required", "propertyOrdering"),
}


def gemini_problems(schema):
    """What Gemini would refuse in a schema, or silently ignore."""
    return [*_ignored(schema), *(f"{ref} loops through required properties" for ref in required_loops(schema))]


def _ignored(node):
    if isinstance(node, dict):
        yield from (f"{keyword!r} is not supported" for keyword in sorted(node.keys() - KEYWORDS))
        if "$ref" in node and not all(keyword.startswith("$") for keyword in node):
            yield "'$ref' takes only siblings that start with '$'"
        if any(type(member) not in (str, int, float) for member in node.get("enum", ())):
            yield "'enum' takes only strings and numbers"
        for child in children(node, everywhere=True):
            yield from _ignored(child)
