"""Questions about all of an agent's conversations, answered from the ledger alone.

Where a column is given as `x || ''` or `+x`, that keeps the planner off an index that would serve the query worse.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from agentloop.core.allowances import SPENDING
from agentloop.core.ledger import COUNTED, STATES, WORKING, Spending, Summary, WriteRecord, amount_of
from agentloop.core.outcomes import moment
from agentloop.core.states import Status
from agentloop.core.text import json_or_text
from agentloop.stores import search
from agentloop.stores.dialects import Transaction, placeholders
from agentloop.stores.totals import ALIAS, DAY, day_of, dollars, spend_days

DAYS_AT_ONCE = 32  # of spending, so that no statement runs for long

_ERASED = re.compile(f"{ALIAS}([0-9a-f]{{32}})?")
_SUMMARIES = "SELECT id, owner, state, request, updated, reason, kind, claimed_by, unread FROM agentloop_summaries"
_AROUND = 40  # characters before and after the text that was found


class Where(NamedTuple):
    conditions: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()

    def also(self, condition: str, *values: Any) -> "Where":
        """A filter that was not given, and so is None, adds nothing."""
        return self if None in values else Where((*self.conditions, condition), (*self.values, *values))

    def among(self, column: str, choices: Sequence[str]) -> "Where":
        return self.also(f"{column} IN ({placeholders(choices)})", *choices)

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self.conditions)}"


def conversations(
    sql: Transaction,
    agent: str,
    *,
    owner: str | None = None,
    states: Sequence[str] = STATES,
    since: float | None = None,
    text: str | None = None,
    limit: int,
    after: tuple[Any, ...] = (None,),
) -> list[Summary]:
    where = Where().also("agent = ?", agent).also("updated >= ?", since).also("(updated, id) < (?, ?)", *after)
    has_text = _has_text(sql, search.folded(text)) if text else ("", None)
    if owner is not None:
        rows = _latest(sql, [where.also("owner = ?", owner).among("state || ''", states).also(*has_text)], limit)
    else:
        # Common text is among the latest. For rare text, reading the table through is quicker than its index.
        each_state = [where.also("state = ?", each) for each in states]
        recent = _time_of_nth(sql, each_state, 10 * limit) if text else None
        rows = _latest(sql, [each.also("updated >= ?", recent).also(*has_text) for each in each_state], limit)
        if recent is not None and len(rows) < limit:
            where = _throughout(agent, states, since, has_text).also("(+updated, id) < (?, ?)", *after)
            rows = sql(f"{_SUMMARIES} {where} ORDER BY +updated DESC, id DESC LIMIT ?", *where.values, limit)
    found = [_summary(*row) for row in rows]
    return _with_excerpts(sql, agent, found, search.folded(text)) if text else found


def count(
    sql: Transaction, agent: str, *, owner: str | None, states: Sequence[str], since: float | None, text: str | None
) -> int:
    if text or owner is not None:
        has_text = _has_text(sql, search.folded(text)) if text else ("", None)
        where = _throughout(agent, states, since, has_text).also("owner = ?", owner)
    else:
        where = Where().also("agent = ?", agent).among("state", states).also("updated >= ?", since)
    return int(sql(f"SELECT COUNT(*) FROM agentloop_summaries {where}", *where.values)[0][0])


def resting(
    sql: Transaction,
    agent: str,
    *,
    kind: str | None,
    claimed_by: str | None,
    unread: bool,
    after: tuple[float, str],
    limit: int,
) -> list[tuple[float, str]]:
    """The places in the inbox of runs that rest there."""
    where = Where().also("agent = ? AND kind <> ''", agent).also("kind = ?", kind).also("claimed_by = ?", claimed_by)
    where = (where.also("unread <> ''") if unread else where).also("(since, id) > (?, ?)", *after)
    return sql(f"SELECT since, id FROM agentloop_summaries {where} ORDER BY since, id LIMIT {limit}", *where.values)


def resting_counts(sql: Transaction, agent: str) -> list[tuple[str, str, int, int]]:
    """For each kind and taker: how many there are, and how many of them are unread."""
    query = """SELECT kind, claimed_by, COUNT(*), COUNT(NULLIF(unread, '')) FROM agentloop_summaries
        WHERE agent = ? AND kind <> '' GROUP BY kind, claimed_by"""
    return sql(query, agent)


def at_work(sql: Transaction, agent: str) -> list[tuple[float, str, str]]:
    """The place and taker of each run that is in the inbox unless a worker has it."""
    query = """SELECT since, id, claimed_by FROM agentloop_summaries
        WHERE agent = ? AND state = ? AND since IS NOT NULL ORDER BY updated"""  # or SQLite reads the whole table
    return sql(query, agent, WORKING)


def counted(sql: Transaction, agent: str, since: float, until: float) -> Counter[tuple[str, str, str]]:
    """Runs by outcome, handoffs by reason, and writes by tool and status."""
    period = "WHERE agent = ? AND at >= ? AND at < ?"
    tallies = f"""SELECT kind, '', result, COUNT(*) FROM agentloop_tallies {period} AND kind IN ('run', 'handoff')
        GROUP BY kind, result"""
    writes = f"SELECT 'write', tool, status, COUNT(*) FROM agentloop_writes {period} GROUP BY status, tool"
    return Counter({row[:3]: row[3] for query in (tallies, writes) for row in sql(query, agent, since, until)})


def decided(sql: Transaction, agent: str, kind: str, since: float, until: float) -> list[tuple[str, float]]:
    query = "SELECT result, seconds FROM agentloop_tallies WHERE agent = ? AND kind = ? AND at >= ? AND at < ?"
    return sql(query, agent, kind, since, until)


def writes(
    sql: Transaction,
    agent: str,
    *,
    since: float | None = None,
    until: float | None = None,
    owner: str | None = None,
    tool: str | None = None,
    limit: int,
    after: tuple[Any, ...] = (None,),
) -> list[WriteRecord]:
    where = Where().also("agent = ?", agent).also("owner = ?", owner).also("at >= ?", since)
    where = where.also("tool = ?" if owner is None else "tool || '' = ?", tool)
    if after[0] is not None and (until is None or after[0] < until):  # one upper bound, for the index to start from
        where = where.also("at <= ?", after[0]).also("(+at, journal, call) < (?, ?, ?)", *after)
    else:
        where = where.also("at < ?", until)
    query = f"""SELECT conversation, owner, call, tool, arguments, status, idempotency_key, at, approvers, journal
        FROM agentloop_writes {where} ORDER BY at DESC, journal DESC, call DESC LIMIT ?"""
    return [_write(*row) for row in sql(query, *where.values, limit)]


def spans(sql: Transaction, agent: str, since: float | None, until: float | None) -> list[range]:
    """The days between those times on which anything may have been spent, a few at a time."""
    days = spend_days(sql, agent)
    first = days.start if since is None else max(days.start, day_of(since))
    stop = days.stop if until is None else min(days.stop, day_of(until) + 1)
    return [range(day, min(day + DAYS_AT_ONCE, stop)) for day in range(first, stop, DAYS_AT_ONCE)]


def spent(sql: Transaction, agent: str, days: range, since: float | None, until: float | None, group: str) -> list[Any]:
    """Rows of a key, tokens and nanodollars. `group` is a column's name, and never a user's text."""
    where = Where().also("agent = ?", agent).also("day >= ? AND day < ?", days.start, days.stop)
    where = where.also("at >= ?", since).also("at < ?", until)
    source = f"agentloop_spend {where}"
    if sql.clustered and group != "day":  # SQLite groups by sorting, so most is first summed in the order of the key
        key = "day, owner, model" if group == "model" else "day, owner"
        source = f"(SELECT {group}, SUM(tokens) AS tokens, SUM(nanos) AS nanos FROM {source} GROUP BY {key})"
    return sql(f"SELECT {group}, SUM(tokens), SUM(nanos) FROM {source} GROUP BY {group}", *where.values)


def spending(rows: Iterable[Sequence[Any]], group: str) -> list[Spending]:
    """From what `spent` gave. Days are in order, and otherwise the dearest is first."""
    sums: dict[str | None, tuple[int, int]] = {}
    for found, tokens, nanos in rows:
        if tokens or nanos:  # a request in flight has a row, and has not been charged
            key = date_of(found) if group == "day" else _owner(found) if group == "owner" else found or None
            so_far = sums.get(key, (0, 0))
            sums[key] = so_far[0] + int(tokens), so_far[1] + int(nanos)
    keys = sorted(sums, key=lambda key: key or "")
    if group != "day":
        keys.sort(key=lambda key: sums[key][::-1], reverse=True)
    return [Spending(key, sums[key][0], dollars(sums[key][1])) for key in keys]


def used_by_owner(sql: Transaction, agent: str, measure: str, since: float, until: float) -> dict[str, Decimal]:
    """What each owner has used of an allowance within one UTC day. Owners who have lost their alias are left out."""
    used, tool = defaultdict[str, Decimal](Decimal), measure.partition(".")[0]
    within, values = "agent = ? AND owner <> ? AND at >= ? AND at < ?", (agent, ALIAS, since, until)
    rows: Iterable[Sequence[Any]]
    if measure in SPENDING:
        query = f"SELECT owner, SUM(tokens), SUM(nanos) FROM agentloop_spend WHERE {within} AND day = ? GROUP BY owner"
        sums = sql(query, *values, day_of(since))
        rows = ((owner, dollars(int(nanos)) if measure == "cost" else tokens) for owner, tokens, nanos in sums)
    else:
        query = f"""SELECT owner, arguments FROM agentloop_writes
            WHERE {within} AND tool = ? AND status IN ({placeholders(COUNTED)})"""
        writes = sql(query, *values, tool, *map(str, COUNTED))
        rows = ((owner, amount_of(measure, tool, arguments) or 0) for owner, arguments in writes)
    for owner, amount in rows:
        used[owner] += amount
    return used


def requests_of(sql: Transaction, agent: str, owner: str) -> list[dict[str, Any]]:
    """Each request to a model that an owner's conversations have been charged for, as JSON data."""
    days = ", ".join(map(str, spend_days(sql, agent)))
    query = f"SELECT at, model, tokens, nanos FROM agentloop_spend WHERE agent = ? AND day IN ({days}) AND owner = ?"
    return [
        {"at": moment(at).isoformat(), "model": model, "tokens": tokens, "cost": f"{dollars(nanos):f}"}
        for at, model, tokens, nanos in sorted(sql(query, agent, owner) if days else ())
        if tokens or nanos
    ]


