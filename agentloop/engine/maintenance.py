"""Work across all of an agent's conversations: the inbox, the sweep, pruning and deleting an owner."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, get_args

from agentloop.core.conversation import Conversation
from agentloop.core.errors import (
    AgentLoopError,
    ConversationBusy,
    InvalidInput,
    StoreError,
    UnsettledWrite,
    WrongState,
    suggest,
)
from agentloop.core.inputs import MAX_PAGE, Access, identifier
from agentloop.core.ledger import WORKING, InboxCounts, Kind, heading
from agentloop.core.outcomes import HandedOff, NeedsApproval, Working
from agentloop.core.states import State
from agentloop.core.text import clean
from agentloop.core.views import abridged
from agentloop.engine import reader, verbs
from agentloop.engine.config import Config
from agentloop.engine.session import Session
from agentloop.engine.tasks import serve
from agentloop.observers.log import log_error
from agentloop.stores import erasure, queries
from agentloop.stores.base import Key, Place, Report
from agentloop.toolkit.jobs import call_within

AT_ONCE = 32
KINDS = get_args(Kind)

OnError = Callable[[str, Exception], object]


async def inbox(
    config: Config,
    limit: int,
    after: str | None,
    kind: Kind | None,
    claimed_by: str | None,
    unread: bool,
) -> list[HandedOff | NeedsApproval | Working]:
    if not isinstance(limit, int) or not 0 < limit <= MAX_PAGE:
        raise InvalidInput(f"limit must be from 1 to {MAX_PAGE}. For more, page with after=.")
    if kind not in (None, *KINDS):
        raise InvalidInput(f"There is no kind {str(kind)[:40]!r}. {suggest(str(kind)[:40], KINDS)}")
    taker = claimed_by if claimed_by in (None, "") else identifier("claimed_by", claimed_by)

    async def following(place: Place, most: int) -> list[Place]:
        if kind is None and taker is None and not unread:  # which need not wait for a ledger that is being filled
            return await config.store.waiting(config.name, place, most)
        find = partial(queries.resting, agent=config.name, kind=kind, claimed_by=taker, unread=unread, after=place)
        places = [Place(*row) for row in await config.store.ledger(config.name, partial(find, limit=most))]
        if kind in (None, "abandoned") and not unread:
            places += [each for each, who in await _abandoned(config) if each > place and taker in (None, who)]
        return sorted(places)[:most]

    place = _place(after) if after else Place(-math.inf, "")
    items: list[HandedOff | NeedsApproval | Working] = []
    # A short page means the end, so one that has lost items is filled up.
    while len(items) < limit and (places := await following(place, limit - len(items))):
        for place in places:
            items += await _waiting_at(config, place)
    return items


async def count_inbox(config: Config) -> InboxCounts:
    rows = await config.store.ledger(config.name, lambda sql: queries.resting_counts(sql, config.name))
    kinds, takers = Counter[Any](dict.fromkeys(KINDS, 0)), Counter[str]()
    for kind, taker, count, _ in rows + [("abandoned", who, 1, 0) for _, who in await _abandoned(config)]:
        kinds[kind] += count
        takers[taker] += count
    unclaimed = takers.pop("", 0)
    return InboxCounts(kinds.total(), dict(kinds), dict(takers), unclaimed, sum(row[3] for row in rows))


async def _abandoned(config: Config) -> list[tuple[Place, str]]:
    """Each with who has claimed it. The ledger can't know them, as a worker that dies writes nothing."""
    rows = await config.store.ledger(config.name, lambda sql: queries.at_work(sql, config.name))
    marks = await config.store.marks(config.name, [name for _, name, _ in rows]) if rows else {}
    loose = [(Place(since, name), who) for since, name, who in rows if name in marks and not marks[name].held]
    return [each for each in loose if not config.workers or await _waiting_at(config, each[0])]  # it may be queued


def _place(cursor: str) -> Place:
    if isinstance(cursor, str) and (match := re.fullmatch(r"([0-9]+\.[0-9]+):(.+)", clean(cursor), re.DOTALL)):
        return Place(float(match[1]), match[2])
    raise InvalidInput("after= takes the `.cursor` of the last item of the page before.")


async def _waiting_at(config: Config, place: Place) -> list[Any]:
    """Nothing if it has moved since it was listed: its new cursor would jump over the items in between."""
    folded = Conversation(place.conversation, config.name)
    try:
        commits, held, _ = await config.store.read(Key(config.name, place.conversation))
        await reader.catch_up(folded, commits)
        if not folded.exists or config.attention(folded).since != place.since:
            return []
        if folded.run.is_working and config.is_tended(folded, held=held):
            return []
        return [abridged(config.outcome(folded, folded.run, held))]
    except Exception as error:  # one damaged journal must not hide the rest
        log_error("inbox_item_unreadable", error, agent=config.name, conversation=place.conversation)
        return []


