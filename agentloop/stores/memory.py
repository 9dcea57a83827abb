"""Journals that last as long as the process."""

import contextlib
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from agentloop.core.ledger import Meter, Posting, Total
from agentloop.core.views import Attention
from agentloop.stores import backlog, erasure, postings, tables, totals
from agentloop.stores.base import Key, Lease, LeaseLost, Mark, Place, Report, Signal, Stored, T
from agentloop.stores.dialects import Transaction, add_functions
from agentloop.stores.figures import Field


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
        # The ledger is a database in memory, which is made and brought up to date only when something needs it.
        self._database: sqlite3.Connection | None = None
        self._unposted: list[postings.Post] = []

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
            post = postings.Post.of(lease.key.agent, journal.id, len(journal.commits), posting, lease.heading)
            if post.claims:
                meters = [claim.meter for claim in post.claims]
                self._with_totals(post.agent, post.heading.owner, meters, lambda sql: postings.add(sql, post))
            elif not post.is_empty:
                self._unposted.append(post)
            lease.heading = post.heading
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

    async def erase(self, lease: Lease, receipts: Sequence[str], kept: frozenset[Field] = frozenset()) -> None:
        with self._lock:
            journal = self._held(lease)
            self._transact(lambda sql: erasure.erase(sql, *lease.key, journal.id, receipts, kept))
            del self._journals[lease.key]

    async def scrub(self) -> None:
        """There are no files."""

    async def has_receipt(self, agent: str, receipt: str) -> bool:
        with self._lock:
            return bool(self._database) and erasure.has_receipt(self._sql(), agent, receipt)

    async def totals(self, agent: str, owner: str | None, meters: Sequence[Meter]) -> list[Total]:
        read = partial(totals.read, agent=agent, owner=owner or "", meters=meters)
        with self._lock:
            return self._with_totals(agent, owner or "", meters, read) if meters else []

    async def ledger(self, agent: str, work: Callable[[Transaction], T], *, writes: bool = False) -> T:
        with self._lock:
            return self._transact(work)

    async def expire(self, agent: str, now: float) -> None:
        with self._lock:
            while self._database and not self._transact(lambda sql: erasure.expire(sql, agent, now)):
                pass

    async def fill_ledger(self, agent: str, report: Report | None = None, *, again: bool = False) -> None:
        with self._lock:
            posts = [
                backlog.fold(agent, backlog.Journal(key.conversation, journal.id, 0), journal.commits)
                for key, journal in self._journals.items()
                if again and key.agent == agent
            ]
            if posts:
                self._transact(lambda sql: postings.replace(sql, [post for post in posts if post]))
                self._transact(lambda sql: totals.drop(sql, agent))
        if report:
            await report(len(posts), len(posts))

    async def cancel(self, key: Key) -> None:
        if (journal := self._journals.get(key)) and (holder := journal.holder):
            holder.signal(Signal.CANCELLED)

    async def post(self, key: Key, letter: bytes) -> None:
        if (journal := self._journals.get(key)) and (holder := journal.holder) and journal.held:
            holder.receive(letter)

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

    def _sql(self) -> Transaction:
        if self._database is None:
            self._database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._database.close).atexit = False  # work at exit may still need it
            add_functions(self._database)
            tables.migrate(self._sql())
        execute = self._database.execute
        return Transaction(lambda statement, parameters: execute(statement, parameters).fetchall())

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        sql = self._sql()
        assert self._database
        with self._database:
            sql("BEGIN")
            for post in self._unposted:
                postings.add(sql, post)
        self._unposted.clear()
        with self._database:
            sql("BEGIN")
            return work(sql)

    def _with_totals(self, agent: str, owner: str, meters: Sequence[Meter], work: Callable[[Transaction], T]) -> T:
        with contextlib.suppress(totals.NotReady):
            return self._transact(work)
        self._transact(lambda sql: totals.make(sql, agent, owner, meters))
        return self._transact(work)

    def _held(self, lease: Lease) -> _Journal:
        journal = self._journals.get(lease.key)
        if journal is None or journal.holder is not lease:
            raise LeaseLost(lease.key)
        return journal

    def _of(self, agent: str) -> list[tuple[str, _Journal]]:
        with self._lock:
            return [(key.conversation, journal) for key, journal in self._journals.items() if key.agent == agent]