def states_of(sql: Transaction, agent: str, owner: str) -> dict[str, str]:
    """Of each of an owner's conversations, oldest first."""
    query = "SELECT id, state FROM agentloop_summaries WHERE agent = ? AND owner = ? ORDER BY updated, id"
    return dict(sql(query, agent, owner))


def open_writes(sql: Transaction, agent: str, owner: str) -> list[tuple[str, str, str]]:
    """The conversation, tool and status of each of an owner's writes that has no final result."""
    query = (
        "SELECT conversation, tool, status FROM agentloop_writes WHERE agent = ? AND owner = ? AND status IN (?, ?, ?)"
    )
    return sql(query, agent, owner, *map(str, (Status.PENDING, Status.WAITING, Status.UNKNOWN)))


def _throughout(agent: str, states: Sequence[str], since: float | None, has_text: tuple[Any, ...]) -> Where:
    """For reading the table through."""
    where = Where().also(*has_text).also("agent = ?", agent).also("+updated >= ?", since)
    return where if states == STATES else where.among("state || ''", states)


def _with_excerpts(sql: Transaction, agent: str, found: list[Summary], text: str) -> list[Summary]:
    def shows_it(each: Summary) -> bool:
        return any(text in search.folded(part) for part in (each.conversation, each.owner or "", each.request))

    if not (names := [each.conversation for each in found if not shows_it(each)]):
        return found
    where = Where().also("agent = ?", agent).among("id", names)
    source = f"SELECT id, search, {sql.position}(search, ?) - {_AROUND} AS start FROM agentloop_summaries {where}"
    query = f"SELECT id, substr(search, CASE WHEN start > 0 THEN start ELSE 1 END, {len(text) + 2 * _AROUND})"
    around = dict(sql(f"{query} FROM ({source}) AS one", text, *where.values))
    return [replace(each, found=search.text_with(around.get(each.conversation, ""), text)) for each in found]


