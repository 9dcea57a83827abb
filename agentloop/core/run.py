"""Where one run stands. Only the fold changes any of this."""

from dataclasses import dataclass, field

from agentloop.core.budget import Limits, Usage
from agentloop.core.journal import (
    Answered,
    ApprovalAsked,
    Asked,
    Decided,
    Form,
    Intended,
    Lent,
    Said,
    Source,
    Started,
    Status,
    Stopped,
)
from agentloop.core.machine import RESTING, State
from agentloop.core.model import Choice
from agentloop.core.turns import Attachment, Text

_UNANSWERED = frozenset((Status.PENDING, Status.UNKNOWN))


@dataclass(slots=True, eq=False)
class ApprovalRecord:
    asked: ApprovalAsked
    versions: frozenset[str]  # of the tool, for which it holds: its own, and those of the approvals that it replaces
    decided: Decided | None = None
    is_void: bool = False  # another approver has changed the arguments

    @property
    def is_live(self) -> bool:
        return self.decided is None or self.decided.verdict == "approved"


@dataclass(slots=True, eq=False)
class CallRecord:
    number: int  # in the conversation
    run: int  # the position of its run
    heard: int  # how often people had spoken when the model made it
    name: str
    arguments: str  # the model's, or an approver's
    identity: tuple[Form, ...] = ()  # of a write, once it has been validated
    pinned: str = ""  # its arguments, with the values that were generated for them
    in_full: str = ""  # and with their defaults, once they have been shown for approval or the write has started
    status: Status = Status.PENDING
    result: str = ""
    files: tuple[Attachment, ...] = ()
    source: Source | None = None
    intents: tuple[Intended, ...] = ()
    approvals: tuple[ApprovalRecord, ...] = ()
    was_edited: bool = False  # by an approver
    returned: bool = False  # the model has its result
    stops_writes: bool = False  # its result is one that the reply's later writes did not expect
    wants_person: bool = False
    is_overtaken: bool = False  # the model has been told that its result may no longer hold
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = f"call_{self.number}"

    @property
    def is_unsettled(self) -> bool:
        """A write that started, with no clean answer on record."""
        return bool(self.intents) and self.status in _UNANSWERED


@dataclass(slots=True, eq=False)
class Run:
    started: Started
    limits: Limits
    choice: Choice  # for the next request
    offered: Choice  # for the last one
    since: float  # when it started, resumed or came to rest
    state: State = State.GENERATING
    path: list[State] = field(default_factory=lambda: [State.GENERATING])
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    said: list[Said] = field(default_factory=list)  # by the user and by staff
    notes: list[str] = field(default_factory=list)  # for the model
    request: list[Text] = field(default_factory=list)  # the same as turns, which compaction keeps
    last_words: str = ""
    asking: Asked | None = None  # a request with no outcome yet
    loans: dict[str, Lent] = field(default_factory=dict)  # to sub-agents at work, by call
    calls: list[CallRecord] = field(default_factory=list)
    batch: list[CallRecord] = field(default_factory=list)  # the last reply's calls, until their results are returned
    slots: list[CallRecord] = field(default_factory=list)  # the same, with each copy that the server sent
    writes: list[CallRecord] = field(default_factory=list)  # those that started
    unseen: list[Said] = field(default_factory=list)  # the user's messages since the model last replied
    stopped: Stopped | None = None
    answered: Answered | None = None
    claimed_by: str | None = None
    interrupted: bool = False
    recoveries: int = 0  # since the last reply
    # Each of the rest starts afresh when the run is resumed.
    returned: list[list[CallRecord]] = field(default_factory=list)
    faults: int = 0  # replies in a row that needed repair
    cuts: int = 0  # replies in a row that hit the output cap or the context window
    wants_person: str | None = None
    wrapped_up: bool = False  # the model has been told to stop and sum up
    summary: str = ""

    @property
    def id(self) -> str:
        return self.started.run

    @property
    def is_working(self) -> bool:
        return self.state not in RESTING

    @property
    def is_over(self) -> bool:
        return self.state in (State.DONE, State.FAILED)

    @property
    def open_stop(self) -> str | None:
        """The id of the handoff or failure at which it rests."""
        return self.stopped.id if self.stopped and self.state in (State.HANDED_OFF, State.FAILED) else None

    @property
    def pending(self) -> list[CallRecord]:
        return [call for call in self.batch if call.status is Status.PENDING]

    @property
    def unsettled(self) -> list[CallRecord]:
        """Such a write holds up its batch, so no other batch has one."""
        return [call for call in self.batch if call.is_unsettled]

    @property
    def open_approvals(self) -> list[ApprovalRecord]:
        return [approval for call in self.pending for approval in call.approvals if approval.decided is None]
