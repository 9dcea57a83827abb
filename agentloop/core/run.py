"""Where one run stands. Only the fold changes any of this."""

from dataclasses import dataclass, field

from agentloop.core.budget import Limits, Usage
from agentloop.core.journal import (
    Answered,
    ApprovalAsked,
    Asked,
    Decided,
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
    decided: Decided | None = None

    @property
    def digest(self) -> str:
        """Of the arguments that it covers."""
        return (self.decided and self.decided.digest) or self.asked.digest

    @property
    def is_live(self) -> bool:
        return self.decided is None or self.decided.verdict == "approved"


@dataclass(slots=True, eq=False)
class CallRecord:
    id: str
    name: str
    arguments: str  # the model's, or an approver's
    pinned: str = ""  # the same in full, once they have been shown for approval or the write has started
    status: Status = Status.PENDING
    result: str = ""
    files: tuple[Attachment, ...] = ()
    source: Source | None = None
    intents: tuple[Intended, ...] = ()
    approvals: tuple[ApprovalRecord, ...] = ()
    was_edited: bool = False  # by an approver
    returned: bool = False  # the model has its result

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
    request: list[Text] = field(default_factory=list)  # the same as turns, which compaction keeps
    last_words: str = ""
    asking: Asked | None = None  # a request with no outcome yet
    loans: dict[str, Lent] = field(default_factory=dict)  # to sub-agents at work, by call
    calls: list[CallRecord] = field(default_factory=list)
    batch: list[CallRecord] = field(default_factory=list)  # the last reply's calls, until their results are returned
    writes: dict[str, list[CallRecord]] = field(default_factory=dict)  # those that started, by digest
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
