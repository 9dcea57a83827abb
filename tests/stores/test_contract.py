"""What the loop may expect of every store."""

import asyncio
import math
import time
from contextlib import closing

import pytest

from agentloop import ConfigError, ConversationBusy, StoreError
from agentloop.core.codec import FORMAT
from agentloop.core.views import Attention
from agentloop.stores import MemoryStore, Store, open_store
from agentloop.stores.base import Key, Lease, Place, Signal
from agentloop.stores.tables import MIGRATIONS
from tests.support.processes import Child, race, until
from tests.support.stores import performing_twice, posting, store_at

KEY = Key("agent", "c")
QUIET = Attention(None, False, None)
START = Place(-math.inf, "")


def lease(key=KEY, **known):
    return Lease(key, lambda signal: None, **known)


async def hold(store, key=KEY, signal=lambda signal: None):
    held = Lease(key, signal)
    assert await store.acquire(held) is not None
    return held


async def add(store, held, commit=b"[]", attention=QUIET, *, release=False):
    await store.append(held, commit, attention, durable=False, release=release, posting=posting(held))


async def put(store, conversation, attention=QUIET, agent="agent"):
    await add(store, await hold(store, Key(agent, conversation)), attention=attention, release=True)


async def test_commits_come_back_whole_and_in_order(store):
    commits = [bytes(range(256)), b"x" * 300_000, *(b"%d" % number for number in range(11))]
    held = await hold(store)
    for number, commit in enumerate(commits):
        await store.append(held, commit, QUIET, durable=number % 2 == 0, release=False, posting=posting(held))
    assert isinstance(store, Store)
    assert (await store.read(KEY))[:2] == (commits, True)
    await store.release(held)
    await store.aclose()
    assert (await store.read(KEY))[:2] == (commits, False)


async def test_keys_are_exact_and_only_text(store):
    keys = [KEY, Key("other", "c"), Key("agent", "C"), Key("agent", "c "), Key("agent", "'; ? %s NOW() 🦊")]
    for key in keys:
        assert (await store.read(key))[:2] == ([], False)
        await add(store, await hold(store, key), repr(key).encode(), release=True)
    assert [(await store.read(key)).commits for key in keys] == [[repr(key).encode()] for key in keys]


async def test_one_of_many_gets_the_lease(store):
    answers = await asyncio.gather(*(store.acquire(lease()) for _ in range(12)))
    assert answers.count(None) == 11


async def test_a_former_holder_can_change_nothing(store):
    former = await hold(store)
    await add(store, former, b"1", release=True)
    await hold(store)
    with pytest.raises(ConversationBusy):
        await add(store, former, b"2")
    with pytest.raises(ConversationBusy):
        await store.erase(former, ())
    await store.release(former)
    assert (await store.read(KEY))[:2] == ([b"1"], True)


async def test_a_holder_is_given_only_what_it_lacks_of_the_same_journal(store):
    first = await hold(store)
    await add(store, first, b"1")
    await add(store, first, b"2", release=True)
    second = lease(journal=first.journal, length=1)
    assert await store.acquire(second) == [b"2"]

    await store.erase(second, ())
    assert (await store.read(KEY))[:2] == ([], False)
    await add(store, await hold(store), b"new", release=True)
    assert await store.acquire(lease(journal=first.journal, length=1)) == [b"new"]


async def test_a_lease_that_added_nothing_leaves_nothing(store):
    await store.release(await hold(store))
    assert await store.idle("agent", math.inf) == []


async def test_a_cancel_reaches_the_holder_and_not_the_next_one(store):
    first, second = [], []
    held = await hold(store, signal=first.append)
    await store.cancel(KEY)
    await add(store, held, release=True)
    await add(store, await hold(store, signal=second.append), release=True)
    assert Signal.CANCELLED in first
    assert second == []


async def test_a_letter_reaches_the_holder_and_nobody_else(store):
    letters = []
    await store.post(KEY, b"early")
    held = lease(receive=letters.append)
    await store.acquire(held)
    await store.post(KEY, b"\x00letter")
    await store.post(Key("other", "c"), b"foreign")
    await add(store, held, release=True)
    await store.post(KEY, b"late")
    assert letters == [b"\x00letter"]


