"""Gemini through the loop, against a fake vendor that refuses what Google refuses."""

import json
from typing import Literal
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from agentloop import Agent, Budget, ConfigError, File, GeminiModel, InvalidInput, tool
from agentloop.providers import resolve_model
from agentloop.testing import FakeVendor, call, error, reply
from tests.loop.kit import look
from tests.support.gemini_schemas import gemini_problems

LOOK = call("look", item="tea")
SKIP = "skip_thought_signature_validator"
PNG = File(b"\x89PNG\r\n\x1a\n" + bytes(32))
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


class Stock(BaseModel):
    count: int


@pytest.fixture
def vendor():
    with FakeVendor() as vendor:
        yield vendor


def agent_of(model, tools=(look,), **options):
    return Agent(model, tools=tools, **{"store": "memory://"} | options)


async def outcome_of(agent, streamed, **options):
    if streamed:
        return [event async for event in agent.stream("Tea?", **options)][-1].outcome
    return await agent.run("Tea?", **options)


def signatures(request):
    """For each part of each of the model's turns: its own, the placeholder, or none."""
    turns = [content["parts"] for content in request.body["contents"] if content["role"] == "model"]
    return [[{None: "", SKIP: "skip"}.get(part.get("thoughtSignature"), "own") for part in parts] for parts in turns]


@both_ways
async def test_signatures_stay_on_their_parts_through_storage(vendor, streamed, tmp_path):
    vendor.add(reply("Let me look it up.", [LOOK, LOOK], thinking="Check the stock."), "We have some tea.", "Yes.")
    for _ in range(2):
        await outcome_of(agent_of(vendor.model("gemini"), store=f"sqlite:///{tmp_path}/db"), streamed, conversation="c")

    assert signatures(vendor.requests[2]) == [["", "", "own", ""], ["", "own"] if streamed else ["own"]]
    assert vendor.requests[2].said == ["Let me look it up.", "We have some tea."]


async def test_foreign_and_stale_calls_get_the_placeholder(vendor):
    vendor.add([LOOK, LOOK], error("quota"), LOOK, error("signature"), "Yes.")
    assert (await agent_of([vendor.model("anthropic"), vendor.model("gemini")]).run("Tea?")).output == "Yes."
    assert [signatures(each) for each in vendor.requests[3:]] == [[["skip", ""], ["own"]], [["skip", ""], ["skip"]]]


async def test_a_call_whose_name_is_mended_gives_up_its_signature(vendor):
    vendor.add(call("no such"), "Sorry.")
    await agent_of(vendor.model("gemini")).run("Tea?")
    assert signatures(vendor.requests[1]) == [["skip"]]


@both_ways
async def test_a_continuation_is_a_step_and_its_halves_are_one_reply(vendor, streamed):
    vendor.add(reply('{"co', stop="pause"), reply('unt"', stop="pause"), ": 3}", '{"count": 4}')
    agent = agent_of(vendor.model("gemini"), output=Stock)

    assert (await outcome_of(agent, streamed, conversation="c", budget=Budget(steps=2))).reason == "steps"
    outcome = await agent.resume("c", grant=Budget(steps=1))
    await agent.run("Now?", conversation="c")

    assert (outcome.output, outcome.usage.steps) == (Stock(count=3), 3)
    assert ["continuationToken" in each.body for each in vendor.requests] == [False, True, True, False]
    assert [each.said for each in vendor.requests[:3]] == [[]] * 3
    assert "".join(vendor.requests[3].said) == '{"count": 3}'


async def test_text_before_a_continuation_is_streamed_once(vendor):
    vendor.add(reply("Looking.", stop="pause"), LOOK, " Yes.")
    events = [event async for event in agent_of(vendor.model("gemini")).stream("Tea?")]
    assert "".join(event.text for event in events if event.type == "text_delta") == "Looking. Yes."


@pytest.mark.parametrize("fault", [error("quota"), error(400, message="The continuation token has expired.")])
async def test_a_continuation_that_is_lost_starts_over(vendor, fault):
    vendor.add(reply("Half an", stop="pause"), fault, "A whole answer.")
    outcome = await agent_of([vendor.model("gemini"), vendor.model("anthropic")]).run("Tea?")
    assert (outcome.output, vendor.requests[2].said) == ("A whole answer.", [])


@pytest.mark.parametrize(
    ("choice", "config"),
    [
        ("auto", {"mode": "VALIDATED"}),
        ("none", {"mode": "NONE"}),
        ("required", {"mode": "ANY"}),
        ("look", {"mode": "ANY", "allowedFunctionNames": ["look"]}),
        (["look"], {"mode": "VALIDATED", "allowedFunctionNames": ["look"]}),
    ],
)
async def test_each_tool_choice_goes_with_an_output_type(vendor, choice, config):
    vendor.add(LOOK, '{"count": 3}')
    outcome = await agent_of(vendor.model("gemini"), output=Stock).run("Tea?", tool_choice=choice)
    assert (outcome.output, vendor.requests[0].body["toolConfig"]) == (
        Stock(count=3),
        {"functionCallingConfig": config},
    )
    assert "responseJsonSchema" in vendor.requests[1].body["generationConfig"]


