"""The entries of a conversation's journal.

Entries are facts, never instructions: each says what happened, in full, so that reading them needs neither the
tools nor the policy of the day.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, get_args

from agentloop.core.budget import Limits
from agentloop.core.model import Choice, Fault
from agentloop.core.states import Move
from agentloop.core.states import Reason as Reason
from agentloop.core.states import Status as Status
from agentloop.core.turns import Attachment, Reply, Text, Tokens

Approver: TypeAlias = Literal["staff", "owner"]
Verdict: TypeAlias = Literal["approved", "denied", "expired", "withdrawn"]
# Where a call's result came from. "arguments" is the model's own mistake, and "loop" the runtime's word.
# "handoff" marks a write that was skipped because an earlier call had asked for a person.
Source: TypeAlias = Literal["tool", "arguments", "check", "loop", "handoff", "late", "reconcile", "settle", "complete"]


class Form(NamedTuple):
    """One reading of a write's arguments. Defaults and generated values are kept out of its digest."""

    digest: str
    sent: dict[str, str]  # the digests of those that the call spelt out, by path
    unsent: dict[str, str]  # and of those that it left out, or could have


@dataclass(slots=True)
class _Entry:
    at: float = field(default=-1.0, kw_only=True)  # set when it is recorded


@dataclass(slots=True)
class CallEntry(_Entry):
    """It has the id of its call, too."""

    tool: str = field(default="", kw_only=True)  # set when it is recorded


@dataclass(slots=True)
class Opened(_Entry):
    owner: str | None
    history: tuple[Text, ...] = ()
    kind: Literal["opened"] = "opened"


@dataclass(slots=True)
class Started(_Entry):
    """A run begins. The user's message follows, unless it is `for_events` that no model has seen."""

    run: str
    limits: Limits
    roles: tuple[str, ...]
    has_deps: bool
    choice: Choice
    for_events: bool = False
    kind: Literal["started"] = "started"


@dataclass(slots=True)
class Said(_Entry):
    """Words for the model: the user's, staff's, a note, a fault to repair, a call to sum up, or from `context=`."""

    role: Literal["user", "staff", "note", "repair", "wrap_up", "context"]
    text: str
    by: str | None = None
    context: str = ""
    message_id: str | None = None
    files: tuple[Attachment, ...] = ()
    limit: Reason | None = None  # that calls for the wrap-up
    original: str = ""  # if a hook replaced the text: enough of a digest to know a redelivery, and too little to undo
    kind: Literal["said"] = "said"


@dataclass(slots=True)
class Woken(_Entry):
    """An event: something has happened outside. One that is `due` later is kept from the model until it has `Rung`."""

    id: str
    text: str
    source: str
    roles: tuple[str, ...] = ()
    untrusted: bool = False
    due: float | None = None
    kind: Literal["woken"] = "woken"


@dataclass(slots=True)
class Rung(_Entry):
    id: str  # of an event whose time has come
    kind: Literal["rung"] = "rung"


@dataclass(slots=True)
class Transferred(_Entry):
    """Another agent has the conversation."""

    agent: str
    limits: Limits
    choice: Choice
    kind: Literal["transferred"] = "transferred"


@dataclass(slots=True)
class Traced(_Entry):
    """Where in the caller's trace the spans of a worker in another process belong."""

    traceparent: str
    kind: Literal["traced"] = "traced"


@dataclass(slots=True)
class Moved(_Entry):
    move: Move
    seconds: float  # the run's working time so far
    kind: Literal["moved"] = "moved"


@dataclass(slots=True)
class Asked(_Entry):
    """A request is about to be sent. Should its worker die, it is charged `input`, and `cost`."""

    model: str
    prefix: str  # a digest of the instructions and tools
    input: int
    max_tokens: int
    wrap_up: bool = False
    cost: float | None = None
    route: int = 0  # the model's position in the agent's list
    short_of: Reason | None = None  # the limit that lowered `max_tokens`, or that calls for the wrap-up
    holds: tuple[int, int] | None = None  # of allowances: the most tokens and nanodollars that it can be billed
    kind: Literal["asked"] = "asked"


