"""A server's tools are ordinary tools."""

import asyncio
import sys

import pytest

from agentloop import Budget, Happened, Policy, ToolRules
from agentloop.mcp import MCPServer
from agentloop.testing import call
from tests.mcp import shop
from tests.mcp.kit import agent, orders, pid_of, run, statuses
from tests.support.processes import until


async def test_calls_are_checked_and_a_write_is_not_repeated(server, ledger):
    tools = server.tools(only=["price", "order"], reads=["price"])
    steps = call("price", item="tea", ctx=2), call("order", item=7.5), *[call("order", item="tea")] * 2
    outcome = await run(tools, *steps)
    assert statuses(outcome) == ["ok", "error", "ok", "repeated"]
    assert outcome.calls[0].result == {"status": "ok", "data": {"result": 6}}
    assert orders(ledger) == ["tea"]


def test_one_toolset_serves_run_sync_and_any_event_loop(server):
    tools = server.tools(only=["about"])
    outcomes = [agent(tools, call("about")).run_sync("Go"), *(asyncio.run(run(tools, call("about"))) for _ in "ab")]
    assert len({each.calls[0].result["data"]["pid"] for each in outcomes}) == 1


async def test_a_write_waits_for_approval_and_obeys_the_policy(http, ledger):
    tools = http.tools(only=["price", "order"], reads=["price"], approval=True, prefix="shop_")
    policy = Policy(tools={"shop_order": ToolRules(max_calls=1)})
    steps = call("shop_price", item="tea"), call("shop_order", item="tea"), call("shop_order", item="jam")
    desk = agent(tools, *steps, policy=policy)
    waiting = await desk.run("Go")
    assert orders(ledger) == []
    outcome = await desk.approve(waiting.conversation, waiting.approvals[0].id, by="ops")
    assert (statuses(outcome), orders(ledger)) == (["ok", "ok", "error"], ["tea"])


async def test_a_write_carries_its_own_idempotency_key(server):
    outcome = await run(server.tools(only=["about"], options={"about": {"repeatable": True}}), [call("about")] * 2)
    first, second = (each.result["data"]["meta"]["agentloop/idempotency_key"] for each in outcome.calls)
    assert first != second


async def test_the_error_of_a_read_is_quoted_without_the_keys_that_it_repeats(http, ledger):
    outcome = await run(http.tools(only=["order"], reads=["order"]), call("order", item="tea", then="raise"))
    assert outcome.output == "Done."
    assert outcome.calls[0].result["error"].endswith('The receipt printer is offline. [hidden]"')


@pytest.mark.parametrize("then", ["raise", "fail", "ask_again"])
async def test_a_write_that_fails_after_taking_effect_is_unknown_and_sent_once(server, ledger, then, caplog):
    tools = server.tools(only=["order"], trust_hints=True)
    outcome = await run(tools, call("order", item="tea", then=then))
    assert (outcome.reason, statuses(outcome)) == ("unknown_write", ["unknown"])
    assert await until(lambda: orders(ledger)) == ["tea"]
    assert "MayHaveRun" in caplog.text


async def test_trusted_errors_are_clean_but_a_failure_on_the_way_is_not(http, ledger):
    tools = http.tools(only=["order"], trust_errors=["order"])
    outcome = await run(tools, call("order", item="tea", then="raise"), call("order", item="jam", then="fail"))
    assert statuses(outcome) == ["error", "unknown"]
    assert "printer is offline" in outcome.calls[0].result["error"]


async def test_reconcile_settles_a_write_that_reported_an_error(http, ledger):
    def look(item):
        return Happened("In the ledger") if item in orders(ledger) else None

    tools = http.tools(only=["order"], options={"order": {"reconcile": look}})
    outcome = await run(tools, call("order", item="tea", then="raise"))
    assert outcome.calls[0].result == {"status": "ok", "data": "In the ledger"}


async def test_a_hung_read_costs_one_result_and_the_server_keeps_its_state(stdio, ledger):
    before = await pid_of(stdio)
    tools = stdio.tools(only=["order", "price"], reads=["order", "price"], options={"order": {"timeout": 0.05}})
    outcome = await run(tools, [call("order", item="tea", then="hang"), call("price", item="tea")])
    assert (statuses(outcome), outcome.output) == (["error", "ok"], "Done.")
    assert "no answer within 0.05 s" in outcome.calls[0].result["error"]
    assert await pid_of(stdio) == before


async def test_by_default_a_hung_read_leaves_the_run_time_to_finish(http, ledger):
    tools = http.tools(only=["order"], reads=["order"])
    outcome = await run(tools, call("order", item="tea", then="hang"), budget=Budget(seconds=1))
    assert (statuses(outcome), outcome.output) == (["error"], "Done.")


async def test_a_server_that_is_busy_with_a_call_is_not_taken_for_hung(stdio, ledger, monkeypatch):
    before = await pid_of(stdio)
    order, about = stdio.tools(only=["order"])[0], stdio.tools(only=["about"])[0]
    blocking = asyncio.create_task(order(item="tea", then="block"))
    await until(lambda: orders(ledger))
    with monkeypatch.context() as patch:
        patch.setattr("agentloop.toolkit.mcp.connections.PROBE_SECONDS", 0.02)
        waiting = asyncio.create_task(about())
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.05)
    ledger.with_suffix(".go").touch()
    assert (await blocking, (await waiting)["pid"]) == ({"result": "Ordered tea"}, before)


async def test_a_structured_result_comes_once_and_is_redacted(server):
    outcome = await run(server.tools(only=["customers"]), call("customers"), policy=Policy(redact=["email"]))
    assert outcome.calls[0].result["data"] == {"result": [{"name": name, "email": "[email]"} for name in ("Åse", "Bo")]}


async def test_each_part_of_a_result_is_kept(server):
    [brochure] = server.tools(only=["brochure"])
    text, link, terms, image = await brochure(padding=2**21)
    assert (text.rstrip("."), link) == ("Our range", {"uri": "shop://range", "name": "range"})
    assert terms == {"uri": "shop://terms", "text": "No refunds"}
    assert image.attachment.media_type == "image/png"


async def test_foreign_names_reach_the_right_tools(http):
    tools = http.tools(only=shop.FOREIGN, reads=shop.FOREIGN)
    outcome = await run(tools, [call(each.name) for each in tools])
    reached = {each.result["data"]: each.name for each in outcome.calls}
    assert list(reached) == sorted(shop.FOREIGN)
    assert [reached[name] for name in ("files_read", "stock.count", "2fa")] == ["files_read", "stock_count", "_2fa"]
    assert http.tools(only=["files.read"])[0].name == reached["files.read"]


async def test_the_published_time_server():
    with MCPServer([sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]) as server:
        tools = server.tools(trust_hints=True)
        noon = call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
        outcome = await run(tools, noon, call("get_current_time", timezone="Mars/Olympus"))
    assert [(each.name, each.effect) for each in tools] == [("convert_time", "read"), ("get_current_time", "read")]
    assert statuses(outcome) == ["ok", "error"]
    assert "T21:00:00+09:00" in str(outcome.calls[0].result["data"])
