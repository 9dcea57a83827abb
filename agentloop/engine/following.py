"""Following a conversation as any process adds to it. One poll of the store serves every follower on an event loop."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationNotFound
from agentloop.core.journal import Entry, decode
from agentloop.engine.access import Access, Snapshot
from agentloop.engine.folds import in_slices
from agentloop.engine.setup import Setup
from agentloop.stores.base import NO_JOURNAL, Key, Mark, Store

POLL_SECONDS = 0.05

_polls: dict[tuple[asyncio.AbstractEventLoop, int, str], "_Poll"] = {}


async def follow(
    setup: Setup, access: Access, on_entry: Callable[[Conversation, Entry, int], None] | None = None
) -> AsyncGenerator[Snapshot]:
    """A snapshot now, and another whenever the journal grows or the lease changes hands.

    Each has only the entries that are new, and all share one fold. `on_entry` sees the fold just after each entry,
    with the number of its commit. Raises `ConversationNotFound` if the conversation is deleted.
    """
    key, folded, mark = Key(setup.name, access.conversation), Conversation(access.conversation), NO_JOURNAL
    while True:
        commits, held, journal = await setup.store.read(key, mark.length)
        if mark.length and journal != mark.journal:
            raise ConversationNotFound(f"The conversation {access.conversation!r} has been deleted.")
        entries = []
        async for position, commit in in_slices(enumerate(commits, mark.length)):
            for entry in decode([commit]):
                folded.apply(entry)
                access.check(folded)
                entries.append(entry)
                if on_entry:
                    on_entry(folded, entry, position)
        access.check(folded)
        mark = Mark(journal, mark.length + len(commits), held)
        yield Snapshot(folded, entries, held)
        await _changed(setup.store, key, mark)


async def _changed(store: Store, key: Key, mark: Mark) -> None:
    loop = asyncio.get_running_loop()
    name = loop, id(store), key.agent
    if name not in _polls:
        _polls[name] = _Poll(store, name)
    waiters, waiter = _polls[name].waiters, loop.create_future()
    waiters[waiter] = key.conversation, mark
    try:
        await waiter
    finally:
        del waiters[waiter]


class _Poll:
    def __init__(self, store: Store, name: tuple[asyncio.AbstractEventLoop, int, str]) -> None:
        self.waiters: dict[asyncio.Future[None], tuple[str, Mark]] = {}
        self._task = asyncio.create_task(self._run(store, name))

    async def _run(self, store: Store, name: tuple[asyncio.AbstractEventLoop, int, str]) -> None:
        pause = POLL_SECONDS
        try:
            while self.waiters:
                await asyncio.sleep(pause)
                began = time.monotonic()
                await self._look(store, name[2])
                # However many follow, polling takes a small part of the store's time.
                pause = min(max(POLL_SECONDS, 5 * (time.monotonic() - began)), 1)
        finally:
            del _polls[name]

    async def _look(self, store: Store, agent: str) -> None:
        waiting = dict(self.waiters)
        try:
            marks = await store.marks(agent, list({conversation for conversation, _ in waiting.values()}))
        except Exception:
            marks = None  # each follower meets the error in its own read
        for waiter, (conversation, mark) in waiting.items():
            if not waiter.done() and (marks is None or marks.get(conversation, NO_JOURNAL) != mark):
                waiter.set_result(None)
