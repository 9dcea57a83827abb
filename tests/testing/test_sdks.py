"""The vendors' own SDKs, with their own parsers, talk to the fake."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import anthropic
import openai
import pytest

from agentloop.core.errors import ConfigError
from agentloop.core.model import Choice
from agentloop.testing import FakeVendor, call, cut_stream, error, hang, raw_call, reply, stream_error

WIRES = ("anthropic", "openai", "openai-chat")  # Google's SDK is in test_gemini.py
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
ERRORS = (anthropic.APIError, openai.APIError)


@dataclass
class Heard:
    text: str
    calls: list  # of id, name and arguments
    stop: str
    tokens: tuple


class Sdk:
    """A conversation through one SDK. Each reply goes back as the SDK parsed it."""

    def __init__(self, client, streamed):
        self.client, self.streamed = client, streamed
        self.history = [{"role": "user", "content": "Weather in Oslo?"}]


class MessagesSdk(Sdk):
    def request(self):
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        return {"model": "claude-sonnet-5-6", "system": "Be brief.", "messages": self.history, "tools": tools}

    def events(self):
        return self.client.messages.create(**self.request(), max_tokens=100, stream=True)

    def ask(self, cap=100):
        if self.streamed:
            with self.client.messages.stream(**self.request(), max_tokens=cap) as stream:
                message = stream.get_final_message()
        else:
            message = self.client.messages.create(**self.request(), max_tokens=cap)
        self.history.append({"role": "assistant", "content": message.content})
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(each.id, each.name, json.dumps(each.input)) for each in message.content if each.type == "tool_use"]
        return Heard(text, calls, message.stop_reason, (message.usage.input_tokens, message.usage.output_tokens))

    def answer(self, ids, content):
        results = [{"type": "tool_result", "tool_use_id": id, "content": content} for id in ids]
        self.history.append({"role": "user", "content": results})


class ResponsesSdk(Sdk):
    def request(self):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
        return {"model": "gpt-6.3-astra", "instructions": "Be brief.", "input": self.history, "tools": tools}

    def events(self):
        return self.client.responses.create(**self.request(), stream=True)

    def ask(self, cap=100):
        if self.streamed:
            with self.client.responses.stream(**self.request(), max_output_tokens=cap, store=False) as stream:
                response = list(stream)[-1].response
        else:
            response = self.client.responses.create(**self.request(), max_output_tokens=cap, store=False)
        self.history += response.output
        calls = [(item.call_id, item.name, item.arguments) for item in response.output if item.type == "function_call"]
        stop = response.incomplete_details.reason if response.incomplete_details else response.status
        return Heard(response.output_text, calls, stop, (response.usage.input_tokens, response.usage.output_tokens))

    def answer(self, ids, content):
        self.history += [{"type": "function_call_output", "call_id": id, "output": content} for id in ids]


class ChatSdk(Sdk):
    def request(self):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        messages = [{"role": "system", "content": "Be brief."}, *self.history]
        return {"model": "gpt-5.4-mini", "messages": messages, "tools": tools}

    def events(self):
        return self.client.chat.completions.create(**self.request(), stream=True)

    def ask(self, cap=100):
        request = {**self.request(), "max_completion_tokens": cap}
        if self.streamed:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                completion = stream.until_done().current_completion_snapshot
        else:
            completion = self.client.chat.completions.create(**request)
        choice, usage = completion.choices[0], completion.usage
        calls = [(each.id, each.function.name, each.function.arguments) for each in choice.message.tool_calls or ()]
        echo = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": text}} for id, name, text in calls
        ]
        self.history.append({"role": "assistant", "content": choice.message.content, "tool_calls": echo or None})
        tokens = (usage.prompt_tokens, usage.completion_tokens)
        return Heard(choice.message.content or "", calls, choice.finish_reason, tokens)

    def answer(self, ids, content):
        self.history += [{"role": "tool", "tool_call_id": id, "content": content} for id in ids]


@pytest.fixture
def vendor():
    with FakeVendor() as vendor:
        yield vendor


@pytest.fixture
def connect(vendor):
    clients = []

    def connect(wire, streamed=False, **options):
        options |= {"api_key": "key", "max_retries": 0}
        if wire == "anthropic":
            clients.append(anthropic.Anthropic(base_url=vendor.url, **options))
        else:
            clients.append(openai.OpenAI(base_url=f"{vendor.url}/v1", **options))
        return {"anthropic": MessagesSdk, "openai": ResponsesSdk, "openai-chat": ChatSdk}[wire](clients[-1], streamed)

    yield connect
    for client in clients:
        client.close()


every_wire = pytest.mark.parametrize("wire", WIRES)
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


@every_wire
@both_ways
def test_a_tool_round_trip_with_thinking(vendor, connect, wire, streamed):
    calls = [call("weather", city="Oslo"), call("weather", city="Bergen")]
    vendor.add(reply("Let me look.", calls, thinking="Two cities."), "Snø\u2028i Oslo ☃")
    sdk = connect(wire, streamed)

    first = sdk.ask()
    sdk.answer([id for id, _, _ in first.calls], '{"status": "ok", "data": "snow"}')
    second = sdk.ask()

    assert first.text == "Let me look."
    assert [text for _, _, text in first.calls] == ['{"city": "Oslo"}', '{"city": "Bergen"}']
    assert second.text == "Snø\u2028i Oslo ☃"
    assert [first.tokens, second.tokens] == [(24, 19), (56, 5)]
    assert (vendor.billed.input, vendor.billed.output) == (80, 24)
    seen = vendor.requests[1]
    assert (seen.instructions, seen.texts, seen.said) == ("Be brief.", ["Weather in Oslo?"], ["Let me look."])
    assert (seen.results, seen.last) == ([{"status": "ok", "data": "snow"}] * 2, "result")
    assert (seen.tools, seen.choice, seen.max_tokens) == (["weather"], Choice(), 100)
    assert (seen.wire, seen.streamed) == (wire, streamed)


@both_ways
@pytest.mark.parametrize(
    ("stop", "words"),
    [
        ("end", ["end_turn", "completed", "stop"]),
        ("length", ["max_tokens", "max_output_tokens", "length"]),
        ("context", ["model_context_window_exceeded", "max_output_tokens", "length"]),
        ("refusal", ["refusal", "completed", "stop"]),
        ("pause", ["pause_turn", "unheard_of", "unheard_of"]),
        ("malformed", ["schema_enforcement_failed", "unheard_of", "unheard_of"]),
        ("unknown", ["unheard_of"] * 3),
    ],
)
def test_each_stop_has_the_wires_own_words(vendor, connect, streamed, stop, words):
    vendor.add(*[reply("Well", stop=stop)] * 3)
    assert [connect(wire, streamed).ask().stop for wire in WIRES] == words


def test_openai_refuses_in_a_part_of_its_own(vendor, connect):
    vendor.add(*[reply("No.", stop="refusal")] * 2)
    responses, chat = connect("openai"), connect("openai-chat")
    assert responses.client.responses.create(**responses.request()).output[0].content[0].refusal == "No."
    assert chat.client.chat.completions.create(**chat.request()).choices[0].message.refusal == "No."


def test_a_paused_turn_can_be_sent_back(vendor, connect):
    vendor.add(reply("Searching.", stop="pause"), "Found it.")
    sdk = connect("anthropic")
    assert [sdk.ask().stop, sdk.ask().text] == ["pause_turn", "Found it."]


@every_wire
@both_ways
def test_the_output_cap_cuts_the_reply(vendor, connect, wire, streamed):
    vendor.add("word" * 50)
    heard = connect(wire, streamed).ask(cap=16)
    assert (heard.text, heard.tokens[1]) == ("word" * 16, 16)
    assert heard.stop in ("max_tokens", "max_output_tokens", "length")


@pytest.mark.parametrize("wire", ["openai", "openai-chat"])
@both_ways
def test_a_raw_call_arrives_as_written(vendor, connect, wire, streamed):
    vendor.add([raw_call("weather", '{"city": ', id="mine"), raw_call("weather", "{}", id="")])
    assert connect(wire, streamed).ask().calls == [("mine", "weather", '{"city": '), ("", "weather", "{}")]


@every_wire
def test_an_error_has_its_status_and_wait(vendor, connect, wire):
    vendor.add(error(429, retry_after=7, message="Slow down."))
    with pytest.raises((anthropic.RateLimitError, openai.RateLimitError), match="Slow down") as raised:
        connect(wire).ask()
    assert raised.value.response.headers["retry-after"] == "7"
    assert vendor.billed.input == 0


@pytest.mark.parametrize(
    ("wire", "name", "status", "words"),
    [
        ("anthropic", "quota", 429, "enforced_spend_limit_reached"),
        ("anthropic", "signature", 400, "Invalid `signature`"),
        ("anthropic", "overflow", 400, "prompt is too long"),
        ("openai", "quota", 429, "insufficient_quota"),
        ("openai", "blocked", 403, "misalignment_policy_violation"),
        ("openai", "signature", 400, "invalid_encrypted_content"),
        ("openai-chat", "overflow", 400, "context_length_exceeded"),
    ],
)
def test_named_errors(vendor, connect, wire, name, status, words):
    vendor.add(error(name))
    with pytest.raises(ERRORS) as raised:
        connect(wire).ask()
    assert raised.value.status_code == status
    assert words in raised.value.response.text


def test_anthropic_blocks_with_a_refusal(vendor, connect):
    vendor.add(error("blocked"))
    assert connect("anthropic").ask().stop == "refusal"


@every_wire
def test_a_cut_stream_is_the_whole_one_less_its_close(vendor, connect, wire):
    vendor.add("Half an answer", cut_stream("Half an answer"))
    whole, cut = list(connect(wire).events()), list(connect(wire).events())
    assert cut == whole[: -2 if wire == "anthropic" else -1]
    assert vendor.requests[0].billed == vendor.requests[1].billed


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat"])
def test_an_error_inside_a_stream_raises(vendor, connect, wire):
    vendor.add(stream_error("Half", message="Overloaded"))
    events = connect(wire).events()
    with pytest.raises(ERRORS, match="Overloaded"):
        list(events)


def test_responses_fails_under_a_200(vendor, connect):
    vendor.add(stream_error("Half"), stream_error("Half", 429))
    sdk = connect("openai")
    assert list(sdk.events())[-1].response.error.code == "server_error"
    assert sdk.client.responses.create(**sdk.request()).error.code == "rate_limit_exceeded"


@every_wire
def test_chunks_and_replies_pass_the_sdks_strict_validation(vendor, connect, wire):
    vendor.add(*[reply("Looking.", [call("weather", city="Oslo")], thinking="Hm.")] * 2)
    sdk = connect(wire, _strict_response_validation=True)
    assert len(list(sdk.events())) > 5
    assert sdk.ask().text == "Looking."


@pytest.mark.parametrize("step", [hang(), hang("Half"), reply("Late", delay=60)])
def test_silence_lasts_until_the_client_gives_up(vendor, connect, step):
    vendor.add(step)
    with pytest.raises(anthropic.APITimeoutError):
        connect("anthropic", streamed=True, timeout=0.3).ask()


def test_both_counting_endpoints_agree_with_the_bill(vendor, connect):
    messages, responses = connect("anthropic"), connect("openai")
    counts = [
        messages.client.messages.count_tokens(**messages.request()).input_tokens,
        responses.client.responses.input_tokens.count(**responses.request()).input_tokens,
    ]
    vendor.add("Cold.", "Cold.")
    assert counts == [messages.ask().tokens[0], responses.ask().tokens[0]] == [24, 24]
    assert len(vendor.counts) == 2


def test_usage_can_be_left_out_and_is_still_billed(vendor, connect):
    vendor.add(reply("Cold.", usage=False, input_tokens=900))
    sdk = connect("openai-chat")
    assert sdk.client.chat.completions.create(**sdk.request()).usage is None
    assert vendor.billed.input == 900


async def test_leaving_the_block_ends_a_hung_request():
    arrived, loop = asyncio.Event(), asyncio.get_running_loop()
    with FakeVendor(lambda request: loop.call_soon_threadsafe(arrived.set) and hang()) as vendor:
        client = openai.AsyncOpenAI(base_url=f"{vendor.url}/v1", api_key="key", max_retries=0)
        asking = asyncio.create_task(client.responses.create(model="any", input="Hello"))
        await arrived.wait()
    with pytest.raises(openai.APIConnectionError):
        await asking
    await client.close()


def test_env_points_a_subprocess_at_the_fake(vendor):
    vendor.add("Hello, child.")
    program = "import openai; print(openai.OpenAI().responses.create(model='any', input='Hello').output_text)"
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | vendor.env, text=True)
    assert printed == "Hello, child.\n"


@pytest.mark.parametrize(("cap", "words"), [(100, "run out of steps"), (15, r"rejected a request \(output_cap\)")])
def test_a_failure_that_the_client_swallows_still_fails_the_test(cap, words):
    with (
        pytest.raises(AssertionError, match=words),
        FakeVendor() as vendor,
        openai.OpenAI(base_url=f"{vendor.url}/v1", api_key="key") as client,
        pytest.raises(openai.BadRequestError),
    ):
        client.responses.create(model="any", input="Hello", max_output_tokens=cap)


def test_misuse_names_the_fix(vendor):
    with pytest.raises(ConfigError, match="with FakeVendor"):
        FakeVendor().model("openai")
    with pytest.raises(ConfigError, match="Did you mean 'openai-chat'"):
        vendor.model("openai_chat")
