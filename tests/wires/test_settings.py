"""Effort, fields, headers and the timeout."""

import asyncio

import pytest

from agentloop import Agent, Budget, ConfigError
from agentloop.core.model import Choice, Fault, Prefix
from agentloop.providers import AnthropicModel, OpenAIChatModel, OpenAIModel
from agentloop.testing import FakeVendor, hang
from tests.wires.stub import KEY, SCHEMA, ask, failure_of, plain, spoken, sse

EFFORTS = {
    "anthropic": {"output_config": {"effort": "low"}},
    "responses": {"reasoning": {"effort": "low"}},
    "chat": {"reasoning_effort": "low"},
}
OUTPUT = Prefix(output=SCHEMA)


async def test_effort_fields_and_headers_go_out_in_the_vendors_form(stub, wire):
    fields = {"metadata": {"user_id": "u1"}}
    model = stub.model(wire, effort="low", fields=fields, headers={"x-team": "desk"})
    fields["metadata"]["user_id"] = "changed later"
    stub.answers(plain(wire))
    await model.complete(ask())
    assert stub.sent.items() >= (EFFORTS[wire] | {"metadata": {"user_id": "u1"}}).items()
    assert stub.requests[0].headers["x-team"] == "desk"


async def test_fields_are_merged_into_those_of_the_loop(stub):
    stub.answers(plain("anthropic"))
    await stub.model("anthropic", effort="low").complete(ask(prefix=OUTPUT))
    assert stub.sent["output_config"].keys() == {"format", "effort"}

    stub.answers(plain("responses"))
    fields = {"text": {"verbosity": "low"}, "reasoning": {"summary": "auto"}, "include": ["a"]}
    await stub.model("responses", effort="low", fields=fields).complete(ask(prefix=OUTPUT))
    assert stub.sent["text"].keys() == {"format", "verbosity"}
    assert stub.sent["reasoning"] == {"summary": "auto", "effort": "low"}
    assert stub.sent["include"] == ["reasoning.encrypted_content", "a"]


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
async def test_a_count_gets_only_the_fields_that_it_takes(wire):
    with FakeVendor() as vendor:
        assert await vendor.model(wire, effort="low", fields={"service_tier": "auto"}).count_tokens(ask())
    assert "low" in str(vendor.counts[0].body)


async def test_a_thinking_budget_gives_way_to_a_smaller_cap_and_rules_out_forcing():
    with FakeVendor(["One.", "Two.", "Three."]) as vendor:
        fields = {"thinking": {"type": "enabled", "budget_tokens": 4000}}
        model = vendor.model("anthropic", "claude-haiku-4-5", fields=fields)
        for cap in (8000, 3000, 300):
            await model.complete(ask(max_tokens=cap, choice=Choice("required")))
    assert [seen.body.get("thinking", {}).get("budget_tokens") for seen in vendor.requests] == [4000, 1500, None]
    assert not model.enforces(Choice("required"))


async def test_a_longer_cache_life_applies_to_every_breakpoint():
    mark = {"type": "ephemeral", "ttl": "1h"}
    with FakeVendor(["Hi."]) as vendor:
        await vendor.model("anthropic", fields={"cache_control": mark}).complete(ask())
    assert vendor.requests[0].body["system"][0]["cache_control"] == vendor.requests[0].body["cache_control"] == mark


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (AnthropicModel, {"fields": {"messages": []}}, "may not set 'messages'"),
        (AnthropicModel, {"fields": {"max_tokens": 9}}, "max_tokens="),
        (AnthropicModel, {"fields": {"output_config": {"format": {}}}}, "output_config.format"),
        (AnthropicModel, {"fields": {"output_config": None}}, "output_config.format"),
        (OpenAIModel, {"fields": {"tools": []}}, "server_tools="),
        (OpenAIModel, {"fields": {"previous_response_id": "r"}}, "previous_response_id"),
        (OpenAIChatModel, {"fields": {"n": 2}}, "'n'"),
        (OpenAIChatModel, {"fields": {"stream": True}}, "'stream'"),
        (OpenAIChatModel, {"fields": {"seed": float("nan")}}, "only JSON"),
        (OpenAIChatModel, {"fields": ["seed"]}, "must be a dict"),
        (OpenAIChatModel, {"effort": 3}, "'low' or 'high'"),
        (OpenAIChatModel, {"headers": {"x-a": "b\r\nx-c: d"}}, "one line"),
        (OpenAIChatModel, {"headers": {"Content-Length": "1"}}, "Content-Length"),
        (OpenAIChatModel, {"timeout": 0}, "above zero"),
        (OpenAIChatModel, {"timout": 3}, "timeout"),
        (OpenAIChatModel, {"server_tools": [{"type": "web_search"}]}, "no server tools"),
        (OpenAIChatModel, {"tool_search": True}, "no tool search"),
        (OpenAIModel, {"server_tools": {"type": "web_search"}}, "must be a list"),
        (OpenAIModel, {"server_tools": [{"type": "mcp"}]}, "require_approval"),
        (OpenAIModel, {"server_tools": [{"type": "shell"}]}, "@tool"),
        (AnthropicModel, {"server_tools": [{"type": "bash_20250124", "name": "bash"}]}, "@tool"),
    ],
)
def test_a_setting_that_would_break_the_loop_is_refused(model, settings, words):
    with pytest.raises(ConfigError, match=words):
        model("m", api_key=KEY, **settings)


async def test_a_key_in_a_header_stays_out_of_errors(stub):
    stub.answers({"error": {"message": "Bad token gateway-secret."}}, 401)
    failure = await failure_of(stub.model("chat", headers={"X-Gateway-Auth": "Bearer gateway-secret"}))
    assert "Bad token [hidden]." in str(failure)


async def test_silence_in_the_middle_of_a_reply_is_a_billed_transient_failure(stub, wire):
    stub.trickles([sse(*spoken(wire, "Hel")[0])], then=lambda _: asyncio.Event().wait())
    failure = await failure_of(stub.model(wire, timeout=0.05))
    assert (failure.fault, failure.began) == (Fault.TRANSIENT, True)
    assert "silent for 0.05 s" in str(failure)


@pytest.mark.parametrize(("timeout", "seconds", "ending"), [(0.3, 60, "done"), (60, 0.5, "handed_off")])
async def test_silence_on_a_used_connection_ends_at_the_timeout_or_the_deadline(no_backoff, timeout, seconds, ending):
    steps = iter(["One.", hang()])
    with FakeVendor(lambda request: next(steps, "Two.")) as vendor:
        agent = Agent(vendor.model("anthropic", timeout=timeout), store="memory://")
        await agent.run("Hi")
        assert (await agent.run("Hi", budget=Budget(seconds=seconds))).state == ending


async def test_a_hung_model_falls_back(no_backoff):
    with FakeVendor(lambda request: hang() if request.wire == "anthropic" else "Here.") as vendor:
        models = [vendor.model("anthropic", timeout=0.03), vendor.model("openai")]
        outcome = await Agent(models, store="memory://").run("Hi")
    assert outcome.output == "Here."
