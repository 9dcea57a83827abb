"""What OpenAI demands of a Responses request."""

from collections.abc import Iterator
from itertools import pairwise

from agentloop.testing.wires import openai
from agentloop.testing.wires.base import Json, Rejection, check_keys, digest, repeats, text_of
from agentloop.testing.wires.openai import UNKNOWN

COUNT_KEYS = {
    *("access_programs", "conversation", "input", "instructions", "parallel_tool_calls", "previous_response_id"),
    *("reasoning", "text", "tool_choice", "tools", "truncation"),
}
CREATE_KEYS = COUNT_KEYS | {
    *("background", "background_options", "context_management", "image", "include", "max_output_tokens"),
    *("max_tool_calls", "metadata", "moderation", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "storage_routing", "store", "stream", "stream_options", "temperature"),
    *("top_logprobs", "top_p", "user"),
}
TOOL_KEYS = ("description", "parameters", "strict", "async", "allowed_callers", "defer_loading", "output_schema")
ITEM_KEYS = {  # required, then optional
    "message": (("role", "content"), ("type", "id", "status", "phase")),
    "reasoning": (("type", "id", "summary"), ("content", "encrypted_content", "status")),
    "function_call": (("type", "call_id", "name", "arguments"), ("id", "status", "namespace", "caller", "async")),
    "function_call_output": (("type", "call_id", "output"), ("id", "status", "name", "namespace", "caller")),
}
ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
AFTER_REASONING = "_reasoned"  # ends the id of an item that came right after a reasoning item


def items_of(body: Json) -> list[Json]:
    items = body.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    return [{"type": "message", **item} for item in items]


def parts_of(item: Json) -> list[Json]:
    parts = item.get({"message": "content", "function_call_output": "output"}.get(item["type"], ""))
    return parts if isinstance(parts, list) else []


def encrypt(id: str, following: str) -> str:
    """The `encrypted_content` of a reasoning item, which remembers the id of the item after it."""
    return f"{following}.{digest(id, following)}"


def check(body: Json, *, counting: bool) -> Iterator[Rejection]:
    yield from check_keys(body, "", ("model",), COUNT_KEYS if counting else CREATE_KEYS, UNKNOWN)
    yield from openai.check_sampling(body, (body.get("reasoning") or {}).get("effort"))
    yield from openai.check_cap(body, "max_output_tokens", 16)
    if body.get("prompt_cache_key"):
        yield from openai.check_length("cache_key", body["prompt_cache_key"], 64, "prompt_cache_key")
    items = items_of(body)
    yield from _check_tools(body)
    yield from _check_format(body.get("text", {}).get("format", {}), items)
    for index, item in enumerate(items):
        yield from _check_item(item, f"input[{index}]")
    if earlier := body.get("previous_response_id") or body.get("conversation"):
        yield Rejection("stored_state", f"{earlier!r} was not found: the fake vendor stores nothing.", 404)
        return
    if not items:
        yield Rejection("empty_message", "One of 'input' or 'previous_response_id' must be provided.", param="input")
    yield from _check_pairing(items)
    yield from _check_namespaces(body, items)
    yield from _check_reasoning(items, stored=body.get("store") is not False)


def _check_tools(body: Json) -> Iterator[Rejection]:
    tools = body.get("tools", [])
    for index, tool in enumerate(tools):
        if tool["type"] == "function":
            yield from check_keys(tool, f"tools[{index}]", ("type", "name"), TOOL_KEYS, UNKNOWN)
            yield from openai.check_named_schema(tool, "parameters", f"tools[{index}]")
    names = [tool.get("name", tool["type"]) for tool in tools]
    if any(tool.get("defer_loading") for tool in tools) and "tool_search" not in names:
        yield Rejection("deferred_tools", "Deferred tools require tools.tool_search.", param="tools")
    if "tool_search" in names and 0 < openai.gpt_version(body["model"]) < 5.4:
        yield Rejection("deferred_tools", f"Tool 'tool_search' is not supported with {body['model']}.", param="tools")
    yield from openai.check_choice(openai.choice_of(body.get("tool_choice", "auto")), names)


def _check_format(format: Json, items: list[Json]) -> Iterator[Rejection]:
    if format.get("type") == "json_schema":
        yield from check_keys(format, "text.format", ("type", "name", "schema"), ("strict", "description"), UNKNOWN)
        yield from openai.check_named_schema(format, "schema", "text.format")
    yield from openai.check_json_mode(format, [text_of(item["content"]) for item in items if "content" in item])


