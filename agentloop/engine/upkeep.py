"""Work across all of an agent's conversations: the inbox, the sweep and pruning."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import Any

from agentloop.core.errors import ConversationBusy, InvalidInput
from agentloop.core.outcomes import HandedOff, NeedsApproval, Working
from agentloop.core.text import clean
from agentloop.core.views import abridged, view
from agentloop.engine import carrying
from agentloop.engine.access import read
from agentloop.engine.decisions import erase_if_idle
from agentloop.engine.jobs import call_within
from agentloop.engine.log import log_error
from agentloop.engine.serving import serve
from agentloop.engine.setup import Setup
from agentloop.engine.worker import Worker
from agentloop.stores.base import Place

MAX_PAGE = 1000
AT_ONCE = 32

OnError = Callable[[str, Exception], object]


async def inbox(setup: Setup, limit: int, after: str | None) -> list[HandedOff | NeedsApproval | Working]:
    if not isinstance(limit, int) or not 0 < limit <= MAX_PAGE:
        raise InvalidInput(f"limit must be from 1 to {MAX_PAGE}. For more, page with after=.")
    place = _place(after) if after else Place(-math.inf, "")
    items: list[HandedOff | NeedsApproval | Working] = []
    # A short page means the end, so one that has lost items is filled up.
    while len(items) < limit and (places := await setup.store.waiting(setup.name, place, limit - len(items))):
        for place in places:
            try:
                items += await _waiting_at(setup, place)
            except Exception as error:  # one damaged journal must not hide the rest
                log_error("inbox_item_unreadable", error, agent=setup.name, conversation=place.conversation)
    return items


def _place(cursor: str) -> Place:
    if isinstance(cursor, str) and (match := re.fullmatch(r"([0-9]+\.[0-9]+):(.+)", clean(cursor), re.DOTALL)):
        return Place(float(match[1]), match[2])
    raise InvalidInput("after= takes the `.cursor` of the last item of the page before.")


async def _waiting_at(setup: Setup, place: Place) -> list[Any]:
    """Nothing if it has moved since it was listed: its new cursor would jump over the items in between."""
    folded, _, held = await read(setup, place.conversation)
    if not folded.exists or setup.attention(folded).since != place.since:
        return []
    if folded.run.is_working and setup.is_tended(folded, held=held):
        return []
    item: Any = view(folded, folded.run, setup.output.load, held=held)
    return [abridged(item)]


async def sweep(setup: Setup, on_error: OnError | None) -> list[Any]:
    due = await setup.store.due(setup.name, time.time())
    if setup.workers:
        for conversation in due:
            await setup.workers.wake(setup.name, conversation)
        return []
    found = await _each(setup, due, carrying.sweep, on_error)
    return [outcome for outcome in found.values() if outcome]


async def prune(setup: Setup, older_than: timedelta, on_error: OnError | None) -> list[str]:
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise InvalidInput("older_than must be a timedelta of zero or more.")
    before = time.time() - older_than.total_seconds()
    idle = await setup.store.idle(setup.name, before)
    found = await _each(setup, idle, partial(erase_if_idle, before=before), on_error)
    return [conversation for conversation, erased in found.items() if erased]


async def _each(
    setup: Setup, conversations: list[str], verb: Callable[[Worker], Awaitable[Any]], on_error: OnError | None
) -> dict[str, Any]:
    """Passes over a conversation that is busy. One that fails is logged, and does not stop the others."""
    results, failures, queue = {}, {}, iter(conversations)

    async def take() -> None:
        for conversation in queue:
            try:
                results[conversation] = await serve(setup, conversation, verb, patience=0)
            except ConversationBusy:
                pass
            except Exception as error:
                log_error("upkeep_failed", error, agent=setup.name, conversation=conversation)
                failures[conversation] = error

    await asyncio.gather(*(take() for _ in range(min(AT_ONCE, len(conversations)))))
    if on_error:
        for failure in failures.items():
            await call_within(math.inf, on_error, *failure)
    return results
