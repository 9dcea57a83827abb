"""A step of the database's clock. To a lease, that is the same as moving its end the other way."""

import asyncio
import math
from contextlib import closing

import pytest

from agentloop import ConfigError
from agentloop.core.views import Attention
from agentloop.stores import lapses, open_store
from tests.stores.test_contract import KEY, START, add, hold, lease, put
from tests.support.stores import store_at

WORKING = Attention(1.0, True, 1.0)
STEPS = pytest.mark.parametrize("seconds", [7200, -7200], ids=["forward", "back"])


def update(store, change):
    store.transact(lambda execute: execute(f"UPDATE agentloop_conversations SET {change}", ()))


def step(store, seconds):
    update(store, f"lease_until = lease_until - ({seconds})")


async def test_a_live_worker_keeps_its_lease(store_url):
    signals, rival = [], open_store(store_url)
    with closing(store_at(store_url, lease_seconds=1.5)) as store:
        held = await hold(store, signal=signals.append)
        for seconds in (7200, -7200):
            step(rival, seconds)
            assert await rival.acquire(lease()) is None
            step(rival, seconds)
            await add(store, held)
            assert (await rival.read(KEY)).held
        await store.release(held)
    assert signals == []


@STEPS
@pytest.mark.parametrize("token", ["0" * 24, lapses.row_token("1" * 24, 15)], ids=["older row", "row"])
async def test_a_dead_workers_lease_passes_in_one_sweep(store_url, monkeypatch, token, seconds):
    monkeypatch.setattr(lapses, "WATCH_SECONDS", 0.05)
    store = open_store(store_url)
    await put(store, "c", WORKING)
    update(store, f"token = '{token}', lease_until = NOW() + 15")
    assert (await store.due("agent", 2), await store.acquire(lease())) == ([], None)
    step(store, seconds)
    assert (await store.due("agent", 2), await store.waiting("agent", START, 9)) == (["c"], [(1.0, "c")])
    await store.release(await hold(store))


async def test_a_longer_lease_than_ones_own_is_no_sign_of_a_step(store_url):
    with closing(store_at(store_url, lease_seconds=3600)) as store:
        held = await hold(store)
        assert (await open_store(store_url).read(KEY)).held
        await store.release(held)


async def test_one_of_many_watchers_gets_the_lease(store_url):
    store = open_store(store_url)
    await put(store, "c")
    update(store, f"token = '{lapses.row_token('2' * 24, 0.1)}', lease_until = NOW() - 1")
    answers = await asyncio.gather(*(store.acquire(lease()) for _ in range(12)))
    assert answers.count(None) == 11


@pytest.mark.parametrize("seconds", [0, math.inf, math.nan])
def test_a_lease_must_be_able_to_run_out(seconds):
    with pytest.raises(ConfigError, match="lease_seconds"):
        store_at("sqlite:///unused.db", lease_seconds=seconds)
