"""Stores with a lease of a test's choosing, and stores that break on cue."""

from agentloop import StoreError
from agentloop.core.codec import decode
from agentloop.core.conversation import Conversation
from agentloop.core.ledger import Posting
from agentloop.stores import SQLiteStore, Store


def posting(lease, *changes, owner=None, requests=(), claims=()):
    """For a commit that a test appends by itself."""
    conversation = Conversation(lease.key.conversation, lease.key.agent, exists=True, owner=owner)
    return Posting(conversation, list(changes), list(requests), tuple(claims))


def store_at(url, **options):
    """A store with connections and leases of its own, as another process would have. Close it after use."""
    if url.startswith("sqlite:///"):
        return SQLiteStore(url.removeprefix("sqlite:///"), **options)
    from agentloop.stores.postgres import PostgresStore

    return PostgresStore(url, **options)


def performing_twice(store):
    """For its `_perform`, as if the answer to every first try were lost."""
    once = store._perform

    async def twice(work, **how):
        await once(work, **how)
        return await once(work, **how)

    return twice


class Crash(Exception):
    """Stands for the death of a process."""


class Tapped:
    """A store that awaits `before(kinds)` and `after(kinds)` around each append, with the kinds of its entries."""

    def __init__(self, store, before=None, after=None):
        self._store, self._before, self._after = store, before, after
        for name in (name for name in vars(Store) if not name.startswith("_") and name != "append"):
            setattr(self, name, getattr(store, name))

    async def append(self, lease, commit, attention, **options):
        kinds = [entry.kind for entry in decode([commit])]
        if self._before:
            await self._before(kinds)
        await self._store.append(lease, commit, attention, **options)
        if self._after:
            await self._after(kinds)


def crashing(store, at, *, lands):
    """Dies at one append, chosen by its number or by a kind of entry in it, and adds nothing after that.

    Its lease is then released, which saves waiting for it to lapse.
    """
    count, dead = 0, False

    async def before(kinds):
        nonlocal count, dead
        if dead:
            raise Crash
        count += 1
        dead = at == count or at in kinds
        if dead and not lands:
            raise Crash

    async def after(kinds):
        if dead:
            raise Crash

    async def acquire(lease):
        if dead:
            raise Crash
        return await store.acquire(lease)

    tapped = Tapped(store, before, after)
    tapped.acquire = acquire
    return tapped


def failing_once(store, kind):
    """Refuses the first append that holds this kind of entry."""
    failures = [StoreError("The store is down.")]

    async def before(kinds):
        if kind in kinds and failures:
            raise failures.pop()

    return Tapped(store, before)
