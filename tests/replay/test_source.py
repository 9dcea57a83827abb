"""The store is only read, whatever release wrote it; and what it keeps of each version."""

import asyncio
import gc
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_hex

import pytest

from agentloop import Agent, Allowance, ConversationNotFound, InvalidInput, Later, Policy, Staff, StoreError, tool
from agentloop.core.codec import FORMAT
from agentloop.replay import replay, versions
from agentloop.stores import MemoryStore, SQLiteStore
from agentloop.stores.dialects import Transaction
from agentloop.stores.sql import SQLStore
from agentloop.testing import ScriptedModel, hang
from tests.replay.kit import LOOK, Shop, assert_replays, refund
from tests.support.processes import until
from tests.writes.bank import Bank


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_each_format_replays_and_its_file_stays_as_it_was(version, tmp_path):
    script = (Path(__file__).parents[1] / f"stores/format_{version}.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as connection:
        connection.executescript(f"BEGIN; {script} COMMIT;")
    before, bank = path.read_bytes(), Bank(store=SQLiteStore(path))

    def send(cents: int) -> Later[str]:
        raise AssertionError

    reader = Agent(ScriptedModel([]), name="reader", store="memory://").as_tool("Reads.")
    billing = Agent(ScriptedModel([]), name="billing", tools=[tool(send, effect="write")], store="memory://")
    tools = [bank.tool(approval=lambda amount: amount > 7), reader]
    agent = bank.agent({"tools": tools, "transfers": [billing]})
    report = await assert_replays(agent)
    assert {"handoff", "crashed", "approval", "long"} <= {each.conversation for each in report.results}
    laxer = await replay(agent.derive(tools=[bank.tool(), reader]), text="pay", recorded_model=True)
    assert {each.conversation for each in laxer.diverged} == {"handoff", "approval"}
    if version > 1:
        mail = tool(lambda: "", effect="read", name="mail", untrusted=True)
        policy, tools = Policy(allowances=[Allowance("pay.amount", 50)]), [mail, bank.tool(approval=Staff(count=2))]
        await assert_replays(bank.agent({"name": "finance", "policy": policy, "tools": tools}))
    await agent.aclose()
    assert (path.read_bytes() == before, list(tmp_path.iterdir()), bank.paid) == (True, [path], [])


async def test_a_store_in_use_is_not_written_to_and_a_missing_one_is_not_made(tmp_path):
    shop = Shop(SQLiteStore(tmp_path / "runs.db"))
    with pytest.raises(StoreError):
        await replay(shop.agent(), recorded_model=True)
    assert list(tmp_path.iterdir()) == []
    await shop.record(LOOK, refund(), "Done.")
    before = [(tmp_path / name).read_bytes() for name in ("runs.db", "runs.db-wal")]
    assert (await replay(shop.agent(refund(), "Paid.", instructions="Be quick."))).passed
    assert [(tmp_path / name).read_bytes() for name in ("runs.db", "runs.db-wal")] == before
    await shop.store.aclose()


async def test_a_store_of_the_users_own_kind_is_left_open(tmp_path):
    inner, closed = SQLiteStore(tmp_path / "runs.db"), []

    class Own(SQLStore):
        dialect, transact = Transaction, staticmethod(inner.transact)

        def close(self):
            closed.append(self)

    await (shop := Shop(Own(15))).record(LOOK, refund(), "Done.")
    closed.clear()
    assert (await replay(shop.agent(), recorded_model=True)).passed and not closed
    await inner.aclose()


@pytest.mark.slow
async def test_a_role_that_may_only_select_will_do(postgres):
    url, role = postgres.fresh_url(), f"reader_{token_hex(4)}"
    await Shop(url).record(LOOK, refund(), "Done.", instructions="Be fair.")
    grants = f"""CREATE ROLE {role} LOGIN PASSWORD '{role}' IN ROLE pg_read_all_data;
        ALTER ROLE {role} SET default_transaction_read_only = on"""
    postgres.execute(grants, url)
    agent = Shop(f"postgresql://{role}:{role}@{url.rpartition('@')[2]}").agent()
    assert (await assert_replays(agent)).changes[0].lines == ["instructions:", "- Be fair.", "+ "]


async def test_conversations_are_chosen_as_the_ledger_lists_them():
    shop = Shop()
    for name in "abc":
        await shop.record("Hello.", prompt=f"About {name * 3}", conversation=name)

    async def chosen(*names, **filters):
        return "".join(
            e.conversation for e in (await replay(shop.agent(), *names, recorded_model=True, **filters)).results
        )

    assert [await chosen(limit=None), await chosen(limit=2), await chosen(text="bbb")] == ["cba", "cb", "b"]
    assert await chosen(["a", "c", "a"]) == "ac"
    for nothing in ({"owner": "bo"}, {"state": "failed"}, {"since": datetime.now(UTC) + timedelta(days=1)}):
        with pytest.raises(ConversationNotFound):
            await chosen(**nothing)
    for names, filters in ((["a"], {"text": "a"}), ("a", {}), (None, {"limit": 0}), (None, {"state": "lost"})):
        with pytest.raises(InvalidInput):
            await chosen(names, **filters)
    with pytest.raises(ConversationNotFound, match="'z'"):
        await chosen(["a", "z"])


@pytest.mark.slow
async def test_a_replayed_conversation_is_not_kept_in_memory():
    def stores():
        gc.collect()
        return sum(issubclass(type(each), MemoryStore) for each in gc.get_objects())

    await (shop := Shop()).record(LOOK, "Hello.")
    before = stores()
    await shop.replay()
    await asyncio.sleep(0)
    assert stores() <= before


async def test_a_cancel_keeps_what_has_finished(tmp_path):
    shop, kept = Shop(), []
    for name in "ab":
        await shop.record("Hello.", conversation=name)
    model, cases = ScriptedModel(["Hi.", hang()]), tmp_path / "cases.jsonl"
    task = asyncio.create_task(
        replay(shop.agent(model=model), concurrency=1, on_interrupt=kept.append, save_cases=cases)
    )
    await until(lambda: len(model.requests) == 2)
    task.cancel()
    await asyncio.wait([task])
    assert [(len(each.results), each.chosen, each.passed) for each in kept] == [(1, 2, False)]
    assert len(cases.read_text().splitlines()) == 1


async def test_each_version_is_stored_once_and_a_conversation_names_its_own(store_url):
    shop = Shop(store_url)
    for name, instructions in zip("aabc", ["One.", "Two.", "One.", "One."], strict=True):
        await shop.record("Hello.", conversation=name, instructions=instructions)
    one, two = await versions(shop.agent())
    assert [each.definition["instructions"] for each in (one, two)] == ["One.", "Two."]
    stored = one.definition["tools"]["refund"]
    assert (stored["effect"], list(stored["schema"]["properties"])) == ("write", ["number", "amount", "reason"])
    assert [(each.digest, each.models) for each in await versions(shop.agent(), "b")] == [(one.digest, ("scripted",))]
    today = shop.agent(model=ScriptedModel([], name="newer"), instructions="Two.")
    assert [(each.conversations, each.lines) for each in (await assert_replays(today)).changes] == [
        (3, ["model: scripted -> newer", "instructions:", "- One.", "+ Two."]),
        (1, ["model: scripted -> newer"]),
    ]
