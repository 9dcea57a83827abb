"""The folds of recent conversations, kept so that the next verb reads only what has been added since."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any, NamedTuple, TypeVar
from weakref import finalize

from agentloop.core.conversation import Conversation
from agentloop.core.journal import decode
from agentloop.engine.config import Config
from agentloop.providers.fallback import Route
from agentloop.stores.base import Key

T = TypeVar("T")
MOST_FOLDS = 128
MOST_WEIGHT = 32_000_000
SLICE_SECONDS = 0.003


class Folded(NamedTuple):
    conversation: Conversation
    journal: str
    length: int
    routes: list[Route]  # whose models wrote the memos
    memos: dict[int, dict[object, Any]]


# By store, since a service may build an agent for each request.
_kept: dict[int, dict[Key, Folded]] = {}


def take(config: Config, key: Key) -> Folded | None:
    """It leaves the cache, so that no two verbs ever share a fold."""
    return _kept.get(id(config.store), {}).pop(key, None)


def keep(config: Config, newest: Folded) -> None:
    """The oldest make room. The newest stays, whatever it weighs."""
    if not newest.conversation.exists:
        return
    if id(config.store) not in _kept:
        finalize(config.store, _kept.pop, id(config.store), None)
    kept = _kept.setdefault(id(config.store), {})
    kept[Key(config.name, newest.conversation.id)] = newest
    folds = kept.copy()  # other threads use it too
    count, weight = len(folds), sum([each.conversation.weight for each in folds.values()])
    for key, oldest in folds.items():
        if count == 1 or (count <= MOST_FOLDS and weight <= MOST_WEIGHT):
            break
        kept.pop(key, None)
        count, weight = count - 1, weight - oldest.conversation.weight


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
