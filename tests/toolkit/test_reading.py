"""Arguments and answers as models really write them: one meaning is taken, and two are sent back."""

import json
from datetime import date
from decimal import Decimal
from random import Random
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field

from agentloop import tool
from agentloop.testing import raw_call
from agentloop.toolkit.shapes import Invalid, read_json
from tests.loop.kit import ledger, scripted, statuses
from tests.output.kinds import kind


class Place(BaseModel):
    city: str
    floor: int = 0


def shape_of(annotation, default=...):
    def take(it=default): ...

    take.__annotations__["it"] = annotation
    return tool(take, effect="read").signature.shape


@pytest.mark.parametrize(
    ("annotation", "written", "meant"),
    [
        (int, '"12"', 12),
        (int, '" -12.00 "', -12),
        (int, '"123456789012345678901234567890"', 123456789012345678901234567890),
        (int, r'"\"12\""', 12),
        (float, '"1.25"', 1.25),
        (float, "3.14159265358979323846", 3.141592653589793),
        (bool, '"false"', False),
        (bool, '"True"', True),
        (int | None, '"null"', None),
        (int | None, '"None"', None),
        (date | None, '"null"', None),
        (Decimal | None, '"null"', None),
        (Literal["a"] | None, '"null"', None),
        (Annotated[str, Field(pattern="^A-")] | None, '"null"', None),
        (Annotated[str, Field(min_length=8)] | None, '"null"', None),
        (Literal[1, 2], '"2"', 2),
        (Literal["1", "2"], "2", "2"),
        (str, "4711", "4711"),
        (Annotated[str, Field(pattern=r"^\d+$")] | None, "4711", "4711"),
        (str, '"one\ntwo\tthree"', "one\ntwo\tthree"),
        (list[int], r'"[1, \"2\"]"', [1, 2]),
        (list[str], "\"['A-1', 'it\\\\'s']\"", ["A-1", "it's"]),
        (list[date] | date, r'"[\"2027-01-02\"]"', [date(2027, 1, 2)]),
        (list[int] | list[str], r'"[\"1\"]"', ["1"]),
        (list[Place], r'["{\"city\": \"Oslo\", \"floor\": \"3\"}"]', [Place(city="Oslo", floor=3)]),
        (Place, "{city: 'True, }', 'floor': None,}", Place(city="True, }")),
        (Place, '{"city": "Oslo", "floor": "null"}', Place(city="Oslo")),
        (Place, '{"city": "Oslo", "city": "Oslo"}', Place(city="Oslo")),
        # Where the schema takes the string, it is one.
        (str, '"[1]"', "[1]"),
        (str | None, '"null"', "null"),
        (int | str, '"12"', "12"),
        (list[str] | str, '"[]"', "[]"),
        (int | Decimal, '"12"', Decimal(12)),
        (Any, '"12"', "12"),
    ],
)
def test_what_has_one_meaning_is_taken(annotation, written, meant):
    got = shape_of(annotation).parse(f'{{"it": {written}}}')["it"]
    assert (got, type(got)) == (meant, type(meant))


NO_AMOUNTS = [
    "1,200",
    "1 200",
    "1_200",
    "12 kg",
    "$12",
    "12%",
    "012",
    "0x10",
    "",
    "NaN",
    "Infinity",
    "1e999",
    "١٢",
    "true",
]


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        *((annotation, json.dumps(text)) for annotation in (int, float | None) for text in NO_AMOUNTS),
        (int, '"1.000"'),
        (int, '"12.5"'),
        (int, '"null"'),
        (int, "1.0000000000000000001"),
        (int, "1e-400"),
        (int, '"[12]"'),
        (int, "1,200"),
        (int, '5, "it": 500'),
        (int, '1, "it": true'),
        (float, '"9007199254740993"'),
        (float, '"0.12345678901234567891"'),
        (Decimal, "0.10000000000000000001"),
        (Decimal, '"1,200"'),
        (Literal[1], "1.0000000000000000001"),
        (bool, '"1"'),
        (bool, '"yes"'),
        (str, "1.10"),
        (str, "true"),
        (str, '{"a": 1}'),
        (str, r'"C:\new\dir"'),
        (str, r'"\ud800"'),
        (str, "Oslo"),
        (date, "86400"),
        (list[str], '"A-1"'),
        (list[str], r'"[\"A-1\", \"B"'),
        (list[int], '"[1, 2"'),
        (list[int], "[1,,2]"),
        (list[int] | list[str], '[1, "2"]'),
        (Place, r'"{\"city\": \"Oslo\", \"city\": \"Lima\"}"'),
        (Place, r'"{\"city\": \"Oslo\", \"flor\": 1}"'),
        (Any, "[" * 5000 + "]" * 5000),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_could_mean_two_things_or_none_is_sent_back(annotation, written):
    with pytest.raises(Invalid):
        shape_of(annotation).parse(f'{{"it": {written}}}')


