"""Tools that the vendor runs. The fake vendor fails a test whose history it would refuse."""

import json

import pytest

from agentloop import Agent, Budget, HandedOff, Price, tool
from agentloop.core.conversation import Conversation
from agentloop.core.sizing import Size, size_of_turns
from agentloop.testing import FakeVendor, call, error, reply

SEARCH = {"anthropic": {"type": "web_search_20260318", "name": "web_search"}, "openai": {"type": "web_search"}}
CODE = {"type": "code_execution_20260521", "name": "code_execution"}
PAUSED = reply("Let me look.", thinking="Hm.", stop="pause", searches=1, pending=True)
MIXED = reply("Both.", [call("read")], thinking="Hm.", pending=True)


@tool(effect="read", repeatable=True)
def read() -> str:
    return "word " * 400


@pytest.fixture
def agent_on(tmp_path):
    def build(vendor, wire="anthropic", own=None, instructions="", **settings):
        tools = [own or SEARCH[wire]] if wire in SEARCH else []
        model = vendor.model(wire, server_tools=tools, **settings)
        return Agent(model, instructions=instructions, tools=[read], store=f"sqlite:///{tmp_path}/runs.db")

    return build


def kinds(seen):
    blocks = (message["content"] for message in seen.body["messages"] if message["role"] == "assistant")
    return [block["type"] for content in blocks for block in content]


@pytest.mark.parametrize("wire", SEARCH)
@pytest.mark.parametrize("timeout", [None, 60], ids=["plain", "streamed"])
async def test_searches_are_offered_replayed_and_paid_for(agent_on, wire, timeout):
    with FakeVendor([reply(calls=[call("read")], thinking="Hm.", searches=2), "Found."]) as vendor:
        outcome = await agent_on(vendor, wire, timeout=timeout, price=Price(0, 0, search=0.01)).run("News?")
    assert vendor.requests[0].body["tools"][-1].items() >= SEARCH[wire].items()
    assert json.dumps(vendor.requests[1].body).count('"query": "more"') == 2
    assert (outcome.usage.searches, outcome.usage.cost) == (2, 0.02)
    assert outcome.usage.input_tokens == vendor.billed.input


@pytest.mark.parametrize("wire", SEARCH)
async def test_the_rounds_of_a_search_do_not_pass_for_the_size_of_the_history(agent_on, wire):
    with FakeVendor([call("read"), reply(calls=[call("read")], searches=9), "Found."]) as vendor:
        agent = agent_on(vendor, wire)
        await agent.run("News?", conversation="c")
        entries = await agent.history("c")
    asked = [entry.input for entry in entries if entry.kind == "asked"]
    assert vendor.requests[2].input_tokens <= asked[2] < vendor.requests[1].billed.input
    turns = Conversation("c", "agent").replay(entries).transcript.turns
    assert size_of_turns(turns, Size(0, 0)).bound > vendor.requests[2].input_tokens


@pytest.mark.parametrize("step", [PAUSED, MIXED], ids=["paused", "beside a call"])
async def test_an_open_server_call_goes_back_for_the_vendor_to_finish(agent_on, step):
    with FakeVendor([step, reply("Found.", thinking="So."), "Bye."]) as vendor:
        assert (await agent_on(vendor).run("News?", conversation="c")).output == "Found."
        await agent_on(vendor).run("Thanks", conversation="c")
    assert kinds(vendor.requests[1])[-1] == "server_tool_use"
    assert kinds(vendor.requests[2])[-4:] == ["server_tool_use", "web_search_tool_result", "thinking", "text"]


@pytest.mark.parametrize("step", [PAUSED, MIXED], ids=["paused", "beside a call"])
@pytest.mark.parametrize("then", ["message", "cancel", "deploy", "anthropic", "openai", "openai-chat"])
async def test_a_conversation_stays_valid_when_a_server_call_is_left_open(agent_on, step, then):
    with FakeVendor([step, error(400), reply("On.", thinking="So."), "And on."]) as vendor:
        agent = agent_on(vendor)
        stopped = await agent.run("News?", conversation="c", budget=Budget(steps=1) if then == "cancel" else None)
        if then == "cancel":
            assert isinstance(stopped, HandedOff)
            await agent.cancel("c")
            await agent.run("Hello?", conversation="c")
        if then in ("message", "cancel"):
            outcome = await agent.run("Never mind", conversation="c")
        elif then == "deploy":
            outcome = await agent_on(vendor, instructions="Be new.").resume("c")
        else:
            outcome = await agent_on(vendor, then, **{"name": "claude-opus-5-6"} if then == "anthropic" else {}).resume(
                "c"
            )
        assert outcome.output == "On."
        assert vendor.requests[-1].last in ("text", "result")
        assert (await agent.run("More", conversation="c")).output == "And on."


async def test_compaction_between_a_server_call_and_its_result_leaves_neither(agent_on):
    def answer(request):
        if "condense" in request.instructions:
            assert request.choice.mode == "none"  # or the summariser could search too
            return "A summary."
        return "Done." if len(vendor.requests) > 20 else [MIXED, PAUSED, MIXED][len(vendor.requests) % 3]

    with FakeVendor(answer) as vendor:
        outcome = await agent_on(vendor, context_window=8000).run("News?")
    assert outcome.output == "Done."
    assert any("A summary." in seen.texts[0] for seen in vendor.requests)


async def test_a_wrap_up_may_not_search():
    with FakeVendor([PAUSED, "So far, so good."]) as vendor:
        model = vendor.model("anthropic", server_tools=[SEARCH["anthropic"]])
        await Agent(model, store="memory://", budget=Budget(steps=2, wrap_up=True)).run("News?")
    assert vendor.requests[1].choice.mode == "none"


async def test_a_container_is_used_again_until_it_expires(agent_on):
    expired = error(400, message="The container container_fake has expired.")
    with FakeVendor([PAUSED, "Ran.", expired, "Afresh."]) as vendor:
        await agent_on(vendor, own=CODE).run("Sum it", conversation="c")
        assert (await agent_on(vendor, own=CODE).run("Again", conversation="c")).output == "Afresh."
    used = {"id": "container_fake"}
    assert [seen.body.get("container") for seen in vendor.requests] == [None, used, used, None]
