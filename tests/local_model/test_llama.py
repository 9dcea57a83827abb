"""A real model behind a real server: SmolLM2 on llama.cpp, through the vendors' SDKs."""

import os
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentloop import Agent, Budget, Done, HandedOff, tool
from agentloop.providers import AnthropicModel, OpenAIChatModel, OpenAIModel

URL = os.environ.get("AGENTLOOP_LLAMA_URL")
pytestmark = pytest.mark.skipif(
    not URL, reason="no local model: start .ci/llama-server and set AGENTLOOP_LLAMA_URL=http://127.0.0.1:8089"
)

WIRES = {"anthropic": (AnthropicModel, ""), "openai": (OpenAIModel, "/v1"), "openai-chat": (OpenAIChatModel, "/v1")}
QUESTION = "What is the weather in Paris?"


class Metered:
    """A model that also notes what the server said each reply cost."""

    def __init__(self, model):
        self.model, self.bills = model, []

    def __getattr__(self, name):
        return getattr(self.model, name)

    async def complete(self, request):
        reply = await self.model.complete(request)
        assert reply.tokens and not reply.tokens.estimated
        self.bills.append(reply.tokens.input + reply.tokens.output)
        return reply


@pytest.fixture(params=WIRES)
async def model(request):
    kind, suffix = WIRES[request.param]
    model = kind("smollm2", api_key="none", base_url=URL + suffix)
    yield Metered(model)
    await model.aclose()


def weather_tool(report):
    @tool(effect="read")
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return report

    return get_weather


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
async def test_a_tool_round_trip(model, streamed):
    agent = Agent(model, tools=[weather_tool("hail, 17 degrees")], budget=Budget(tokens=3000), store="memory://")

    if streamed:
        events = [event async for event in agent.stream(QUESTION)]
        outcome = events[-1].outcome
        assert "17" in "".join(event.text for event in events if event.type == "text_delta")
    else:
        outcome = await agent.run(QUESTION)

    assert isinstance(outcome, Done), outcome
    assert [(call.name, call.arguments, call.status) for call in outcome.calls] == [
        ("get_weather", {"city": "Paris"}, "ok")
    ]
    assert "17" in outcome.output
    assert outcome.usage.total_tokens == sum(model.bills)


# One wire, as this takes long. It is the hardest: the server can't count its input, and calls a cut reply complete.
@pytest.mark.parametrize("model", ["openai"], indirect=True)
async def test_a_token_budget_cuts_a_long_answer(model):
    agent = Agent(model, budget=Budget(tokens=400), store="memory://")

    outcome = await agent.run("Continue up to 500: 1, 2, 3, 4, 5, 6, 7, 8,")

    assert isinstance(outcome, HandedOff), outcome
    assert outcome.reason == "tokens"
    assert 256 < outcome.usage.total_tokens == sum(model.bills) <= 400


async def test_a_token_budget_stops_before_a_request_that_would_pass_it(model):
    agent = Agent(model, tools=[weather_tool("Rain, then sun. " * 200)], budget=Budget(tokens=1400), store="memory://")

    outcome = await agent.run(QUESTION)

    assert isinstance(outcome, HandedOff), outcome
    assert (outcome.reason, [call.status for call in outcome.calls]) == ("tokens", ["ok"])
    assert outcome.usage.total_tokens == sum(model.bills) <= 1400


class Weather(BaseModel):
    city: str
    degrees: int


class Booking(BaseModel):
    room: Literal["single", "double"]
    nights: Annotated[int, Field(ge=1, le=9)]
    price: Decimal
    arrival: datetime
    guest: tuple[str, int]
    extras: dict[str, bool] = {}


@pytest.mark.parametrize("model", ["openai-chat"], indirect=True)
async def test_constrained_output_is_valid_at_once(model):
    agent = Agent(model, output=Booking, budget=Budget(steps=1), store="memory://")
    prompt = "Ada, aged 36, books a double room for 2 nights at 80.50, arriving 2027-03-04T15:00."

    events = [event async for event in agent.stream(prompt)]

    booking = events[-1].outcome.output
    assert Booking.model_validate([event.value for event in events if event.type == "partial_output"][-1]) == booking


@pytest.mark.parametrize("model", ["openai-chat"], indirect=True)
async def test_an_output_type_does_not_make_the_model_skip_its_tool(model):
    agent = Agent(model, tools=[weather_tool("hail, 17 degrees")], output=Weather, store="memory://")

    outcome = await agent.run(QUESTION)

    assert outcome.output == Weather(city="Paris", degrees=17)
