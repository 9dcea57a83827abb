import asyncio
import itertools

import pytest

from agentloop import Agent, Budget, InvalidInput, Working, tool
from agentloop.testing import WIRES, FakeVendor, call, cut_stream, hang, reply
from tests.loop.kit import leave_at, ledger, look, scripted, stall, statuses


def shown(events):
    """The text that a chat window would be left with."""
    text = ""
    for event in events:
        text = "" if event.type == "discard" else text + event.text if event.type == "text_delta" else text
    return text


@pytest.mark.parametrize("wire", WIRES)
async def test_a_stream_tells_the_run_as_it_happens(wire):
    with FakeVendor([reply(calls=[call("look", item="tea")], thinking="Check stock."), "We have some tea."]) as vendor:
        agent = Agent(vendor.model(wire), tools=[look], store="memory://")
        events = [event async for event in agent.stream("Tea?")]

    outcome = events[-1].outcome
    kinds = (event.type for event in events if event.type not in ("state", "partial_arguments"))
    assert [kind for kind, _ in itertools.groupby(kinds)] == [
        "thinking_delta",
        "call",
        "result",
        "text_delta",
        "outcome",
    ]
    assert tuple(event.state for event in events if event.type == "state") == outcome.path
    assert [event.call for event in events if event.type == "result"] == list(outcome.calls)
    assert shown(events) == outcome.output == "We have some tea."


@pytest.mark.parametrize("broken", [cut_stream("Half an ans"), reply("Half an ans", stop="length")])
async def test_text_that_will_not_stand_is_discarded(broken):
    with scripted(broken, "Whole.") as (agent, _):
        assert shown([event async for event in agent.stream("Hi")]) == "Whole."


async def test_leaving_early_interrupts_the_run_and_resume_carries_it_on():
    with scripted(hang("Let me th"), "Here it is.") as (agent, _):
        async with agent.stream("Hi", conversation="c") as stream:
            async for event in stream:
                if event.type == "text_delta":
                    break
        status = await agent.status("c")
        assert isinstance(status, Working) and status.abandoned and status.usage.estimated
        assert shown([event async for event in agent.stream_resume("c")]) == "Here it is."


async def test_a_bare_break_interrupts_too():
    with scripted(hang("Let me th"), "New answer.") as (agent, model):
        async for event in agent.stream("Hi", conversation="c"):
            if event.type == "text_delta":
                break
        assert (await agent.run("Never mind", conversation="c")).output == "New answer."

    assert model.requests[1].texts == ["Hi", "Never mind"]


async def test_a_new_message_after_an_interruption_answers_the_open_calls():
    pay, paid = ledger()
    with scripted([call("stall"), call("pay", amount=5)], "Fine.", tools=[stall, pay]) as (agent, model):
        await leave_at(agent.stream("Go", conversation="c"), "executing")
        assert statuses(await agent.status("c")) == ["pending", "pending"]
        await agent.run("Stop that", conversation="c")

    assert paid == [] and ["Skipped" in result["error"] for result in model.requests[1].results] == [True, True]


async def test_a_cancelled_task_leaves_the_conversation_free():
    with scripted(hang(), "Again.") as (agent, model):
        task = asyncio.create_task(agent.run("Hi", conversation="c"))
        while not model.requests:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await agent.status("c")).abandoned
        assert (await agent.resume("c")).output == "Again."


async def test_approving_can_be_streamed():
    pay, _ = ledger(approval=True)
    with scripted(call("pay", amount=5), "Paid.", tools=[pay]) as (agent, _):
        [approval] = (await agent.run("Pay", conversation="c")).approvals
        events = [event async for event in agent.stream_approve("c", approval.id, by="sam")]

    assert shown(events) == events[-1].outcome.output == "Paid."


async def test_an_agent_called_by_a_tool_stays_out_of_the_stream():
    with scripted("Inner secret.") as (inner, _):

        @tool(effect="read")
        async def ask() -> int:
            return len((await inner.run("Hi")).output)

        with scripted(call("ask"), "Outer.", tools=[ask]) as (outer, _):
            assert shown([event async for event in outer.stream("Hi")]) == "Outer."


async def test_a_mistake_is_raised_from_the_stream():
    with scripted() as (agent, _), pytest.raises(InvalidInput, match="blank"):
        await anext(aiter(agent.stream(" ")))


def test_a_sync_stream_gives_the_same_events_and_can_be_left():
    with scripted(call("look", item="a"), hang("Let me th"), "Done.", budget=Budget(steps=1)) as (agent, _):
        assert list(agent.stream_sync("Hi", conversation="c"))[-1].outcome.reason == "steps"
        for event in agent.stream_resume_sync("c", grant=Budget(steps=1)):
            if event.type == "text_delta":
                break
        assert agent.status_sync("c").abandoned
        assert shown(agent.stream_resume_sync("c")) == "Done."


async def test_text_that_a_hook_may_refuse_is_held_back():
    steps = reply("Let me look.", calls=[call("look", item="a")]), "You get $900.", "It is in stock."
    with scripted(*steps, check_output=lambda ctx, text: "$" not in text) as (agent, _):
        texts = [event.text async for event in agent.stream("Well?") if event.type == "text_delta"]
    assert texts == ["Let me look.", "It is in stock."]
