"""A reply is charged by the tier and the models that it names. genai-prices' own arithmetic says what is right."""

import pytest
from genai_prices import Usage, calc_price

from agentloop import Price
from agentloop.core.budget import cost_of
from agentloop.core.turns import Tokens
from agentloop.providers.fallback import Route
from tests.wires.stub import Heard, ask, chunk, plain

GPT, GEMINI, CLAUDE = "gpt-6.1-terra", "gemini-4-hydrogen", "claude-sonnet-5"
GOOGLES = plain("gemini")["usageMetadata"]


def listed(name, tier="default", input_tokens=10, output_tokens=5):
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return float(calc_price(usage, name, price_context={"service_tier": tier}).total_price)


async def charge(model, request=None):
    reply = await model.complete(request or ask())
    return pytest.approx(Route.to(model).cost(reply.tokens, reply))


@pytest.mark.parametrize(
    ("wire", "asked", "named", "billed"),
    [
        ("responses", GPT, {}, (GPT,)),
        ("responses", GPT, {"service_tier": "priority"}, (GPT, "priority")),
        ("responses", GPT, {"service_tier": "novel"}, (GPT, "priority")),
        ("chat", GPT, {"service_tier": "flex", "model": f"{GPT}-2026-10-01"}, (GPT, "flex")),
        ("chat", GPT, {"model": "openai/gpt-5.5"}, ("gpt-5.5",)),
        ("chat", GPT, {"model": "gpt-99"}, (GPT,)),
        ("anthropic", CLAUDE, {"model": "claude-opus-5-6"}, ("claude-opus-5-6",)),
        ("gemini", GEMINI, {"usageMetadata": GOOGLES | {"serviceTier": "priority"}}, (GEMINI, "priority")),
        ("gemini", GEMINI, {"usageMetadata": GOOGLES | {"trafficType": "ON_DEMAND_FLEX"}}, (GEMINI, "flex")),
    ],
)
async def test_a_reply_is_charged_as_it_says(stub, wire, asked, named, billed):
    stub.answers(plain(wire) | named)
    assert await charge(stub.model(wire, asked)) == listed(*billed)
    assert await charge(stub.model(wire, asked, price=Price(1e6, 0))) == 10


@pytest.mark.parametrize("position", range(3))
async def test_any_chunk_that_opens_or_closes_a_stream_may_name_the_tier(stub, position):
    events = [chunk(content="Hi"), chunk("stop"), {"usage": plain("chat")["usage"]}]
    events[position]["service_tier"] = "priority"
    stub.streams(*events)
    assert await charge(stub.model("chat", GPT), ask(listener=Heard())) == listed(GPT, "priority")


async def test_an_advisors_share_is_charged_at_its_own_price(stub):
    own, advice = {"input_tokens": 10, "output_tokens": 5}, {"input_tokens": 700, "output_tokens": 90}
    stub.answers(plain("anthropic") | {"usage": own | {"iterations": [own, advice | {"model": "claude-opus-5-6"}]}})
    assert await charge(stub.model("anthropic", CLAUDE)) == listed(CLAUDE) + listed("claude-opus-5-6", "", 700, 90)


@pytest.mark.parametrize(("asked", "tier"), [(None, "priority"), ("auto", "priority"), ("default", "default")])
async def test_the_dearest_tier_is_reserved_unless_the_request_fixes_one(stub, asked, tier):
    route = Route.to(stub.model("responses", GPT, fields={"service_tier": asked} if asked else {}))
    assert route.cost(Tokens(10, 5)) == cost_of(Tokens(10, 5), route.pricing(10)) == pytest.approx(listed(GPT, tier))


@pytest.mark.parametrize("input_tokens", [10, 200_000, 200_001, 900_000])
async def test_a_long_prompt_is_charged_at_its_own_rate(stub, input_tokens):
    stub.answers(plain("anthropic") | {"usage": {"input_tokens": input_tokens, "output_tokens": 5}})
    name = "claude-sonnet-4-5"
    assert listed(name, input_tokens=200_001) > 1.5 * listed(name, input_tokens=200_000)
    assert await charge(stub.model("anthropic", name)) == listed(name, input_tokens=input_tokens)
