import socket
import time
import traceback
from email.utils import formatdate

import pytest

from agentloop.core.model import Fault
from agentloop.core.turns import Stop, Tokens
from agentloop.testing import WIRES, FakeVendor, cut_stream, error, stream_error
from tests.wires.stub import KEY, Heard, ask, completion, failure_of, response, spoken, sse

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
