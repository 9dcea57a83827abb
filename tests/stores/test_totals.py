"""Running totals, and the claims that are made on them."""

import asyncio
import threading
import time
from contextlib import closing
from decimal import Decimal

import pytest

from agentloop.core.ledger import Claim, Meter, NoRoom, Spend, Total, Write
from agentloop.core.states import Status
from agentloop.stores.base import Key
from tests.stores.test_contract import QUIET, hold
from tests.support.processes import until
from tests.support.stores import performing_twice, posting, store_at

DAY = 86_400.0
NOON = 20_000.5 * DAY


def meter(measure, per_owner=False, day=20_000):
    return Meter(measure, per_owner, day * DAY, (day + 1) * DAY)


COST, TOKENS, CENTS, CALLS = map(meter, ("cost", "tokens", "refund.cents", "refund"))
OWN = meter("refund.cents", per_owner=True)


def refund(call, cents, status=Status.PENDING, counts=1, at=NOON):
    return Write(call, at, "refund", f'{{"cents":{cents},"why":"torn"}}', status, f"key-{call}", (), counts)


async def post(store, held, *changes, release=False, **options):
    commit = repr(changes).encode()
    await store.append(held, commit, QUIET, durable=False, release=release, posting=posting(held, *changes, **options))


async def used(store, *meters, owner=None, agent="agent"):
    return [total.used for total in await store.totals(agent, owner, meters)]


@pytest.mark.parametrize("made_first", [True, False])
async def test_a_total_is_exact_whether_it_is_made_before_or_after_the_rows(store, made_first):
    meters, held = [COST, TOKENS, CENTS, CALLS], await hold(store)
    if made_first:
        assert await used(store, *meters) == [0, 0, 0, 0]
    await post(store, held, Spend(NOON, "m", 0, 0, 500, 10**8))
    await post(store, held, Spend(NOON, "m", 70, 10**8 + 1, -500, -(10**8)), Spend(NOON + 1, "m", 0, 0, 9, 3))
    await post(store, held, refund("a", "0.1"), refund("b", '"-0.2"'), refund("c", "null"), refund("d", 10**29))
    await post(store, held, refund("e", 5), refund("e", 5, Status.ERROR, -1), refund("a", "0.1", Status.UNKNOWN, 0))
    await post(store, held, Spend(NOON + DAY / 2, "m", 1, 1), refund("f", 1, at=NOON - DAY))
    assert await store.totals("agent", None, meters) == [
        (Decimal("0.100000001"), Decimal("3e-9")),
        (70, 9),
        (Decimal(f"{10**29}.3"), 0),
        (4, 0),
    ]
    assert await used(store, *meters, agent="other") == [0, 0, 0, 0]


async def test_each_owner_has_a_total_and_those_with_none_share_one(store):
    for name, owner, cents in ("a", "ann", 1), ("b", "bob", 20), ("c", None, 300), ("d", None, 4000):
        await post(store, await hold(store, Key("agent", name)), refund("x", cents), owner=owner, release=True)
        assert await used(store, OWN, owner="bob") == [0 if name == "a" else 20]
    assert [await used(store, OWN, CENTS, owner=each) for each in ("ann", None)] == [[1, 4321], [4300, 4321]]
    rows = await store.ledger("agent", lambda sql: sql("SELECT * FROM agentloop_totals"))
    assert len(rows) == 4 and "ann" not in str(rows)


async def test_a_claim_is_judged_after_the_commits_earlier_changes_and_before_its_last(store):
    held = await hold(store)
    await post(store, held, Spend(NOON, "m", 0, 0, 80, 0), claims=[Claim(TOKENS, Decimal(0))])
    changes = Spend(NOON, "m", 30, 0, -80, 0), Spend(NOON + 1, "m", 0, 0, 70, 0)
    with pytest.raises(NoRoom) as refusal:
        await post(store, held, *changes, release=True, claims=[Claim(COST, Decimal(1)), Claim(TOKENS, Decimal(29))])
    assert refusal.value.totals == [Total(0, 0), Total(30, 0)]
    assert (len((await store.read(held.key)).commits), await store.totals("agent", None, [TOKENS])) == (1, [(0, 80)])
    await post(store, held, *changes, claims=[Claim(TOKENS, Decimal(30))])
    assert await store.totals("agent", None, [TOKENS]) == [(30, 70)]


async def test_a_transaction_that_is_run_again_after_its_commit_counts_once_and_is_not_refused(store_url):
    with closing(store_at(store_url)) as store:
        store._perform = performing_twice(store)
        held = await hold(store)
        await post(store, held, Spend(NOON, "m", 5), refund("a", 7), claims=[Claim(CENTS, Decimal(0))])
        await post(store, held, Spend(NOON, "m", 5), refund("b", 7), claims=[Claim(CENTS, Decimal(7))], release=True)
        assert await used(store, CENTS, TOKENS) == [14, 10]


