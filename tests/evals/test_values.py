import json
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NotRequired
from uuid import UUID

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from agentloop import Agent
from agentloop.testing import ScriptedModel
from tests.evals.kit import wrong


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass(frozen=True)
class Line:
    name: str
    units: int = 1


class Order(BaseModel):
    order_id: str = Field("A", alias="orderId")
    lines: list[Line] = []
    gift: Line | None = None


class Patch(TypedDict):
    name: NotRequired[str | None]
    size: NotRequired[int]


def answering(kind, value):
    return Agent(ScriptedModel([json.dumps(value if kind in (Order, Patch) else {"value": value})]), output=kind)


@pytest.mark.parametrize(
    ("kind", "written", "right", "near"),
    [
        (Decimal, "10.50", 10.5, "10.501"),
        (Decimal, "12345678901234567890.10", "12345678901234567890.1", "12345678901234567890.11"),
        (date, "2025-03-04", "2025-03-04", "2025-04-03"),
        (datetime, "2025-03-04T10:00:00+01:00", "2025-03-04T09:00:00Z", "2025-03-04T10:00:00"),
        (timedelta, "PT90M", "PT1H30M", "PT1H"),
        (UUID, "ab" * 16, str(UUID("ab" * 16)).upper(), str(UUID(int=1))),
        (Size, "small", "SMALL", "large"),
        (float, 2.0, 2, 2.0000001),
        (int | bool, 1, 1, True),
        (int | bool, False, False, 0),
        (int | str, "1", "1", 1),
        (str | None, None, None, ""),
        (str | None, "Oslo", "Oslo", "oslo"),
        (list[Decimal], ["1.0", "2"], [1, "2.00"], [2, 1]),
        (list[int], [1, 2], [1, 2], [1]),
        (set[int], [1, 2], [2, 1], [1, 1]),
        (tuple[date, int], ["2025-01-01", 1], ["2025-01-01", 1], ["2025-01-01", 2]),
        (dict[int, Decimal], {"1": "2.0", "3": "4"}, {"3": 4, "1": 2}, {"1": 2}),
        (dict[str, Any], {"a": [1, None]}, {"a": [1, None]}, {"a": [True, None]}),
        (list[Line], [{"name": "tea"}], [{"units": 1}], []),
        (Order, {"orderId": "B"}, {"orderId": "B", "gift": None}, {"orderId": "A"}),
        (Patch, {"name": None}, {"name": None}, {"size": 0}),
    ],
)
async def test_a_value_is_compared_as_its_own_type(score, kind, written, right, near):
    for expected, passes in ((right, True), (near, False)):
        [result] = (await score(answering(kind, written), {"output": expected})).results
        assert (result.outcome, result.passed) == ("done", passes)


async def test_a_field_that_is_absent_is_not_null(score):
    report = await score(answering(Patch, {"size": 1}), {"output": {"name": None}})

    assert wrong(report.results[0]) == {"name": "nothing"}


async def test_each_nested_field_and_each_lists_length_has_its_own_accuracy(score):
    agent = answering(Order, {"lines": [{"name": "tea"}, {"name": "jam", "units": 3}]})
    lines = [{"name": "tea", "units": 1}, {"name": "jam", "units": 2}, {"name": "rye"}]

    report = await score(agent, {"output": {"lines": lines, "gift": {"name": "mug"}}})

    missed = {"len(lines)": "2", "lines[1].units": "3", "lines[2].name": "nothing", "gift.name": "nothing"}
    assert wrong(report.results[0]) == missed
    shares = {field: (share.count, share.of) for field, share in report.summary.fields["output"].items()}
    assert shares == {"len(lines)": (0, 1), "lines[].name": (2, 3), "lines[].units": (1, 2), "gift.name": (0, 1)}
