"""Gemini against exact bytes: finish reasons, errors, broken streams, and the SDK's clients."""

import asyncio
import json
import os
import subprocess
import sys
from inspect import signature

import httpx2
import pytest
from google.genai import Client, types
from google.oauth2.credentials import Credentials

from agentloop import GeminiModel
from agentloop.core.model import Fault
from agentloop.core.turns import Reply, Result, Results, Stop, Tokens, ToolCall
from agentloop.testing import FakeVendor
from tests.wires.stub import HELLO, KEY, Heard, Stub, ask, completion, failure_of, sse

USAGE = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 5, "thoughtsTokenCount": 7}
FIND = {"functionCall": {"name": "find", "args": {"q": "x"}}}


def gemini(stub, name="gemini-4-hydrogen", **settings):
    return GeminiModel(name, api_key=KEY, base_url=stub.url, **settings)


def answer(*parts, reason="STOP"):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": reason}], "usageMetadata": USAGE}


def fault(code, message, *details):
    return {"error": {"code": code, "message": message, "status": "SOME_STATUS", "details": details}}


def quota(name):
    return {"violations": [{"quotaId": f"GenerateRequests{name}PerProjectPerModel"}]}


async def test_every_finish_reason_of_the_sdk_has_a_meaning_and_only_stop_has_calls(stub):
    found = {}
    for reason in [*({each.value for each in types.FinishReason} - {"MISSING_THOUGHT_SIGNATURE"}), "NEW", ""]:
        stub.answers(answer(FIND, reason=reason))
        reply = await gemini(stub).complete(ask())
        found.setdefault(reply.stop, set()).add(reason)
        assert (bool(reply.calls), reply.tokens) == (reason == "STOP", Tokens(10, 12, cache_read=4))

    assert {"SAFETY", "RECITATION", "SPII"} < found.pop(Stop.REFUSAL)
    assert found == {
        Stop.END: {"STOP"},
        Stop.LENGTH: {"MAX_TOKENS", "CONTINUATION"},  # which has no token here
        Stop.MALFORMED: {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"},
        Stop.UNKNOWN: {
            "OTHER",
            "IMAGE_OTHER",
            "NO_IMAGE",
            "TOO_MANY_TOOL_CALLS",
            "FINISH_REASON_UNSPECIFIED",
            "NEW",
            "",
        },
    }


@pytest.mark.parametrize(
    ("status", "body", "kind", "wait"),
    [
        (400, fault(400, f"API key {KEY} not valid.", {"reason": "API_KEY_INVALID"}), Fault.UNAVAILABLE, None),
        (400, fault(400, "Request contains an invalid argument."), Fault.PERMANENT, None),
        (400, [fault(400, "Invalid thought signature.")], Fault.STALE_REASONING, None),
        (429, fault(429, "Quota.", quota("PerMinute"), {"retryDelay": "7.5s"}), Fault.TRANSIENT, 7.5),
        (429, fault(429, "Quota.", quota("PerDay"), {"retryDelay": "7s"}), Fault.UNAVAILABLE, 7),
        (429, fault(429, "Please retry in 2h1m0.5s."), Fault.TRANSIENT, 7260.5),
        (429, fault(429, "Please retry in 250ms.", 3, {"violations": 3}), Fault.TRANSIENT, 0.25),
        (503, fault(503, "The model is overloaded."), Fault.TRANSIENT, None),
        (502, "<html>Bad gateway</html>", Fault.TRANSIENT, None),
        (200, {"promptFeedback": {"blockReason": "JAILBREAK"}}, Fault.BLOCKED, None),
        (200, answer(reason="MISSING_THOUGHT_SIGNATURE"), Fault.STALE_REASONING, None),
        (200, {"usageMetadata": USAGE}, Fault.TRANSIENT, None),
    ],
)
async def test_a_failure_is_classified_after_one_request_and_holds_no_key(stub, status, body, kind, wait):
    stub.answers(body, status)
    failure = await failure_of(gemini(stub))

    assert (failure.fault, failure.retry_after, len(stub.requests)) == (kind, wait, 1)
    assert KEY not in f"{failure!r} {stub.requests[0].url}" and failure.__context__ is None
    assert stub.requests[0].headers["x-goog-api-key"] == KEY


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (b"", Fault.TRANSIENT),
        (json.dumps(fault(429, "Quota.", quota("PerDay")), indent=2).encode(), Fault.UNAVAILABLE),
        (sse({"promptFeedback": {"blockReason": "SAFETY"}}), Fault.BLOCKED),
    ],
)
async def test_a_stream_without_a_finish_reason_is_a_billed_failure(stub, ending, kind):
    stub.trickles([sse(answer(FIND, reason=None)).replace(b"\n", b"\r\n"), ending[:20], ending[20:]])
    failure = await failure_of(gemini(stub), ask(listener=Heard()))
    assert (failure.fault, failure.began, failure.tokens.input) == (kind, True, 10)


