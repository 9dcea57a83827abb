"""The store on any SQL database. A subclass brings the connection and the dialect."""

import asyncio
import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from agentloop.core.codec import FORMAT
from agentloop.core.errors import ConfigError, StoreError
from agentloop.core.ledger import Meter, NoRoom, Posting, Total
from agentloop.core.views import Attention
from agentloop.stores import backlog, erasure, postings, tables, totals
from agentloop.stores.base import Key, Lease, LeaseLost, Mark, Place, Report, Signal, Stored
from agentloop.stores.deadlines import Calls
from agentloop.stores.dialects import Execute, Refused, Script, Transaction, placeholders
from agentloop.stores.figures import Field
from agentloop.stores.heartbeat import BATCH, Heartbeat
from agentloop.stores.lapses import LIVE, has_lapsed, row_token
from agentloop.threads import PerProcess

T = TypeVar("T")

LEASE_SECONDS = 15.0
MOST_REMEMBERED = 50_000

_ONE = "agent = ? AND id = ?"
# Whatever the clock says, a lease is its holder's until it is freed or taken.
_HELD = f"{_ONE} AND token = ? AND lease_until > 0"
_FREE = "token = NULL, lease_until = 0, mail = NULL"
_TAKE = """INSERT INTO agentloop_conversations AS held (agent, id, journal, token, lease_until, in_ledger)
    VALUES (?, ?, ?, ?, NOW() + ?, 1) ON CONFLICT (agent, id) DO UPDATE
    SET token = excluded.token, lease_until = excluded.lease_until, mail = NULL,
    cancel = CASE WHEN held.token IS NULL THEN 0 ELSE held.cancel END
    WHERE held.lease_until = 0 OR held.token = ? OR (held.token = ? AND held.lease_until = ?)
    RETURNING journal, length, cancel"""
_ADD = "INSERT INTO agentloop_commits VALUES (?, ?, ?, ?)"
_COMMITS = "SELECT format, entries FROM agentloop_commits WHERE journal = ? AND position >= ? ORDER BY position"


