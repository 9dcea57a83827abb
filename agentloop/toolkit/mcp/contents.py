"""From a server's result to the value that a tool returns."""

import base64
from typing import Any

from mcp.types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)
from pydantic_core import to_json

from agentloop.core.text import json_or_text
from agentloop.toolkit.files import File


def value_of(result: CallToolResult) -> Any:
    """One part as it is, and several as a list."""
    parts = [_part(block) for block in result.content]
    if (structured := result.structured_content) is not None:
        # Servers repeat it as text for older clients. Keeping both would double its cost.
        known = {to_json(each) for each in _forms(structured)}
        parts = [structured, *(part for part in parts if not _repeats(part, known))]
    return parts[0] if len(parts) == 1 else parts or None


def words_of(result: CallToolResult) -> str:
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    return "\n".join(texts) or to_json(result.structured_content or {}).decode()


def _forms(structured: Any) -> list[Any]:
    """Itself, what it wraps if it has one key, and each member of a list."""
    inner = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    return [structured, inner, *(inner if isinstance(inner, list) else ())]


def _repeats(part: Any, known: set[bytes]) -> bool:
    return isinstance(part, str) and not known.isdisjoint([to_json(part), to_json(json_or_text(part))])


def _part(block: ContentBlock) -> Any:
    match block:
        case TextContent():
            return block.text
        case ResourceLink():  # never followed
            return block.model_dump(include={"uri", "name", "description", "mime_type"}, exclude_none=True)
        case EmbeddedResource(resource=resource):
            if isinstance(resource, TextResourceContents):
                return {"uri": resource.uri, "text": resource.text}
            return _file(resource.blob, resource.mime_type, resource.uri)
    return _file(block.data, block.mime_type)


def _file(encoded: str, kind: str | None, name: str = "") -> Any:
    try:
        return File(base64.b64decode(encoded), name)
    except ValueError:
        return f"[{name or 'A file'} ({kind or 'of unknown type'}) can't be shown]"
