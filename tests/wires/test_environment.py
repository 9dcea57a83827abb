"""What the environment holds goes only to the vendor's own address, or to the base URL from that environment."""

import pytest

from agentloop import ConfigError, GeminiModel, OpenAIModel
from tests.wires.stub import EVERY_WIRE, KEY, ask, failure_of, plain

SECRET = "from-the-environment"
VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", "GOOGLE_API_KEY", "GEMINI_API_KEY"),
    *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
)
every_wire = pytest.mark.parametrize("wire", EVERY_WIRE)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, SECRET)
    for kind in EVERY_WIRE.values():
        monkeypatch.delenv(kind.sdk.url_variable, raising=False)
    for vendor in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", f"X-Gateway-Key: {SECRET}")


async def headers_sent(stub, wire, model):
    stub.answers(plain(wire))
    await model.complete(ask())
    return stub.requests[-1].headers


@every_wire
@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("environments_path", [None, "/elsewhere"])
async def test_another_server_gets_nothing_from_the_environment(stub, monkeypatch, wire, key, environments_path):
    names = ("authorization", "X-Api-Key", "Content-Type", "anthropic-version")
    for vendor in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "\n".join(f"{name}: {SECRET}" for name in names))
    if environments_path:
        monkeypatch.setenv(EVERY_WIRE[wire].sdk.url_variable, stub.url + environments_path)
    headers = await headers_sent(stub, wire, stub.model(wire, api_key=key))
    assert SECRET not in f"{headers} {stub.requests[0].url}"
    credentials = headers.getall("authorization", []) + headers.getall("x-goog-api-key", [])
    assert [each.removeprefix("Bearer ") for each in credentials] == ([key] if key else [])
    assert (headers["content-type"], "anthropic-version" in headers) == ("application/json", wire == "anthropic")


@every_wire
@pytest.mark.parametrize("given", [False, True])
async def test_the_environments_own_base_url_gets_it_all(stub, monkeypatch, wire, given):
    monkeypatch.setenv(EVERY_WIRE[wire].sdk.url_variable, stub.url)
    model = stub.model(wire, api_key=None, base_url=f"{stub.url}/" if given else None)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Later: for another server")
    headers = await headers_sent(stub, wire, model)
    openai = {"authorization", "x-gateway-key", "openai-organization", "openai-project"}
    expected = {"anthropic": {"authorization", "x-gateway-key"}, "gemini": {"x-goog-api-key"}}.get(wire, openai)
    assert {name.lower() for name, value in headers.items() if SECRET in value} == expected
    assert "x-later" not in headers


@pytest.mark.parametrize(
    ("url", "is_vendors"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://my-api.openai.com/v1", False),
        ("https://api.openai.com@127.0.0.1/v1", False),
    ],
)
def test_only_the_vendors_own_address_looks_for_a_key(monkeypatch, url, is_vendors):
    """Nothing is sent: a key that could not be sent shows, as the model is built, whether it was read."""
    monkeypatch.setenv("OPENAI_API_KEY", "two\nlines")
    try:
        OpenAIModel("m", base_url=url)
    except ConfigError as error:
        assert is_vendors and "line break" in str(error)
    else:
        assert not is_vendors


async def test_a_server_that_wants_a_key_and_got_none_names_the_fix(stub):
    stub.answers({"error": {"message": "Who?"}}, 401)
    assert "pass api_key=" in str(await failure_of(GeminiModel("m", base_url=stub.url)))
    assert "api_key=" not in str(await failure_of(stub.model("chat")))


async def test_no_header_describes_this_machine(stub, wire):
    headers = await headers_sent(stub, wire, stub.model(wire))
    about_the_sdk = {name.lower().removeprefix("x-stainless-") for name in headers if "stainless" in name.lower()}
    assert about_the_sdk <= {"timeout", "read-timeout"}
