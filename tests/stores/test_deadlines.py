"""No operation waits without end: not for a connection, a lock, a disk or a thread."""

import asyncio
import threading
import time
from contextlib import ExitStack, closing
from decimal import Decimal
from itertools import product, starmap

import pytest

from agentloop import StoreError
from agentloop.core.ledger import Claim, Spend
from agentloop.stores import SQLiteStore
from tests.stores.test_contract import KEY, add, hold, lease, put
from tests.stores.test_totals import NOON, TOKENS, post, used
from tests.support.postgres import Relay
from tests.support.processes import PATIENCE, until
from tests.support.stores import store_at


def relayed(stack, postgres, **options):
    relay = stack.enter_context(Relay(postgres))
    return relay, stack.enter_context(closing(store_at(relay.url, lease_seconds=2.5, **options)))


async def test_an_operation_leaves_a_silent_connection_and_counts_once(postgres):
    async def connect():
        relay, store = relayed(stack, postgres)
        store = stack.enter_context(closing(store_at(relay.url + "&connect_timeout=2")))
        relay.silence(b"tester")
        assert (await store.read(KEY)).commits == relay.cues == []

    async def prepare():
        relay, store = relayed(stack, postgres)
        relay.silence(b"CREATE INDEX")
        assert (await store.read(KEY)).commits == relay.cues == []

    async def append(words, delivered):
        relay, store = relayed(stack, postgres)
        held = await hold(store)
        relay.silence(words, delivered=delivered)
        await add(store, held, b"first")
        await add(store, held, b"2", release=True)
        assert ((await store.read(KEY)).commits, relay.cues) == ([b"first", b"2"], [])

    async def spend(words, delivered):
        relay, store = relayed(stack, postgres)
        held, claims = await hold(store), [Claim(TOKENS, Decimal(99))]
        for tokens in (1, 2):  # after which its statements are prepared
            await post(store, held, Spend(NOON, "m", tokens), claims=claims)
        relay.silence(words, delivered=delivered)
        await post(store, held, Spend(NOON, "silenced", 4), claims=claims, release=True)
        assert (await used(store, TOKENS), len((await store.read(KEY)).commits), relay.cues) == ([7], 3, [])

    async def renew():
        relay, store = relayed(stack, postgres)
        signals = []
        held = await hold(store, signal=signals.append)
        relay.silence(b"RETURNING token")
        await until(lambda: not relay.cues)
        before = held.safe_until
        await until(lambda: held.safe_until > before)
        assert signals == []
        await store.release(held)

    with ExitStack() as stack:  # side by side, as each must sit out a silence
        cases = asyncio.gather(
            *(connect(), prepare(), renew()),
            *starmap(append, product([b"INSERT INTO agentloop_commits", b"first"], [False, True])),
            *starmap(spend, product([b"silenced", b"COMMIT\0"], [False, True])),
        )
        await asyncio.wait_for(cases, PATIENCE)


async def test_a_server_that_stays_silent_is_an_error_and_a_slow_one_is_not(postgres):
    with ExitStack() as stack:
        relay, silent = relayed(stack, postgres, outage_seconds=0)
        slow = relayed(stack, postgres)[1]
        sleeping = asyncio.create_task(
            asyncio.to_thread(slow.transact, lambda execute: execute("SELECT 1 FROM pg_sleep(0.75)", ()))
        )
        relay.cues += [(b"BEGIN", False)] * 9
        with pytest.raises(StoreError, match="no answer"):
            await silent.read(KEY)
        assert await sleeping == [(1,)]


async def test_a_stuck_thread_fails_its_operation_and_those_behind_it_never_start(tmp_path):
    with closing(SQLiteStore(tmp_path / "db")) as store:
        store.deadline_seconds, stuck, calls = 0.1, threading.Event(), []
        store.transact = lambda work, **how: calls.append(stuck.wait(PATIENCE))
        ends = await asyncio.gather(store.cancel(KEY), store.acquire(lease()), return_exceptions=True)
        stuck.set()
        await store.aclose()
    assert [(type(end), "no answer" in str(end)) for end in ends] == [(StoreError, True)] * 2
    assert calls == [True]


async def test_a_queue_that_moves_may_outlast_the_deadline(tmp_path):
    with closing(SQLiteStore(tmp_path / "db")) as store:
        store.deadline_seconds = 0.4
        store.transact = lambda work, **how: time.sleep(0.01) or []
        assert await asyncio.gather(*(store.idle("agent", 0) for _ in range(50))) == [[]] * 50


async def test_with_no_new_thread_to_be_had_a_store_queues_or_says_so(postgres, tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with closing(store_at(postgres.fresh_url())) as warm, closing(SQLiteStore(tmp_path / "db")) as cold:
        cold.deadline_seconds = 0.05
        await warm.read(KEY)
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            assert await asyncio.gather(*(warm.idle("agent", 0) for _ in range(5))) == [[]] * 5
            for store in (cold, warm):  # the second lacks only the thread that renews leases
                with pytest.raises(StoreError, match="needs a thread"):
                    await hold(store)
        await put(warm, "c")


async def test_renewal_outlives_any_error(tmp_path):
    with closing(SQLiteStore(tmp_path / "db", lease_seconds=0.1)) as store:

        def fail_once(work, **how):
            del store.transact
            raise MemoryError

        held = await hold(store)
        store.transact = fail_once
        await until(lambda: "transact" not in vars(store))
        before = held.safe_until
        await until(lambda: held.safe_until > before)
        await store.release(held)