async def test_the_inbox_is_ordered_and_paged(store):
    for conversation, since in [("late", 1800000000.000002), ("b", 1800000000.000001), ("a", 1800000000.000001)]:
        await put(store, conversation, Attention(since, False, None))
    await put(store, "done")
    await put(store, "foreign", Attention(1.0, False, None), agent="other")
    page = await store.waiting("agent", START, 1)
    assert page == [(1800000000.000001, "a")]
    assert [place.conversation for place in await store.waiting("agent", page[0], 9)] == ["b", "late"]


async def test_a_working_run_waits_and_is_due_only_while_nobody_holds_it(store):
    held = await hold(store)
    await add(store, held, attention=Attention(1.0, True, 5.0))
    assert await store.waiting("agent", START, 9) == await store.due("agent", 9.0) == []
    await store.release(held)
    assert await store.waiting("agent", START, 9) == [(1.0, "c")]
    assert await store.due("agent", 4.0) == []
    assert await store.due("agent", 5.0) == ["c"]


async def test_only_old_conversations_outside_the_inbox_are_idle(store):
    await put(store, "old")
    await put(store, "open", Attention(1.0, False, None))
    before = time.time()
    await put(store, "new")
    assert await store.idle("agent", before) == ["old"]


async def test_a_lease_lapses_when_its_event_loop_is_gone():
    store = MemoryStore()
    await asyncio.to_thread(asyncio.run, hold(store))
    assert await store.acquire(lease()) == []


async def test_the_lease_of_a_dead_process_lapses(store_url):
    async def take():
        await add(store := store_at(store_url, lease_seconds=0.3), await hold(store))

    with Child(take) as child:
        child.result()
    store = open_store(store_url)
    assert await until(lambda: store.acquire(lease())) == [b"[]"]


async def test_a_cancel_from_another_process_arrives_with_the_next_append(store_url):
    signals, store = [], open_store(store_url)
    held = await hold(store, signal=signals.append)
    with closing(store_at(store_url)) as elsewhere:
        await elsewhere.cancel(KEY)
    await add(store, held)
    assert Signal.CANCELLED in signals
    await store.release(held)


def mail(store):
    return store.transact(lambda execute: execute("SELECT mail FROM agentloop_conversations", ()))[0][0]


async def test_a_letter_from_another_process_arrives_with_the_next_renewal(store_url):
    letters = []
    with closing(store_at(store_url, lease_seconds=0.5)) as store, closing(store_at(store_url)) as elsewhere:
        held = lease(receive=letters.append)
        await store.acquire(held)
        await elsewhere.post(KEY, b"\x00letter")
        await until(lambda: mail(store) is None)
        assert letters == [b"\x00letter"]
        await store.release(held)


@pytest.mark.parametrize("end", ["commit", "release", "takeover"])
async def test_no_letter_outlasts_its_lease(store_url, end):
    store = open_store(store_url)
    await add(store, held := await hold(store))
    with closing(store_at(store_url)) as elsewhere:
        await elsewhere.post(KEY, b"letter")
        if end == "takeover":
            store.transact(lambda execute: execute("UPDATE agentloop_conversations SET lease_until = 0", ()))
            held = await hold(store)
        else:
            await (add(store, held, release=True) if end == "commit" else store.release(held))
            await elsewhere.post(KEY, b"for nobody")
    assert mail(store) is None
    await store.release(held)


async def test_an_acquire_that_is_cancelled_leaves_the_conversation_free(store_url):
    store = open_store(store_url)
    acquiring = asyncio.create_task(store.acquire(lease()))
    await asyncio.sleep(0)
    acquiring.cancel()
    await asyncio.wait([acquiring])
    assert (await store.read(KEY))[:2] == ([], False)


async def test_a_transaction_that_is_run_again_after_its_commit_counts_once(store_url, monkeypatch):
    store = open_store(store_url)
    monkeypatch.setattr(store, "_perform", performing_twice(store))
    held = await hold(store)
    await add(store, held, b"1")
    await add(store, held, b"2", release=True)
    assert (await store.read(KEY))[:2] == ([b"1", b"2"], False)
    await store.erase(await hold(store), ())
    assert (await store.read(KEY))[:2] == ([], False)


