"""An agent for real worker processes. Its backend does not deduplicate, so a doubled write would show."""

import asyncio
import os
import time

import psycopg

from agentloop import Agent, Context, tool
from agentloop.stores.postgres import PostgresStore
from agentloop.temporal import Temporal
from agentloop.testing import ScriptedModel, call, reply


def build(url, address):
    @tool(effect="read")
    async def balance() -> int:
        await asyncio.sleep(0.1)
        return 100

    @tool(effect="write")
    def pay(ctx: Context, amount: int) -> str:
        with psycopg.connect(url, autocommit=True) as database:
            database.execute("INSERT INTO effects VALUES (%s, %s, %s)", (ctx.conversation, amount, os.getpid()))
        time.sleep(0.3)
        return "paid"

    def script(request):
        steps = [call("balance"), call("pay", amount=1), call("pay", amount=2)][len(request.results) :]
        return reply(calls=steps[:1], delay=0.1) if steps else "Paid."

    store = PostgresStore(url, connections=4, lease_seconds=float(os.environ.get("FLEET_LEASE", 15)))
    return Agent(ScriptedModel(script), name="fleet", tools=[balance, pay], store=store, workers=Temporal(address))


if "FLEET_STORE" in os.environ:
    agent = build(os.environ["FLEET_STORE"], os.environ["FLEET_TEMPORAL"])
