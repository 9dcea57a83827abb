"""How each server is asked for an output type, and what happens when it refuses."""

from uuid import uuid4

import pytest
from pydantic import BaseModel

from agentloop import Agent, Budget, ConfigError, tool
from agentloop.providers import AnthropicModel
from agentloop.testing import WIRES, FakeVendor, call, error, reply

ANSWER = '{"city": "Oslo", "degrees": 3}'
LOOK, FINAL = call("weather", city="Oslo"), call("final_answer", city="Oslo", degrees=3)
TOO_COMPLEX = error(400, message="Schema is too complex for compilation.")


class Report(BaseModel):
    city: str
    degrees: int


REPORT = Report(city="Oslo", degrees=3)


@tool(effect="read")
def weather(city: str, unit: str = "C") -> int:
    """Get the temperature."""
    return 3


def agent_of(model, output=Report, tools=(weather,), **options):
    return Agent(model, output=output, tools=tools, store="memory://", **options)


def asked(request):
    """The vendor's format, and whether the schema is also given in words."""
    body = request.body
    form = body.get("response_format") or (body.get("text") or body.get("output_config") or {}).get("format") or {}
    if "responseJsonSchema" in body.get("generationConfig", ()):
        form = {"type": "json_schema"}
    return form.get("type"), "must fit this schema" in request.instructions


def strictness(request):
    if request.wire == "gemini":  # one mode covers all tools
        return ["VALIDATED" in str(request.body.get("toolConfig"))] * len(request.tools)
    return [bool(each.get("function", each).get("strict")) for each in request.body["tools"]]


@pytest.mark.parametrize("wire", WIRES)
async def test_strict_tools_and_a_strict_output_share_a_run(wire):
    with FakeVendor([call("weather", city="Oslo", unit=None), '{"city": "Oslo"}', ANSWER]) as vendor:
        outcome = await agent_of(vendor.model(wire)).run("Oslo?")

    assert (outcome.output, outcome.calls[0].status) == (REPORT, "ok")
    assert [(asked(each), strictness(each)) for each in vendor.requests] == [(("json_schema", False), [True])] * 3


@pytest.mark.parametrize(("wire", "form"), [("anthropic", (None, True)), ("openai", ("json_schema", False))])
async def test_an_output_that_can_not_be_strict_is_still_asked_for(wire, form):
    with FakeVendor(['```json\n{"value": {"Oslo": 3}}\n```']) as vendor:
        outcome = await agent_of(vendor.model(wire), dict[str, int]).run("Oslo?")

    assert (outcome.output, asked(vendor.requests[0]), strictness(vendor.requests[0])) == ({"Oslo": 3}, form, [True])


@pytest.mark.parametrize(
    ("wire", "name", "settings", "tools", "form"),
    [
        ("openai-chat", "llama", {}, [], ("json_schema", True)),
        ("openai-chat", "llama", {"output_mode": "schema"}, [weather], ("json_schema", True)),
        ("openai-chat", "deepseek-chat", {}, [], ("json_object", True)),
        ("openai-chat", None, {"output_mode": "prompt"}, [], (None, True)),
        ("openai", "llama", {}, [], ("json_schema", True)),
        ("openai", "llama", {}, [weather], (None, True)),
        ("openai", None, {"output_mode": "json"}, [weather], ("json_object", True)),
        ("anthropic", "llama", {}, [], (None, True)),
        ("anthropic", "our-alias", {"schemas": "anthropic"}, [weather], ("json_schema", False)),
    ],
)
async def test_each_server_is_asked_in_a_way_that_it_takes(wire, name, settings, tools, form):
    with FakeVendor([ANSWER]) as vendor:
        outcome = await agent_of(vendor.model(wire, name, **settings), tools=tools).run("Oslo?")

    assert (outcome.output, asked(vendor.requests[0])) == (REPORT, form)


def test_a_mode_that_the_api_lacks_is_refused():
    with pytest.raises(ConfigError, match=r"must be one of \['schema', 'prompt'\]"):
        AnthropicModel("claude-opus-5-6", api_key="none", output_mode="json")