@dataclass(slots=True)
class Replied(_Entry):
    reply: Reply
    tokens: Tokens
    cost: float | None
    calls: tuple[str, ...] = ()  # the id of each of the reply's calls. One that the server sent twice has one id
    least: int = 0  # the fewest tokens that its whole input can have had, where the server might cut a prompt
    kind: Literal["replied"] = "replied"


@dataclass(slots=True)
class Broke(_Entry):
    """A request gave no reply."""

    error: str
    tokens: Tokens
    cost: float | None
    fault: Fault | None = None  # None where it says nothing of the model, as after an interruption
    retry_after: float | None = None
    kind: Literal["broke"] = "broke"


@dataclass(slots=True)
class Narrowed(_Entry):
    """A model's context window was full, so for the rest of the run it is taken to be this large."""

    route: int
    window: float
    kind: Literal["narrowed"] = "narrowed"


@dataclass(slots=True)
class ReasoningDropped(_Entry):
    """The signed reasoning so far is never sent again."""

    kind: Literal["reasoning_dropped"] = "reasoning_dropped"


@dataclass(slots=True)
class Cleared(_Entry):
    """The model is no longer shown the files of its first `before` turns, nor more than `keep` of each result."""

    before: int
    keep: int  # characters
    kind: Literal["cleared"] = "cleared"


@dataclass(slots=True)
class Summarised(_Entry):
    """The model is shown `text` in place of its first `before` turns."""

    before: int
    text: str
    tokens: Tokens
    cost: float | None
    kind: Literal["summarised"] = "summarised"


@dataclass(slots=True)
class FilesDropped(_Entry):
    """A request was refused for good, so the files that no request has got through with are not sent again."""

    kind: Literal["files_dropped"] = "files_dropped"


@dataclass(slots=True)
class Lent(CallEntry):
    """Budget is set aside for a sub-agent. Should the worker die, all of it is charged."""

    call: str
    tokens: float
    cost: float
    model: str = ""  # the sub-agent's first
    holds: tuple[int, int] | None = None  # as for a request
    kind: Literal["lent"] = "lent"


@dataclass(slots=True)
class Repaid(CallEntry):
    """What a sub-agent spent on one `model`, or with none named, on its first. That last entry ends the loan."""

    call: str
    tokens: Tokens
    cost: float | None
    model: str = ""
    kind: Literal["repaid"] = "repaid"


@dataclass(slots=True)
class Decoded(CallEntry):
    """A call could mean only this, though it was not spelt so. Its reply has what was sent."""

    call: str
    name: str
    arguments: str
    kind: Literal["decoded"] = "decoded"


@dataclass(slots=True)
class Pinned(CallEntry):
    """Which write a call is. It is worked out once, and again only if its approvers must see it anew."""

    call: str
    identity: tuple[Form, ...]
    values: str  # a snapshot of its validated values, as JSON; blank if they are just as they were sent
    kind: Literal["pinned"] = "pinned"


@dataclass(slots=True)
class ApprovalAsked(CallEntry):
    approval: str
    call: str
    approver: Approver
    summary: str
    arguments: str  # validated, as JSON
    fingerprint: str  # of the tool's definition
    expires: float
    repeats: str | None = None  # the call that has made this write already
    count: int = 1  # of different people
    role: str | None = None  # that each must have
    given: tuple[str, ...] = ()  # who has approved already, by making the edit that it is about
    excess: tuple[tuple[str, str], ...] = ()  # each allowance that it would pass, and by how much if that is known
    kind: Literal["approval_asked"] = "approval_asked"


@dataclass(slots=True)
class Endorsed(CallEntry):
    """Someone has approved, and others are still needed."""

    approval: str
    call: str
    by: str
    note: str = ""  # for staff alone
    kind: Literal["endorsed"] = "endorsed"


@dataclass(slots=True)
class Tainted(CallEntry):
    """This call's result is text that outsiders wrote, so every write that is asked for later needs an approval."""

    call: str
    kind: Literal["tainted"] = "tainted"


