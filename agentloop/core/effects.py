"""What passes between the kernel and the engine: facts go in, and a step comes out.

A step is a list of entries to record, a `Commit`, an effect to perform, or `REST`. An effect records what happened, and
may give a finding: something that holds only in this process, just now. The next plans are handed the latest finding.
"""

from collections.abc import Callable
from enum import Enum, StrEnum
from typing import Any, NamedTuple, TypeAlias

from agentloop.core.allowances import ALL_THE_ROOM, Excess, Room
from agentloop.core.approvers import Need
from agentloop.core.journal import Asked, Broke, Entry, Finished, Intended
from agentloop.core.run import CallRecord


class Signal(StrEnum):
    """Why a worker must stop, mildest first."""

    PAUSED = "paused"  # its process is shutting down, and another should carry on
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    LEASE_LOST = "lease_lost"


class Word(Enum):
    REST = "rest"  # a step: this worker has no more to do
    HALTED = "halted"  # a finding: the deadline or a signal cut the effect short


REST, HALTED = Word.REST, Word.HALTED


class ValidatedCall(NamedTuple):
    """A call whose arguments fit its tool. As a finding, it is a write that has yet to be checked."""

    call: CallRecord
    values: dict[str, Any]
    in_full: str = ""  # a write's arguments with their defaults, as JSON
    approvers: tuple[Need, ...] = ()  # whom its code and the policy want, once it is checked
    summary: str = ""  # for them, once it is described
    excess: tuple[Excess, ...] = ()  # over allowances, when it was checked


# Findings


class Sized(NamedTuple):
    """How far the next attempt has been prepared."""

    model: int | None  # None once one has been given up on
    is_compacted: bool = False
    turns: int = 0  # how many of them the vendor was asked to count
    tokens: int | None = None


class Checked(NamedTuple):
    """The calls that passed: neighbouring reads, or one write."""

    calls: tuple[ValidatedCall, ...]


class Described(NamedTuple):
    """The next write, and those after it that could be asked about already."""

    calls: tuple[ValidatedCall, ...]


class Tried(NamedTuple):
    call: CallRecord
    answer: Finished | None  # None if it gave no clean one
    is_running: bool = False


class Reconciled(NamedTuple):
    call: CallRecord
    answer: Finished | None  # None if the backend could not say
    write: ValidatedCall | None  # None if today's tool can't be given what ran
    tries: int  # so far


Finding: TypeAlias = Sized | ValidatedCall | Checked | Described | Tried | Reconciled | Word | None


class Facts(NamedTuple):
    now: float
    seconds: float  # of the run's working time
    new_id: Callable[[str], str]  # given a prefix
    signal: Signal | None = None
    finding: Finding = None
    is_down: Callable[[int], bool] = lambda model: False  # as other runs of this process have found
    gives_way: bool = False  # to a new message, once its open write has been dealt with
    room: Room = ALL_THE_ROOM  # as a reservation that was refused has found it


# Steps


class Commit(NamedTuple):
    """Record these, and store all that has been recorded before going on."""

    entries: list[Entry]


class Pause(NamedTuple):
    """Before another attempt."""

    model: int
    failure: Broke
    attempts: int


class GiveUp(NamedTuple):
    """Let other runs know that a model is down."""

    model: int
    failure: Broke


class Compact(NamedTuple):
    model: int
    size: int
    limit: float


class Count(NamedTuple):
    model: int
    wrap_up: bool


class ReserveRequest(NamedTuple):
    """Commit it if the allowances can pay for it. If they can't, the next facts have the room that they leave."""

    asked: Asked
    sized: Sized


class ReserveWrite(NamedTuple):
    """Commit it if the allowances still have room for it. If they don't, it is checked again."""

    intended: Intended
    write: ValidatedCall


class Send(NamedTuple):
    asked: Asked


class CheckAnswer(NamedTuple):
    text: str


class CheckReads(NamedTuple):
    calls: list[CallRecord]


class RunReads(NamedTuple):
    calls: tuple[ValidatedCall, ...]


class Validate(NamedTuple):
    """Read a write's arguments and, the first time, pin them."""

    call: CallRecord


class CheckWrite(NamedTuple):
    write: ValidatedCall


class Describe(NamedTuple):
    write: ValidatedCall
    later: list[CallRecord]


class RunWrite(NamedTuple):
    write: ValidatedCall
    key: str


class Reconcile(NamedTuple):
    call: CallRecord


class ShowResult(NamedTuple):
    """To the hooks."""

    call: CallRecord


class Transfer(NamedTuple):
    agent: str


class AddContext(NamedTuple):
    """From the agent's `context=`."""

    agent: str


ModelEffect: TypeAlias = Transfer | AddContext | Pause | GiveUp | Compact | Count | ReserveRequest | Send | CheckAnswer
CallEffect: TypeAlias = (
    CheckReads | RunReads | Validate | CheckWrite | Describe | ReserveWrite | RunWrite | Reconcile | ShowResult
)
Step: TypeAlias = list[Entry] | Commit | ModelEffect | CallEffect | Word
