"""Journals that last as long as the process."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentloop.core.ledger import Meter, Posting, Total
from agentloop.core.views import Attention
from agentloop.stores.base import Key, Lease, LeaseLost, Mark, Place, Signal, Stored


@dataclass(slots=True)
class _Journal:
    id: str
    commits: list[bytes] = field(default_factory=list)
    holder: Lease | None = None
    attention: Attention = field(default=Attention(None, False, None))
    updated: float = 0.0

    @property
    def held(self) -> bool:
        """A worker can't die without the store, unless its event loop is closed under it."""
        return self.holder is not None and not self.holder.loop.is_closed()


class MemoryStore:
    def __init__(self) -> None:
        self._journals: dict[Key, _Journal] = {}
        self._lock = threading.Lock()

    async def read(self, key: Key, start: int = 0) -> Stored:
        with self._lock:
            journal = self._journals.get(key)
            return Stored(journal.commits[start:], journal.held, journal.id) if journal else Stored([], False)

    async def marks(self, agent: str, conversations: list[str]) -> dict[str, Mark]:
        found = {conversation: self._journals.get(Key(agent, conversation)) for conversation in conversations}
        return {name: Mark(each.id, len(each.commits), each.held) for name, each in found.items() if each}

    async def acquire(self, lease: Lease) -> list[bytes] | None:
        with self._lock:
            journal = self._journals.setdefault(lease.key, _Journal(lease.token))
            if journal.held:
                return None
            known = lease.length if lease.journal == journal.id else 0
            journal.holder, lease.journal, lease.length = lease, journal.id, len(journal.commits)
            return journal.commits[known:]

    async def append(
        self, lease: Lease, commit: bytes, attention: Attention, *, durable: bool, release: bool, posting: Posting
    ) -> None:
        with self._lock:
            journal = self._held(lease)
            journal.commits.append(commit)
            journal.attention, journal.updated = attention, time.time()
            journal.holder = None if release else lease
            lease.length += 1

    async def release(self, lease: Lease) -> None:
        with self._lock:
            journal = self._journals.get(lease.key)
            if journal and journal.holder is lease:
                journal.holder = None
                if not journal.commits:
                    del self._journals[lease.key]

    async def has_receipt(self, agent: str, receipt: str) -> bool:
        return False

    async def totals(self, agent: str, owner: str | None, meters: Sequence[Meter]) -> list[Total]:
        raise NotImplementedError

    async def erase(self, lease: Lease, receipts: Sequence[str]) -> None:
        with self._lock:
            self._held(lease)
            del self._journals[lease.key]

    async def cancel(self, key: Key) -> None:
        if (journal := self._journals.get(key)) and (holder := journal.holder):
            holder.signal(Signal.CANCELLED)

    async def waiting(self, agent: str, after: Place, limit: int) -> list[Place]:
        places = sorted(
            Place(since, conversation)
            for conversation, journal in self._of(agent)
            if (since := journal.attention.since) is not None and not (journal.attention.working and journal.held)
        )
        return [place for place in places if place > after][:limit]

    async def due(self, agent: str, now: float) -> list[str]:
        return [
            conversation
            for conversation, journal in self._of(agent)
            if (due := journal.attention.due) is not None and due <= now and not journal.held
        ]

    async def idle(self, agent: str, before: float) -> list[str]:
        return [
            conversation
            for conversation, journal in self._of(agent)
            if journal.attention.since is None and journal.attention.due is None and journal.updated < before
        ]

    async def aclose(self) -> None:
        """There is nothing to close."""

    def _held(self, lease: Lease) -> _Journal:
        journal = self._journals.get(lease.key)
        if journal is None or journal.holder is not lease:
            raise LeaseLost(lease.key)
        return journal

    def _of(self, agent: str) -> list[tuple[str, _Journal]]:
        with self._lock:
            return [(key.conversation, journal) for key, journal in self._journals.items() if key.agent == agent]
