"""Journals in PostgreSQL, for many machines.

No state outlives a transaction (no session locks, settings or prepared statements), so a transaction pooler can
stand in between. A connection is held for one transaction at a time.
"""

import atexit
import contextlib
import logging
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from agentloop.core.errors import ConfigError, StoreError
from agentloop.core.journal import FORMAT
from agentloop.stores.sql import LEASE_SECONDS, Execute, SQLStore, T
from agentloop.threads import PerProcess

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool
except ImportError as missing:
    raise ConfigError("PostgreSQL needs the `postgres` extra. Run: pip install 'agentloop[postgres]'") from missing

# Without a handler, the pool's reconnection warnings would be printed.
logging.getLogger("psycopg").addHandler(logging.NullHandler())

MIGRATION_LOCK = 0x61676C70
# A frozen worker must not keep a row locked, or nobody could take its conversation over. Every commit is made
# durable, because workers outlive the server and would go on from commits that it had lost.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = 5000; SET LOCAL statement_timeout = 30000;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"""


@dataclass
class _Handle:
    lock: threading.Lock = field(default_factory=threading.Lock)
    pool: ConnectionPool | None = None


class PostgresStore(SQLStore):
    bytes_type = "BYTEA"

    def __init__(
        self, url: str, *, connections: int = 8, lease_seconds: float = LEASE_SECONDS, outage_seconds: float = 10
    ) -> None:
        """`outage_seconds` is how long an operation keeps trying when the server goes away."""
        super().__init__(lease_seconds)
        if not isinstance(connections, int) or connections < 1:
            raise ConfigError(f"connections must be a whole number above zero, not {connections!r}.")
        self.connections = connections
        self._options: dict[str, Any] = {
            "connect_timeout": 5,
            "tcp_user_timeout": 10_000,
            **_parse(url),
            "client_encoding": "UTF8",
            "prepare_threshold": None,
            "autocommit": True,
        }
        self._outage_seconds = outage_seconds
        self._handle = PerProcess(_Handle)

    def transact(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        def attempt() -> T:
            with self._pool().connection() as connection:
                return _transaction(connection, work)

        try:
            self._pool()  # a server that has never answered is not waited for
            try:
                return attempt()
            except psycopg.Error as error:
                if not _may_pass(error):
                    raise
            # After a restart every pooled connection is dead.
            self._pool().check()
            return Retrying(
                retry=retry_if_exception(_may_pass),
                wait=wait_random_exponential(0.02, max=0.5),
                stop=stop_after_delay(self._outage_seconds),
                reraise=True,
            )(attempt)
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error).strip()
            raise StoreError(
                f"Can't use the PostgreSQL store: {cause}. Check that the server is up, has room and allows this user."
            ) from None

    def close(self) -> None:
        handle = self._handle.get()
        with handle.lock:
            pool, handle.pool = handle.pool, None
        if pool:
            atexit.unregister(self.close)
            pool.close()

    def _pool(self) -> ConnectionPool:
        handle = self._handle.get()
        with handle.lock:
            if handle.pool is None:
                # Connecting directly tells a wrong host or password at once; a pool would only time out.
                with psycopg.connect(**self._options) as connection:
                    _transaction(connection, self._prepare)
                # One more than the threads, for the heartbeat. The pool's own backoff would soon outgrow an outage.
                handle.pool = ConnectionPool(
                    kwargs=self._options,
                    min_size=1,
                    max_size=self.connections + 1,
                    timeout=2,
                    reconnect_timeout=1,
                    open=True,
                )
                atexit.register(self.close)
            return handle.pool

    def _prepare(self, execute: Execute) -> None:
        execute("SELECT pg_advisory_xact_lock(?)", (MIGRATION_LOCK,))
        # A role that may not create tables can still use ones that are up to date.
        exists = execute("SELECT to_regclass('agentloop_format') IS NOT NULL", ())[0][0]
        if not exists or execute("SELECT MAX(version) FROM agentloop_format", ())[0][0] != FORMAT:
            self.migrate(execute)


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


def _transaction(connection: psycopg.Connection[Any], work: Callable[[Execute], T]) -> T:
    def execute(statement: str, parameters: Sequence[Any]) -> list[Any]:
        cursor = connection.execute(_dialect(statement), parameters, binary=True)
        return cursor.fetchall() if cursor.description else []

    try:
        connection.execute(_BEGIN)
        result = work(execute)
    except BaseException:
        if not connection.closed:
            connection.rollback()
        raise
    connection.commit()
    return result


@lru_cache(maxsize=64)
def _dialect(statement: str) -> bytes:
    return statement.replace("?", "%s").replace("NOW()", "date_part('epoch', clock_timestamp())").encode()


def _may_pass(error: BaseException) -> bool:
    """A lost connection, a deadlock, or a server that is stopping or starting; not a full disk."""
    if not isinstance(error, psycopg.Error):
        return False
    code = error.sqlstate
    return code.startswith(("08", "40", "57P", "25P03")) if code else isinstance(error, psycopg.OperationalError)
