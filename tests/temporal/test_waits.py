"""Waiting calls, events and transfers, with workers and no sweep."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from agentloop import Agent, Budget, Context, HandedOff, HandOff, Later, Waiting, Working, tool
from agentloop.testing import ScriptedModel, call
from tests.loop.kit import look
from tests.support.processes import PATIENCE, until
from tests.support.tracing import installed, span
from tests.temporal.kit import exists, workflows, working

pytestmark = pytest.mark.slow


def waiter(effect, *, seconds=3600, ask_owner=False):
    """A tool named `start`, and the ids of the calls that it has started."""
    started = []

    @tool(effect=effect)
    async def start(ctx: Context) -> Later[str]:
        started.append(ctx.call)
        return Later(timedelta(seconds=seconds), ask_owner)

    return start, started


def heard(agent):
    return agent.setup.routes[0].model.requests[-1]


async def idle(agent):
    """The workflow ends once nothing is left to do or to tell."""
    await asyncio.wait_for((await workflows(agent)).result(), PATIENCE)


async def test_a_completion_that_comes_twice_counts_once_and_ends_the_timer(agents):
    start, started = waiter("write")
    front, back = agents(call("start"), "Sent.", tools=[start])
    async with working(back):
        waiting = await front.run("Send", conversation="c")
        twice = await asyncio.gather(*(front.complete("c", *started, result="hunter2", source="bank") for _ in "ab"))
        await idle(front)
        history = await (await workflows(front)).fetch_history()

    assert isinstance(waiting, Waiting) and [wait.call for wait in waiting.waits] == started
    assert twice[0] == twice[1] and twice[0].output == "Sent."
    assert heard(back).results == [{"status": "ok", "data": "hunter2"}]
    assert b"hunter2" not in b"".join(event.SerializeToString() for event in history.events)


async def test_the_owner_answers_a_question(agents):
    start, _ = waiter("read", ask_owner=True)
    front, back = agents(call("start"), "Blue it is.", tools=[start])
    async with working(back):
        (wait,) = (await front.run("Paint it", conversation="c", owner="ann")).waits
        done = await front.complete("c", wait.call, result="blue", owner="ann")

    assert (wait.ask_owner, done.output, heard(back).results[0]["data"]) == (True, "Blue it is.", "blue")


async def test_a_timer_expires_a_read_and_the_run_goes_on(agents):
    told, (start, _) = [], waiter("read", seconds=1)
    front, back = agents(call("start"), "Never mind.", tools=[start], on_done=told.append)
    async with working(back):
        await front.run("Look", conversation="c")
        await idle(front)

    assert [(done.output, done.calls[0].status) for done in told] == [("Never mind.", "error")]


async def test_a_timer_expires_a_write_and_its_result_still_counts(agents):
    told, (start, started) = [], waiter("write", seconds=1)
    front, back = agents(call("start"), "Sent after all.", tools=[start], on_handoff=told.append)
    async with working(back):
        await front.run("Send", conversation="c")
        await idle(front)
        late = await front.complete("c", *started, result="T-1", source="bank")
        done = await front.resume("c", by="sam")

    assert [(each.reason, each.calls[0].status) for each in told] == [("unknown_write", "unknown")]
    assert (type(late), late.calls[0].status, done.output) == (HandedOff, "ok", "Sent after all.")


async def test_a_timer_delivers_an_event_and_not_early(agents):
    told = []
    front, back = agents("Hello.", "First.", on_done=lambda done: told.append((done.output, time.time())))
    async with working(back):
        await front.run("Hi", conversation="c")
        # The workflow is asleep until next year when the nearer one comes.
        await front.wake("c", "Next year.", at=datetime.now(UTC) + timedelta(days=365))
        await front.wake("c", "Shortly.", at=(due := datetime.now(UTC) + timedelta(seconds=1.5)))
        await until(lambda: len(told) == 2)

    assert told[1][0] == "First." and told[1][1] >= due.timestamp()
    assert "Shortly." in heard(back).texts[-1] and "Next year." not in str(heard(back).texts)


@pytest.mark.parametrize("verb", ["resolve", "cancel"])
async def test_an_event_is_held_until_a_person_has_finished(agents, verb):
    @tool(effect="read")
    async def escalate() -> None:
        raise HandOff("It is odd.")

    told = []
    front, back = agents(call("escalate"), "It has come.", tools=[escalate], on_done=told.append)
    async with working(back):
        await front.run("Help", conversation="c")
        held = await front.wake("c", "Delivered.", source="carrier")
        await idle(front)
        assert isinstance(held, HandedOff) and len(back.setup.routes[0].model.requests) == 1
        await getattr(front, verb)("c", by="sam")
        await idle(front)

    assert [done.output for done in told if done.run != held.run] == ["It has come."]


async def test_a_worker_calls_on_done_again_until_it_works(agents):
    tries = []

    def tell(done):
        tries.append((done.id, done.output))
        if len(tries) == 2:
            raise ConnectionError

    front, back = agents("Hello.", "It has come.", on_done=tell)
    async with working(back):
        first = await front.run("Hi", conversation="c")
        await idle(front)
        second = await front.wake("c", "Delivered.")
        await idle(front)

    assert tries == [(first.id, "Hello."), *[(second.id, "It has come.")] * 2]


async def test_progress_reaches_the_callers_stream_while_the_tool_runs(agents):
    is_seen = threading.Event()

    @tool(effect="read")
    def search(ctx: Context) -> bool:
        ctx.progress("Searching")
        return is_seen.wait(PATIENCE)

    front, back = agents(call("search"), "Found.", tools=[search])
    reports = []
    async with working(back):
        async for event in front.stream("Find it", conversation="c"):
            if event.type == "progress":
                reports.append(event.text)
                is_seen.set()

    assert (reports, heard(back).results[0]["data"]) == (["Searching"], True)


async def test_a_transfer_needs_only_the_first_agents_workers(agents):
    start, started = waiter("write")
    billing = Agent(ScriptedModel([call("start"), "Not yet.", "Paid."]), name="billing", tools=[start])
    front, back = agents(call("transfer_to_billing"), transfers=[billing])
    async with working(back):
        events = [event async for event in front.stream("Refund it", conversation="c")]
        news = await front.run("Any news?", conversation="c")
        done = await front.complete("c", *started, result="T-1", source="bank")

    assert [event.agent for event in events if event.type == "transfer"] == ["billing"]
    assert isinstance(events[-1].outcome, Waiting)
    assert [(each.agent, each.output) for each in (news, done)] == [("billing", "Not yet."), ("billing", "Paid.")]


@pytest.mark.parametrize("verb", ["complete", "wake"])
async def test_what_arrives_while_no_worker_runs_is_stored(agents, verb):
    told, (start, started) = [], waiter("write")
    steps = call("start") if verb == "complete" else "Hello.", "Seen."
    front, back = agents(*steps, tools=[start], on_done=told.append)
    async with working(back):
        await front.run("Hi", conversation="c")

    if verb == "complete":
        stored = await front.derive(budget=Budget(seconds=0.2)).complete("c", *started, result="T-1", source="bank")
        assert isinstance(stored, Working) and stored.calls[0].status == "ok"
    else:
        sender = asyncio.create_task(front.wake("c", "T-1"))
        await until(lambda: is_queued(front))
        sender.cancel()
    async with working(back):
        await idle(front)

    assert told[-1].output == "Seen." and "T-1" in f"{heard(back).texts} {heard(back).results}"


async def is_queued(agent):
    return isinstance(await agent.status("c"), Working)


async def test_a_workers_spans_are_in_the_trace_of_whoever_gave_it_the_work(agents, monkeypatch):
    sdk, (start, started) = installed(monkeypatch), waiter("write")
    script = [call("look", item="bill"), call("start"), "Paid.", "It has come.", "Was it good?"]
    billing = Agent(ScriptedModel(script), name="billing", tools=[look, start])
    front, back = agents(call("transfer_to_billing"), transfers=[billing])
    async with working(back):  # outside any span, so only the journal can tell it of one
        with span("web"):
            await front.run("Refund it", conversation="c")
        with span("bank"):
            await front.complete("c", *started, result="T-1", source="bank")
        with span("carrier"):
            await front.wake("c", "Delivered.")
            await front.wake("c", "Ask for a review.", at=datetime.now(UTC) + timedelta(seconds=3))
        await idle(front)

    assert {path for path in sdk.paths() if "chat" not in path} - {"web", "bank", "carrier"} == {
        f"web > invoke_agent {front.name}",
        f"web > invoke_agent {front.name} > execute_tool transfer_to_billing",
        "web > invoke_agent billing",
        "web > invoke_agent billing > execute_tool look",
        "web > invoke_agent billing > execute_tool start",
        "bank > complete start",
        "bank > invoke_agent billing",
        "carrier > wake",
        "carrier > invoke_agent billing",
        "invoke_agent billing",  # a timer has no caller
    }
    assert len({each.context.trace_id for each in sdk.spans()}) == 4


async def test_an_event_that_joins_a_queued_run_leaves_it_in_its_own_trace(agents, monkeypatch):
    sdk = installed(monkeypatch)
    front, back = agents("It has come.")
    with span("web"):
        asking = asyncio.create_task(front.run("Where is it?", conversation="c"))
    await until(lambda: exists(front))
    with span("carrier"):
        await front.derive(budget=Budget(seconds=0.2)).wake("c", "Delivered.", event_id="evt_9")
    async with working(back):
        await asking
        await idle(front)

    assert {"carrier > wake", f"web > invoke_agent {front.name}"} < sdk.paths()
    assert sdk.values("invoke_agent", "agentloop.run.events") == [(("evt_9",),)]
