"""Nothing grows or piles up without a bound."""

import asyncio
import threading

import pytest

from agentloop import Budget, HandOff, InvalidInput, tool
from agentloop.testing import call
from agentloop.threads import PerProcess
from tests.loop.kit import ledger, scripted
from tests.support.processes import until
from tests.writes.bank import Bank, Gate, pay, statuses


async def test_a_reply_with_too_many_calls_runs_none_and_is_sent_back():
    write, paid = ledger()
    flood, most = ([pay(n) for n in range(count)] for count in (257, 256))
    with scripted(flood, most, "Paid.", tools=[write]) as (agent, model):
        assert len((await agent.run("Pay")).calls) == len(paid) == 256
    assert "at most 256 calls" in model.requests[1].texts[-1]


async def test_a_call_that_gets_no_thread_fails_cleanly_and_threads_come_back(monkeypatch):
    monkeypatch.setattr("agentloop.toolkit.jobs._free_threads", PerProcess(lambda: threading.Semaphore(1)))
    gate, bank = Gate(), Bank(pay(), "Later.", pay(), "Paid.")
    with scripted(call("hold"), "Held.", tools=[tool(lambda: gate(), name="hold", effect="read")]) as (agent, _):
        holding = asyncio.create_task(agent.run("Hold"))
        await gate.reached()
        refused = await bank.agent().run("Pay")
        gate.open()
        await holding
    assert "could not start" in refused.calls[0].result["error"]
    assert (statuses(await bank.agent().run("Pay")), bank.paid) == (["ok"], [5])


@pytest.mark.parametrize(("text", "fits"), [("Hello?", 200), ("word " * 20_000, 2)])
async def test_only_so_much_can_be_said_into_a_handoff(text, fits):
    agent = Bank(pay(), "Here.", troubles=[HandOff("Help.")]).agent()
    for each in ["Pay", *[text] * fits]:
        await agent.run(each, conversation="c")
    with pytest.raises(InvalidInput, match="not stored"):
        await agent.run(text, conversation="c")
    assert len((await agent.status("c")).briefing.meanwhile) == fits
    assert (await agent.resume("c")).output == "Here."


async def test_a_row_of_the_inbox_is_short_and_status_has_it_all():
    long = tool(lambda **_: "x" * 3000, name="long", effect="read", schema={"type": "object"})
    with scripted([*[call("long")] * 59, call("long", text="x" * 3000)], tools=[long]) as (agent, _):
        whole = await agent.run("word " * 10_000, conversation="c", budget=Budget(steps=1, tokens=10**7))
        (row,) = await agent.inbox()
    assert (row.id, row.cursor, len(row.calls), len(whole.calls)) == (whole.id, whole.cursor, 50, 60)
    assert row.briefing.request.endswith("more characters]") and len(row.briefing.request) < 2100
    assert all(len(each.result["data"]) < 2100 and len(each.arguments_json) < 2100 for each in row.briefing.done)


async def test_a_notification_that_keeps_failing_is_tried_ever_more_rarely():
    told = []
    bank = Bank(pay(), troubles=[OSError()])
    agent = bank.agent({"on_handoff": lambda item: told.append(item) or 1 / 0})
    await agent.run("Pay")
    counts = []
    for seconds in (0, 11, 11, 11):
        bank.clock.skip(seconds=seconds)
        for _ in range(5):
            await agent.sweep()
        counts.append(len(told))
    assert counts == [3, 4, 4, 5]


async def test_a_notification_that_is_running_is_not_started_again_by_any_process(store_url):
    told, gate = [], Gate()
    bank = Bank(pay(), troubles=[OSError()], store=store_url)
    agent, other = (bank.agent({"on_handoff": lambda item: told.append(item) or gate()}) for _ in range(2))
    running = asyncio.create_task(agent.run("Pay"))
    await until(lambda: told)
    assert await other.sweep() == await agent.sweep() == []
    gate.open()
    await running
    await agent.aclose()
    assert (await other.sweep(), len(told)) == ([], 1)
