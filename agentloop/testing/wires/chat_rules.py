"""What OpenAI demands of a Chat Completions request, and what DeepSeek adds for its own models."""

from collections.abc import Iterator

from agentloop.core.model import Choice
from agentloop.testing.wires import openai
from agentloop.testing.wires.base import Json, Rejection, check_keys, repeats, text_of
from agentloop.testing.wires.openai import UNKNOWN

KEYS = {
    *("audio", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens", "metadata"),
    *("modalities", "moderation", "n", "parallel_tool_calls", "prediction", "presence_penalty", "prompt_cache_key"),
    *("prompt_cache_options", "prompt_cache_retention", "reasoning_effort", "response_format", "safety_identifier"),
    *("seed", "service_tier", "stop", "store", "stream", "stream_options", "temperature", "tool_choice", "tools"),
    *("top_logprobs", "top_p", "user", "verbosity", "web_search_options"),
}
MESSAGE_KEYS = {  # required, then optional
    "system": (("role", "content"), ("name",)),
    "developer": (("role", "content"), ("name",)),
    "user": (("role", "content"), ("name",)),
    "assistant": (("role",), ("content", "name", "tool_calls", "refusal", "annotations", "audio", "reasoning_content")),
    "tool": (("role", "content", "tool_call_id"), ()),
}


def choice_of(body: Json) -> Choice:
    choice = body.get("tool_choice", "auto")
    if isinstance(choice, str):
        return openai.choice_of(choice)
    if choice["type"] == "function":
        return Choice("required", (choice["function"]["name"],))
    allowed = choice["allowed_tools"]
    return Choice(allowed["mode"], tuple(tool["function"]["name"] for tool in allowed["tools"]))


def parts_of(message: Json) -> list[Json]:
    return message["content"] if isinstance(message.get("content"), list) else []


def check(body: Json) -> Iterator[Rejection]:
    yield from check_keys(body, "", ("model", "messages"), KEYS, UNKNOWN)
    yield from _check_parameters(body)
    yield from _check_tools(body)
    format = body.get("response_format", {})
    if format.get("type") == "json_schema":
        yield from openai.check_named_schema(format["json_schema"], "schema", "response_format.json_schema")
    if not body["messages"]:
        yield Rejection("empty_message", "Invalid 'messages': empty array.", param="messages")
    for index, message in enumerate(body["messages"]):
        yield from _check_message(message, f"messages[{index}]")
    yield from openai.check_json_mode(format, [text_of(message.get("content")) for message in body["messages"]])
    yield from _check_pairing(body["messages"])
    if body["model"].startswith("deepseek") and body.get("reasoning_effort") != "none":
        yield from _check_deepseek(body)


def _check_parameters(body: Json) -> Iterator[Rejection]:
    model = body["model"]
    yield from openai.check_sampling(body, body.get("reasoning_effort"))
    yield from openai.check_cap(body, "max_tokens", 1)
    yield from openai.check_cap(body, "max_completion_tokens", 1)
    if "max_tokens" in body and openai.gpt_version(model) >= 5:
        yield openai.unsupported("output_cap", "max_tokens")
    if "n" in body and openai.gpt_version(model) >= 6:
        yield openai.unsupported("sampling", "n")
    if "stop" in body and model in ("gpt-6.3-astra", "gpt-6-luna"):
        yield openai.unsupported("sampling", "stop")
    if body.get("reasoning_effort", "") is None:
        yield openai.unsupported("effort", "reasoning_effort")
    if body.get("stream_options") and not body.get("stream"):
        yield Rejection("stream_options", "'stream_options' is only allowed when 'stream' is enabled.")


def _check_tools(body: Json) -> Iterator[Rejection]:
    if "tools" not in body:
        for key in body.keys() & {"tool_choice", "parallel_tool_calls"}:
            yield Rejection("tool_choice", f"'{key}' is only allowed when 'tools' are specified.", param=key)
        return
    model, version = body["model"], openai.gpt_version(body["model"])
    if not 1 <= len(body["tools"]) <= 128:
        yield Rejection("tool_count", "Invalid 'tools': expected an array of 1 to 128 items.", param="tools")
    if version >= 6.1 or (version >= 5.4 and openai.is_reasoning(model, body.get("reasoning_effort"))):
        fault = f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions."
        yield Rejection("tools_with_reasoning", fault, param="reasoning_effort")
    for index, tool in enumerate(body["tools"]):
        path = f"tools[{index}].function"
        yield from check_keys(tool, f"tools[{index}]", ("type", "function"), (), UNKNOWN)
        yield from check_keys(tool["function"], path, ("name",), ("description", "parameters", "strict"), UNKNOWN)
        yield from openai.check_named_schema(tool["function"], "parameters", path)
    yield from openai.check_choice(choice_of(body), [tool["function"]["name"] for tool in body["tools"]])


def _check_message(message: Json, path: str) -> Iterator[Rejection]:
    if message["role"] not in MESSAGE_KEYS:
        yield Rejection("role", f"Invalid value: {message['role']!r}.", param=f"{path}.role")
        return
    yield from check_keys(message, path, *MESSAGE_KEYS[message["role"]], UNKNOWN)
    if message.get("tool_calls") == []:
        yield Rejection("empty_message", f"Invalid '{path}.tool_calls': empty array.", param=f"{path}.tool_calls")
    if message.get("content") is None and not message.get("tool_calls"):
        yield Rejection("empty_message", "Invalid value for 'content': expected a string, got null.", param=path)
    for number, part in enumerate(parts_of(message)):
        at = f"{path}.content[{number}]"
        if part["type"] not in ("text", "refusal") and message["role"] != "user":
            yield Rejection("block_type", f"Invalid '{at}': only a user message may hold {part['type']!r}.", param=at)
        elif part["type"] == "image_url":
            yield from openai.check_data_url(part["image_url"]["url"], "image/", f"{at}.image_url.url")
        elif part["type"] == "file":
            yield from openai.check_pdf(part["file"], f"{at}.file")
    for number, call in enumerate(message.get("tool_calls") or ()):
        at = f"{path}.tool_calls[{number}]"
        yield from check_keys(call, at, ("id", "type", "function"), (), UNKNOWN)
        yield from openai.check_length("call_id", call["id"], 40, f"{at}.id")
        yield from openai.check_name(call["function"]["name"], f"{at}.function.name")
        if not isinstance(call["function"]["arguments"], str):
            yield Rejection("arguments", f"Invalid type for '{at}.function.arguments': expected a string.")


def _check_pairing(messages: list[Json]) -> Iterator[Rejection]:
    asked: list[str] = []
    answered: list[str] = []
    edge: Json = {"role": ""}
    for message in [*messages, edge]:
        if message["role"] == "tool":
            yield from _check_result(message["tool_call_id"], asked, answered)
            answered.append(message["tool_call_id"])
            continue
        if missing := [id for id in asked if id not in answered]:
            fault = "An assistant message with 'tool_calls' must be followed by tool messages responding to each"
            yield Rejection("unanswered_call", f"{fault} 'tool_call_id'. These have none: {', '.join(missing)}")
        asked, answered = [call["id"] for call in message.get("tool_calls") or ()], []
        for id in repeats(asked):
            yield Rejection("repeated_id", f"Duplicate value for 'tool_call_id' of {id!r}.")


def _check_result(id: str, asked: list[str], answered: list[str]) -> Iterator[Rejection]:
    if not asked:
        fault = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
        yield Rejection("orphan_result", f"Invalid parameter: {fault}")
    elif id not in asked:
        fault = f"'tool_call_id' of {id!r} not found in 'tool_calls' of previous message."
        yield Rejection("orphan_result", f"Invalid parameter: {fault}")
    elif id in answered:
        yield Rejection("repeated_result", f"Invalid parameter: Duplicate value for 'tool_call_id' of {id!r}.")


def _check_deepseek(body: Json) -> Iterator[Rejection]:
    if choice_of(body).mode == "required":
        yield Rejection("forced_choice", "Thinking mode does not support this tool_choice.")
    if body.get("response_format", {}).get("type") == "json_schema":
        yield openai.unsupported("json_mode", "response_format")
    replies = [message for message in body["messages"] if message["role"] == "assistant"]
    if "tools" in body and any("reasoning_content" not in message for message in replies):
        fault = "The `reasoning_content` in the thinking mode must be passed back to the API."
        yield Rejection("missing_reasoning", fault)
