"""Ceilings on the money that tools move."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

from agentloop import Agent, Allowance, ConfigError, Later, Policy, ToolError, tool
from agentloop.testing import ScriptedModel, call
from tests.allowances.kit import capped, clock_at
from tests.writes.bank import pay, payer

DAILY = Allowance("pay.amount", 100, per="owner", period="day")


def as_asked(request):
    return "Done." if request.last == "result" else pay(int(request.texts[-1]))


async def states(agent, *amounts, owner="ann"):
    return [(await agent.run(str(amount), owner=owner)).state for amount in amounts]


async def test_ten_conversations_have_one_allowance_and_each_owner_their_own(store_url):
    agent = capped(as_asked, DAILY, tools=[payer(paid := [])], store=store_url)
    assert await states(agent, 60, -30, 11, 10, 0) == ["done", "done", "awaiting_approval", "done", "done"]
    assert await states(agent, 100, owner="bob") == ["done"]
    assert await states(agent, 60, 60, owner=None) == ["done", "awaiting_approval"]
    assert await states(agent.derive(name="other"), 100) == ["done"] and paid == [60, -30, 10, 0, 100, 60, 100]


async def test_an_excess_needs_staff_who_are_told_by_how_much_and_again_if_it_grows():
    agent = capped(as_asked, DAILY, tools=[payer(paid := [], approval=lambda amount: amount == 130 and "owner")])
    owners, first = (await agent.run("130", conversation="c", owner="ann")).approvals
    assert "Over the allowance of 100 pay.amount a day for each owner by 30" in first.summary
    assert (first.approver, "allowance" in owners.summary) == ("staff", False)
    await agent.approve("c", owners.id, owner="ann")
    await states(agent, 5)
    (second,) = (await agent.approve("c", first.id, by="ops")).approvals
    assert " by 35" in second.summary and paid == [5]
    assert (await agent.approve("c", second.id, by="ops")).output == "Done." and paid == [5, 130]


async def test_an_edit_is_measured_too():
    agent = capped(as_asked, DAILY, tools=[payer(paid := [], approval=True)])
    (first,) = (await agent.run("5", conversation="c")).approvals
    (second,) = (await agent.approve("c", first.id, arguments={"amount": 500}, by="ops")).approvals
    assert " by 400" in second.summary and paid == []


async def test_unknown_and_waiting_writes_count_and_failed_ones_do_not(store_url):
    def send(amount: int) -> Later[str]:
        if amount != 42:
            raise {40: ToolError("No."), 41: ConnectionError()}[amount]
        return Later()

    agent = capped(as_asked, DAILY, tools=[tool(send, effect="write", name="pay")], store=store_url)
    _, unknown, waiting = [await agent.run(str(amount), owner="ann") for amount in (40, 41, 42)]
    assert await states(agent, 40) == ["awaiting_approval"]
    await agent.settle(unknown.conversation, unknown.calls[0].id, happened=False, by="ops")
    assert await states(agent, 42, 40) == ["waiting", "awaiting_approval"]
    await agent.complete(waiting.conversation, waiting.waits[0].call, error="Bounced.", source="bank")
    assert await states(agent, 40) == ["done"]


async def test_calls_are_counted_and_runs_at_once_cannot_all_pass(store_url):
    agent = capped(as_asked, Allowance("pay", 3), tools=[payer(paid := [])], store=store_url)
    outcomes = await asyncio.gather(*(agent.run(str(amount)) for amount in range(12)))
    assert len(paid) == 3 and [each.state for each in outcomes].count("awaiting_approval") == 9


@pytest.mark.parametrize("kind", [float, Decimal])
async def test_money_is_summed_exactly(kind):
    class Payment(BaseModel):
        dollars: kind | None

    def send(payment: Payment | None) -> None:
        pass

    script = [step for each in (0.1, 0.1, 0.1) for step in (call("send", payment={"dollars": each}), "Done.")]
    script += [call("send", payment={"dollars": 1e-9}), call("send", payment={"dollars": None})]
    agent = capped(script, Allowance("send.payment.dollars", 0.3), tools=[tool(send, effect="write")])
    assert await states(agent, 1, 2, 3) == ["done"] * 3
    assert "by 0.000000001" in (await agent.run("4")).approvals[0].summary
    (approval,) = (await agent.run("5", conversation="c")).approvals
    assert "No amount" in approval.summary


@pytest.mark.parametrize(
    ("period", "zone", "last_moment"),
    [
        ("hour", "Asia/Kolkata", "2031-03-10 12:29"),
        ("day", "UTC", "2031-03-10 23:59"),
        ("day", "America/New_York", "2031-03-10 03:59"),  # a day of 23 hours
        ("month", "Europe/Berlin", "2031-02-28 22:59"),
        ("month", "UTC", "2031-12-31 23:59"),
    ],
)
async def test_a_period_is_a_calendars(period, zone, last_moment):
    clock = clock_at(last_moment)
    agent = capped(as_asked, Allowance("pay", 1, period=period, zone=zone), tools=[payer([])], clock=clock)
    clock.skip(minutes=-58)
    await states(agent, 1)
    clock.skip(minutes=58)
    assert await states(agent, 1) == ["awaiting_approval"]
    clock.skip(minutes=1)
    assert await states(agent, 1, 1) == ["done", "awaiting_approval"]


async def test_a_new_allowance_counts_what_went_before_and_deleting_resets_none(store_url):
    agent = capped(as_asked, DAILY, tools=[payer([])], store=store_url)
    free = agent.derive(policy=None)
    await free.run("50", conversation="c", owner="ann")
    await agent.delete("c", owner="ann")
    assert await states(agent, 30) + await states(free, 20) == ["done", "done"]
    await agent.delete_owner("ann", by="ops")
    assert await states(agent, 1) == ["awaiting_approval"]


async def test_a_transfer_counts_against_the_first_agents_and_is_bound_by_both():
    billing = capped([pay(60), "Done.", pay(60), pay(1)], Allowance("pay", 1), name="billing", tools=[payer([])])
    triage = capped(lambda _: call("transfer_to_billing"), DAILY, transfers=[billing])
    assert await states(triage, 1) == ["done"]
    assert (await triage.run("2", owner="ann")).approvals[0].summary.count("Over the allowance") == 2


def test_allowances_load_from_a_file(tmp_path):
    (path := tmp_path / "policy.toml").write_text(
        '[[allowances]]\nmeasure = "pay.amount"\nlimit = 100\nper = "owner"\nperiod = "day"\n'
    )
    assert Policy.load(path).allowances == [DAILY]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"measure": "pya.amount", "limit": 1}, "Did you mean 'pay'"),
        ({"measure": "pay.amont", "limit": 1}, "Did you mean 'amount'"),
        ({"measure": "costs", "limit": 1}, "Did you mean 'cost'"),
        ({"measure": "cost", "limit": 1}, "needs a price"),
        ({"measure": "pay", "limit": 1, "perod": "day"}, "Did you mean 'period'"),
        ({"measure": "pay", "limit": 1, "period": "week"}, "day, hour, month"),
        ({"measure": "pay", "limit": 1, "per": "user"}, "per='user'"),
        ({"measure": "pay", "limit": 1, "zone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"measure": "pay"}, "limit is missing"),
        *(({"measure": "pay", "limit": limit}, "zero or more") for limit in (-1, "5", True, float("nan"))),
    ],
)
def test_a_wrong_allowance_is_refused(given, words):
    with pytest.raises(ConfigError, match=words):
        Agent(ScriptedModel([]), tools=[payer([])], policy=Policy(allowances=[given]), store="memory://")


async def test_a_later_write_of_the_same_reply_shows_its_excess_at_once():
    agent = capped([[pay(80), pay(70)], "Done."], DAILY, tools=[payer(paid := [], approval=True)])
    first, second = (await agent.run("Go", conversation="c")).approvals
    assert "allowance" not in first.summary and " by 50" in second.summary
    for each in (second, first):
        await agent.approve("c", each.id, by="ops")
    assert paid == [80, 70]
