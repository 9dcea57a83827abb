"""No effect is doubled or forgotten, and no conversation is stuck, wherever its worker dies."""

import os
import random
import time
from contextlib import suppress
from itertools import count

import pytest

from agentloop import ConversationBusy
from agentloop.stores import open_store
from tests.support.processes import FORK, PATIENCE, Child
from tests.support.stores import Crash, Tapped, crashing, store_at
from tests.writes.shop import Shop

IN_CI = bool(os.environ.get("CI"))
KILLS = int(os.environ.get("AGENTLOOP_KILLS", 60 if IN_CI else 8))
RECOVERIES = ["retry", "sweep", "message"]


async def crash_and_recover(shop, store, at, lands, how):
    """Where the results of its writes came from; None if the order has fewer appends than that."""
    with suppress(Crash):
        await shop.see_through(shop.agent(crashing(store, at, lands=lands)))
        return None
    await shop.see_through(agent := shop.agent(store), how)
    return await shop.audit(agent)


async def test_a_crash_before_and_after_every_append(store_url, tmp_path):
    store, sources = open_store(store_url), set()
    for at in count(1):
        found = [
            await crash_and_recover(Shop(tmp_path, f"{at}-{lands}-{how}"), store, at, lands, how)
            for lands in (False, True)
            for how in (RECOVERIES if IN_CI else [RECOVERIES[(at + lands) % 3]])
        ]
        if not any(found):
            break
        sources.update(*found)
    assert at > 15
    assert sources == {"tool", "reconcile", "settle"}


@pytest.mark.slow
async def test_real_processes_killed_at_seeded_moments(store_url, tmp_path):
    async def victim(name, ticks):
        async def tick(kinds):
            ticks.send_bytes(b".")

        shop = Shop(tmp_path, name, lambda: ticks.send_bytes(b"."))
        store = Tapped(store_at(store_url, lease_seconds=0.3), tick, tick)
        with suppress(ConversationBusy):  # on a slow machine so short a lease can lapse, which is one more way to die
            await shop.see_through(shop.agent(store))
        ticks.send_bytes(b"end")

    def kill(name, after, seconds=0.0):
        """Moments are counted in appends and effects, so that they spread over the order on any machine."""
        ticks, sender = FORK.Pipe(duplex=False)
        with Child(victim, name, sender):
            for seen in range(after):
                assert ticks.poll(PATIENCE)
                if ticks.recv_bytes() == b"end":
                    return seen
            time.sleep(seconds)
        return after

    moments = kill("whole", 1000)
    for seed in range(KILLS):
        chance = random.Random(seed)
        kill(f"seed-{seed}", chance.randint(1, moments), chance.choice([0, chance.uniform(0, 0.001)]))

    store = open_store(store_url)
    for seed in range(KILLS):
        shop = Shop(tmp_path, f"seed-{seed}")
        await shop.see_through(agent := shop.agent(store), RECOVERIES[seed % 3])
        print(seed, sorted(await shop.audit(agent)))