def test_a_word_that_only_looks_like_null_does_not_choose_the_default():
    with pytest.raises(Invalid, match="must be one of"):
        shape_of(Literal["small", "big"], "small").parse('{"it": "None"}')


@pytest.mark.parametrize("text", ["", " ", "null", '""', '"{}"', "[]", "```json\n{}\n```"])
def test_no_arguments_in_any_spelling(text):
    assert shape_of(int, 3).parse(text) == {"it": 3}
    with pytest.raises(Invalid):
        shape_of(int).parse(text)


def test_reading_runs_no_validator():
    assert shape_of(Annotated[int, AfterValidator(lambda _: 1 / 0)]).read('{"it": "12"}') == {"it": 12}


async def test_a_write_is_the_same_however_it_is_spelt_and_the_journal_keeps_what_was_sent():
    pay, paid = ledger()
    texts = [json.dumps('{"amount": "12"}'), '{"amount": 12}']
    with scripted(*(raw_call("pay", text) for text in texts), "Paid.", tools=[pay]) as (agent, _):
        outcome = await agent.run("Pay")

    assert (paid, statuses(outcome)) == ([12], ["ok", "repeated"])
    replies = [entry.reply for entry in await agent.history(outcome.conversation) if entry.kind == "replied"]
    assert [call.arguments for reply in replies for call in reply.calls] == texts


@pytest.mark.parametrize(
    ("output", "text", "meant"),
    [
        (Place, json.dumps('{"city": "Oslo", "floor": "3"}'), Place(city="Oslo", floor=3)),
        (list[int], '{"value": "[1, 2]"}', [1, 2]),
        (int, json.dumps('{"value": 3}'), 3),
    ],
)
async def test_an_answer_is_read_in_the_same_way_and_reads_back(output, text, meant):
    with scripted(text, output=output) as (agent, _):
        outcome = await agent.run("Go")
    assert outcome.output == (await agent.status(outcome.conversation)).output == meant


async def test_null_is_no_answer():
    class Notes(BaseModel):
        text: str = ""

    with scripted("null", '{"text": "a"}', output=Notes) as (agent, _):
        assert (await agent.run("Go")).output.text == "a"


def encoded(data, rng):
    """With some of its lists and objects inside strings."""
    if isinstance(data, dict):
        data = {key: encoded(member, rng) for key, member in data.items()}
    elif isinstance(data, list):
        data = [encoded(member, rng) for member in data]
    return json.dumps(data) if isinstance(data, dict | list) and data and rng.random() < 0.4 else data


def test_generated_values_survive_encoding_and_invalid_ones_still_never_arrive():
    for seed in range(100):
        rng = Random(seed)
        generated = kind(rng, depth=3)
        shape, sample = shape_of(generated.annotation), generated.good()
        text = json.dumps(encoded({"it": sample.sparse}, rng))

        assert shape.parse(text) == {"it": sample.value}, seed
        assert shape.read(json.dumps(shape.read(text))) == shape.read(json.dumps({"it": sample.sparse})), seed
        with pytest.raises(Invalid):
            shape.parse(json.dumps(encoded({"it": generated.bad()}, rng)))


TEXT = st.text("ab'\"\\{}[],: \nTrue1é", max_size=8)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
DATA = st.dictionaries(
    TEXT,
    st.recursive(LEAVES, lambda it: st.lists(it, max_size=3) | st.dictionaries(TEXT, it, max_size=3), max_leaves=6),
)
QUICK = settings(max_examples=40, deadline=None, database=None, derandomize=True)
AMOUNTS = [shape_of(each) for each in (int, float)]


@QUICK
@given(DATA, st.sampled_from([json.dumps, repr]))
def test_whole_data_reads_back_and_no_cut_of_it_is_ever_finished(data, spell):
    text = spell(data)
    assert json.dumps(read_json(text)) == json.dumps(data)
    for end in range(len(text)):
        with pytest.raises(Invalid):
            read_json(text[:end])


@QUICK
@given(st.from_regex(r"-?[0-9]{1,22}([.,_ ][0-9]{1,22})?(e-?[0-9])?", fullmatch=True), st.sampled_from(AMOUNTS))
def test_an_amount_in_a_string_arrives_exactly_or_not_at_all(text, shape):
    try:
        got = shape.parse(json.dumps({"it": text}))["it"]
    except Invalid:
        return
    assert Decimal(text) in (Decimal(repr(got)), Decimal(got))
