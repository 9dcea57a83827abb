"""What responses hold. Outcomes are described by `observers.records`, which makes them."""

from typing import Any

from typing_extensions import TypedDict

from agentloop.core.outcomes import Call
from agentloop.observers.projection import HeldEvent, Message, Moment, Stage, Standing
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
Inbox = shape_of("Inbox", {"items": list[Outcome], "next": str | None})  # type: ignore[valid-type]
