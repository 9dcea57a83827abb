"""OpenAI Chat Completions, from the vendor's side."""

from collections.abc import Iterator

from agentloop.core.turns import Stop, ToolCall
from agentloop.testing.double import pieces
from agentloop.testing.seen import SeenRequest
from agentloop.testing.steps import Say
from agentloop.testing.wires import chat_rules
from agentloop.testing.wires.base import Event, Json, Rejection, text_of
from agentloop.testing.wires.openai import OpenAIWire

FINISH_REASONS = {Stop.END: "stop", Stop.REFUSAL: "stop", Stop.LENGTH: "length", Stop.CONTEXT: "length"}


class Chat(OpenAIWire):
    path = "/v1/chat/completions"
    default_model = "gpt-5.4-mini"  # later models refuse tools on this wire

    def check(self, body: Json, *, counting: bool = False) -> Iterator[Rejection]:
        return chat_rules.check(body)

    def see(self, body: Json) -> SeenRequest:
        seen = SeenRequest(
            choice=chat_rules.choice_of(body),
            parallel=body.get("parallel_tool_calls") is not False,
            max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        )
        seen.add_schema(body.get("response_format", {}).get("json_schema", {}).get("schema"))
        for function in (tool["function"] for tool in body.get("tools", ())):
            seen.add_tool(function["name"], function.get("description"), function.get("parameters"))
        for message in body["messages"]:
            if message["role"] == "tool":
                seen.add_result(text_of(message["content"]))
            else:
                seen.add_text(message["role"], text_of(message.get("content")))
            for part in chat_rules.parts_of(message):
                seen.add_data_url(part.get("image_url", {}).get("url") or part.get("file", {}).get("file_data"))
            for call in message.get("tool_calls") or ():
                seen.add_call(ToolCall(call["function"]["name"], call["function"]["arguments"], call["id"]))
        return seen

    def whole(self, say: Say, seen: SeenRequest) -> Json:
        choice = {"index": 0, "message": _message(say, seen), "finish_reason": _finish_reason(say), "logprobs": None}
        return {**_envelope("chat.completion", seen), "choices": [choice], **(_usage(seen) if say.usage else {})}

    def stream(self, say: Say, seen: SeenRequest) -> tuple[list[Event], list[Event]]:
        envelope = _envelope("chat.completion.chunk", seen)

        def chunk(delta: Json, reason: str | None = None) -> Event:
            return {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        closing = [chunk({}, _finish_reason(say))]
        if say.usage and (seen.body.get("stream_options") or {}).get("include_usage"):
            closing.append({**envelope, "choices": [], **_usage(seen)})
        return [chunk(delta) for delta in _deltas(_message(say, seen))], [*closing, "[DONE]"]


def _envelope(kind: str, seen: SeenRequest) -> Json:
    return {"id": f"chatcmpl-{len(seen.body['messages'])}", "object": kind, "created": 0, "model": seen.body["model"]}


def _finish_reason(say: Say) -> str:
    return "tool_calls" if say.calls and say.stop is Stop.END else FINISH_REASONS.get(say.stop, "unheard_of")


def _usage(seen: SeenRequest) -> Json:
    input, output = seen.billed.input, seen.billed.output
    return {"usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}}


def _message(say: Say, seen: SeenRequest) -> Json:
    message: Json = {"role": "assistant", "content": say.text or (None if say.calls else ""), "refusal": None}
    if say.stop is Stop.REFUSAL:
        message |= {"content": None, "refusal": say.text or "I can't help with that."}
    if say.thinking:  # as compatible servers send it; OpenAI itself sends none
        message["reasoning_content"] = say.thinking
    for number, call in enumerate(say.calls, len(seen.calls) + 1):
        function = {"name": call.name, "arguments": call.arguments}
        id = f"call_{number}" if call.id is None else call.id
        message.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})
    return message


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for key in ("reasoning_content", "content", "refusal"):
        yield from ({key: piece} for piece in pieces(message.get(key) or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{"index": index, **call, "function": {**call["function"], "arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
