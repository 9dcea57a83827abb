"""The spans of transfers, waiting calls, completions and events."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from agentloop import Agent, Context, InvalidInput, Later, Policy, tool
from agentloop.stores import MemoryStore
from agentloop.testing import Clock, ScriptedModel, call, hang
from tests.loop.kit import look, scripted
from tests.support.processes import until
from tests.support.tracing import CAPTURE, installed, span

ENDING, STATUS = "agentloop.run.ending", "agentloop.call.status"
ORIGIN = "agentloop.run.trigger", "agentloop.run.events"


@pytest.fixture
def sdk(monkeypatch):
    return installed(monkeypatch)


@tool(effect="write")
async def send() -> Later[str]:
    return Later()


@tool(effect="read")
async def ask(ctx: Context) -> Later[str]:
    ctx.progress("secret")
    return Later(ask_owner=True)


async def test_each_agent_of_a_transfer_has_a_span_of_its_own(sdk):
    billing = Agent(ScriptedModel([call("look", item="bill"), "Paid."], name="large"), name="billing", tools=[look])
    with scripted(call("transfer_to_billing"), name="triage", transfers=[billing]) as (triage, _), span("web"):
        outcome = await triage.run("Is it paid?")

    assert sdk.paths() == {
        "web",
        "web > invoke_agent triage",
        "web > invoke_agent triage > chat scripted",
        "web > invoke_agent triage > execute_tool transfer_to_billing",
        "web > invoke_agent billing",
        "web > invoke_agent billing > chat large",
        "web > invoke_agent billing > execute_tool look",
    }
    assert sdk.values("invoke_agent", "agentloop.run.id", ENDING, "agentloop.run.transferred_to", "error.type") == [
        (outcome.run, "transferred", "billing", None),
        (outcome.run, "done", None, None),
    ]
    assert sdk.values("chat", "gen_ai.agent.name") == [("triage",), ("billing",), ("billing",)]


async def test_standing_in_for_an_agent_that_is_gone_is_no_transfer(sdk):
    billing, store = Agent(ScriptedModel(["Paid."]), name="billing"), MemoryStore()
    with scripted(call("transfer_to_billing"), transfers=[billing], store=store) as (agent, _):
        await agent.run("Is it paid?", conversation="c")
    with scripted(hang(), store=store) as (agent, model):
        running = asyncio.create_task(agent.run("Sure?", conversation="c"))
        await until(lambda: model.requests)
        running.cancel()
        await asyncio.wait([running])

    assert sdk.values("invoke_agent", ENDING, "agentloop.run.transferred_to")[2:] == [("interrupted", None)]


async def test_a_call_id_finds_the_call_that_waited_and_its_one_completion(sdk):
    with scripted(call("send"), "Sent.", tools=[send], clock=(clock := Clock())) as (agent, _):
        with span("web"):
            waiting = await agent.run("Send", conversation="c")
        call_id = waiting.waits[0].call
        clock.skip(hours=2)
        with pytest.raises(InvalidInput):
            await agent.complete("c", call_id, result=5, source="bank")
        for _ in range(2):
            with span("webhook"):
                await agent.complete("c", call_id, result="T-1", source="bank")

    found = [each for each in sdk.spans() if each.attributes.get("agentloop.call.id") == call_id]
    assert [(each.name, each.attributes[STATUS], each.status.is_ok) for each in found] == [
        ("execute_tool send", "waiting", True),
        ("complete send", "ok", True),
    ]
    assert {"webhook > complete send", "webhook > invoke_agent agent > chat scripted"} < sdk.paths()
    assert sdk.values("complete", "agentloop.run.id", "agentloop.call.source", "agentloop.call.waited") == [
        (waiting.run, "bank", pytest.approx(7200, abs=120))
    ]
    assert sdk.values("invoke_agent", ENDING, *ORIGIN) == [("waiting", "message", None), ("done", "message", None)]
    assert [point.count for point in sdk.metrics()["execute_tool.duration"]] == [1]


async def test_a_completion_is_of_the_agent_that_made_the_call(sdk):
    billing = Agent(ScriptedModel([call("send"), call("transfer_to_agent")]), name="billing", tools=[send])
    with scripted(call("transfer_to_billing"), "Hello.", "It failed.", transfers=[billing]) as (agent, _):
        (wait,) = (await agent.run("Send", conversation="c")).waits
        await agent.run("Something else", conversation="c")
        await agent.complete("c", wait.call, error="No such account.", source="bank")

    assert sdk.values("complete", "gen_ai.agent.name", STATUS, "error.type") == [("billing", "error", "reported")]
    assert sdk.values("invoke_agent agent", *ORIGIN)[-1] == ("event", (wait.call,))


@pytest.mark.parametrize(("name", "status", "steps"), [("ask", "error", ["Never mind."]), ("send", "unknown", [])])
async def test_an_expiry_ends_a_wait_as_an_error(sdk, name, status, steps):
    with scripted(call(name), *steps, tools=[ask, send], clock=(clock := Clock())) as (agent, _):
        (wait,) = (await agent.run("Go")).waits
        clock.skip(hours=25)
        await agent.sweep()

    assert sdk.values("complete", "agentloop.call.id", STATUS, "error.type") == [(wait.call, status, "expired")]


async def test_an_event_id_finds_the_event_and_the_run_that_it_began(sdk):
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    with scripted("Soon.", "It has come.", "Was it good?", clock=(clock := Clock())) as (agent, _):
        await agent.run("Where is it?", conversation="c")
        for _ in range(2):
            with span("webhook"):
                await agent.wake("c", "Delivered.", event_id="evt_9", source="carrier")
        await agent.wake("c", "Ask for a review.", event_id="evt_10", at=due)
        clock.skip(days=2)
        await agent.sweep()

    assert {"webhook > wake", "webhook > invoke_agent agent"} < sdk.paths()
    assert sdk.values("wake", "agentloop.event.id", "agentloop.event.source", "agentloop.event.due") == [
        ("evt_9", "carrier", None),
        ("evt_10", "system", due.isoformat()),
    ]
    assert sdk.values("invoke_agent", *ORIGIN) == [("message", None), ("event", ("evt_9",)), ("event", ("evt_10",))]


@pytest.mark.parametrize("captures", [False, True])
async def test_what_arrives_is_exported_only_if_asked_and_the_owner_never_is(sdk, monkeypatch, captures):
    monkeypatch.setenv(CAPTURE, str(captures))
    with scripted(call("ask"), "Noted.", "Seen.", tools=[ask], policy=Policy(redact=["email"])) as (agent, _):
        (wait,) = (await agent.run("Hi", conversation="c", owner="secret")).waits
        await agent.complete("c", wait.call, result="ann@example.com", owner="secret")
        await agent.wake("c", "From bo@example.com")

    assert sdk.values("complete", "agentloop.call.source", "gen_ai.tool.call.result") == [
        ("owner", '{"status":"ok","data":"[email]"}' if captures else None)
    ]
    assert sdk.values("wake", "agentloop.event.text") == [('"From [email]"' if captures else None,)]
    assert [word for word in ("secret", "example.com") if word in sdk.everything()] == []
