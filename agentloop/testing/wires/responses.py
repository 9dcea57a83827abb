"""OpenAI Responses, from the vendor's side."""

from collections.abc import Iterator

from agentloop.core.turns import Stop, ToolCall
from agentloop.testing.double import pieces
from agentloop.testing.seen import SeenRequest, count_tokens
from agentloop.testing.steps import Error, Say
from agentloop.testing.wires import responses_rules
from agentloop.testing.wires.base import Event, Json, Rejection, text_of
from agentloop.testing.wires.openai import OpenAIWire, choice_of
from agentloop.testing.wires.responses_rules import AFTER_REASONING, encrypt, items_of, parts_of

INCOMPLETE = {Stop.LENGTH: "max_output_tokens", Stop.CONTEXT: "max_output_tokens"}


class Responses(OpenAIWire):
    path = "/v1/responses"
    count_path = "/v1/responses/input_tokens"
    default_model = "gpt-6.3-astra"

    def check(self, body: Json, *, counting: bool = False) -> Iterator[Rejection]:
        return responses_rules.check(body, counting=counting)

    def see(self, body: Json) -> SeenRequest:
        seen = SeenRequest(
            choice=choice_of(body.get("tool_choice", "auto")),
            parallel=body.get("parallel_tool_calls") is not False,
            max_tokens=body.get("max_output_tokens"),
        )
        seen.add_text("system", body.get("instructions") or "")
        seen.add_schema(body.get("text", {}).get("format", {}).get("schema"))
        for tool in body.get("tools", ()):
            name = tool.get("name", tool["type"])
            if tool.get("defer_loading"):  # the model is shown all of it but its schema
                seen.deferred.append(name)
                seen.input_tokens += count_tokens(name, tool.get("description") or "")
            else:
                seen.add_tool(name, tool.get("description"), tool.get("parameters"))
        for item in items_of(body):
            for part in parts_of(item):
                seen.add_data_url(part.get("image_url") or part.get("file_data"))
            if item["type"] == "message":
                seen.add_text(item["role"], text_of(item["content"]))
            elif item["type"] == "function_call":
                seen.add_call(ToolCall(item["name"], item["arguments"], item["call_id"]))
            elif item["type"] == "function_call_output":
                seen.add_result(text_of(item["output"]))
        return seen

    def count(self, seen: SeenRequest) -> Json:
        return {"object": "response.input_tokens", **super().count(seen)}

    def whole(self, say: Say, seen: SeenRequest) -> Json:
        response = {**_opening(seen), "status": "completed", "output": _output(say, seen), "usage": _usage(say, seen)}
        if say.stop in (Stop.END, Stop.REFUSAL):
            return response
        reason = INCOMPLETE.get(say.stop, "unheard_of")
        return {**response, "status": "incomplete", "incomplete_details": {"reason": reason}}

    def stream(self, say: Say, seen: SeenRequest) -> tuple[list[Event], list[Event]]:
        response = self.whole(say, seen)
        opening = _opening(seen)
        events: list[Json] = [{"type": f"response.{name}", "response": opening} for name in ("created", "in_progress")]
        for index, item in enumerate(response["output"]):
            events += [{**event, "output_index": index} for event in _item_events(item)]
        events.append({"type": f"response.{response['status']}", "response": response})
        numbered: list[Event] = [{**event, "sequence_number": number} for number, event in enumerate(events)]
        return numbered[:-1], numbered[-1:]

    def error_in_200(self, error: Error, say: Say, seen: SeenRequest) -> Json:
        status, body = self.error(error)
        code = "server_error" if status >= 500 else body["error"]["code"] or "invalid_prompt"
        failed = {**_opening(seen), "status": "failed", "error": {"code": code, "message": body["error"]["message"]}}
        if not seen.streamed:
            return failed
        return {"type": "response.failed", "response": failed, "sequence_number": len(self.stream(say, seen)[0])}


def _opening(seen: SeenRequest) -> Json:
    return {
        "id": f"resp_{len(items_of(seen.body))}",
        "object": "response",
        "created_at": 0,
        "model": seen.body["model"],
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": seen.parallel,
        "tool_choice": seen.body.get("tool_choice", "auto"),
        "tools": seen.body.get("tools", []),
        "usage": None,
    }


