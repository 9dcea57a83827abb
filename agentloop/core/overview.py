"""What a period came to: spend, runs, decisions and writes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from agentloop.core.ledger import Spending


@dataclass(frozen=True, slots=True)
class AllowanceUse:
    """An allowance in the hour, day or month that the period ends in."""

    words: str
    measure: str
    per: str
    period: str
    limit: Decimal
    used: Decimal  # if each owner has their own, the most that one has used
    starts: datetime
    ends: datetime


@dataclass(frozen=True, slots=True)
class Decisions:
    """What staff decided, and how many seconds that took. An approval that expired is counted, and not timed."""

    results: dict[str, int]
    median: float | None
    p90: float | None

    @classmethod
    def of(cls, decided: Sequence[tuple[str, float]]) -> "Decisions":
        times = sorted(seconds for result, seconds in decided if result != "expired")
        median, p90 = (round(times[math.ceil(share * len(times)) - 1], 3) if times else None for share in (0.5, 0.9))
        return cls(by_count(Counter(result for result, _ in decided)), median, p90)


class Figure(NamedTuple):
    section: str
    name: str | None
    measure: str
    value: int | Decimal | None


@dataclass(frozen=True, slots=True)
class Overview:
    """The figures of the time from `since` and before `until`."""

    since: datetime
    until: datetime
    days: tuple[Spending, ...]  # each of them, in UTC
    allowances: tuple[AllowanceUse, ...]
    runs: dict[str, int]  # those that started then, by where each last came to rest
    handoffs: dict[str, int]  # by reason
    approval_decisions: Decisions
    handoff_decisions: Decisions
    writes: dict[str, dict[str, int]]  # by tool, then by status

    def figures(self) -> Iterator[Figure]:
        """All of it as the rows of one table."""
        for day in self.days:
            yield from (Figure("spend", day.key, "cost", day.cost), Figure("spend", day.key, "tokens", day.tokens))
        for use in self.allowances:
            yield from (Figure("allowances", use.words, name, getattr(use, name)) for name in ("limit", "used"))
        for section, counts in ("runs", self.runs), ("handoffs", self.handoffs):
            yield from (Figure(section, name, "count", count) for name, count in counts.items())
        for name, decisions in ("approvals", self.approval_decisions), ("handoffs", self.handoff_decisions):
            yield from (Figure("decisions", name, *counted) for counted in decisions.results.items())
            for measure, took in ("median_seconds", decisions.median), ("p90_seconds", decisions.p90):
                yield Figure("decisions", name, measure, None if took is None else Decimal(str(took)))
        for tool, statuses in self.writes.items():
            yield from (Figure("writes", tool, *counted) for counted in statuses.items())


def by_count(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