@pytest.mark.parametrize(("tools", "native"), [([look], False), ([], True)])
async def test_before_gemini_3_an_output_beside_tools_is_asked_for_in_words(vendor, tools, native):
    vendor.add('{"count": 3}')
    outcome = await agent_of(vendor.model("gemini", "gemini-2.5-flash"), tools, output=Stock).run("Tea?")
    assert outcome.output == Stock(count=3)
    assert ("responseJsonSchema" in str(vendor.requests[0].body)) == native
    assert ("must fit this schema" in vendor.requests[0].instructions) != native


async def test_what_the_subset_lacks_is_checked_locally(vendor):
    class Part(BaseModel):
        name: str = Field(min_length=2)
        sold: Literal[True]
        inner: list["Part"]

    good = {"name": "ab", "sold": True, "inner": []}
    vendor.add(*map(json.dumps, [good | {"name": "a"}, good | {"sold": False}, good]))
    assert (await agent_of(vendor.model("gemini"), output=Part).run("Parts?")).output == Part(**good)
    assert gemini_problems(vendor.requests[0].body["generationConfig"]["responseJsonSchema"]) == []
    assert "name: " in vendor.requests[1].texts[-1] and "sold: " in vendor.requests[2].texts[-1]


async def test_a_schema_with_too_many_states_goes_without_validation(vendor):
    vendor.add(error(400, message="The schema produces a constraint that has too many states for serving."), "Yes.")
    assert (await agent_of(vendor.model("gemini"), instructions=str(uuid4())).run("Tea?")).output == "Yes."
    assert ["toolConfig" in each.body for each in vendor.requests] == [True, False]


async def test_a_tool_whose_name_starts_with_a_digit_can_be_called(vendor):
    vendor.add(lambda request: call(request.tools[0]), "Sent.")
    outcome = await agent_of(vendor.model("gemini"), [tool(lambda: 1, effect="read", name="2fa")]).run("Code?")
    assert [(each.name, each.status) for each in outcome.calls] == [("2fa", "ok")]


@pytest.mark.parametrize(("name", "inside"), [("gemini-4-hydrogen", True), ("gemini-2.5-flash", False)])
async def test_files_go_in_prompts_and_results(vendor, name, inside):
    vendor.add(call("photo"), "A cup.")
    agent = agent_of(vendor.model("gemini", name), [tool(lambda: PNG, effect="read", name="photo")])
    await agent.run("See", files=[PNG])

    assert [file.media_type for file in vendor.requests[1].files] == ["image/png"] * 2
    assert ("inlineData" in str(vendor.requests[1].body["contents"][2])) == inside
    assert "application/pdf" in vendor.model("gemini", name).media_types
    with pytest.raises(InvalidInput, match="image/gif"):
        await agent.run("See", files=[File(b"GIF89a" + bytes(32))])


async def test_deferred_tools_are_found_by_the_local_search(vendor):
    vendor.add(call("call_found_tool", name="look", arguments={"item": "tea"}), "Yes.")
    outcome = await agent_of(vendor.model("gemini"), [], deferred_tools=[look]).run("Tea?")
    assert outcome.calls[0].status == "ok" and "look" not in vendor.requests[0].tools


async def test_settings_join_the_request_and_searches_are_billed(vendor):
    fields = {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
    vendor.add(reply("Yes.", searches=2))
    model = vendor.model("gemini", effort="low", fields=fields, server_tools=[{"googleSearch": {}}], max_tokens=900)
    outcome = await agent_of(model).run("Tea?")

    body = vendor.requests[0].body
    thinking = {"includeThoughts": True, "thinkingLevel": "LOW"}
    assert body["generationConfig"] == {"maxOutputTokens": 900, "thinkingConfig": thinking}
    assert body["tools"][1] == {"googleSearch": {}} and body["toolConfig"]["includeServerSideToolInvocations"]
    assert outcome.usage.input_tokens == vendor.billed.input and outcome.usage.cost > 2 * 0.01


async def test_a_tight_budget_counts_the_whole_request_and_its_replayed_thinking(vendor):
    vendor.add(reply(calls=[LOOK], thinking="word" * 500), "Yes.")
    await agent_of(vendor.model("gemini"), instructions="Be brief.").run("Tea?", budget=Budget(tokens=3000))

    first, second = vendor.requests
    assert [each.input_tokens for each in vendor.counts] == [first.input_tokens, second.input_tokens]
    assert 500 <= 3000 - first.billed.input - first.billed.output - second.input_tokens - second.max_tokens < 530


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("gemini?key=1", {}, "not the name of a Gemini model"),
        ("gemini-2.5-pro", {"effort": "low"}, "takes no effort"),
        ("m", {"fields": {"generationConfig": {"candidateCount": 2}}}, "may not set"),
        ("m", {"fields": {"generation_config": {"max_output_tokens": 2}}}, "may not set"),
        ("m", {"tool_search": True}, "no tool search"),
        ("m", {"server_tools": [{"computerUse": {}}]}, "@tool"),
        ("m", {"api_key": None, "client": object()}, r"google\.genai\.Client"),
    ],
)
def test_bad_settings_name_the_fix(name, settings, words):
    with pytest.raises(ConfigError, match=words):
        GeminiModel(name, **{"api_key": "key"} | settings)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("agentloop.providers.wires.gemini.find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"agentloop\[gemini\]"):
        resolve_model("gemini:gemini-4-hydrogen")
