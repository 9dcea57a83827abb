"""An approver's edit runs only with the values that the approver passed."""

import copy
import uuid
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from agentloop import InvalidInput, tool
from agentloop.testing import call
from tests.writes.bank import desk


async def test_an_edit_back_to_the_models_figure_is_not_ignored():
    paid = []

    @tool(effect="write", approval=True)
    def pay(cents: Annotated[int, AfterValidator(lambda cents: cents + 300)]) -> str:
        """Pay, with the fee on top."""
        paid.append(cents)
        return "ok"

    agent = desk([call("pay", cents=10_000), "Done."], pay)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    assert asked.arguments == {"cents": 10_300}
    await agent.approve("c", asked.id, by="ops", arguments={"cents": 10_000})  # waives the fee
    assert paid in ([], [10_000])  # asked again, as for any other figure, or run as passed


def with_platform(shares):
    return {"platform": 500} | shares


@pytest.mark.parametrize("seller", [9000, 8000])
async def test_a_payee_that_the_approver_struck_out_is_not_paid(seller):
    paid = []

    @tool(effect="write", approval=True)
    def split(shares: Annotated[dict[str, int], AfterValidator(with_platform)]) -> str:
        """Pay out."""
        paid.append(shares)
        return "ok"

    agent = desk([call("split", shares={"seller": 9000}), "Done."], split)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    assert asked.arguments == {"shares": {"seller": 9000, "platform": 500}}
    await agent.approve("c", asked.id, by="ops", arguments={"shares": {"seller": seller}})
    assert paid in ([], [{"seller": seller}])


class Line(BaseModel):
    to: str
    cents: int
    reference: str = Field(default_factory=lambda: uuid.uuid4().hex)


@pytest.mark.parametrize("how", ["lower", "remove"])
async def test_an_edited_batch_is_still_guarded_against_a_repeat(how):
    paid = []

    @tool(effect="write", approval=lambda lines: sum(line.cents for line in lines) > 5000)
    def payout(lines: list[Line]) -> str:
        """Pay out."""
        paid.extend(line.to for line in lines)
        return "ok"

    ann, bob = {"to": "ann", "cents": 100}, {"to": "bob", "cents": 9000}
    again = [ann] if how == "remove" else [ann, bob | {"cents": 200}]
    agent = desk([call("payout", lines=[ann, bob]), call("payout", lines=again), "Done."], payout)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    edit = copy.deepcopy(dict(asked.arguments))
    if how == "remove":
        del edit["lines"][1]
    else:
        edit["lines"][1]["cents"] = 200
    await agent.approve("c", asked.id, by="ops", arguments=edit)
    assert paid.count("ann") == 1


class Patch(BaseModel):
    account: str
    iban: str | None = None
    limit: int | None = None


@pytest.mark.parametrize("how", ["lower", "remove"])
async def test_an_untouched_patch_in_an_edited_list_sets_only_what_it_did(how):
    sent = []

    @tool(effect="write", approval=True)
    def update(patches: list[Patch]) -> str:
        """Update."""
        sent.extend(each.model_dump(exclude_unset=True) for each in patches)
        return "ok"

    first = {"account": "a", "limit": 5}
    agent = desk([call("update", patches=[first, {"account": "b", "limit": 9}]), "Done."], update)
    (asked,) = (await agent.run("Go", conversation="c")).approvals
    edit = copy.deepcopy(dict(asked.arguments))
    if how == "remove":
        del edit["patches"][1]
    else:
        edit["patches"][1]["limit"] = 7
    await agent.approve("c", asked.id, by="ops", arguments=edit)
    assert sent[0] == first


async def test_an_edit_that_clears_a_fee_does_not_run_the_default():
    paid = []

    @tool(effect="write", approval=True)
    def pay(cents: int, fee: int = 300) -> str:
        """Pay."""
        paid.append((cents, fee))
        return "ok"

    agent = desk([call("pay", cents=1000, fee=50), "Done."], pay)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    with suppress(InvalidInput):
        await agent.approve("c", asked.id, by="ops", arguments={"cents": 1000, "fee": None})
    assert paid == []
