"""Journals in one SQLite file, which the processes of one machine can share."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from agentloop.core.errors import StoreError
from agentloop.stores.base import Lease
from agentloop.stores.sql import LEASE_SECONDS, Execute, SQLStore, T
from agentloop.threads import PerProcess

BUSY_SECONDS = 10


@dataclass
class _Handle:
    lock: threading.Lock = field(default_factory=threading.Lock)
    connection: sqlite3.Connection | None = None


class SQLiteStore(SQLStore):
    bytes_type = "BLOB"

    def __init__(self, path: str | os.PathLike[str], *, lease_seconds: float = LEASE_SECONDS) -> None:
        super().__init__(lease_seconds)
        self.path = Path(path).expanduser().absolute()
        self._handle = PerProcess(_Handle)

    def transact(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        handle = self._handle.get()
        try:
            with handle.lock:
                connection = handle.connection = handle.connection or self._open()
                return _transaction(connection, work, writes=writes, durable=durable)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Can't use the SQLite store at {self.path}: {error}. Check that it is agentloop's, that it and its "
                "folder are writable and that the disk has room, or choose another with store= or AGENTLOOP_STORE."
            ) from error

    async def erase(self, lease: Lease) -> None:
        await super().erase(lease)
        await self._threads.get().run(self._empty_log)

    def close(self) -> None:
        handle = self._handle.get()
        with handle.lock:
            if handle.connection:
                handle.connection.close()
            handle.connection = None

    def _empty_log(self) -> None:
        """The write-ahead log still holds the erased text."""
        handle = self._handle.get()
        with handle.lock:
            if handle.connection:
                handle.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    # Switching a new file to WAL does not wait for other processes that are doing the same.
    @retry(
        retry=retry_if_exception(lambda error: getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")),
        wait=wait_random(0, 0.05),
        stop=stop_after_delay(BUSY_SECONDS),
        reraise=True,
    )
    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only if new: closing any descriptor of a file drops all of this process's locks on it.
        with contextlib.suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            connection.create_function("NOW", 0, time.time)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
                "PRAGMA secure_delete = ON; PRAGMA fullfsync = ON"
            )
            _transaction(connection, self.migrate, writes=True, durable=False)
        except BaseException:
            connection.close()
            raise
        return connection


def _transaction(connection: sqlite3.Connection, work: Callable[[Execute], T], *, writes: bool, durable: bool) -> T:
    # Other commits outlive a killed process too; only a power cut can lose the latest of them.
    if durable:
        connection.execute("PRAGMA synchronous = FULL")
    try:
        with connection:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            return work(lambda statement, parameters: connection.execute(statement, parameters).fetchall())
    finally:
        if durable:
            connection.execute("PRAGMA synchronous = NORMAL")
