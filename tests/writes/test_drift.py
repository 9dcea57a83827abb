"""What validators, factories, edits and deploys do to a write between the time it is asked for and the time it runs."""

import itertools
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr

from agentloop import Absent, Happened, tool
from agentloop.stores import MemoryStore
from agentloop.testing import ScriptedModel, call, error
from tests.writes.bank import desk, payer

_numbers = itertools.count(1)


def fresh() -> str:
    return f"ref-{next(_numbers)}"


class SerializationAlias(BaseModel):
    cents: int = Field(serialization_alias="amountCents")
    reference: str = Field(default_factory=fresh)


class ValidationAlias(BaseModel):
    cents: int
    reference: str = Field(default_factory=fresh, validation_alias="ref")


class Excluded(BaseModel):
    cents: int
    reference: str = Field(default_factory=fresh, exclude=True)


class PrivateNeighbour(BaseModel):
    cents: int
    reference: str = Field(default_factory=fresh)
    _trace: str = PrivateAttr(default_factory=fresh)


class BlankIsFilled(BaseModel):
    cents: int
    reference: Annotated[str, AfterValidator(lambda text: text or fresh())]


@pytest.mark.parametrize("kind", [SerializationAlias, ValidationAlias, Excluded, PrivateNeighbour, BlankIsFilled])
async def test_reconcile_is_asked_about_the_reference_that_was_sent(kind):
    ledger = []

    def find(payment):
        return Happened("paid") if payment.reference in ledger else Absent()

    @tool(effect="write", reconcile=find)
    def pay(payment: kind) -> str:
        """Pay."""
        ledger.append(payment.reference)
        if len(ledger) == 1:
            raise ConnectionError("It went through, but the answer was lost.")
        return "paid"

    step = call("pay", payment={"cents": 500} | ({"reference": ""} if kind is BlankIsFilled else {}))

    def again_if_told_to(request):
        return step if "did not take effect" in str(request.results) else "Paid."

    await desk([step, again_if_told_to, "Paid."], pay).run("Pay")
    assert len(ledger) == 1


async def test_a_validator_cannot_change_an_approved_write():
    accounts, paid = {"landlord": "DE-111"}, []
    Payee = Annotated[str, AfterValidator(lambda name: accounts.get(name, name))]

    @tool(effect="write", approval=True, describe=lambda to, cents: f"Pay {cents} to {to}")
    def pay(to: Payee, cents: int) -> str:
        """Pay."""
        paid.append(to)
        return "paid"

    agent = desk([call("pay", to="landlord", cents=500_000), "Paid."], pay)
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    assert approval.summary == "Pay 500000 to DE-111"
    accounts["landlord"] = "XX-999"
    await agent.approve("c", approval.id, by="ops")
    assert paid == ["DE-111"]


class Patch(BaseModel):
    nickname: str = ""
    frozen: bool = False
    daily_limit: int = 1000


async def test_an_idempotent_retry_sends_the_same_request():
    requests = []

    @tool(effect="write", idempotent=True)
    def update_card(patch: Patch) -> str:
        """Change only the fields given."""
        requests.append(patch.model_dump(exclude_unset=True))
        if len(requests) == 1:
            raise ConnectionError("It never arrived.")
        return "ok"

    await desk([call("update_card", patch={"nickname": "Travel"}), "Done."], update_card).run("Rename")
    assert requests == [{"nickname": "Travel"}] * 2


async def test_an_approved_patch_sets_only_what_was_described():
    card = {"nickname": "Old", "frozen": True, "daily_limit": 50}

    @tool(effect="write", approval=True, describe=lambda patch: str(patch.model_dump(exclude_unset=True)))
    def update_card(patch: Patch) -> str:
        """Change only the fields given."""
        card.update(patch.model_dump(exclude_unset=True))
        return "ok"

    agent = desk([call("update_card", patch={"nickname": "Travel"}), "Done."], update_card)
    (approval,) = (await agent.run("Rename", conversation="c")).approvals
    assert approval.summary == "{'nickname': 'Travel'}"
    await agent.approve("c", approval.id, by="ops")
    assert card == {"nickname": "Travel", "frozen": True, "daily_limit": 50}