def _has_text(sql: Transaction, text: str) -> tuple[Any, ...]:
    """A condition and its parameters. CASE makes the cheap test come first."""
    wanted = {column: bits for column, bits in zip(search.COLUMNS, search.bits(text), strict=True) if bits}
    contains, parameter = sql.contains("search", text)
    if not wanted:
        return contains, parameter
    has_bits = " AND ".join(f"(~{column}) & ? = 0" for column in wanted)
    return f"CASE WHEN {has_bits} THEN {contains} ELSE FALSE END", *wanted.values(), parameter


def _latest(sql: Transaction, choices: list[Where], limit: int) -> list[Any]:
    """Each choice is in the order of an index."""
    order = f"ORDER BY updated DESC, id DESC LIMIT {limit}"
    each = " UNION ALL ".join(f"SELECT * FROM ({_SUMMARIES} {where} {order}) AS one" for where in choices)
    return sql(f"{each} {order}", *(value for where in choices for value in where.values))


def _time_of_nth(sql: Transaction, choices: list[Where], nth: int) -> float | None:
    """The latest among the choices, or None if none of them has that many."""
    order = f"ORDER BY updated DESC LIMIT 1 OFFSET {nth}"
    each = ", ".join(f"(SELECT updated FROM agentloop_summaries {where} {order})" for where in choices)
    times = sql(f"SELECT {each}", *(value for where in choices for value in where.values))[0]
    return max((time for time in times if time is not None), default=None)


def _summary(*row: Any) -> Summary:
    name, owner, state, request, updated, reason, kind, claimed_by, unread = row
    case = reason or None, kind or None, claimed_by or None, unread
    return Summary(name, owner or None, state, request, moment(updated), f"{updated!r}:{name}", *case)


def _write(*row: Any) -> WriteRecord:
    conversation, owner, call, tool, arguments, status, key, at, approvers, journal = row
    given = given if isinstance(given := json_or_text(arguments), dict) else {}
    rest = Status(status), key, moment(at), tuple(json.loads(approvers)), f"{at!r}:{journal}:{call}"
    return WriteRecord(conversation or None, _owner(owner), call, tool, given, *rest)


def _owner(stored: str) -> str | None:
    return None if not stored or _ERASED.fullmatch(stored) else stored


def date_of(day: int) -> str:
    return moment(day * DAY).date().isoformat()
