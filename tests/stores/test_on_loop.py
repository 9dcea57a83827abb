"""PostgreSQL's commits, as the event loop itself sends them."""

import asyncio
import threading
from contextlib import asynccontextmanager, closing, contextmanager

import pytest
import uvloop

from agentloop.stores.base import Key, LeaseLost
from tests.stores.test_contract import KEY, add, hold, put
from tests.support.processes import until
from tests.support.stores import store_at


def sessions(postgres, url):
    name = url.rpartition("=")[2]
    query = f"SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = '{name}'"
    return postgres.execute(query)[0][0]


def blocked(postgres, url):
    ours = f"application_name = '{url.rpartition('=')[2]}' AND wait_event_type = 'Lock'"
    return [pid for (pid,) in postgres.execute(f"SELECT pid FROM pg_stat_activity WHERE {ours}")]


@pytest.fixture
def url(postgres):
    fresh = postgres.fresh_url()
    return f"{fresh}&application_name={fresh.rpartition('%3D')[2]}"


@contextmanager
def commits_locked(postgres, url):
    with postgres.psycopg.connect(url.partition("&")[0]) as other:
        other.execute("LOCK agentloop_commits")
        yield


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_commits_of_any_size_need_no_thread(url, run):
    commits, threads = [b"1", bytes(range(256)) * 40_000, b"3"], []

    async def main():
        held = await hold(store)
        transact = store.transact
        store.transact = lambda work, **how: threads.append(threading.current_thread().name) or transact(work, **how)
        for commit in commits:
            await add(store, held, commit, release=commit is commits[-1])
        assert "agentloop" not in threads
        assert (await store.read(KEY)).commits == commits
        assert "agentloop" in threads

    with closing(store_at(url, lease_seconds=60)) as store:
        asyncio.run(asyncio.wait_for(warm(store), 20))
        run(main())


async def warm(store, connections=2):
    """At least two, so that a renewal leaves one free."""
    sleep = lambda execute: execute("SELECT 1 FROM pg_sleep(0.05)", ())  # noqa: E731
    await store.read(KEY)
    await asyncio.gather(*(asyncio.to_thread(store.transact, sleep) for _ in range(connections)))


async def test_several_event_loops_keep_to_the_limit_on_connections(postgres, url):
    async def burst(name):
        await asyncio.gather(*(put(store, f"{name}{number}") for number in range(40)))

    with closing(store_at(url, connections=3)) as store:
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, burst(name)) for name in "abcd"))
        assert 1 < sessions(postgres, url) <= 3 + 1
        assert len(await store.idle("agent", 1e12)) == 160


async def test_a_cancel_waits_for_the_commit_that_has_been_sent(postgres, url):
    with closing(store_at(url)) as store:
        await warm(store)
        held = await hold(store)
        with commits_locked(postgres, url):
            adding = asyncio.create_task(add(store, held, b"1"))
            await until(lambda: blocked(postgres, url))
            adding.cancel()
            assert not (await asyncio.wait([adding], timeout=0.05))[0]
        with pytest.raises(asyncio.CancelledError):
            await adding
        await store.release(held)
        assert (await store.read(KEY))[:2] == ([b"1"], False)


def test_an_event_loop_that_stops_among_its_commits_holds_up_no_other(postgres, url):
    async def begin():
        await warm(store)
        leases = [await hold(store, Key("agent", name)) for name in "xyz"]
        with commits_locked(postgres, url):
            adding = asyncio.gather(*(add(store, each, release=True) for each in leases))
            await until(lambda: blocked(postgres, url))
        return adding

    with closing(store_at(url, connections=2)) as store, closing(asyncio.new_event_loop()) as stopped:
        adding = stopped.run_until_complete(begin())
        asyncio.run(put(store, "c"))
        stopped.run_until_complete(adding)
        assert sorted(asyncio.run(store.idle("agent", 1e12))) == ["c", "x", "y", "z"]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_each_commit_of_a_burst_gets_its_own_answer(url, run):
    async def main():
        await warm(store)
        leases = [await hold(store, Key("agent", f"c{number}")) for number in range(60)]
        for lost in leases[::3]:
            await store.release(lost)
        adding = (add(store, each, each.key.conversation.encode(), release=True) for each in leases)
        for number, answer in enumerate(await asyncio.gather(*adding, return_exceptions=True)):
            assert answer is None if number % 3 else isinstance(answer, LeaseLost)
            commits = (await store.read(leases[number].key)).commits
            assert commits == ([b"c%d" % number] if number % 3 else [])

    with closing(store_at(url, connections=3, lease_seconds=60)) as store:
        run(main())


@asynccontextmanager
async def one_sent_and_two_queued(postgres, url, store):
    await warm(store)
    leases = [await hold(store, Key("agent", name)) for name in "xyz"]
    with commits_locked(postgres, url):
        adding = [asyncio.create_task(add(store, each, b"1")) for each in leases]
        await until(lambda: blocked(postgres, url))
        yield adding


async def lengths(store):
    return [len((await store.read(Key("agent", name))).commits) for name in "xyz"]


async def test_a_commit_that_is_cancelled_in_the_queue_is_never_sent(postgres, url):
    with closing(store_at(url, connections=2, lease_seconds=60)) as store:
        async with one_sent_and_two_queued(postgres, url, store) as (first, second, third):
            second.cancel()
            await asyncio.wait([second])
        await asyncio.gather(first, third)
        assert await lengths(store) == [1, 0, 1]


async def test_a_second_cancel_gives_up_the_connection_and_the_queue_goes_on(postgres, url):
    with closing(store_at(url, connections=2, lease_seconds=60)) as store:
        async with one_sent_and_two_queued(postgres, url, store) as (first, *others):
            first.cancel()
            await asyncio.sleep(0)
            first.cancel()
            await asyncio.wait([first])
        await asyncio.gather(*others)
        assert (await lengths(store))[1:] == [1, 1]


async def test_queued_commits_pass_a_slow_one_once_threads_have_given_back_their_turns(postgres, url):
    with closing(store_at(url, connections=4, lease_seconds=60)) as store:
        await warm(store, 4)
        slow, *others = [await hold(store, Key("agent", name)) for name in "xyz"]
        reading, may_end = threading.Semaphore(0), threading.Event()
        reads = [store.ledger("agent", lambda sql: reading.release() or may_end.wait(20)) for _ in range(2)]
        reads = asyncio.gather(*reads)
        for _ in range(2):
            await asyncio.to_thread(reading.acquire)
        with postgres.psycopg.connect(url.partition("&")[0]) as other:
            other.execute("SELECT 1 FROM agentloop_conversations WHERE id = 'x' FOR UPDATE")
            first, *later = [asyncio.create_task(add(store, each, b"1")) for each in (slow, *others)]
            await until(lambda: blocked(postgres, url))
            (backend,) = blocked(postgres, url)
            may_end.set()
            await asyncio.gather(reads, *later)
            assert blocked(postgres, url) == [backend]  # so they did not wait for the first try to give up
        await first
        assert await lengths(store) == [1, 1, 1]


async def test_a_lost_connection_loses_no_commit_that_was_queued_for_it(postgres, url):
    with closing(store_at(url, connections=2, lease_seconds=60)) as store:
        async with one_sent_and_two_queued(postgres, url, store) as adding:
            (backend,) = blocked(postgres, url)
            postgres.execute(f"SELECT pg_terminate_backend({backend})")
        await asyncio.gather(*adding)
        assert await lengths(store) == [1, 1, 1]
