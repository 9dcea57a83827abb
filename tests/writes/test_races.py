"""Real processes that contend for one conversation."""

import asyncio
import os
import signal
from contextlib import closing

import pytest

from agentloop import Absent, ApprovalClosed, ConversationBusy, Happened
from agentloop.stores import open_store
from tests.support.processes import Child, race, until
from tests.support.stores import Tapped, store_at
from tests.writes.bank import Bank, Gate, begin, pay, statuses


async def test_eight_processes_give_one_approval(store_url):
    bank = Bank(pay(), "Paid.", store=store_url)
    agent = bank.agent(approval=True)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals

    async def approve(number):
        return (await agent.approve("c", asked.id, by=f"ops-{number}")).output, len(bank.paid)

    assert sorted(race(8, approve)) == [("Paid.", 0)] * 7 + [("Paid.", 1)]


@pytest.mark.slow
async def test_eight_processes_disagree_over_one_approval(store_url):
    bank = Bank(pay(), "Over.", store=store_url)
    agent = bank.agent(approval=True)
    (asked,) = (await agent.run("Pay", conversation="c")).approvals

    async def decide(number):
        try:
            return statuses(await (agent.approve if number % 2 else agent.deny)("c", asked.id, by="ops")), bank.paid
        except ApprovalClosed:
            return None, bank.paid

    answers, effects = zip(*race(8, decide), strict=True)
    assert (list(answers), sum(map(len, effects))) in [([None, ["ok"]] * 4, 1), ([["denied"], None] * 4, 0)]


@pytest.mark.slow
async def test_eight_processes_talk_in_one_conversation(store_url):
    def answer(request):
        return f"To {request.texts[-1]}" if request.results else pay()

    async def talk(number):
        bank = Bank(*[answer] * 3, store=store_url)
        own = await bank.agent().run(f"#{number}", conversation="c")
        shared = await bank.agent().run("all", conversation="c", message_id="m")
        return own.output, shared.run, len(bank.paid)

    outputs, runs, effects = zip(*race(8, talk), strict=True)
    assert list(outputs) == [f"To #{number}" for number in range(8)]
    assert len(set(runs)) == sum(effects) == 1
    said = [entry.text for entry in await Bank(store=store_url).agent().history("c") if entry.kind == "said"]
    assert sorted(said) == [*(f"#{number}" for number in range(8)), "all"]


@pytest.mark.slow
async def test_a_tool_that_outlasts_the_lease_keeps_it(store_url):
    gate = Gate()
    with closing(store_at(store_url, lease_seconds=1)) as store:
        bank = Bank(pay(), "Paid.", troubles=[gate], store=store)
        running = begin(bank.agent(idempotent=True))
        await gate.reached()
        rival = bank.agent({"store": store_url}, idempotent=True)
        for _ in range(13):
            await asyncio.sleep(0.1)
            assert await rival.sweep() == await rival.inbox() == []
        gate.open()
        assert ((await running).output, len(bank.keys)) == ("Paid.", 1)


async def while_frozen(store_url, where, meanwhile, **options):
    """Freezes a worker until `meanwhile` has taken its conversation over. Returns what it paid."""

    async def worker():
        def freeze():
            # Within a transaction that locks nothing, so that no other thread is caught in one that does.
            store.transact(lambda execute: os.kill(os.getpid(), signal.SIGSTOP), writes=False)

        async def at(moment, kinds):
            if where in (f"{moment} {kind}" for kind in kinds):
                freeze()

        store = store_at(store_url, lease_seconds=0.4)
        tapped = Tapped(store, lambda kinds: at("before", kinds), lambda kinds: at("after", kinds))
        bank = Bank(pay(), "Stale.", troubles=[freeze] if where == "in the write" else [], store=tapped)
        agent = bank.agent(**options)
        with pytest.raises(ConversationBusy, match="lost its lease"):
            await agent.run("Pay", conversation="c")
        await agent.aclose()
        return bank.paid

    with Child(worker) as child:
        assert os.WIFSTOPPED(os.waitpid(child.process.pid, os.WUNTRACED)[1])
        await meanwhile()
        os.kill(child.process.pid, signal.SIGCONT)
        return child.result()


@pytest.mark.parametrize(
    ("where", "script"), [("before replied", [pay()]), ("before intended", []), ("after intended", [pay()])]
)
@pytest.mark.slow
async def test_a_thawed_worker_stores_nothing_and_starts_no_write(store_url, where, script):
    bank, journal = Bank(*script, "Paid.", store=open_store(store_url)), []
    agent = bank.agent(reconcile=lambda: Absent())

    async def take_over():
        assert (await until(agent.sweep))[0].output == "Paid."
        journal.extend(await agent.history("c"))

    assert await while_frozen(store_url, where, take_over, reconcile=lambda: None) == []
    assert (await agent.history("c"), bank.paid) == (journal, [5])


@pytest.mark.parametrize(("finding", "state"), [(None, "handed_off"), (Happened(), "done"), (Absent(), "handed_off")])
@pytest.mark.slow
async def test_a_thawed_worker_adds_only_the_result_of_its_write(store_url, finding, state):
    agent = Bank("Over.", store=store_url).agent(reconcile=lambda: finding)
    assert await while_frozen(store_url, "in the write", lambda: until(agent.sweep), reconcile=lambda: None) == [5]
    outcome = await agent.status("c")
    assert (outcome.state, outcome.calls[0].result["data"]) == (state, "receipt 1")
    assert "Stale." not in str(await agent.history("c"))
