"""Running totals, against which allowances are claimed.

A total is summed from the ledger's rows on first use, and every later commit keeps it up to date. So dropping one
loses nothing. A commit takes shared locks before it looks for totals, and a new total is summed under `exclude`:
either the commit finds the total, or the total finds the commit's rows.
"""

import hmac
import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from agentloop.core.allowances import EXACT
from agentloop.core.ledger import COUNTED, NANOS, Claim, Meter, NoRoom, Spend, Total, Write, amount_of
from agentloop.stores.dialects import Statement, Transaction, Upsert, placeholders

DAY = 86_400
ALIAS = "erased:"  # begins what stands for an owner's id

_ZERO = Total(Decimal(0), Decimal(0))
_PAGE = 10_000
_KEY = "agent, whose, measure, starts, ends"
# The unary plus keeps the planner off the index of everyone's totals by their end. Given `whose IN`, it would read
# all the totals of an agent that it has no statistics for.
_THEIRS = "agent = ? AND whose = ? AND +ends > ? AND starts <= ?"
_SET = Upsert("agentloop_totals", _KEY, "used, held", "used = excluded.used, held = excluded.held")


class NotReady(Exception):
    """A total has yet to be made, or conversations have yet to be entered in the ledger."""


class Known(NamedTuple):
    """What a commit must know beforehand. It requires that this still holds, so a store can remember it."""

    secret: str
    measures: frozenset[tuple[str, bool]]  # with `per_owner`, of every total that it could touch, and perhaps more


