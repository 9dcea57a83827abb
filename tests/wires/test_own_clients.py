"""The user's own SDK clients. Each has static dummy credentials, so that none looks for any."""

import asyncio
import base64
import json
import socket
import struct
import zlib

import anthropic
import openai
import pytest
from aiohttp import web
from anthropic.lib.credentials import AccessToken

from agentloop import ConfigError
from agentloop.core.model import Fault, Prefix
from agentloop.core.turns import Reply, Result, Results, Stop, ToolCall
from agentloop.providers import AnthropicModel, OpenAIChatModel, OpenAIModel
from agentloop.providers.net.aws_events import CONTENT_TYPE, as_server_sent
from agentloop.testing import FakeVendor
from agentloop.testing.wires import BY_NAME
from tests.wires.stub import HELLO, KEY, PREFIX, WIRES, Heard, ask, failure_of, plain, spoken

AZURE = {"api_key": KEY, "api_version": "2025-04-01-preview"}
CLIENTS = {
    "anthropic": lambda url: anthropic.AsyncAnthropic(api_key=KEY, base_url=url),
    "foundry": lambda url: anthropic.AsyncAnthropicFoundry(api_key=KEY, base_url=f"{url}/anthropic"),
    "bedrock": lambda url: anthropic.AsyncAnthropicBedrock(api_key=KEY, aws_region="us-east-1", base_url=url),
    "mantle": lambda url: anthropic.AsyncAnthropicBedrockMantle(api_key=KEY, aws_region="us-east-1", base_url=url),
    "vertex": lambda url: anthropic.AsyncAnthropicVertex(access_token=KEY, project_id="p", region="r", base_url=url),
    "openai": lambda url: openai.AsyncOpenAI(api_key=KEY, base_url=f"{url}/v1", default_query={"a": "b"}),
    "azure": lambda url: openai.AsyncAzureOpenAI(azure_endpoint=url, **AZURE),
    "deployment": lambda url: openai.AsyncAzureOpenAI(azure_endpoint=url, azure_deployment="d", **AZURE),
}
VERSION = "?api-version=2025-04-01-preview"


def frame(payload, **headers):
    fields = [(f":{name.replace('_', '-')}".encode(), value.encode()) for name, value in headers.items()]
    head = b"".join(struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k, 7, len(v), v) for k, v in fields)
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    data = prelude + zlib.crc32(prelude).to_bytes(4) + head + body
    return data + zlib.crc32(data).to_bytes(4)


