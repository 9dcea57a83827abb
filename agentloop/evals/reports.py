"""The marks of every case, what they add up to, and how that differs from an earlier report."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import TypeAdapter, computed_field
from pydantic_core import to_json

from agentloop.core.budget import Usage
from agentloop.core.errors import InvalidInput
from agentloop.evals import chance

Group: TypeAlias = Literal["outcome", "agent", "output", "contains", "tools", "arguments", "state"]


@dataclass(frozen=True)
class Mark:
    group: Group
    field: str  # what it is counted under: items[].amount
    place: str  # items[2].amount
    right: bool
    expected: str
    got: str


@dataclass(frozen=True)
class Result:
    """Of one trial of a case."""

    id: str
    line: int
    digest: str
    outcome: str
    detail: str  # why it was handed off, failed or crashed
    marks: list[Mark]
    repairs: int
    usage: Usage
    trial: int = 1
    user_usage: Usage | None = None  # of the model that played a persona
    transcript: list[str] = field(default_factory=list)  # of a dialogue

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(mark.right for mark in self.marks)


@dataclass(frozen=True)
class Share:
    count: int
    of: int

    @classmethod
    def true(cls, flags: Iterable[bool]) -> Self:
        listed = list(flags)
        return cls(sum(listed), len(listed))

    @property
    def rate(self) -> float:
        return self.count / self.of if self.of else 0.0


@dataclass(frozen=True)
class Reliability:
    """pass^k: the chance that a case passes all of k trials, with its 95% interval."""

    k: int
    rate: float
    low: float
    high: float

    @classmethod
    def of(cls, cases: Iterable[Share], k: int) -> Self:
        scores = [chance.all_pass(case.count, case.of, k) for case in cases if case.of >= k]
        return cls(k, sum(scores) / len(scores), *chance.interval(scores))


def total(usages: Sequence[Usage]) -> Usage:
    """Its cost is None if any tokens had no price."""
    sums: dict[str, Any] = {
        each.name: sum(getattr(usage, each.name) or 0 for usage in usages) for each in fields(Usage)
    }
    is_priced = all(usage.cost is not None for usage in usages if usage.total_tokens)
    sums.update(cost=sums["cost"] if is_priced else None, estimated=bool(sums["estimated"]))
    return Usage(**sums)


def by_case(results: Iterable[Result]) -> list[list[Result]]:
    trials = defaultdict(list)
    for result in results:
        trials[result.id, result.digest].append(result)
    return list(trials.values())


def passes(trials: Iterable[Result]) -> Share:
    return Share.true(trial.passed for trial in trials)


@dataclass(frozen=True)
class Summary:
    passed: Share  # of the trials
    accuracy: dict[Group, Share]
    fields: dict[Group, dict[str, Share]]
    repaired: Share  # this and the next two count trials
    handed_off: Share
    failed: Share
    input_tokens: int
    output_tokens: int
    estimated: bool
    cost: float | None  # None if any tokens had no price
    median_seconds: float
    p95_seconds: float
    reliability: list[Reliability]  # for each k, up to the number of trials
    user_usage: Usage | None

    @classmethod
    def of(cls, results: Sequence[Result]) -> Self:
        groups: dict[Group, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        for mark in (mark for result in results for mark in result.marks):
            groups[mark.group][mark.field].append(mark.right)
        usage, cases = total([result.usage for result in results]), [passes(each) for each in by_case(results)]
        seconds = sorted(result.usage.seconds for result in results)
        median, p95 = (seconds[math.ceil(share * len(seconds)) - 1] for share in (0.5, 0.95))
        personas = [result.user_usage for result in results if result.user_usage]
        return cls(
            passes(results),
            {group: Share.true(flag for each in named.values() for flag in each) for group, named in groups.items()},
            {group: {name: Share.true(each) for name, each in named.items()} for group, named in groups.items()},
            Share.true(result.repairs > 0 for result in results),
            Share.true(result.outcome.startswith("handed_off") for result in results),
            Share.true(result.outcome.startswith(("failed", "crashed")) for result in results),
            usage.input_tokens,
            usage.output_tokens,
            usage.estimated,
            usage.cost,
            median,
            p95,
            [Reliability.of(cases, k) for k in range(1, max(case.of for case in cases) + 1)],
            total(personas) if personas else None,
        )


@dataclass(frozen=True)
class Report:
    agent: str
    models: list[str]
    began: datetime
    ran_writes: bool
    results: list[Result]
    format: Literal[1] = 1
    transfers: dict[str, list[str]] = field(default_factory=dict)  # the models of each other agent
    user_model: str | None = None  # that played the personas
    unfinished: int = 0  # the trials that an interruption left out

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def summary(self) -> Summary:
        return Summary.of(self.results)

    def to_json(self, earlier: "Report | None" = None) -> bytes:
        """In ASCII, so that it can't drive a terminal. Given an `earlier` report, it has a `comparison` too."""
        data = TypeAdapter(Report).dump_python(self, mode="json")
        if earlier:
            data["comparison"] = Comparison.of(earlier, self).figures()
        return to_json(data, indent=2, ensure_ascii=True) + b"\n"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return TypeAdapter(cls).validate_json(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InvalidInput(f"Can't read {path}: {error.strerror}.") from None
        except ValueError:
            raise InvalidInput(f"{path} is not a report. Make one with `agentloop eval --save`.") from None


class Comparison(NamedTuple):
    """Only of the cases that both reports have unchanged, or a new case would pass for a change in the agent."""

    pairs: list[tuple[list[Result], list[Result]]]  # each case's trials, before and now

    @classmethod
    def of(cls, earlier: Report, later: Report) -> Self:
        waiting = defaultdict(list)
        for trials in by_case(earlier.results):
            waiting[trials[0].digest].append(trials)
        return cls([(same.pop(0), now) for now in by_case(later.results) if (same := waiting[now[0].digest])])

    @property
    def before(self) -> list[Result]:
        return [trial for trials, _ in self.pairs for trial in trials]

    @property
    def now(self) -> list[Result]:
        return [trial for _, trials in self.pairs for trial in trials]

    @property
    def differences(self) -> dict[str, float]:
        """By case, how far its share of passes has risen."""
        return {now[0].id: passes(now).rate - passes(before).rate for before, now in self.pairs}

    @property
    def broken(self) -> list[str]:
        return [case for case, difference in self.differences.items() if difference < 0]

    @property
    def fixed(self) -> list[str]:
        return [case for case, difference in self.differences.items() if difference > 0]

    @property
    def p_value(self) -> float:
        """How often luck alone would give so large a difference, either way."""
        return chance.p_value(list(self.differences.values()))

    @property
    def is_significant(self) -> bool:
        return self.p_value < 0.05

    def figures(self) -> dict[str, Any]:
        return {
            "cases": len(self.pairs),
            "before": Summary.of(self.before) if self.pairs else None,
            "now": Summary.of(self.now) if self.pairs else None,
            "broken": self.broken,
            "fixed": self.fixed,
            "p_value": self.p_value,
            "is_significant": self.is_significant,
        }


def can_write(path: Path) -> bool:
    """Asked before a model is paid for what is to be saved there."""
    return path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)
