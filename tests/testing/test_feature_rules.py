"""What the fake vendor refuses of files, server tools and deferred tools."""

import base64

import pytest

from agentloop.testing.wires import BY_NAME

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
GONE = {"type": "tool_search_tool_result", "content": {"tool_references": [{"tool_name": "gone"}]}}
HI = {"role": "user", "content": "Hi"}


def user(*content):
    return {"role": "user", "content": [*content]}


def model(*content):
    return {"role": "assistant", "content": [*content]}


def image(media_type, kind="image"):
    return user({"type": kind, "source": {"type": "base64", "media_type": media_type, "data": PNG}})


def rules(wire, **body):
    return {rejection.rule for rejection in BY_NAME[wire].check({"model": BY_NAME[wire].default_model} | body)}


@pytest.mark.parametrize(
    ("messages", "rule"),
    [
        ([image("image/bmp")], "media_type"),
        ([image("image/png", "document")], "media_type"),
        ([image("image/jpeg")], "file_data"),
        ([HI, model(USE), HI], "pending_server_call"),
        ([HI, model(RESULT), HI], "orphan_server_result"),
        ([HI, model(USE, RESULT | GONE), HI], "tool_reference"),
        ([HI, model(USE | {"name": "bash_code_execution"})], "container"),
    ],
)
def test_anthropic_refuses(messages, rule):
    assert rules("anthropic", max_tokens=9, messages=messages) == {rule}


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ({"input": [user({"type": "input_image", "image_url": PNG})]}, "file_data"),
        ({"input": [user({"type": "input_image", "image_url": f"data:image/bmp;base64,{PNG}"})]}, "media_type"),
        ({"input": [user({"type": "input_file", "file_data": PNG})]}, "missing_key"),
        ({"tools": [{"type": "function", "name": "f", "defer_loading": True}]}, "deferred_tools"),
        ({"tools": [{"type": "tool_search"}], "model": "gpt-5.2"}, "deferred_tools"),
    ],
)
def test_responses_refuses(body, rule):
    assert rules("openai", **{"input": "Hi"} | body) == {rule}


def test_chat_refuses_a_file_in_a_result():
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    asked = {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": ""}}],
    }
    assert rules(
        "openai-chat", messages=[user(part), asked, {"role": "tool", "tool_call_id": "a", "content": [part]}]
    ) == {"block_type"}
