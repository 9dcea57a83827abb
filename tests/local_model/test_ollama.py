"""A model that can chain calls, behind a server that cuts prompts: SmolLM3-3B on Ollama, through the vendors' SDKs."""

import itertools
import os
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from agentloop import Agent, Budget, Done, Policy, tool
from agentloop.providers import AnthropicModel, OpenAIChatModel, OpenAIModel
from tools import repair_desk

URL = os.environ.get("AGENTLOOP_OLLAMA_URL")
pytestmark = pytest.mark.skipif(
    not URL, reason="no local model: start .ci/ollama-server and set AGENTLOOP_OLLAMA_URL=http://127.0.0.1:8090"
)

WIRES = {"anthropic": (AnthropicModel, ""), "openai": (OpenAIModel, "/v1"), "openai-chat": (OpenAIChatModel, "/v1")}
PATIENT = Budget(steps=6, seconds=900)


def served(wire, name="smollm3"):
    kind, suffix = WIRES[wire]
    return kind(name, api_key="none", base_url=URL + suffix, max_tokens=200, fields={"temperature": 0})


async def entries(agent, kind):
    return [entry for entry in await agent.history("c", by="sam") if entry.kind == kind]


async def streamed(agent, prompt):
    events = [event async for event in agent.stream(prompt, conversation="c")]
    outcome = events[-1].outcome
    assert isinstance(outcome, Done), outcome
    shown = itertools.takewhile(lambda event: event.type not in ("discard", "result"), reversed(events))
    assert "".join(event.text for event in list(shown)[::-1] if event.type == "text_delta").strip() == outcome.output
    return outcome


@tool(effect="read")
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return {"Paris": "hail, 17 degrees", "Oslo": "fog, 4 degrees"}[city]


@pytest.mark.parametrize("wire", WIRES)
async def test_round_trips_plain_and_streamed_raise_no_false_alarm(wire):
    instructions = "Use get_weather for each question on the weather. Answer in one short sentence."
    agent = Agent(served(wire), instructions=instructions, tools=[get_weather], budget=PATIENT, store="memory://")

    paris = await agent.run("What is the weather in Paris?", conversation="c")
    oslo = await streamed(agent, "What is the weather in Oslo?")
    await agent.aclose()

    for outcome, city, degrees in [(paris, "Paris", "17"), (oslo, "Oslo", "4")]:
        assert isinstance(outcome, Done), outcome
        assert [(call.name, call.arguments, call.status) for call in outcome.calls] == [
            ("get_weather", {"city": city}, "ok")
        ]
        assert degrees in outcome.output and outcome.usage.steps == 2
    assert await entries(agent, "broke") == []
    # Without the server's own count, there would have been nothing to raise an alarm.
    assert all(0 < entry.least == entry.tokens.input for entry in await entries(agent, "replied"))


# One wire, as this takes long. The round trips show that each of them has the server's count.
async def test_a_prompt_that_is_silently_cut_is_noticed_and_compacted():
    agent = Agent(served("openai-chat", "smollm3-narrow"), budget=PATIENT, store="memory://")
    history = []
    # The second message overfills the window, so Ollama reads only what comes after it.
    for text in ["My locker is number 4821.", "It was a warm day, so I sat down. " * 110, "Then I had tea. " * 55]:
        history += [{"role": "user", "content": text}, {"role": "assistant", "content": "Noted."}]

    outcome = await agent.run("What is my locker's number?", conversation="c", history=history)
    await agent.aclose()

    assert isinstance(outcome, Done), outcome
    assert "4821" in outcome.output
    [cut], [summary], [reply] = [await entries(agent, kind) for kind in ("broke", "summarised", "replied")]
    assert cut.fault == "overflow" and cut.tokens.input <= 1024 and cut.tokens.output > 0
    assert outcome.usage.total_tokens == sum(each.tokens.input + each.tokens.output for each in (cut, summary, reply))


async def test_three_turns_book_a_repair(tmp_path, monkeypatch):
    database = tmp_path / "desk.db"
    # The same ids and dates each time, so that the model is given the same prompt.
    numbers = itertools.count(1)
    monkeypatch.setattr(repair_desk, "token_hex", lambda _: f"{next(numbers) * 0x3A7C19E5:08x}")
    with closing(sqlite3.connect(database)) as db:
        db.executescript(f"{repair_desk.SCHEMA} UPDATE products SET warranty_until = '2028-05-01';")
    desk = repair_desk.build(
        served("openai-chat"), store="memory://", database=database, clock=lambda: datetime(2027, 3, 1, 9)
    )
    agent = desk.derive(policy=Policy(budget=PATIENT))  # its own allows 30 s

    def tickets():
        with closing(sqlite3.connect(database)) as db:
            return db.execute("SELECT slot, serial, fault FROM tickets").fetchall()

    # In the tools' own words: with vaguer ones, a model this small loses its way.
    for message in [
        "Look up the warranty of my washer, serial WM-4821. Just tell me whether it is covered.",
        "Find slots for the day 2027-03-03.",
        "Create the repair ticket for the 10:30 slot. The fault is: it won't drain.",
    ]:
        assert tickets() == []
        outcome = await agent.run(message, conversation="c", owner="demo")
        assert isinstance(outcome, Done), outcome
    await agent.aclose()

    [(slot, serial, fault)] = tickets()
    assert (slot, serial) == ("2027-03-03 10:30", "WM-4821") and "drain" in fault.lower()
    assert await entries(agent, "broke") == []
