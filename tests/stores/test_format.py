"""The journal as it is stored."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

from agentloop import Budget, Context, Happened
from agentloop.core.journal import Entry
from agentloop.stores import open_store
from tests.writes.bank import Bank, pay, statuses

FORMAT_1 = Path(__file__).with_name("format_1.sql").read_text(encoding="utf-8")


@pytest.fixture
def old_store(store_url, request):
    if store_url.startswith("sqlite"):
        with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(f"BEGIN; {FORMAT_1} COMMIT;")
    else:
        script = FORMAT_1.replace("CAST(", "convert_to(").replace(" AS BLOB)", ", 'UTF8')").replace("BLOB", "BYTEA")
        request.getfixturevalue("postgres").execute(script, store_url)
    return store_url


async def test_format_1_opens_and_holds_every_kind_of_entry(old_store):
    agent = Bank(store=old_store).agent()
    assert [item.conversation for item in await agent.inbox()] == ["handoff", "crashed", "approval"]
    entries = await agent.history("handoff", by="ops") + await agent.history("long")
    assert set(map(type, entries)) < set(get_args(Entry))
    assert (await agent.run("Pay", conversation="handoff", owner="ann", message_id="m1")).output == 'Paid "40", café.'


async def test_a_handoff_of_format_1_resumes_and_knows_its_write(old_store):
    bank = Bank(pay(1), "Done.", store=old_store)
    assert statuses(await bank.agent().resume("handoff", grant=Budget(steps=2), by="ops")) == ["ok", "repeated"]
    assert "on it." in bank.heard and bank.paid == []


async def test_a_shortened_conversation_of_format_1_goes_on_from_its_summary(old_store):
    bank = Bank("Still here.", store=old_store)
    assert (await bank.agent().run("Hello?", conversation="long")).output == "Still here."
    assert "A summary." in bank.heard


async def test_a_crash_of_format_1_is_reconciled_under_its_key(old_store):
    def look(ctx: Context, amount):
        return Happened([amount, ctx.idempotency_key in FORMAT_1])

    outcome = await Bank("Done.", store=old_store).agent(reconcile=look).resume("crashed")
    assert (outcome.output, outcome.calls[0].result["data"]) == ("Done.", [7, True])


@pytest.mark.parametrize(("seconds", "status"), [(-60, "ok"), (10**9, "pending")])
async def test_an_approval_of_format_1_is_given_or_has_expired(old_store, seconds, status):
    bank = Bank("Done.", store=old_store)
    agent = bank.agent(approval=True)
    (approval,) = (await agent.status("approval")).approvals
    bank.clock.skip(seconds=approval.expires.timestamp() + seconds - time.time())
    outcome = await (agent.approve("approval", approval.id, by="ops") if status == "ok" else agent.resume("approval"))
    assert statuses(outcome) == [status]


async def test_ten_times_the_steps_take_ten_times_the_bytes(store_url):
    async def grow(steps):
        agent = Bank(*map(pay, range(steps - 1)), "Done.", store=store_url).agent()
        assert (await agent.run("Pay", budget=Budget(steps=steps))).output == "Done."
        query = "SELECT SUM(LENGTH(entries)) FROM agentloop_commits"
        return open_store(store_url).transact(lambda execute: execute(query, ()))[0][0]

    short = await grow(10)
    long = await grow(100) - short
    print(f"10 steps: {short} bytes; 100 steps: {long} bytes")
    assert 9 < long / short < 11
