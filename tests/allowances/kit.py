"""An agent with allowances, on a clock that a test can move."""

import time
from datetime import UTC, datetime

from agentloop import Agent, Policy, Price
from agentloop.stores import MemoryStore
from agentloop.testing import Clock, ScriptedModel

PRICE = Price(input=3, output=15)


def clock_at(moment="2031-03-10 12:00"):
    clock = Clock()
    clock.skip(seconds=datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() - time.time())
    return clock


def capped(script, *allowances, clock=None, store=None, **settings):
    model, policy = ScriptedModel(script, price=PRICE), Policy(allowances=list(allowances))
    return Agent(model, policy=policy, clock=clock or clock_at(), store=store or MemoryStore(), **settings)


async def spent(agent, what):
    return sum(getattr(row, what) for row in await agent.spending(group="model"))
