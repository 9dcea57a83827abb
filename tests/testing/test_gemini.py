"""Google's own SDK, with its own encoder, parser and loops, talks to the fake."""

import pytest
from google.genai import Client, errors, types

from agentloop.testing import FakeVendor, call, error, reply
from agentloop.testing.wires import BY_NAME

MODEL = "gemini-4-hydrogen"
USER = {"role": "user", "parts": [{"text": "Weather?"}]}
SAID = {"role": "model", "parts": [{"text": "Well."}]}
CALL = {"functionCall": {"name": "weather", "args": {}}}
RESULT = {"functionResponse": {"name": "weather", "response": {"output": "snow"}}}
TOOLS = [{"functionDeclarations": [{"name": "weather"}]}]
JSON = {"responseMimeType": "application/json"}
LOOP = {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]}


@pytest.fixture(scope="module")
def served():
    with FakeVendor() as vendor, Client(vertexai=False, api_key="key", http_options={"base_url": vendor.url}) as client:
        yield vendor, client


def weather(city: str) -> str:
    """Get the weather."""
    return "snow"


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_the_sdk_calls_functions_and_continues_by_itself(served, streamed):
    vendor, client = served
    calls = [call("weather", city="Oslo"), call("weather", city="Bergen")]
    vendor.add(reply(calls=calls, thinking="Two cities."), reply("Snow in ", stop="pause"), "both.")
    chat = client.chats.create(model=MODEL, config=types.GenerateContentConfig(tools=[weather]))

    chunks = list(chat.send_message_stream("Weather?")) if streamed else [chat.send_message("Weather?")]

    assert "".join(chunk.text or "" for chunk in chunks) == "Snow in both."
    assert (vendor.requests[-1].results, vendor.requests[-1].streamed) == ([{"result": "snow"}] * 2, streamed)


def test_errors_blocks_and_counts_are_in_googles_form(served):
    vendor, client = served
    vendor.add(error("quota"), error("blocked"))
    with pytest.raises(errors.ClientError, match=r"429 RESOURCE_EXHAUSTED.*PerDay"):
        client.models.generate_content(model=MODEL, contents="Hi")
    assert client.models.generate_content(model=MODEL, contents="Hi").prompt_feedback.block_reason
    assert client.models.count_tokens(model=MODEL, contents="word" * 5).total_tokens == 5


def asks(*calls, signature="skip_thought_signature_validator"):
    return {"role": "model", "parts": [calls[0] | ({"thoughtSignature": signature} if signature else {}), *calls[1:]]}


def user(*parts):
    return {"role": "user", "parts": list(parts)}


@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        (None, {"contents": [USER, asks(CALL, CALL), user(RESULT, RESULT)]}),
        (None, {"contents": [USER, asks(CALL, signature=None), user(RESULT), USER]}),
        ("missing_signature", {"contents": [USER, asks(CALL, signature=None), user(RESULT)]}),
        ("signature", {"contents": [USER, asks(CALL, signature="AAAA"), user(RESULT)]}),
        ("unanswered_call", {"contents": [USER, asks(CALL, CALL), user(RESULT)]}),
        ("orphan_result", {"contents": [USER, user(RESULT)]}),
        ("result_order", {"contents": [USER, asks({"functionCall": {"name": "other"}}), user(RESULT)]}),
        ("mixed_results", {"contents": [USER, asks(CALL), user(RESULT, {"text": "And?"})]}),
        ("call_order", {"contents": [asks(CALL), user(RESULT)]}),
        (None, {"contents": [USER, SAID, asks(CALL), user(RESULT)]}),
        ("prefill", {"contents": [USER, SAID]}),
        ("empty_message", {"contents": [user()]}),
        ("unknown_key", {"stream": True}),
        ("continuation", {"continuationToken": "AAAA"}),
        ("tool_name", {"tools": [{"functionDeclarations": [{"name": "2fa"}]}]}),
        ("tool_choice", {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}),
        ("json_mode", {"model": "gemini-2.5-flash", "tools": TOOLS, "generationConfig": JSON}),
        ("schema", {"generationConfig": JSON | {"responseJsonSchema": LOOP}}),
    ],
)
def test_each_rule(rule, fields):
    broken = {each.rule for each in BY_NAME["gemini"].check({"model": MODEL, "contents": [USER]} | fields)}
    assert broken == {rule} - {None}
