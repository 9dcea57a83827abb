"""Lists of conversations and of writes, and sums of spending."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from agentloop import InvalidInput, State
from agentloop.stores import MemoryStore
from tests.ledger.kit import Shop, ids


async def pages(verb, **filters):
    found = []
    while page := await verb(limit=2, after=found[-1].cursor if found else None, **filters):
        found += page
    return found


async def test_conversations_are_listed_latest_first_and_filtered(shop):
    await shop.chat("a", "ann", "First " + "x" * 300)
    await shop.refund("b", "bob", approval=True)
    await shop.refund("c", None, why="break")
    await shop.chat("d", "ann")
    await shop.chat("e", "ann", name="other")
    await shop.chat("a", "ann", "Second")
    agent = shop.agent()
    found = await agent.conversations()
    assert [(each.conversation, each.owner, each.state) for each in found] == [
        ("a", "ann", "done"),
        ("d", "ann", "done"),
        ("c", None, "handed_off"),
        ("b", "bob", "awaiting_approval"),
    ]
    assert found[0].request == "First " + "x" * 194 and shop.now - found[0].updated < timedelta(seconds=1)
    assert await pages(agent.conversations) == found
    assert ids(await pages(agent.conversations, owner="ann")) == ["a", "d"]
    assert ids(await agent.conversations(state=State.HANDED_OFF)) == ["c"]
    assert ids(await agent.conversations(state="done", owner="bob")) == []
    for count, each in enumerate(found, 1):
        assert await agent.conversations(since=each.updated) == found[:count]


async def test_text_is_found_literally_and_in_any_case(shop):
    await shop.chat("Order-1", "Ann@example.com", "Die STRASSE, 100% off")
    await shop.chat("Order-1", "Ann@example.com", "and a_b [x]* or 'y'?")
    await shop.refund("two", "bob", why='a "Torn" café\\\n\0')
    await shop.chat("three", "cy", "100 off, axb")
    agent = shop.agent()
    for text in "order-1", "ANN@EX", "straße", "0% o", "%", "a_b", "[x]*", "'y'?":
        assert ids(await agent.conversations(text=text)) == ["Order-1"], text
    for text in '"torn" CAFÉ\\\n', "12.50", "\0":
        assert ids(await agent.conversations(text=text)) == ["two"], text
    for text in "Hi.", "refunded", "threecy", "three\x1fcy", "' OR 1=1 --", "t.o", "t*o":
        assert await agent.conversations(text=text) == [], text
    assert ids(await agent.conversations(text="off", owner="cy")) == ["three"]


async def test_rare_and_common_text_are_paged_in_the_same_order(shop):
    for number in range(30):
        await shop.chat(f"c{number}", text="Hello needle" if number in (0, 1, 3, 29) else "Hello")
    agent = shop.agent()
    assert ids(await pages(agent.conversations, text="needle", state="done")) == ["c29", "c3", "c1", "c0"]
    assert await pages(agent.conversations, text="hello") == (everything := await agent.conversations())
    assert ids(await pages(agent.conversations, text="needle", since=everything[-2].updated)) == ["c29", "c3", "c1"]


async def test_writes_show_how_each_stands_and_who_approved_it(shop):
    await shop.refund("a", "ann")
    await shop.refund("b", "bob", why="fail")
    unknown = await shop.refund("c", why="break")
    asked = await shop.refund("d", "ann", approval=True)
    await shop.refund("e", "ann", name="other")
    agent = shop.agent("Done.", approval=True)
    assert [each.status for each in await agent.writes()] == ["unknown", "error", "ok"]
    await agent.approve("d", asked.approvals[0].id, arguments={"amount": "3", "why": "less"}, by="ops")
    await agent.settle("c", unknown.calls[0].id, happened=True, by="ops")
    found = await agent.writes()
    assert [(each.conversation, each.owner, each.status, each.approvers) for each in found] == [
        ("d", "ann", "ok", ("ops",)),
        ("c", None, "ok", ()),
        ("b", "bob", "error", ()),
        ("a", "ann", "ok", ()),
    ]
    (intent,) = [each for each in await agent.history("d", by="ops") if each.kind == "intended"]
    assert (found[0].call, found[0].idempotency_key) == (intent.call, intent.key)
    assert found[0].arguments == {"amount": "3", "why": "less"}
    assert await pages(agent.writes, tool="refund", until=shop.now) == found
    assert ids(await agent.writes(owner="ann", tool="refund")) == ["d", "a"] and await agent.writes(tool="pay") == []
    assert ids(await agent.writes(since=found[2].at, until=found[0].at)) == ["c", "b"]


async def test_spending_is_what_the_runs_cost(shop):
    first = [await shop.refund("a", "ann"), await shop.chat("b", "bob")]
    day, _ = shop.now, shop.clock.skip(seconds=70 * 86_400)
    runs = [*first, await shop.chat("c", "ann"), await shop.chat("d")]
    await shop.refund("e", "ann", name="other")
    agent = shop.agent()

    def sums(*numbers):
        usages = [runs[number].usage for number in numbers]
        return sum(each.total_tokens for each in usages), sum(Decimal(f"{each.cost:.9f}") for each in usages)

    async def spent(**filters):
        return [(each.key, (each.tokens, each.cost)) for each in await agent.spending(**filters)]

    assert await spent() == [("ann", sums(0, 2)), (None, sums(3)), ("bob", sums(1))] and sums(1)[1] > 0
    assert await spent(group="model") == [(agent.setup.routes[0].model.name, sums(0, 1, 2, 3))]
    assert await spent(group="day") == [(str(day.date()), sums(0, 1)), (str(shop.now.date()), sums(2, 3))]
    assert await spent(until=day) == [("ann", sums(0)), ("bob", sums(1))]
    assert await spent(since=day, until=datetime.max.replace(tzinfo=UTC), group="day") == [
        (str(shop.now.date()), sums(2, 3))
    ]
    assert await shop.agent(name="nobody").spending() == []


def test_each_verb_has_a_sync_twin():
    agent = Shop(MemoryStore()).agent("Hi.")
    agent.run_sync("Hello", conversation="c", owner="ann")
    agent.migrate_sync()
    agent.rebuild_ledger_sync()
    assert (ids(agent.conversations_sync()), agent.writes_sync(), agent.spending_sync()[0].key) == (["c"], [], "ann")
    assert agent.export_owner_sync("ann", by="ops")["owner"] == "ann"
    assert agent.delete_owner_sync("ann", by="ops") == ["c"]


@pytest.mark.parametrize(
    ("verb", "arguments", "words"),
    [
        ("conversations", {"state": "handedoff"}, "Did you mean 'handed_off'"),
        ("conversations", {"since": datetime(2030, 1, 1)}, "since= takes a datetime with a time zone"),
        ("conversations", {"text": 7}, "text= takes a string"),
        ("conversations", {"owner": ""}, "owner must be"),
        ("conversations", {"limit": True}, "limit must be"),
        ("conversations", {"after": "nan:c"}, "cursor"),
        ("writes", {"after": "1.0:c"}, "cursor"),
        ("writes", {"limit": 1001}, "limit must be"),
        ("writes", {"tool": "a\0"}, "tool must be"),
        ("writes", {"until": "2030-01-01"}, "until= takes a datetime"),
        ("spending", {"group": "tokens) --"}, "Choose from: day, model, owner"),
        ("spending", {"since": datetime.now(UTC), "until": datetime.min.replace(tzinfo=UTC)}, "before since"),
        ("export_owner", {"owner": None, "by": "ops"}, "owner must be"),
        ("delete_owner", {"owner": "ann", "by": None}, "by must be"),
        ("migrate", {"on_progress": 1}, "takes a function"),
    ],
)
async def test_bad_input_says_what_to_pass(verb, arguments, words):
    with pytest.raises(InvalidInput, match=words):
        await getattr(Shop(MemoryStore()).agent(), verb)(**arguments)
