"""Schemas as servers write them: each checks calls rightly, or is refused by name at set-up."""

import json
import re
from copy import deepcopy

import pytest
from jsonschema import Draft202012Validator

from agentloop import Agent, ConfigError, tool
from agentloop.core.model import Prefix
from agentloop.providers.schemas import SUBSETS, compile_schemas
from agentloop.testing import FakeVendor, call
from agentloop.toolkit.shapes import Invalid

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
PAIR = {"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}
DRAFTS = [None, "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"]


def echo(schema):
    return tool(lambda **given: given, effect="read", name="echo", schema=schema).validated()


def holding(member, **more):
    return {"type": "object", "properties": {"it": member, "pair": PAIR}, "required": ["it"]} | more


@pytest.mark.parametrize("draft", [*DRAFTS, "https://json-schema.org/draft/2020-12/schema"])
@pytest.mark.parametrize(
    ("member", "good", "bad"),
    [
        (TEXT | {"nullable": True}, None, 1.5),
        (TEXT | {"nullable": False}, "a", None),
        (TEXT | {"enum": ["a"], "nullable": True}, None, "b"),
        ({"$ref": "#/definitions/text", "nullable": True}, None, []),
        (TEXT | {"pattern": r"^\p{L}+$"}, "Åsa", "Åsa1"),
        (TEXT | {"pattern": r"^(?<year>\d{4})\z"}, "2027", "20277"),
        (TEXT | {"pattern": "^[[:alpha:]]+$"}, "xyz", "a]"),
        (TEXT | {"pattern": "^(?!a)"}, "b", "a"),
        (NUMBER | {"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        (NUMBER | {"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        (NUMBER | {"multipleOf": 0.01}, 19.99, 19.995),
        (PAIR, ["a", 1], ["a", 1, 2]),
        ({"$ref": "#/properties/pair/items/1"}, 1, "a"),
        ({"$ref": "#/components/count"}, 1, 0),
        (TEXT | {"$id": "#/properties/it", "description": None}, "a", []),
        ({"type": "object", "properties": {"id": TEXT | {"required": True}}}, {"id": "a"}, {}),
        ({"type": "object", "properties": [], "required": None}, {}, 1),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"properties": {"nullable": TEXT, "items": {"const": {"id": None}}}}, {"items": {"id": None}}, {"items": {}}),
    ],
)
def test_any_dialect_becomes_todays_and_keeps_its_meaning(draft, member, good, bad):
    count = NUMBER | {"minimum": 0, "exclusiveMinimum": True}
    given = holding(member, definitions={"text": TEXT}, components={"count": count}) | {"$schema": draft}
    untouched = deepcopy(given)
    made = echo(given)

    assert made.signature.shape.parse(json.dumps({"it": good})) == {"it": good} and given == untouched
    with pytest.raises(Invalid):
        made.signature.shape.parse(json.dumps({"it": bad}))
    assert Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(made.spec.schema)
    for vendor in SUBSETS:
        sent = compile_schemas(Prefix("", (made.spec,)), vendor).tools["echo"].schema
        assert "draft-0" not in json.dumps(sent)
        assert "[[:" in json.dumps(sent) or Draft202012Validator.check_schema(sent) is None


def test_a_reference_at_the_root_or_to_an_anchor_is_followed():
    arguments = {"type": "object", "properties": {"it": {"$ref": "#count"}}}
    schema = {"$ref": "#/$defs/arguments", "$defs": {"arguments": arguments, "it": NUMBER | {"$anchor": "count"}}}
    assert echo(schema).signature.shape.parse('{"it": "12"}') == {"it": 12}


def test_a_list_of_types_directs_the_decoding():
    members = {"a": {"type": ["integer", "null"]}, "b": {"type": ["integer", "string"]}}
    members["c"] = {"type": ["string", "null"], "format": "date"}
    shape = echo({"type": "object", "properties": members}).signature.shape
    assert shape.parse('{"a": "1", "b": "1", "c": "null"}') == {"a": 1, "b": "1", "c": None}


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ({"type": "text"}, r"properties\.it\.type"),
        (TEXT | {"pattern": "("}, "the pattern"),
        ({"patternProperties": {r"\p{L}": TEXT}}, "the pattern"),
        ({"$ref": "#/$defs/gone"}, "not in it"),
        ({"$ref": "other.json"}, "not in it"),
        ({"$ref": "#/properties/it"}, "refers to itself"),
        ({"properties": 5}, "wrong type"),
    ],
)
def test_a_schema_that_can_not_work_is_refused_by_name(member, words):
    with pytest.raises(ConfigError, match=f"Tool 'echo'.*{words}"):
        echo(holding(member))


def test_respelling_a_schema_leaves_the_fingerprint_that_open_approvals_hold():
    assert echo(holding(TEXT) | {"$schema": DRAFTS[2]}).fingerprint == "22ce7270b264f437bbf566495cfa22b9"


@pytest.mark.parametrize("others", [False, True], ids=["strict", "loose"])
async def test_keys_that_anthropic_refuses_are_renamed_both_ways(others):
    keys = ["$filter", "@filter", "filter", "page[size]", "城市", "x" * 70]
    schema = {"type": "object", "properties": dict.fromkeys(keys, TEXT), "required": keys}
    made = echo(schema | {"additionalProperties": others})
    prefix = Prefix("", (made.spec,))
    names = compile_schemas(prefix, "anthropic").tools["echo"].schema["required"]

    with FakeVendor([call("echo", **dict(zip(names, keys, strict=True))), "Done."]) as vendor:
        outcome = await Agent(vendor.model("anthropic"), tools=[made], store="memory://").run("Go")

    assert list(vendor.requests[0].body["tools"][0]["input_schema"]["properties"]) == names
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in names) and "filter" in names
    assert outcome.calls[0].result["data"] == {key: key for key in keys}
    assert compile_schemas(prefix, "openai").tools["echo"].schema["required"] == keys
