"""The marks of every case, what they add up to, and how that differs from an earlier report."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

from pydantic import TypeAdapter, computed_field

from agentloop.core.budget import Usage
from agentloop.core.errors import InvalidInput

Group: TypeAlias = Literal["outcome", "agent", "output", "tools", "arguments"]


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
    id: str
    line: int
    digest: str
    outcome: str
    detail: str  # why it was handed off, failed or crashed
    marks: list[Mark]
    repairs: int
    usage: Usage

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
class Summary:
    passed: Share
    accuracy: dict[Group, Share]
    fields: dict[Group, dict[str, Share]]
    repaired: Share  # this and the next two count cases
    handed_off: Share
    failed: Share
    input_tokens: int
    output_tokens: int
    estimated: bool
    cost: float | None  # None if any tokens had no price
    median_seconds: float
    p95_seconds: float

    @classmethod
    def of(cls, results: Sequence[Result]) -> Self:
        groups: dict[Group, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        for mark in (mark for result in results for mark in result.marks):
            groups[mark.group][mark.field].append(mark.right)
        usages = [result.usage for result in results]
        costs = [usage.cost for usage in usages if usage.total_tokens]
        seconds = sorted(usage.seconds for usage in usages)
        return cls(
            Share.true(result.passed for result in results),
            {group: Share.true(flag for each in named.values() for flag in each) for group, named in groups.items()},
            {group: {name: Share.true(each) for name, each in named.items()} for group, named in groups.items()},
            Share.true(result.repairs > 0 for result in results),
            Share.true(result.outcome.startswith("handed_off") for result in results),
            Share.true(result.outcome.startswith(("failed", "crashed")) for result in results),
            sum(usage.input_tokens for usage in usages),
            sum(usage.output_tokens for usage in usages),
            any(usage.estimated for usage in usages),
            None if None in costs else sum(filter(None, costs)),
            *(seconds[math.ceil(share * len(seconds)) - 1] for share in (0.5, 0.95)),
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

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> Summary:
        return Summary.of(self.results)

    def to_json(self) -> bytes:
        """In ASCII, so that it can't drive a terminal."""
        return TypeAdapter(Report).dump_json(self, indent=2, ensure_ascii=True) + b"\n"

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

    before: list[Result]
    now: list[Result]  # in the same order

    @classmethod
    def of(cls, earlier: Report, later: Report) -> Self:
        waiting, pairs = defaultdict(list), cls([], [])
        for result in earlier.results:
            waiting[result.digest].append(result)
        for result in later.results:
            if waiting[result.digest]:
                pairs.before.append(waiting[result.digest].pop(0))
                pairs.now.append(result)
        return pairs

    @property
    def broken(self) -> list[str]:
        return [now.id for before, now in zip(self.before, self.now, strict=True) if before.passed and not now.passed]

    @property
    def fixed(self) -> list[str]:
        return [now.id for before, now in zip(self.before, self.now, strict=True) if now.passed and not before.passed]