def _usage(say: Say, seen: SeenRequest) -> Json | None:
    usage = {
        "input_tokens": seen.billed.input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": seen.billed.output,
        "output_tokens_details": {"reasoning_tokens": min(count_tokens(say.thinking), seen.billed.output)},
        "total_tokens": seen.billed.input + seen.billed.output,
    }
    return usage if say.usage else None


def _output(say: Say, seen: SeenRequest) -> list[Json]:
    turn = f"{len(seen.texts)}x{len(seen.said)}x{len(seen.calls)}"  # no two replies in one history share it
    items = list(_server_items(say, seen, turn))
    if say.text or say.stop is Stop.REFUSAL:
        refusal = {"type": "refusal", "refusal": say.text or "I can't help with that."}
        part = refusal if say.stop is Stop.REFUSAL else {"type": "output_text", "text": say.text, "annotations": []}
        items.append({"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": [part]})
    for number, call in enumerate(say.calls, len(seen.calls) + 1):
        ids = {"id": f"fc_{number}", "call_id": f"call_{number}" if call.id is None else call.id}
        items.append({"type": "function_call", **ids, "name": call.name, "arguments": call.arguments})
        if call.name in seen.deferred:
            items[-1]["namespace"] = call.name
    for item in items:
        item["status"] = "incomplete" if item is items[-1] and say.stop in INCOMPLETE else "completed"
    if not say.thinking:
        return items
    if items:
        items[0]["id"] += AFTER_REASONING
    blob = encrypt(f"rs_{turn}", items[0]["id"] if items else "")
    summary = [{"type": "summary_text", "text": say.thinking}]
    return [{"type": "reasoning", "id": f"rs_{turn}", "summary": summary, "encrypted_content": blob}, *items]


def _server_items(say: Say, seen: SeenRequest, turn: str) -> Iterator[Json]:
    for number in range(say.searches):
        yield {"type": "web_search_call", "id": f"ws_{turn}x{number}", "action": {"type": "search", "query": "more"}}
    if say.finds:
        found = [tool for tool in seen.body["tools"] if tool.get("name") in say.finds]
        shared = {"call_id": None, "execution": "server", "created_by": "server"}
        yield {"type": "tool_search_call", "id": f"tsc_{turn}", "arguments": {"paths": say.finds}, **shared}
        yield {"type": "tool_search_output", "id": f"tso_{turn}", "tools": found, **shared}


def _item_events(item: Json) -> Iterator[Json]:
    if item["type"] == "reasoning":
        # What opens a reasoning item holds only some of its encrypted content.
        empty: Json = {"summary": [], "encrypted_content": item["encrypted_content"][:4]}
        inner = _part_events("reasoning_summary_part", "reasoning_summary_text", item["summary"][0], summary_index=0)
    elif item["type"] == "message":
        empty = {"content": [], "status": "in_progress"}
        part = item["content"][0]
        inner = _part_events("content_part", part["type"], part, content_index=0)
    elif item["type"] != "function_call":
        empty, inner = {"status": "in_progress"}, iter(())
    else:
        empty = {"arguments": "", "status": "in_progress"}
        inner = _text_events("function_call_arguments", "arguments", item["arguments"])
    yield {"type": "response.output_item.added", "item": {**item, **empty}}
    yield from ({**event, "item_id": item["id"]} for event in inner)
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part_name: str, text_name: str, part: Json, **position: int) -> Iterator[Json]:
    key = "refusal" if "refusal" in part else "text"
    yield {"type": f"response.{part_name}.added", "part": {**part, key: ""}, **position}
    yield from ({**event, **position} for event in _text_events(text_name, key, part[key]))
    yield {"type": f"response.{part_name}.done", "part": part, **position}


def _text_events(name: str, key: str, text: str) -> Iterator[Json]:
    extra: Json = {"logprobs": []} if name == "output_text" else {}
    yield from ({"type": f"response.{name}.delta", "delta": piece, **extra} for piece in pieces(text))
    yield {"type": f"response.{name}.done", key: text, **extra}
