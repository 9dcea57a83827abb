"""Filling the ledger from the journals of older tables, and rebuilding it."""

import asyncio
import os
import signal
import time
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pytest

from agentloop import Agent
from agentloop.core.ledger import Meter
from agentloop.stores import backlog
from agentloop.testing import ScriptedModel
from tests.ledger.kit import TABLES, Shop, ids
from tests.stores.test_format import old_store, stored  # noqa: F401
from tests.support.processes import Child, race
from tests.support.stores import store_at

EVER = Meter("refund.amount", False, 0.0, 2.0**32)


@pytest.fixture
def old(store_url):
    with closing(store_at(store_url)) as store:
        yield Shop(store)


def raw(shop, *statements):
    """With no regard for whether the ledger is whole."""
    return shop.store.transact(lambda execute: [execute(each, ()) for each in statements][-1])


def go_back_to_version_1(shop):
    raw(
        shop,
        *(f"DROP TABLE agentloop_{each}" for each in (*TABLES, "totals", "aliases", "receipts", "hash_key")),
        "DROP TABLE agentloop_versions",
        "ALTER TABLE agentloop_conversations DROP COLUMN mail",
        "DROP INDEX agentloop_backlog",
        "ALTER TABLE agentloop_conversations DROP COLUMN in_ledger",
        "DELETE FROM agentloop_format WHERE version > 1",
    )
    shop.store.close()


def go_back_to_version_2(shop):
    columns = "since", "reason", "kind", "claimed_by", "unread"
    raw(
        shop,
        "DROP TABLE agentloop_tallies",
        "DROP TABLE agentloop_versions",
        "DROP INDEX agentloop_summaries_by_kind",
        *(f"ALTER TABLE agentloop_summaries DROP COLUMN {column}" for column in columns),
        "ALTER TABLE agentloop_conversations DROP COLUMN mail",
        "DELETE FROM agentloop_format WHERE version > 2",
    )
    shop.store.close()


def backlog_of(shop):
    return raw(shop, "SELECT COUNT(*) FROM agentloop_conversations WHERE in_ledger = 0")[0][0]


def multiply(shop, first, last):
    """Copies of the conversations whose ids have no slash."""
    numbers = f"WITH RECURSIVE copies(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM copies WHERE n < {last})"
    real = "CROSS JOIN copies WHERE id IN ('a', 'b')"
    kept = "length, token, lease_until, cancel, since, working, due, updated, in_ledger, mail"
    raw(
        shop,
        f"""{numbers} INSERT INTO agentloop_commits SELECT journal || '/' || n, position, format, entries
        FROM agentloop_conversations JOIN agentloop_commits USING (journal) {real} AND agent = 'agent'""",
        f"""{numbers} INSERT INTO agentloop_conversations SELECT agent, id || '/' || n, journal || '/' || n, {kept}
        FROM agentloop_conversations {real} AND agent = 'agent'""",
    )


async def live(shop):
    await shop.refund("a", "ann", why='a "torn" lamp')
    await shop.chat("a", "ann", "Thank you")
    await shop.refund("b", why="fail")
    await shop.refund("c", "bob", why="break")
    await shop.agent().reply("c", "We are on it.", by="ops")
    asked = await shop.refund("d", "bob", approval=True)
    await shop.agent("Done.", approval=True).approve("d", asked.approvals[0].id, by="ops")
    await shop.agent("Noted.").wake("d", "It has been paid.")
    return await shop.rows()


async def test_a_rebuilt_ledger_equals_the_live_one_and_keeps_deleted_conversations(shop):
    await shop.refund("gone", "cy")
    await shop.agent().delete("gone", by="ops")
    rows, seen = await live(shop), []
    assert await shop.store.totals("agent", None, [EVER]) == [(50, 0)]
    await shop.sql("DELETE FROM agentloop_writes WHERE owner = 'bob'")
    await shop.sql("UPDATE agentloop_spend SET tokens = 1 WHERE owner <> 'cy'")
    await shop.sql("UPDATE agentloop_summaries SET state = 'failed', search = '', bits0 = 0")
    await shop.sql("UPDATE agentloop_totals SET used = '1'")
    for _ in range(2):
        await shop.agent().rebuild_ledger(on_progress=lambda *told: seen.append(told))
        assert await shop.rows() == rows
    assert await shop.store.totals("agent", None, [EVER]) == [(50, 0)] and seen == [(4, 4)] * 2


async def test_a_rebuild_loses_nothing_of_runs_that_go_on_meanwhile(old):
    async def talk():
        for _ in range(8):
            await old.refund("a", "ann")

    talking = asyncio.create_task(talk())
    while not talking.done():
        await old.agent().rebuild_ledger()
    await talking
    rows = await old.rows()
    await old.agent().rebuild_ledger()
    assert await old.rows() == rows and len(rows["writes"]) == 8


@pytest.mark.parametrize("first", ["migrate", "conversations", "spending", "writes", "totals"])
async def test_whatever_needs_the_ledger_first_fills_it(old, first):
    rows = await live(old)
    await old.chat("a", name="other")
    go_back_to_version_1(old)
    assert backlog_of(old) == 5
    if first == "totals":
        assert await old.store.totals("agent", None, [EVER]) == [(Decimal("37.5"), 0)]
    else:
        assert await getattr(old.agent(), first)() != []
    assert backlog_of(old) == 1 and await old.rows() == rows


