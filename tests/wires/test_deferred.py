"""Deferred tools: found by the vendor's search where the model has one, and by the local search elsewhere."""

import pytest

from agentloop import Agent, Budget, tool
from agentloop.core.model import Prefix, ToolSpec
from agentloop.testing import FakeVendor, call, error, reply
from tests.wires.stub import SCHEMA, ask, plain

LOCAL = ["search_tools", "call_found_tool"]
FOUND = reply(calls=[call("rate", currency="NOK")], thinking="Hm.", finds=["rate"])


@tool(effect="read")
def rate(currency: str) -> float:
    """Get an exchange rate."""
    return 0.09


@tool(effect="read")
def clock() -> str:
    """Tell the time."""
    return "noon"


@pytest.mark.parametrize(("wire", "search"), [("anthropic", "tool_search_tool_bm25"), ("openai", "tool_search")])
@pytest.mark.parametrize("timeout", [None, 60], ids=["plain", "streamed"])
async def test_a_vendors_search_finds_a_tool_and_its_findings_go_back(wire, search, timeout):
    with FakeVendor([FOUND, "Nine cents."]) as vendor:
        agent = Agent(vendor.model(wire, timeout=timeout), deferred_tools=[rate], store="memory://")
        outcome = await agent.run("A krone?")
    first, second = vendor.requests
    assert (first.tools, first.deferred, outcome.calls[0].result["data"]) == ([search], ["rate"], 0.09)
    assert second.body["tools"] == first.body["tools"]
    assert ("tool_reference" if wire == "anthropic" else "'namespace': 'rate'") in str(second.body)


@pytest.mark.parametrize(
    ("wire", "name", "settings"),
    [
        ("openai-chat", "gpt-5.4-mini", {}),
        ("openai", "gpt-5.2", {}),
        ("anthropic", "qwen3", {}),
        ("anthropic", "claude-sonnet-5-6", {"tool_search": False}),
    ],
)
async def test_any_other_model_gets_the_local_search(wire, name, settings):
    script = [
        call("search_tools", query="exchange"),
        call("call_found_tool", name="rate", arguments={"currency": "NOK"}),
    ]
    with FakeVendor([*script, "Nine cents."]) as vendor:
        agent = Agent(vendor.model(wire, name, **settings), tools=[clock], deferred_tools=[rate], store="memory://")
        outcome = await agent.run("A krone?")
    assert {(*seen.tools, *seen.deferred) for seen in vendor.requests} == {("clock", *LOCAL)}
    assert outcome.calls[1].result["data"] == 0.09


async def test_a_search_of_the_users_choice_replaces_the_usual_one():
    regex = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    with FakeVendor(["Hi."]) as vendor:
        await Agent(vendor.model("anthropic", server_tools=[regex]), deferred_tools=[rate], store="memory://").run("Hi")
    assert vendor.requests[0].tools == ["tool_search_tool_regex"]


async def test_a_conversation_outlives_a_tool_that_was_found_and_a_change_of_search(tmp_path):
    with FakeVendor([FOUND, "One.", "Two.", "Three.", "Four."]) as vendor:
        for wire, tools in [
            ("anthropic", [rate]),
            ("openai-chat", [rate]),
            ("anthropic", [rate]),
            ("anthropic", [clock]),
        ]:
            agent = Agent(vendor.model(wire), deferred_tools=tools, store=f"sqlite:///{tmp_path}/runs.db")
            await agent.run("Go on", conversation="c")
    assert ["tool_reference" in str(seen.body) for seen in vendor.requests] == [False, True, False, True, False]


async def test_openai_takes_over_a_deferred_call_that_another_model_made():
    with FakeVendor([FOUND, error(400), "Nine cents."]) as vendor:
        agent = Agent([vendor.model("anthropic"), vendor.model("openai")], deferred_tools=[rate], store="memory://")
        assert (await agent.run("A krone?")).output == "Nine cents."
    assert vendor.requests[-1].body["input"][1]["namespace"] == "rate"


async def test_the_names_that_openai_shows_count_against_the_budget():
    many = [
        tool(lambda: 1, effect="read", name=f"a_tool_with_a_long_name_{number}" + "_x" * 15) for number in range(500)
    ]
    with FakeVendor() as vendor:
        agent = Agent(vendor.model("openai", max_tokens=300), deferred_tools=many, store="memory://")
        assert (await agent.run("Hi", budget=Budget(tokens=5000))).reason == "tokens"


@pytest.mark.parametrize("group", ["tools", "deferred"])
async def test_500_tools_are_read_once(stub, wire, group):
    class Counted(ToolSpec):
        reads = 0

        def __getattribute__(self, name):
            Counted.reads += 1
            return super().__getattribute__(name)

    prefix, model = Prefix(**{group: tuple(Counted(f"t{n}", "A tool.", SCHEMA) for n in range(500))}), stub.model(wire)
    stub.answers(plain(wire))
    await model.complete(ask(prefix=prefix))
    Counted.reads = 0
    await model.complete(ask(prefix=prefix))
    assert Counted.reads == 0
    assert len(stub.sent.get("tools", ())) == (500 if group == "tools" else 0 if wire == "chat" else 501)
