"""A write that answers after it was given up on."""

import asyncio
from itertools import permutations

import pytest

from agentloop import Absent, Budget, ConversationBusy, Done, StoreError, ToolError
from agentloop.stores import MemoryStore
from tests.support.stores import failing_once
from tests.writes.bank import Bank, Gate, pay, statuses

SHORT = Budget(seconds=0.3)


@pytest.mark.parametrize("order", list(permutations(["late", "settle", "resume", "message"])), ids="-".join)
@pytest.mark.parametrize(("truth", "verdict"), [(True, True), (True, False), (False, True), (False, False)])
async def test_the_truth_wins_in_every_order(order, truth, verdict):
    gate = Gate(None if truth else ToolError("declined"))
    bank = Bank(pay(), *["Noted."] * 4, troubles=[gate])
    agent = bank.agent(timeout=0.001)
    assert (await agent.run("Pay", conversation="c")).reason == "unknown_write"
    is_wrong = verdict != truth
    for step in order:
        before = await agent.status("c")
        if step == "late":
            gate.open()
            await agent.aclose()
            after = await agent.status("c")
            if is_wrong and order.index("settle") < order.index("late"):
                assert after.reason == "unknown_write" and "after all" in after.briefing.why
                assert [item.id for item in await agent.inbox()] == [after.id]
            else:
                assert after.path == before.path
        elif step == "settle":
            (answer,) = await asyncio.gather(
                agent.settle("c", "call_1", happened=verdict, by="ops"), return_exceptions=True
            )
            assert isinstance(answer, Exception) == (is_wrong and order.index("late") < order.index("settle"))
        else:
            await (agent.resume("c") if step == "resume" else agent.run("Any news?", conversation="c"))

    assert isinstance(await agent.resume("c"), Done)
    await agent.run("Thanks", conversation="c")
    assert [entry for entry in await agent.history("c") if entry.kind == "finished"][-1].source == "late"
    assert bank.heard.count("receipt 1" if truth else "declined") == bank.heard.count("Any news?") == 1
    assert len(bank.keys) == 1


async def test_a_write_that_is_still_running_is_neither_reconciled_nor_run_again():
    gate, asked = Gate(), []
    bank = Bank(pay(), troubles=[gate])
    agent = bank.agent(timeout=0.001, idempotent=True, reconcile=lambda: asked.append(1) or Absent())
    await agent.run("Pay", conversation="c")
    await agent.resume("c")
    await agent.sweep()
    gate.open()
    await agent.aclose()
    assert (statuses(await agent.status("c")), asked, bank.paid) == (["ok"], [], [5])


async def test_a_write_that_passes_the_deadline_keeps_the_lease_and_its_result(store_url):
    gate = Gate()
    bank = Bank(pay(), "Paid.", troubles=[gate], store=store_url)
    agent = bank.agent(approval=True)
    await agent.inbox()  # connecting is not what is being timed
    waiting = await agent.run("Pay", conversation="c", budget=Budget(seconds=0.6))
    outcome = await agent.approve("c", waiting.approvals[0].id, by="ops")
    assert (outcome.reason, statuses(outcome)) == ("time", ["unknown"])
    with pytest.raises(ConversationBusy):
        await agent.run("Hello?", conversation="c", budget=Budget(seconds=0.01))
    gate.open()
    assert statuses(await agent.resume("c", grant=Budget(seconds=60))) == ["ok"]
    assert "receipt 1" in bank.heard


async def test_it_keeps_the_lease_even_if_the_handoff_could_not_be_stored():
    gate = Gate()
    bank = Bank(pay(), "Paid.", troubles=[gate], store=failing_once(MemoryStore(), "stopped"))
    agent = bank.agent(reconcile=lambda: Absent())
    with pytest.raises(StoreError):
        await agent.run("Pay", conversation="c", budget=SHORT)
    assert await agent.sweep() == []
    gate.open()
    await agent.aclose()
    assert statuses(await agent.status("c")) == ["ok"]


async def test_a_late_result_does_not_reach_a_new_conversation_of_the_same_name():
    gate = Gate(ToolError("declined"))
    agent = Bank(pay(), pay(), "Paid.", troubles=[gate]).agent
    first = agent(timeout=0.001)
    await first.run("Pay", conversation="c")
    await gate.reached()
    await first.settle("c", "call_1", happened=False, by="ops")
    await first.delete("c")
    await agent().run("Pay", conversation="c")
    gate.open()
    await first.aclose()
    assert statuses(await first.status("c")) == ["ok"]


async def test_a_resume_does_not_pass_over_a_contradiction_that_its_caller_has_not_seen():
    late = Gate()
    bank = Bank(pay(), troubles=[late])
    agent = bank.agent(timeout=0.001)
    await agent.run("Pay", conversation="c")
    await agent.settle("c", "call_1", happened=False, by="ops")
    reads = bank.store.read

    async def read_then_let_it_land(key, start=0):
        seen, bank.store.read = await reads(key, start), reads
        late.open()
        await agent.aclose()
        return seen

    bank.store.read = read_then_let_it_land
    assert "after all" in (await agent.resume("c", by="ops")).briefing.why