async def test_a_patch_of_other_fields_can_be_asked_for_again():
    card = {"nickname": "Old", "frozen": True}

    @tool(effect="write")
    def update_card(patch: Patch) -> str:
        """Change only the fields given."""
        card.update(patch.model_dump(exclude_unset=True))
        return "ok"

    script = [call("update_card", patch={"nickname": ""}), *[call("update_card", patch={"frozen": False})] * 2, "Done."]
    agent = desk(script, update_card)
    outcome = await agent.run("Clear the name, and unfreeze it", conversation="c")
    assert "other fields" in outcome.calls[1].result["hint"]
    await agent.approve("c", outcome.approvals[0].id, by="ops")
    assert card == {"nickname": "", "frozen": False}


async def test_an_edited_write_that_equals_an_earlier_one_is_approved_as_a_repeat():
    paid = []
    model = ScriptedModel([call("pay", amount=50), call("pay", amount=9000), "Paid."])
    agent = desk(model, payer(paid, approval=lambda amount: amount > 100))
    (approval,) = (await agent.run("Pay both", conversation="c")).approvals
    (again,) = (await agent.approve("c", approval.id, arguments={"amount": 50}, by="ops")).approvals
    assert again.repeats.startswith("call_1_") and paid == [50]
    await agent.approve("c", again.id, by="ops")
    assert paid == [50, 50]


async def across_a_deploy(old, new, first, second):
    """The first call takes effect; the run is handed off by a model error; the new code resumes it."""
    store = MemoryStore()
    await desk([first, error(400)], old, store=store).run("Pay", conversation="c")
    return await desk([second, "Done."], new, store=store).resume("c", by="ops")


async def test_equal_values_are_one_write_when_a_deploy_changes_a_default():
    paid = []

    def version(default):
        @tool(effect="write")
        def pay(cents: int, currency: str = default) -> str:
            """Pay."""
            paid.append((cents, currency))
            return "paid"

        return pay

    await across_a_deploy(version("USD"), version("EUR"), call("pay", cents=5), call("pay", cents=5, currency="USD"))
    assert paid == [(5, "USD")]


async def test_a_new_argument_with_a_factory_tells_two_writes_apart():
    paid = []

    @tool(effect="write", name="pay")
    def old(cents: int) -> str:
        """Pay."""
        paid.append("main")
        return "paid"

    @tool(effect="write", name="pay")
    def new(cents: int, account: str = Field(default_factory=lambda: "main")) -> str:
        """Pay."""
        paid.append(account)
        return "paid"

    await across_a_deploy(old, new, call("pay", cents=5), call("pay", cents=5, account="savings"))
    assert paid == ["main", "savings"]


async def test_a_list_of_unique_items_keeps_its_order():
    orders = []

    @tool(effect="write")
    def set_order(cards: Annotated[list[str], Field(json_schema_extra={"uniqueItems": True})]) -> str:
        """Set the order in which cards are charged."""
        orders.append(cards)
        return "ok"

    await desk([call("set_order", cards=["a", "b"]), call("set_order", cards=["b", "a"]), "Done."], set_order).run("Go")
    assert orders == [["a", "b"], ["b", "a"]]


async def test_absent_is_not_believed_about_values_that_could_not_be_restored():
    class Traced(BaseModel):
        _trace: str = PrivateAttr(default_factory=fresh)

    def pay(payment: Traced) -> None:
        raise ConnectionError

    write = tool(pay, effect="write", idempotent=True, reconcile=lambda payment: Absent())
    agent = desk([call("pay", payment={})], write)
    assert (await agent.run("Pay", conversation="c")).reason == "unknown_write"
    assert sum(entry.kind == "intended" for entry in await agent.history("c")) == 1


async def test_an_approved_write_whose_values_have_changed_shape_does_not_run():
    team, paid = ["ann"], []

    @tool(effect="write", approval=True)
    def pay(to: Annotated[str, AfterValidator(lambda _: team.copy())]) -> None:
        paid.append(to)

    agent = desk([call("pay", to="team"), "Not paid."], pay)
    (approval,) = (await agent.run("Pay", conversation="c")).approvals
    team.append("mallory")
    assert "no longer" in (await agent.approve("c", approval.id, by="ops")).calls[0].result["error"] and not paid
