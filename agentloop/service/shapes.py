"""What responses hold. The staff's shapes describe `agentloop.core.records`, which makes them."""

from datetime import datetime
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from agentloop.core.journal import Approver, Reason, Status
from agentloop.core.machine import State


class Error(TypedDict):
    error: str
    message: str


class Me(TypedDict):
    id: str
    roles: list[str]
    agent: str
    output_schema: dict[str, Any] | None


class Message(TypedDict):
    """`text` is null for an answer that is typed, and `output` then holds it. Only staff are told `by`."""

    number: int
    role: Literal["user", "assistant", "staff"]
    text: str | None
    output: NotRequired[Any]
    at: datetime
    by: NotRequired[str | None]


class Question(TypedDict):
    """An approval that is the customer's to decide."""

    id: str
    summary: str
    expires: datetime


class Standing(TypedDict):
    """A run, as its customer sees it. One that awaits approval and lists none is waiting for staff."""

    conversation: str
    run: str
    state: Literal["working", "awaiting_approval", "handed_off", "done", "failed"]
    output: Any
    reason: Reason | None
    approvals: list[Question]


class Conversation(Standing):
    messages: list[Message]


class Call(TypedDict):
    id: str
    name: str
    status: Status
    arguments: Any
    result: Any
    idempotency_key: str | None


class Approval(TypedDict):
    id: str
    conversation: str
    call_id: str
    name: str
    arguments: Any
    summary: str
    approver: Approver
    expires: datetime
    repeats: str | None


class Briefing(TypedDict):
    request: str
    why: str
    done: list[Call]
    open: list[Call]
    unknown: list[Call]
    last_words: str
    meanwhile: list[tuple[str, str]]


class Limits(TypedDict):
    """Null is no limit."""

    steps: float | None
    seconds: float | None
    tokens: float | None
    cost: float | None
    wrap_up: bool


class Usage(TypedDict):
    steps: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    searches: int
    seconds: float
    cost: float | None
    estimated: bool


class Outcome(TypedDict):
    """A run, as staff see it. Which of the optional keys it has depends on its `state`."""

    conversation: str
    owner: str | None
    run: str
    state: State
    path: list[State]
    calls: list[Call]
    usage: Usage
    limits: Limits
    since: datetime
    cursor: str
    claimed_by: str | None
    output: NotRequired[Any]
    approvals: NotRequired[list[Approval]]
    id: NotRequired[str]
    reason: NotRequired[Reason]
    briefing: NotRequired[Briefing]
    text: NotRequired[str]
    draft: NotRequired[Any]
    message: NotRequired[str]
    abandoned: NotRequired[bool]


class Moment(TypedDict):
    """Something that happened in a run. `kind` is `requested`, `note`, or the kind of a journal entry."""

    at: datetime
    run: str
    kind: str
    call: str | None
    name: str | None
    by: str | None
    detail: str


class Case(Outcome):
    """The latest run, with the whole conversation's messages and timeline."""

    handoff: str | None
    unknown: list[Call]
    earlier_calls: list[Call]
    messages: list[Message]
    timeline: list[Moment]


class Inbox(TypedDict):
    items: list[Outcome]
    next: str | None


class History(TypedDict):
    entries: list[dict[str, Any]]
