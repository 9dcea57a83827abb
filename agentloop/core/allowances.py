"""Ceilings across conversations. The store keeps the totals, and takes a commit only while its claims hold."""

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

from agentloop.core.errors import ConfigError, suggest

EXACT = decimal.Context(prec=400)  # the default would round a sum to 28 digits
SPENDING = ("tokens", "cost")


class Meter(NamedTuple):
    """One running total."""

    measure: str  # "cost" in dollars, "tokens", "TOOL" for its calls, or "TOOL.ARGUMENT"
    per_owner: bool  # the conversations with no owner share one
    start: float
    end: float


@dataclass(frozen=True)
class Allowance:
    """`measure` is "cost" in US dollars, "tokens", a write's name for its calls, or "WRITE.ARGUMENT" for their sum."""

    measure: str
    limit: Decimal | float
    per: Literal["agent", "owner"] = "agent"
    period: Literal["hour", "day", "month"] = "month"
    zone: str = "UTC"

    def __post_init__(self) -> None:
        if not isinstance(self.measure, str):
            raise ConfigError('An allowance measures "cost", "tokens", "TOOL" or "TOOL.ARGUMENT".')
        is_number = isinstance(self.limit, int | float | Decimal) and not isinstance(self.limit, bool)
        if not is_number or not self.most.is_finite() or self.most < 0:
            raise ConfigError(f"The allowance of {self.measure} needs a limit of zero or more, not {self.limit!r}.")
        for name, known in (("per", ("agent", "owner")), ("period", ("hour", "day", "month"))):
            if (value := getattr(self, name)) not in known:
                raise ConfigError(f"An allowance can't have {name}={value!r}. {suggest(str(value), known)}")
        _ = self._clock

    @cached_property
    def most(self) -> Decimal:
        return Decimal(str(self.limit))

    @property
    def name(self) -> str:
        """Without its limit, which a deploy may change."""
        return f"{self.measure} per {self.per} per {self.period} in {self.zone}"

    @property
    def in_words(self) -> str:
        amount = f"${self.most:,f}" if self.measure == "cost" else f"{self.most:,f} {self.measure}"
        amount += " calls" if self.measure not in SPENDING and "." not in self.measure else ""
        whose = "for each owner" if self.per == "owner" else "in all"
        return f"{amount} {'an' if self.period == 'hour' else 'a'} {self.period} {whose}"

    def meter(self, now: float) -> Meter:
        start = datetime.fromtimestamp(now, self._clock).replace(minute=0, second=0, microsecond=0)
        if self.period == "hour":
            return Meter(self.measure, self.per == "owner", start.timestamp(), start.timestamp() + 3600)
        start = start.replace(hour=0, fold=0, day=1 if self.period == "month" else start.day)
        end = start + timedelta(days=1) if self.period == "day" else (start + timedelta(days=31)).replace(day=1)
        return Meter(self.measure, self.per == "owner", start.timestamp(), end.timestamp())

    @cached_property
    def _clock(self) -> tzinfo:
        if self.zone == "UTC":
            return UTC
        from zoneinfo import ZoneInfo, available_timezones

        try:
            return ZoneInfo(self.zone)
        except (KeyError, ValueError, TypeError, OSError):
            raise ConfigError(
                f"There is no time zone {self.zone!r}. {suggest(str(self.zone), available_timezones())}"
            ) from None


class Room(NamedTuple):
    """What allowances leave a run to spend, once the requests that others have in flight are set aside."""

    tokens: float = math.inf
    cost: float = math.inf
    words: tuple[str, str] = ("", "")  # for the tightest allowance of each


ALL_THE_ROOM = Room()


class Excess(NamedTuple):
    """By how much a write would pass an allowance."""

    allowance: Allowance
    amount: Decimal | None  # None if the write's own amount is missing, or is no number

    @property
    def in_words(self) -> str:
        words = self.allowance.in_words
        if self.amount is None:
            return f"No amount to count against the allowance of {words}"
        return f"Over the allowance of {words} by {self.amount:,f}"

    def is_within(self, approved: Sequence[tuple[str, str]]) -> bool:
        """`approved` is as an approval stores it."""
        given = dict(approved).get(self.allowance.name)
        return given == "" if self.amount is None else bool(given) and self.amount <= Decimal(given or 0)

    @property
    def stored(self) -> tuple[str, str]:
        return self.allowance.name, "" if self.amount is None else f"{self.amount:f}"
