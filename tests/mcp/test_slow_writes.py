"""A write that has been sent is left to finish, and its answer is recorded whenever it comes."""

import asyncio
import threading

import pytest

from agentloop import Budget
from agentloop.mcp import MCPServer
from agentloop.testing import call
from agentloop.toolkit.mcp.calls import MayHaveRun
from tests.mcp.kit import agent, command, is_running, orders, pid_of, run, statuses
from tests.support.processes import until

pytestmark = pytest.mark.slow

SLOW = call("order", item="tea", then="wait")


async def finishes_late(desk, ledger):
    async def is_recorded():
        return statuses(await desk.status("c")) == ["ok"]

    await asyncio.sleep(0.1)  # for a cancel to reach the server, if one was sent
    assert orders(ledger) == ["tea"]
    ledger.with_suffix(".go").touch()
    await until(is_recorded)
    assert (await desk.status("c")).calls[0].result["data"] == {"result": "Ordered tea"}


async def test_after_its_timeout(server, ledger):
    desk = agent(server.tools(only=["order"], timeout=0.3), SLOW)
    outcome = await desk.run("Go", conversation="c")
    assert (outcome.reason, statuses(outcome)) == ("unknown_write", ["unknown"])
    await finishes_late(desk, ledger)


async def test_after_the_runs_deadline_and_then_its_timeout(http, ledger):
    desk = agent(http.tools(only=["order"], timeout=0.5), SLOW, budget=Budget(seconds=0.4))
    assert (await desk.run("Go", conversation="c")).reason == "time"
    await asyncio.sleep(0.2)
    await finishes_late(desk, ledger)


async def test_after_its_caller_is_cancelled(stdio, ledger):
    desk = agent(stdio.tools(only=["order"]), SLOW)
    running = asyncio.create_task(desk.run("Go", conversation="c"))
    await until(lambda: orders(ledger))
    running.cancel()
    await finishes_late(desk, ledger)
    await asyncio.wait([running])


def test_an_event_loop_that_is_shutting_down_waits_for_it(stdio, ledger):
    desk = agent(stdio.tools(only=["order"], timeout=0.3), SLOW)

    async def main():
        assert statuses(await desk.run("Go", conversation="c")) == ["unknown"]
        threading.Timer(0.1, ledger.with_suffix(".go").touch).start()

    asyncio.run(main())
    assert (statuses(desk.status_sync("c")), orders(ledger)) == (["ok"], ["tea"])


async def test_outside_a_run_it_times_out_and_is_not_aborted(stdio, ledger):
    [order] = stdio.tools(only=["order"], timeout=0.1)
    with pytest.raises(MayHaveRun, match="no answer within"):
        await order(item="tea", then="wait")
    await until(lambda: orders(ledger))
    await pid_of(stdio)  # a cancel would have come before this
    assert orders(ledger) == ["tea"]
    ledger.with_suffix(".go").touch()
    await asyncio.sleep(0.05)


async def test_a_read_is_stopped_at_its_timeout(server, ledger):
    assert statuses(await run(server.tools(only=["order"], reads=["order"], timeout=0.2), SLOW)) == ["error"]
    await until(lambda: orders(ledger) == ["aborted"])


async def test_a_silent_server_is_spared_until_its_write_is_long_overdue(ledger, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.05)
    monkeypatch.setattr("agentloop.toolkit.mcp.connections.OVERDUE_SECONDS", 1)
    with MCPServer(command(ledger)) as server:
        frozen, tools = await pid_of(server), server.tools(only=["order"], timeout=0.3)
        assert statuses(await run(tools, call("order", item="tea", then="freeze"))) == ["unknown"]
        monkeypatch.setattr("agentloop.toolkit.mcp.connections.PROBE_SECONDS", 0.05)
        outcome = await run(tools, call("order", item="jam"))
        assert "not sent" in outcome.calls[0].result["hint"]
        assert is_running(frozen)
        assert await pid_of(server) != frozen
    assert orders(ledger) == ["tea"]


async def test_no_write_waits_for_another_ones_connection(http, ledger):
    tools, many = http.tools(only=["order"]), 110  # the HTTP client's own limit is 100
    runs = asyncio.gather(*(run(tools, SLOW) for _ in range(many)))
    await until(lambda: len(orders(ledger)) == many)
    ledger.with_suffix(".go").touch()
    assert [statuses(each) for each in await runs] == [["ok"]] * many
