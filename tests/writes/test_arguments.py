"""What is approved is what runs, and the same write is known again, whatever its argument types make up."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, model_validator

from agentloop import ConfigError, Happened, tool
from agentloop.stores import MemoryStore
from agentloop.testing import call
from tests.loop.kit import scripted, statuses


def fresh():
    return uuid4().hex


@dataclass
class Line:
    sku: str
    ref: str = field(default_factory=fresh)


class Payee(BaseModel):
    pin: SecretStr
    account: str = Field("mine", exclude=True)
    token: SecretStr = SecretStr("default")
    ref: str = Field(default_factory=fresh)


def payer(ran, error=None, **options):
    @tool(effect="write", **options)
    async def pay(
        amount: Decimal, to: Payee, lines: list[Line], tags: set[str], ref: str = Field(default_factory=fresh)
    ):
        ran.append({"amount": amount, "to": to, "refs": [ref, to.ref, lines[0].ref]})
        if error:
            raise error

    return pay


def order(amount="5.0", pin="1234", tags="ab"):
    return call("pay", amount=amount, to={"pin": pin, "account": "other"}, lines=[{"sku": "a"}], tags=list(tags))


async def test_equal_arguments_are_one_write_and_another_secret_is_another():
    with scripted(order(), order("5.00", tags="ba"), order(pin="9"), "ok", tools=[payer([])]) as (agent, _):
        assert statuses(await agent.run("Pay")) == ["ok", "repeated", "ok"]


@pytest.mark.parametrize("edit", [None, {}, {"amount": "4"}])
async def test_the_approver_sees_all_that_will_run(edit):
    ran = []
    with scripted(order(), "ok", tools=[payer(ran, approval=True)]) as (agent, _):
        [approval] = (await agent.run("Pay", conversation="c")).approvals
        shown = approval.arguments
        await agent.approve("c", approval.id, arguments=None if edit is None else shown | edit, by="sam")

    [paid] = ran
    assert paid["refs"] == [shown["ref"], shown["to"]["ref"], shown["lines"][0]["ref"]]
    assert paid["amount"] == (4 if edit else 5) and paid["to"].account == shown["to"]["account"] == "other"
    assert (paid["to"].pin.get_secret_value(), paid["to"].token.get_secret_value()) == ("1234", "default")


async def test_reconcile_is_asked_about_the_arguments_that_ran():
    ran = []
    pay = payer(ran, ConnectionError(), reconcile=lambda ref: Happened(ref))
    with scripted(order(), "ok", tools=[pay]) as (agent, _):
        assert (await agent.run("Pay")).calls[0].result["data"] == ran[0]["refs"][0]


def test_an_argument_that_could_be_read_only_once_is_refused():
    def keep(ids: Iterable[str]) -> None: ...

    with pytest.raises(ConfigError, match=r"'ids'.*use a list"), scripted(tools=[tool(keep, effect="write")]):
        pass


async def test_an_edited_write_is_known_again_whatever_was_filled_in_for_the_approver():
    ran = []
    with scripted(order(), order("4"), "ok", tools=[payer(ran, approval=True)]) as (agent, _):
        [approval] = (await agent.run("Pay", conversation="c")).approvals
        outcome = await agent.approve("c", approval.id, arguments=approval.arguments | {"amount": "4"}, by="sam")

    assert statuses(outcome) == ["ok", "repeated"] and len(ran) == 1


async def test_what_a_validator_makes_up_is_approved_once_and_is_no_new_write():
    class Transfer(BaseModel):
        cents: int
        ref: str = ""
        trace: str = Field(default_factory=uuid4)  # not even of its declared type

        @model_validator(mode="after")
        def stamp(self):
            self.ref = self.ref or fresh()
            return self

    def send(transfer: Transfer) -> list:
        return [transfer.ref, transfer.trace]

    step = call("send", transfer={"cents": 5})
    with scripted(step, step, "ok", tools=[tool(send, effect="write", approval=True)]) as (agent, _):
        [approval] = (await agent.run("Pay", conversation="c")).approvals
        outcome = await agent.approve("c", approval.id, by="sam")

    shown = approval.arguments["transfer"]
    assert statuses(outcome) == ["ok", "repeated"] and outcome.calls[0].result["data"] == [shown["ref"], shown["trace"]]


async def test_a_default_that_a_deploy_changes_is_shown_anew():
    def deployed(default):
        def send(cents: int, currency: str = default) -> str:
            return currency

        return [tool(send, effect="write", approval=True)]

    store = MemoryStore()
    with scripted(call("send", cents=5), tools=deployed("USD"), store=store) as (old, _):
        await old.run("Pay", conversation="c")
    with scripted("ok", tools=deployed("EUR"), store=store) as (new, _):
        [approval] = (await new.resume("c")).approvals
        outcome = await new.approve("c", approval.id, by="sam")

    assert approval.arguments["currency"] == outcome.calls[0].result["data"] == "EUR"


async def test_an_exception_that_is_false_is_still_no_success():
    class Faults(Exception):
        def __len__(self):
            return 0

    async def send() -> None:
        raise Faults

    with scripted(call("send"), tools=[tool(send, effect="write")]) as (agent, _):
        assert statuses(await agent.run("Pay")) == ["unknown"]