def frames(events):
    payloads = ({"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events)
    return b"".join(frame(payload, event_type="chunk", message_type="event") for payload in payloads)


@pytest.fixture
async def bedrock(stub):
    async with CLIENTS["bedrock"](stub.url) as client:
        yield AnthropicModel("us.anthropic.claude-sonnet-5-6", client=client, headers={"anthropic-beta": "a-beta"})


@pytest.mark.parametrize(
    ("kind", "wire", "path"),
    [
        ("anthropic", "anthropic", "/v1/messages"),
        ("foundry", "anthropic", "/anthropic/v1/messages"),
        ("bedrock", "anthropic", "/model/m/invoke"),
        ("mantle", "anthropic", "/v1/messages"),
        ("vertex", "anthropic", "/projects/p/locations/r/publishers/anthropic/models/m:rawPredict"),
        ("openai", "responses", "/v1/responses?a=b"),
        ("openai", "chat", "/v1/chat/completions?a=b"),
        ("azure", "responses", f"/openai/responses{VERSION}"),
        ("azure", "chat", f"/openai/deployments/m/chat/completions{VERSION}"),
        ("deployment", "responses", f"/openai/responses{VERSION}"),
        ("deployment", "chat", f"/openai/deployments/d/chat/completions{VERSION}"),
    ],
)
async def test_a_client_routes_and_signs_the_request_never_retries_and_stays_open(stub, kind, wire, path):
    async with CLIENTS[kind](stub.url) as client:
        model = WIRES[wire]("m", client=client)
        stub.answers(plain(wire))
        assert (await model.complete(ask())).text == "Hi"
        assert stub.requests[0].path_qs == path
        assert KEY in str(stub.requests[0].headers)
        assert ("model" in stub.sent) != ("anthropic_version" in stub.sent)

        stub.streams(*(event for part in spoken(wire, "H", "i") for event in part))
        assert (await model.complete(ask(listener=Heard()))).text == "Hi"

        stub.answers({"error": {"message": f"Busy, {KEY}."}}, 503)
        failure = await failure_of(model)
        assert (failure.fault, len(stub.requests)) == (Fault.TRANSIENT, 3)
        assert "Busy, [hidden]." in str(failure)

        await model.aclose()
        assert not client.is_closed() and client.max_retries == 2


async def test_bedrock_gets_its_breakpoints_on_blocks_and_its_betas_in_the_body(stub, bedrock):
    stub.answers(plain("anthropic"))
    calls = Reply("elsewhere", Stop.END, calls=(ToolCall("find", "{}"),))
    await bedrock.complete(ask(HELLO, calls, Results((Result("{}", False),))))
    assert "cache_control" not in stub.sent
    assert ["cache_control" in message["content"][-1] for message in stub.history] == [True, False, True]
    assert stub.sent["anthropic_beta"] == ["a-beta"]
    broken = {
        rejection.message.partition(":")[0] for rejection in BY_NAME["anthropic"].check(stub.sent | {"model": "m"})
    }
    assert broken == {"anthropic_version", "anthropic_beta"}  # which only the clouds take


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("kind", "name"), [("bedrock", "arn:aws:bedrock:us-east-1:1:inference-profile/x"), ("vertex", "claude-x@20270101")]
)
async def test_a_cloud_gets_the_path_and_body_that_its_own_client_would_send(stub, kind, name, streamed):
    stub.answers(plain("anthropic"))
    async with CLIENTS[kind](stub.url).with_options(default_headers={"anthropic-beta": "a, b"}) as client:
        model = AnthropicModel(name, client=client, cache_control=False)
        await model.complete(ask(prefix=Prefix(), listener=Heard() if streamed else None))
        body = {"model": name, "max_tokens": 1000, "messages": stub.history} | ({"stream": True} if streamed else {})
        await client.post("/v1/messages", cast_to=bytes, body=body)
    ours, theirs = stub.requests
    assert (ours.raw_path, json.loads(stub.bodies[0])) == (theirs.raw_path, stub.sent)


async def test_bedrock_counts_tokens(stub, bedrock):
    stub.answers({"inputTokens": 42})
    assert await bedrock.count_tokens(ask()) == 42
    assert stub.requests[0].path.endswith("/count-tokens")


async def test_bedrocks_binary_stream_is_read(stub, bedrock):
    opening, closing = spoken("anthropic", "H", "é")
    stub.answers(frames(opening + closing), content_type=CONTENT_TYPE)
    heard = Heard()
    reply = await bedrock.complete(ask(listener=heard))
    assert (heard.texts, reply.text, reply.tokens.output) == (["H", "é"], "Hé", 5)
    assert stub.requests[0].path.endswith("/invoke-with-response-stream")


async def test_a_frame_may_arrive_a_byte_at_a_time():
    async def bytewise():
        for byte in frames([{"a": 1}, {"b": 2}]):
            yield bytes([byte])

    assert [event async for event in as_server_sent(bytewise())] == [b'data: {"a": 1}\n\n', b'data: {"b": 2}\n\n']


@pytest.mark.parametrize(
    ("ending", "fault", "words"),
    [
        (frame({"message": "Slow down."}, exception_type="throttlingException"), Fault.TRANSIENT, "Slow down."),
        (frame({"message": "Bad."}, exception_type="validationException"), Fault.PERMANENT, "Bad."),
        (frames(spoken("anthropic")[1])[:-9], Fault.TRANSIENT, "ended before"),
        (frames(spoken("anthropic")[1])[:-1] + b"?", Fault.TRANSIENT, "damaged"),
    ],
    ids=["throttled", "invalid", "cut", "damaged"],
)
async def test_a_bedrock_stream_that_fails_is_no_reply(stub, bedrock, ending, fault, words):
    stub.answers(frames(spoken("anthropic", "Hi")[0]) + ending, content_type=CONTENT_TYPE)
    failure = await failure_of(bedrock, ask(listener=Heard()))
    assert (failure.fault, failure.began, words in str(failure)) == (fault, True, True)


async def test_a_silent_server_and_a_closed_port_are_transient(stub):
    stub.respond = lambda _: asyncio.Event().wait()
    async with CLIENTS["openai"](stub.url) as client:
        silent = await failure_of(OpenAIModel("m", client=client, timeout=0.05))
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        async with CLIENTS["openai"](f"http://127.0.0.1:{ours.getsockname()[1]}") as client:
            refused = await failure_of(OpenAIModel("m", client=client))
    assert [(each.fault, each.began) for each in (silent, refused)] == [
        (Fault.TRANSIENT, True),
        (Fault.TRANSIENT, False),
    ]


async def test_a_client_that_cannot_get_its_credentials_is_unavailable(stub):
    def no_token():
        raise RuntimeError("Sign in first.")

    async with openai.AsyncAzureOpenAI(
        azure_endpoint=stub.url, azure_ad_token_provider=no_token, api_version="1"
    ) as client:
        failure = await failure_of(OpenAIModel("m", client=client))
    assert (failure.fault, failure.began, stub.requests) == (Fault.UNAVAILABLE, False, [])
    assert "Sign in first." in str(failure)


def test_a_sync_or_wrong_client_is_refused():
    with FakeVendor() as vendor, openai.OpenAI(api_key=KEY, base_url=vendor.url) as sync:
        for model, settings, words in [
            (OpenAIChatModel, {"client": sync}, "OpenAI is a sync client.*AsyncOpenAI"),
            (AnthropicModel, {"client": CLIENTS["openai"](vendor.url)}, "anthropic.AsyncAnthropic"),
            (OpenAIModel, {"client": openai.AsyncOpenAI}, "the class AsyncOpenAI"),
            (OpenAIModel, {"client": CLIENTS["openai"](vendor.url), "api_key": KEY}, "its own key"),
        ]:
            with pytest.raises(ConfigError, match=words):
                model("m", **settings)


def test_a_client_serves_one_loop_until_it_is_closed():
    with FakeVendor(["One."]) as vendor, asyncio.Runner() as first:
        client = CLIENTS["openai"](vendor.url)
        model = OpenAIModel("m", client=client)
        assert first.run(model.complete(ask())).text == "One."
        assert "another event loop" in str(asyncio.run(failure_of(model)))
        first.run(client.close())
        assert "has been closed" in str(first.run(failure_of(model)))


async def test_a_failure_holds_no_secret_from_the_clients_headers(stub):
    stub.answers({"error": {"message": "Who is gateway-secret?"}}, 401)
    async with CLIENTS["openai"](stub.url).with_options(default_headers={"x-auth": "Bearer gateway-secret"}) as client:
        assert "Who is [hidden]?" in str(await failure_of(OpenAIModel("m", client=client)))


@pytest.mark.parametrize("good", ["token-1", "none"])
async def test_a_refused_access_token_is_replaced_once(stub, good):
    async def respond(request):
        is_good = request.headers["authorization"] == f"Bearer {good}"
        return web.json_response(plain("anthropic")) if is_good else web.Response(status=401)

    def credentials(*, force_refresh=False):
        return AccessToken(f"token-{len(stub.requests)}", None)

    stub.respond = respond
    async with anthropic.AsyncAnthropic(base_url=stub.url, credentials=credentials) as client:
        model = AnthropicModel("m", client=client)
        assert (await failure_of(model)).fault is Fault.UNAVAILABLE if good == "none" else await model.complete(ask())
    assert len(stub.requests) == 2


async def test_bedrock_gets_the_tool_search_that_it_has(stub, bedrock):
    stub.answers(plain("anthropic"))
    await bedrock.complete(ask(prefix=Prefix(deferred=PREFIX.tools)))
    assert stub.sent["tools"][-1]["name"] == "tool_search_tool_regex"


@pytest.mark.parametrize(
    ("kind", "wire", "provider"),
    [
        ("anthropic", "anthropic", "anthropic"),
        ("bedrock", "anthropic", "aws.bedrock"),
        ("mantle", "anthropic", "aws.bedrock"),
        ("vertex", "anthropic", "gcp.vertex_ai"),
        ("azure", "responses", "azure.ai.openai"),
        ("openai", "chat", "openai"),
    ],
)
async def test_a_model_names_who_serves_it(stub, kind, wire, provider):
    async with CLIENTS[kind](stub.url) as client:
        assert WIRES[wire]("m", client=client).provider == provider
