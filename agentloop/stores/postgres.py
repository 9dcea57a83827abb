"""Journals in PostgreSQL, for many machines.

No state outlives a transaction (no session locks, settings or prepared statements), so a transaction pooler can
stand in between. A connection is held for one transaction at a time.
"""

import atexit
import contextlib
import random
import re
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

from agentloop.core.errors import ConfigError, StoreError
from agentloop.core.ledger import NoRoom
from agentloop.stores.dialects import Execute, PostgresTransaction
from agentloop.stores.sql import LEASE_SECONDS, SQLStore, T
from agentloop.stores.tables import MIGRATIONS
from agentloop.stores.totals import NotReady
from agentloop.threads import PerProcess

try:
    import psycopg
    from psycopg import abc, generators
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq import ExecStatus, Format
    from psycopg.pq.abc import PGresult
except ImportError as missing:
    raise ConfigError("PostgreSQL needs the `postgres` extra. Run: pip install 'agentloop[postgres]'") from missing

MIGRATION_LOCK = 0x61676C70
# A frozen or cut-off worker must not keep a row locked, or nobody could renew or take its lease. Every commit is made
# durable, because workers outlive the server and would go on from commits that it had lost.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED; {path}
    SET LOCAL idle_in_transaction_session_timeout = {idle}; SET LOCAL lock_timeout = {lock};
    SET LOCAL statement_timeout = 30000;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"""


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that is silent for `patience` seconds. TCP can't tell: a stuck proxy still acknowledges."""

    patience: float

    def script(self, statements: str) -> None:
        self.pgconn.send_query(statements.encode())
        self._answer()

    def rows(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        """It goes straight to libpq, since a cursor would double what a short statement costs this process."""
        adapter = self._adapter
        values = adapter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        self.pgconn.send_query_params(_dialect(statement), values, adapter.types, adapter.formats, Format.BINARY)
        if not (result := self._answer()).ntuples:
            return []
        adapter.set_pgresult(result)
        rows = adapter.load_rows(0, result.ntuples, tuple)
        adapter.set_pgresult(None)
        return rows

    @cached_property
    def _adapter(self) -> abc.Transformer:
        return Transformer(self)

    def _answer(self) -> PGresult:
        results: list[PGresult] = self.wait(generators.execute(self.pgconn))
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        return results[-1]

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        """psycopg does every exchange through this, and wakes `gen` ten times a second even if nothing is ready."""
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        ready = None
        while True:
            try:
                wanted = exchange.send(ready)
            except StopIteration as end:
                result: T = end.value
                return result
            give_up = time.monotonic() + self.patience
            while not (ready := (yield wanted)):
                if time.monotonic() > give_up:
                    raise psycopg.OperationalError(f"the server gave no answer in {self.patience:.1f} s")


@dataclass
class _Pool:
    """The threads bound the number of connections, so nobody ever waits for one."""

    idle: list[_Connection] = field(default_factory=list)
    has_answered: bool = False
    is_prepared: bool = False


class PostgresStore(SQLStore):
    dialect = PostgresTransaction

    def __init__(
        self, url: str, *, connections: int = 8, lease_seconds: float = LEASE_SECONDS, outage_seconds: float = 10
    ) -> None:
        """`outage_seconds` is how long an operation keeps trying when the server goes away."""
        super().__init__(lease_seconds)
        if not isinstance(connections, int) or connections < 1:
            raise ConfigError(f"connections must be a whole number above zero, not {connections!r}.")
        if not outage_seconds >= 0:
            raise ConfigError(f"outage_seconds must be zero or more, not {outage_seconds!r}.")
        self.connections, self.deadline_seconds = connections, 2 * outage_seconds + 15
        self._options: dict[str, Any] = {
            "connect_timeout": 5,
            "tcp_user_timeout": 10_000,
            "target_session_attrs": "read-write",
            **_parse(url),
            "client_encoding": "UTF8",
            "prepare_threshold": None,
            "autocommit": True,
        }
        self._outage_seconds = outage_seconds
        # Short enough to leave time for a renewal on another connection.
        self._patience = min(max(lease_seconds / 5, 0.5), 2)
        self._path = ""  # the statement that keeps a transaction to the store's own schema
        self._pool = PerProcess(_Pool)

    def transact(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        pool, began = self._pool.get(), time.monotonic()
        patience, pause, give_up = self._patience, 0.0, None
        while True:
            try:
                return self._attempt(pool, work, patience, writes)
            except psycopg.Error as error:
                now = time.monotonic()
                # There is always a second try, as the first may have met one bad connection.
                if not _may_pass(error) or (give_up is not None and (now >= give_up or not pool.has_answered)):
                    cause = error.diag.message_primary or str(error).strip()
                    raise StoreError(
                        f"Can't use the PostgreSQL store: {cause}. "
                        "Check that the server is up, has room and allows this user."
                    ) from None
            give_up = give_up or now + self._outage_seconds
            # Later tries wait longer, in case the server is only slow.
            patience = max(self._patience, min(2 * (now - began), self._outage_seconds, 30))
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause + 0.02, 0.5)

    def close(self) -> None:
        pool = self._pool.get()
        atexit.unregister(self.close)
        pool.has_answered = pool.is_prepared = False
        _retire(pool)

    def _attempt(self, pool: _Pool, work: Callable[[Execute], T], patience: float, writes: bool) -> T:
        idle = pool.idle
        try:
            connection = idle.pop()
        except IndexError:
            connection = _Connection.connect(**self._options)
        connection.patience = patience
        try:
            if not pool.is_prepared:
                pool.has_answered = True
                self._path = _transaction(connection, self._prepare, self._path, writes=True)
                pool.is_prepared = True
                atexit.register(self.close)
            result = _transaction(connection, work, self._path, writes=writes)
        except (NoRoom, NotReady):  # which have been rolled back, and say nothing against the connection
            _give_back(pool, idle, connection)
            raise
        except BaseException as error:
            connection.close()  # which rolls back, and needs no answer
            if _may_pass(error):  # after a restart or a failover the others are no better
                _retire(pool)
            raise
        _give_back(pool, idle, connection)
        return result

    def _prepare(self, execute: Execute) -> str:
        """A bare name is looked for along the whole search path, where it could find another store's tables."""
        execute("SELECT pg_advisory_xact_lock(?)", (MIGRATION_LOCK,))
        if (schema := execute("SELECT quote_ident(current_schema())", ())[0][0]) is None:
            raise StoreError("Can't use the PostgreSQL store: its search path has no schema that this user may use.")
        # Otherwise a commit would fail on the first message that the encoding can't spell.
        if (encoding := execute("SELECT current_setting('server_encoding')", ())[0][0]) not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"Can't use the PostgreSQL store: its encoding is {encoding}. Use a database in UTF8.")
        execute("SELECT set_config('search_path', ?, true)", (schema,))
        # A role that may not create tables can still use ones that are up to date.
        exists = execute("SELECT to_regclass('agentloop_format') IS NOT NULL", ())[0][0]
        if not exists or execute("SELECT MAX(version) FROM agentloop_format", ())[0][0] != len(MIGRATIONS):
            self.migrate(execute)
        return f"SET LOCAL search_path = {schema};"


