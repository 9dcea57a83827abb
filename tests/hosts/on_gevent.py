"""A program that takes a folder. It patches after importing agentloop, as a worker of `gunicorn --preload` does."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path

import gevent.monkey

from agentloop import Agent, WrongState, tool
from agentloop.mcp import MCPServer
from agentloop.testing import ScriptedModel, call, hang

gevent.monkey.patch_all()
folder = Path(sys.argv[1])


def agent(tools, *steps):
    return Agent(ScriptedModel([*steps, "Done."]), tools=tools, store=f"sqlite:///{folder}/runs.db")


def data(tools, step):
    return agent(tools, step).run_sync("Go").calls[0].result["data"]


@tool(effect="read")
def receive() -> str:
    """From a socket of the host's, which another greenlet feeds."""
    return ours.recv(5).decode()


@tool(effect="read")
async def nested() -> str:
    time.sleep(0.01)  # other greenlets run in the middle of this task
    try:
        return str(agent([]).run_sync("Go"))
    except WrongState:
        return "refused"


@tool(effect="read")
async def interrupted() -> None:
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)


@tool(effect="write", timeout=0.01)
def pay() -> None:
    time.sleep(0.2)


ours, theirs = socket.socketpair()
gevent.spawn_later(0.05, theirs.send, b"hello")
assert data([receive], call("receive")) == "hello"

assert [each.get() for each in [gevent.spawn(data, [nested], call("nested")) for _ in range(3)]] == ["refused"] * 3
assert asyncio.run(asyncio.sleep(0.001, "the host's own loop"))

with gevent.Timeout(0.1, False):
    agent([], hang()).run_sync("Go", conversation="stopped")
assert agent([]).run_sync("Again", conversation="stopped").output == "Done."

with contextlib.suppress(KeyboardInterrupt):
    data([interrupted], call("interrupted"))
    sys.exit("Ctrl-C was lost.")

tools = MCPServer([sys.executable, "-m", "tests.mcp.shop", folder / "ledger"]).tools(only=["price"])
if not (child := os.fork()):
    time.sleep(60)  # its copies of the parent's greenlets are free to run
    os._exit(0)
for _ in range(20):
    assert data(tools, call("price", item="tea")) == {"result": 3}
os.kill(child, signal.SIGKILL)

assert agent([pay], call("pay")).run_sync("Pay", conversation="late").reason == "unknown_write"