async def test_tables_of_version_2_gain_what_they_lack_and_double_nothing(old):
    rows = await live(old)
    assert await old.store.totals("agent", None, [EVER]) == [(Decimal("37.5"), 0)]
    go_back_to_version_2(old)
    assert backlog_of(old) == 4
    assert await old.rows() == rows and len(rows["tallies"]) == 8
    assert await old.store.totals("agent", None, [EVER]) == [(Decimal("37.5"), 0)]


async def test_stores_of_each_earlier_release_are_filtered_and_counted(old_store):  # noqa: F811
    agent = Agent(ScriptedModel([]), store=old_store)
    kinds = {"handoff": ["handoff"], "abandoned": ["crashed"], "approval": ["approval"], "unknown_write": []}
    assert {kind: ids(await agent.inbox(kind=kind)) for kind in kinds} == kinds
    assert (await agent.count_inbox()).total == 3
    found = await agent.overview(until=(await agent.conversations())[0].updated + timedelta(days=1))
    assert found.handoffs["steps"] and found.runs["handed_off"] == found.runs["awaiting_approval"] == 1
    assert found.approval_decisions.results["approved"] and found.writes["pay"]["ok"]


async def test_a_conversation_is_entered_before_it_is_added_to_or_erased(old):
    await live(old)
    go_back_to_version_1(old)
    await old.refund("a", "ann", amount="1")
    await old.agent().delete("d", by="ops")
    assert backlog_of(old) == 2
    assert ids(await old.agent().writes()) == ["a", "d", "c", "b", "a"]
    assert ids(await old.agent().conversations(text="thank")) == ["a"]
    rows = await old.rows()
    await old.agent().rebuild_ledger()
    assert await old.rows() == rows and len(rows["summaries"]) == 3


@pytest.mark.parametrize("damage", ["entries = '[{'", "format = 99"])
async def test_a_damaged_journal_counts_as_far_as_it_can_be_read_and_blocks_nothing(old, damage, caplog):
    await live(old)
    journal = "(SELECT journal FROM agentloop_conversations WHERE id = '{}')".format
    last = f"(SELECT MAX(position) FROM agentloop_commits WHERE journal = {journal('a')})"
    if "entries" in damage and old.store.dialect.bytes_type == "BLOB":
        damage = "entries = CAST('[{' AS BLOB)"
    raw(old, f"UPDATE agentloop_commits SET {damage} WHERE journal = {journal('a')} AND position = {last}")
    raw(old, f"UPDATE agentloop_commits SET {damage} WHERE journal = {journal('b')}")
    go_back_to_version_1(old)
    assert ids(await old.agent().writes()) == ["d", "c", "a"]
    assert caplog.text.count("ledger_journal_unreadable") == 2 and "lamp" not in caplog.text


async def test_processes_that_fill_it_at_once_or_are_killed_double_nothing(old, store_url, monkeypatch):
    await old.refund("a", "ann")
    await old.chat("b", "bob")
    (one,) = await old.agent().spending(group="model")
    multiply(old, 1, 59)
    go_back_to_version_1(old)
    monkeypatch.setattr(backlog, "BATCH", 7)

    async def migrate(_):
        await Shop(store_at(store_url)).agent().migrate()

    async def die():
        enter, batches = backlog.enter, []

        def dying(*arguments, **options):
            batches.append(enter(*arguments, **options))
            if len(batches) == 3:  # with its rows written, and not committed
                os.kill(os.getpid(), signal.SIGKILL)

        backlog.enter = dying
        await migrate(0)

    with Child(die) as child:
        child.process.join(30)
    assert 106 <= backlog_of(old) < 120
    race(4, migrate)
    assert backlog_of(old) == 0
    (total,) = await old.agent().spending(group="model")
    assert (total.tokens, total.cost, len(await old.agent().writes())) == (60 * one.tokens, 60 * one.cost, 60)


@pytest.mark.slow
async def test_a_hundred_thousand_conversations_are_migrated(old):
    await old.refund("a", "ann")
    await old.chat("b", "bob")
    (one,) = await old.agent().spending(group="model")
    for first in range(1, 50_000, 2500):
        multiply(old, first, min(first + 2499, 49_999))
    go_back_to_version_1(old)
    began, seen = time.monotonic(), []
    await old.chat("new", name="other")
    opened = time.monotonic()
    await old.agent().migrate(on_progress=lambda *told: seen.append(told))
    print(f"The first run took {opened - began:.2f} s, and the migration {time.monotonic() - opened:.1f} s.")
    assert seen == sorted(seen) and len(seen) > 100 and seen[-1] == (100_000, 100_000)
    (total,) = await old.agent().spending(group="model")
    assert (total.tokens, total.cost) == (50_000 * one.tokens, 50_000 * one.cost)
    assert await old.store.totals("agent", None, [EVER]) == [(625_000, 0)]
