"""Writes that give no clean answer."""

import asyncio

import pytest

from agentloop import Absent, Agent, Context, Happened, InvalidInput, ToolError, UnsettledWrite, WrongState, tool
from agentloop.testing import ScriptedModel, call
from tests.writes.bank import Bank, pay, statuses


async def test_an_unknown_write_holds_everything_until_it_is_settled(store_url):
    bank = Bank([pay(1), pay(2)], "Paid.", troubles=[ConnectionError("s3cret")], store=store_url)
    agent = bank.agent({"staffed": False})
    outcome = await agent.run("Pay", conversation="c")
    assert (outcome.reason, statuses(outcome)) == ("unknown_write", ["unknown", "pending"])
    assert bank.keys[0] in str(outcome.briefing)

    assert (await agent.resume("c")).id == outcome.id
    assert (await agent.run("Hello?", conversation="c")).id == outcome.id
    for verb in (agent.resolve, agent.delete):
        with pytest.raises(UnsettledWrite, match="call_1"):
            await verb("c", by="ops")

    settled = await agent.settle("c", "call_1", happened=True, result="by phone", by="ops")
    assert (settled.id, statuses(settled), len(bank.model.requests)) == (outcome.id, ["ok", "pending"], 1)
    assert (await agent.history("c"))[-1].by == "ops"
    assert (await agent.resume("c")).output == "Paid."
    assert bank.paid == [2]
    assert "by phone" in bank.heard and "Hello?" in bank.heard and "s3cret" not in bank.heard


@pytest.mark.parametrize(("happened", "expected"), [(True, ["ok", "repeated"]), (False, ["error", "ok"])])
async def test_the_model_may_call_again_only_what_was_settled_as_absent_and_under_the_same_key(happened, expected):
    bank = Bank(pay(), pay(), "Paid.", troubles=[OSError()])
    agent = bank.agent()
    await agent.run("Pay", conversation="c")
    await agent.settle("c", "call_1", happened=happened, by="ops")
    assert statuses(await agent.resume("c")) == expected
    assert len(set(bank.keys)) == 1


async def test_settling_twice_is_harmless_and_anything_else_is_refused():
    agent = Bank([pay(1), pay(2)], troubles=[OSError()]).agent()
    await agent.run("Pay", conversation="c")
    with pytest.raises(InvalidInput, match="call_1"):
        await agent.settle("c", "call1", happened=True, by="ops")
    with pytest.raises(InvalidInput, match="True or False"):
        await agent.settle("c", "call_1", happened="no", by="ops")
    for _ in range(2):
        await agent.settle("c", "call_1", happened=True, by="ops")
    for call_id in ("call_1", "call_2"):
        with pytest.raises(WrongState):
            await agent.settle("c", call_id, happened=False, by="ops")


@pytest.mark.parametrize(
    ("finding", "status"),
    [(Happened("found"), "ok"), (Absent(), "error"), (None, "unknown"), (False, "unknown"), (OSError(), "unknown")],
)
@pytest.mark.parametrize("crashed", [False, True])
async def test_reconcile_is_asked_with_the_key(finding, status, crashed):
    asked = []

    def look(ctx: Context, amount):
        asked.append((ctx.idempotency_key, amount))
        if isinstance(finding, Exception):
            raise finding
        return finding

    bank = Bank(pay(), "Over.", troubles=[] if crashed else [OSError()])
    agent = bank.agent(reconcile=look)
    if crashed:
        await bank.crash("finished", reconcile=look)
    assert statuses(await agent.run("Pay", conversation="c") if not crashed else await agent.resume("c")) == [status]
    assert asked == [(key, 5) for key in bank.keys]


async def test_an_idempotent_write_runs_once_more_without_new_checks_or_approval():
    bank, checks = Bank(pay(), "Paid.", troubles=[OSError()]), []
    agent = bank.agent(
        idempotent=True, approval=True, reconcile=lambda: None, check=lambda: checks.append(bank.keys[:])
    )
    waiting = await agent.run("Pay", conversation="c")
    assert statuses(await agent.approve("c", waiting.approvals[0].id, by="ops")) == ["ok"]
    assert bank.keys == [bank.keys[0]] * 2
    assert checks == [[], []]


