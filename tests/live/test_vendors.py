"""Real requests to each vendor, which are billed. They run only with `-m live`: see docs/verification.md."""

import os
from datetime import date
from secrets import token_hex

import pytest
from pydantic import BaseModel

from agentloop import Agent, Budget, tool

pytestmark = pytest.mark.live

MODELS = "anthropic:claude-sonnet-5-6 openai:gpt-5.4-mini openai-chat:gpt-5.4-mini gemini:gemini-4-hydrogen"
QUESTION = "Look up the code of locker 17, and tell me it exactly."


class Visit(BaseModel):
    city: str
    day: date
    guests: int


@pytest.fixture(params=(os.environ.get("AGENTLOOP_LIVE_MODELS") or MODELS).split())
async def build(request):
    agents = []

    def build(**settings):
        budget = Budget(steps=4, seconds=120, tokens=30_000)
        agents.append(Agent(request.param, budget=budget, store="memory://", **settings))
        return agents[-1]

    yield build
    for agent in agents:
        await agent.aclose()


@pytest.fixture
def code():
    """New for each test, so that only the tool's result can have told the model."""
    return token_hex(4)


@pytest.fixture
def porter(build, code):
    @tool(effect="read")
    def locker_code(locker: int) -> str:
        """Look up the code that opens a locker."""
        return code if locker == 17 else "unknown"

    return build(tools=[locker_code])


async def test_a_tool_round_trip(porter, code):
    outcome = await porter.run(QUESTION)

    assert code in outcome.output
    assert (outcome.calls[0].arguments, outcome.calls[0].status) == ({"locker": 17}, "ok")


async def test_a_streamed_tool_round_trip(porter, code):
    events = [event async for event in porter.stream(QUESTION)]

    assert code in events[-1].outcome.output
    assert code in "".join(event.text for event in events if event.type == "text_delta")
    assert {"call", "result"} <= {event.type for event in events}


async def test_a_typed_output(build):
    outcome = await build(output=Visit).run("Record this visit: three guests come to Oslo on 6 May 2030.")

    assert outcome.output == Visit(city="Oslo", day=date(2030, 5, 6), guests=3)
