"""Cancelling, interrupting, closing and exiting, above all with a write in flight."""

import asyncio
import subprocess
import sys
from contextlib import closing

import pytest

from agentloop import Agent, ApprovalClosed, Budget, ConversationBusy, ConversationNotFound, tool
from agentloop.stores import MemoryStore
from agentloop.stores.base import Key, Lease
from agentloop.testing import ScriptedModel, call, hang
from tests.support.processes import PATIENCE, until
from tests.support.stores import Tapped, store_at
from tests.writes.bank import Bank, Gate, begin, interrupt, pay, statuses


async def test_a_cancel_through_another_connection_stops_a_model_call(store_url):
    bank = Bank(hang(), "Hello.", store=store_url)
    running = begin(bank.agent())
    await until(lambda: bank.model.requests)
    with closing(store_at(store_url)) as elsewhere:
        assert (await bank.agent({"store": elsewhere}).cancel("c", by="ops")).reason == "cancelled"
    assert (await running).reason == (await bank.agent().resume("c")).reason == "cancelled"
    assert [entry.by for entry in await bank.agent().history("c") if entry.kind == "stopped"][-1] == "ops"
    assert (await bank.agent().run("Hi", conversation="c")).output == "Hello."


async def test_a_cancel_lets_the_write_in_flight_finish_and_starts_no_other():
    gate = Gate()
    bank = Bank([pay(1), pay(2)], "Hello.", troubles=[gate])
    agent = bank.agent()
    running = begin(agent)
    await gate.reached()
    queued, cancelling = begin(agent, "Hi"), asyncio.create_task(agent.cancel("c"))
    await asyncio.sleep(0)
    gate.open()
    assert statuses(await cancelling) == statuses(await running) == ["ok", "skipped"]
    assert ((await queued).output, bank.paid) == ("Hello.", [1])


async def test_a_cancel_that_meets_an_intent_stops_its_write():
    async def cancel(kinds):
        if "intended" in kinds:
            cancels.append(asyncio.create_task(agent.cancel("c")))
            await asyncio.sleep(0)

    bank, cancels = Bank(pay(), store=Tapped(MemoryStore(), cancel)), []
    agent = bank.agent()
    assert statuses(await agent.run("Pay", conversation="c")) == statuses(await cancels[0]) == ["skipped"]
    assert bank.keys == []


async def test_a_cancel_closes_approvals_and_leaves_a_finished_run_alone():
    agent = Bank(pay(), "Hello.").agent(approval=True)
    waiting = await agent.run("Pay", conversation="c")
    assert (await agent.cancel("c")).reason == "cancelled"
    with pytest.raises(ApprovalClosed):
        await agent.approve("c", waiting.approvals[0].id, by="ops")
    assert await agent.run("Hi", conversation="c") == await agent.cancel("c")


async def test_a_cancel_cannot_bury_the_open_write_of_a_crashed_run():
    bank = Bank(pay())
    await bank.crash("finished")
    assert (await bank.agent().cancel("c")).reason == "unknown_write"


async def test_an_interruption_lets_the_write_finish_and_aclose_waits_for_it(store_url):
    gate = Gate()
    bank = Bank([pay(1), pay(2)], "Paid.", troubles=[gate], store=store_url)
    agent = bank.agent()
    running = begin(agent)
    await gate.reached()
    running.cancel()
    closed = asyncio.create_task(agent.aclose())
    await asyncio.sleep(0)
    gate.open()
    await closed
    assert await agent.sweep() == []
    assert [(item.abandoned, statuses(item)) for item in await agent.inbox()] == [(True, ["ok", "pending"])]
    assert (await agent.resume("c")).output == "Paid."
    assert bank.paid == [1, 2]


async def test_aclose_gives_up_on_a_write_that_hangs(monkeypatch):
    monkeypatch.setattr("agentloop.engine.tasks.GRACE_SECONDS", 0.01)
    gate = Gate()
    agent = Bank(pay(), troubles=[gate]).agent(timeout=0.001)
    await agent.run("Pay", conversation="c")
    await agent.aclose()
    assert statuses(await agent.status("c")) == ["unknown"]
    gate.open()


async def test_messages_wait_their_turn_in_order_or_are_told_that_it_is_busy(store_url):
    gate = Gate()
    bank = Bank(pay(), *["Noted."] * 5, troubles=[gate], store=store_url)
    agent = bank.agent()
    runs = [begin(agent)]
    await gate.reached()
    runs += [begin(agent, text) for text in "abcde"]
    with pytest.raises(ConversationBusy, match="Nothing was recorded"):
        await agent.run("impatient", conversation="c", budget=Budget(seconds=0.01))
    await interrupt(runs.pop(3))
    gate.open()
    await asyncio.gather(*runs)
    assert bank.model.requests[-1].texts == ["Pay", *"abde"]


