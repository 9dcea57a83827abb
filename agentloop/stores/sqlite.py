"""Journals in one SQLite file, which the processes of one machine can share."""

import contextlib
import os
import sqlite3
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from weakref import WeakSet

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from agentloop.core.errors import StoreError
from agentloop.stores.dialects import Execute, Transaction, add_functions
from agentloop.stores.sql import LEASE_SECONDS, SQLStore, T

if sys.platform == "darwin":
    import fcntl

BUSY_SECONDS = 10


class SQLiteStore(SQLStore):
    dialect = Transaction

    def __init__(self, path: str | os.PathLike[str], *, lease_seconds: float = LEASE_SECONDS) -> None:
        super().__init__(lease_seconds)
        self.path = Path(path).expanduser().absolute()
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._log = ""  # the write-ahead log's path
        self._synced: tuple[int, int] | None = None  # how the database stood when the log was last synced
        self._log_holds_erased = False
        with _forking:
            _stores.add(self)

    def transact(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        try:
            with self._lock:
                connection = self._connection = self._connection or self._open()
                result = _transaction(connection, work, writes=writes)
                if durable:
                    self._sync(connection)
                if writes and self._log_holds_erased:
                    with contextlib.suppress(StoreError):  # the transaction itself has succeeded
                        self._empty_log(0)
                return result
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from error

    async def scrub(self) -> None:
        await self._calls.get().run(lambda: self._empty_log(1))

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = self._synced = None

    def reader(self) -> SQLStore:
        return _Reader(self.path)

    async def _perform(self, work: Callable[[Execute], T], *, writes: bool = True, durable: bool = False) -> T:
        if not (calls := self._calls.get()).pending or not durable:
            return await calls.run(partial(self.transact, work, writes=writes, durable=durable), writes=writes)
        # The sync goes to the back of the queue, so that one serves all the commits that were waiting.
        result = await super()._perform(work, writes=writes)
        await super()._perform(lambda execute: None, writes=False, durable=True)
        return result

    def _sync(self, connection: sqlite3.Connection) -> None:
        """Every process's commits are in the one log, or were synced by the checkpoint that took them out of it.

        `synchronous = FULL` would sync the same file, but only for a write, and with other processes locked out.
        """
        state = connection.execute("PRAGMA data_version").fetchone()[0], connection.total_changes
        if state != self._synced:
            _flush(self._log, os.O_RDWR)  # SQLite keeps no locks on this file, so closing it drops none
            self._synced = state

    def _unusable(self, error: Exception) -> StoreError:
        return StoreError(
            f"Can't use the SQLite store at {self.path}: {error}. Check that it is agentloop's, that it and its "
            "folder are writable and that the disk has room, or choose another with store= or AGENTLOOP_STORE."
        )

    def _empty_log(self, seconds: int) -> None:
        """The log still holds the erased text. Waiting long for its readers would hold up every lease."""
        try:
            with self._lock:
                connection = self._connection = self._connection or self._open()
                try:
                    connection.execute(f"PRAGMA busy_timeout = {seconds * 1000}")
                    self._log_holds_erased = bool(connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from error

    # Switching a new file to WAL does not wait for other processes that are doing the same.
    @retry(
        retry=retry_if_exception(lambda error: getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")),
        wait=wait_random(0, 0.05),
        stop=stop_after_delay(BUSY_SECONDS),
        reraise=True,
    )
    def _open(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
            raise StoreError(
                f"The SQLite store needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
                "Use a Python with a newer SQLite, or choose PostgreSQL with store= or AGENTLOOP_STORE."
            )
        new_folders = [folder for folder in self.path.parents if not folder.exists()]
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only if new: closing any descriptor of a file drops all of this process's locks on it.
        with contextlib.suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            add_functions(connection)
            # Commits of a few kilobytes would leave much of each 4 kB page empty.
            connection.executescript(
                "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
                "PRAGMA secure_delete = ON; PRAGMA fullfsync = ON"
            )
            _transaction(connection, self.migrate, writes=True)
            self._log = f"{self.path.resolve()}-wal"
            # A file's name is kept in its folder, and a new folder's in the one above.
            for name in (Path(self._log), *new_folders):
                with contextlib.suppress(OSError):  # not every system can sync a folder
                    _flush(name.parent, os.O_RDONLY)
        except BaseException:
            connection.close()
            raise
        return connection


class _Reader(SQLiteStore):
    def _open(self) -> sqlite3.Connection:
        if not self.path.is_file():
            raise StoreError(f"There is no store at {self.path}. Name it with store= or AGENTLOOP_STORE.")
        uri = f"{self.path.as_uri()}?mode=ro"
        connection = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        add_functions(connection)
        return connection

    def _sync(self, connection: sqlite3.Connection) -> None:
        """Nobody acts on what it reads."""


def _transaction(connection: sqlite3.Connection, work: Callable[[Execute], T], *, writes: bool) -> T:
    run = connection.cursor().execute
    with connection:  # which rolls back
        run("BEGIN IMMEDIATE" if writes else "BEGIN")
        result = work(lambda statement, parameters: run(statement, parameters).fetchall())
        run("COMMIT")  # unlike the connection's own, this one is compiled only once
        return result


def _flush(path: str | Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        getattr(os, "fdatasync", os.fsync)(descriptor)
        if sys.platform == "darwin":  # where that stops at the drive's cache
            with contextlib.suppress(OSError):  # not every file system can do more
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def _close_for_fork() -> None:
    """A child of an open connection believes that it holds the parent's file locks, and its commits can vanish."""
    _forking.acquire()
    for store in _stores:
        _paused.enter_context(store._lock)
        store.close()


def _carry_on_after_fork() -> None:
    _paused.close()
    _forking.release()


_stores: WeakSet[SQLiteStore] = WeakSet()
_forking, _paused = threading.Lock(), contextlib.ExitStack()
if sys.platform != "win32":
    os.register_at_fork(
        before=_close_for_fork, after_in_parent=_carry_on_after_fork, after_in_child=_carry_on_after_fork
    )
