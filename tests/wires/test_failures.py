import json
import socket
import time
import traceback
from email.utils import formatdate

import pytest
from aiohttp import web

from agentloop.core.model import Fault
from agentloop.core.turns import Stop, Tokens
from agentloop.testing import WIRES, FakeVendor, cut_stream, error, stream_error
from tests.wires.stub import EVERY_WIRE, HELLO, KEY, Heard, ask, completion, failure_of, response, spoken, sse

INVALID = {"type": "invalid_request_error"}


@pytest.mark.parametrize(
    ("status", "fields", "fault"),
    [
        (400, INVALID, Fault.PERMANENT),
        (401, {"type": "authentication_error"}, Fault.UNAVAILABLE),
        (408, {}, Fault.TRANSIENT),
        (429, {"code": "rate_limit_exceeded"}, Fault.TRANSIENT),
        (429, {"type": "insufficient_quota", "code": "novel"}, Fault.UNAVAILABLE),
        (429, {"code": "project_spend_limit_exceeded"}, Fault.UNAVAILABLE),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            Fault.UNAVAILABLE,
        ),
        (429, {"type": "rate_limit_error", "details": {"error_code": "ramp_limit_exceeded"}}, Fault.TRANSIENT),
        (500, {"type": "api_error"}, Fault.TRANSIENT),
        (529, {"type": "overloaded_error"}, Fault.TRANSIENT),
        (403, {"code": "misalignment_policy_violation"}, Fault.BLOCKED),
        (400, INVALID | {"message": "Output blocked by content filtering policy"}, Fault.BLOCKED),
        (403, {"code": 403, "message": "This model requires moderation. Your input was flagged."}, Fault.BLOCKED),
        (400, INVALID | {"message": "Your credit balance is too low to access the API."}, Fault.UNAVAILABLE),
        (413, {}, Fault.OVERFLOW),
        (400, {"message": "Request payload size exceeds the limit: 20971520 bytes."}, Fault.OVERFLOW),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}, Fault.OVERFLOW),
        (400, INVALID | {"code": "context_length_exceeded"}, Fault.OVERFLOW),
        (400, {"type": "exceed_context_size_error", "code": 400}, Fault.OVERFLOW),
        (400, INVALID | {"message": "prompt is too long: 9 tokens > 8 maximum"}, Fault.OVERFLOW),
        (400, INVALID | {"message": "messages.1: Invalid `signature` in `thinking` block"}, Fault.STALE_REASONING),
        (400, INVALID | {"code": "invalid_encrypted_content"}, Fault.STALE_REASONING),
        (400, {"code": None, "message": "The encrypted content gAAA could not be verified."}, Fault.STALE_REASONING),
    ],
)
async def test_an_error_is_classified_after_exactly_one_request(stub, wire, status, fields, fault):
    stub.answers({"error": {"message": "Sorry."} | fields}, status)
    failure = await failure_of(stub.model(wire))
    assert (failure.fault, failure.began, len(stub.requests)) == (fault, False, 1)
    assert f"HTTP {status}" in str(failure)
    assert fields.get("message", "Sorry.") in str(failure)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({}, None),
        ({"retry-after": "7200"}, 7200),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
    ],
)
async def test_retry_after_is_read_in_any_form(stub, wire, headers, wait):
    stub.answers("<html>Busy</html>", 503, "text/html", headers)
    failure = await failure_of(stub.model(wire))
    assert (failure.fault, failure.retry_after) == (Fault.TRANSIENT, wait)


async def test_the_servers_own_advice_on_retrying_is_taken(stub):
    stub.answers({}, 500, headers={"x-should-retry": "false"})
    assert (await failure_of(stub.model("anthropic"))).fault is Fault.PERMANENT
    stub.answers({}, 429, headers={"retry-after": formatdate(time.time() + 9000, usegmt=True)})
    assert 8000 < (await failure_of(stub.model("anthropic"))).retry_after <= 9000


