"""The store that conversations are replayed from. It is only read: its tables stay at whatever version they have."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from agentloop.agent import Agent
from agentloop.core.codec import decode
from agentloop.core.errors import ConversationNotFound
from agentloop.core.inputs import MAX_PAGE, identifier
from agentloop.core.journal import Entry
from agentloop.stores import MemoryStore, Store, backlog, postings, versions
from agentloop.stores.base import Key, T
from agentloop.stores.dialects import Transaction
from agentloop.stores.sql import SQLStore
from agentloop.stores.tables import MIGRATIONS, refuse_newer

_HAS_VERSIONS = 3  # the first version of the tables that does
_JOURNALS = "SELECT id, journal, length FROM agentloop_conversations WHERE agent = ? AND updated >= ?"


class _Ledger(MemoryStore):
    """A database's ledger as it stands, where the store itself would first bring that up to date."""

    def __init__(self, store: SQLStore) -> None:
        super().__init__()
        self.store = store

    async def ledger(self, agent: str, work: Callable[[Transaction], T], *, writes: bool = False) -> T:
        store = self.store
        return await asyncio.to_thread(store.transact, lambda execute: work(store.dialect(execute)), writes=False)


class Source:
    def __init__(self, agent: Agent[Any, Any]) -> None:
        self._agent, self._name, store = agent, agent.name, agent.setup.store
        self._database = _Ledger(store.reader()) if isinstance(store, SQLStore) else None
        self._store: Store = self._database.store if self._database else store

    async def find(self, limit: int | None, **filters: Any) -> list[str]:
        """Latest first. Where the ledger is behind, one is made in memory, from as many journals as it takes."""
        name, database = self._name, self._database
        if not database or await database.ledger(name, self._is_whole):
            return await self._listed(database or self._store, limit, filters)
        found = await self._listed(index := MemoryStore(), limit, filters)  # which checks the filters
        since = filters["since"].timestamp() if filters["since"] else 0.0
        rows = await database.ledger(name, lambda sql: sql(f"{_JOURNALS} ORDER BY updated DESC", name, since))
        for start in range(0, len(rows), backlog.BATCH):
            journals = [backlog.Journal(*row) for row in rows[start : start + backlog.BATCH]]
            stored = await database.ledger(name, partial(backlog.read, journals=journals))
            posts = [post for each in stored.items() if (post := backlog.fold(name, *each))]
            await index.ledger(name, partial(postings.replace, posts=posts), writes=True)
            if limit and len(found := await self._listed(index, limit, filters)) == limit:
                return found
        return await self._listed(index, limit, filters)

    async def check(self, conversations: list[str]) -> None:
        """Before anything is spent."""
        known = await self._store.marks(self._name, [identifier("conversation", each) for each in conversations])
        if missing := [each for each in conversations if each not in known]:
            raise ConversationNotFound(f"The store has no conversation {missing[0]!r} of the agent {self._name!r}.")

    async def entries(self, conversation: str) -> list[Entry]:
        return decode((await self._store.read(Key(self._name, conversation))).commits)

    async def versions(self) -> list[versions.Version]:
        def read(sql: Transaction) -> list[versions.Version]:
            return versions.stored(sql, self._name) if _version(sql) >= _HAS_VERSIONS else []

        if isinstance(self._store, MemoryStore):
            return versions.in_memory(self._store, self._name)
        return await (self._database or self._store).ledger(self._name, read)

    async def aclose(self) -> None:
        if self._store is not self._agent.setup.store:
            await self._store.aclose()

    def _is_whole(self, sql: Transaction) -> bool:
        return _version(sql) == len(MIGRATIONS) and not backlog.exists(sql, self._name)

    async def _listed(self, ledger: Store, limit: int | None, filters: dict[str, Any]) -> list[str]:
        agent, found, after = self._agent.derive(store=ledger, workers=None), list[str](), None
        while size := MAX_PAGE if limit is None else min(limit - len(found), MAX_PAGE):
            page = await agent.conversations(limit=size, after=after, **filters)
            found += [each.conversation for each in page]
            if len(page) < size:
                break
            after = page[-1].cursor
        return found


def _version(sql: Transaction) -> int:
    found = int(sql("SELECT MAX(version) FROM agentloop_format")[0][0])
    refuse_newer("This store's tables are at version", found, len(MIGRATIONS))
    return found
