"""Deleting a conversation, and exporting or deleting an owner."""

import asyncio
import json
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from agentloop import Agent, Allowance, Policy, ToolRules, WrongState, tool
from agentloop.core.ledger import Meter
from agentloop.stores import SQLiteStore, erasure
from agentloop.testing import ScriptedModel, call
from tests.ledger.kit import TABLES, Shop, ids
from tests.writes.bank import Bank, Gate, pay

EVERYTHING = (*TABLES, "totals", "aliases", "receipts")


async def used(shop, owner):
    now = shop.clock.time() // 86_400 * 86_400
    meters = [Meter(each, True, now - 86_400, now + 2 * 86_400) for each in ("refund.amount", "tokens")]
    return [total.used for total in await shop.store.totals("agent", owner, meters)]


@pytest.mark.parametrize("verb", ["delete", "prune"])
async def test_deleting_removes_text_and_keeps_figures(shop, verb):
    outcome, agent = await shop.refund("c", "ann", why="secret", text="A secret"), shop.agent()
    spending = await agent.spending()
    await (agent.delete("c", by="ops") if verb == "delete" else agent.prune(timedelta(0)))
    assert "secret" not in str(await shop.rows()) and await agent.conversations() == []
    (write,) = await agent.writes(owner="ann")
    assert (write.conversation, write.arguments, write.status) == ("c", {"amount": "12.50"}, "ok")
    assert await agent.spending() == spending
    assert await used(shop, "ann") == [Decimal("12.5"), outcome.usage.total_tokens]
    await shop.chat("c", "bob")
    assert await agent.conversations(text="ann") == [] and ids(await agent.conversations(owner="bob")) == ["c"]


class Line(BaseModel):
    sku: str
    count: int
    price: float | None
    parts: list["Line"] = []


@tool(effect="write")
def pay_out(customer: int, ssn: str, split: dict[str, int], lines: list[Line], cents: int, fee: int, sum: Decimal):
    """Pay."""


async def test_what_is_kept_of_arguments_depends_on_what_each_field_is(store):
    line = {"sku": "7", "count": 2, "price": 0.5}
    given = call("pay_out", customer=150, ssn="219", split={"Ann": 5}, lines=[line], cents=150, fee=3, sum="1500000000")
    policy = Policy(
        allowances=[Allowance("pay_out.cents", 1000)], tools={"pay_out": ToolRules(approval_above={"fee": 9})}
    )
    agent = Agent(ScriptedModel([given, "Done."]), tools=[pay_out], policy=policy, store=store)
    await agent.run("Pay", conversation="c", owner="150")
    await agent.delete("c", by="ops")
    amounts = {"cents": 150, "fee": 3, "sum": "1500000000"}
    assert (await agent.writes())[0].arguments == {"customer": 150, "lines": [{"count": 2, "price": 0.5}], **amounts}
    await agent.derive(policy=Policy(tools=policy.tools)).delete_owner("150", by="ops")  # the total names `cents`
    assert (await agent.writes())[0].arguments == {"lines": [{"price": 0.5}], **amounts}


async def test_an_export_has_all_of_one_owner_and_nothing_of_others(shop):
    await shop.refund("gone", "ann", amount="1")
    await shop.refund("a", "ann", text="My lamp")
    await shop.refund("b", "bob", text="Other words")
    await shop.chat("a", "ann", "Other words", name="other")
    agent, seen = shop.agent(), []
    await agent.delete("gone", by="ops")
    data = await agent.export_owner("ann", by="ops", on_progress=lambda *told: seen.append(told))
    text = json.dumps(data, allow_nan=False)
    assert "My lamp" in text and "Other words" not in text and "bob" not in text and seen == [(0, 1), (1, 1)]
    (conversation,) = data["conversations"]
    assert [each["kind"] for each in conversation["entries"]] == [e.kind for e in await agent.history("a", by="ops")]
    assert [each["arguments"] for each in data["writes"]] == [{"amount": "1"}, {"amount": "12.50", "why": "torn"}]
    (total,) = [each for each in await agent.spending() if each.key == "ann"]
    assert sum(Decimal(each["cost"]) for each in data["spending"]) == total.cost
    assert (await agent.export_owner("nobody", by="ops"))["conversations"] == []


async def test_deleting_an_owner_removes_their_id_and_keeps_their_allowances_until_periods_end(shop, monkeypatch):
    monkeypatch.setattr(erasure, "_PAGE", 2)
    await shop.refund("annie-0", "annie")
    await shop.agent().delete("annie-0", by="ops")
    await shop.refund("annie-1", "annie", why="annie's lamp")
    asked = await shop.refund("annie-2", "annie", approval="owner")
    await shop.agent("Done.", approval="owner").approve("annie-2", asked.approvals[0].id, owner="annie")
    await shop.refund("b", "bob")
    await shop.chat("kept", "annie", name="other")
    agent, seen, before = shop.agent(), [], await used(shop, "annie")
    by_model = await agent.spending(group="model")
    erased = await agent.delete_owner("annie", by="ops", on_progress=lambda *told: seen.append(told))
    assert erased == ["annie-1", "annie-2"] and seen == [(0, 2), (1, 2), (2, 2)]
    assert await shop.agent(name="other").delete_owner("annie", by="ops") == ["kept"]
    assert "annie" not in str(await shop.rows(EVERYTHING))
    assert [(each.conversation, each.owner, each.arguments) for each in await agent.writes()][1:] == [
        (None, None, {"amount": "12.50"})
    ] * 3
    assert [each.key for each in await agent.spending()] == [None, "bob"]
    await agent.rebuild_ledger()
    assert await agent.spending(group="model") == by_model
    assert (await used(shop, "annie"), await used(shop, None)) == (before, [0, 0])
    shop.clock.skip(seconds=33 * 86_400)
    await agent.sweep()
    await shop.agent(name="other").sweep()
    assert await shop.rows(("totals", "aliases")) == {"totals": [], "aliases": []}
    for table in "spend", "writes":
        assert sorted(await shop.sql(f"SELECT DISTINCT owner FROM agentloop_{table}")) == [("bob",), ("erased:",)]
    assert await agent.delete_owner("annie", by="ops") == []


@pytest.mark.parametrize("trouble", [{"approval": True}, {"why": "break"}])
async def test_an_owner_with_an_open_case_or_write_is_left_whole(shop, trouble):
    await shop.chat("a", "ann")
    await shop.refund("open", "ann", **trouble)
    before = await shop.rows(EVERYTHING)
    with pytest.raises(WrongState, match="'open'"):
        await shop.agent().delete_owner("ann", by="ops")
    assert await shop.rows(EVERYTHING) == before


async def test_a_live_run_is_left_to_end_before_anything_is_deleted(shop):
    await shop.chat("a", "ann")
    bank = Bank(pay(), troubles=[gate := Gate(OSError())], store=shop.store)
    running = asyncio.create_task(bank.agent().run("Pay", conversation="b", owner="ann"))
    await gate.reached()
    deleting = asyncio.create_task(shop.agent().delete_owner("ann", by="ops"))
    await asyncio.sleep(0.05)
    gate.open()
    with pytest.raises(WrongState):
        await deleting
    assert (await running).state == "handed_off" and len(await shop.agent().conversations()) == 2


async def test_no_file_of_sqlites_has_a_deleted_owner(tmp_path):
    shop = Shop(SQLiteStore(tmp_path / "db"))
    for number in range(3):
        await shop.refund(f"annie-{number}", "annie", why="a lamp", text="My lamp")
    await shop.agent().delete_owner("annie", by="ops")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    shop.store.close()
    assert b"annie" not in stored and b"lamp" not in stored
