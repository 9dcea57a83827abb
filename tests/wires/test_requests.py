import pytest

from agentloop.core.model import Choice, Prefix, ToolSpec
from agentloop.core.turns import Result, Results, Text
from tests.wires.stub import HELLO, SCHEMA, Heard, ask, plain, spoken

CACHE = {"cache_control": {"type": "ephemeral"}}
USER = {"role": "user", "content": "Hello"}


async def sent(stub, wire, request, name=None, **settings):
    stub.answers(plain(wire))
    await stub.model(wire, name, **settings).complete(request)
    return stub.sent


@pytest.mark.parametrize(
    ("wire", "name", "fields"),
    [
        ("anthropic", "claude-opus-5-6", {"messages": [USER], "max_tokens": 1000} | CACHE),
        ("responses", "gpt-4.1", {"input": [USER], "max_output_tokens": 1000, "store": False}),
        ("chat", "gpt-5.5", {"messages": [USER], "max_completion_tokens": 1000, "store": False}),
        ("chat", "llama", {"messages": [USER], "max_tokens": 1000}),
    ],
)
async def test_nothing_is_sent_that_nobody_needs(stub, wire, name, fields):
    request = ask(prefix=Prefix(" "), choice=Choice("none"), parallel=False)
    assert await sent(stub, wire, request, name) == {"model": name} | fields


async def test_tools_and_the_output_schema_go_in_each_vendors_form(stub):
    schema = SCHEMA | {"required": ["q"]}
    closed = schema | {"additionalProperties": False}
    request = ask(prefix=Prefix("Be brief.", (ToolSpec("find", "Find.", schema, ({"q": "é"},)),), schema))
    function = {"name": "find", "description": 'Find.\nExample arguments: {"q":"é"}', "parameters": closed}
    function["strict"] = True
    output = {"name": "output", "schema": closed, "strict": True}

    body = await sent(stub, "anthropic", request)
    assert body["system"] == [{"type": "text", "text": "Be brief."} | CACHE]
    assert body["tools"] == [
        {"name": "find", "description": "Find.", "input_schema": closed, "input_examples": [{"q": "é"}], "strict": True}
    ]
    assert body["output_config"] == {"format": {"type": "json_schema", "schema": closed}}

    body = await sent(stub, "responses", request)
    assert (body["instructions"], body["tools"]) == ("Be brief.", [{"type": "function"} | function])
    assert body["text"] == {"format": {"type": "json_schema"} | output}
    assert body["include"] == ["reasoning.encrypted_content"]

    body = await sent(stub, "chat", request)
    assert body["messages"] == [{"role": "system", "content": "Be brief."}, USER]
    assert body["tools"] == [{"type": "function", "function": function}]
    assert body["response_format"] == {"type": "json_schema", "json_schema": output}


async def test_caching_can_be_turned_off_for_a_gateway(stub):
    await sent(stub, "anthropic", ask(), cache_control=False)
    assert b"cache_control" not in stub.bodies[0]


ONE, BOTH = Choice("required", ("find",)), Choice("required", ("find", "book"))
MAY = Choice("auto", ("find",))
FLAT, NESTED = {"type": "function", "name": "find"}, {"type": "function", "function": {"name": "find"}}


@pytest.mark.parametrize(
    ("wire", "name", "choice", "form", "enforced"),
    [
        ("anthropic", None, Choice(), None, True),
        ("anthropic", None, Choice("required"), {"type": "any"}, True),
        ("anthropic", None, ONE, {"type": "tool", "name": "find"}, True),
        ("anthropic", None, BOTH, {"type": "any"}, False),
        ("anthropic", None, MAY, None, False),
        ("anthropic", "claude-opus-5", ONE, {"type": "tool", "name": "find"}, True),
        ("anthropic", "claude-opus-5-6", Choice("none"), {"type": "none"}, True),
        ("anthropic", "claude-opus-5-6", ONE, None, False),
        ("anthropic", "claude-opus-5-7", Choice("required"), None, False),
        ("anthropic", "claude-fable-5", Choice("required"), None, False),
        ("anthropic", "our-alias", ONE, None, False),
        ("responses", None, Choice("none"), "none", True),
        ("responses", None, Choice("required"), "required", True),
        ("responses", None, ONE, FLAT, True),
        ("responses", None, MAY, {"type": "allowed_tools", "mode": "auto", "tools": [FLAT]}, True),
        ("responses", "llama", MAY, None, False),
        ("chat", None, ONE, NESTED, True),
        ("chat", None, MAY, {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NESTED]}}, True),
        ("chat", "llama", BOTH, "required", False),
        ("chat", "anthropic/claude-sonnet-5.6", ONE, None, False),
        ("chat", "deepseek-reasoner", Choice("required"), None, False),
    ],
)
async def test_a_choice_is_sent_as_strongly_as_the_model_takes_it(stub, wire, name, choice, form, enforced):
    body = await sent(stub, wire, ask(choice=choice), name)
    assert (body.get("tool_choice"), len(body["tools"])) == (form, 2)
    assert stub.model(wire, name).enforces(choice) is enforced


async def test_parallel_calls_can_be_turned_off(stub):
    body = await sent(stub, "anthropic", ask(parallel=False))
    assert body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    body = await sent(stub, "anthropic", ask(parallel=False, choice=Choice("none")))
    assert body["tool_choice"] == {"type": "none"}
    for wire in ("responses", "chat"):
        assert (await sent(stub, wire, ask(parallel=False)))["parallel_tool_calls"] is False


async def test_only_a_listener_or_a_long_anthropic_reply_streams(stub, wire):
    assert "stream" not in await sent(stub, wire, ask(max_tokens=16_000))
    assert (await sent(stub, wire, ask(listener=Heard())))["stream"] is True
    assert ("stream_options" in stub.sent) == (wire == "chat")
    opening, closing = spoken(wire, "Hi")
    if wire == "anthropic":
        stub.streams(*opening, *closing)
    assert (await stub.model(wire).complete(ask(max_tokens=32_000))).text == "Hi"
    assert ("stream" in stub.sent) == (wire == "anthropic")


async def test_each_turn_is_read_once_and_the_bytes_match_a_fresh_encoding(stub, wire):
    class Counting(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    stub.answers(plain(wire, calls=[("same", "find", "{}")]))
    model, request = stub.model(wire), ask()
    request.turns = Counting([HELLO])
    for _ in range(5):
        request.turns += [await model.complete(request), Results((Result("{}", False),)), HELLO]
        await model.complete(request)
        request.turns += [Text("user", "More")]
    await model.complete(request)
    await stub.model(wire).complete(ask(*request.turns))
    assert request.turns.reads == len(request.turns)
    assert stub.bodies[-1] == stub.bodies[-2]


@pytest.mark.parametrize(
    ("wire", "path", "fields"),
    [
        ("anthropic", "/v1/messages/count_tokens", {"model", "system", "tools", "messages"}),
        ("responses", "/responses/input_tokens", {"model", "instructions", "tools", "input"}),
    ],
)
async def test_the_vendor_counts_tokens_if_it_can(stub, wire, path, fields):
    stub.answers({"input_tokens": 42})
    assert await stub.model(wire).count_tokens(ask(listener=Heard())) == 42
    assert (stub.requests[0].path, set(stub.sent)) == (path, fields)
    stub.answers("Not found", 404)
    assert await stub.model(wire).count_tokens(ask()) is None


async def test_chat_has_no_count(stub):
    assert await stub.model("chat").count_tokens(ask()) is None
    assert not stub.requests
