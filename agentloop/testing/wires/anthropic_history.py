"""What Anthropic demands of `messages`: well-formed blocks, paired calls, and untouched thinking."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from agentloop.testing.wires.base import Json, Rejection, check_file, check_keys, digest, repeats

EXTRA = "{}: Extra inputs are not permitted"
THINKING = ("thinking", "redacted_thinking")
BLOCK_KEYS = {  # required, then optional
    "text": (("type", "text"), ("cache_control", "citations")),
    "thinking": (("type", "thinking", "signature"), ()),
    "redacted_thinking": (("type", "data"), ()),
    "tool_use": (("type", "id", "name", "input"), ("cache_control", "caller", "toolset_name")),
    "tool_result": (("type", "tool_use_id"), ("cache_control", "content", "is_error", "status", "toolset_name")),
    "image": (("type", "source"), ("cache_control",)),
    "document": (("type", "source"), ("cache_control", "citations", "context", "title")),
}
SERVER_BLOCK = re.compile(r"\w+_tool_(use|result)")
BLOCK_TYPES = {
    "user": {"text", "tool_result", "image", "document", "search_result", "container_upload"},
    "assistant": {"text", "tool_use", *THINKING, "compaction", "fallback", "container_upload", "mcp_tool_listing"},
    "system": {"text", "tool_addition", "tool_removal"},
}
NO_THINKING = "first"


class Turn(NamedTuple):
    """Adjacent messages of one role, which the vendor reads as one."""

    path: str
    role: str
    blocks: list[Json]

    def of_type(self, kind: str) -> list[Json]:
        return [block for block in self.blocks if block["type"] == kind]


def blocks_of(content: str | list[Json] | None) -> list[Json]:
    if not content:
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def turns_of(body: Json) -> list[Turn]:
    turns = []
    for role, group in groupby(enumerate(body["messages"]), lambda pair: pair[1]["role"]):
        indexes, messages = zip(*group, strict=True)
        blocks = [block for message in messages for block in blocks_of(message["content"])]
        turns.append(Turn(f"messages.{indexes[0]}", role, blocks))
    return turns


def ends_in_server_block(turn: Turn) -> bool:
    return bool(turn.blocks and SERVER_BLOCK.fullmatch(turn.blocks[-1]["type"]))


def check_blocks(body: Json) -> Iterator[Rejection]:
    for number, block in enumerate(blocks_of(body.get("system"))):
        yield from _check_block(block, "system", f"system.{number}")
    if not body["messages"]:
        yield Rejection("empty_message", "messages: at least one message is required")
    for index, message in enumerate(body["messages"]):
        path, role = f"messages.{index}", message["role"]
        yield from check_keys(message, path, ("role", "content"), ("clear_at", "output_config"), EXTRA)
        if role not in BLOCK_TYPES:
            yield Rejection("role", f"{path}.role: Unexpected role {role!r}")
            continue
        if not message["content"] and (role != "assistant" or index < len(body["messages"]) - 1):
            fault = "all messages must have non-empty content except for the optional final assistant message"
            yield Rejection("empty_message", f"{path}: {fault}")
        for number, block in enumerate(blocks_of(message["content"])):
            yield from _check_block(block, role, f"{path}.content.{number}")


def _check_block(block: Json, role: str, path: str) -> Iterator[Rejection]:
    kind = block["type"]
    if kind not in BLOCK_TYPES[role] and not (role == "assistant" and SERVER_BLOCK.fullmatch(kind)):
        yield Rejection("block_type", f"{path}: `{kind}` blocks are not allowed in `{role}` messages")
    if kind in BLOCK_KEYS:
        yield from check_keys(block, path, *BLOCK_KEYS[kind], EXTRA)
    if kind == "text" and not block["text"].strip():
        fault = "contain non-whitespace text" if block["text"] else "be non-empty"
        yield Rejection("blank_text", f"{path}: text content blocks must {fault}")
    if kind == "text" and role == "user" and block.get("citations"):
        yield Rejection("unknown_key", EXTRA.format(f"{path}.citations"))
    if kind in ("image", "document") and (source := block["source"])["type"] == "base64":
        expected = "image/" if kind == "image" else "application/pdf"
        yield from check_file(source["media_type"], source["data"], expected, f"{path}.source")
    if kind == "tool_use":
        yield from _check_call(block, path)
    if kind == "tool_result":
        yield from _check_result(block, path)


def _check_call(block: Json, path: str) -> Iterator[Rejection]:
    if not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
        yield Rejection("call_id", f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
    if not block["name"]:
        yield Rejection("tool_name", f"{path}.tool_use.name: String should have at least 1 character")
    if not isinstance(block["input"], dict):
        yield Rejection("arguments", f"{path}.tool_use.input: Input should be a valid dictionary")


def _check_result(block: Json, path: str) -> Iterator[Rejection]:
    parts = blocks_of(block.get("content"))
    if "is_error" in block and "status" in block:
        yield Rejection("error_result", f"{path}: `is_error` and `status` cannot both be set")
    if block.get("is_error") and not parts:
        yield Rejection("error_result", f"{path}: content cannot be empty if `is_error` is true")
    if block.get("is_error") and any(part["type"] != "text" for part in parts):
        yield Rejection("error_result", f"{path}: all content must be type `text` if `is_error` is true")
    for number, part in enumerate(parts):
        if "cache_control" in part:
            yield Rejection("cache_control", f"{path}: cache_control may not be set inside `tool_result.content`")
        if part["type"] in ("text", "image", "document"):
            yield from _check_block(part, "user", f"{path}.content.{number}")


def check_pairing(turns: list[Turn]) -> Iterator[Rejection]:
    if repeats([block["id"] for turn in turns for block in turn.of_type("tool_use")]):
        yield Rejection("repeated_id", "messages: `tool_use` ids must be unique")
    running: set[str] = set()  # async calls, which may be answered again later
    edge = Turn("messages", "", [])
    for before, turn in pairwise([edge, *turns, edge]):
        asked = [block["id"] for block in before.of_type("tool_use")]
        results = turn.of_type("tool_result")
        answered = [block["tool_use_id"] for block in results]
        for stray in (id for id in answered if id not in asked and id not in running):
            fault = f"unexpected `tool_use_id` found in `tool_result` blocks: {stray}."
            yield Rejection("orphan_result", f"{turn.path}: {fault}")
        leading = [block.get("tool_use_id") for block in turn.blocks[: len(results)]]
        if missing := [id for id in asked if id not in leading]:
            fault = "`tool_use` ids were found without `tool_result` blocks immediately after:"
            yield Rejection("unanswered_call", f"{before.path}: {fault} {', '.join(missing)}.")
        running.update(block["tool_use_id"] for block in results if block.get("status") == "running")
        for twice in (id for id in repeats(answered) if id not in running):
            fault = f"each tool_use must have a single result. Found multiple `tool_result` blocks with id: {twice}"
            yield Rejection("repeated_result", f"{turn.path}: {fault}")


class Binding:
    """What a signature vouches for: the system prompt, the tools, every earlier block, and the thinking before."""

    def __init__(self, body: Json) -> None:
        tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
        self.prefix = digest(*map(uncached, [*blocks_of(body.get("system")), *tools]))
        self.previous = NO_THINKING

    def add(self, role: str, block: Json) -> None:
        if block["type"] == "thinking":
            self.previous = digest(block["signature"])
        elif block["type"] != "redacted_thinking":
            self.prefix = digest(self.prefix, role, uncached(block))

    def sign(self, thinking: str) -> str:
        claims = [digest(thinking), self.prefix, self.previous]
        return ".".join([*claims, digest(*claims)])


def sign_next(body: Json, thinking: str) -> str:
    """The signature of the thinking that opens the reply to `body`."""
    binding = Binding(body)
    for turn in turns_of(body):
        for block in turn.blocks:
            binding.add(turn.role, block)
    return binding.sign(thinking)


def check_thinking(body: Json, turns: list[Turn], *, bound: bool) -> Iterator[Rejection]:
    binding = Binding(body)
    for turn in turns:
        if turn.blocks and turn.blocks[-1]["type"] in THINKING:
            fault = "The final block in an assistant message cannot be `thinking`."
            yield Rejection("trailing_thinking", f"{turn.path}: {fault}")
        for number, block in enumerate(turn.blocks):
            if block["type"] == "thinking":
                yield from _check_signature(block, binding if bound else None, f"{turn.path}.content.{number}")
            binding.add(turn.role, block)


def _check_signature(block: Json, binding: Binding | None, path: str) -> Iterator[Rejection]:
    invalid = f"{path}: Invalid `signature` in `thinking` block"
    *claims, seal = block["signature"].split(".")
    if seal != digest(*claims):
        yield Rejection("signature", invalid)
        return
    thinking, prefix, previous = claims
    if thinking != digest(block["thinking"]):
        fault = "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."
        yield Rejection("edited_thinking", f"{path}: {fault}")
    # The oldest thinking may be left out, so a block with none before it can have had any.
    if binding and (prefix != binding.prefix or binding.previous not in (NO_THINKING, previous)):
        yield Rejection("edited_prefix", f"{invalid}. The block is bound to a different conversation.")


def uncached(value: Json) -> Json:
    return {key: item for key, item in value.items() if key != "cache_control"}
