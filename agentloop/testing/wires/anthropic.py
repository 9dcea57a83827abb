"""Anthropic Messages, from the vendor's side."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentloop.core.model import Choice
from agentloop.core.turns import Stop, Tokens, ToolCall
from agentloop.testing.double import pieces
from agentloop.testing.seen import SeenRequest, count_tokens
from agentloop.testing.steps import Error, Move, Say
from agentloop.testing.wires import anthropic_rules
from agentloop.testing.wires.anthropic_cache import Piece, use_cache
from agentloop.testing.wires.anthropic_history import SERVER_BLOCK, blocks_of, sign_next
from agentloop.testing.wires.anthropic_server import container, server_blocks
from agentloop.testing.wires.base import Event, Json, Rejection, Wire, text_of

STOP_REASONS = {
    Stop.END: "end_turn",
    Stop.PAUSE: "pause_turn",
    Stop.LENGTH: "max_tokens",
    Stop.CONTEXT: "model_context_window_exceeded",
    Stop.REFUSAL: "refusal",
    Stop.MALFORMED: "schema_enforcement_failed",
    Stop.UNKNOWN: "unheard_of",
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
NAMED_ERRORS = {
    "quota": (429, "You have reached your spend limit.", "enforced_spend_limit_reached"),
    "signature": (400, "messages.1.content.0: Invalid `signature` in `thinking` block", None),
    "overflow": (400, "prompt is too long: 1000001 tokens > 1000000 maximum", None),
}


class Messages(Wire):
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"
    default_model = "claude-sonnet-5-6"
    url_variable, key_variable = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"

    def check(self, body: Json, *, counting: bool = False) -> Iterator[Rejection]:
        return anthropic_rules.check(body, counting=counting)

    def context_window(self, model: str) -> int:
        return 200_000 if anthropic_rules.Claude.named(model).is_small else 1_000_000

    def see(self, body: Json) -> SeenRequest:
        choice = body.get("tool_choice", {"type": "auto"})
        mode: Any = {"any": "required", "tool": "required"}.get(choice["type"], choice["type"])
        seen = SeenRequest(
            choice=Choice(mode, (choice["name"],) if "name" in choice else ()),
            parallel=not choice.get("disable_parallel_tool_use"),
            max_tokens=body.get("max_tokens"),
        )
        _read_prompt(body, seen)
        return seen

    def discount(self, seen: SeenRequest, cached: dict[str, float]) -> Tokens:
        read, written = use_cache(seen.body, _read_prompt(seen.body, SeenRequest()), cached)
        return replace(seen.billed, cache_read=read, cache_write=written)

    def translate(self, move: Move) -> Move:
        """This vendor blocks with a refusal under a 200, and not with an error."""
        if isinstance(move.ending, Error) and move.ending.status == "blocked":
            return Move(replace(move.say or Say(), stop=Stop.REFUSAL))
        return move

    def whole(self, say: Say, seen: SeenRequest) -> Json:
        content = [block for block, _ in _blocks(say, seen)]
        return {**_opening(seen), "content": content, **_ending(say, seen), **_usage(say, seen, seen.billed.output)}

    def stream(self, say: Say, seen: SeenRequest) -> tuple[list[Event], list[Event]]:
        opening = {**_opening(seen), **_usage(say, seen, min(1, seen.billed.output))}
        events: list[Event] = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, (block, text) in enumerate(_blocks(say, seen)):
            start, deltas = _split(block, text)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        last = {"type": "message_delta", "delta": _ending(say, seen), **_usage(say, seen, seen.billed.output)}
        return events, [last, {"type": "message_stop"}]

    def error(self, error: Error) -> tuple[int, Json]:
        known = NAMED_ERRORS[error.status] if isinstance(error.status, str) else (error.status, "Scripted error", None)
        status, message, code = known
        return status, _error_body(status, error.message or message, code)

    def reject(self, rejection: Rejection) -> Json:
        return _error_body(rejection.status, rejection.message, None)


def _read_prompt(body: Json, seen: SeenRequest) -> list[Piece]:
    """Add the prompt to `seen`, and return its pieces."""
    prompt = []
    for tool in body.get("tools", ()):
        if tool.get("defer_loading"):
            seen.deferred.append(tool["name"])
        else:
            seen.add_tool(tool.get("name", ""), tool.get("description"), tool.get("input_schema"))
            prompt.append(Piece("tools", tool, seen.input_tokens))
    seen.add_schema(body.get("output_config", {}).get("format", {}).get("schema"))
    system: Json = {"role": "system", "content": body.get("system")}
    for message in (system, *body["messages"]):
        for block in blocks_of(message["content"]):
            _see_block(seen, message["role"], block)
            prompt.append(Piece(message["role"], block, seen.input_tokens))
    return prompt


def _see_block(seen: SeenRequest, role: str, block: Json) -> None:
    if block["type"] == "text":
        seen.add_text(role, block["text"])
    elif block["type"] == "tool_use":
        seen.add_call(ToolCall(block["name"], json.dumps(block["input"], ensure_ascii=False), block["id"]))
    elif block["type"] == "tool_result":
        seen.add_result(text_of(block.get("content")))
        for part in (part for part in blocks_of(block.get("content")) if "source" in part):
            _see_block(seen, role, part)
    elif block["type"] in ("image", "document") and block["source"]["type"] == "base64":
        seen.add_file(block["source"]["media_type"], block["source"]["data"])
    elif SERVER_BLOCK.fullmatch(block["type"]):
        seen.input_tokens += count_tokens(json.dumps(block.get("content") or block.get("input")))


def _opening(seen: SeenRequest) -> Json:
    names = {"id": f"msg_{len(seen.body['messages'])}", "model": seen.body["model"]}
    return {**names, "type": "message", "role": "assistant", "content": [], "stop_reason": None, "stop_sequence": None}


def _ending(say: Say, seen: SeenRequest) -> Json:
    reason = "tool_use" if say.calls and say.stop is Stop.END else STOP_REASONS[say.stop]
    details = {"type": "refusal", "category": "general_harms"} if say.stop is Stop.REFUSAL else None
    return {"stop_reason": reason, "stop_sequence": None, "stop_details": details, **container(say, seen.body)}


def _usage(say: Say, seen: SeenRequest, output: int) -> Json:
    bill = seen.billed
    usage = {
        "input_tokens": bill.input - bill.cache_read - bill.cache_write,
        "cache_read_input_tokens": bill.cache_read,
        "cache_creation_input_tokens": bill.cache_write,
        "output_tokens": output,
        "server_tool_use": {"web_search_requests": bill.searches, "web_fetch_requests": 0},
    }
    return {"usage": usage} if say.usage else {}


def _blocks(say: Say, seen: SeenRequest) -> Iterator[tuple[Json, str]]:
    """Each block of the reply, with the text that its deltas carry."""
    first, last = server_blocks(say, seen.body)
    yield from ((block, json.dumps(block.get("input"))) for block in first)
    if say.thinking:
        so_far = [*seen.body["messages"], {"role": "assistant", "content": first}]
        signature = sign_next(seen.body | {"messages": so_far}, say.thinking)
        yield {"type": "thinking", "thinking": say.thinking, "signature": signature}, say.thinking
    if say.text:
        yield {"type": "text", "text": say.text}, say.text
    for number, call in enumerate(say.calls, len(seen.calls) + 1):
        names = {"id": f"toolu_{number}" if call.id is None else call.id, "name": call.name}
        yield {"type": "tool_use", **names, "input": _input(call.arguments, say.stop)}, call.arguments
    yield from ((block, json.dumps(block.get("input"))) for block in last)


def _input(arguments: str, stop: Stop) -> Any:
    """A plain reply can't hold broken JSON: a cut call gets an empty object, and any other its text."""
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments if stop is Stop.END else {}


def _split(block: Json, text: str) -> tuple[Json, list[Json]]:
    """A block as it opens in a stream, and the deltas that complete it."""
    match block["type"]:
        case "text":
            return {**block, "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(text)]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(text)]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
        case "tool_use" | "server_tool_use":
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", *pieces(text))]
            return {**block, "input": {}}, deltas
    return block, []


def _error_body(status: int, message: str, code: str | None) -> Json:
    kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}, "request_id": "req_fake"}
