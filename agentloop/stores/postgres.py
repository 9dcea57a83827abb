"""Journals in PostgreSQL, for many machines.

A connection is held for one transaction at a time. Behind a pooler no state outlives that transaction.
"""

import asyncio
import atexit
import contextlib
import random
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakValueDictionary

from agentloop.core.errors import ConfigError, StoreError
from agentloop.stores.dialects import Execute, PostgresTransaction, Script
from agentloop.stores.sql import LEASE_SECONDS, SQLStore, T
from agentloop.stores.tables import MIGRATIONS
from agentloop.threads import PerProcess

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    from agentloop.stores.connections import HARMLESS, Connection
    from agentloop.stores.on_loop import Lanes
except ImportError as missing:
    raise ConfigError("PostgreSQL needs the `postgres` extra. Run: pip install 'agentloop[postgres]'") from missing

MIGRATION_LOCK = 0x61676C70


@dataclass
class _Pool:
    """The store's turns bound the number of connections, so nobody ever waits for one here."""

    idle: list[Connection] = field(default_factory=list)
    lanes: WeakValueDictionary[object, Lanes] = field(default_factory=WeakValueDictionary)  # by event loop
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
        self._schema = "NULL"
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

    def reader(self) -> SQLStore:
        reader = _Reader("postgresql://")
        reader._options = self._options | {"target_session_attrs": "any"}  # a replica will do
        return reader

    async def _perform(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        # The usual event loop of Windows can't watch a socket.
        if isinstance(work, Script) and self.connections > 1 and sys.platform != "win32":
            with contextlib.suppress(psycopg.Error):  # a thread tries again, and explains what goes wrong
                if (rows := await self._lanes().play(work)) is not None:
                    return cast(T, rows)
        return await super()._perform(work, writes=writes, durable=durable)

    def _lanes(self) -> Lanes:
        lanes, loop = self._pool.get().lanes, asyncio.get_running_loop()
        return lanes.get(loop) or lanes.setdefault(loop, Lanes(self._calls.get(), self._borrow))

    def _borrow(self) -> "_Loan | None":
        """None if no open connection is free."""
        pool = self._pool.get()
        idle = pool.idle
        if not pool.is_prepared or (connection := _take(idle)) is None:
            return None
        connection.patience, connection.schema = self._patience, self._schema
        return _Loan(pool, idle, connection)

    def _attempt(self, pool: _Pool, work: Callable[[Execute], T], patience: float, writes: bool) -> T:
        idle = pool.idle
        connection = _take(idle) or Connection.connect(**self._options)
        connection.patience, connection.schema = patience, self._schema
        with _Loan(pool, idle, connection):
            if not pool.is_prepared:
                pool.has_answered = True
                self._schema = connection.transact(self._prepare, writes=True)
                pool.is_prepared = True
                atexit.register(self.close)
            connection.schema = self._schema
            if isinstance(work, Script) and patience == self._patience:
                return cast(T, connection.wait(connection.play(work)))
            return connection.transact(work, writes=writes)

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
        return str(execute("SELECT quote_literal(CAST(? AS text))", (schema,))[0][0])


class _Reader(PostgresStore):
    def migrate(self, execute: Execute) -> None:
        """The tables stay as old as they are."""


@dataclass(slots=True)
class _Loan:
    """At its end the connection goes back to those that are `idle`, unless it may be broken."""

    pool: _Pool
    idle: list[Connection]
    connection: Connection

    @property
    def is_retired(self) -> bool:
        return self.idle is not self.pool.idle

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end(error)

    def end(self, error: BaseException | None) -> None:
        if error is None or isinstance(error, HARMLESS):
            self.idle.append(self.connection)
            if self.is_retired:
                _close(self.idle)
        else:
            self.connection.close()  # which rolls back, and needs no answer
            if _may_pass(error):  # after a restart or a failover the others are no better
                _retire(self.pool)


def _take(idle: list[Connection]) -> Connection | None:
    try:
        return idle.pop()
    except IndexError:  # other threads take from the list too
        return None


def _retire(pool: _Pool) -> None:
    idle, pool.idle = pool.idle, []
    _close(idle)


def _close(connections: list[Connection]) -> None:
    while connection := _take(connections):
        connection.close()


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


def _may_pass(error: BaseException) -> bool:
    """A lost connection, a lock, or a server that is stopping, starting or a standby; not a full disk."""
    if not isinstance(error, psycopg.Error):
        return False
    if code := error.sqlstate:
        return code.startswith(("08", "40", "55P03", "57P", "25P03", "25006"))
    return isinstance(error, psycopg.OperationalError)