@pytest.mark.parametrize(
    ("wire", "event", "fault"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error"}}, Fault.TRANSIENT),
        ("anthropic", {"type": "error", "error": INVALID}, Fault.PERMANENT),
        ("responses", {"type": "error", "code": "server_error"}, Fault.TRANSIENT),
        ("responses", {"type": "error", "error": {"type": "insufficient_quota"}}, Fault.UNAVAILABLE),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "bio_policy"}}}, Fault.BLOCKED),
        ("responses", {"type": "response.failed", "response": {}}, Fault.TRANSIENT),
        ("chat", {"error": {"code": 502}}, Fault.TRANSIENT),
        ("chat", {"error": {"code": 402}}, Fault.UNAVAILABLE),
        ("chat", {"choices": [{"finish_reason": "error"}]}, Fault.TRANSIENT),
    ],
)
async def test_an_error_inside_a_stream(stub, wire, event, fault):
    stub.streams(*spoken(wire, "Hi")[0], event)
    failure = await failure_of(stub.model(wire), ask(listener=Heard()))
    assert (failure.fault, failure.began) == (fault, True)


@pytest.mark.parametrize(
    ("wire", "body", "fault", "tokens"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error"}}, Fault.TRANSIENT, None),
        ("responses", response(status="failed", error={"code": "server_error"}), Fault.TRANSIENT, Tokens(10, 5)),
        ("responses", response(status="failed", error={"code": "invalid_image"}), Fault.PERMANENT, Tokens(10, 5)),
        ("chat", {"error": {"code": 401, "message": "Who?"}}, Fault.UNAVAILABLE, None),
        ("chat", completion("error"), Fault.TRANSIENT, Tokens(10, 5)),
    ],
)
async def test_an_error_inside_a_200(stub, wire, body, fault, tokens):
    stub.answers(body)
    failure = await failure_of(stub.model(wire))
    assert (failure.fault, failure.began, failure.tokens) == (fault, True, tokens)


@pytest.mark.parametrize("body", ["", "<html>", b"\xff\0", "[]", "{}", '{"content":[1],"output":[1],"choices":[1]}'])
async def test_a_200_that_is_no_reply(stub, wire, body):
    stub.answers(body)
    assert (await failure_of(stub.model(wire))).fault is Fault.TRANSIENT


@pytest.mark.parametrize("how", ["cleanly", "in an event", "with the connection"])
async def test_a_stream_that_ends_early_is_a_failed_attempt(stub, wire, how):
    async def drop(request):
        request.transport.close()

    opening, closing = spoken(wire, "Hi")
    rest = sse(*closing)[:20] if how == "in an event" else b""
    stub.trickles([sse(*opening) + rest], then=drop if how == "with the connection" else None)
    failure = await failure_of(stub.model(wire), ask(listener=Heard()))
    assert (failure.fault, failure.began) == (Fault.TRANSIENT, True)
    assert failure.tokens == (Tokens(10, 1) if wire == "anthropic" else None)


