"""Where one run stands. Only the fold changes any of this."""

from dataclasses import dataclass, field

from agentloop.core import journal as j
from agentloop.core.approvers import Need
from agentloop.core.budget import WRITABLE_SHARE, Limits, Usage
from agentloop.core.journal import Status
from agentloop.core.model import Choice
from agentloop.core.states import RESTING, State
from agentloop.core.turns import Attachment, Reply, Text, Tokens


@dataclass(slots=True, eq=False)
class ApprovalRecord:
    asked: j.ApprovalAsked
    tool: str
    versions: frozenset[str]  # of the tool, for which it holds: its own, and those of the approvals that it replaces
    decided: j.Decided | None = None
    is_void: bool = False  # the arguments have changed since it was asked for
    endorsers: tuple[str, ...] = ()  # who approved it before it was decided

    @property
    def need(self) -> Need:
        return Need(self.asked.approver, self.asked.count, self.asked.role)

    @property
    def approved_by(self) -> tuple[str, ...]:
        last = self.decided.by if self.decided and self.decided.verdict == "approved" else None
        return tuple(dict.fromkeys((*self.endorsers, last))) if last else self.endorsers

    @property
    def is_short(self) -> bool:
        """An edit has closed it, with too few people."""
        return self.decided is not None and self.asked.count > max(len(self.approved_by), 1)

    @property
    def is_given(self) -> bool:
        return self.decided is not None and self.is_live and not (self.is_void or self.is_short)

    @property
    def is_live(self) -> bool:
        return self.decided is None or self.decided.verdict == "approved"

    def has_expired(self, now: float) -> bool:
        return self.decided is None and self.asked.expires <= now


@dataclass(slots=True, eq=False)
class CallRecord:
    """Its phases: pending; for a write, pinned, awaiting approval and started; perhaps waiting; then its result."""

    id: str
    number: int  # in the conversation
    run: int  # the position of its run
    heard: int  # how often people had spoken when the model made it
    agent: str  # whose model made it
    is_suspect: bool  # that model had been shown text that outsiders wrote
    name: str
    arguments: str  # the model's, or an approver's
    identity: tuple[j.Form, ...] = ()  # of a write, once it has been validated
    former: tuple[tuple[j.Form, ...], ...] = ()  # its identities before that
    pinned: str = ""  # a snapshot of its values
    in_full: str = ""  # its arguments with their defaults, once shown for approval or started
    approvals: tuple[ApprovalRecord, ...] = ()
    was_edited: bool = False  # by an approver
    intents: tuple[j.Intended, ...] = ()
    wait: j.Finished | None = None  # how it began to wait, if it ever did
    completion: tuple[str, ...] = ()  # digests of what `complete` was given
    status: Status = Status.PENDING
    result: str = ""
    ended_in: int = 0  # the position of the run during which its result came
    files: tuple[Attachment, ...] = ()
    source: j.Source | None = None
    stops_writes: bool = False  # its result is one that the reply's later writes did not expect
    wants_person: bool = False
    returned: bool = False  # the model has its result
    is_overtaken: bool = False  # the model has been told that its result may no longer hold

    @property
    def identities(self) -> tuple[tuple[j.Form, ...], ...]:
        """From what the model asked for to what an approver has made of it."""
        return (*self.former, self.identity) if self.was_edited else (self.identity,)

    @property
    def approvers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.approvals if each.is_given for name in each.approved_by))

    @property
    def asks_owner(self) -> bool:
        return self.wait is not None and self.wait.ask_owner

    def has_expired(self, now: float) -> bool:
        return self.status is Status.WAITING and self.wait is not None and self.wait.expires <= now

    @property
    def awaits_approval(self) -> bool:
        return any(approval.decided is None for approval in self.approvals)

    @property
    def is_unsettled(self) -> bool:
        """A write that started, with no clean answer on record."""
        return bool(self.intents) and self.status in (Status.PENDING, Status.UNKNOWN)


