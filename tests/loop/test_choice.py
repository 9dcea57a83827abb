import asyncio

import pytest

from agentloop import Agent, Done, tool
from agentloop.testing import WIRES, FakeVendor, call
from tests.loop.kit import ledger, look, scripted, statuses

LOOK, PAY = call("look", item="tea"), call("pay", amount=5)


@pytest.mark.parametrize("choice", ["required", "look", look])
async def test_a_forced_choice_lasts_until_one_such_call_succeeds(choice):
    with scripted(call("look"), LOOK, "Yes.", tool_choice=choice) as (agent, model):
        await agent.run("Tea?")

    assert [request.choice.mode for request in model.requests] == ["required", "required", "auto"]


async def test_a_model_that_refuses_forced_choice_is_instructed_verified_and_repaired():
    with FakeVendor(["I'd guess so.", LOOK, "Yes."]) as vendor:
        agent = Agent(vendor.model("anthropic", "claude-sonnet-5-6"), tools=[look], store="memory://")
        outcome = await agent.run("Tea?", tool_choice="look")

    assert outcome.output == "Yes." and vendor.requests[0].choice.mode == "auto"
    assert all("Call the tool look" in request.texts[-1] for request in vendor.requests[:2])


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("choice", ["none", ["look"]])
async def test_a_call_outside_the_choice_is_refused_whatever_the_vendor_lets_through(wire, choice):
    pay, paid = ledger()
    with FakeVendor([PAY, "Sorry."]) as vendor:
        outcome = await Agent(vendor.model(wire), tools=[look, pay], store="memory://").run("Pay", tool_choice=choice)

    assert (statuses(outcome), paid) == (["error"], []) and vendor.requests[0].tools == ["look", "pay"]


@pytest.mark.parametrize("wire", WIRES)
async def test_with_parallel_calls_off_even_reads_take_turns(wire):
    log = []

    @tool(effect="read")
    async def visit(place: str) -> None:
        log.append(f"enter {place}")
        await asyncio.sleep(0)
        log.append(f"leave {place}")

    with FakeVendor([[call("visit", place="a"), call("visit", place="b")], "Done."]) as vendor:
        agent = Agent(vendor.model(wire), tools=[visit], parallel_calls=False, store="memory://")
        assert isinstance(await agent.run("Go"), Done)

    assert vendor.requests[0].parallel == (wire == "gemini")  # which has no such setting
    assert log == ["enter a", "leave a", "enter b", "leave b"]
