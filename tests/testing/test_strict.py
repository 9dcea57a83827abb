"""The two strict subsets, and where they differ."""

import pytest

from agentloop.testing.strict import anthropic_problems, openai_problems

TEXT = {"type": "string"}
NULLABLE = {"anyOf": [TEXT, {"type": "null"}]}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def many(count, value):
    return closed(**{f"p{number}": value for number in range(count)})


def nested(levels):
    return closed(inner=nested(levels - 1)) if levels else TEXT


@pytest.mark.parametrize(
    ("value", "anthropic", "openai"),
    [
        (NULLABLE, True, True),
        ({"type": "string", "format": "date", "pattern": r"^[\b(?=]\\b\d{2,4}$"}, True, True),
        ({"$ref": "#/$defs/Name"}, True, True),
        (closed(minimum=TEXT, oneOf=TEXT), True, True),
        (nested(9), True, True),
        (nested(10), True, False),
        ({"$ref": "#/$defs/Name", "description": "Who"}, True, False),
        (closed(name=TEXT) | {"required": []}, True, False),
        ({"type": "string", "default": "x"}, True, False),
        ({"type": "string", "format": "uri"}, True, False),
        ({"allOf": [TEXT]}, True, False),
        ({"type": "array"}, True, False),
        ({"enum": list(range(1001))}, True, False),
        ({"enum": [f"{number:060}" for number in range(251)]}, True, False),
        ({"const": "x" * 120_000}, True, False),
        (many(5000, TEXT), True, False),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, False, True),
        ({"type": "integer", "minimum": 1}, False, True),
        ({"type": "array", "items": TEXT, "minItems": 2}, False, True),
        ({"type": "array", "items": TEXT, "maxItems": 2}, False, True),
        ({"type": "string", "pattern": r"(a)\1"}, False, True),
        ({"type": "string", "pattern": r"\bword"}, False, True),
        ({"type": "string", "pattern": "a{1,5000}"}, False, True),
        ({"enum": [[1], [2]]}, False, True),
        (TEXT | NULLABLE, False, True),
        ({"allOf": [TEXT, {"type": "integer"}]}, False, False),
        ({"allOf": [TEXT, {"$ref": "#/$defs/Name"}]}, False, False),
        ({"oneOf": [TEXT]}, False, False),
        ({"type": "string", "maxLength": 5}, False, False),
        ({"type": "string", "nullable": True}, False, False),
        ({"type": "string", "format": "path"}, False, False),
        ({"type": "string", "pattern": "^(?!0)"}, False, False),
        ({"type": "object", "additionalProperties": TEXT}, False, False),
        ({"type": "array", "items": {}}, False, False),
        ({"type": "text"}, False, False),
        ({"$ref": "#/$defs/Missing"}, False, False),
        ({"$ref": "other.json"}, False, False),
        (True, False, False),
    ],
)
def test_what_each_vendor_takes(value, anthropic, openai):
    schema = closed(value=value) | {"$defs": {"Name": TEXT}}
    assert (not anthropic_problems(schema), not openai_problems(schema)) == (anthropic, openai)


def test_a_problem_says_where_it_is():
    schema = closed(tags={"type": "array", "items": {"type": "string", "not": TEXT}})
    assert anthropic_problems(schema) == openai_problems(schema) == ["#/properties/tags/items: 'not' is not supported"]


@pytest.mark.parametrize("check", [anthropic_problems, openai_problems])
def test_the_root_is_one_object(check):
    assert check({"anyOf": [closed()]}) == ["#: the root must be of type object, and not a union"]


@pytest.mark.parametrize(
    ("schema", "most", "words"),
    [
        (closed(name=TEXT), 20, "Too many strict tools (21)"),
        (many(2, TEXT) | {"required": []}, 12, "too many optional parameters (26)"),
        (closed(name=NULLABLE, age={"type": ["integer", "null"]}), 8, "union types (18)"),
    ],
)
def test_anthropic_sums_its_limits_over_the_request(schema, most, words):
    assert anthropic_problems(*[schema] * most) == []
    [problem] = anthropic_problems(*[schema] * (most + 1))
    assert words in problem


def test_the_output_format_counts_toward_the_sums():
    assert anthropic_problems(many(16, NULLABLE), output=closed(name=NULLABLE))
