"""The inbox, the sweep, pruning and notifications."""

import asyncio
from datetime import timedelta

import pytest

from agentloop import ConversationNotFound, HandedOff, HandOff, InvalidInput, NeedsApproval, Working
from agentloop.stores import open_store
from agentloop.testing import hang
from tests.support.processes import until
from tests.support.stores import Crash, crashing
from tests.writes.bank import Bank, Gate, begin, interrupt, pay


def names(items):
    return [item.conversation for item in items]


async def handoffs(conversations, store=None):
    count = len(conversations)
    agent = Bank(*[pay()] * count, troubles=[HandOff("Help.")] * count, store=store).agent()
    for conversation in conversations:
        await agent.run("Pay", conversation=conversation)
    return agent


async def test_the_inbox_lists_what_is_open_and_prune_spares_it(store_url):
    bank = Bank(pay(), pay(), pay(), "Done.", hang(), hang(), troubles=[OSError()], store=open_store(store_url))
    agent = bank.agent()
    await agent.run("Pay", conversation="handoff")
    await bank.agent(approval=True).run("Pay", conversation="approval")
    await bank.crash("intended")
    await agent.run("Hi", conversation="done")
    live, left = begin(agent, conversation="live"), begin(agent, conversation="left")
    await until(lambda: len(bank.model.requests) == 6)
    await interrupt(left)

    inbox = await agent.inbox()
    assert names(inbox) == ["handoff", "approval", "c"]
    assert [type(item) for item in inbox] == [HandedOff, NeedsApproval, Working]
    assert await bank.agent({"name": "other"}).prune(timedelta(0)) == await agent.prune(timedelta(hours=1)) == []
    assert sorted(await agent.prune(timedelta(0))) == ["done", "left"]
    with pytest.raises(ConversationNotFound):
        await agent.status("done")
    assert await agent.inbox() == inbox
    await interrupt(live)


async def test_paging_sees_each_item_once_while_earlier_ones_are_closed(store_url):
    conversations = ["e", "d:1", "c\n", "é", "a"]
    agent, seen, after = await handoffs(conversations, store_url), [], None
    while page := await agent.inbox(limit=2, after=after):
        seen, after = seen + names(page), page[-1].cursor
        await agent.resolve(page[-1].conversation, by="ops")
    assert seen == conversations


async def test_a_damaged_journal_neither_shortens_a_page_nor_hides_the_rest(store_url):
    agent = await handoffs("abcd", store_url)
    damage = """UPDATE agentloop_commits SET entries = ?
        WHERE journal IN (SELECT journal FROM agentloop_conversations WHERE id < 'c')"""
    open_store(store_url).transact(lambda execute: execute(damage, [b"[{"]))
    assert names(await agent.inbox(limit=2)) == ["c", "d"]


async def test_an_item_that_moves_while_a_page_is_read_makes_it_skip_nothing(monkeypatch):
    bank = Bank(*[pay()] * 3, troubles=[HandOff("Help.")] * 3)
    agent, waiting = bank.agent(), bank.store.waiting
    for conversation in "ab":
        await agent.run("Pay", conversation=conversation)

    async def list_then_move(*arguments):
        monkeypatch.undo()
        places = await waiting(*arguments)
        await agent.resume("a")
        return places

    monkeypatch.setattr(bank.store, "waiting", list_then_move)
    (first,) = await agent.inbox(limit=1)
    assert names([first, *await agent.inbox(after=first.cursor)]) == ["b", "a"]


@pytest.mark.parametrize("bad", [{"limit": 0}, {"limit": 1001}, {"after": "c"}, {"after": "nan:c"}, {"after": 5}])
async def test_a_bad_page_is_refused(bad):
    with pytest.raises(InvalidInput):
        await Bank().agent().inbox(**bad)


async def test_the_sweep_recovers_what_it_can_and_leaves_the_rest_in_the_inbox():
    bank = Bank(pay(1), pay(2), "Paid.")
    await bank.crash("intended", message={"conversation": "needs-deps", "deps": "db"})
    await bank.crash("intended")
    agent = bank.agent()
    swept = await asyncio.gather(agent.sweep(), agent.sweep())
    assert (names(swept[0] + swept[1]), bank.paid) == (["c"], [2])
    assert names(await agent.inbox()) == ["needs-deps"]


async def test_a_run_that_kills_every_worker_goes_to_a_person():
    bank = Bank(*[pay()] * 4)
    await bank.crash("replied")
    for _ in range(3):
        assert await bank.agent({"store": crashing(bank.store, "replied", lands=False)}).sweep() == []
    (outcome,) = await bank.agent().sweep()
    assert "died 4 times" in outcome.briefing.why


async def test_a_sweep_that_is_stopped_does_not_strand_its_runs():
    bank, gate = Bank(pay(), "Paid."), Gate()
    await bank.crash("intended")
    agent = bank.agent(check=gate.__call__)
    sweeping = asyncio.create_task(agent.sweep())
    await gate.reached()
    await interrupt(sweeping)
    gate.open()
    await agent.aclose()
    assert (await agent.status("c")).output == "Paid."


@pytest.mark.parametrize("callback", ["on_handoff", "on_approval"])
async def test_a_notification_is_repeated_with_its_id_until_it_gets_through(store_url, callback):
    told = []

    def tell(item):
        told.append(item.id)
        if len(told) < 3:
            raise ConnectionError

    bank = Bank(pay(), troubles=[OSError()], store=store_url)
    agent = bank.agent({callback: tell}, approval=callback == "on_approval")
    await agent.run("Pay", conversation="c")
    await agent.run("Hello?", conversation="c")
    for _ in range(4):
        await agent.sweep()
    assert told == [told[0]] * 3


async def test_a_notification_outlives_a_crash():
    told, bank = [], Bank(pay(), troubles=[OSError()])
    with pytest.raises(Crash):
        await bank.agent({"on_handoff": told.append, "store": crashing(bank.store, "stopped", lands=True)}).run("Pay")
    assert told == []
    assert await bank.agent({"on_handoff": told.append}).sweep() == told != []


async def test_a_callback_may_decide_the_approval_itself():
    async def approve(approval):
        await agent.approve(approval.conversation, approval.id, by="robot")

    bank = Bank([pay(1), pay(2)], "Paid.")
    agent = bank.agent({"on_approval": approve}, approval=True)
    await agent.run("Pay", conversation="c")
    await agent.aclose()
    assert ((await agent.status("c")).output, bank.paid) == ("Paid.", [1, 2])
