"""The store on any SQL database. A subclass brings the connection and the dialect."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from typing import Any, ClassVar, TypeAlias, TypeVar

from agentloop.core.errors import ConfigError, StoreError
from agentloop.core.journal import FORMAT
from agentloop.core.views import Attention
from agentloop.stores.base import Key, Lease, LeaseLost, Mark, Place, Signal, Stored
from agentloop.stores.heartbeat import BATCH, Heartbeat
from agentloop.threads import PerProcess, Threads

T = TypeVar("T")
# Runs a statement and gives its rows. `?` marks a parameter, and NOW() the database's clock in seconds.
Execute: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]

LEASE_SECONDS = 15.0

# MIGRATIONS[n] takes the tables from format n to format n + 1.
MIGRATIONS = [
    [
        """CREATE TABLE agentloop_conversations (
            agent TEXT NOT NULL, id TEXT NOT NULL, journal TEXT NOT NULL, length INTEGER NOT NULL DEFAULT 0,
            token TEXT, lease_until DOUBLE PRECISION NOT NULL, cancel INTEGER NOT NULL DEFAULT 0,
            since DOUBLE PRECISION, working INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION,
            updated DOUBLE PRECISION NOT NULL DEFAULT 0, PRIMARY KEY (agent, id))""",
        "CREATE INDEX agentloop_inbox ON agentloop_conversations (agent, since, id) WHERE since IS NOT NULL",
        "CREATE INDEX agentloop_due ON agentloop_conversations (agent, due) WHERE due IS NOT NULL",
        """CREATE TABLE agentloop_commits (
            journal TEXT NOT NULL, position INTEGER NOT NULL, format INTEGER NOT NULL, entries {bytes} NOT NULL,
            PRIMARY KEY (journal, position))""",
    ]
]

_ONE = "agent = ? AND id = ?"
_HELD = f"{_ONE} AND token = ? AND lease_until > NOW()"


class SQLStore(ABC):
    bytes_type: ClassVar[str]
    connections: int = 1

    def __init__(self, lease_seconds: float) -> None:
        if not lease_seconds > 0:
            raise ConfigError(f"lease_seconds must be above zero, not {lease_seconds!r}.")
        self._lease_seconds = lease_seconds
        self._threads = PerProcess(lambda: Threads(self.connections))
        # Each beat also looks for a cancel, so it comes more often than renewal alone would need.
        self._heartbeat = PerProcess(lambda: Heartbeat(self._renew, min(lease_seconds / 5, 0.5)))

    @abstractmethod
    def transact(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        """Run `work` in one transaction. It may be run again if the connection is lost, even after its commit."""

    @abstractmethod
    def close(self) -> None: ...

    def migrate(self, execute: Execute) -> None:
        """Bring the tables up to `FORMAT`, inside a transaction that excludes every other migration."""
        execute("CREATE TABLE IF NOT EXISTS agentloop_format (version INTEGER NOT NULL)", ())
        found = execute("SELECT COALESCE(MAX(version), 0) FROM agentloop_format", ())[0][0]
        refuse_newer(found)
        for version in range(found, FORMAT):
            for statement in MIGRATIONS[version]:
                execute(statement.format(bytes=self.bytes_type), ())
            execute("INSERT INTO agentloop_format VALUES (?)", (version + 1,))

    async def read(self, key: Key, start: int = 0) -> Stored:
        def work(execute: Execute) -> Stored:
            rows = execute(f"SELECT journal, lease_until > NOW() FROM agentloop_conversations WHERE {_ONE}", key)
            for journal, held in rows:
                return Stored(_commits(execute, journal, start), bool(held), journal)
            return Stored([], False)

        return await self._off_loop(work, writes=False)

    async def marks(self, agent: str, conversations: list[str]) -> dict[str, Mark]:
        def work(execute: Execute) -> dict[str, Mark]:
            query = "SELECT id, journal, length, lease_until > NOW() FROM agentloop_conversations WHERE agent = ?"
            batches = (conversations[start : start + BATCH] for start in range(0, len(conversations), BATCH))
            return {
                conversation: Mark(journal, length, bool(held))
                for batch in batches
                for conversation, journal, length, held in execute(
                    f"{query} AND id IN ({_parameters(batch)})", (agent, *batch)
                )
            }

        return await self._off_loop(work, writes=False)

    async def acquire(self, lease: Lease) -> list[bytes] | None:
        def work(execute: Execute) -> tuple[str, int, list[bytes]] | None:
            rows = execute(
                """INSERT INTO agentloop_conversations AS held (agent, id, journal, token, lease_until)
                VALUES (?, ?, ?, ?, NOW() + ?) ON CONFLICT (agent, id) DO UPDATE
                SET token = excluded.token, lease_until = excluded.lease_until,
                cancel = CASE WHEN held.token IS NULL THEN 0 ELSE held.cancel END
                WHERE held.lease_until <= NOW() OR held.token = excluded.token RETURNING journal, length, cancel""",
                (*lease.key, lease.token, lease.token, self._lease_seconds),
            )
            if not rows:
                return None
            journal, length, cancel = rows[0]
            if cancel:
                lease.inherits_cancel = True
                execute(f"UPDATE agentloop_conversations SET cancel = 0 WHERE {_ONE}", lease.key)
            known = lease.length if journal == lease.journal and lease.length <= length else 0
            return journal, length, _commits(execute, journal, known) if length > known else []

        lease.safe_until = time.monotonic() + self._lease_seconds
        try:
            found = await self._off_loop(work)
        except asyncio.CancelledError:
            await self.release(lease)
            raise
        if found is None:
            return None
        lease.journal, lease.length, commits = found
        self._heartbeat.get().add(lease)
        return commits

    async def append(self, lease: Lease, commit: bytes, attention: Attention, *, durable: bool, release: bool) -> None:
        # Setting an indexed column rewrites its index, even to the same value.
        changed = () if attention == lease.attention else (attention.since, int(attention.working), attention.due)

        def work(execute: Execute) -> bool:
            rows = execute(
                f"""UPDATE agentloop_conversations SET length = length + 1, updated = ?
                {", since = ?, working = ?, due = ?" if changed else ""}
                {", token = NULL, lease_until = 0" if release else ""} WHERE {_HELD} AND length = ? RETURNING cancel""",
                (time.time(), *changed, *_holder(lease), lease.length),
            )
            if rows:
                row = lease.journal, lease.length, FORMAT, commit
                execute("INSERT INTO agentloop_commits VALUES (?, ?, ?, ?)", row)
                return bool(rows[0][0])
            # The commit is there already if only the answer to an earlier try was lost.
            stored = _commits(execute, lease.journal, lease.length)
            if (stored[:1] if release else stored) != [commit]:
                raise LeaseLost(lease.key)
            return False

        if release:
            self._heartbeat.get().discard(lease)
        if await self._off_loop(work, durable=durable):
            lease.signal(Signal.CANCELLED)
        lease.length, lease.attention = lease.length + 1, attention

    async def release(self, lease: Lease) -> None:
        def work(execute: Execute) -> None:
            ours = f"WHERE {_ONE} AND token = ?"
            execute(f"DELETE FROM agentloop_conversations {ours} AND length = 0", _holder(lease))
            execute(f"UPDATE agentloop_conversations SET token = NULL, lease_until = 0 {ours}", _holder(lease))

        self._heartbeat.get().discard(lease)
        await self._off_loop(work)

    async def erase(self, lease: Lease) -> None:
        def work(execute: Execute) -> None:
            erased = execute(f"DELETE FROM agentloop_conversations WHERE {_HELD} RETURNING id", _holder(lease))
            if execute("DELETE FROM agentloop_commits WHERE journal = ? RETURNING 1", (lease.journal,)) and not erased:
                raise LeaseLost(lease.key)

        self._heartbeat.get().discard(lease)
        await self._off_loop(work, durable=True)

    async def cancel(self, key: Key) -> None:
        # Listed first: by the time that the flag is set and seen, the next run may hold the conversation.
        local = [lease for lease in self._heartbeat.get().leases() if lease.key == key]
        await self._off_loop(
            lambda execute: execute(f"UPDATE agentloop_conversations SET cancel = 1 WHERE {_ONE}", key)
        )
        for lease in local:
            lease.signal(Signal.CANCELLED)

    async def waiting(self, agent: str, after: Place, limit: int) -> list[Place]:
        query = """SELECT since, id FROM agentloop_conversations WHERE agent = ? AND since IS NOT NULL
            AND (since, id) > (?, ?) AND (working = 0 OR lease_until <= NOW()) ORDER BY since, id LIMIT ?"""
        rows = await self._off_loop(lambda execute: execute(query, (agent, *after, limit)), writes=False)
        return [Place(*row) for row in rows]

    async def due(self, agent: str, now: float) -> list[str]:
        return await self._ids("due <= ? AND lease_until <= NOW() ORDER BY due", (agent, now))

    async def idle(self, agent: str, before: float) -> list[str]:
        return await self._ids("since IS NULL AND updated < ?", (agent, before))

    async def aclose(self) -> None:
        await self._threads.get().run(self.close)

    async def _ids(self, condition: str, parameters: Sequence[Any]) -> list[str]:
        query = f"SELECT id FROM agentloop_conversations WHERE agent = ? AND {condition}"
        return [row[0] for row in await self._off_loop(lambda execute: execute(query, parameters), writes=False)]

    async def _off_loop(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        transaction = self._threads.get().run(lambda: self.transact(work, writes=writes, durable=durable))
        try:
            return await asyncio.shield(transaction)
        except asyncio.CancelledError:
            if writes:  # its thread can't be stopped, and the release that follows must not overtake it
                await asyncio.wait([transaction])
            raise

    def _renew(self, leases: list[Lease]) -> None:
        """One statement for them all. The tokens choose the rows, and the keys let the index find them."""
        agents, each = {lease.key.agent for lease in leases}, _parameters(leases)
        renew = f"""UPDATE agentloop_conversations SET lease_until = NOW() + ? WHERE agent IN ({_parameters(agents)})
            AND id IN ({each}) AND token IN ({each}) AND lease_until > NOW() RETURNING token, cancel"""
        held = *agents, *(lease.key.conversation for lease in leases), *(lease.token for lease in leases)
        safe_until = time.monotonic() + self._lease_seconds
        cancels = dict(self.transact(lambda execute: execute(renew, (self._lease_seconds, *held))))
        for lease in leases:
            if lease.token not in cancels:
                self._heartbeat.get().discard(lease)
                lease.signal(Signal.LEASE_LOST)
                continue
            lease.safe_until = safe_until
            if cancels[lease.token]:
                lease.signal(Signal.CANCELLED)


def refuse_newer(found: int) -> None:
    if found > FORMAT:
        raise StoreError(
            f"This store has journal format {found}, and this agentloop reads up to format {FORMAT}. "
            "Upgrade agentloop. Nothing was changed."
        )


def _parameters(values: Sized) -> str:
    return ", ".join("?" * len(values))


def _holder(lease: Lease) -> tuple[str, str, str]:
    return *lease.key, lease.token


def _commits(execute: Execute, journal: str, start: int) -> list[bytes]:
    query = "SELECT format, entries FROM agentloop_commits WHERE journal = ? AND position >= ? ORDER BY position"
    rows = execute(query, (journal, start))
    # A newer release may have migrated the store since this process opened it.
    refuse_newer(max((row[0] for row in rows), default=0))
    return [row[1] for row in rows]
