import os
import socket
import sys

from agentloop import Agent
from agentloop.mcp import MCPServer
from agentloop.testing import ScriptedModel
from tests.mcp import shop
from tests.support.processes import Child

HEADERS = {"Authorization": f"Bearer {shop.TOKEN}"}


class Site:
    """The shop over HTTP, on a port that stays ours while the shop is down."""

    def __init__(self, ledger):
        self.ledger, self._port, self._child = ledger, 0, None
        self._reserve()
        self.url = f"http://127.0.0.1:{self._port}"

    def server(self, path="/mcp", **settings):
        return MCPServer(self.url + path, **{"headers": HEADERS} | settings)

    def start(self):
        self._socket.listen()
        self._child = Child(shop.serve_http, self._socket, self.ledger)

    def stop(self):
        self._end()
        self._reserve()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._end()

    def _end(self):
        self._child.__exit__()
        self._socket.close()

    def _reserve(self):
        self._socket = socket.socket(proto=socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", self._port))
        self._port = self._socket.getsockname()[1]


def command(ledger):
    return [sys.executable, shop.__file__, ledger]


def orders(ledger):
    return ledger.read_text().split() if ledger.exists() else []


def agent(tools, *steps, **settings):
    return Agent(ScriptedModel([*steps, "Done."]), tools=tools, store="memory://", **settings)


async def run(tools, *steps, **settings):
    return await agent(tools, *steps, **settings).run("Go")


def statuses(outcome):
    return [each.status for each in outcome.calls]


async def pid_of(server):
    [about] = server.tools(only=["about"])
    return (await about())["pid"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
