"""An approver's edit of a list, for a tool that changes only the fields that it is given."""

import pytest
from pydantic import BaseModel

from agentloop import InvalidInput, tool
from agentloop.testing import call
from tests.writes.bank import desk

A, B = {"card": "A", "days": 7}, {"card": "B", "days": 9, "limit": 50}
C = {"card": "C", "days": 3, "limit": None}


class Patch(BaseModel):
    card: str
    days: int
    limit: int | None = None


async def edit(change):
    def patch(rows: list[Patch]) -> None:
        ran.extend(row.model_dump(exclude_unset=True) for row in rows)

    ran, agent = [], desk([call("patch", rows=[A, B]), "Done."], tool(patch, effect="write", approval=True))
    (approval,) = (await agent.run("Patch", conversation="c")).approvals
    await agent.approve("c", approval.id, arguments={"rows": change(*approval.arguments["rows"])}, by="ops")
    return ran


@pytest.mark.parametrize(
    ("change", "ran"),
    [
        (lambda a, b: [a | {"days": 2}, b | {"days": 4}], [A | {"days": 2}, B | {"days": 4}]),
        (lambda a, b: [b | {"limit": None}, a], [B | {"limit": None}, A]),
        (lambda a, b: [a | {"days": 9}, b], [A | {"days": 9}, B]),
        (lambda a, b: [b, a | {"days": 9}], [B, A | {"days": 9}]),
        (lambda a, b: [a, b, C], [A, B, C]),
        (lambda a, b: [b | {"limit": None}], [B | {"limit": None}]),
    ],
)
async def test_a_row_sets_what_was_changed_in_it_wherever_it_is_put(change, ran):
    assert await edit(change) == ran


@pytest.mark.parametrize("change", [lambda a, b: [b | {"limit": None}, C], lambda a, b: [a | {"days": 9}]])
async def test_a_row_that_could_be_either_is_refused(change):
    with pytest.raises(InvalidInput, match="not clear which row"):
        await edit(change)
