"""The journal as it is stored."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

from agentloop import Agent, Budget, Context, Happened
from agentloop.core.codec import FORMAT
from agentloop.core.journal import Entry
from agentloop.stores import open_store
from agentloop.testing import ScriptedModel, call
from tests.waiting.kit import RECEIPT, SEND, Desk
from tests.writes.bank import Bank, pay, statuses


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def stored(request):
    return Path(__file__).with_name(f"format_{request.param}.sql").read_text(encoding="utf-8")


@pytest.fixture
def old_store(store_url, stored, request):
    if store_url.startswith("sqlite"):
        with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(f"BEGIN; {stored} COMMIT;")
    else:
        script = stored.replace("CAST(", "convert_to(").replace(" AS BLOB)", ", 'UTF8')").replace("BLOB", "BYTEA")
        request.getfixturevalue("postgres").execute(script.replace(" WITHOUT ROWID", ""), store_url)
    return store_url


async def test_each_format_opens_and_holds_every_kind_of_entry(old_store, request):
    agent = Bank(store=old_store).agent()
    assert [item.conversation for item in await agent.inbox()] == ["handoff", "crashed", "approval"]
    entries = await agent.history("handoff", by="ops") + await agent.history("long")
    if request.node.callspec.params["stored"] == FORMAT:
        newer = await agent.history("waiting", by="ops") + await agent.history("traced")
        newer += await agent.derive(name="finance").history("two", by="ops")
        assert set(map(type, entries + newer)) == set(get_args(Entry)), (
            "Add the new kinds with tests/stores/make_fixture.py."
        )
    assert {entry.tool for entry in entries if entry.kind in ("intended", "decided")} == {"pay"}
    assert (await agent.run("Pay", conversation="handoff", owner="ann", message_id="m1")).output == 'Paid "40", café.'


@pytest.mark.parametrize("stored", range(3, FORMAT + 1), indirect=True)
async def test_a_reply_that_was_stored_is_known_by_its_id(old_store):
    agent = Bank(store=old_store).agent()
    before = await agent.history("handoff", by="ops")
    await agent.reply("handoff", "We're on it.", by="ops", message_id="r1")
    assert await agent.history("handoff", by="ops") == before


async def test_a_handoff_that_was_stored_resumes_and_knows_its_write(old_store):
    bank = Bank(pay(1), "Done.", store=old_store)
    assert statuses(await bank.agent().resume("handoff", grant=Budget(steps=2), by="ops")) == ["ok", "repeated"]
    assert "on it." in bank.heard and bank.paid == []


@pytest.mark.parametrize("stored", range(2, FORMAT + 1), indirect=True)
async def test_a_wait_that_was_stored_is_completed_with_its_agent_and_events(old_store):
    billing = Agent(model := ScriptedModel(["It has arrived."]), name="billing", store="memory://")
    agent = Agent(ScriptedModel([]), transfers=[billing], store=old_store)
    (wait,) = (await agent.status("waiting", owner="ann")).waits
    assert (await agent.complete("waiting", wait.call, result="T-1", source="bank")).output == "It has arrived."
    assert "The parcel has come." in model.requests[-1].texts[-1]
    assert [each["id"] for each in (await agent.read("waiting", by="ops")).data()["events"]] == ["e2"]


@pytest.mark.parametrize("stored", range(2, FORMAT + 1), indirect=True)
async def test_a_vote_that_was_stored_counts_and_so_does_the_ledger(old_store):
    bank = Bank("Done.", store=old_store)
    agent = bank.agent({"name": "finance"})
    (approval,) = (await agent.status("two", by="ops")).approvals
    assert (await agent.spending())[0].tokens == (await agent.status("two", by="ops")).usage.total_tokens
    await agent.approve("two", approval.id, by="kim")
    assert [(each.arguments, each.approvers) for each in await agent.writes()] == [({"amount": 70}, ("sam", "kim"))]


async def test_a_conversation_that_was_stored_takes_an_event_a_wait_and_a_transfer(old_store):
    d = Desk(SEND, "Sent.")
    agent = Agent(ScriptedModel([call("transfer_to_billing")]), transfers=[d.build(name="billing")], store=old_store)
    (wait,) = (await agent.wake("long", "The refund is due.")).waits
    assert (await agent.complete("long", wait.call, result=RECEIPT)).output == "Sent."


async def test_a_shortened_conversation_that_was_stored_goes_on_from_its_summary(old_store):
    bank = Bank("Still here.", store=old_store)
    assert (await bank.agent().run("Hello?", conversation="long")).output == "Still here."
    assert "A summary." in bank.heard


async def test_a_crash_that_was_stored_is_reconciled_under_its_key(old_store, stored):
    def look(ctx: Context, amount):
        return Happened([amount, ctx.idempotency_key in stored])

    outcome = await Bank("Done.", store=old_store).agent(reconcile=look).resume("crashed")
    assert (outcome.output, outcome.calls[0].result["data"]) == ("Done.", [7, True])


@pytest.mark.parametrize(("seconds", "status"), [(-60, "ok"), (10**9, "pending")])
async def test_an_approval_that_was_stored_is_given_or_has_expired(old_store, seconds, status):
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
