"""An approver's edit runs only with the values that the approver passed."""

import copy
import uuid
from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from agentloop import Absent, InvalidInput, Policy, ToolRules, tool
from agentloop.testing import call
from tests.writes.bank import Bank, desk, payer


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


@pytest.mark.parametrize("edited", [0, 1])
async def test_an_edit_that_equals_another_call_of_the_reply_drops_neither(edited):
    paid = []
    amounts = [9000, 5000] if edited == 0 else [5000, 9000]
    agent = desk([[call("pay", amount=a) for a in amounts], "Done."], payer(paid, approval=True))
    asked = (await agent.run("Pay both", conversation="c")).approvals
    await agent.approve("c", asked[1 - edited].id, by="ops")
    out = await agent.approve("c", asked[edited].id, by="ops", arguments={"amount": 5000})
    assert paid == [5000, 5000] or getattr(out, "approvals", None), (paid, type(out), [c.status for c in out.calls])


async def test_a_fee_that_has_been_waived_is_not_paid():
    paid, fees = [], {"wire": 300}

    @tool(effect="write", approval=True)
    def pay(cents: Annotated[int, AfterValidator(lambda c: c + fees["wire"])]) -> str:
        """Pay."""
        paid.append(cents)
        return "ok"

    agent = desk([call("pay", cents=10_000), "Done."], pay)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    assert asked.arguments == {"cents": 10_300}
    fees["wire"] = 0
    await agent.approve("c", asked.id, by="ops", arguments={"cents": 10_000})
    assert paid in ([], [10_000])


async def test_a_cap_that_has_been_raised_does_not_hold():
    paid, cap = [], [4000]

    @tool(effect="write", approval=True)
    def pay(cents: Annotated[int, AfterValidator(lambda c: min(c, cap[0]))]) -> str:
        """Pay."""
        paid.append(cents)
        return "ok"

    agent = desk([call("pay", cents=10_000), "Done."], pay)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    cap[0] = 20_000
    await agent.approve("c", asked.id, by="ops", arguments={"cents": 10_000})
    assert paid in ([], [10_000])


class Payee(BaseModel):
    name: str
    iban: SecretStr


@pytest.mark.parametrize("payee", [Payee(name="ann", iban="DE22"), {"name": "ann", "iban": SecretStr("DE22")}])
async def test_a_secret_in_an_edit_is_not_masked(payee):
    paid = []

    @tool(effect="write", approval=True)
    def pay(payee: Payee, cents: int) -> str:
        """Pay."""
        paid.append(payee.iban.get_secret_value())
        return "ok"

    agent = desk([call("pay", payee={"name": "ann", "iban": "DE11"}, cents=5), "Done."], pay)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    with suppress(InvalidInput):
        await agent.approve("c", asked.id, by="ops", arguments={"payee": payee, "cents": 5})
    assert paid in ([], ["DE22"])


class Transfer(BaseModel):
    cents: int
    fee: int = Field(300, exclude=True)


async def test_an_excluded_field_in_an_edit_is_not_lost():
    paid = []

    @tool(effect="write", approval=True)
    def pay(transfer: Transfer) -> str:
        """Pay."""
        paid.append((transfer.cents, transfer.fee))
        return "ok"

    agent = desk([call("pay", transfer={"cents": 9000}), "Done."], pay)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    with suppress(InvalidInput):
        await agent.approve("c", asked.id, by="ops", arguments={"transfer": Transfer(cents=5000, fee=0)})
    assert paid in ([], [(5000, 0)])


def splitter(paid, validator):
    @tool(effect="write", approval=True)
    def split(shares: Annotated[dict[str, int], AfterValidator(validator)]) -> str:
        """Pay out."""
        paid.append(shares)
        return "ok"

    return split


def over_minimum(shares):
    return {k: v for k, v in shares.items() if v >= 1000}


async def test_a_dropped_entry_is_not_shown():
    paid = []
    agent = desk([call("split", shares={"ann": 9000, "bob": 500}), "Done."], splitter(paid, over_minimum))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.approve("c", asked.id, by="ops")
    assert paid == [asked.arguments["shares"]]


async def test_an_edit_does_not_run_without_an_entry_that_a_validator_drops():
    paid = []
    agent = desk([call("split", shares={"ann": 9000, "bob": 2000}), "Done."], splitter(paid, over_minimum))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.approve("c", asked.id, by="ops", arguments={"shares": {"ann": 9000, "bob": 500}})
    assert paid in ([], [{"ann": 9000, "bob": 500}])


