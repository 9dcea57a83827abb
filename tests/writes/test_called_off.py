"""A write runs only as it was approved, and never once it has been called off."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PrivateAttr, SecretStr, model_validator
from pydantic_core import core_schema

from agentloop import ApprovalClosed, ConversationBusy, InvalidInput, Later, tool
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call, error
from tests.support.stores import Tapped
from tests.waiting.kit import SEND, Desk
from tests.writes.bank import Bank, Gate, begin, desk, pay, payer, statuses


async def test_what_an_argument_derives_is_set_back_with_its_fields():
    rates, paid = [2], []

    @dataclass
    class Order:
        cents: int
        rate: int = field(default_factory=lambda: rates[-1])

        def __post_init__(self):
            self.total = self.cents * self.rate

    def buy(order: Order) -> None:
        paid.append(order.total)

    agent = desk([call("buy", order={"cents": 100}), "Done."], tool(buy, effect="write", approval=True))
    (approval,) = (await agent.run("Buy", conversation="c")).approvals
    rates.append(7)
    await agent.approve("c", approval.id, by="ops")
    assert paid == [200]


async def test_a_rolling_deploy_runs_no_argument_that_was_not_shown():
    def with_fee(amount: int, fee: int = 25) -> None:
        paid.append(amount + fee)

    old = desk([pay(), "Done."], payer(paid := [], approval=True))
    new = old.derive(tools=[tool(with_fee, effect="write", name="pay", approval=True)])
    (first,) = (await new.run("Pay", conversation="c")).approvals
    with pytest.raises(ApprovalClosed):
        await old.approve("c", first.id, by="ops")
    (second,) = (await old.status("c")).approvals
    (third,) = (await new.approve("c", second.id, by="ops")).approvals
    assert (second.arguments, third.arguments, paid) == ({"amount": 5}, {"amount": 5, "fee": 25}, [])
    assert (await old.approve("c", third.id, by="ops")).output == "Done."


async def test_a_cancel_holds_though_its_signal_comes_after_the_write_has_ended_unknown():
    async def too_late(key):
        gate.open()

    bank = Bank([pay(1), pay(9000)], troubles=[gate := Gate(ConnectionError())])
    running = begin(bank.agent(), owner="ann")
    await gate.reached()
    far_away = Tapped(bank.store)
    far_away.cancel = too_late
    outcome = await bank.agent({"store": far_away}).cancel("c", owner="ann")
    await running
    await bank.agent().settle("c", outcome.calls[0].id, happened=True, by="ops")
    assert (await bank.agent().resume("c", by="ops")).reason == "cancelled" and bank.paid == []


async def test_a_cancel_is_left_for_whoever_takes_over_a_lapsed_lease():
    async def note(key):
        told.append(key.conversation)

    bank, told = Bank(pay(), store=MemoryStore()), []
    await bank.crash("intended")
    store = Tapped(bank.store)
    store.cancel = note
    assert (await bank.agent({"store": store}).cancel("c")).reason == "cancelled" and told == ["c"]


async def test_a_message_withdraws_the_owners_approval_even_during_a_shutdown():
    bank = Bank([pay(1), pay(9000)], "Stopped.")
    options = {"approval": "owner", "reconcile": lambda: None}
    first, second = (await bank.agent(**options).run("Pay", conversation="c", owner="ann")).approvals
    await bank.agent(**options).approve("c", second.id, owner="ann")

    async def die(kinds):
        if "intended" in kinds:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        await bank.agent({"store": Tapped(bank.store, after=die)}, **options).approve("c", first.id, owner="ann")

    async def pause():
        agent.pause()
        await asyncio.Event().wait()

    agent = bank.agent(approval="owner", reconcile=pause)
    with pytest.raises(ConversationBusy):
        await agent.run("Stop!", conversation="c", owner="ann")
    assert statuses(await agent.status("c", owner="ann")) == ["pending", "skipped"]


async def test_an_async_write_whose_lazy_result_raises_is_unknown():
    async def pay_all() -> object:
        return map(int, ["nobody"])

    assert (await desk([call("pay_all")], tool(pay_all, effect="write")).run("Pay")).reason == "unknown_write"


async def test_a_later_approval_does_not_overtake_a_cancel(store_url):
    agent = desk([pay()], payer(paid := [], approval=True), store=store_url)
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    cancelling = asyncio.create_task(agent.cancel("c"))
    await asyncio.sleep(0)
    with pytest.raises(ApprovalClosed):
        await agent.approve("c", approval.id, by="ops")
    assert (await cancelling).reason == "cancelled" and paid == []


async def test_the_model_is_told_of_a_cancel_before_it_answers_a_later_message():
    bank = Bank(pay(), "Hello.", troubles=[gate := Gate(ConnectionError())])
    running, agent = begin(bank.agent()), bank.agent()
    await gate.reached()
    cancelling = asyncio.create_task(agent.cancel("c", by="ops"))
    await asyncio.sleep(0.02)
    gate.open()
    await asyncio.gather(running, cancelling)
    case = await agent.run("Hello?", conversation="c")
    await agent.settle("c", case.calls[0].id, happened=False, by="ops")
    assert (await agent.resume("c", by="ops")).output == "Hello."
    *_, told, message = bank.model.requests[-1].texts
    assert "has been cancelled" in told and message == "Hello?"


@pytest.mark.parametrize("wrap", [lambda lazy: lazy, lambda lazy: {"receipts": lazy}])
async def test_an_error_in_a_lazy_result_is_never_clean_nor_success(wrap):
    work = tool(lambda: wrap(map(int, ["R-17"])), effect="write", name="work", clean_errors=[ValueError])
    assert statuses(await desk([call("work")], work).run("Go")) == ["unknown"]


@pytest.mark.parametrize("base", [Decimal, int, float, str])
async def test_an_amount_of_ones_own_class_keeps_its_currency(base):
    class Money(base):
        @classmethod
        def __get_pydantic_core_schema__(cls, *_):
            def read(text):
                money = cls(text.split()[0])
                money.currency = text.split()[1]
                return money

            write = core_schema.plain_serializer_function_ser_schema(lambda money: f"{int(money)} {money.currency}")
            return core_schema.no_info_after_validator_function(read, core_schema.str_schema(), serialization=write)

    def send(amount: Money) -> None:
        paid.append(amount.currency)

    paid, script = [], [[call("send", amount=each) for each in ("10 USD", "10 EUR")], "Done."]
    agent = desk(script, tool(send, effect="write", approval=True))
    approvals = (await agent.run("Pay", conversation="c")).approvals
    for each in approvals:
        await agent.approve("c", each.id, by="ops")
    assert [each.arguments["amount"] for each in approvals] == ["10 USD", "10 EUR"] and paid == ["USD", "EUR"]


async def test_a_cancel_of_a_run_that_is_handed_off_with_an_unknown_write_holds():
    bank = Bank([pay(1), pay(9000)], troubles=[ConnectionError()])
    case = await (agent := bank.agent()).run("Pay", conversation="c")
    cancelled = await agent.cancel("c", by="ops")
    assert (cancelled.id, statuses(cancelled)) == (case.id, ["unknown", "skipped"])
    await agent.settle("c", case.calls[0].id, happened=False, by="ops")
    assert (await agent.resume("c", by="ops")).reason == "cancelled" and bank.paid == []


async def test_the_model_is_told_of_a_cancel_that_skipped_nothing():
    d = Desk(SEND, "It went through.")
    await d.say("Pay the deposit, and then the rent")
    await d.agent.cancel("c", owner="ann")
    await d.webhook()
    assert "has been cancelled" in d.model.requests[-1].texts[-2]


async def test_a_write_that_was_given_up_on_while_its_deps_were_entered_never_starts():
    def session(owner):
        gate()
        yield

    gate = Gate()
    agent = desk([pay()], payer(paid := [], timeout=0.01), load_deps=session)
    case = await agent.run("Pay", conversation="c")
    await agent.settle("c", case.calls[0].id, happened=False, by="ops")
    await agent.cancel("c", by="ops")
    gate.open()
    await agent.drain()
    assert (await agent.status("c")).reason == "cancelled" and paid == []


async def test_a_failed_run_that_is_cancelled_cannot_be_resumed():
    agent = desk([error(401), pay()], payer(paid := []))
    failed = await agent.run("Pay", conversation="c")
    assert await agent.cancel("c") == await agent.resume("c") == failed and paid == []


@pytest.mark.parametrize(("order", "is_asked_again"), [("B2", True), ("A2", False)])
async def test_an_edit_runs_no_unseen_value_that_a_validator_fills_in(order, is_asked_again):
    class Refund(BaseModel):
        order: str
        cents: int | None = None
        memo: str = "Refund"

        @model_validator(mode="after")
        def in_full(self):
            self.cents = self.cents or {"A": 6000, "B": 900_000}[self.order[0]]
            return self

    def refund(refunds: list[Refund]) -> None:
        paid.append(refunds[0].cents)

    paid, script = [], [call("refund", refunds=[{"order": "A1"}]), "Done."]
    agent = desk(script, tool(refund, effect="write", approval=True))
    (first,) = (await agent.run("Refund", conversation="c")).approvals
    outcome = await agent.approve("c", first.id, arguments={"refunds": [{"order": order}]}, by="ops")
    assert (outcome.state, paid) == (("awaiting_approval", []) if is_asked_again else ("done", [6000]))


async def test_an_edit_gives_no_row_the_hidden_value_of_another():
    class Payout(BaseModel):
        iban: Annotated[SecretStr, BeforeValidator(str.strip)]
        cents: int

    def send(payouts: list[Payout]) -> None:
        paid.extend(each.iban.get_secret_value() for each in payouts)

    paid, rows = [], [{"iban": " alice", "cents": 9000}, {"iban": " bob", "cents": 5000}]
    agent = desk([call("send", payouts=rows), "Done."], tool(send, effect="write", approval=True))
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    lowered = [each | {"cents": 5000} for each in approval.arguments["payouts"]]
    with pytest.raises(InvalidInput, match="value itself"):
        await agent.approve("c", approval.id, arguments={"payouts": lowered}, by="ops")
    await agent.approve("c", approval.id, arguments=approval.arguments, by="ops")
    assert paid == ["alice", "bob"]


async def test_an_edit_neither_moves_a_hidden_value_nor_runs_a_list_that_a_validator_fills():
    class Account(BaseModel):
        name: str
        iban: Annotated[SecretStr, BeforeValidator(str.strip)]
        routes: list[str] = Field(default_factory=list)

        @model_validator(mode="after")
        def look_up(self):
            self.routes = self.routes or [self.name.upper()]
            return self

    def move(source: Account, target: Account) -> None:
        raise AssertionError

    alice, bob = ({"name": name, "iban": f" {name}-iban"} for name in ("alice", "bob"))
    agent = desk([call("move", source=alice, target=bob)], tool(move, effect="write", approval=True))
    (approval,) = (await agent.run("Move", conversation="c")).approvals
    source, target = approval.arguments.values()
    with pytest.raises(InvalidInput, match="value itself"):
        await agent.approve("c", approval.id, arguments={"source": target, "target": source}, by="ops")
    edit = {"source": source, "target": {"name": "carol", "iban": "carol-iban"}}
    (again,) = (await agent.approve("c", approval.id, arguments=edit, by="ops")).approvals
    assert again.arguments["target"]["routes"] == ["CAROL"]


@pytest.mark.parametrize("keeps_the_first", [False, True])
async def test_an_edited_row_is_not_taken_for_one_that_shares_its_defaults(keeps_the_first):
    class Patch(BaseModel):
        card: str
        limit: int | None = None
        frozen: bool = False

    def patch(rows: list[Patch]) -> None:
        ran.append(rows[-1].model_dump(exclude_unset=True))

    ran, rows = [], [{"card": "A", "frozen": False}, {"card": "B", "limit": 500}]
    agent = desk([call("patch", rows=rows), "Done."], tool(patch, effect="write", approval=True))
    (approval,) = (await agent.run("Patch", conversation="c")).approvals
    first, second = approval.arguments["rows"]
    edited = [first] * keeps_the_first + [second | {"limit": None}]
    await agent.approve("c", approval.id, arguments={"rows": edited}, by="ops")
    assert ran == [{"card": "B", "limit": None}]


async def test_a_cancel_tells_the_model_though_the_run_that_waits_has_been_answered_for():
    start = tool(lambda: Later(), name="start", effect="write")
    agent = desk(model := ScriptedModel([call("start"), "Not yet.", "It came."]), start)
    (wait,) = (await agent.run("Pay, then book", conversation="c")).waits
    await agent.run("Any news?", conversation="c")
    for _ in range(2):
        await agent.cancel("c")
    await agent.complete("c", wait.call, result="paid")
    assert str(model.requests[-1].texts).count("has been cancelled") == 1


async def test_what_a_private_attribute_generates_does_not_make_another_write():
    class Order(BaseModel):
        sku: Annotated[str, AfterValidator(str.upper)]
        _trace: UUID = PrivateAttr(default_factory=uuid4)

    def buy(order: Order) -> None:
        ran.append(order.sku)

    ran, script = [], [call("buy", order={"sku": "a"}), call("buy", order={"sku": "A"}), "Done."]
    assert statuses(await desk(script, tool(buy, effect="write")).run("Buy")) == ["ok", "repeated"] and ran == ["A"]
