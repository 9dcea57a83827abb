"""From the model's text to a checked value, a repair, or a named failure."""

import dataclasses
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from agentloop import Agent, ConfigError, HandOff, InvalidInput, ToolError, tool
from agentloop.testing import ScriptedModel, raw_call, reply

GOOD = '{"kind": "refund", "amount": "1.10"}'


class Claim(BaseModel):
    kind: Literal["refund", "repair"]
    amount: Annotated[Decimal, Field(gt=0)]
    count: int = 1
    note: str | None = None
    limit: int | None = 5


class Login(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    password: SecretStr
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Cat(BaseModel):
    lives: int = 9


class Dog(BaseModel):
    tricks: int = 0


def agent_of(kind, *script, **options):
    return Agent(ScriptedModel(script), output=kind, store="memory://", **options)


def ask_a_person(ctx, value):
    raise HandOff("Please confirm.")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Claim, '{"kind": "REFUND", "amount": 1.1, "count": 2.0}', Claim(kind="refund", amount="1.1", count=2)),
        (Claim, f"```json\n{GOOD}\n```\n", Claim(kind="refund", amount="1.1")),
        (Claim, GOOD[:-1] + ', "count": null, "limit": null}', Claim(kind="refund", amount="1.1", limit=None)),
        (Cat | Dog, '{"value": {"tricks": null}}', Dog()),
        (list[str], '```\n{"value": ["```"]}\n```', ["```"]),
        (list[int], "[1, 2]", [1, 2]),
        (dict[str, int], '{"value": {"value": 1}}', {"value": 1}),
        (int | None, '{"value": null}', None),
    ],
)
async def test_harmless_departures_cost_no_repair(kind, text, value):
    outcome = await agent_of(kind, text).run("Go")
    assert (outcome.output, outcome.usage.steps) == (value, 1)


async def test_a_forced_null_does_not_count_as_a_field_that_was_set():
    outcome = await agent_of(Claim, GOOD[:-1] + ', "count": null, "note": null}').run("Go")
    assert outcome.output.model_fields_set == {"kind", "amount"}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (GOOD[:-1], "not valid JSON"),
        (f"I can't tell. An answer would look like this:\n```json\n{GOOD}\n```", "not valid JSON"),
        ("[" * 5000, "not valid JSON"),
        ('{"kind": "refund", "amount": NaN}', "not valid JSON"),
        ('{"kind": "refund", "amount": 1e999}', "amount: is too large"),
        ('{"kind": "refund", "amount": 12345678901234567.89}', "must be written as a string"),
        ('{"kind": "refund", "amount": "-1"}', "amount: must be greater than 0"),
        ('{"kind": "return", "amount": "1"}', 'kind: must be one of ["refund","repair"]'),
        ('{"kind": "refund", "amount": "1", "count": true}', "count: must be of type integer"),
        ('{"kind": "refund", "amount": "1", "cuont": 2}', "cuont: is not in the schema. Did you mean 'count'"),
        ('{"kind": null, "amount": "1"}', "kind: must be one of"),
    ],
    ids=lambda text: text[-30:],
)
async def test_the_exact_fault_goes_back(text, fault):
    agent = agent_of(Claim, text, GOOD)
    assert (await agent.run("Go")).output.amount == Decimal("1.10")
    assert fault in agent.setup.routes[0].model.requests[1].texts[-1]


async def test_two_repairs_are_the_most():
    outcome = await agent_of(Claim, "{}", "{}", "{}").run("Go")
    assert (outcome.reason, outcome.usage.steps) == ("invalid_output", 3)
    assert "kind: is required" in outcome.message


@pytest.mark.parametrize(("stop", "reason"), [("refusal", "refusal"), ("context", "truncated")])
async def test_valid_json_in_a_refused_or_cut_reply_is_no_answer(stop, reason):
    assert (await agent_of(Claim, *[reply(GOOD, stop=stop)] * 2).run("Go")).reason == reason


async def test_check_output_sees_only_valid_values_and_can_ask_for_a_repair():
    seen = []

    def no_refunds(ctx, claim):
        seen.append(claim.kind)
        if claim.kind == "refund":
            raise ToolError("Refunds have ended.")

    agent = agent_of(Claim, "{}", GOOD, GOOD.replace("refund", "repair"), check_output=no_refunds)

    assert (await agent.run("Go")).output.kind == "repair"
    assert seen == ["refund", "repair"]
    assert "Refunds have ended." in agent.setup.routes[0].model.requests[2].texts[-1]


