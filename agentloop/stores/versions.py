"""The instructions and tools that a request's digest stands for, stored once for each version of an agent."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from agentloop.core.model import Prefix
from agentloop.core.rules import Rules, ToolTraits
from agentloop.stores.base import Store
from agentloop.stores.dialects import Transaction
from agentloop.stores.memory import MemoryStore


class Version(NamedTuple):
    digest: str  # the `prefix` of each `asked` entry that it served
    since: datetime  # its first request
    definition: dict[str, Any]  # "agent", "instructions", "tools" by name, and "output"
    models: tuple[str, ...] = ()  # that one conversation asked under it


class _Seen(NamedTuple):
    since: float
    agent: str
    prefix: Prefix
    tools: Mapping[str, ToolTraits]


# By store, then by agent and digest. For a store in memory this is the record itself, which spares it a database.
_seen: WeakKeyDictionary[Store, dict[tuple[str, str], _Seen | None]] = WeakKeyDictionary()


async def keep(store: Store, name: str, rules: Rules, prefix: Prefix, now: float) -> None:
    """Before a request. Only the first call for a version, in each process, reaches the store."""
    known = _seen.setdefault(store, {})
    if (key := (name, rules.prefix)) in known:
        return
    if isinstance(store, MemoryStore):
        known[key] = _Seen(now, rules.agent, prefix, rules.tools)
        return
    row = *key, now, json.dumps(definition(rules.agent, prefix, rules.tools))
    insert = "INSERT INTO agentloop_versions VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    # No agent is named, so that a run does not wait for older journals to be entered in the ledger.
    await store.ledger("", lambda sql: sql(insert, *row), writes=True)
    known[key] = None


def definition(agent: str, prefix: Prefix, traits: Mapping[str, ToolTraits]) -> dict[str, Any]:
    tools = {
        spec.name: {
            "effect": "write" if traits[spec.name].is_write else "read",
            "description": spec.description,
            "schema": spec.schema,
            "examples": spec.examples,
            "deferred": number >= len(prefix.tools),
        }
        for number, spec in enumerate((*prefix.tools, *prefix.deferred))
    }
    whole = {"agent": agent, "instructions": prefix.instructions, "tools": tools, "output": prefix.output}
    return dict(json.loads(to_json(whole)))


def stored(sql: Transaction, name: str) -> list[Version]:
    rows = sql("SELECT digest, since, definition FROM agentloop_versions WHERE agent = ? ORDER BY since, digest", name)
    return [Version(digest, datetime.fromtimestamp(since, UTC), json.loads(text)) for digest, since, text in rows]


def in_memory(store: Store, name: str) -> list[Version]:
    return [
        Version(digest, datetime.fromtimestamp(seen.since, UTC), definition(seen.agent, seen.prefix, seen.tools))
        for (agent, digest), seen in list(_seen.get(store, {}).items())
        if agent == name and seen
    ]