def _check_item(item: Json, path: str) -> Iterator[Rejection]:
    kind = item["type"]
    if kind in ITEM_KEYS:
        yield from check_keys(item, path, *ITEM_KEYS[kind], UNKNOWN)
    elif "created_by" in item:
        yield Rejection("unknown_key", UNKNOWN.format(f"{path}.created_by"), code="unknown_parameter")
    if kind in ID_PREFIXES and item.get("id") is not None:
        yield from openai.check_length("item_id", item["id"], 64, f"{path}.id")
        if not item["id"].startswith(ID_PREFIXES[kind]):
            yield Rejection("item_id", f"Invalid '{path}.id': Expected an ID that begins with {ID_PREFIXES[kind]!r}.")
    if kind in ("function_call", "function_call_output"):
        yield from openai.check_length("call_id", item["call_id"], 64, f"{path}.call_id")
    if kind == "function_call":
        yield from openai.check_name(item["name"], f"{path}.name")
        if not isinstance(item["arguments"], str):
            yield Rejection("arguments", f"Invalid type for '{path}.arguments': expected a string.")
    if kind == "function_call_output" and (output := text_of(item["output"])):
        yield from openai.check_length("result_size", output, 10_485_760, f"{path}.output")
    for part in parts_of(item):
        if part["type"] == "input_image":
            yield from openai.check_data_url(part.get("image_url"), "image/", f"{path}.image_url")
        elif part["type"] == "input_file":
            yield from openai.check_pdf(part, path)
    if kind == "message":
        yield from _check_message(item, path)


def _check_message(item: Json, path: str) -> Iterator[Rejection]:
    if item["role"] not in ("user", "assistant", "system", "developer"):
        yield Rejection("role", f"Invalid value: {item['role']!r}.", param=f"{path}.role")
    allowed = ("output_text", "refusal") if item["role"] == "assistant" else ("input_",)
    for part in () if isinstance(item["content"], str) else item["content"]:
        if not part["type"].startswith(allowed):
            yield Rejection("block_type", f"Invalid value: {part['type']!r}.", param=f"{path}.content")


def _check_pairing(items: list[Json]) -> Iterator[Rejection]:
    for id in repeats([item["id"] for item in items if item.get("id")]):
        yield Rejection("repeated_id", f"Duplicate item found with id {id}.", param="input")
    answered: dict[str, bool] = {}
    searches: set[str] = set()  # a function's output may answer one, but need not
    for item in items:
        id = item.get("call_id", "")
        if item["type"] == "function_call":
            if id in answered:
                yield Rejection("repeated_id", f"Duplicate function call found with call_id {id}.", param="input")
            answered[id] = False
        elif item["type"] == "tool_search_call":
            searches.add(id)
        elif item["type"] == "function_call_output" and id not in searches:
            if id not in answered:
                fault = f"No tool call found for function call output with call_id {id}."
                yield Rejection("orphan_result", fault, param="input")
            elif answered[id]:
                yield Rejection("repeated_result", f"Duplicate output found with call_id {id}.", param="input")
            answered[id] = True
    for id in (id for id, done in answered.items() if not done):
        yield Rejection("unanswered_call", f"No tool output found for function call {id}.", param="input")


def _check_namespaces(body: Json, items: list[Json]) -> Iterator[Rejection]:
    deferred = {tool["name"] for tool in body.get("tools", ()) if tool.get("defer_loading") and "name" in tool}
    for item in items:
        if item["type"] == "function_call" and item["name"] in deferred and not item.get("namespace"):
            yield Rejection("namespace", f"Missing namespace for function_call {item['name']!r}.", param="input")


def _check_reasoning(items: list[Json], *, stored: bool) -> Iterator[Rejection]:
    edge = {"type": ""}
    for item, after in pairwise([edge, *items, edge]):
        if item["type"] == "reasoning":
            yield from _check_reasoning_item(item, after, stored=stored)
        elif (after.get("id") or "").endswith(AFTER_REASONING):
            fault = (
                f"Item {after['id']!r} of type {after['type']!r} was provided without its required 'reasoning' item."
            )
            yield Rejection("missing_reasoning", fault, param="input")


def _check_reasoning_item(item: Json, after: Json, *, stored: bool) -> Iterator[Rejection]:
    id, blob = item["id"], item.get("encrypted_content") or ""
    following = blob.partition(".")[0]
    is_ours = blob == encrypt(id, following)
    if not blob and not stored:
        fault = f"Item with id {id!r} not found. Items are not persisted when `store` is set to false."
        yield Rejection("unstored_reasoning", fault, 404, param="input")
    if blob and not is_ours:
        fault = f"The encrypted content for item {id} could not be verified."
        yield Rejection("signature", fault, code="invalid_encrypted_content")
    if not after.get("id") or (is_ours and after["id"] != following):
        fault = f"Item {id!r} of type 'reasoning' was provided without its required following item."
        yield Rejection("trailing_thinking", fault, param="input")