async def test_a_refused_connection_is_transient_and_free(stub, wire):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        failure = await failure_of(stub.model(wire, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert (failure.fault, failure.began) == (Fault.TRANSIENT, False)
    assert "Cannot connect" in str(failure)


async def test_a_call_that_groq_rejects_is_a_malformed_reply(stub):
    stub.answers({"error": INVALID | {"code": "tool_use_failed", "message": "Missing 'q'."}}, 400)
    reply = await stub.model("chat").complete(ask())
    assert (reply.stop, reply.detail, reply.tokens) == (Stop.MALFORMED, "Missing 'q'.", None)


async def test_a_failure_holds_no_key_and_can_be_stored(stub, wire):
    stub.answers({"error": {"message": f"Bad key {KEY} \ud800\0" + "x" * 9000}}, 401)
    failure = await failure_of(stub.model(wire))
    assert KEY not in "".join(traceback.format_exception(failure))
    assert (failure.__cause__, failure.__context__) == (None, None)
    assert b"\0" not in str(failure).encode()
    assert len(str(failure)) <= 1000


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("provider", WIRES)
async def test_the_fake_vendors_failures_mean_what_they_say(provider, streamed):
    cases = [
        (error(529), Fault.TRANSIENT),
        (error("quota"), Fault.UNAVAILABLE),
        (error("overflow"), Fault.OVERFLOW),
        (error("signature"), Fault.STALE_REASONING),
        (cut_stream("Half"), Fault.TRANSIENT),
        (stream_error("Half"), Fault.TRANSIENT),
        (stream_error("Half", "quota"), Fault.UNAVAILABLE),
    ]
    with FakeVendor([step for step, _ in cases]) as vendor:
        request = ask(listener=Heard() if streamed else None)
        faults = [(await failure_of(vendor.model(provider), request)).fault for _ in cases]
    assert faults == [fault for _, fault in cases]


async def test_a_failure_holds_no_secret_of_a_gateway(stub):
    stub.answers({"error": {"message": "Refused: in-a-header, in-the-query, version 2027-01-01."}}, 403)
    url = f"{stub.url}?api-key=in-the-query&version=2027-01-01"
    failure = await failure_of(stub.model("chat", base_url=url, headers={"cf-access-client-secret": "in-a-header"}))
    assert "Refused: [hidden], [hidden], version 2027-01-01." in str(failure)


TOO_MUCH = "Your request is more than this model holds."
SHAPES = [
    {"error": {"message": TOO_MUCH, "type": "BadRequest", "code": "1261"}},
    {"error": TOO_MUCH},
    [{"error": {"message": TOO_MUCH}}],
    {"object": "error", "message": TOO_MUCH},
    {"detail": TOO_MUCH},
    {"detail": [{"loc": ["body"], "msg": TOO_MUCH, "input": "The temperature is missing."}]},
    {"errors": [{"message": TOO_MUCH}]},
    {"error": {"message": f"{TOO_MUCH} More tokens are not supported.", "type": "server_error"}},
]


@pytest.mark.parametrize("wire", EVERY_WIRE)
async def test_a_refusal_for_no_known_cause_is_permanent_and_unexplained_in_any_shape(stub, wire):
    async def check(request=None):
        failure = await failure_of(stub.model(wire), request)
        assert (failure.fault, failure.explained, TOO_MUCH in str(failure)) == (Fault.PERMANENT, False, True)

    for body in SHAPES:
        for status in (400, 422, 200):
            stub.answers(body, status)
            await check()
        data = json.dumps(body)
        for stream in (f"data: {data}\n\ndata: [DONE]\n\n", f"error: {data}\n\n", data):
            stub.answers(stream, content_type="text/event-stream")
            await check(ask(listener=Heard()))
    stub.answers(TOO_MUCH, 400, "text/plain")
    await check()


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Unsupported parameter: 'max_tokens'."},
        {"message": "`temperature` must be between 0 and 2."},
        {"message": "Conversation roles must alternate."},
        {"message": "See details.", "code": "unknown_parameter", "param": "top_k"},
        {"message": "See details.", "details": {"error_code": "tool_name_conflict"}},
        {"message": "Could not process image"},
    ],
)
async def test_a_refusal_that_names_another_cause_is_explained(stub, error):
    stub.answers({"error": INVALID | error}, 400)
    failure = await failure_of(stub.model("chat"))
    assert (failure.fault, failure.explained) == (Fault.PERMANENT, True)


@pytest.mark.parametrize(
    ("before", "words"), [((), "The model is overloaded."), ((), "Rate limit: 9 tokens a minute."), (("Hi",), "Oops.")]
)
async def test_an_outage_inside_a_stream_needs_no_code_to_be_tried_again(stub, wire, before, words):
    stub.streams(*spoken(wire, *before)[0], {"error": words})
    assert (await failure_of(stub.model(wire), ask(listener=Heard()))).fault is Fault.TRANSIENT


@pytest.mark.parametrize(
    ("status", "code", "fault"),
    [
        (400, "organization_on_hold", Fault.UNAVAILABLE),
        (400, "cmek_key_network_blocked", Fault.UNAVAILABLE),
        (400, "workspace_policy_violation", Fault.UNAVAILABLE),
        (400, "user_profile_required", Fault.UNAVAILABLE),
        (400, "inference_geo_required", Fault.UNAVAILABLE),
        (503, "cmek_key_unreachable", Fault.TRANSIENT),
    ],
)
async def test_a_fault_of_the_account_is_not_the_requests(stub, status, code, fault):
    stub.answers({"error": INVALID | {"message": "No.", "details": {"error_code": code}}}, status)
    assert (await failure_of(stub.model("anthropic"))).fault is fault


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize(("helps", "requests"), [(True, 4), (False, 5)])
async def test_a_server_that_refuses_its_own_reasoning_gets_none_if_that_helps(stub, field, helps, requests):
    async def respond(_):
        if len(stub.history) > 1 and (field in stub.history[1] or not helps):
            return web.json_response({"detail": [{"loc": ["body", "messages", 1, field], "msg": "No."}]}, status=422)
        return web.json_response(completion(content="Hi", **{field: "Hm."}))

    stub.respond, model = respond, stub.model("chat")
    request = ask(HELLO, await model.complete(ask()), HELLO)
    for _ in range(2):
        assert (await model.complete(request)).text if helps else field in str(await failure_of(model, request))
    assert len(stub.requests) == requests
