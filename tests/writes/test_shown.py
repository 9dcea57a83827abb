"""The values that an approver sees, or passes in an edit, are the values that run."""

import io
from dataclasses import dataclass
from operator import itemgetter
from typing import Annotated, Literal
from uuid import uuid4

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, RootModel, model_validator

from agentloop import ApprovalClosed, tool
from agentloop.stores import MemoryStore
from agentloop.testing import call
from tests.writes.bank import desk


async def approve(agent, waiting, **options):
    return await agent.approve("c", waiting.approvals[0].id, by="ops", **options)


async def test_edit_keeps_the_account_that_the_approver_passed():
    book, ran = {"bob": "IBAN-OLD"}, []

    class Transfer(BaseModel):
        payee: str
        cents: int
        iban: str | None = None

        @model_validator(mode="after")
        def look_up(self):
            self.iban = self.iban or book[self.payee]
            return self

    @tool(effect="write", approval=True)
    def pay(transfer: Transfer) -> str:
        ran.append(transfer.model_dump())
        return "ok"

    agent = desk([call("pay", transfer={"payee": "bob", "cents": 900}), "Done"], pay)
    waiting = await agent.run("Pay", conversation="c")
    edited = waiting.approvals[0].arguments["transfer"] | {"cents": 500}
    assert edited["iban"] == "IBAN-OLD"
    book["bob"] = "IBAN-NEW"
    await approve(agent, waiting, arguments={"transfer": edited})
    assert ran == [edited]


async def test_edit_keeps_a_derived_default_that_the_approver_passed():
    ran = []

    class Order(BaseModel):
        ship_to: str
        bill_to: str = Field(default_factory=lambda data: data["ship_to"])

    @tool(effect="write", approval=True)
    def place(order: Order) -> str:
        ran.append(order.model_dump())
        return "ok"

    agent = desk([call("place", order={"ship_to": "alice"}), "Done"], place)
    waiting = await agent.run("Order", conversation="c")
    edited = {"ship_to": "bob", "bill_to": "alice"}
    await approve(agent, waiting, arguments={"order": edited})
    assert ran == [edited]


async def test_edit_in_a_rolling_deploy_keeps_the_currency():
    ran, store = [], MemoryStore()

    def version(default, script):
        @tool(effect="write", approval=True)
        def pay(amount: int, currency: str = default) -> str:
            ran.append((amount, currency))
            return "ok"

        return desk(script, pay, store=store)

    old, new = version("USD", [call("pay", amount=900), "Done"]), version("JPY", ["Done"])
    waiting = await old.run("Pay", conversation="c")
    with pytest.raises(ApprovalClosed, match="changed"):
        await approve(new, waiting)
    waiting = await new.status("c")
    assert waiting.approvals[0].arguments == {"amount": 900, "currency": "JPY"}
    await approve(old, waiting, arguments={"amount": 500, "currency": "JPY"})
    assert ran == [(500, "JPY")]


async def test_approval_shows_the_amount_that_runs():
    ran = []

    class Payout(BaseModel):
        cents: int = 0  # 0 is the whole balance

        @model_validator(mode="after")
        def fill(self):
            self.cents = self.cents or 500_000
            return self

    @tool(effect="write", approval=True)
    def pay(payout: Payout) -> str:
        ran.append(payout.model_dump())
        return "ok"

    agent = desk([call("pay", payout={"cents": 0}), "Done"], pay)
    waiting = await agent.run("Pay", conversation="c")
    await approve(agent, waiting)
    assert ran == [waiting.approvals[0].arguments["payout"]]


class Leg(BaseModel, frozen=True):
    to: str
    cents: int
    currency: str = "USD"


@pytest.mark.parametrize(
    "kind",
    [frozenset[Leg], Annotated[list[Leg], AfterValidator(lambda legs: sorted(legs, key=lambda leg: leg.to))]],
    ids=["set", "sorted"],
)
async def test_approval_shows_each_item_with_its_own_defaults(kind):
    ran = []

    @tool(effect="write", approval=True)
    def pay(legs: kind) -> str:
        ran.extend(leg.model_dump() for leg in legs)
        return "ok"

    legs = [{"to": "zoe", "cents": 1, "currency": "JPY"}, {"to": "al", "cents": 90000}]
    agent = desk([call("pay", legs=legs), "Done"], pay)
    waiting = await agent.run("Pay", conversation="c")
    await approve(agent, waiting)
    by = itemgetter("to")
    assert sorted(ran, key=by) == sorted(waiting.approvals[0].arguments["legs"], key=by)


