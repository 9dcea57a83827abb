import pytest

from agentloop import Agent, Budget
from agentloop.core.errors import ConfigError
from agentloop.providers import AnthropicModel, GeminiModel, OpenAIChatModel, OpenAIModel, resolve_model
from agentloop.providers.fallback import Route
from tests.wires.stub import KEY, ask, plain


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL"):
        monkeypatch.delenv(f"ANTHROPIC_{name}", raising=False)
        monkeypatch.delenv(f"OPENAI_{name}", raising=False)


@pytest.mark.parametrize(
    ("provider", "wire", "variable", "path"),
    [
        ("anthropic", "anthropic", "ANTHROPIC_API_KEY", "/v1/messages"),
        ("anthropic", "anthropic", "ANTHROPIC_AUTH_TOKEN", "/v1/messages"),
        ("openai", "responses", "OPENAI_API_KEY", "/responses"),
        ("openai-chat", "chat", "OPENAI_API_KEY", "/chat/completions"),
    ],
)
async def test_the_environment_is_read_when_the_model_is_built(stub, monkeypatch, provider, wire, variable, path):
    monkeypatch.setenv(variable, f"{KEY}\n")
    monkeypatch.setenv(f"{variable.partition('_')[0]}_BASE_URL", f"{stub.url}/gateway/?version=2")
    model = resolve_model(f"{provider}:llama3:8b")
    monkeypatch.setenv(variable, "another")
    stub.answers(plain(wire))
    await model.complete(ask())
    assert stub.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert stub.requests[0].path_qs == f"/gateway{path}?version=2"
    assert stub.sent["model"] == "llama3:8b"
    assert resolve_model(model) is model


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ("antropic:claude", "Did you mean 'anthropic'"),
        ("claude-sonnet-5-6", "PROVIDER:NAME"),
        (None, "PROVIDER:NAME"),
        (AnthropicModel, "PROVIDER:NAME"),
        ("openai: ", "openai:NAME"),
        ("anthropic:claude", "Set ANTHROPIC_API_KEY"),
        ("openai-chat:llama", "Set OPENAI_API_KEY"),
    ],
)
def test_a_bad_spec_names_the_fix(spec, fix):
    with pytest.raises(ConfigError, match=fix):
        resolve_model(spec)


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ({"api_key": "sk-one\nsk-two"}, "line break"),
        ({"api_key": b"sk-one"}, "must be a str"),
        ({"base_url": "localhost:8080"}, "must look like"),
        ({"base_url": "http://localhost:port"}, "must look like"),
        ({"max_tokens": 0}, "above zero"),
        ({"context_window": 0}, "above zero"),
        ({"price": 3}, "Price"),
        ({"max_token": 5}, "Did you mean 'max_tokens'"),
        ({"echo_reasoning": True}, "'always'"),
        ({"forced_choice": "no"}, "bool"),
    ],
)
def test_a_bad_setting_names_the_fix(setting, fix):
    with pytest.raises(ConfigError, match=fix) as caught:
        OpenAIModel("m", **{"api_key": KEY} | setting)
    assert "sk-" not in str(caught.value)


def test_origins_differ_by_wire_endpoint_and_name_and_hold_no_credentials():
    models = [
        OpenAIModel("a", api_key=KEY),
        OpenAIModel("b", api_key=KEY),
        OpenAIChatModel("a", api_key=KEY),
        OpenAIModel("a", api_key=KEY, base_url=f"http://me:{KEY}@127.0.0.1:1/v1?key={KEY}"),
    ]
    assert len({model.origin for model in models}) == 4
    assert models[0].origin == OpenAIModel("a", api_key="rotated").origin
    assert KEY not in repr([(model, vars(model)) for model in models])


@pytest.mark.parametrize(
    ("name", "vendor", "limit"),
    [
        ("claude-haiku-4-5-20251001", "anthropic", 64_000),
        ("anthropic/claude-opus-5.6", "anthropic", 128_000),
        ("claude-opus-9", "anthropic", None),
        ("gpt-6-astra", "openai", 128_000),
        ("gpt-oss-120b", "", None),
    ],
)
def test_known_names_add_limits(name, vendor, limit):
    model = OpenAIChatModel(name, api_key=KEY, base_url="http://127.0.0.1:1")
    assert (model.vendor, model.output_limit) == (vendor, limit)


def test_a_known_host_brings_its_quirks_and_a_setting_overrides_them():
    quirks = OpenAIChatModel("m", api_key=KEY, base_url="https://api.mistral.ai/v1", stream_options=True).quirks
    assert (quirks["user_after_tool"], quirks["stream_options"]) == (False, True)


@pytest.mark.parametrize(
    ("kind", "name", "listed_as"),
    [
        (AnthropicModel, "global.anthropic.claude-opus-5-6", "claude-opus-5-6"),
        (OpenAIChatModel, "anthropic/claude-sonnet-5.6", "claude-sonnet-5-6"),
        (GeminiModel, "models/gemini-4-hydrogen", "gemini-4-hydrogen"),
    ],
)
def test_a_clouds_name_for_a_model_has_its_price_and_window(kind, name, listed_as):
    ours, listed = (Route.to(kind(each, api_key=KEY)) for each in (name, listed_as))
    assert (ours.pricing(0), ours.window) == (listed.pricing(0), listed.window)


@pytest.mark.parametrize(
    ("field", "usual", "dearer"),
    [
        ("cache_control", {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}),
        ("speed", "standard", "fast"),
        ("service_tier", "auto", "priority"),
    ],
)
def test_a_cost_limit_does_not_trust_a_list_price_that_a_field_has_changed(field, usual, dearer):
    def agent(value):
        model = AnthropicModel("claude-sonnet-5-6", api_key=KEY, fields={field: value})
        return Agent(model, budget=Budget(cost=1), store="memory://")

    agent(usual)
    with pytest.raises(ConfigError, match="needs a price"):
        agent(dearer)
