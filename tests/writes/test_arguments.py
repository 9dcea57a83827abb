"""What is approved is what runs, and the same write is known again, whatever its argument types make up."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr

from agentloop import ConfigError, Happened, tool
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
