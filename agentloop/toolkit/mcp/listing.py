"""A server's list of tools, read so that a faulty entry spoils only itself."""

from dataclasses import dataclass, replace
from typing import Any

from mcp import Client
from mcp.types import ListToolsResult

from agentloop.core.model import Schema

MOST_PAGES = 1000


@dataclass(frozen=True, slots=True)
class Listed:
    name: str
    description: str
    schema: Schema
    claims_to_read: bool
    fault: str = ""  # why it can't be called, whatever its schema


class Listing:
    """Middleware for the SDK, which would refuse a whole page for one entry, and drop others without a word."""

    def __init__(self) -> None:
        self._seen: list[Listed] = []

    async def __call__(self, message: Any, call_next: Any) -> Any:
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        page = [_read(entry) for entry in result.get("tools", ())]
        self._seen += page
        # The SDK still needs the properties, as some are mirrored in HTTP headers.
        return result | {"tools": [{"name": each.name, "inputSchema": _outline(each.schema)} for each in page]}

    async def fetch(self, client: Client) -> dict[str, Listed]:
        accepted: set[str] = set()
        pages: dict[str | None, ListToolsResult] = {}
        cursor = None
        while len(pages) < MOST_PAGES:
            if cursor in pages:
                raise ValueError("Its list of tools never ends: it gave the same cursor twice")
            page = pages[cursor] = await client.list_tools(cursor=cursor)
            first = pages[None]
            accepted.update(each.name for each in page.tools)
            # An empty cursor is a cursor, unless the server itself takes it for none and starts again.
            has_restarted = cursor == "" and (page.tools, page.next_cursor) == (first.tools, first.next_cursor)
            if (cursor := page.next_cursor) is None or has_restarted:
                return self._by_name(accepted)
        raise ValueError(f"Its list of tools had not ended after {MOST_PAGES} pages")

    def _by_name(self, accepted: set[str]) -> dict[str, Listed]:
        tools: dict[str, Listed] = {}
        for each in sorted(self._seen, key=lambda each: each.name):
            if each.name not in accepted:
                each = replace(each, fault="Its schema has an invalid x-mcp-header.")
            if tools.setdefault(each.name, each) != each:
                tools[each.name] = replace(each, fault="It is listed twice, in different ways.")
        return tools


def _read(entry: Any) -> Listed:
    entry = _object(entry)
    name, schema = entry.get("name"), entry.get("inputSchema") or {}
    fault = ""
    if not isinstance(name, str) or not isinstance(schema, dict):
        fault = "Its name or its schema is malformed."
    elif _object(entry.get("execution")).get("taskSupport") == "required":
        fault = "It runs only as an MCP task, which is not supported."
    claims_to_read = _object(entry.get("annotations")).get("readOnlyHint") is True
    description = str(entry.get("description") or entry.get("title") or "")
    return Listed(str(name), description, {"type": "object"} | _object(schema), claims_to_read, fault)


def _outline(schema: Schema) -> Schema:
    properties = _object(schema.get("properties"))
    return {"type": "object", "properties": {name: _object(each) for name, each in properties.items()}}


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