class SQLStore(ABC):
    dialect: ClassVar[type[Transaction]]
    connections: int = 1
    deadline_seconds: float = 30  # for an operation that `transact` itself has failed to end

    def __init__(self, lease_seconds: float) -> None:
        if not 0 < lease_seconds < math.inf:
            raise ConfigError(f"lease_seconds must be finite and above zero, not {lease_seconds!r}.")
        self._lease_seconds = lease_seconds
        self._known: dict[str, totals.Known] = {}  # by agent
        self._made: set[int] = set()  # stands for totals that are likely to exist
        self._calls = PerProcess(lambda: Calls(self.connections, self.deadline_seconds))
        # Each beat also looks for a cancel and for mail, so it comes more often than renewal alone would need.
        self._heartbeat = PerProcess(lambda: Heartbeat(self._renew, min(lease_seconds / 5, 0.5)))

    @abstractmethod
    def transact(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        """Run `work` in one transaction. It may be run again if the connection is lost, even after its commit.

        If it is `durable`, all that it wrote or read is on disk by the time that it returns.
        """

    @abstractmethod
    def close(self) -> None: ...

    def reader(self) -> "SQLStore":
        """For reads that must create and migrate nothing. Unless it is this store itself, the caller closes it."""
        return self

    def migrate(self, execute: Execute) -> None:
        tables.migrate(self.dialect(execute))

    async def read(self, key: Key, start: int = 0) -> Stored:
        def work(execute: Execute) -> Stored:
            rows = execute(f"SELECT journal, {LIVE} FROM agentloop_conversations WHERE {_ONE}", key)
            for journal, held in rows:
                return Stored(_commits(execute, journal, start), bool(held), journal)
            return Stored([], False)

        return await self._perform(work, writes=False, durable=True)

    async def marks(self, agent: str, conversations: list[str]) -> dict[str, Mark]:
        def work(execute: Execute) -> dict[str, Mark]:
            query = f"SELECT id, journal, length, {LIVE} FROM agentloop_conversations WHERE agent = ?"
            batches = (conversations[start : start + BATCH] for start in range(0, len(conversations), BATCH))
            return {
                conversation: Mark(journal, length, bool(held))
                for batch in batches
                for conversation, journal, length, held in execute(
                    f"{query} AND id IN ({placeholders(batch)})", (agent, *batch)
                )
            }

        return await self._perform(work, writes=False)

    async def acquire(self, lease: Lease) -> list[bytes] | None:
        holder, found = self._holder(lease), None
        try:
            if (found := await self._take(lease)) is None:
                return None
            self._heartbeat.get().add(lease)
            journal, length, cancel = found
            known, commits = lease.length if journal == lease.journal and lease.length <= length else 0, []
            if length > known:
                commits = _entries(await self._perform(Script([(_COMMITS, (journal, known))]), writes=False))
            lease.journal, lease.length = journal, length
            if cancel:  # cleared apart, or a second try at `_TAKE` would not find it
                lease.inherits_cancel = True
                clear = f"UPDATE agentloop_conversations SET cancel = 0 WHERE {_HELD}"
                await self._perform(lambda execute: execute(clear, holder))
        except BaseException as error:
            if found or isinstance(error, asyncio.CancelledError):
                with contextlib.suppress(StoreError):
                    await self.release(lease)
            raise
        return commits

    async def append(
        self, lease: Lease, commit: bytes, attention: Attention, *, durable: bool, release: bool, posting: Posting
    ) -> None:
        # Setting an indexed column rewrites its index, even to the same value.
        changed = () if attention == lease.attention else (attention.since, int(attention.working), attention.due)
        holder, position, renewal = self._holder(lease), lease.length, () if release else (self._lease_seconds,)
        agent, conversation = lease.key
        post = postings.Post.of(agent, lease.journal, position, posting, lease.heading)
        changes = f"""length = length + 1, updated = ?, {"since = ?, working = ?, due = ?," if changed else ""}
            {_FREE if release else "lease_until = NOW() + ?"}"""
        where, at = f"{_HELD} AND length = ?", (*holder, position)
        adding = self.dialect.append(
            (changes, (time.time(), *changed, *renewal)),
            (f"{where} AND in_ledger = 1", at),
            [(_ADD, (lease.journal, position, FORMAT, commit)), *postings.rows(self.dialect, post)],
            (agent, post.heading.owner) if post.has_figures else None,
        )

        def script() -> Script:
            return Script(adding + postings.sums(self.dialect, post, self._known.get(agent)))

        def looking_first(execute: Execute) -> list[Any]:
            """Finds out why the script is refused, and runs it if that can be put right."""
            sql = self.dialect(execute)
            for (in_ledger,) in sql(
                f"SELECT in_ledger FROM agentloop_conversations WHERE {where} {sql.for_update}", *at
            ):
                if not in_ledger:
                    backlog.enter_one(sql, agent, backlog.Journal(conversation, lease.journal, position))
                if known := postings.survey(sql, post):
                    self._known[agent] = totals.Known(known.secret, known.measures | self._known.get(agent, known)[1])
                return script()(execute)
            # The commit is there already if only the answer to an earlier try was lost.
            if _commits(execute, lease.journal, position)[:1] == [commit]:
                renew = f"UPDATE agentloop_conversations SET lease_until = NOW() + ? WHERE {_HELD} RETURNING cancel"
                if rows := [(0,)] if release else execute(renew, (*renewal, *holder)):
                    return rows
            raise LeaseLost(lease.key)

        meters = [claim.meter for claim in post.claims]
        # Being refused would show that they are missing, but would put an error in the server's log for each owner.
        if meters and (made := hash((agent, post.heading.owner, *meters))) not in self._made:
            await self._make_totals(agent, post.heading.owner, meters)
            if len(self._made) >= MOST_REMEMBERED:
                self._made.clear()
            self._made.add(made)
        work = looking_first if post.has_figures and agent not in self._known else script()
        while True:
            if release:
                self._heartbeat.get().discard(lease)
            try:
                safe_until = time.monotonic() + self._lease_seconds
                cancelled = (await self._perform(work, durable=durable))[0][0]
                break
            except (Refused, NoRoom, totals.NotReady) as refusal:
                if work is looking_first:  # nothing was stored, so it is still held
                    self._heartbeat.get().add(lease)
                if isinstance(refusal, NoRoom):
                    raise
                if isinstance(refusal, totals.NotReady):
                    await self._make_totals(agent, post.heading.owner, meters)
            work = looking_first
        lease.safe_until = max(lease.safe_until, safe_until)
        if cancelled:
            lease.signal(Signal.CANCELLED)
        lease.length, lease.attention, lease.heading = position + 1, attention, post.heading

    async def release(self, lease: Lease) -> None:
        ours, holder = f"WHERE {_ONE} AND token = ?", self._holder(lease)
        drop = f"DELETE FROM agentloop_conversations {ours} AND length = 0", holder
        work = Script([drop, (f"UPDATE agentloop_conversations SET {_FREE} {ours}", holder)])
        self._heartbeat.get().discard(lease)
        # A verb that has nothing more to add still returns what it read, or added earlier.
        await self._perform(work, durable=True)

    async def erase(self, lease: Lease, receipts: Sequence[str], kept: frozenset[Field] = frozenset()) -> None:
        def work(execute: Execute) -> None:
            sql, (agent, conversation) = self.dialect(execute), lease.key
            rows = sql(f"DELETE FROM agentloop_conversations WHERE {_HELD} RETURNING length, in_ledger", *holder)
            for length, in_ledger in rows:
                if not in_ledger:
                    backlog.enter_one(sql, agent, backlog.Journal(conversation, lease.journal, length))
                erasure.erase(sql, agent, conversation, lease.journal, receipts, kept)
            if sql("DELETE FROM agentloop_commits WHERE journal = ? RETURNING 1", lease.journal) and not rows:
                raise LeaseLost(lease.key)

        holder = self._holder(lease)
        self._heartbeat.get().discard(lease)
        await self._perform(work, durable=True)
        await self.scrub()

    async def scrub(self) -> None:
        """A server recycles its files by itself."""
        return

    async def has_receipt(self, agent: str, receipt: str) -> bool:
        if known := self._known.get(agent):  # one statement then shows that there is none, if the secret still holds
            none = f"SELECT 1 FROM agentloop_hash_key WHERE value = ? AND NOT EXISTS ({erasure.RECEIPT})"
            values = known.secret, agent, totals.hashed(known.secret, agent, receipt)
            if await self._perform(Script([(none, values)]), writes=False):
                return False
        return await self._read(lambda sql: erasure.has_receipt(sql, agent, receipt))

    async def totals(self, agent: str, owner: str | None, meters: Sequence[Meter]) -> list[Total]:
        while meters:
            with contextlib.suppress(totals.NotReady):
                return await self._read(lambda sql: totals.read(sql, agent, owner or "", meters))
            await self._make_totals(agent, owner or "", meters)
        return []

    async def ledger(self, agent: str, work: Callable[[Transaction], T], *, writes: bool = False) -> T:
        def when_whole(execute: Execute) -> T:
            if backlog.exists(sql := self.dialect(execute), agent):
                raise totals.NotReady
            return work(sql)

        while True:
            with contextlib.suppress(totals.NotReady):
                return await self._perform(when_whole, writes=writes, durable=True)
            await self.fill_ledger(agent)

    async def expire(self, agent: str, now: float) -> None:
        if await self._read(lambda sql: erasure.has_expired(sql, agent, now)):
            while not await self._perform(lambda execute: erasure.expire(self.dialect(execute), agent, now)):
                pass

    async def fill_ledger(self, agent: str, report: Report | None = None, *, again: bool = False) -> None:
        def enter(after: str) -> list[backlog.Journal]:
            def read(execute: Execute) -> dict[backlog.Journal, list[bytes]]:
                sql = self.dialect(execute)
                return backlog.read(sql, backlog.following(sql, agent, after) if again else backlog.some(sql, agent))

            stored = self.transact(read, writes=False)
            if folded := {journal: backlog.fold(agent, journal, commits) for journal, commits in stored.items()}:
                self.transact(lambda execute: backlog.enter(self.dialect(execute), agent, folded, again=again))
            return list(folded)

        total = await self._read(lambda sql: backlog.count(sql, agent, everything=again)) if report else 0
        done, after = 0, ""
        while batch := await self._calls.get().run(partial(enter, after), writes=True):
            done, after = done + len(batch), batch[-1].conversation
            if report and done < total:
                await report(done, total)
        if again:
            await self._perform(lambda execute: totals.drop(self.dialect(execute), agent), durable=True)
        if report:
            await report(total, total)

    async def cancel(self, key: Key) -> None:
        told: list[str] = []

        def work(execute: Execute) -> None:
            # A second try is for the same holder: the first may have stopped it, and the next run begun.
            flag = f"UPDATE agentloop_conversations SET cancel = 1 WHERE {_ONE} {'AND token = ?' if told else ''}"
            rows = execute(f"{flag} RETURNING COALESCE(token, '')", (*key, *told))
            told[:] = told or (rows[0] if rows else [""])

        await self._perform(work)
        for lease in self._heartbeat.get().leases():
            if lease.key == key and self._holder(lease)[2] in told:
                lease.signal(Signal.CANCELLED)

    async def post(self, key: Key, letter: bytes) -> None:
        for lease in self._heartbeat.get().leases():
            if lease.key == key:
                lease.receive(letter)
                return
        leave = f"UPDATE agentloop_conversations SET mail = ? WHERE {_ONE} AND {LIVE}"
        await self._perform(lambda execute: execute(leave, (letter, *key)))

    async def waiting(self, agent: str, after: Place, limit: int) -> list[Place]:
        query = f"""SELECT since, id FROM agentloop_conversations WHERE agent = ? AND since IS NOT NULL
            AND (since, id) > (?, ?) AND (working = 0 OR NOT ({LIVE})) ORDER BY since, id LIMIT ?"""
        rows = await self._perform(lambda execute: execute(query, (agent, *after, limit)), writes=False)
        return [Place(*row) for row in rows]

    async def due(self, agent: str, now: float) -> list[str]:
        rows = await self._select("id, token, lease_until", f"due <= ? AND NOT ({LIVE}) ORDER BY due", (agent, now))
        for _, token, until in rows:
            if token:
                has_lapsed(token, until)  # so that a sweep watches them all at once
        return [row[0] for row in rows]

    async def idle(self, agent: str, before: float) -> list[str]:
        return [
            row[0] for row in await self._select("id", "since IS NULL AND due IS NULL AND updated < ?", (agent, before))
        ]

    async def aclose(self) -> None:
        await self._calls.get().run(self.close)

    async def _take(self, lease: Lease) -> tuple[str, int, int] | None:
        """Gives the row's journal, length and `cancel`, unless another worker has it."""
        token, suspect, lapsed = self._holder(lease)[2], None, ("", 0.0)
        look = Script([(f"SELECT token, lease_until, {LIVE} FROM agentloop_conversations WHERE {_ONE}", lease.key)])
        while True:
            lease.safe_until = time.monotonic() + self._lease_seconds
            values = *lease.key, lease.token, token, self._lease_seconds, token, *lapsed
            for journal, length, cancel in await self._perform(Script([(_TAKE, values)])):
                return journal, length, cancel
            for other, until, live in await self._perform(look, writes=False):
                if not until:  # it has just been freed
                    break
                if live or suspect not in (None, (other, until)):  # or has been renewed under our eyes
                    return None
                if has_lapsed(*(suspect := (other, until))):
                    lapsed = suspect
                else:
                    await asyncio.sleep(0.1)

    async def _make_totals(self, agent: str, owner: str, meters: Sequence[Meter]) -> None:
        await self.ledger(agent, lambda sql: totals.make(sql, agent, owner, meters), writes=True)

    async def _read(self, work: Callable[[Transaction], T]) -> T:
        return await self._perform(lambda execute: work(self.dialect(execute)), writes=False)

    async def _select(self, columns: str, condition: str, parameters: Sequence[Any]) -> list[Any]:
        query = f"SELECT {columns} FROM agentloop_conversations WHERE agent = ? AND {condition}"
        return await self._perform(lambda execute: execute(query, parameters), writes=False)

    async def _perform(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        return await self._calls.get().run(lambda: self.transact(work, writes=writes, durable=durable), writes=writes)

    def _holder(self, lease: Lease) -> tuple[str, str, str]:
        return *lease.key, row_token(lease.token, self._lease_seconds)

    def _renew(self, leases: list[Lease]) -> None:
        """One statement for them all. The tokens choose the rows, and the keys let the index find them."""
        agents, each = {lease.key.agent for lease in leases}, placeholders(leases)
        tokens = {self._holder(lease)[2]: lease for lease in leases}
        renew = f"""UPDATE agentloop_conversations SET lease_until = NOW() + ? WHERE agent IN ({placeholders(agents)})
            AND id IN ({each}) AND token IN ({each}) AND lease_until > 0 RETURNING token, cancel, mail"""
        values = self._lease_seconds, *agents, *(lease.key.conversation for lease in leases), *tokens
        began, script = time.monotonic(), Script([(renew, values)])  # so that no commit waits for this thread
        script.recurs = False
        news = {token: (cancel, mail) for token, cancel, mail in self.transact(script)}
        clear = f"UPDATE agentloop_conversations SET mail = NULL WHERE {_ONE} AND mail = ?"
        read = Script()
        for token, lease in tokens.items():
            if token not in news:
                self._heartbeat.get().discard(lease)
                lease.signal(Signal.LEASE_LOST)
                continue
            lease.safe_until = began + self._lease_seconds
            cancel, mail = news[token]
            if mail is not None:
                lease.receive(mail)
                read.append((clear, (*lease.key, mail)))
            if cancel:
                lease.signal(Signal.CANCELLED)
        if read:
            self.transact(read)


def _commits(execute: Execute, journal: str, start: int) -> list[bytes]:
    return _entries(execute(_COMMITS, (journal, start)))


def _entries(rows: list[tuple[int, bytes]]) -> list[bytes]:
    tables.refuse_newer("This conversation has entries of format", max((row[0] for row in rows), default=0), FORMAT)
    return [row[1] for row in rows]
