"""Each feature at a given size. A case sets itself up, yields the work to be timed under its titles, and cleans up."""

import asyncio
import io
import os
import socket
import sys
from datetime import date
from functools import partial
from typing import Literal

from pydantic import BaseModel

from agentloop import AnthropicModel, File, GeminiModel, Policy, tool
from agentloop.stores import SQLiteStore
from benchmarks.wide.kit import agent_with, check, lookup, play, sqlite
from benchmarks.wide.model import ANSWER, Script, rows
from benchmarks.workloads import MODELS

CASES = {}


def case(usual: int):
    """It is run at its usual size, and at ten times that."""
    return lambda function: CASES.setdefault(function.__name__, (function, usual))


class Row(BaseModel):
    sku: str
    note: str
    cents: int


class Table(BaseModel):
    rows: list[Row]


def many_tools(number: int) -> list:
    def one(index: int):
        async def find(key: str, since: date | None = None, order: Literal["new", "old"] = "new") -> list[Row]:
            return [Row(sku=key, note="Found.", cents=index)]

        find.__doc__ = f"Find things of kind {index}.\n\nArgs:\n    key: The reference in register {index}."
        return tool(find, effect="read", name=f"find_{index}")

    return [one(index) for index in range(number)]


@case(10)
async def steps(size):
    agent, stored, script = agent_with(), agent_with(store=sqlite()), Script(steps=size)
    yield "Async tools: steps", partial(play, agent, script)
    yield "Sync tools: steps", partial(play, agent, Script("lookup_sync", size))
    yield "`run_sync`: steps", partial(asyncio.to_thread, lambda: check(agent.run_sync(script.prompt()), script))
    yield "Reads on SQLite: steps", partial(play, stored, script)
    yield "Writes on SQLite: steps", partial(play, stored, Script("refund", size))


@case(20)
async def parallel(size):
    for kind, name in {"async": "lookup", "sync": "lookup_sync", "write": "refund"}.items():
        yield f"One reply's {kind} calls", partial(play, agent_with(), Script(name, 1, size))


@case(50)
async def tools(size):
    async def define():
        await asyncio.to_thread(lambda: agent_with(tools=many_tools(size)))

    ready, script = many_tools(size), Script("find_0", 5)
    yield "Defining tools, in a thread", define
    yield "5 steps: tools", partial(play, agent_with(tools=ready), script)
    yield "5 steps on a new `Agent`: tools", lambda: play(agent_with(tools=ready), script)
    yield "5 steps: deferred tools", partial(play, agent_with(tools=[lookup], deferred_tools=ready), Script(steps=5))


@case(100)
async def output(size):
    agent, script = agent_with(output=Table), Script(rows=size)

    async def stream():
        async with agent.stream(script.prompt()) as events:
            seen = [event async for event in events if event.type in ("partial_output", "outcome")]
        assert seen[-2].value == {"rows": rows(size)}
        check(seen[-1].outcome, script)

    yield "Structured output: rows", partial(play, agent, script)
    yield "Partial output: rows", stream


@case(10)
async def gemini(size):
    model = GeminiModel("gemini-3-flash-preview", api_key="dummy", base_url=os.environ["GEMINI_URL"])
    yield "Gemini: steps", partial(play, agent_with(model), Script(steps=size))


@case(200)
async def conversation(size):
    """With the default budget, so it is compacted as it grows."""
    url, script = sqlite(), Script(steps=1)
    agent = agent_with(store=url, budget=None)
    for _ in range(size):
        await play(agent, script, conversation="long")

    async def cold():
        unseen = agent_with(store=SQLiteStore(url.removeprefix("sqlite:///")), budget=None)
        await play(unseen, script, conversation="long")
        await unseen.setup.store.aclose()

    async def look(verb):
        check(await verb("long"), script)

    yield "`status`: earlier turns", partial(look, agent.status)
    yield "`resume`: earlier turns", partial(look, agent.resume)
    yield "A turn: earlier turns", partial(play, agent, script, conversation="long")
    yield (
        "A turn on a new `Agent`: earlier turns",
        lambda: play(agent_with(store=url, budget=None), script, conversation="long"),
    )
    yield "A turn with nothing cached: earlier turns", cold


def pdf(size: int) -> File:
    from pypdf import PdfWriter

    writer, data = PdfWriter(), io.BytesIO()
    writer.add_blank_page(100, 100)
    writer.add_attachment("noise", os.urandom(size))
    writer.write(data)
    return File(data.getvalue())


@case(1000)
async def attachment(size):
    agent, file = agent_with(store=sqlite()), pdf(size * 1000)
    yield "2 steps on SQLite: kB attached", partial(play, agent, Script(steps=1), files=[file])


@case(10_000)
async def results(size):
    found = [Row(**row) for row in rows(size)]

    @tool(effect="read")
    def export(key: str) -> list[Row]:
        return found

    redacting = Policy(redact=["email", "phone", "card"])
    yield "A result that is cut: rows", partial(play, agent_with(tools=[export]), Script("export", 1))
    yield "The same, redacted: rows", partial(play, agent_with(tools=[export], policy=redacting), Script("export", 1))


@case(200)
async def redaction(size):
    @tool(effect="read")
    async def export(key: str) -> list[dict]:
        return rows(size)

    async def work():
        assert "example.com" not in (await play(agent, Script("export", 1))).calls[0].result_json

    agent = agent_with(tools=[export], policy=Policy(redact=["email", "phone", "card"], max_result_chars=100 * size))
    yield "Redacting a whole result: rows", work


@case(50)
async def compaction(size):
    agent = agent_with(AnthropicModel(MODELS["messages"], context_window=16_000))

    async def work():
        history = await agent.history((await play(agent, Script(steps=size))).conversation)
        assert size < 50 or {"cleared", "summarised"} & {entry.kind for entry in history}

    yield "Compaction in a small window: steps", work


async def together(size: int, work) -> None:
    await asyncio.gather(*(work() for _ in range(size)))


@case(10)
async def postgres(size):
    """On the tests' own server, which does not wait for the disk."""
    import pytest

    from tests.support.postgres import Postgres

    try:
        server = Postgres()
    except pytest.skip.Exception as reason:
        print(f"PostgreSQL is left out: {reason}", file=sys.stderr)
        return
    with server:
        agent = agent_with(store=server.url)
        yield "PostgreSQL: steps", partial(play, agent, Script(steps=size))
        yield "PostgreSQL: runs at once", partial(together, size, partial(play, agent, Script(steps=1)))
        await agent.aclose()


@case(10)
async def http(size):
    """The client is in the same process, so its cost is counted too."""
    import aiohttp
    import uvicorn

    from agentloop.service import Principal, create_app

    async def say(script: Script, accept: str = "application/json"):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/conversations/{os.urandom(8).hex()}/messages"
        async with client.post(url, json={"text": script.prompt()}, headers={"accept": accept}) as response:
            assert f'"output":"{ANSWER}"' in await response.text()

    app = create_app(agent_with(store=sqlite()), authenticate=lambda request: Principal("ann"))
    server, listener = uvicorn.Server(uvicorn.Config(app, log_level="error")), socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    serving = asyncio.create_task(server.serve([listener]))
    async with aiohttp.ClientSession() as client:
        yield "HTTP API on SQLite: steps", partial(say, Script(steps=size))
        yield "HTTP API on SQLite: requests at once", partial(together, size, partial(say, Script(steps=1)))
        yield (
            "HTTP API on SQLite: streams at once",
            partial(together, size, partial(say, Script(), "text/event-stream")),
        )
    server.should_exit = True
    await serving
