"""Reading a conversation, with no lease, and following it as any process adds to it.

The folds of recent conversations are kept, so that the next verb reads only what has been added since.
"""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar
from weakref import finalize

from agentloop.core.codec import decode
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationNotFound
from agentloop.core.inputs import Access
from agentloop.core.journal import Decided, Endorsed, Entry
from agentloop.core.run import Run
from agentloop.engine.config import Config
from agentloop.observers.projection import View
from agentloop.providers.fallback import Route
from agentloop.stores.base import NO_JOURNAL, Key, Mark, Store
from agentloop.threads import PerProcess

T = TypeVar("T")
POLL_SECONDS = 0.05
MOST_FOLDS = 128
MOST_WEIGHT = 32_000_000
SLICE_SECONDS = 0.003

_polls: dict[tuple[asyncio.AbstractEventLoop, int, str], "_Poll"] = {}


class Folded(NamedTuple):
    conversation: Conversation
    journal: str
    length: int
    routes: list[Route]  # whose models wrote the memos
    memos: dict[int, dict[object, Any]]


@dataclass(slots=True)
class _Kept:
    folds: dict[Key, Folded] = field(default_factory=dict)  # oldest first
    weight: int = 0  # of them all. A fold does not change while it is here

    def take(self, key: Key) -> Folded | None:
        if fold := self.folds.pop(key, None):
            self.weight -= fold.conversation.weight
        return fold


# By store, since a service may build an agent for each request.
_kept: dict[int, _Kept] = {}
_keeping = PerProcess(threading.Lock)


def take(config: Config, key: Key) -> Folded | None:
    """It leaves the cache, so that no two verbs ever share a fold."""
    with _keeping.get():
        return kept.take(key) if (kept := _kept.get(id(config.store))) else None


def keep(config: Config, newest: Folded) -> None:
    """The oldest make room. The newest stays, whatever it weighs."""
    if not newest.conversation.exists:
        return
    with _keeping.get():
        if (kept := _kept.get(id(config.store))) is None:
            kept = _kept[id(config.store)] = _Kept()
            finalize(config.store, _kept.pop, id(config.store), None)
        kept.take(key := Key(config.name, newest.conversation.id))
        kept.weight += newest.conversation.weight
        while kept.folds and (len(kept.folds) >= MOST_FOLDS or kept.weight > MOST_WEIGHT):
            kept.take(next(iter(kept.folds)))
        kept.folds[key] = newest


async def catch_up(conversation: Conversation, commits: list[bytes]) -> None:
    async for commit in in_slices(commits):
        conversation.replay(decode([commit]))


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """However long the work on them takes, the event loop gets its turns."""
    began = time.monotonic()
    for item in items:
        if time.monotonic() - began > SLICE_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()
        yield item


async def read_cached(config: Config, access: Access, look: Callable[[Conversation, bool], T]) -> T:
    """It reads only what is new. The fold is only lent to `look`, with whether it is held, and changes afterwards."""
    key = Key(config.name, access.conversation)
    known = take(config, key)
    # The last known commit is read again, which shows that the store still has it.
    commits, held, journal = await config.store.read(key, known.length - 1 if known else 0)
    if known is None:
        known = Folded(Conversation(access.conversation, config.name), journal, len(commits), config.routes, {})
    elif commits and journal == known.journal:
        known, commits = known._replace(length=known.length + len(commits) - 1), commits[1:]
    else:
        return await read_cached(config, access, look)
    await catch_up(known.conversation, commits)
    try:
        access.check(known.conversation)
        return look(known.conversation, held)
    finally:
        keep(config, known)


async def latest_run(config: Config, access: Access) -> tuple[Run, bool]:
    """How it stands now, which may be well before the lease is free, and whether it is held."""
    return await read_cached(config, access, lambda conversation, held: (copy(conversation.run), held))


async def history(config: Config, access: Access) -> list[Entry]:
    entries: list[Entry] = []
    async with aclosing(follow(config, access, lambda _, entry: entries.append(entry))) as changes:
        await anext(changes)
    return [
        replace(each, note="") if access.is_owner and isinstance(each, Decided | Endorsed) else each for each in entries
    ]


async def read(config: Config, access: Access) -> View:
    if access.by is not None:  # a timeline needs each step of the fold
        async with aclosing(views(config, access)) as changes:
            return await anext(changes)
    view = View(config, for_staff=False)
    await read_cached(config, access, lambda fold, held: view.update(fold, is_tended=config.is_tended(fold, held=held)))
    return view


async def views(config: Config, access: Access) -> AsyncGenerator[View]:
    view = View(config, for_staff=access.by is not None)
    async with aclosing(follow(config, access, None if access.by is None else view.saw)) as changes:
        async for conversation, held in changes:
            view.update(conversation, is_tended=config.is_tended(conversation, held=held))
            yield view


async def follow(
    config: Config, access: Access, on_entry: Callable[[Conversation, Entry], None] | None, start: int = 0
) -> AsyncGenerator[tuple[Conversation, bool]]:
    """The fold, and whether it is held: now, and whenever the journal grows or the lease changes hands.

    `on_entry` sees the fold just after each entry, from the commit at `start` on.
    """
    key, mark = Key(config.name, access.conversation), NO_JOURNAL
    conversation = Conversation(access.conversation, config.name)
    while True:
        commits, held, journal = await config.store.read(key, mark.length)
        if mark.length and journal != mark.journal:
            raise ConversationNotFound(f"The conversation {access.conversation!r} has been deleted.")
        async for position, commit in in_slices(enumerate(commits, mark.length)):
            for entry in decode([commit]):
                conversation.add(entry, entry.at)  # which gives entries of format 1 their ids and names
                access.check(conversation)
                if on_entry and position >= start:
                    on_entry(conversation, entry)
        access.check(conversation)
        mark = Mark(journal, mark.length + len(commits), held)
        yield conversation, held
        await _changed(config.store, key, mark)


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
    """One poll of the store serves every follower on an event loop."""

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
