"""A person resolves a typed draft from what they were shown of it. What they did not touch keeps its value."""

from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field
from pydantic.json_schema import SkipJsonSchema

from agentloop import Agent, HandOff, InvalidInput
from agentloop.testing import ScriptedModel


class Line(BaseModel):
    id: SkipJsonSchema[UUID] = Field(default_factory=uuid4)
    cents: int = Field(gt=0)
    code: SecretStr


class Bill(BaseModel):
    id: SkipJsonSchema[UUID] = Field(default_factory=uuid4)
    pin: SecretStr
    lines: list[Line]

    @computed_field
    def total(self) -> int:
        return sum(line.cents for line in self.lines)


@pytest.fixture
async def held():
    def hold(ctx, bill):
        raise HandOff("Check it.")

    model = ScriptedModel(['{"pin": "1234", "lines": [{"cents": 5, "code": "a"}, {"cents": 7, "code": "b"}]}'])
    agent = Agent(model, output=Bill, check_output=hold, store="memory://")
    draft = (await agent.run("Read it", conversation="c")).draft
    return agent, draft, draft.model_dump(mode="json")


@pytest.mark.parametrize("left_out", [(), ("id", "total")])
async def test_untouched_fields_keep_their_values(held, left_out):
    agent, draft, shown = held
    shown["lines"][1]["cents"] = draft.lines[1].cents = 9
    output = {key: member for key, member in shown.items() if key not in left_out}
    assert (await agent.resolve("c", output=output, by="ops")).output == draft


async def test_rows_are_known_when_others_are_removed(held):
    agent, draft, shown = held
    shown["lines"] = [shown["lines"][1]]
    assert (await agent.resolve("c", output=shown, by="ops")).output.lines == draft.lines[1:]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda shown: shown["lines"].append({"cents": 1, "code": shown["pin"]}), "in place of the stars"),
        (lambda shown: shown["lines"][0].update(cents=0), "lines.0.cents: must be greater than 0"),
        (lambda shown: shown.update(total=1), "total: is not in the schema"),
    ],
)
async def test_a_faulty_revision_is_refused_in_plain_words(held, change, words):
    agent, _, shown = held
    change(shown)
    with pytest.raises(InvalidInput, match=words):
        await agent.resolve("c", output=shown, by="ops")