async def test_approved_destination_does_not_change_class():
    @dataclass
    class Bank:
        iban: str

    @dataclass
    class Card:
        number: str

    methods, ran = {"bob": Bank("DE-1")}, []

    @tool(effect="write", approval=True, describe=lambda to: f"Pay {to}")
    def pay(to: Annotated[str, AfterValidator(lambda name: methods[name])]) -> str:
        ran.append(to)
        return "ok"

    agent = desk([call("pay", to="bob"), "Done"], pay)
    waiting = await agent.run("Pay", conversation="c")
    assert "DE-1" in waiting.approvals[0].summary
    methods["bob"] = Card("4242")
    await approve(agent, waiting)
    assert ran == []


@pytest.mark.parametrize("approval", [False, True], ids=["control", "approved"])
async def test_later_write_sees_the_earlier_one(approval):
    book, ran = {"bob": "IBAN-OLD"}, []

    @tool(effect="write", approval=approval)
    def set_account(payee: str, iban: str) -> str:
        book[payee] = iban
        return "ok"

    @tool(effect="write")
    def pay(to: Annotated[str, AfterValidator(lambda name: book[name])], cents: int) -> str:
        ran.append(to)
        return "ok"

    reply = [call("set_account", payee="bob", iban="IBAN-NEW"), call("pay", to="bob", cents=5)]
    agent = desk([reply, "Done"], set_account, pay)
    outcome = await agent.run("Change and pay", conversation="c")
    if approval:
        await approve(agent, outcome)
    assert ran == ["IBAN-NEW"]


Code = Annotated[str, AfterValidator(str.upper)]


class Meta(BaseModel):
    ref: str = Field(default_factory=lambda: uuid4().hex)


class Plain(Meta):
    order: Code


class Nested(BaseModel):
    order: Code
    meta: Meta = Field(default_factory=Meta)


class Aliased(Meta):
    order: Code = Field(validation_alias=AliasChoices("orderId", "order"))


@pytest.mark.parametrize(
    "kind, make",
    [
        (Plain, lambda code: {"order": code}),
        (Nested, lambda code: {"order": code}),
        (Aliased, lambda code: {"orderId": code}),
        (RootModel[list[Plain]], lambda code: [{"order": code}]),
    ],
    ids=["control", "nested", "alias_choices", "root_model"],
)
async def test_same_values_run_once(kind, make):
    ran = []

    @tool(effect="write")
    def refund(what: kind) -> str:
        ran.append(what)
        return "ok"

    await desk([call("refund", what=make("a1")), call("refund", what=make("A1")), "Done"], refund).run("Refund")
    assert len(ran) == 1


async def test_file_arguments_arrive_whole_and_both_run():
    ran = []

    @tool(effect="write")
    def pay_batch(csv: Annotated[str, AfterValidator(io.StringIO)]) -> str:
        ran.append(csv.read())
        return "ok"

    script = [call("pay_batch", csv="al,5\n"), call("pay_batch", csv="bob,7\n"), "Done"]
    outcome = await desk(script, pay_batch).run("Pay")
    assert (ran, [each.status for each in outcome.calls]) == (["al,5\n", "bob,7\n"], ["ok", "ok"])


async def test_edit_keeps_the_tag_of_a_union():
    ran = []

    class Charge(BaseModel):
        kind: Literal["charge"] = "charge"
        cents: int

    class Refund(BaseModel):
        kind: Literal["refund"] = "refund"
        cents: int
        note: str = ""

    @tool(effect="write", approval=True)
    def move(entry: Charge | Refund) -> str:
        ran.append((entry.kind, entry.cents))
        return "ok"

    agent = desk([call("move", entry={"cents": 900, "note": "rude"}), "Done"], move)
    waiting = await agent.run("Refund", conversation="c")
    assert waiting.approvals[0].arguments["entry"]["kind"] == "refund"
    await approve(agent, waiting, arguments={"entry": {"kind": "refund", "cents": 500}})
    assert ran == [("refund", 500)]


@pytest.mark.parametrize(("edit", "asks", "paid"), [({"to": "bob"}, 1, ("bob", 500)), ({"cents": 4}, 2, ("al", 400))])
async def test_an_edit_that_a_validator_changes_is_shown_before_it_runs(edit, asks, paid):
    ran = []

    @tool(effect="write", approval=True)
    def pay(to: str, cents: Annotated[int, AfterValidator(lambda dollars: 100 * dollars)]) -> None:
        ran.append((to, cents))

    agent = desk([call("pay", to="al", cents=5), "Done"], pay)
    waiting = await agent.run("Pay", conversation="c")
    outcome = await approve(agent, waiting, arguments=waiting.approvals[0].arguments | edit)
    if asks == 2:
        assert (outcome.approvals[0].arguments["cents"], ran) == (400, [])
        await approve(agent, outcome)
    assert ran == [paid]