def test_the_end_of_asyncio_run_waits_for_a_sync_write(store_url):
    gate = Gate()
    agent = Bank([pay(1), pay(2)], troubles=[gate], store=store_url).agent()

    async def main():
        begin(agent)
        asyncio.create_task(asyncio.sleep(3600)).add_done_callback(lambda _: gate.open())  # at the loop's shutdown
        await gate.reached()

    asyncio.run(main())
    assert statuses(agent.status_sync("c")) == ["ok", "pending"]


def test_the_end_of_asyncio_run_cuts_an_async_write_short_and_records_it_as_unknown(store_url):
    started = []

    @tool(effect="write", clean_errors=[Exception])
    async def pay() -> None:
        started.append(True)
        await asyncio.Event().wait()

    async def main():
        begin(agent)
        await until(lambda: started)

    agent = Agent(ScriptedModel([call("pay")]), tools=[pay], store=store_url)
    asyncio.run(main())
    assert agent.status_sync("c").reason == "unknown_write"


LEAVES_A_WRITE = """
import atexit, sys, threading, time
from agentloop import Agent, tool
from agentloop.testing import ScriptedModel, call

exiting = threading.Event()

@tool(effect="write", timeout=0.001)
def pay() -> None:
    exiting.wait()
    time.sleep(0.05)

agent = Agent(ScriptedModel([call("pay")]), tools=[pay], store=sys.argv[1])
assert agent.run_sync("Pay", conversation="c").reason == "unknown_write"
atexit.register(exiting.set)
"""


def test_the_interpreter_waits_for_a_write_and_exits_in_silence(store_url):
    ended = subprocess.run([sys.executable, "-c", LEAVES_A_WRITE, store_url], capture_output=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"", b"")
    assert statuses(Bank(store=store_url).agent().status_sync("c")) == ["ok"]


async def test_a_cancel_for_a_dead_worker_holds_even_if_a_sweep_comes_first(store_url):
    bank, key = Bank(pay(), store=store_url), Key("agent", "c")
    store = bank.agent().setup.store
    await Bank(pay(), store=store).crash("intended")
    await store.acquire(Lease(key, lambda signal: None))  # stands for the dead worker's, which has yet to lapse
    await store.cancel(key)
    store.transact(lambda execute: execute("UPDATE agentloop_conversations SET lease_until = 0", ()))

    with pytest.raises(ConversationNotFound):
        await bank.agent().run("Mine now", conversation="c", owner="stranger")
    await bank.agent().sweep()
    assert ((await bank.agent().status("c")).reason, bank.paid) == ("cancelled", [])
    bank.model = ScriptedModel(["Hello."])
    assert (await bank.agent().run("Hi", conversation="c")).output == "Hello."


async def test_a_cancel_reaches_a_worker_that_takes_the_lease_after_it_was_sent(store_url):
    bank = Bank(hang(), store=store_url)
    running = begin(bank.agent())
    await until(lambda: bank.model.requests)
    with closing(store_at(store_url)) as elsewhere:
        signals, store = [], Tapped(elsewhere)

        async def first_goes_astray(key):
            signals.append(key)
            if len(signals) > 1:
                await elsewhere.cancel(key)

        store.cancel = first_goes_astray
        assert (
            (await bank.agent({"store": store}).cancel("c", by="ops")).reason == (await running).reason == "cancelled"
        )


async def test_a_cancel_that_names_a_finished_run_leaves_the_next_one_alone(store_url):
    gate, bank = Gate(), Bank("One.", "Two.", store=store_url)
    first = await bank.agent().run("First", conversation="c")
    second = begin(bank.agent({"load_deps": lambda owner: gate()}), "Second")
    await gate.reached()
    cancelling = asyncio.create_task(bank.agent().cancel("c", run=first.run))
    await asyncio.sleep(0.1)
    gate.open()
    assert ((await cancelling).output, (await second).output) == ("One.", "Two.")


async def test_what_a_verb_returns_is_in_a_durable_commit():
    store, durable = MemoryStore(), []
    tapped = Tapped(store)
    tapped.append = lambda *args, **options: durable.append(options["durable"]) or store.append(*args, **options)
    agent = Bank("Hello.", store=tapped).agent()
    await agent.run("Hi", conversation="c")
    await agent.reply("c", "Hello from us too.", by="ops")
    assert durable == [False, True, True]
