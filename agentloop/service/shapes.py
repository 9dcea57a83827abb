"""What responses hold. Outcomes are described by `observers.records`, which makes them."""

from datetime import datetime
from typing import Annotated, Any, NotRequired, get_type_hints

from pydantic import Field
from typing_extensions import TypedDict

from agentloop.core import overview
from agentloop.core.journal import Status
from agentloop.core.ledger import InboxCounts, Kind
from agentloop.core.outcomes import Call
from agentloop.observers.cases import HeldEvent, Moment
from agentloop.observers.projection import Message, ShownCall, Stage, Standing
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
    calls: list[ShownCall]
    progress: str | None


class Receipt(TypedDict):
    """The result or event is stored. `state` is that of the run which it concerns."""

    state: Stage


class Preview(TypedDict):
    """`objection` says why the write would be refused, and is empty if it would not."""

    summary: str
    objection: str


class PendingTool(TypedDict):
    effect: str
    schema: dict[str, Any]


class History(TypedDict):
    entries: list[dict[str, Any]]


class OwnSummary(TypedDict):
    """`request` is the start of the first message."""

    conversation: str
    state: Stage
    request: str
    updated: datetime


class Summary(OwnSummary):
    """`kind` is what it is in the inbox. `found` has the words around `text`, where the rest does not show it."""

    owner: str | None
    reason: str | None
    kind: Kind | None
    claimed_by: str | None
    unread: str
    found: str


class Spending(TypedDict):
    """`key` is an owner, a model or a day in UTC. It is null for those with no owner, or whose owner was deleted."""

    key: str | None
    tokens: int
    cost: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)?$", description="US dollars, as an exact decimal.")]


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


def _page(name: str, item: Any, **more: Any) -> Any:
    return shape_of(name, {"items": list[item], "next": str | None, **more})


Outcome = outcome_shape("Outcome", "A run, as staff see it. Which of the optional keys it has depends on its `state`.")
Case = outcome_shape(
    "Case",
    "The latest run, with the whole conversation's messages and timeline.",
    handoff=str | None,
    unknown=list[Call],
    earlier_calls=list[Call],
    approvers=dict[str, list[str]],
    reasons=dict[str, list[str]],
    tools=dict[str, PendingTool],
    output_schema=dict[str, Any] | None,
    events=list[HeldEvent],
    messages=list[Message],
    progress=str | None,
    timeline=list[Moment],
)
Inbox = _page("Inbox", Outcome, counts=InboxCounts)
OwnSummaries = _page("OwnSummaries", OwnSummary)
Summaries = _page("Summaries", Summary, total=NotRequired[int])
Spendings = _page("Spendings", Spending)
Overview = shape_of("Overview", get_type_hints(overview.Overview) | {"days": list[Spending]})
Writes = _page("Writes", Write)
