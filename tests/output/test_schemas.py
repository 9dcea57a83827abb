"""What each vendor is sent for a schema, and what the report says of it."""

from datetime import datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired

import pytest
from jsonschema import Draft202012Validator
from pydantic import AwareDatetime, BaseModel, Field, create_model
from typing_extensions import TypedDict

from agentloop import Agent, ConfigError, tool
from agentloop.core.model import Prefix, ToolSpec
from agentloop.providers.schemas import compile_schemas
from agentloop.testing import WIRES, FakeVendor, ScriptedModel
from agentloop.testing.strict import anthropic_problems, openai_problems
from tests.output.kinds import Tree

TEXT, NULL = {"type": "string"}, {"type": "null"}
RULES = {"anthropic": anthropic_problems, "openai": openai_problems}


class Line(BaseModel):
    sku: Annotated[str, Field(max_length=8, description="As printed.")]
    count: Annotated[int, Field(ge=1)] = 1


class Order(BaseModel):
    zone: str
    first: Line = Field(description="The first line.")
    amount: Decimal


class Patch(TypedDict):
    nickname: NotRequired[str | None]


def compiled(kind, vendor):
    return compile_schemas(Agent(ScriptedModel(), output=kind, store="memory://").setup.prefix, vendor).output


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def tools_of(*schemas, vendor, output=None):
    specs = tuple(ToolSpec(f"tool{number}", "", schema) for number, schema in enumerate(schemas))
    return list(compile_schemas(Prefix("", specs, output), vendor).tools.values())


def test_what_anthropic_lacks_moves_into_descriptions_and_is_reported():
    sent = compiled(Order, "anthropic")

    assert sent.strict
    assert list(sent.schema["properties"]) == ["zone", "first", "amount"]
    assert sent.schema["$defs"]["Line"]["properties"] == {
        "sku": {"type": "string", "description": "As printed. (maxLength: 8)"},
        "count": {"type": "integer", "default": 1, "description": "(minimum: 1)"},
    }
    assert sent.local == ("first.sku: maxLength", "first.count: minimum")


def test_openai_gets_every_field_required_and_a_described_reference_wrapped():
    sent = compiled(Order, "openai")

    assert sent.schema["properties"]["first"] == {"anyOf": [{"$ref": "#/$defs/Line"}], "description": "The first line."}
    assert sent.schema["$defs"]["Line"]["required"] == ["sku", "count"]
    assert sent.schema["$defs"]["Line"]["properties"]["count"] == {
        "anyOf": [{"type": "integer", "minimum": 1}, NULL],
        "description": "(default: 1)",
    }
    assert sent.local == ("first.sku: maxLength",)


@pytest.mark.parametrize(
    ("kind", "anthropic", "openai"),
    [
        (list[Line], "", ""),
        (tuple[int, str], "", ""),
        (Tree, "Tree is recursive", ""),
        (Patch, "", "nickname can be null or be left out, and strict mode can't tell the two apart"),
        (dict[str, int], "value is an object with free keys", "value is an object with free keys"),
        (list[Any], "value[] can hold any value", "value[] can hold any value"),
        (Literal[tuple(range(1001))], "", "the schema has more than 1,000 enum values"),
    ],
)
def test_a_schema_that_can_not_be_strict_says_why(kind, anthropic, openai):
    assert (compiled(kind, "anthropic").why_not, compiled(kind, "openai").why_not) == (anthropic, openai)


@pytest.mark.parametrize(("levels", "strict"), [(10, True), (11, False)])
def test_openais_depth_limit_counts_through_references(levels, strict):
    kind = int
    for level in range(levels):
        kind = create_model(f"Level{level}", inner=(kind, ...))
    assert compiled(kind, "openai").strict is strict


@pytest.mark.parametrize(
    ("schema", "fitting", "limit"),
    [
        (holding(a=TEXT), 20, "20 strict tools"),
        (holding(**dict.fromkeys("abcde", TEXT)) | {"required": []}, 3, "24 optional parameters"),
        (holding(**{name: {"type": ["string", "null"]} for name in "abcd"}), 3, "16 unions"),
    ],
)
def test_anthropics_limits_are_summed_over_the_output_and_then_the_tools(schema, fitting, limit):
    tools = tools_of(*[schema] * 25, vendor="anthropic", output=schema)

    assert [each.strict for each in tools] == [True] * fitting + [False] * (25 - fitting)
    assert (tools[-1].why_not, tools[-1].schema) == (f"the request would have more than {limit}", schema)
    assert anthropic_problems(*(each.schema for each in tools[:fitting]), output=tools[0].schema) == []


def test_a_tool_that_is_too_large_leaves_room_for_later_ones():
    large = holding(**{f"p{number}": TEXT for number in range(25)}) | {"required": []}
    assert [each.strict for each in tools_of(large, holding(a=TEXT), vendor="anthropic")] == [False, True]


