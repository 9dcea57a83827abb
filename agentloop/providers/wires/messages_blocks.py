"""Anthropic's content blocks: those of a reply as they go back, and those that carry files."""

from collections.abc import Iterable, Iterator

from agentloop.core.model import ToolSpec
from agentloop.core.turns import Attachment, Result
from agentloop.providers.codec import Json, dumps, loads
from agentloop.providers.requests.history import Call, Replay

_THINKING = ("thinking", "redacted_thinking")


def reply_blocks(replay: Replay) -> list[Json]:
    calls, blocks = iter(replay.calls), []
    for block in _still_valid(replay):
        if block.get("type") == "tool_use":
            if call := next(calls, None):
                blocks.append(block | _use(call))
        elif block.get("type") != "text" or (block.get("text") or "").strip():
            blocks.append(block)
    blocks += map(_use, calls)
    while blocks and blocks[-1].get("type") in _THINKING:  # a message may not end in thinking
        blocks.pop()
    return blocks


def result_block(call_id: str, result: Result) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": result.content}
    if result.is_error:  # which may hold only text
        return block | {"is_error": True}
    if result.files:
        block["content"] = [text_block(result.content), *map(file_block, result.files)]
    return block


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def file_block(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    if file.media_type.startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": file.name} if file.name.strip() else {})


def server_bytes(blocks: list[Json], deferred: Iterable[ToolSpec]) -> int:
    """The size of what the vendor's own tools added. A tool that its search found counts in full."""
    if not (own := list(filter(_is_servers, blocks))):
        return 0
    searches = (block["content"] for block in own if isinstance(block.get("content"), dict))
    found = {each.get("tool_name") for search in searches for each in search.get("tool_references") or ()}
    loaded = [[tool.description, tool.schema] for tool in deferred if tool.name in found] if found else []
    return len(dumps(own + loaded))


def _still_valid(replay: Replay) -> Iterator[Json]:
    if replay.raw is None:
        yield text_block(replay.text)
        return
    if not (replay.stale or replay.interrupted):
        yield from replay.raw
        return
    answered = {block.get("tool_use_id") for block in replay.raw}
    for block in replay.raw:
        if replay.stale:
            # The vendor's own calls go with the thinking: they may name a tool, a container or a call that is gone.
            if block.get("type") not in _THINKING and not _is_servers(block):
                yield {key: value for key, value in block.items() if key != "citations"}
        elif not _is_servers(block) or block.get("id", block.get("tool_use_id")) in answered:
            yield block  # an open call of the vendor's own may be followed only by the rest of its turn


def _is_servers(block: Json) -> bool:
    return str(block.get("type")).endswith(("_tool_use", "_tool_result"))


def _use(call: Call) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": loads(call.arguments)}
