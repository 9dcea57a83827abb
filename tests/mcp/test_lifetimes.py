"""Servers die, hang and restart, and so does the program that uses them."""

import asyncio
import gc
import json
import os
import signal
import subprocess
import sys

import pytest

from agentloop import Budget, WrongState, tool
from agentloop.mcp import MCPServer
from agentloop.testing import call
from tests.mcp.kit import Site, agent, command, is_running, orders, pid_of, run, statuses
from tests.support.processes import Child, until

pytestmark = pytest.mark.slow

SCRIPT = """
import json, sys
from agentloop import Agent
from agentloop.mcp import MCPServer
from agentloop.testing import ScriptedModel, call

assert "mcp" not in sys.modules
server = MCPServer(sys.argv[1:], env={"GIVEN": "on purpose"})
tools = server.tools(only=["about", "order"], reads=["about"], options={"order": {"timeout": 0.3}})
model = ScriptedModel([call("about"), call("order", item="tea", then="freeze")])
for name, module in list(sys.modules.items()):
    if name.startswith("agentloop") and "GRACE_SECONDS" in vars(module):
        module.GRACE_SECONDS = 0.05
sys.modules["mcp.client.stdio"].PROCESS_TERMINATION_TIMEOUT = 0.05
print(json.dumps(Agent(model, tools=tools, store="memory://").run_sync("Go").calls[0].result["data"]))
"""


async def test_a_process_is_replaced_when_it_dies_or_hangs_and_ends_with_its_tools(ledger, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.05)
    server = MCPServer(command(ledger))
    tools = server.tools(only=["order"])
    outcome = await run(tools, call("order", item="tea", then="die"))
    assert (outcome.reason, orders(ledger)) == ("unknown_write", ["tea"])

    hung = await pid_of(server)
    os.kill(hung, signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr("agentloop.toolkit.mcp.connections.PROBE_SECONDS", 0.05)
        patch.setattr("mcp.client.stdio.FORCE_KILL_TIMEOUT", 0.05)
        assert await tools[0](item="jam") == {"result": "Ordered jam"}
    assert (is_running(hung), orders(ledger)) == (False, ["tea", "jam"])

    last = await pid_of(server)
    del server, tools, outcome
    await until(lambda: gc.collect() is not None and not is_running(last))


@pytest.mark.parametrize("path", ["/mcp", "/old"])
async def test_a_site_that_dies_and_comes_back(ledger, path):
    with Site(ledger) as site, site.server(path) as server:
        tools = server.tools(only=["order", "price"], reads=["price"])
        assert statuses(await run(tools, call("order", item="tea", then="die"))) == ["unknown"]

        site.stop()
        outcome = await run(tools, call("price", item="jam"), call("order", item="jam"))
        assert (statuses(outcome), outcome.output) == (["error", "error"], "Done.")
        assert "not sent" in outcome.calls[1].result["hint"]

        site.start()
        assert statuses(await run(tools, call("order", item="oil"))) == ["ok"]

        site.stop()  # between two calls, which costs nothing, though the session is lost
        site.start()
        assert statuses(await run(tools, call("order", item="rye"))) == ["ok"]
    assert orders(ledger) == ["tea", "oil", "rye"]


async def test_a_write_to_a_silent_site_is_never_sent(ledger):
    with Site(ledger) as site, site.server() as server:
        tools = server.tools(only=["order"])
        pid = await pid_of(server)
        os.kill(pid, signal.SIGSTOP)
        outcome = await run(tools, call("order", item="tea"), budget=Budget(seconds=0.6))
        os.kill(pid, signal.SIGCONT)
        assert "not sent" in outcome.calls[0].result["hint"]
        assert statuses(await run(tools, call("order", item="jam"))) == ["ok"]
    assert orders(ledger) == ["jam"]


def test_a_forked_worker_and_a_closed_server_connect_again(http):
    [price] = http.tools(only=["price"])
    with Child(lambda: price(item="tea")) as worker:
        assert worker.result() == {"result": 3}
    http.close()
    assert asyncio.run(price(item="milk")) == {"result": 4}


def test_tools_can_set_up_and_close_a_server_under_run_sync(site):
    @tool(effect="read")
    def in_a_thread() -> int:
        with site.server() as server:
            return len(server.tools(only=["price"]))

    @tool(effect="read")
    async def on_the_loop() -> object:
        with site.server() as server:
            with pytest.raises(WrongState, match="to_thread"):
                server.tools()
            [price] = await asyncio.to_thread(server.tools, only=["price"])
            return await price(item="tea")

    outcome = agent([in_a_thread, on_the_loop], call("in_a_thread"), call("on_the_loop")).run_sync("Go")
    assert [each.result["data"] for each in outcome.calls] == [1, {"result": 3}]


def test_a_script_prints_nothing_shares_no_secrets_and_leaves_no_process(ledger):
    environment = os.environ | {"ANTHROPIC_API_KEY": "ours"}
    script = subprocess.run([sys.executable, "-c", SCRIPT, *command(ledger)], env=environment, capture_output=True)
    assert (script.returncode, script.stderr) == (0, b"")
    about = json.loads(script.stdout)
    assert about["env"]["GIVEN"] == "on purpose"
    assert "ANTHROPIC_API_KEY" not in about["env"]
    assert not is_running(about["pid"])