@pytest.mark.parametrize("name", ["llama", "deepseek-chat"])
async def test_beside_tools_other_servers_answer_through_a_final_tool(name):
    with FakeVendor([[FINAL, LOOK], call("final_answer", city="Oslo"), FINAL, ANSWER]) as vendor:
        agent = agent_of(vendor.model("openai-chat", name))
        outcome = await agent.run("Oslo?", conversation="c")
        in_text = await agent.run("Again?", conversation="c")

    assert (outcome.output, in_text.output) == (REPORT, REPORT)
    assert [each.name for each in outcome.calls] == ["weather"]
    assert (vendor.requests[0].tools, asked(vendor.requests[0])) == (["weather", "final_answer"], (None, False))
    assert "degrees: is required" in vendor.requests[2].texts[-1]
    assert vendor.requests[3].said[-1] == ANSWER


@pytest.mark.parametrize(
    ("name", "script", "form"),
    [
        ("llama", [LOOK, "It is 3 degrees."], "json_schema"),
        ("llama", ["Let me look.", "It is 3 degrees."], "json_schema"),
        ("deepseek-chat", [LOOK, "It is 3 degrees."], "json_object"),
    ],
)
async def test_an_answer_in_words_is_repaired_under_the_constraint_that_was_held_back(name, script, form):
    with FakeVendor([*script, ANSWER, FINAL]) as vendor:
        agent = agent_of(vendor.model("openai-chat", name))
        for prompt in ("Oslo?", "Again?"):
            assert (await agent.run(prompt, conversation="c")).output == REPORT

    free = (None, "auto")
    assert [(asked(each)[0], each.choice.mode) for each in vendor.requests] == [free, free, (form, "none"), free]


async def test_the_final_tool_streams_as_the_answer_and_avoids_a_taken_name():
    taken = tool(weather.function, effect="read", name="final_answer")
    with FakeVendor([call("final_answer_", city="Oslo", degrees=3)]) as vendor:
        agent = agent_of(vendor.model("openai-chat", "llama", output_mode="tool"), tools=[taken])
        events = [event async for event in agent.stream("Oslo?")]

    assert "".join(event.text for event in events if event.type == "text_delta") == ANSWER
    assert [event.value for event in events if event.type.startswith("partial")][-1] == REPORT.model_dump()
    assert events[-1].outcome.output == REPORT


@pytest.mark.parametrize("wire", WIRES)
async def test_a_wrap_up_is_free_to_use_words(wire):
    with FakeVendor([reply(calls=[LOOK], thinking="Hm."), "I looked it up."]) as vendor:
        outcome = await agent_of(vendor.model(wire), budget=Budget(steps=2, wrap_up=True)).run("Oslo?")

    assert (outcome.text, [asked(each)[0] for each in vendor.requests]) == ("I looked it up.", ["json_schema", None])


@pytest.mark.parametrize("wire", WIRES)
async def test_a_refusal_loosens_the_tools_then_the_output_and_is_remembered(wire):
    instructions = str(uuid4())  # refusals are remembered by the whole process
    with FakeVendor([TOO_COMPLEX, TOO_COMPLEX, reply(calls=[LOOK], thinking="Hm."), ANSWER, ANSWER]) as vendor:
        for _ in range(2):
            outcome = await agent_of(vendor.model(wire), instructions=instructions).run("Oslo?")
            assert outcome.output == REPORT

    forms = [(strictness(each), asked(each)[0]) for each in vendor.requests]
    assert forms == [([True], "json_schema"), ([False], "json_schema"), *[([False], None)] * 3]


async def test_a_refusal_in_mid_conversation_drops_the_thinking_that_it_made_invalid():
    thinking = reply(calls=[LOOK], thinking="Hm.")
    with FakeVendor([thinking, TOO_COMPLEX, thinking, ANSWER]) as vendor:
        outcome = await agent_of(vendor.model("anthropic"), instructions=str(uuid4())).run("Oslo?")
        assert vendor.rejections.pop().rule == "edited_prefix"

    blocks = [each["content"][0]["type"] for each in vendor.requests[-1].body["messages"] if each["role"] != "user"]
    assert (outcome.output, blocks) == (REPORT, ["tool_use", "thinking"])


@pytest.mark.parametrize(("step", "requests"), [(TOO_COMPLEX, 3), (error(400, message="Bad model."), 1)])
async def test_a_refusal_that_loosening_can_not_cure_fails_the_run(step, requests):
    with FakeVendor(lambda request: step) as vendor:
        outcome = await agent_of(vendor.model("anthropic"), instructions=str(uuid4())).run("Oslo?")

    assert (outcome.reason, len(vendor.requests), outcome.usage.total_tokens) == ("model_error", requests, 0)
