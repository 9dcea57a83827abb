"""Where journals are kept: in memory, SQLite or PostgreSQL (`agentloop.stores.postgres`)."""

import os
from pathlib import Path
from weakref import WeakValueDictionary

from agentloop.core.errors import ConfigError
from agentloop.stores.base import Store
from agentloop.stores.memory import MemoryStore
from agentloop.stores.sqlite import SQLiteStore

__all__ = ["MemoryStore", "SQLiteStore", "Store", "open_store"]

DEFAULT_URL = "sqlite:///.agentloop/runs.db"

# Agents that name the same database share its connections.
_shared: WeakValueDictionary[str, Store] = WeakValueDictionary()


def open_store(store: str | Store | None) -> Store:
    """The store that a URL names. Nothing is connected or created until it is first used."""
    if store is None:
        store = os.environ.get("AGENTLOOP_STORE") or DEFAULT_URL
    if not isinstance(store, str):
        if isinstance(store, Store):
            return store
        raise ConfigError(f"store= takes a URL such as 'sqlite:///runs.db' or a store, not a {type(store).__name__}.")
    if store == "memory://":
        return MemoryStore()
    if store.startswith("sqlite:///") and (path := store.removeprefix("sqlite:///")) not in ("", ":memory:"):
        path = str(Path(path).expanduser().absolute())
        return _shared.get(path) or _shared.setdefault(path, SQLiteStore(path))
    if store.startswith(("postgresql://", "postgres://")):
        from agentloop.stores.postgres import PostgresStore

        return _shared.get(store) or _shared.setdefault(store, PostgresStore(store))
    # Not quoted, as it may hold a password.
    raise ConfigError(
        "The store's URL must be memory://, sqlite:///relative.db, sqlite:////absolute.db or postgresql://HOST/DATABASE."
    )