@dataclass(slots=True)
class Decided(CallEntry):
    approval: str
    verdict: Verdict
    by: str | None = None
    reason: str = ""  # for the model
    note: str = ""  # for staff alone
    arguments: str | None = None  # if the approver changed them
    pinned: str = ""  # the changed arguments in full
    call: str = ""  # set when it is recorded
    kind: Literal["decided"] = "decided"


@dataclass(slots=True)
class Intended(CallEntry):
    """A write is about to start."""

    call: str
    key: str
    idempotent: bool = False  # this and the next are as the tool declared at the time
    reconcilable: bool = False
    arguments: str = ""  # in full, so that a repeat or a `reconcile` gets the same ones
    kind: Literal["intended"] = "intended"


@dataclass(slots=True)
class Progressed(CallEntry):
    call: str
    text: str  # for whoever watches, and never for the model
    kind: Literal["progressed"] = "progressed"


@dataclass(slots=True)
class Finished(CallEntry):
    """A call's result. One that is `waiting` or `unknown` is followed by another."""

    call: str
    status: Status
    result: str  # the envelope, as JSON
    source: Source
    by: str | None = None
    handoff: str | None = None  # why the tool asked for a person
    files: tuple[Attachment, ...] = ()
    overtaken: str | None = None  # for a repeat: the first call, if the model is told that it may ask again
    say: str = ""  # with `handoff`: the tool's words for the customer
    expires: float = 0.0  # this and the next are for a call that waits
    ask_owner: bool = False
    completion: tuple[str, ...] = ()  # digests of what `complete` was given. Any one in common makes two the same
    transfer: str = ""  # the agent that is to carry on
    kind: Literal["finished"] = "finished"


@dataclass(slots=True)
class Stopped(_Entry):
    """Why the run is about to be handed off, or to fail."""

    id: str
    reason: Reason
    message: str
    needs: float = 0.0  # for a spent budget: the limit at which the run could go on
    draft: str | None = None
    by: str | None = None
    is_cancelled: bool = False  # as well, so that it ends once its write has been settled
    say: str = ""  # for the customer
    kind: Literal["stopped"] = "stopped"


@dataclass(slots=True)
class Resumed(_Entry):
    limits: Limits
    by: str | None
    beyond: tuple[float, float] = (0, 0)  # the tokens and dollars that staff let it spend past the allowances
    kind: Literal["resumed"] = "resumed"


@dataclass(slots=True)
class Answered(_Entry):
    output: str  # the text, or the JSON of a typed output
    by: str | None = None
    notify: bool = False  # the agent has an `on_done`, which is owed a call
    kind: Literal["answered"] = "answered"


@dataclass(slots=True)
class Interrupted(_Entry):
    """The caller left. Unlike a crashed run, this one is not picked up again unasked."""

    seconds: float
    kind: Literal["interrupted"] = "interrupted"


@dataclass(slots=True)
class Claimed(_Entry):
    by: str
    released: bool = False
    kind: Literal["claimed"] = "claimed"


@dataclass(slots=True)
class Notifying(_Entry):
    """A callback is being told of a handoff, approval or answer, or has failed. Nobody else calls it before `until`."""

    id: str
    until: float
    failed: bool = False
    kind: Literal["notifying"] = "notifying"


@dataclass(slots=True)
class Notified(_Entry):
    id: str  # of a handoff, an approval or an answer
    kind: Literal["notified"] = "notified"


Entry: TypeAlias = (
    Opened
    | Started
    | Said
    | Woken
    | Rung
    | Transferred
    | Traced
    | Moved
    | Asked
    | Replied
    | Broke
    | Narrowed
    | ReasoningDropped
    | Cleared
    | Summarised
    | FilesDropped
    | Lent
    | Repaid
    | Decoded
    | Pinned
    | ApprovalAsked
    | Endorsed
    | Tainted
    | Decided
    | Intended
    | Progressed
    | Finished
    | Stopped
    | Resumed
    | Answered
    | Interrupted
    | Claimed
    | Notifying
    | Notified
)
KINDS: list[str] = [each.__dataclass_fields__["kind"].default for each in get_args(Entry)]