@dataclass(slots=True, eq=False)
class Run:
    started: j.Started
    agent: str  # who has it
    limits: Limits
    choice: Choice  # for the next request
    offered: Choice  # for the last one
    since: float  # when it started, resumed or came to rest
    state: State = State.GENERATING
    path: list[State] = field(default_factory=lambda: [State.GENERATING])
    cause: j.Stopped | j.Answered | j.Resumed | None = None  # for its next move
    stopped: j.Stopped | None = None
    answered: j.Answered | None = None
    claimed_by: str | None = None
    interrupted: bool = False
    is_cancelled: bool = False  # even if a write has sent it to a person since
    follows_write: bool = False  # of a run whose place it took, so that nobody has answered for that write
    looks_back: bool = False  # news, or a call that still waits, may have set its model on an earlier request again
    recoveries: int = 0  # since the last reply
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    exempt_until: tuple[float, float] = (0, 0)  # the tokens and cost up to which staff have lifted the allowances
    # What was said
    said: list[j.Said | j.Woken] = field(default_factory=list)  # by the user, by staff and by events
    request: list[Text] = field(default_factory=list)  # the same as turns, which compaction keeps
    unseen: tuple[j.Said, ...] = ()  # the user's messages since the model last replied
    notes: tuple[str, ...] = ()  # for the model
    needs_context: bool = False  # an event or a transfer has brought it here, with no message to carry one
    last_words: str = ""
    # Requests. A route is a model's position in the agent's list.
    asked: j.Asked | None = None  # the latest
    asking: j.Asked | None = None  # the same, while it has no outcome
    reply: Reply | None = None  # until it has led to a move
    is_sent_back: bool = False  # that reply, for repair
    failures: dict[int, list[j.Broke]] = field(default_factory=dict)  # in this step, by route
    failed_routes: frozenset[int] = frozenset()  # in earlier steps
    is_full: bool = False  # the context window, as the last attempt showed
    windows: dict[int, float] = field(default_factory=dict)  # guesses at them since, by route
    # Calls
    calls: list[CallRecord] = field(default_factory=list)
    batch: list[CallRecord] = field(default_factory=list)  # the last reply's, until their results are returned
    slots: list[CallRecord] = field(default_factory=list)  # the same, with each copy that the server sent
    writes: tuple[CallRecord, ...] = ()  # those that started
    loans: dict[str, j.Lent] = field(default_factory=dict)  # to sub-agents at work, by call
    transfer: tuple[CallRecord, str] | None = None  # a call of this batch, and the agent that it has chosen
    inherited: tuple[CallRecord, ...] = ()  # waiting writes that became unknown outside their batch
    traceparent: str = ""  # until it next comes to rest
    # Each of the rest starts afresh when the run is resumed.
    returned: list[list[CallRecord]] = field(default_factory=list)
    faults: int = 0  # replies in a row that needed repair
    cuts: int = 0  # replies in a row that hit the output cap or the context window
    wants_person: j.Finished | None = None
    out_of: j.Reason | None = None  # the limit that leaves room only for a wrap-up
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
    def lacks_allowance(self) -> bool:
        return self.state is State.HANDED_OFF and self.stopped is not None and self.stopped.reason is j.Reason.ALLOWANCE

    @property
    def answer_id(self) -> str:
        return f"{self.id}_{self.path.count(State.DONE)}"

    @property
    def pending(self) -> list[CallRecord]:
        return [call for call in self.batch if call.status is Status.PENDING]

    @property
    def unsettled(self) -> list[CallRecord]:
        """Such a write keeps the run open, so no other run has one."""
        return [call for call in (*self.batch, *self.inherited) if call.intents and call.is_unsettled]

    @property
    def waits(self) -> list[CallRecord]:
        return [call for call in self.batch if call.status is Status.WAITING]

    @property
    def open_approvals(self) -> list[ApprovalRecord]:
        return [approval for call in self.pending for approval in call.approvals if approval.decided is None]

    @property
    def has_written(self) -> bool:
        return self.follows_write or any(call.status in (Status.OK, Status.WAITING) for call in self.writes)

    @property
    def is_unwatched(self) -> bool:
        """Something other than its user has set it going, so they would not learn that it had failed."""
        return self.started.for_events or any(c.wait and not (c.asks_owner and c.completion) for c in self.calls)

    @property
    def is_half_done(self) -> bool:
        return bool(self.writes) or any(call.approvals for call in self.batch)

    @property
    def granted(self) -> tuple[float, float]:
        """The tokens and dollars that it may yet spend past the allowances."""
        tokens, cost = self.exempt_until
        return max(tokens - self.usage.total_tokens, 0), max(cost - (self.usage.cost or 0), 0)

    def is_in_last_tenth(self, seconds: float) -> bool:
        """Too late to start a write, and time for a wrap-up."""
        return seconds >= WRITABLE_SHARE * self.limits.seconds

    def charge(self, tokens: Tokens, cost: float | None, steps: int = 0) -> None:
        self.asking, self.usage = None, self.usage.plus(tokens, cost, steps)


@dataclass(slots=True, eq=False)
class EventRecord:
    woken: j.Woken
    run: Run | None = None  # in which the model is shown it
    turn: Text | None = None
