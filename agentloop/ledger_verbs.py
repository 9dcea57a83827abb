"""The verbs of `Agent` that look across its conversations. They take no lease, so they need only its store."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeAlias

from agentloop.background import blocking
from agentloop.core.allowances import Allowance
from agentloop.core.codec import decode
from agentloop.core.errors import InvalidInput, StoreError, suggest
from agentloop.core.inputs import MAX_PAGE, identifier
from agentloop.core.ledger import STAGES, STATES, Spending, Summary, WriteRecord
from agentloop.core.outcomes import moment
from agentloop.core.overview import AllowanceUse, Decisions, Overview, by_count
from agentloop.core.text import clean
from agentloop.observers.records import as_data
from agentloop.stores import queries, totals
from agentloop.stores.base import Key, Report, Store
from agentloop.stores.totals import DAY, day_of
from agentloop.toolkit.jobs import call_within
from agentloop.toolkit.policy import Policy

OnProgress: TypeAlias = Callable[[int, int], object]
LONGEST_SEARCH = 1000  # characters
USUAL_DAYS, MOST_DAYS = 30, 1100  # in an overview
_HALF_TICK = 0.5e-6  # times are shown to the nearest microsecond, and `since=row.at` must find that row


class LedgerVerbs(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def _store(self) -> Store: ...

    @property
    @abstractmethod
    def _standing(self) -> tuple[Policy, float]:
        """Its policy, and the time by its clock."""

    async def conversations(
        self,
        *,
        owner: str | None = None,
        state: str | None = None,
        since: datetime | None = None,
        text: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> list[Summary]:
        """Latest first. `text` is looked for, in any case, in ids, owners, users' messages and writes' arguments.

        For the next page, pass the last item's `cursor` as `after`.
        """
        filters = _filters(owner, state, since, text)
        filters.update(limit=_limit(limit), after=_place(after, "(.+)"))
        return await self._store.ledger(self.name, partial(queries.conversations, agent=self.name, **filters))

    async def count_conversations(
        self,
        *,
        owner: str | None = None,
        state: str | None = None,
        since: datetime | None = None,
        text: str | None = None,
    ) -> int:
        """How many `conversations` would give, over all of its pages."""
        filters = _filters(owner, state, since, text)
        return await self._store.ledger(self.name, partial(queries.count, agent=self.name, **filters))

    async def overview(self, *, since: datetime | None = None, until: datetime | None = None) -> Overview:
        """Spend, runs, decisions and writes from `since` and before `until`: by default, 30 days up to today's end."""
        (policy, now), ask = self._standing, partial(self._store.ledger, self.name)
        start, end = _period(since, until)
        last = day_of(now if end is None else end)
        first = last + 1 - USUAL_DAYS if start is None else day_of(start + 1e-6)
        if last - first >= MOST_DAYS or (start is not None and end is None and first > last):
            raise InvalidInput(f"An overview covers from 1 to {MOST_DAYS:,} days.")
        if not 0 <= first <= last + 1 < day_of(2**37):
            raise InvalidInput("An overview covers times from 1970 on, and before the year 6000.")
        since, until = since or moment(first * DAY), until or moment((last + 1) * DAY)
        start, end = since.timestamp() - _HALF_TICK, until.timestamp() - _HALF_TICK
        counts, approvals, handoffs = Counter[tuple[str, str, str]](), [], []
        for day in range(first, last + 1, 8):  # in pieces, so that runs get their turns at the store
            piece: dict[str, Any] = {"since": max(start, day * DAY), "until": min(end, (day + 8) * DAY)}
            counts += await ask(partial(queries.counted, agent=self.name, **piece))
            approvals += await ask(partial(queries.decided, agent=self.name, kind="approval_decided", **piece))
            handoffs += await ask(partial(queries.decided, agent=self.name, kind="handoff_decided", **piece))

        def of(*key: str) -> dict[str, int]:
            return by_count(Counter({each[2]: count for each, count in counts.items() if each[:2] == key}))

        spent = {each.key: each for each in await self.spending(since=since, until=until, group="day")}
        days = (spent.get(day) or Spending(day, 0, Decimal(0)) for day in map(queries.date_of, range(first, last + 1)))
        uses = [await self._use_of(each, min(now, end - 0.001)) for each in policy.allowances]
        writes = {tool: of(kind, tool) for kind, tool, _ in sorted(counts) if kind == "write"}
        decisions = Decisions.of(approvals), Decisions.of(handoffs)
        return Overview(since, until, tuple(days), tuple(uses), of("run", ""), of("handoff", ""), *decisions, writes)

    async def _use_of(self, allowance: Allowance, at: float) -> AllowanceUse:
        meter, terms = allowance.meter(at), (allowance.measure, allowance.per, allowance.period, allowance.most)
        ask, owners = partial(self._store.ledger, self.name), Counter[str]()
        if meter.per_owner:
            for day in range(day_of(meter.start), day_of(meter.end) + 1):  # so that runs get their turns at the store
                piece: dict[str, Any] = {"since": max(meter.start, day * DAY), "until": min(meter.end, (day + 1) * DAY)}
                find = partial(queries.used_by_owner, agent=self.name, measure=meter.measure, **piece)
                owners.update(await ask(find))
            used = Decimal(max(owners.values(), default=0))
        else:
            used = await ask(partial(totals.used, agent=self.name, meter=meter))
        return AllowanceUse(allowance.in_words, *terms, used, moment(meter.start), moment(meter.end))

    async def spending(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        group: Literal["owner", "model", "day"] = "owner",
    ) -> list[Spending]:
        """The tokens and dollars of the requests to models from `since` and before `until`. Days are in UTC."""
        column, ask = _one_of("group", group, ("owner", "model", "day")), partial(self._store.ledger, self.name)
        start, end = _period(since, until)
        rows = []
        for days in await ask(lambda sql: queries.spans(sql, self.name, start, end)):
            rows += await ask(partial(queries.spent, agent=self.name, days=days, since=start, until=end, group=column))
        return queries.spending(rows, column)

    async def writes(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        owner: str | None = None,
        tool: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> list[WriteRecord]:
        """The writes that started from `since` and before `until`, latest first. It pages as `conversations` does."""
        start, end = _period(since, until)
        find = partial(
            queries.writes,
            agent=self.name,
            since=start,
            until=end,
            owner=_id("owner", owner),
            tool=_id("tool", tool),
            limit=_limit(limit),
            after=_place(after, "([^:]+):(.+)"),
        )
        return await self._store.ledger(self.name, find)

    async def export_owner(self, owner: str, *, by: str, on_progress: OnProgress | None = None) -> dict[str, Any]:
        """All that is stored of one person, as JSON data. It includes what staff have noted."""
        owner, by, report = identifier("owner", owner), identifier("by", by), reporter(on_progress)
        states = await self._store.ledger(self.name, lambda sql: queries.states_of(sql, self.name, owner))
        conversations = []
        for done, (conversation, state) in enumerate(states.items()):
            await report(done, len(states))
            stored = await self._store.read(Key(self.name, conversation))
            entries = [entry for commit in stored.commits for entry in _entries(commit)]
            if entries and entries[0].get("owner", owner) == owner:  # its id may have passed to someone else since
                conversations.append({"conversation": conversation, "state": state, "entries": entries})
        writes = page = await self.writes(owner=owner, limit=MAX_PAGE)
        while len(page) == MAX_PAGE:
            writes = writes + (page := await self.writes(owner=owner, limit=MAX_PAGE, after=page[-1].cursor))
        spending = await self._store.ledger(self.name, lambda sql: queries.requests_of(sql, self.name, owner))
        await report(len(states), len(states))
        return {
            "agent": self.name,
            "owner": owner,
            "exported_by": by,
            "conversations": conversations,
            "writes": [
                {key: value for key, value in each.items() if key != "cursor"} for each in as_data(writes[::-1])
            ],
            "spending": spending,
        }

    async def migrate(self, *, on_progress: OnProgress | None = None) -> None:
        """Bring the store's tables up to date, and enter older journals in the ledger, now and not on first use."""
        await self._store.fill_ledger(self.name, reporter(on_progress))

    async def rebuild_ledger(self, *, on_progress: OnProgress | None = None) -> None:
        """Work the ledger out again from the journals. It keeps the figures of those that have been deleted."""
        await self._store.fill_ledger(self.name, reporter(on_progress), again=True)

    conversations_sync = blocking(conversations)
    count_conversations_sync = blocking(count_conversations)
    overview_sync = blocking(overview)
    spending_sync = blocking(spending)
    writes_sync = blocking(writes)
    export_owner_sync = blocking(export_owner)
    migrate_sync = blocking(migrate)
    rebuild_ledger_sync = blocking(rebuild_ledger)


def reporter(on_progress: OnProgress | None) -> Report:
    if on_progress is not None and not callable(on_progress):
        raise InvalidInput("on_progress= takes a function of two numbers: how many are done, and of how many.")

    async def report(done: int, total: int) -> None:
        if on_progress:
            await call_within(math.inf, on_progress, done, total)

    return report


def _entries(commit: bytes) -> list[dict[str, Any]]:
    try:
        return [as_data(entry) for entry in decode([commit])]
    except StoreError:  # it is stored all the same
        return [{"kind": "unreadable", "text": commit.decode(errors="replace")}]


def _filters(owner: str | None, state: str | None, since: object, text: object) -> dict[str, Any]:
    if not isinstance(text, str | None) or len(text or "") > LONGEST_SEARCH:
        raise InvalidInput(f"text= takes a string of at most {LONGEST_SEARCH:,} characters.")
    states = STATES if state is None else STAGES.get(state := _one_of("state", state, (*STATES, *STAGES)), (state,))
    return {"owner": _id("owner", owner), "states": states, "since": _time("since", since), "text": text}


def _id(name: str, value: str | None) -> str | None:
    return None if value is None else identifier(name, value)


def _one_of(name: str, value: object, known: tuple[str, ...]) -> str:
    if value not in known:
        raise InvalidInput(f"There is no {name} {str(value)[:40]!r}. {suggest(str(value)[:40], known)}")
    return known[known.index(value)]


def _limit(limit: object) -> int:
    if type(limit) is not int or not 0 < limit <= MAX_PAGE:
        raise InvalidInput(f"limit must be from 1 to {MAX_PAGE}. For more, page with after=.")
    return limit


def _time(name: str, time: object) -> float | None:
    if time is None:
        return None
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInput(f"{name}= takes a datetime with a time zone, such as datetime(2030, 1, 1, tzinfo=UTC).")
    return time.timestamp() - _HALF_TICK


def _period(since: object, until: object) -> tuple[float | None, float | None]:
    start, end = _time("since", since), _time("until", until)
    if start is not None and end is not None and end < start:
        raise InvalidInput("until= is before since=. Swap them.")
    return start, end


def _place(cursor: object, rest: str) -> tuple[Any, ...]:
    if cursor is None or cursor == "":
        return (None,)
    pattern = rf"(-?[0-9]{{1,16}}\.[0-9]{{1,20}}):{rest}"
    if isinstance(cursor, str) and (match := re.fullmatch(pattern, clean(cursor), re.DOTALL)):
        return float(match[1]), *match.groups()[1:]
    raise InvalidInput("after= takes the `.cursor` of the last item of the page before.")
