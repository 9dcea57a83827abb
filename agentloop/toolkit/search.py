"""Deferred tools, for a model whose vendor has no tool search: one tool to find them, and one to call them.

The two never change, so finding a tool leaves the cached prefix as it is.
"""

import re
import sqlite3
import threading
from collections.abc import Sequence
from typing import Any

from agentloop.core.turns import CALL_FOUND_TOOL
from agentloop.toolkit.context import Context, ToolError
from agentloop.toolkit.policy import Policy
from agentloop.toolkit.tools import Tool, tool

FOUND = 5
_CALL_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
    "required": ["name", "arguments"],
}


def local_search(deferred: Sequence[Tool[..., Any]], policy: Policy) -> list[Tool[..., Any]]:
    return [_Catalogue(deferred, policy).search_tools, call_found_tool]


class _Catalogue:
    def __init__(self, deferred: Sequence[Tool[..., Any]], policy: Policy) -> None:
        self._deferred, self._policy = deferred, policy
        self._index: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    @tool(effect="read")
    def search_tools(self, ctx: Context, query: str) -> list[dict[str, Any]]:
        """Find more tools than those you were given. Use one that you find through call_found_tool.

        Args:
            query: A few words on what the tool should do.
        """
        terms = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", _spaced(query))[:50]) or '""'
        with self._lock:
            self._index = self._index or self._build()
            rows = self._index.execute("SELECT rowid FROM tools(?) ORDER BY bm25(tools, 5, 2, 1)", (terms,)).fetchall()
        specs = [self._deferred[row].spec for (row,) in rows]
        # Scripts without spaces have no words for the index to find.
        unspaced = [word for word in query.split() if not word.isascii()][:10]
        specs = specs or [
            each.spec for each in self._deferred if any(word in each.spec.description for word in unspaced)
        ]
        usable = [spec for spec in specs if self._policy.allows(spec.name, ctx.roles)]
        return [
            {"name": spec.name, "description": spec.description, "arguments": spec.schema} for spec in usable[:FOUND]
        ]

    def _build(self) -> sqlite3.Connection:
        index = sqlite3.connect(":memory:", check_same_thread=False)
        index.execute("CREATE VIRTUAL TABLE tools USING fts5(name, description, arguments, tokenize = porter)")
        rows = (
            (row, _spaced(each.name), each.spec.description, _spaced(" ".join(each.signature.names)))
            for row, each in enumerate(self._deferred)
        )
        index.executemany("INSERT INTO tools (rowid, name, description, arguments) VALUES (?, ?, ?, ?)", rows)
        return index


@tool(effect="read", name=CALL_FOUND_TOOL, schema=_CALL_SCHEMA)
async def call_found_tool(**_: Any) -> None:
    """Call a tool that search_tools has found, with arguments that fit its schema."""
    # The fold turns such a call into a call of the named tool, so this runs only if it names itself.
    raise ToolError("Name a tool that search_tools has found.")


def _spaced(words: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", words)