def repeat_once(store, between):
    """As when the answer to the next commit is lost, and something else happens before the second try."""

    async def twice(work, **how):
        del store._perform
        await store._perform(work, **how)
        store.transact(lambda execute: execute(f"UPDATE agentloop_conversations SET {between}", ()))
        return store.transact(work, **how)

    store._perform = twice


async def test_a_repeated_append_learns_of_a_cancel_or_a_takeover(store_url):
    signals, store = [], open_store(store_url)
    held = await hold(store, signal=signals.append)
    repeat_once(store, "cancel = 1")
    await add(store, held, b"1")
    assert Signal.CANCELLED in signals
    repeat_once(store, "token = 'another'")
    with pytest.raises(ConversationBusy):
        await add(store, held, b"2")


async def test_a_repeated_cancel_spares_the_next_holder(store_url):
    store = open_store(store_url)
    await hold(store)
    repeat_once(store, "token = 'another', cancel = 0")
    await store.cancel(KEY)
    assert store.transact(lambda execute: execute("SELECT cancel FROM agentloop_conversations", ())) == [(0,)]


async def test_a_repeated_acquire_inherits_a_cancel_once(store_url):
    signals, store = [], open_store(store_url)
    await put(store, "c")
    store.transact(lambda execute: execute("UPDATE agentloop_conversations SET token = 'dead', cancel = 1", ()))
    repeat_once(store, "updated = 1")
    held = await hold(store, signal=signals.append)
    await add(store, held, release=True)
    assert (held.inherits_cancel, signals) == (True, [])


async def test_many_processes_can_create_the_tables_at_once(store_url):
    race(8, lambda number: put(store_at(store_url), f"c{number}"))
    store = open_store(store_url)
    assert len(await store.idle("agent", math.inf)) == 8
    versions = store.transact(lambda execute: execute("SELECT version FROM agentloop_format", ()))
    assert versions == [(number + 1,) for number in range(len(MIGRATIONS))]


@pytest.mark.parametrize(
    ("upgrade", "words"),
    [
        (f"INSERT INTO agentloop_format VALUES ({len(MIGRATIONS) + 1})", "tables are at version"),
        (f"UPDATE agentloop_commits SET format = {FORMAT + 1}", "entries of format"),
    ],
)
async def test_newer_tables_or_entries_are_refused_as_such(store_url, upgrade, words):
    store = open_store(store_url)
    await put(store, "c")
    store.transact(lambda execute: execute(upgrade, ()))
    await store.aclose()
    with pytest.raises(StoreError, match=f"{words}.*Upgrade agentloop"):
        await store.acquire(lease())


async def test_a_new_format_of_entries_leaves_the_tables_and_older_commits_alone(store_url, monkeypatch):
    store = open_store(store_url)
    await put(store, "c")
    await store.aclose()
    monkeypatch.setattr("agentloop.stores.sql.FORMAT", FORMAT + 1)
    await put(store, "c")
    assert (await store.read(KEY)).commits == [b"[]", b"[]"]
    query = "SELECT format, (SELECT MAX(version) FROM agentloop_format) FROM agentloop_commits ORDER BY position"
    assert store.transact(lambda execute: execute(query, ())) == [(FORMAT + new, len(MIGRATIONS)) for new in (0, 1)]


@pytest.mark.parametrize("url", ["", "runs.db", "sqlite://runs.db", "sqlite:///", "mysql://u:hunter2@127.0.0.1/db", 7])
def test_a_bad_url_is_explained_and_not_quoted(url):
    with pytest.raises(ConfigError, match="sqlite:///") as raised:
        open_store(url)
    assert "hunter2" not in str(raised.value)


async def test_a_mark_tells_where_to_read_on_from(store):
    for commit in (b"1", b"2"):
        lease = Lease(KEY, lambda signal: None)
        await store.acquire(lease)
        await add(store, lease, commit, release=commit == b"1")
    others = [str(number) for number in range(600)]

    assert await store.marks(KEY.agent, [*others, KEY.conversation]) == {KEY.conversation: (lease.journal, 2, True)}
    assert await store.read(KEY, 1) == ([b"2"], True, lease.journal)
    await store.release(lease)