async def test_a_check_that_changes_the_value_does_not_change_the_answer():
    agent = agent_of(Claim, GOOD, check_output=lambda ctx, claim: setattr(claim, "count", 7))
    assert (await agent.run("Go")).output.count == 1


async def test_a_validator_runs_once_for_an_answer():
    runs = []

    class Counted(BaseModel):
        name: Annotated[str, AfterValidator(lambda name: runs.append(name) or name.upper())]
        tags: list[str] = Field(default_factory=list)

    assert (await agent_of(Counted, '{"name": "a"}').run("Go")).output.name == "A"
    assert runs == ["a"]


async def test_made_ids_secrets_and_conversions_read_back_the_same():
    agent = agent_of(Login, '{"password": "hunter2", "cents": 3}')
    outcome = await agent.run("Go")

    assert (outcome.output.password.get_secret_value(), outcome.output.cents) == ("hunter2", 300)
    assert (await agent.status(outcome.conversation)).output == outcome.output


async def test_a_person_confirms_a_draft_as_it_is():
    agent = agent_of(Login, '{"password": "hunter2", "cents": 3}', check_output=ask_a_person)
    handoff = await agent.run("Go", conversation="c")

    done = await agent.resolve("c", output=handoff.draft, by="ops")

    assert (handoff.reason, done.output) == ("requested", handoff.draft)
    assert (await agent.status("c")).output.cents == 300


@pytest.mark.parametrize(
    "given",
    [Claim(kind="repair", amount=2), {"kind": "repair", "amount": "2"}, {"kind": "repair", "amount": Decimal(2)}],
)
async def test_a_person_corrects_a_draft(given):
    agent = agent_of(Claim, GOOD, check_output=ask_a_person)
    await agent.run("Go", conversation="c")
    assert (await agent.resolve("c", output=given, by="ops")).output == Claim(kind="repair", amount=2)


@pytest.mark.parametrize(
    ("kind", "draft", "given", "fault"),
    [
        (Claim, GOOD, {"kind": "repair", "amount": "2", "cuont": 3}, "cuont: is not in the schema"),
        (Claim, GOOD, Claim.model_construct(kind="repair", amount=Decimal(-1)), "amount: must be greater"),
        (Claim, GOOD, object(), "valid dictionary or instance of Claim"),
        (Login, '{"password": "a", "cents": 3}', Login(password="b", cents=4), "Pass plain data"),
    ],
)
async def test_a_persons_invalid_output_leaves_the_handoff_open(kind, draft, given, fault):
    agent = agent_of(kind, draft, check_output=ask_a_person)
    handoff = await agent.run("Go", conversation="c")

    with pytest.raises(InvalidInput, match=fault):
        await agent.resolve("c", output=given, by="ops")
    assert (await agent.status("c")).draft == handoff.draft


async def test_a_raw_schema_is_enforced_in_full_and_loses_its_forced_nulls():
    properties = {"id": {"type": "integer", "minimum": 1}, "sort": {"enum": ["up"]}, "extra": {"type": "object"}}
    echo = tool(lambda **given: given, effect="read", name="echo", schema={"type": "object", "properties": properties})
    calls = ['{"id": 0}', '{"id": 1, "sort": null, "extra": {"a": null}}', '{"sort": "UP"}', '{"other": 1}']
    agent = agent_of(str, [raw_call("echo", each) for each in calls], "Done", tools=[echo])

    await agent.run("Go")

    results = [result.get("data", "error") for result in agent.setup.routes[0].model.requests[1].results]
    assert results == ["error", {"id": 1, "extra": {"a": None}}, {"sort": "up"}, "error"]


class Socket:
    pass


class Link(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    name: str
    socket: Socket


class Network(BaseModel):
    parent: "Network | None"
    links: list[Link]


@dataclasses.dataclass
class Job:
    name: str
    then: Callable[[], None]


@pytest.mark.parametrize(
    ("kind", "field"), [(Network, "links.socket"), (list[Job], "then"), (dict[str, Link], "socket")]
)
def test_a_type_with_no_schema_names_the_field(kind, field):
    def take(size: int, thing: kind): ...

    with pytest.raises(ConfigError, match=f"The output type has no JSON Schema because of '{field}'"):
        agent_of(kind)
    with pytest.raises(ConfigError, match=f"Tool 'take' has no JSON Schema because of 'thing.{field}'"):
        agent_of(str, tools=[tool(take, effect="read")])


@pytest.mark.parametrize("kind", [Socket, 5, "Claim", {"type": "object"}, Claim(kind="repair", amount=2)])
def test_an_output_that_is_no_readable_type_is_refused(kind):
    with pytest.raises(ConfigError, match="output"):
        agent_of(kind)
