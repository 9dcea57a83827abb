"""What a stream yields. Tell events apart by `type`, or by class with `match`."""

from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeAlias

from agentloop.core.budget import Limits, Usage
from agentloop.core.conversation import Conversation
from agentloop.core.journal import Asked, Entry, Finished, Moved, Started
from agentloop.core.machine import State
from agentloop.core.outcomes import Call, Outcome, OutputT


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
class Discard:
    """Drop this step's deltas: the reply broke off or was not accepted."""

    type: Literal["discard"] = "discard"


@dataclass(slots=True)
class WrapUp:
    """The text that follows is a summary for staff, and not an answer for the user."""

    type: Literal["wrap_up"] = "wrap_up"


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
    | Discard
    | WrapUp
)
Event: TypeAlias = Progress | OutcomeEvent[OutputT]


def events_of(conversation: Conversation, entry: Entry) -> list[Progress]:
    """What a stream tells of an entry that has just been applied."""
    if isinstance(entry, Finished):
        return [ResultEvent(Call.of(conversation.calls[entry.call]))]
    if isinstance(entry, Asked) and entry.wrap_up:
        return [WrapUp()]
    if not isinstance(entry, Moved | Started):
        return []
    run = conversation.run
    calls = (CallEvent(Call.of(call)) for call in run.batch if run.state is State.TOOL_REQUESTED)
    return [StateEvent(run.state, replace(run.usage, seconds=run.seconds), run.limits), *calls]
