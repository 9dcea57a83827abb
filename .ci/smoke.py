"""Tries the extras named as arguments. With none, it tries the core, and checks that each extra is asked for."""

import asyncio
import os
import socket
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from secrets import token_hex
from urllib.request import Request, urlopen

from agentloop import Agent, ConfigError, tool
from agentloop.testing import FakeVendor, ScriptedModel, call

SERVER = """
from mcp.server import MCPServer
server = MCPServer("sums")
@server.tool()
def double(number: int) -> int: return 2 * number
server.run()
"""


@tool(effect="write")
def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def script(request):
    return str(request.results[-1]["data"]) if request.results else call("double", number=21)


def build(model=None, tools=(double,), **settings):
    return Agent(model or ScriptedModel(script), name=token_hex(4), tools=tools, **settings)


async def round_trip(agent):
    assert "42" in (await agent.run("Double 21")).output
    await agent.aclose()


async def over(*wires):
    with FakeVendor(script) as vendor:
        for wire in wires:
            await round_trip(build(vendor.model(wire)))


async def gemini():
    await over("gemini")


async def postgres():
    await round_trip(build(store=os.environ["POSTGRES_URL"]))


async def mcp():
    from agentloop.mcp import MCPServer

    with MCPServer([sys.executable, "-c", SERVER]) as server:
        await round_trip(build(tools=server.tools()))


async def temporal():
    from agentloop.temporal import Temporal, work

    agent, stop = build(store="sqlite:///runs.db", workers=Temporal(os.environ["TEMPORAL_ADDRESS"])), asyncio.Event()
    worker = asyncio.create_task(work(agent, stop))
    assert (await agent.run("Double 21")).output == "42"
    stop.set()
    await worker


async def web():
    from agentloop.service import Principal, create_app

    app = create_app(build(store="memory://"), authenticate=lambda request: Principal("sam", roles=["operator"]))
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    serving = asyncio.create_task(server.serve([listener]))
    message = Request(f"{url}/conversations/c/messages", b'{"text": "Double 21"}', {"content-type": "application/json"})
    assert b'"42"' in await asyncio.to_thread(lambda: urlopen(message).read())
    assert b"<script" in await asyncio.to_thread(lambda: urlopen(f"{url}/console/").read())
    server.should_exit = True
    await serving


async def core():
    assert files("agentloop").joinpath("py.typed").is_file()
    await over("anthropic", "openai", "openai-chat")
    for desk, words in {"repair": "Booked: ticket 1", "orders": "I have refunded", "front": "has paid"}.items():
        command = [Path(sys.executable).with_name("agentloop"), "demo", desk, "--tour", "--model", "stand-in"]
        assert words in subprocess.check_output(command, text=True)


async def main(installed):
    extras = {extra.__name__: extra for extra in (gemini, mcp, postgres, temporal, web)}
    for name in installed:
        await extras[name]()
    if not installed:
        await core()
        for name, extra in extras.items():
            assert f"pip install 'agentloop[{name}]'" in await complaint(extra)


async def complaint(extra):
    try:
        await extra()
    except ConfigError as error:
        return str(error)
    return ""


asyncio.run(asyncio.wait_for(main(sys.argv[1:]), 120))