async def test_workers_that_race_for_the_last_of_a_total_never_pass_it(store_url):
    async def spend(number):
        claims = [Claim(CENTS, Decimal(97)), Claim(OWN, Decimal(1000))][:: 1 if number % 2 else -1]
        with closing(store_at(store_url)) as store, pytest.raises(NoRoom):
            held = await hold(store, Key("agent", f"c{number}"))
            for call in range(100):
                await post(store, held, refund(str(call), 3), owner=f"o{number % 3}", claims=claims)

    await asyncio.gather(*map(spend, range(6)))
    with closing(store_at(store_url)) as store:
        assert await used(store, CENTS) == [99]
        assert await store.ledger("agent", lambda sql: sql("SELECT COUNT(*) FROM agentloop_writes")) == [(33,)]


@pytest.mark.parametrize("per_owner", [True, False])
async def test_a_total_that_is_made_while_others_commit_misses_none_of_them(store_url, per_owner):
    meters = [Meter("tokens", per_owner, NOON - 1, NOON + 1 + number) for number in range(25)]

    async def spend(number):
        with closing(store_at(store_url)) as store:
            held = await hold(store, Key("agent", f"c{number}"))
            for _ in range(40):
                await post(store, held, Spend(NOON, "m", 1), owner="ann")

    with closing(store_at(store_url)) as store:
        spending = asyncio.gather(*map(spend, range(4)))
        for each in meters:
            await used(store, each, owner="ann")
        await spending
        assert await used(store, *meters, owner="ann") == [160] * 25


async def test_a_commit_adds_to_a_total_that_another_process_has_made_since_its_last(store_url):
    with closing(store_at(store_url)) as store, closing(store_at(store_url)) as other:
        held = await hold(store)
        for number, each in enumerate((CENTS, CALLS, OWN)):
            await post(store, held, refund(str(number), 7), owner="ann")
            await used(other, each, owner="ann")
        await post(store, held, refund("last", 7), owner="ann", release=True)
        assert await used(other, CENTS, CALLS, OWN, owner="ann") == [28, 4, 28]


async def test_a_receipt_that_another_process_leaves_is_found(store_url):
    with closing(store_at(store_url)) as store, closing(store_at(store_url)) as other:
        await post(store, await hold(store), Spend(NOON, "m", 5), release=True)
        assert not await store.has_receipt("agent", "r1")
        await other.erase(await hold(other), ["r1"])
        assert [await store.has_receipt("agent", each) for each in ("r1", "r2")] == [True, False]


async def test_erasing_keeps_figures_and_receipts(store):
    held = await hold(store)
    await post(store, held, Spend(NOON, "m", 5), refund("a", '"12.50"'), owner="ann", requests=["It is torn"])
    assert not await store.has_receipt("agent", "r1")
    await store.erase(held, ["r1", "r1", "r2"], frozenset([("refund", "cents")]))
    assert await used(store, OWN, TOKENS, owner="ann") == [Decimal("12.5"), 5]
    assert [await store.has_receipt(*each) for each in (("agent", "r1"), ("agent", "r3"), ("other", "r1"))] == [1, 0, 0]
    assert await store.ledger("agent", lambda sql: sql("SELECT * FROM agentloop_summaries")) == []
    assert await store.ledger("agent", lambda sql: sql("SELECT arguments FROM agentloop_writes")) == [
        ('{"cents":"12.50"}',)
    ]


async def test_totals_go_once_their_period_has_ended(store):
    async def left():
        return await store.ledger("agent", lambda sql: sql("SELECT ends FROM agentloop_totals"))

    await used(store, COST, OWN)
    await used(store, meter("cost", day=20_001))
    await store.expire("agent", 20_002 * DAY - 1)
    assert await left() == [(20_002 * DAY,)]
    await store.expire("agent", 20_002 * DAY)
    assert await left() == []


@pytest.mark.parametrize("each", [CENTS, OWN])
async def test_a_new_total_waits_for_a_commit_that_has_already_looked_for_totals(postgres, each):
    has_looked = threading.Event()

    def slowly(work, **options):
        del store.transact
        return store.transact(lambda execute: (work(execute), has_looked.set(), time.sleep(0.2))[0], **options)

    with closing(store_at(postgres.fresh_url())) as store:
        held, store.transact = await hold(store), slowly
        committing = asyncio.create_task(post(store, held, refund("a", 7), owner="ann"))
        await until(has_looked.is_set)
        assert await used(store, each, owner="ann") == [7]
        await committing
