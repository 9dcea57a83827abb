"""Tools as people already have them."""

from functools import partial, update_wrapper
from typing import Annotated, Literal

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from typing_extensions import Doc

from agentloop import ConfigError, tool
from agentloop.testing import call
from tests.loop.kit import scripted

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ABOUT = {"name": "weather", "description": "Today's."}


def forecast(key: str, city: str) -> str:
    """Give a forecast."""
    return f"{key} {city}"


class Lookup:
    """A client of the order service."""

    async def __call__(self, city: "Literal['Oslo']") -> str:
        """Find a shop.

        Args:
            city: Its town.
        """
        return f"k {city}"


class Terse:
    """Find a shop."""

    def __call__(self, city: str) -> str:
        return f"k {city}"


async def result_of(made, **arguments):
    with scripted(call(made.name, **arguments), "Done.", tools=[made]) as (agent, _):
        return (await agent.run("Go")).calls[0].result


def test_text_in_annotated_describes_the_argument():
    def quote(
        a: Annotated[int, "In cents.", Field(gt=0)],
        b: Annotated[int, Doc("In days.")] | None,
        c: Annotated[int, "In kg."],
        d: Annotated[int, "A note.", Field(description="Its own.")],
        e: Literal["word"],
    ):
        """Quote.

        Args:
            c: The weight.
        """

    described = [each.get("description") for each in tool(quote, effect="read").spec.schema["properties"].values()]
    assert described == ["In cents.", "In days.", "The weight. In kg.", "Its own.", None]


@pytest.mark.parametrize(
    ("function", "name", "description"),
    [
        (Lookup(), "Lookup", "Find a shop."),
        (Terse(), "Terse", "Find a shop."),
        (partial(Lookup()), "Lookup", "Find a shop."),
        (partial(forecast, key="k"), "forecast", "Give a forecast."),
        (update_wrapper(partial(forecast, "k"), forecast), "forecast", "Give a forecast."),
    ],
)
async def test_an_object_or_a_partial_is_a_tool(function, name, description):
    made = tool(function, effect="read")

    assert (made.name, made.spec.description, list(made.spec.schema["properties"])) == (name, description, ["city"])
    assert (await result_of(made, city="Oslo"))["data"] == "k Oslo"


async def test_a_model_can_not_replace_what_a_partial_has_bound():
    made = tool(partial(lambda **given: given, key="k"), effect="read", name="echo", schema={"type": "object"})
    assert (await result_of(made, key="mine", city="Oslo"))["data"] == {"key": "k", "city": "Oslo"}


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": ABOUT | {"parameters": SCHEMA, "strict": True}},
        {"type": "function", "parameters": SCHEMA} | ABOUT,
        {"input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}} | ABOUT,
    ],
    ids=["chat", "responses", "anthropic"],
)
async def test_a_vendors_definition_gives_the_name_description_and_schema(definition):
    made = tool(lambda city: city.upper(), effect="read", schema=definition)

    assert (made.name, made.spec.description, made.spec.schema) == ("weather", "Today's.", SCHEMA)
    assert (await result_of(made, city="Oslo"))["data"] == "OSLO"
    assert (await result_of(made, town="Oslo"))["status"] == "error"
    assert tool(made.function, effect="read", schema=definition, name="other").name == "other"


async def test_a_definition_may_have_no_parameters():
    made = tool(lambda: "Monday", effect="read", schema={"type": "function", "function": {"name": "today"}})
    assert (await result_of(made))["data"] == "Monday"


class Stream:
    def __call__(self):
        yield 1


@pytest.mark.parametrize(
    ("function", "schema", "words"),
    [
        (forecast, {"type": "web_search_20250305", "name": "web_search"}, "has no JSON Schema"),
        (forecast, ABOUT | {"parameters": SCHEMA}, "takes 'key'"),
        (forecast, [ABOUT], "not a list"),
        (Stream(), None, "is a generator"),
    ],
)
def test_what_could_never_run_is_refused(function, schema, words):
    with pytest.raises(ConfigError, match=words):
        tool(function, effect="read", schema=schema).validated()


FIRST = Field(validation_alias=AliasPath("amounts", 0))


class Line(BaseModel):
    cents: Annotated[int, FIRST] = 0


class NamedLine(Line, validate_by_name=True):
    pass


class NamedOrder(BaseModel, validate_by_name=True):
    line: Line


def paying(kind):
    def pay(amount: kind) -> str:
        return repr(amount)

    return tool(pay, effect="read")


@pytest.mark.parametrize(
    "kind", [Annotated[int, FIRST], Annotated[int, Field(validation_alias=AliasPath("cents"))], list[Line], NamedOrder]
)
def test_a_field_that_only_an_alias_path_can_set_is_refused(kind):
    with pytest.raises(ConfigError, match="AliasPath"):
        paying(kind).validated()


def test_an_output_with_such_a_field_is_refused():
    with pytest.raises(ConfigError, match="AliasPath"), scripted(output=Line):
        pass


@pytest.mark.parametrize(
    ("kind", "arguments", "value"),
    [
        (Annotated[int, Field(validation_alias=AliasChoices(AliasPath("amounts", 0), "cents"))], '{"cents":5}', 5),
        (NamedLine, '{"amount":{"cents":5}}', NamedLine(cents=5)),
    ],
)
def test_an_alias_path_beside_a_plain_name_is_taken(kind, arguments, value):
    assert paying(kind).signature.shape.parse(arguments) == {"amount": value}
