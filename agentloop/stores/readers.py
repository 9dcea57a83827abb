"""A second way into a store's database, which creates and migrates nothing: the tables stay as old as they are."""

import sqlite3
import time

from agentloop.core.errors import StoreError
from agentloop.stores.dialects import Execute, PostgresTransaction
from agentloop.stores.sql import SQLStore
from agentloop.stores.sqlite import BUSY_SECONDS, SQLiteStore


def reader_of(store: SQLStore) -> SQLStore:
    """For reads only. The caller closes it."""
    if isinstance(store, SQLiteStore):
        return _SQLiteReader(store.path)
    if store.dialect is not PostgresTransaction:  # a kind of the user's own, and psycopg may be missing
        return store
    from agentloop.stores.postgres import PostgresStore

    class PostgresReader(PostgresStore):
        def migrate(self, execute: Execute) -> None:
            pass

    if not isinstance(store, PostgresStore):
        return store
    reader = PostgresReader("postgresql://")
    reader._options = store._options | {"target_session_attrs": "any"}  # a replica will do
    return reader


class _SQLiteReader(SQLiteStore):
    def _open(self) -> sqlite3.Connection:
        if not self.path.is_file():
            raise StoreError(f"There is no store at {self.path}. Name it with store= or AGENTLOOP_STORE.")
        uri = f"{self.path.as_uri()}?mode=ro"
        connection = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        connection.create_function("NOW", 0, time.time)
        return connection

    def _sync(self, connection: sqlite3.Connection) -> None:
        """Nobody acts on what it reads."""
