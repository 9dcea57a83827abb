"""A desk for real service and worker processes. A message names the tools to call, and each call leaves a row.

As a program, it serves on the listening socket whose descriptor it is given.
"""

import asyncio
import os
import socket
import sys

from agentloop import Agent, Context, tool
from agentloop.service import create_app
from agentloop.testing import ScriptedModel, call

TABLES = "CREATE TABLE effects (id SERIAL, chat TEXT, what TEXT, pid INTEGER); CREATE TABLE gates (chat TEXT)"


async def execute(statement, *values):
    """The number of rows."""
    from psycopg import AsyncConnection

    async with await AsyncConnection.connect(os.environ["DESK_STORE"], autocommit=True) as database:
        return (await database.execute(statement, values)).rowcount


def noting(name, **options):
    async def act(ctx: Context) -> str:
        await execute("INSERT INTO effects VALUES (DEFAULT, %s, %s, %s)", ctx.conversation, name, os.getpid())
        while name == "wait" and not await execute("SELECT FROM gates WHERE chat = %s", ctx.conversation):
            await asyncio.sleep(0.05)
        return name

    return tool(name=name, description=name, **options)(act)


def script(request):
    left = request.texts[0].split()[len(request.results) :]
    return call(left[0]) if left else f"Did {' '.join(result['data'] for result in request.results)}."


def build():
    from agentloop.stores.postgres import PostgresStore

    tools = [noting("pay", effect="write"), noting("ship", effect="write"), noting("wait", effect="read")]
    tools += [noting("refund", effect="write", approval=True), noting("book", effect="write", approval="owner")]
    settings = {"store": PostgresStore(os.environ["DESK_STORE"], lease_seconds=3)}
    if address := os.environ["DESK_TEMPORAL"]:
        from agentloop.temporal import Temporal

        settings["workers"] = Temporal(address)
    return Agent(ScriptedModel(script), name="desk", tools=tools, **settings)


if __name__ == "__main__":
    from tests.service.kit import by_name, server_for

    server_for(create_app(build(), authenticate=by_name)).run([socket.socket(fileno=int(sys.argv[1]))])