async def sweep(config: Config, on_error: OnError | None) -> list[Any]:
    await config.store.expire(config.name, config.clock.time())
    return await _sweep(config, await config.store.due(config.name, config.clock.time()), on_error)


async def follow_up(config: Config, access: Access) -> None:
    """After a verb that ends a run without a model: events that had to wait for that begin the next one."""

    def has_work(conversation: Conversation, held: bool) -> bool:
        is_owed = conversation.unseen_events or (config.workers and conversation.answers)
        return conversation.run.is_over and bool(is_owed)

    with suppress(AgentLoopError):  # the verb has worked, and any sweep does the rest
        if await reader.read_cached(config, access, has_work):
            await _sweep(config, [access.conversation], None)


async def _sweep(config: Config, due: list[str], on_error: OnError | None) -> list[Any]:
    if config.workers:
        for conversation in due:
            await config.workers.wake(config.name, conversation)
        return []
    found = await _each(config, due, verbs.sweep, on_error)
    return [outcome for outcome in found.values() if outcome]


async def recover(config: Config, conversation: str) -> float | None:
    async def next_due(session: Session) -> float | None:
        return config.attention(session.conversation).due if session.conversation.exists else None

    await serve(config, conversation, verbs.sweep, patience=60)
    due = await serve(config, conversation, next_due, patience=60)
    return None if due is None else max(due - config.clock.time(), 0)


async def prune(config: Config, older_than: timedelta, on_error: OnError | None) -> list[str]:
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise InvalidInput("older_than must be a timedelta of zero or more.")
    before = config.clock.time() - older_than.total_seconds()
    await config.store.expire(config.name, config.clock.time())
    idle = await config.store.idle(config.name, before)
    found = await _each(config, idle, partial(verbs.erase, idle_since=before), on_error)
    return [conversation for conversation, erased in found.items() if erased]


async def delete_owner(config: Config, owner: str, report: Report) -> list[str]:
    """Each conversation is judged again under its lease, in case it has moved on since they all were."""
    erased: list[str] = []
    ask, kept = partial(config.store.ledger, config.name), config.amounts(integers=False)
    states = partial(queries.states_of, agent=config.name, owner=owner)

    async def is_theirs(session: Session) -> bool:
        if not session.conversation.exists or session.conversation.owner != owner:
            return False
        _refuse_a_case(session.conversation.id, heading(session.conversation).state)
        return True

    async def erase(session: Session) -> bool:
        return await is_theirs(session) and await verbs.erase(session)

    await config.store.expire(config.name, config.clock.time())
    while True:
        for conversation, state in (await ask(states)).items():
            if state == WORKING:  # a live run is left to end, since it may end in a case
                await serve(config, conversation, is_theirs)
        for conversation, tool, status in await ask(lambda sql: queries.open_writes(sql, config.name, owner)):
            how = "`complete`" if status == "waiting" else "`settle`" if status == "unknown" else "`resume`"
            raise UnsettledWrite(f"{tool} in {conversation!r} is {status}, so this owner stays. First {how} it.")
        found = await ask(states)
        for conversation, state in found.items():
            _refuse_a_case(conversation, state)
        done = len(erased)
        for number, conversation in enumerate(found, done):
            await report(number, done + len(found))
            if await serve(config, conversation, erase):
                erased.append(conversation)
        if found and len(erased) == done and found == await ask(states):
            raise StoreError("The ledger lists conversations that no journal shows to be this owner's. Rebuild it.")
        if await ask(lambda sql: erasure.forget(sql, config.name, owner, config.clock.time(), kept), writes=True):
            break
    await config.store.scrub()
    await report(len(erased), len(erased))
    return erased


def _refuse_a_case(conversation: str, state: str) -> None:
    if state in (State.HANDED_OFF, State.AWAITING_APPROVAL):
        raise WrongState(f"Conversation {conversation!r} is {state}, so this owner stays. First decide or `cancel` it.")


async def _each(
    config: Config, conversations: list[str], verb: Callable[[Session], Awaitable[Any]], on_error: OnError | None
) -> dict[str, Any]:
    """Passes over a conversation that is busy. One that fails is logged, and does not stop the others."""
    results, failures, queue = {}, {}, iter(conversations)

    async def take() -> None:
        for conversation in queue:
            try:
                results[conversation] = await serve(config, conversation, verb, patience=0)
            except ConversationBusy:
                pass
            except Exception as error:
                log_error("upkeep_failed", error, agent=config.name, conversation=conversation)
                failures[conversation] = error

    await asyncio.gather(*(take() for _ in range(min(AT_ONCE, len(conversations)))))
    if on_error:
        for failure in failures.items():
            await call_within(math.inf, on_error, *failure)
    return results
