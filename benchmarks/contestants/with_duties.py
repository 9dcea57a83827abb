"""The floor, plus the library calls that agentloop's duties need, with none of its logic.

The vendor's SDK is loaded. Each wait has a deadline, arguments are validated, and a tool has a task of its own. A step
logs two lines, and makes a commit before its request and one after; a write makes one before it starts and one after.
There is no state machine, budget, lease, ledger or check of a reply.
"""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import psycopg
import structlog
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from benchmarks.contestants import CONNECTIONS, with_floor
from benchmarks.contestants.logs import log_as_json
from benchmarks.workloads import TOOLS

TABLE = "CREATE TABLE IF NOT EXISTS commits (conversation TEXT, entries BYTEA)"
SECONDS = 300


class Arguments(TypedDict):
    key: str
    limit: int


async def in_memory(_):
    commits = []

    async def store(conversation, entries):
        commits.append(entries)

    return store


async def in_sqlite(path):
    database, thread = sqlite3.connect(path, isolation_level=None, check_same_thread=False), ThreadPoolExecutor(1)
    database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {TABLE}")

    def store(*row):
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(thread, database.execute, "INSERT INTO commits VALUES (?, ?)", row)

    return store


async def in_postgres(url):
    idle = asyncio.Queue()
    for _ in range(CONNECTIONS):
        connection = await psycopg.AsyncConnection.connect(url, autocommit=True)
        idle.put_nowait(await connection.execute(TABLE))

    async def store(*row):
        idle.put_nowait(await (await idle.get()).execute("INSERT INTO commits VALUES (%s, %s)", row))

    return store


async def build(setup):
    log_as_json()
    headers = {name: value for name, value in setup.client().default_headers.items() if "stainless" not in name.lower()}
    headers = {name: value for name, value in headers.items() if isinstance(value, str)}
    session, url, opening = with_floor.connect(setup, headers=headers, timeout=aiohttp.ClientTimeout(sock_read=600))
    store = await (in_postgres if setup.on_postgres else in_sqlite if setup.database else in_memory)(setup.database)
    step, validate = with_floor.STEPS[setup.wire], TypeAdapter(Arguments).validate_python
    functions, histories = {function.__name__: function for function in setup.tools}, {}

    async def run(prompt, conversation):
        log = structlog.get_logger().bind(agent="agent", conversation=conversation)
        parts, entries = [*histories.get(conversation, [opening]), to_json(prompt)], [prompt]

        async def commit(entry):
            await store(conversation, to_json([time.time(), *entries, entry]))
            entries.clear()

        async def call(name, arguments):
            function, values = functions[name], validate(arguments)
            if function not in TOOLS:
                await commit(values)
            async with asyncio.timeout(SECONDS):
                entries.append(result := await asyncio.create_task(function(**values)))
            log.info("call", run=conversation, call=values["key"], tool=name, status="ok")
            if function not in TOOLS:
                await commit(name)
            return result

        while True:
            await commit(setup.model)
            async with asyncio.timeout(SECONDS), session.post(url, data=b"[%b]" % b",".join(parts)) as response:
                reply = from_json(await response.read())
            log.info("model_request", run=conversation, model=setup.model, stop="end", input_tokens=1, output_tokens=1)
            await commit(reply)
            if isinstance(more := await step(reply, call), str):
                if setup.writes:  # the only workload with a next turn
                    histories[conversation] = parts
                return more
            parts.append(to_json(more))

    return run, (await with_floor.build(setup))[1]
