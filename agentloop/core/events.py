"""What a stream yields. Tell events apart by `type`, or by class with `match`."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, final

from typing_extensions import TypedDict

from agentloop.core.budget import Limits, Usage
from agentloop.core.outcomes import Call, Outcome, OutputT
from agentloop.core.states import State


@dataclass(slots=True)
class StateEvent:
    state: State
    usage: Usage
    limits: Limits
    type: Literal["state"] = "state"


@dataclass(slots=True)
class TextDelta:
    text: str
    type: Literal["text_delta"] = "text_delta"
    message: str = field(default="", compare=False)  # in a stream for the owner: the id that the answer will have


@dataclass(slots=True)
class ThinkingDelta:
    text: str
    type: Literal["thinking_delta"] = "thinking_delta"


@dataclass(slots=True)
class PartialOutput:
    """A typed answer so far, as plain JSON data. It is unchecked: for display only."""

    value: Any
    type: Literal["partial_output"] = "partial_output"


@dataclass(slots=True)
class PartialArguments:
    """The arguments so far of the reply's call number `index`. They are unchecked: for display only."""

    index: int
    name: str
    value: Any
    type: Literal["partial_arguments"] = "partial_arguments"


@dataclass(slots=True)
class CallEvent:
    call: Call
    type: Literal["call"] = "call"


@dataclass(slots=True)
class ResultEvent:
    call: Call
    type: Literal["result"] = "result"


@dataclass(slots=True)
class ProgressEvent:
    """From a tool's `ctx.progress`."""

    text: str
    call: str  # its id
    type: Literal["progress"] = "progress"


@dataclass(slots=True)
class TransferEvent:
    agent: str  # who carries on
    type: Literal["transfer"] = "transfer"


@dataclass(slots=True)
class Discard:
    """Drop this step's deltas: the reply broke off or was not accepted."""

    type: Literal["discard"] = "discard"
    led_to_call: bool = field(default=False, compare=False)  # the owner's text was whole, but was not the answer


@dataclass(slots=True)
class WrapUp:
    """The text that follows is a summary for staff, and not an answer for the user."""

    type: Literal["wrap_up"] = "wrap_up"


@dataclass(slots=True)
class Begun:
    """In a stream for the owner: the request has been taken."""

    type: Literal["begun"] = "begun"


@final
class ShownCall(TypedDict):
    """A call as the customer sees it. `result` is null unless it is `done`. Why one has `failed` is never said."""

    id: str
    kind: Literal["tool", "question", "approval"]
    name: str
    arguments: dict[str, Any]
    status: Literal["pending", "done", "failed", "denied"]
    result: Any


@dataclass(slots=True)
class ShownCallEvent:
    """In a stream for the owner: a tool that is `shown` has been called, or has its result."""

    call: ShownCall
    type: Literal["shown_call"] = "shown_call"


@dataclass(slots=True)
class OutcomeEvent(Generic[OutputT]):
    outcome: Outcome[OutputT]
    type: Literal["outcome"] = "outcome"


Progress: TypeAlias = (
    StateEvent
    | TextDelta
    | ThinkingDelta
    | PartialOutput
    | PartialArguments
    | CallEvent
    | ResultEvent
    | ProgressEvent
    | TransferEvent
    | Discard
    | WrapUp
    | Begun
    | ShownCallEvent
)
Event: TypeAlias = Progress | OutcomeEvent[OutputT]
