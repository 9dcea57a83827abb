"""The overview's figures, and the inbox's filters and counts."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from agentloop import Allowance, Budget, InboxCounts, InvalidInput, Policy
from agentloop.testing import ScriptedModel, call
from tests.ledger.kit import ids
from tests.support.stores import Crash, crashing


@pytest.fixture(autouse=True)
def morning(shop):
    shop.clock.skip(seconds=86_400 + 60 - shop.clock.time() % 86_400)


async def out_of_steps(shop, conversation, owner=None):
    shop.clock.skip(seconds=1)
    agent = shop.agent(call("refund", amount="1"), budget=Budget(steps=1, wrap_up=False))
    return await agent.run("Refund it", conversation=conversation, owner=owner)


async def test_a_run_counts_once_by_where_it_last_rested_and_a_handoff_stays_counted(shop):
    await shop.chat("a")
    await shop.chat("a")
    for conversation in "bcde":
        await out_of_steps(shop, conversation)
    await shop.refund("f", why="break")
    await shop.refund("g", why="fail")
    await shop.refund("h", approval=True)
    shop.clock.skip(minutes=1)
    await shop.agent("Done.").resume("b", grant=Budget(steps=5), by="ops")
    shop.clock.skip(minutes=1)
    await shop.agent().resolve("c", output="Sorted.", by="ops")
    shop.clock.skip(minutes=8)
    await shop.agent().cancel("d", by="ops")

    found = await shop.agent().overview()

    assert found.runs == {"done": 4, "handed_off": 2, "awaiting_approval": 1, "cancelled": 1, "resolved": 1}
    assert found.handoffs == {"steps": 4, "unknown_write": 1}
    assert found.writes == {"refund": {"ok": 4, "error": 1, "unknown": 1}}
    decided = found.handoff_decisions
    assert decided.results == {"cancelled": 1, "resolved": 1, "resumed": 1}
    assert (decided.median, decided.p90) == pytest.approx((125, 604), abs=10)
    await shop.agent().rebuild_ledger()
    assert await shop.agent().overview() == found


async def test_approvals_are_timed_but_for_those_that_expire_or_are_the_owners(shop):
    for minutes in range(1, 11):
        asked = await shop.refund(f"c{minutes}", approval=True)
        shop.clock.skip(minutes=minutes)
        agent = shop.agent("Done.", approval=True)
        await (agent.approve if minutes > 3 else agent.deny)(asked.conversation, asked.approvals[0].id, by="ops")
    asked = await shop.refund("own", "ann", approval="owner")
    await shop.agent("Done.", approval="owner").approve("own", asked.approvals[0].id, owner="ann")
    await shop.refund("forgotten", approval=True)
    shop.clock.skip(days=9)
    await shop.agent("Sorry.", approval=True).sweep()

    decided = (await shop.agent().overview()).approval_decisions

    assert decided.results == {"approved": 7, "denied": 3, "expired": 1}
    assert (decided.median, decided.p90) == pytest.approx((300, 540), abs=10)


async def test_a_period_has_each_of_its_days_and_the_allowances_as_they_stood_at_its_end(shop):
    allowances = [Allowance("refund.amount", 100, period="day"), Allowance("cost", 1, per="owner")]
    agent, midnight = (
        shop.agent(policy=Policy(allowances=allowances)),
        shop.now.replace(minute=0, second=0, microsecond=0),
    )
    for day in range(20):
        await shop.refund(f"c{day}", amount=f"{day}.50")
        shop.clock.skip(days=1)

    found = await agent.overview(since=midnight - timedelta(days=1), until=midnight + timedelta(days=17))

    assert [bool(day.cost) for day in found.days] == [False, *[True] * 17]
    assert found.days[1:] == tuple(await agent.spending(group="day"))[:17]
    assert (found.runs, found.writes) == ({"done": 17}, {"refund": {"ok": 17}})
    (spent,) = await agent.spending(since=found.allowances[1].starts, until=found.allowances[1].ends)
    assert [(each.limit, each.used) for each in found.allowances] == [(100, Decimal("16.50")), (1, spent.cost)]
    assert len((await agent.overview()).days) == 30
    assert (await agent.overview(since=midnight, until=midnight)).days == ()
    assert (await shop.agent(name="other").overview()).runs == {}


async def test_an_allowance_for_each_owner_shows_the_most_that_one_has_used(shop):
    measures = "refund.amount", "refund", "tokens"
    agent = shop.agent(policy=Policy(allowances=[Allowance(each, 10**6, "owner", "day") for each in measures]))
    assert [each.used for each in (await agent.overview()).allowances] == [0, 0, 0]
    await shop.refund("yesterday", "bo", "900")
    shop.clock.skip(days=1)
    for number, (owner, amount) in enumerate([("ann", "10.25"), ("ann", "10"), ("ann", "1"), ("bo", "30.50")]):
        await shop.refund(f"c{number}", owner, amount)
    await shop.refund("failed", "cy", "500", why="fail")

    tokens = max(each.tokens for each in await agent.spending(since=shop.now - timedelta(hours=1)))
    assert [each.used for each in (await agent.overview()).allowances] == [Decimal("30.50"), 3, tokens]


@pytest.mark.parametrize("since", [datetime(2001, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC), "today"])
async def test_a_period_that_is_too_long_or_is_none_is_refused(shop, since):
    with pytest.raises(InvalidInput):
        await shop.agent().overview(since=since)


async def test_deleting_changes_no_figure_and_leaves_nothing_of_a_case(shop):
    for conversation in "ab":
        await out_of_steps(shop, conversation, "ann")
        await shop.chat(conversation, "ann", "My name is Ann Smith")
    await shop.agent().resolve("a", output="Sorted.", by="ops")
    before = await shop.agent().overview()
    await shop.agent().delete("b", by="ops")
    await shop.agent().delete_owner("ann", by="ops")
    assert await shop.agent().overview() == before and (await shop.agent().count_inbox()).total == 0
    rows = await shop.rows()
    assert "Smith" not in str(rows) and not any(spent[5] in str(rows["tallies"]) for spent in rows["spend"])


async def test_the_inbox_is_filtered_paged_and_counted(shop):
    agent = shop.agent()
    await shop.chat("closed")
    await shop.refund("a1", approval=True)
    await out_of_steps(shop, "h1")
    with pytest.raises(Crash):
        await shop.agent("Hi.").derive(store=crashing(shop.store, "replied", lands=False)).run("Hi", conversation="x")
    await shop.refund("u", why="break")
    await shop.refund("a2", approval=True)
    await out_of_steps(shop, "h2")
    for conversation in ("a2", "x"):
        await agent.claim(conversation, by="sam")
    await shop.chat("h2", text="Hello?")

    async def paged(**filters):
        found = []
        while page := await agent.inbox(limit=1, after=found[-1].cursor if found else None, **filters):
            found += page
        return ids(found)

    kinds = {"approval": ["a1", "a2"], "handoff": ["h1", "h2"], "unknown_write": ["u"], "abandoned": ["x"]}
    assert {kind: await paged(kind=kind) for kind in kinds} == kinds
    assert await paged(claimed_by="sam") == ["x", "a2"] and await paged(unread=True) == ["h2"]
    assert await paged(claimed_by="") == ["a1", "h1", "u", "h2"] and await paged(claimed_by="", kind="abandoned") == []
    counts = {kind: len(found) for kind, found in kinds.items()}
    assert await agent.count_inbox() == InboxCounts(6, counts, {"sam": 2}, 4, 1)

    await agent.settle("u", (await agent.status("u")).calls[0].id, happened=True, by="ops")
    await agent.reply("h2", "We are on it.", by="ops")
    assert await paged(kind="handoff") == ["h1", "u", "h2"] and await paged(unread=True) == []
    for wrong in ({"kind": "handoffs"}, {"claimed_by": 7}):
        with pytest.raises(InvalidInput):
            await agent.inbox(**wrong)


async def test_a_run_that_has_its_worker_is_not_counted_as_abandoned(shop):
    asked, gate = asyncio.Event(), asyncio.Event()

    class Slow(ScriptedModel):
        async def complete(self, request):
            asked.set()
            await gate.wait()
            return await super().complete(request)

    agent = shop.agent().derive(model=Slow(["Hi."]))
    running = asyncio.create_task(agent.run("Hi"))
    await asked.wait()
    assert (await agent.count_inbox()).total == 0 and await agent.inbox(kind="abandoned") == []
    gate.set()
    await running


async def test_a_search_is_counted_and_shows_what_it_found(shop):
    await shop.refund("asked", "ann", why="x" * 90 + " order Ü-17 is torn", approval=True)
    await shop.chat("later", "bob")
    await shop.chat("later", "bob", "It was Ü-17")
    await shop.chat("first", text="Where is ü-17?")
    agent = shop.agent()

    found = {each.conversation: each.found for each in await agent.conversations(text="Ü-17")}

    assert found == {"first": "", "later": "it was ü-17", "asked": "x" * 33 + ' order ü-17 is torn"}'}
    assert ids(await agent.conversations(state="open")) == ["asked"]
    for filters, count in [({}, 3), ({"state": "closed"}, 2), ({"owner": "bob"}, 1), ({"since": shop.now}, 0)]:
        assert [await agent.count_conversations(text=text, **filters) for text in (None, "ü-17", "zq")] == [
            count,
            count,
            0,
        ]