async def test_a_renamed_entry_is_shown_once():
    paid = []
    agent = desk(
        [call("split", shares={"Ann": 9000}), "Done."], splitter(paid, lambda s: {k.lower(): v for k, v in s.items()})
    )
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    assert asked.arguments == {"shares": {"ann": 9000}}


async def test_a_repeat_that_is_edited_into_another_earlier_write_is_asked_about_again():
    paid = []
    agent = desk([*(call("pay", amount=each) for each in (100, 200, 100, 100)), "Done."], payer(paid))
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    assert asked.repeats
    await agent.approve("c", asked.id, by="ops", arguments={"amount": 200})
    assert paid == [100, 200]


async def test_zero_can_be_edited_to_false():
    ran = []

    @tool(effect="write", approval=True)
    def setting(value: int | bool) -> str:
        """Set."""
        ran.append(value)
        return "ok"

    agent = desk([call("setting", value=0), "Done."], setting)
    (asked,) = (await agent.run("Go", conversation="c")).approvals
    await agent.approve("c", asked.id, by="ops", arguments={"value": False})
    assert list(map(repr, ran)) == ["False"]


async def test_a_secret_in_a_mapping_is_shown_as_it_was_written():
    @tool(effect="write", approval=True)
    def store(ibans: dict[str, SecretStr]) -> str:
        """Store."""
        return "ok"

    (asked,) = (await desk([call("store", ibans={"ann": "DE11"})], store).run("Go")).approvals
    assert asked.arguments == {"ibans": {"ann": "DE11"}}


class Card(BaseModel):
    limit: int | None = None
    frozen: bool = False
    name: str | None = None
    reference: str = Field(default_factory=lambda: uuid.uuid4().hex)


@pytest.mark.parametrize(
    ("sent", "edit", "runs"),
    [
        ({"limit": 5, "name": "a"}, lambda shown: shown | {"limit": None}, {"limit": None, "name": "a"}),
        ({"limit": 5, "name": None}, lambda shown: shown | {"limit": 6}, {"limit": 6}),
        ({"limit": 5}, lambda shown: {"limit": 5, "frozen": False}, {"limit": 5, "frozen": False}),
        ({"limit": 5}, lambda shown: {"name": None, "reference": shown["reference"]}, {"name": None}),
    ],
)
async def test_an_edit_sets_the_defaults_that_it_spells_out_on_every_try(sent, edit, runs):
    tries = []

    @tool(effect="write", approval=True, idempotent=True)
    def update(card: Card) -> None:
        tries.append(card.model_dump(exclude_unset=True))
        if len(tries) == 1:
            raise ConnectionError

    agent = desk([call("update", card=sent), "Done."], update)
    (asked,) = (await agent.run("Go", conversation="c")).approvals
    for _ in range(2):  # a double click
        await agent.approve("c", asked.id, by="ops", arguments={"card": edit(asked.arguments["card"])})
    assert tries == [runs, runs]


@pytest.mark.parametrize("judge", ["reconcile", "settle"])
async def test_the_model_is_told_of_an_edit_to_a_write_that_was_absent(judge):
    bank = Bank(call("pay", amount=9), "Sorry.", troubles=[ConnectionError()])
    agent = bank.agent(approval=True, reconcile=lambda: Absent() if judge == "reconcile" else None)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals
    await agent.approve("c", asked.id, by="ops", arguments={"amount": 4})
    if judge == "settle":
        await agent.settle("c", asked.call_id, happened=False, by="ops")
        await agent.resume("c", by="ops")
    assert 'changed the arguments to {"amount":4}' in bank.heard


async def test_an_edit_of_a_later_call_leaves_nobody_asked_about_its_old_arguments():
    paid, policy = [], Policy(tools={"pay": ToolRules(approval="staff")})
    script = [[call("pay", amount=1), call("pay", amount=2)], "Done."]
    agent = desk(script, payer(paid, approval="owner"), policy=policy)
    *_, staff = (await agent.run("Pay", conversation="c", owner="ann")).approvals
    first = (await agent.approve("c", staff.id, by="ops", arguments={"amount": 7})).approvals
    assert [each.arguments for each in first] == [{"amount": 1}] * 2
    await agent.approve("c", first[0].id, owner="ann")
    (again,) = (await agent.approve("c", first[1].id, by="ops")).approvals
    assert (again.approver, again.arguments, paid) == ("owner", {"amount": 7}, [1])
    outcome = await agent.deny("c", again.id, owner="ann")
    assert 'changed the arguments to {"amount":7}' in outcome.calls[1].result["hint"]
