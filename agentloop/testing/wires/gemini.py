"""Gemini's generateContent, from the vendor's side."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentloop.core.model import Choice
from agentloop.core.text import json_or_text
from agentloop.core.turns import Stop, ToolCall
from agentloop.testing.double import pieces
from agentloop.testing.seen import SeenRequest, count_tokens
from agentloop.testing.steps import Call, Error, Move, Say
from agentloop.testing.wires import gemini_rules
from agentloop.testing.wires.base import Event, Json, Rejection, Route, Wire, text_of
from agentloop.testing.wires.gemini_rules import camel, sign

PATH = re.compile(r"/v1\w*/(?P<vertex>.*publishers/google/)?models/(?P<model>[^/:]+):(?P<method>\w+)")
ROUTES: dict[str, Route] = {"generateContent": "reply", "streamGenerateContent": "stream", "countTokens": "count"}
COUNTED_ON_VERTEX = {"contents", "systemInstruction", "tools", "generationConfig"}
FINISH_REASONS = {
    Stop.END: "STOP",
    Stop.PAUSE: "CONTINUATION",
    Stop.LENGTH: "MAX_TOKENS",
    Stop.CONTEXT: "MAX_TOKENS",
    Stop.REFUSAL: "SAFETY",
    Stop.MALFORMED: "MALFORMED_FUNCTION_CALL",
    Stop.UNKNOWN: "OTHER",
}
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
NAMED_ERRORS = {
    "quota": (429, "You exceeded your current quota, please check your plan and billing details."),
    "signature": (400, "Corrupted thought signature."),
    "overflow": (400, "The input token count (1048577) exceeds the maximum number of tokens allowed (1048576)."),
}
RPC = "type.googleapis.com/google.rpc."


class GenerateContent(Wire):
    default_model = "gemini-4-hydrogen"
    url_variable, key_variable = "GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY"

    def route(self, path: str) -> Route | None:
        return ROUTES.get(found["method"]) if (found := PATH.fullmatch(path)) else None

    def unwrap(self, path: str, body: Json) -> Json:
        vertex, model, method = PATH.findall(path)[0]
        if method == "countTokens":
            allowed = COUNTED_ON_VERTEX if vertex else {"contents", "generateContentRequest"}
            if unknown := body.keys() - allowed:
                raise ValueError(gemini_rules.UNKNOWN.format(min(unknown)))
            if "generateContentRequest" in body:
                body = body["generateContentRequest"]
                if body["model"] != f"models/{model}":
                    raise ValueError("generate_content_request.model must name the model.")
        return body | {"model": model}

    def check(self, body: Json, *, counting: bool = False) -> Iterator[Rejection]:
        return gemini_rules.check(camel(body))

    def context_window(self, model: str) -> int:
        return 1_048_576

    def see(self, body: Json) -> SeenRequest:
        body = camel(body)
        config, calling = body.get("generationConfig", {}), gemini_rules.calling_config(body)
        mode: Any = {"ANY": "required", "NONE": "none"}.get(calling.get("mode", ""), "auto")
        choice = Choice(mode, tuple(calling.get("allowedFunctionNames", ())))
        seen = SeenRequest(choice=choice, max_tokens=config.get("maxOutputTokens"))
        seen.add_text("system", text_of(body.get("systemInstruction", {}).get("parts")))
        seen.add_schema(config.get("responseJsonSchema"))
        for each in gemini_rules.declarations(body):
            seen.add_tool(each["name"], each.get("description"), each.get("parametersJsonSchema"))
        for content in body["contents"]:
            for part in content["parts"]:
                _see_part(seen, "assistant" if content["role"] == "model" else "user", part)
        return seen

    def translate(self, move: Move) -> Move:
        """Arguments come only as an object. Gemini holds back a call whose arguments are anything else."""
        say = move.say
        if say is None or all(_arguments(call) is not None for call in say.calls):
            return move
        return replace(move, say=replace(say, calls=(), stop=Stop.MALFORMED if say.stop is Stop.END else say.stop))

    def whole(self, say: Say, seen: SeenRequest) -> Json:
        parts = [{"text": say.thinking, "thought": True}] if say.thinking else []
        return _last(say, seen, parts + _signed([{"text": say.text}] if say.text else [], _calls(say, seen), seen))

    def stream(self, say: Say, seen: SeenRequest) -> tuple[list[Event], list[Event]]:
        parts: list[Json] = [{"text": piece, "thought": True} for piece in pieces(say.thinking)]
        parts += [{"text": piece} for piece in pieces(say.text)]
        calls, empty = _calls(say, seen), {"text": ""}
        # Without a call, the signature comes last, on an empty part.
        *carried, closing = [*_signed([], calls, seen), empty] if calls else _signed([empty], [], seen)
        return [_chunk(say, seen, [part], 0) for part in parts + carried], [_last(say, seen, [closing])]

    def error(self, error: Error) -> tuple[int, Json]:
        if error.status == "blocked":
            return 200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
        status, message = NAMED_ERRORS[error.status] if isinstance(error.status, str) else (error.status, "Scripted")
        details: list[Json] = []
        if error.status == "quota":
            violation = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}
            details.append({"@type": f"{RPC}QuotaFailure", "violations": [violation]})
        if error.retry_after is not None:
            details.append({"@type": f"{RPC}RetryInfo", "retryDelay": f"{error.retry_after:g}s"})
        return status, _error_body(status, error.message or message, details)

    def reject(self, rejection: Rejection) -> Json:
        return _error_body(rejection.status, rejection.message, [])

    def count(self, seen: SeenRequest) -> Json:
        return {"totalTokens": seen.input_tokens}


def _see_part(seen: SeenRequest, role: str, part: Json) -> None:
    if call := part.get("functionCall"):
        seen.add_call(ToolCall(call["name"], json.dumps(call.get("args", {}), ensure_ascii=False), call.get("id", "")))
    elif result := part.get("functionResponse"):
        response = result["response"]
        content = response.get("output", response.get("error", response))
        seen.add_result(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False))
        for inner in result.get("parts", ()):
            _see_part(seen, role, inner)
    elif blob := part.get("inlineData"):
        standard = blob["data"].replace("-", "+").replace("_", "/")  # the SDK's base64 is URL-safe
        seen.add_file(blob["mimeType"], standard)
    elif "text" in part and not part.get("thought"):
        seen.add_text(role, part["text"])


def _arguments(call: Call) -> Json | None:
    value = json_or_text(call.arguments or "{}")
    return value if isinstance(value, dict) else None


def _calls(say: Say, seen: SeenRequest) -> list[Json]:
    """One that the output cap cut is left out."""
    parts = []
    for number, call in enumerate(say.calls, len(seen.calls) + 1):
        id = f"fc{number}" if call.id is None else call.id
        if (arguments := _arguments(call)) is not None:
            parts.append({"functionCall": {"name": call.name, "args": arguments} | ({"id": id} if id else {})})
    return parts


def _signed(texts: list[Json], calls: list[Json], seen: SeenRequest) -> list[Json]:
    """The first call has the signature, or else the text does."""
    for part in (calls or texts)[:1]:
        part["thoughtSignature"] = sign(seen.body["model"], part)
    return texts + calls


def _chunk(say: Say, seen: SeenRequest, parts: list[Json], output: int) -> Json:
    content = {"role": "model"} | ({"parts": parts} if parts else {})
    thoughts = min(count_tokens(say.thinking), output)
    prompt = min(seen.input_tokens, seen.billed.input) if say.searches else seen.billed.input
    usage = {
        "promptTokenCount": prompt,
        "toolUsePromptTokenCount": seen.billed.input - prompt,
        "candidatesTokenCount": output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": seen.billed.input + output,
    }
    reported = {"usageMetadata": {key: value for key, value in usage.items() if value}} if say.usage else {}
    return {"candidates": [{"content": content, "index": 0}], "modelVersion": seen.body["model"], **reported}


def _last(say: Say, seen: SeenRequest, parts: list[Json]) -> Json:
    chunk = _chunk(say, seen, parts, seen.billed.output)
    chunk["candidates"][0]["finishReason"] = FINISH_REASONS[say.stop]
    if say.searches:
        queries = [f"query {number}" for number in range(say.searches)]
        chunk["candidates"][0]["groundingMetadata"] = {"webSearchQueries": queries}
    if say.stop is Stop.PAUSE:
        chunk["candidates"][0]["continuationToken"] = gemini_rules.continuation_token(camel(seen.body))
    return chunk


def _error_body(status: int, message: str, details: list[Json]) -> Json:
    error = {"code": status, "message": message, "status": STATUSES.get(status, "INTERNAL")}
    return {"error": error | ({"details": details} if details else {})}