async def test_the_timeout_is_on_silence(stub):
    stub.trickles([sse(answer({"text": "Half"}, reason=None))], then=lambda request: asyncio.Event().wait())
    failure = await failure_of(gemini(stub, timeout=0.05))
    assert failure.fault is Fault.TRANSIENT and "silent for 0.05 s" in str(failure)


async def test_a_redirect_is_not_followed_with_the_key(stub):
    stub.answers({}, 307, headers={"location": f"{stub.url}/elsewhere"})
    assert ((await failure_of(gemini(stub))).fault, len(stub.requests)) == (Fault.PERMANENT, 1)


@pytest.mark.parametrize(("name", "version"), [("gemini-4-neon", "v1"), ("gemini-flash-latest", "v1beta")])
async def test_the_url_names_the_model_and_headers_are_passed(stub, name, version):
    stub.streams(answer({"text": "Hi"}))
    model = GeminiModel(name, api_key=KEY, base_url=f"{stub.url}/proxy/?team=a", headers={"X-Team": "a"})
    await model.complete(ask(listener=Heard()))

    assert stub.requests[0].path_qs == f"/proxy/{version}/models/{name}:streamGenerateContent?alt=sse&team=a"
    assert stub.requests[0].headers["x-team"] == "a" and "model" not in stub.sent


async def test_a_proxy_comes_from_the_environment(stub, monkeypatch):
    async with Stub() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        proxy.answers(answer({"text": "Hi"}))
        assert ((await gemini(stub).complete(ask())).text, stub.requests) == ("Hi", [])


async def test_a_vertex_client_signs_and_routes_and_its_retries_stay_off(stub):
    async with httpx2.AsyncClient() as http:
        options = {"base_url": stub.url, "retry_options": {"attempts": 3}, "extra_body": {"labels": {"team": "a"}}}
        options["httpx_async_client"] = http
        client = Client(vertexai=True, project="p", location="l", credentials=Credentials(KEY), http_options=options)
        model = GeminiModel("gemini-4-neon", client=client)

        stub.answers(fault(503, f"No luck with {KEY}."), 503)
        assert KEY not in str(await failure_of(model)) and len(stub.requests) == 1
        stub.streams(answer({"text": "Hi"}))
        assert (await model.complete(ask(listener=Heard()))).text == "Hi"
        stub.answers({"totalTokens": 12})
        assert await model.count_tokens(ask()) == 12

    path = "/v1beta1/projects/p/locations/l/publishers/google/models/gemini-4-neon"
    assert [request.path for request in stub.requests[::2]] == [f"{path}:generateContent", f"{path}:countTokens"]
    assert stub.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert json.loads(stub.bodies[0])["labels"] == {"team": "a"} and {"tools", "contents"} < stub.sent.keys()


@pytest.mark.parametrize(("name", "signed"), [("gemini-4-neon", [True, False]), ("qwen3", [False, False])])
async def test_foreign_calls_get_the_placeholder_on_chat_completions_too(stub, name, signed):
    stub.answers(completion(content="Hi"))
    foreign = Reply("elsewhere", Stop.END, calls=(ToolCall("find", "{}"),) * 2)
    await stub.model("chat", name).complete(ask(HELLO, foreign, Results((Result("{}", False),) * 2)))

    placeholder = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert [each.get("extra_content") == placeholder for each in stub.history[1]["tool_calls"]] == signed


def test_a_script_that_never_closes_prints_nothing():
    program = """
import asyncio, agentloop
agent = agentloop.Agent("gemini:gemini-4-hydrogen", store="memory://")
assert agent.run_sync("Hi").output == asyncio.run(agent.run("Hi")).output == "Hello."
"""
    with FakeVendor(["Hello."] * 2) as vendor:
        command = [sys.executable, "-W", "error", "-c", program]
        done = subprocess.run(command, env=os.environ | vendor.env, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_private_names_of_the_sdk_that_are_used_exist():
    with Client(api_key=KEY, vertexai=False) as client:
        api = client._api_client
        assert client.aio._api_client is api and api._credentials is None
        assert api._http_options.base_url and api._http_options.aiohttp_client is None
        assert [*signature(api._build_request).parameters] == ["http_method", "path", "request_dict", "http_options"]
        assert [*signature(api._async_request_once).parameters] == ["http_request", "stream", "implicit_retry"]
