"""Small tools and agents for the stories in this folder."""

import asyncio
import contextlib

from agentloop import Agent, tool
from agentloop.testing import ScriptedModel


@tool(effect="read")
async def look(item: str) -> str:
    """Look an item up."""
    return f"{item} is in stock"


@tool(effect="read")
async def stall() -> str:
    """Never answer."""
    await asyncio.Event().wait()


def ledger(**options):
    """A write tool named `pay`, and the list of what it has paid."""
    paid = []

    @tool(effect="write", **options)
    async def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return f"paid {amount}"

    return pay, paid


@contextlib.contextmanager
def scripted(*steps, tools=(look,), price=None, **options):
    with ScriptedModel(list(steps), price=price) as model:
        yield Agent(model, tools=tools, **{"store": "memory://", **options}), model


def statuses(outcome):
    return [call.status for call in outcome.calls]


async def leave_at(stream, state, times=1):
    """Interrupt a run once it has entered a state that many times."""
    async with stream:
        async for event in stream:
            times -= event.type == "state" and event.state == state
            if not times:
                return
    raise AssertionError(f"The run never reached {state}")