@pytest.mark.parametrize("vendor", RULES)
@pytest.mark.parametrize(
    ("member", "value"),
    [
        ({"type": ["string", "null"], "enum": ["a", None]}, None),
        ({"type": ["integer", "string"], "minimum": 3, "x-order": 1, "nullable": True}, "a"),
        ({"$ref": "#/properties/other"}, "a"),
        ({"allOf": [{"$ref": "#/definitions/a~1b"}], "description": "Words."}, 1),
        ({"oneOf": [TEXT, {"const": 4}]}, 4),
        ({"type": "string", "format": "regex", "pattern": "^(?!a).*$", "not": {"const": "b"}}, "c"),
        ({"type": "array", "items": [TEXT, {"type": "integer"}], "additionalItems": False}, ["a", 1]),
        ({"properties": {"a": TEXT}, "required": ["a"], "minProperties": 1}, {"a": "b"}),
    ],
)
def test_raw_schemas_in_older_styles_become_strict(vendor, member, value):
    schema = holding(it=member, other=TEXT) | {"definitions": {"a/b": {"type": "integer"}}, "$id": "tool"}
    (sent,) = tools_of(schema, vendor=vendor)

    assert sent.strict, sent.why_not
    assert RULES[vendor](sent.schema) == []
    Draft202012Validator(sent.schema).validate({"it": value, "other": ""})


@pytest.mark.parametrize("vendor", RULES)
@pytest.mark.parametrize(
    "member",
    [
        True,
        {"type": "object"},
        {"type": "object", "properties": {}},
        {"type": "object", "properties": {"a": TEXT}, "required": ["b"]},
        {"type": "object", "patternProperties": {"^a": TEXT}, "additionalProperties": False},
        {"allOf": [holding(a=TEXT), holding(b=TEXT)]},
        {"enum": [[1], [2]]},
        {"$ref": "other.json"},
    ],
)
def test_raw_schemas_that_strict_mode_would_narrow_go_as_they_are(vendor, member):
    (sent,) = tools_of(holding(it=member), vendor=vendor)
    assert (sent.strict, sent.schema) == (False, holding(it=member))


@pytest.mark.parametrize("wire", WIRES)
async def test_what_vendors_refuse_even_in_a_loose_schema_is_mended(wire):
    schema = {"type": "object", "properties": {"ids": {"type": "array"}}, "anyOf": [{"required": ["ids"]}]}
    find = tool(lambda **arguments: None, effect="read", name="find", schema=schema)
    with FakeVendor(["Hi"]) as vendor:
        await Agent(vendor.model(wire), tools=[find], store="memory://").run("Hi")

    sent = vendor.requests[0].body["tools"][0]
    sent = sent["functionDeclarations"][0] if wire == "gemini" else sent.get("function", sent)
    assert (sent.get("input_schema") or sent.get("parametersJsonSchema") or sent["parameters"]) == {
        "type": "object",
        "properties": {"ids": {"type": "array", "items": {}}},
        "description": '(anyOf: [{"required":["ids"]}])',
    }


@pytest.mark.parametrize("pattern", ["abc", r"^\w+$", "^(?i)a$", "^a{1,500}$"])
def test_a_pattern_that_a_grammar_would_read_otherwise_stays_local(pattern):
    assert compiled(Annotated[str, Field(pattern=pattern)], "openai").local == ("value: pattern",)


@pytest.mark.parametrize(("kind", "form"), [(AwareDatetime, "date-time"), (datetime, None), (time, None)])
def test_only_a_type_that_needs_an_offset_makes_the_model_write_one(kind, form):
    assert compiled(kind, "openai").schema["properties"]["value"].get("format") == form


def test_equal_schemas_are_compiled_once():
    first, again = (tools_of(holding(a=TEXT), vendor="openai")[0] for _ in range(2))
    assert first is again
    assert compiled(list[Line], "openai") is compiled(list[Line], "openai")


def test_an_unknown_vendor_gets_a_suggestion():
    with pytest.raises(ConfigError, match="'anthropic'"):
        compile_schemas(Prefix(), "antropic")


async def test_an_example_that_anthropic_would_refuse_joins_the_description():
    def book(at: datetime):
        """Book."""

    tools = [
        tool(book, effect="read", examples=[{"at": datetime(2027, 1, 2)}]),
        tool(book, effect="read", name="lax", examples=[{"at": "2027-01-02 10:00"}]),
    ]
    with FakeVendor(["Hi"]) as vendor:
        await Agent(vendor.model("anthropic"), tools=tools, store="memory://").run("Hi")

    exact, lax = vendor.requests[0].body["tools"]
    assert exact["input_examples"] == [{"at": "2027-01-02T00:00:00"}]
    assert (lax["description"], "input_examples" in lax) == (
        'Book.\nExample arguments: {"at":"2027-01-02 10:00"}',
        False,
    )
