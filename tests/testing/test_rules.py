"""Each rule refuses. Every case is a valid request with one thing changed."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from agentloop.testing import FakeVendor, call, reply

MESSAGES, RESPONSES, CHAT = "/v1/messages", "/v1/responses", "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}  # open, so not strict
MARK = {"type": "ephemeral"}
ASK = {"role": "user", "content": "Hello"}
SAY = {"role": "assistant", "content": "Hi"}
NOTE = {"role": "system", "content": "Hurry"}


@pytest.fixture
def vendor():
    with FakeVendor(lambda request: reply("Looking.", [call("look")], thinking=f"Hm {len(request.calls)}")) as vendor:
        yield vendor


def post(vendor, path, body):
    try:
        response = urlopen(vendor.url + path, body if isinstance(body, bytes) else json.dumps(body).encode())
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, json.load(response)


def broken_rule(vendor, path, body):
    """The rule on which the vendor refuses a request, or None."""
    status, answer = post(vendor, path, body)
    if status == 200:
        return None
    rejection = vendor.rejections.pop()
    assert status == (404 if rejection.rule in ("unstored_reasoning", "stored_state", "path") else 400)
    assert answer["error"]["type"] == "invalid_request_error"
    assert answer["error"]["message"]
    assert answer.get("type") == ("error" if path.startswith(MESSAGES) else None)
    return rejection.rule


def text(words, **extra):
    return {"type": "text", "text": words, **extra}


def use(id="a", **extra):
    return {"type": "tool_use", "id": id, "name": "look", "input": {}, **extra}


def result(id="a", **extra):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **extra}


def turns(*contents):
    """A greeting, then these contents from the assistant and the user by turns."""
    later = [{"role": ("assistant", "user")[index % 2], "content": each} for index, each in enumerate(contents)]
    return {"messages": [ASK, *later]}


def tool(**extra):
    return {"name": "look", "input_schema": SCHEMA, **extra}


def messages_body(**changes):
    return {"model": "claude-sonnet-5-6", "max_tokens": 2000, "messages": [ASK], "tools": [tool()], **changes}


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
BUDGETED = {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        (None, turns([use("a"), use("b")], [result("b"), result("a"), text("And?")])),
        (None, {"messages": [*turns([use()], [result()])["messages"], ASK, NOTE]}),
        (None, turns([use()], [result(status="running")], "Waiting", [result()])),
        (None, {"model": "claude-opus-5", "tool_choice": {"type": "any"}}),
        (None, {"model": "claude-haiku-4-5-20251001", **turns("Prefill")}),
        (None, {"cache_control": MARK, "system": [text("Rules", cache_control={**MARK, "ttl": "1h"})]}),
        (None, BUDGETED),
        ("unanswered_call", turns([use()], "Never mind")),
        ("unanswered_call", turns([use()])),
        ("unanswered_call", turns([use("a"), use("b")], [result("a")])),
        ("unanswered_call", turns([use()], [text("First"), result()])),
        ("orphan_result", turns("Hi", [result()])),
        ("orphan_result", turns([SEARCH], [result("srvtoolu_1")])),
        ("repeated_result", turns([use()], [result(), result()])),
        ("repeated_id", turns([use()], [result()], [use()], [result()])),
        ("pending_server_call", turns([SEARCH], "Hello?")),
        ("call_id", turns([use("a:1")], [result("a:1")])),
        ("call_id", turns([use("")], [result("")])),
        ("arguments", turns([use(input="{")], [result()])),
        ("error_result", turns([use()], [result(is_error=True, content="")])),
        ("error_result", turns([use()], [result(is_error=True, content=[{"type": "image"}])])),
        ("error_result", turns([use()], [result(is_error=False, status="running")])),
        ("blank_text", turns([text("")], "Hm")),
        ("blank_text", turns("Hi", " \n")),
        ("blank_text", {"system": [text("")]}),
        ("empty_message", turns([], "Hm")),
        ("empty_message", turns("Hi", "")),
        ("empty_message", {"messages": []}),
        ("block_type", turns([{"type": "document"}], "Hm")),
        ("role", {"messages": [{"role": "tool", "content": "ok"}]}),
        ("unknown_key", {"seed": 1}),
        ("unknown_key", turns([text("Hi", parsed=1)], "Hm")),
        ("unknown_key", turns("Hi", [text("Hm", citations=[{}])])),
        ("unknown_key", {"tools": [tool(parameters={})]}),
        ("unknown_key", {"tool_choice": {"type": "none", "disable_parallel_tool_use": True}}),
        ("missing_key", {"max_tokens": None}),
        ("shape", {"messages": ["Hello"]}),
        ("tool_name", {"tools": [tool(name="files.read")]}),
        ("tool_name", {"tools": [tool(), tool()]}),
        ("tool_schema", {"tools": [tool(input_schema={"type": "string"})]}),
        ("tool_schema", {"tools": [tool(input_schema={**SCHEMA, "anyOf": []})]}),
        ("tool_example", {"tools": [tool(input_examples=[{"n": "one"}])]}),
        ("deferred_tools", {"tools": [tool(defer_loading=True)]}),
        ("strict_schema", {"tools": [tool(strict=True)]}),
        ("strict_schema", {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
        ("forced_choice", {"tool_choice": {"type": "any"}}),
        ("forced_choice", {"model": "claude-fable-5-1", "tool_choice": {"type": "tool", "name": "look"}}),
        ("forced_choice", {**BUDGETED, "tool_choice": {"type": "any"}}),
        ("tool_choice", {"model": "claude-opus-5", "tool_choice": {"type": "tool", "name": "other"}}),
        ("prefill", turns("Once upon")),
        ("sampling", {"temperature": 1}),
        ("sampling", {"top_k": 5}),
        ("output_cap", {"max_tokens": 0, "stream": True}),
        ("output_cap", {"model": "claude-haiku-4-5", "max_tokens": 64_001}),
        ("overflow", {"model": "claude-haiku-4-5", "system": "word" * 200_000}),
        ("effort", {"output_config": {"effort": "utmost"}}),
        ("thinking_type", {"thinking": {"type": "disabled"}}),
        ("thinking_type", {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}),
        ("thinking_budget", {**BUDGETED, "max_tokens": 1024}),
        ("system_message", {"messages": [NOTE, ASK]}),
        ("system_message", {"model": "claude-sonnet-5", "messages": [ASK, NOTE]}),
        ("cache_control", {"cache_control": MARK, "system": [text("Rule", cache_control=MARK)] * 4}),
        ("cache_control", {"cache_control": {**MARK, "ttl": "1h"}, "tools": [tool(cache_control=MARK)]}),
        ("cache_control", turns([use()], [result(content=[text("ok", cache_control=MARK)])])),
        ("cache_control", {"tools": [tool(), tool(name="late", defer_loading=True, cache_control=MARK)]}),
    ],
)
def test_messages(vendor, rule, changes):
    assert broken_rule(vendor, MESSAGES, messages_body(**changes)) == rule


def thinking_of(body, step):
    return body["messages"][2 * step + 1]["content"][0]


def drop_thinking(body, *steps):
    for step in steps:
        del body["messages"][2 * step + 1]["content"][0]


@pytest.mark.parametrize(
    ("rule", "edit"),
    [
        (None, lambda body: body.update(max_tokens=50, tool_choice={"type": "none"})),
        (None, lambda body: body["messages"][0].update(content=[text("Hello", cache_control=MARK)])),
        (None, lambda body: drop_thinking(body, 0)),
        (None, lambda body: drop_thinking(body, 2)),
        (None, lambda body: (drop_thinking(body, 0, 1, 2), body.update(system="New"))),
        (None, lambda body: body.update(system="New", model="claude-opus-4-8")),
        ("edited_prefix", lambda body: drop_thinking(body, 1)),
        ("edited_prefix", lambda body: body.update(system="New")),
        ("edited_prefix", lambda body: body["tools"][0].update(description="New")),
        ("edited_prefix", lambda body: body["messages"][2]["content"][0].update(content="Shortened")),
        ("edited_prefix", lambda body: body["messages"][1]["content"].insert(0, text("Hoisted"))),
        ("edited_thinking", lambda body: thinking_of(body, 1).update(thinking="Other")),
        ("signature", lambda body: thinking_of(body, 1).update(signature="Zm9yZWlnbg==")),
        ("unknown_key", lambda body: thinking_of(body, 1).update(cache_control=MARK)),
        ("trailing_thinking", lambda body: body.update(turns([thinking_of(body, 0)], "Go on"))),
    ],
)
def test_signed_thinking(vendor, rule, edit):
    body = messages_body(messages=[dict(ASK)])
    for _ in range(3):
        content = post(vendor, MESSAGES, body)[1]["content"]
        body["messages"] += turns(content, [result(content[-1]["id"])])["messages"][1:]
    edit(body)
    assert broken_rule(vendor, MESSAGES, body) == rule


def function_call(call_id="a", **extra):
    return {"type": "function_call", "call_id": call_id, "name": "look", "arguments": "{}", **extra}


def output(id="a"):
    return {"type": "function_call_output", "call_id": id, "output": "ok"}


def function(**extra):
    return {"type": "function", "name": "look", "parameters": SCHEMA, "strict": False, **extra}


def items(*later):
    return {"input": [ASK, *later]}


def responses_body(**changes):
    return {"model": "gpt-6.3-astra", "input": "Hello", "tools": [function()], "store": False, **changes}


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        (None, items(SAY, function_call("a"), function_call("b"), output("b"), output("a"))),
        (None, {"max_output_tokens": 16, "tool_choice": {"type": "function", "name": "look"}}),
        (None, {"model": "gpt-6-sol", "reasoning": {"effort": "none"}, "temperature": 0}),
        ("unanswered_call", items(function_call(), ASK)),
        ("orphan_result", items(output(), function_call())),
        ("repeated_result", items(function_call(), output(), output())),
        ("repeated_id", items(function_call(), output(), function_call(), output())),
        ("repeated_id", items(function_call("a", id="fc_1"), function_call("b", id="fc_1"), output("a"), output("b"))),
        ("call_id", items(function_call(""), output(""))),
        ("call_id", items(function_call("x" * 65), output("x" * 65))),
        ("item_id", items(function_call(id="toolu_1"), output())),
        ("arguments", items(function_call(arguments={}), output())),
        ("result_size", items(function_call(), output() | {"output": "x" * 10_485_761})),
        ("block_type", items({"role": "assistant", "content": [{"type": "input_text", "text": "Hi"}]})),
        ("role", items({"role": "tool", "content": "ok"})),
        ("empty_message", {"input": [], "instructions": "Say hello"}),
        ("unknown_key", {"max_tokens": 100}),
        ("unknown_key", items(function_call(), output() | {"is_error": True})),
        ("missing_key", items({"type": "reasoning", "id": "rs_1"})),
        ("tool_name", {"tools": [function(name="files.read")]}),
        ("tool_name", items(function_call(name="files.read"), output())),
        ("tool_schema", {"tools": [function(parameters={"type": "array"})]}),
        ("strict_schema", {"tools": [function(strict=True)]}),
        ("strict_schema", {"text": {"format": {"type": "json_schema", "name": "x", "schema": SCHEMA, "strict": True}}}),
        ("json_mode", {"text": {"format": {"type": "json_object"}}, "instructions": "Answer in JSON"}),
        ("tool_choice", {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "other"}]}}),
        ("output_cap", {"max_output_tokens": 15}),
        ("sampling", {"temperature": 0}),
        ("sampling", {"top_p": 1}),
        ("effort", {"reasoning": {"effort": "none"}}),
        ("cache_key", {"prompt_cache_key": "x" * 65}),
        ("stored_state", {"previous_response_id": "resp_1"}),
    ],
)
def test_responses(vendor, rule, changes):
    assert broken_rule(vendor, RESPONSES, responses_body(**changes)) == rule


@pytest.mark.parametrize(
    ("rule", "edit"),
    [
        (None, lambda reasoning, message: [reasoning, message]),
        (None, lambda reasoning, message: [SAY]),
        ("trailing_thinking", lambda reasoning, message: [reasoning]),
        ("trailing_thinking", lambda reasoning, message: [reasoning, SAY]),
        ("missing_reasoning", lambda reasoning, message: [message]),
        ("unstored_reasoning", lambda reasoning, message: [reasoning | {"encrypted_content": None}, message]),
        ("signature", lambda reasoning, message: [reasoning | {"encrypted_content": "gAAAA"}, message]),
    ],
)
def test_encrypted_reasoning(vendor, rule, edit):
    reasoning, message, made = post(vendor, RESPONSES, responses_body())[1]["output"]
    history = items(*edit(reasoning, message), made, output(made["call_id"]))
    assert broken_rule(vendor, RESPONSES, responses_body(**history)) == rule


def calls(*ids, arguments="{}"):
    made = [{"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "tool_calls": made}


def answer(id):
    return {"role": "tool", "tool_call_id": id, "content": "ok"}


def chat(*later):
    return {"messages": [ASK, *later]}


def chat_tools(count=1, **extra):
    return {"tools": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA, **extra}}] * count}


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        (None, chat(calls("a", "b"), answer("b"), answer("a"), ASK)),
        (None, {"model": "gpt-6-sol", "reasoning_effort": "none", **chat_tools()}),
        (None, {"model": "llama", "max_tokens": 5, "temperature": 0}),
        (None, {"model": "deepseek-v4", **chat_tools(), **chat(SAY | {"reasoning_content": ""}, ASK)}),
        ("unanswered_call", chat(calls("a", "b"), answer("a"))),
        ("unanswered_call", chat(calls("a"), ASK, answer("a"))),
        ("orphan_result", chat(answer("a"))),
        ("orphan_result", chat(calls("a"), answer("b"))),
        ("repeated_result", chat(calls("a"), answer("a"), answer("a"))),
        ("repeated_id", chat(calls("a", "a"), answer("a"))),
        ("call_id", chat(calls("x" * 41), answer("x" * 41))),
        ("call_id", chat(calls(""), answer(""))),
        ("arguments", chat(calls("a", arguments={}), answer("a"))),
        ("empty_message", chat({"role": "assistant", "content": None}, ASK)),
        ("empty_message", chat(SAY | {"tool_calls": []}, ASK)),
        ("role", chat({"role": "model", "content": "Hi"})),
        ("unknown_key", {"max_output_tokens": 100}),
        ("tool_name", chat_tools(name="x" * 65)),
        ("tool_count", chat_tools(0)),
        ("tool_count", chat_tools(129)),
        ("tool_choice", {"tool_choice": "none"}),
        ("tool_choice", {"parallel_tool_calls": False}),
        ("tool_choice", {**chat_tools(), "tool_choice": {"type": "function", "function": {"name": "other"}}}),
        ("strict_schema", chat_tools(strict=True)),
        ("json_mode", {"response_format": {"type": "json_object"}}),
        ("tools_with_reasoning", {"model": "gpt-6.3-astra", **chat_tools()}),
        ("tools_with_reasoning", {"reasoning_effort": "low", **chat_tools()}),
        ("output_cap", {"max_tokens": 100}),
        ("output_cap", {"max_completion_tokens": 0}),
        ("sampling", {"model": "gpt-6-luna", "n": 1}),
        ("sampling", {"model": "gpt-6-luna", "stop": "."}),
        ("effort", {"reasoning_effort": None}),
        ("stream_options", {"stream_options": {"include_usage": True}}),
        ("forced_choice", {"model": "deepseek-v4", **chat_tools(), "tool_choice": "required"}),
        ("missing_reasoning", {"model": "deepseek-v4", **chat_tools(), **chat(SAY, ASK)}),
    ],
)
def test_chat(vendor, rule, changes):
    assert broken_rule(vendor, CHAT, {"model": "gpt-5.4-mini", **chat(), **changes}) == rule


@pytest.mark.parametrize(
    ("rule", "path", "body"),
    [
        ("unknown_key", f"{MESSAGES}/count_tokens", messages_body()),
        ("unknown_key", f"{RESPONSES}/input_tokens", responses_body()),
        (
            "forced_choice",
            f"{MESSAGES}/count_tokens",
            {"model": "claude-opus-5-6", **chat(), "tool_choice": {"type": "any"}},
        ),
        ("path", "/chat/completions", {}),
        ("shape", CHAT, b"{"),
        ("shape", CHAT, b"[]"),
        ("shape", MESSAGES, messages_body(system="\ud800")),
        ("shape", MESSAGES, messages_body(metadata=float("nan"))),
    ],
)
def test_other_endpoints_and_bodies(vendor, rule, path, body):
    assert broken_rule(vendor, path, body) == rule
    assert vendor.requests == []
