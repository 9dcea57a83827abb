"""What responses hold. Outcomes are described by `observers.records`, which makes them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from agentloop.core.journal import Status
from agentloop.core.outcomes import Call
from agentloop.observers.cases import HeldEvent, Moment
from agentloop.observers.projection import Message, Stage, Standing
from agentloop.observers.records import outcome_shape, shape_of


class Error(TypedDict):
    error: str
    message: str


class Me(TypedDict):
    id: str
    roles: list[str]
    agent: str
    output_schema: dict[str, Any] | None


class Conversation(Standing):
    messages: list[Message]
    progress: str | None


class Receipt(TypedDict):
    """The result or event is stored. `state` is that of the run which it concerns."""

    state: Stage


class History(TypedDict):
    entries: list[dict[str, Any]]


class OwnSummary(TypedDict):
    """`request` is the start of the first message."""

    conversation: str
    state: Stage
    request: str
    updated: datetime


class Summary(TypedDict):
    """`request` is the start of the first message."""

    conversation: str
    owner: str | None
    state: Stage
    request: str
    updated: datetime


class Spending(TypedDict):
    """`key` is an owner, a model or a day in UTC. It is null for those with no owner, or whose owner was deleted."""

    key: str | None
    tokens: int
    cost: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)?$", description="US dollars, as an exact decimal.")]


class Spendings(TypedDict):
    items: list[Spending]


class Write(TypedDict):
    """Deleting its conversation leaves only the figures in `arguments`. Deleting its owner also nulls both ids."""

    conversation: str | None
    owner: str | None
    call: str
    tool: str
    arguments: dict[str, Any]
    status: Status
    idempotency_key: str
    at: datetime
    approvers: list[str]


class Deleted(TypedDict):
    """The ids of the conversations that were erased."""

    deleted: list[str]


def _page(name: str, item: Any) -> Any:
    return shape_of(name, {"items": list[item], "next": str | None})


Outcome = outcome_shape("Outcome", "A run, as staff see it. Which of the optional keys it has depends on its `state`.")
Case = outcome_shape(
    "Case",
    "The latest run, with the whole conversation's messages and timeline.",
    handoff=str | None,
    unknown=list[Call],
    earlier_calls=list[Call],
    events=list[HeldEvent],
    messages=list[Message],
    progress=str | None,
    timeline=list[Moment],
)
Inbox = _page("Inbox", Outcome)
OwnSummaries = _page("OwnSummaries", OwnSummary)
Summaries = _page("Summaries", Summary)
Writes = _page("Writes", Write)