@pytest.mark.parametrize("second", [OSError(), ToolError("Already paid.")])
async def test_only_success_settles_the_second_try_and_there_is_no_third(second):
    bank = Bank(pay(), troubles=[OSError(), second])
    agent = bank.agent(idempotent=True)
    await agent.run("Pay", conversation="c")
    assert statuses(await agent.resume("c")) == ["unknown"]
    assert len(bank.keys) == 2


async def test_a_crash_in_the_second_try_leads_to_no_third():
    bank = Bank(pay(), troubles=[OSError()])
    await bank.crash("finished", idempotent=True)
    assert (await bank.agent(idempotent=True).resume("c")).reason == "unknown_write"
    assert len(bank.keys) == 2


@pytest.mark.parametrize(("hours", "status"), [(0.9, "ok"), (1.1, "unknown")])
async def test_a_key_is_trusted_for_an_hour(hours, status):
    bank = Bank(pay(), "Paid.")
    await bank.crash("intended", lands=True, idempotent=True)
    bank.clock.skip(hours=hours)
    assert statuses(await bank.agent(idempotent=True).resume("c")) == [status]


@pytest.mark.parametrize("options", [{"idempotent": True}, {"reconcile": lambda: Absent()}])
@pytest.mark.parametrize("deploy", ["adds", "drops"])
async def test_a_way_to_recover_must_be_declared_both_before_and_after_a_deploy(options, deploy):
    bank = Bank(pay())
    await bank.crash("finished", **(options if deploy == "drops" else {}))
    assert (await bank.agent(**(options if deploy == "adds" else {})).resume("c")).reason == "unknown_write"
    assert bank.paid == [5]


async def test_an_open_write_whose_tool_is_gone_goes_to_a_person():
    bank = Bank(pay(), "Paid.")
    await bank.crash("finished", idempotent=True)
    agent = bank.agent({"tools": []})
    assert (await agent.resume("c")).reason == "unknown_write"
    await agent.settle("c", "call_1", happened=True, by="ops")
    assert (await agent.resume("c")).output == "Paid."


async def test_a_timeout_is_unknown_whatever_errors_are_called_clean():
    @tool(effect="write", timeout=0.01, clean_errors=[OSError])  # TimeoutError is one
    async def pay() -> None:
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel([call("pay")]), tools=[pay], store="memory://")
    assert (await agent.run("Pay")).reason == "unknown_write"


async def test_a_new_message_after_a_crash_settles_the_open_write_and_skips_the_rest():
    bank, options = Bank([pay(1), pay(2)], "Only the first."), {"reconcile": lambda: Happened("found")}
    await bank.crash("finished", message={"message_id": "m1"}, **options)
    agent = bank.agent(**options)
    assert (await agent.run("Stop!", conversation="c")).output == "Only the first."
    old = await agent.run("Pay", conversation="c", message_id="m1")
    assert (old.reason, statuses(old), bank.paid) == ("superseded", ["ok", "skipped"], [1])
    assert "found" in bank.heard


async def test_a_new_message_after_a_crash_is_only_stored_if_the_write_stays_unknown():
    bank = Bank(pay())
    await bank.crash("finished")
    outcome = await bank.agent().run("Well?", conversation="c")
    assert (outcome.reason, outcome.briefing.meanwhile) == ("unknown_write", (("user", "Well?"),))


async def test_settle_stores_its_result_or_raises():
    class Unreadable:
        def __str__(self):
            raise ValueError

    agent = Bank(pay(), troubles=[OSError()]).agent()
    await agent.run("Pay", conversation="c")
    for bad in ({"happened": False, "result": "R-1"}, {"happened": True, "result": Unreadable()}):
        with pytest.raises(InvalidInput):
            await agent.settle("c", "call_1", **bad, by="ops")
    for _ in range(2):
        await agent.settle("c", "call_1", happened=True, result="R-1", by="ops")
    with pytest.raises(WrongState, match="not stored"):
        await agent.settle("c", "call_1", happened=True, result="R-2", by="ops")
