"""Eight real processes race for the last of an allowance, while some are killed and the day ends."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from agentloop import Allowance, Context, ConversationBusy, Later, ToolError, tool
from agentloop.testing import call, reply
from tests.allowances.kit import capped
from tests.support.processes import FORK, Child, until
from tests.support.stores import store_at

pytestmark = pytest.mark.slow

NOON = datetime(2031, 3, 10, 12, tzinfo=UTC).timestamp()
REFUNDS, COST = Allowance("refund.dollars", 60, period="day"), Allowance("cost", 2, period="day")


class SharedClock:
    def __init__(self):
        self.ahead = FORK.RawValue("d", NOON - time.time())

    def time(self):
        return time.time() + self.ahead.value

    def monotonic(self):
        return time.monotonic()


def model(request):
    if request.last != "text":
        return reply("word " * 1500, delay=0.002)
    return [call("helper", task="Look"), call("refund", dollars=request.texts[0])]


def desk(url, clock, bank, *allowances):
    @tool(effect="write")
    async def refund(ctx: Context, dollars: Decimal) -> str | Later[str]:
        if (luck := random.random()) < 0.15:
            raise ToolError("The bank refused.")
        with bank.open("a") as file:
            file.write(json.dumps([ctx.call, str(dollars)]) + "\n")
        await asyncio.sleep(0.003)
        if luck < 0.3:
            raise ConnectionError
        return Later() if luck < 0.45 else "Paid."

    helper = capped(lambda _: reply("word " * 300, delay=0.002), name="helper", clock=clock).as_tool("Looks.")
    return capped(model, *allowances, tools=[helper, refund], clock=clock, store=store_at(url, lease_seconds=1))


async def work(*settings):
    random.seed()
    agent = desk(*settings)

    async def sweep():
        while True:
            await agent.sweep()
            await asyncio.sleep(0.3)

    sweeping = asyncio.create_task(sweep())
    while not sweeping.done():
        with suppress(ConversationBusy):
            outcome = await agent.run(f"{random.randint(1, 300) / 100}")
            await asyncio.sleep(0.1 if getattr(outcome, "reason", "") == "allowance" else 0)


async def refunded(agent):
    """By day, and by the ledger: what may have been paid."""
    days, page = Counter(), await agent.writes(limit=1000)
    assert len(page) < 1000
    for write in (each for each in page if each.status not in ("error", "skipped")):
        days[write.at.date()] += Decimal(write.arguments["dollars"])
    return list(days.values())


async def costs(agent):
    return [row.cost for row in await agent.spending(group="day")]


@pytest.mark.parametrize(("allowance", "totals"), [(REFUNDS, refunded), (COST, costs)], ids=["writes", "cost"])
async def test_the_total_never_passes_the_limit_and_nine_tenths_can_be_used(store_url, tmp_path, allowance, totals):
    settings = store_url, (clock := SharedClock()), (bank := tmp_path / "bank"), allowance
    agent, kills = desk(*settings), 0

    async def is_used(days, share):
        nonlocal kills
        found = await totals(agent)
        assert max(found, default=0) <= allowance.most
        if kills < 6 * days and len(found) == days and min(found) >= allowance.most * (kills % 6 + 1) / 8:
            children[kills % 8].process.kill()
            children[kills % 8], kills = stack.enter_context(Child(work, *settings)), kills + 1
        await asyncio.sleep(0.02)
        return len(found) == days and min(found) >= allowance.most * share

    await agent.sweep()
    with ExitStack() as stack:
        children = [stack.enter_context(Child(work, *settings)) for _ in range(8)]
        for days in (1, 2):
            await until(lambda: is_used(days, Decimal("0.9")))  # noqa: B023
            await asyncio.sleep(1.5)  # they race for the rest, and recover what the dead had reserved
            clock.ahead.value += 43_200 if days == 1 else 0  # with runs in flight
    assert kills >= 2 and all(allowance.most * 9 / 10 <= each <= allowance.most for each in await totals(agent))

    counted = {
        each.call: each.arguments["dollars"] for each in await agent.writes(limit=1000) if each.status != "error"
    }
    paid = [tuple(json.loads(line)) for line in bank.read_text().splitlines()]
    assert len(set(paid)) == len(paid) and set(paid) <= set(counted.items())
    before = await totals(agent)
    await agent.rebuild_ledger()
    assert await totals(agent) == before
    await agent.aclose()