def day_of(at: float) -> int:
    return int(at // DAY)


def spend_days(sql: Transaction, agent: str) -> range:
    """From the first day on which the agent has spent to the last."""
    edge = "(SELECT {}(day) FROM agentloop_spend WHERE agent = ?)"
    first, last = sql(f"SELECT {edge.format('MIN')}, {edge.format('MAX')}", agent, agent)[0]
    return range(0) if first is None else range(first, last + 1)


def dollars(nanos: int) -> Decimal:
    return EXACT.divide(nanos, NANOS)


def secret_of(sql: Transaction) -> str:
    return str(sql("SELECT value FROM agentloop_hash_key")[0][0])


def hashed(secret: str, agent: str, text: str) -> str:
    return hmac.digest(secret.encode(), f"{agent}\0{text}".encode(), "sha256")[:16].hex()


def alias_of(secret: str, agent: str, owner: str) -> str:
    return ALIAS + hashed(secret, agent, owner)


def read(sql: Transaction, agent: str, owner: str, meters: Sequence[Meter]) -> list[Total]:
    times = [meter.start for meter in meters]
    return _of(_find(sql, agent, alias_of(secret_of(sql), agent, owner), times), meters)


def used(sql: Transaction, agent: str, meter: Meter) -> Decimal:
    """By everyone. It makes no total, so it locks nothing."""
    found = _find(sql, agent, "", [meter.start]).get(meter)
    return (found or _sum(sql, agent, [], meter)).used


def survey(
    sql: Transaction, agent: str, owner: str, changes: Sequence[Spend | Write], claims: Sequence[Claim]
) -> Known:
    """For `updates`. If they would be refused as things stand, this raises the reason."""
    secret = secret_of(sql)
    stored = _find(sql, agent, alias_of(secret, agent, owner), _times(changes, claims))
    before = {meter: _plus(total, meter, changes[:-1]) for meter, total in stored.items()}
    claimed = _of(before, [claim.meter for claim in claims])
    if any(EXACT.add(*total) > claim.most for total, claim in zip(claimed, claims, strict=True)):
        raise NoRoom(claimed)
    return Known(secret, frozenset((meter.measure, meter.per_owner) for meter in stored))


def updates(
    sql: type[Transaction],
    known: Known,
    agent: str,
    owner: str,
    changes: Sequence[Spend | Write],
    claims: Sequence[Claim],
) -> list[Statement]:
    """Add a commit's changes to each total of their periods. The claims are for the last change.

    The database does the sums, so that a total which everyone shares is never locked while it waits for a client.
    """
    alias, times, measures = alias_of(known.secret, agent, owner), _times(changes, claims), sorted(known.measures)
    statements: list[Statement] = []

    def add(some: Sequence[Spend | Write]) -> None:
        update = f"""UPDATE agentloop_totals SET used = {sql.plus.format("used", "?")},
            held = {sql.plus.format("held", "?")} WHERE {_THEIRS} AND measure = ? {sql.has_written}"""
        for measure, per_owner in measures:
            for change in some:
                if any(amounts := _plus(_ZERO, Meter(measure, False, -math.inf, math.inf), [change])):
                    values = *map(str, amounts), agent, alias if per_owner else "", change.at, change.at, measure
                    statements.append((update, values))

    add(changes[:-1])
    for (measure, per_owner, start, end), most in claims:
        fits = sql.at_most.format(sql.plus.format("used", "held"), "?")
        query = "SELECT 1 FROM agentloop_totals WHERE (agent, whose, measure, starts, +ends) = (?, ?, ?, ?, ?)"
        query += f" AND {fits}"
        limit = str(most) if most.is_finite() else "1e500"  # older servers have no infinite decimal
        statements.append(sql.require(query, agent, alias if per_owner else "", measure, start, end, limit))
    add(changes[-1:])
    shared = [measure for measure, per_owner in measures if not per_owner]
    own, span = [measure for measure, per_owner in measures if per_owner], (min(times), max(times))
    complete = _complete(sql.for_update if statements else "", len(shared), len(own))
    return [sql.require(complete, known.secret, agent, "", *span, *shared, agent, alias, *span, *own), *statements]


@cache
def _complete(locking: str, *counts: int) -> str:
    """Gives a row if the secret holds, and neither everyone nor the owner has a total beyond `counts` known ones."""
    unknown = []
    for count in counts:
        query = f"SELECT measure FROM agentloop_totals WHERE {_THEIRS}"
        if locking:  # they are all locked first, and in one order
            query = f"WITH locked AS MATERIALIZED ({query} ORDER BY {_KEY} {locking}) SELECT 1 FROM locked WHERE true"
        query += f" AND measure NOT IN ({placeholders(range(count))})" if count else ""
        unknown.append(f"SELECT 1 FROM ({query}) AS unknown")
    return f"SELECT 1 FROM agentloop_hash_key WHERE value = ? AND NOT EXISTS ({' UNION ALL '.join(unknown)})"


def make(sql: Transaction, agent: str, owner: str, meters: Sequence[Meter]) -> None:
    """Sum those that are missing. Everyone's commits wait only if one of them is everyone's."""
    alias, times = alias_of(secret_of(sql), agent, owner), [meter.start for meter in meters]
    missing = set(meters) - _find(sql, agent, alias, times).keys()
    if not missing:
        return
    if any(not meter.per_owner for meter in missing):
        sql.exclude(agent, None)
    sql.exclude(agent, owner)
    missing -= _find(sql, agent, alias, times).keys()
    sums = {meter: _sum(sql, agent, [owner, alias] if meter.per_owner else [], meter) for meter in missing}
    if all(meter.end > max(times) for meter in meters):  # a period that has begun shows which have ended
        expire(sql, agent, max(times))
    _store(sql, agent, alias, sums)


def expire(sql: Transaction, agent: str, now: float) -> None:
    """It waits for no lock, as it takes them in no order."""
    ended = f"SELECT {_KEY} FROM agentloop_totals WHERE agent = ? AND ends <= ? {sql.skip_locked}"
    sql(f"DELETE FROM agentloop_totals WHERE ({_KEY}) IN ({ended})", agent, now)


def drop(sql: Transaction, agent: str) -> None:
    sql.exclude(agent, None)
    sql("DELETE FROM agentloop_totals WHERE agent = ?", agent)


def _times(changes: Sequence[Spend | Write], claims: Sequence[Claim]) -> list[float]:
    return [change.at for change in changes] + [claim.meter.start for claim in claims]


def _find(sql: Transaction, agent: str, alias: str, times: Sequence[float]) -> dict[Meter, Total]:
    query = f"SELECT measure, whose, starts, ends, used, held FROM agentloop_totals WHERE {_THEIRS}"
    span = min(times), max(times)
    rows = sql(f"{query} UNION ALL {query}", agent, "", *span, agent, alias, *span)
    return {
        Meter(measure, bool(whose), start, end): Total(Decimal(used), Decimal(held))
        for measure, whose, start, end, used, held in rows
    }


def _of(found: dict[Meter, Total], meters: Sequence[Meter]) -> list[Total]:
    try:
        return [found[meter] for meter in meters]
    except KeyError:
        raise NotReady from None


def _store(sql: Transaction, agent: str, alias: str, totals: dict[Meter, Total]) -> None:
    rows = [
        (agent, alias if per_owner else "", measure, start, end, str(used), str(held))
        for (measure, per_owner, start, end), (used, held) in totals.items()
    ]
    sql.together(sql.upsert(_SET, rows))


def _plus(total: Total, meter: Meter, changes: Sequence[Spend | Write]) -> Total:
    (used, held), measure, add = total, meter.measure, EXACT.add
    for change in changes:
        if not meter.start <= change.at < meter.end:
            continue
        if isinstance(change, Write):
            if change.counts and measure not in ("cost", "tokens"):
                used = EXACT.fma(change.counts, amount_of(measure, change.tool, change.arguments) or 0, used)
        elif measure == "cost":
            used, held = add(used, dollars(change.nanos)), add(held, dollars(change.held_nanos))
        elif measure == "tokens":
            used, held = add(used, change.tokens), add(held, change.held_tokens)
    return Total(used, held)


def _sum(sql: Transaction, agent: str, owners: list[str], meter: Meter) -> Total:
    if meter.measure not in ("cost", "tokens"):
        return Total(_sum_writes(sql, agent, owners, meter), Decimal(0))
    column, first, last = "nanos" if meter.measure == "cost" else "tokens", day_of(meter.start), day_of(meter.end)
    rows, span = "FROM agentloop_spend WHERE agent = ? AND at >= ? AND at < ?", (agent, meter.start, meter.end)
    if owners:  # one look for each day and name, which `IN` would not make sure of
        days, names = ", ".join(f"({day})" for day in range(first, last + 1)), ", ".join(["(?)"] * len(owners))
        one = f"SUM((SELECT SUM({{}}) {rows} AND day = days.column1 AND owner = names.column1))"
        query = f"SELECT {one.format(column)}, {one.format(f'held_{column}')}"
        sums = sql(f"{query} FROM (VALUES {days}) AS days, (VALUES {names}) AS names", *span, *span, *owners)[0]
    else:
        sums = sql(f"SELECT SUM({column}), SUM(held_{column}) {rows} AND day BETWEEN ? AND ?", *span, first, last)[0]
    return Total(*map(dollars if meter.measure == "cost" else Decimal, (int(each or 0) for each in sums)))


def _sum_writes(sql: Transaction, agent: str, owners: list[str], meter: Meter) -> Decimal:
    """In pages, as the server ends a transaction whose client is silent for long."""
    tool, used = meter.measure.partition(".")[0], Decimal(0)
    query = f"""SELECT at, journal, call, arguments FROM agentloop_writes
        WHERE agent = ? AND {"owner = ? AND tool || ''" if owners else "tool"} = ?
        AND status IN ({placeholders(COUNTED)}) AND at >= ? AND at < ? AND (at, journal, call) > (?, ?, ?)
        ORDER BY at, journal, call LIMIT {_PAGE}"""
    for whose in [[owner] for owner in owners] or [[]]:
        after = meter.start, "", ""
        while True:
            rows = sql(query, agent, *whose, tool, *map(str, COUNTED), after[0], meter.end, *after)
            for row in rows:
                used = EXACT.add(used, amount_of(meter.measure, tool, row[3]) or 0)
            if len(rows) < _PAGE:
                break
            after = rows[-1][:3]
    return used