def _give_back(pool: _Pool, idle: list[_Connection], connection: _Connection) -> None:
    idle.append(connection)
    if idle is not pool.idle:  # retired meanwhile
        _close(idle)


def _retire(pool: _Pool) -> None:
    idle, pool.idle = pool.idle, []
    _close(idle)


def _close(connections: list[_Connection]) -> None:
    with contextlib.suppress(IndexError):  # other threads take from the list too
        while True:
            connections.pop().close()


def _parse(url: str) -> dict[str, Any]:
    """No error may quote the URL. An unescaped password spills into the host, port or database, which errors name."""
    with contextlib.suppress(psycopg.Error, ValueError):
        given = conninfo_to_dict(url)
        if "@" not in f"{given.get('host')}{given.get('dbname')}" and re.fullmatch(
            r"[\d,]*", f"{given.get('port', '')}"
        ):
            return given
    raise ConfigError(
        "This is not a PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
        "and percent-encode any @, / or % in the password."
    )


def _transaction(connection: _Connection, work: Callable[[Execute], T], path: str, *, writes: bool) -> T:
    # The server ends a wait for a lock before the client gives up, so that no abandoned session stays in the queue.
    lock = int(connection.patience * 900)
    idle = int(connection.patience * 1000) if writes else 30_000  # a read locks no row
    connection.script(_BEGIN.format(path=path, idle=idle, lock=lock))
    try:
        result = work(connection.rows)
    except (NoRoom, NotReady):
        connection.script("ROLLBACK")
        raise
    connection.script("COMMIT")
    return result


@lru_cache(maxsize=256)
def _dialect(statement: str) -> bytes:
    numbers = count(1)
    return (
        re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
        .replace("NOW()", "date_part('epoch', clock_timestamp())")
        .encode()
    )


def _may_pass(error: BaseException) -> bool:
    """A lost connection, a lock, or a server that is stopping, starting or a standby; not a full disk."""
    if not isinstance(error, psycopg.Error):
        return False
    if code := error.sqlstate:
        return code.startswith(("08", "40", "55P03", "57P", "25P03", "25006"))
    return isinstance(error, psycopg.OperationalError)
