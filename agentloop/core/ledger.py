"""What each entry adds to the ledger. It depends on the journal alone, so the ledger can be rebuilt from that."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from agentloop.core import journal as j
from agentloop.core.allowances import Meter as Meter
from agentloop.core.conversation import Conversation
from agentloop.core.journal import Status
from agentloop.core.machine import TARGETS
from agentloop.core.rules import CALLED_OFF
from agentloop.core.run import CallRecord, Run
from agentloop.core.states import RESTING, State
from agentloop.core.turns import Tokens

NANOS = 10**9  # in a dollar. Costs are summed as whole numbers of these
COUNTED = (Status.PENDING, Status.OK, Status.WAITING, Status.UNKNOWN)  # of a write that has started
WORKING = "working"  # stands for every state in which a run is not at rest
LONGEST_REQUEST = 200  # characters, in a summary
_RESTING = {state: state.value for state in State if state in RESTING}
STATES = (WORKING, *_RESTING.values())
_CLOSED = State.DONE.value, State.FAILED.value
STAGES = {"open": tuple(each for each in STATES if each not in _CLOSED), "closed": _CLOSED}  # for a query
Kind: TypeAlias = Literal["approval", "handoff", "unknown_write", "abandoned"]  # of an item in the inbox
_RESTS = {move: target for (_, move), target in TARGETS.items() if target in RESTING}
_NUMBER = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True, slots=True)
class Summary:
    """A conversation, in a list of them."""

    conversation: str
    owner: str | None
    state: str  # of its latest run: "working", or the state in which it rests
    request: str  # the start of its first message
    updated: datetime  # when it last had a message or an event, or a run started, resumed or came to rest
    cursor: str
    reason: str | None = None  # for its handoff or failure
    kind: Kind | None = None  # if it rests in the inbox
    claimed_by: str | None = None
    unread: str = ""  # the start of the user's last message, if that waits for a person's answer
    found: str = ""  # the words around a search's text, in lower case, unless its id, owner or request shows it


@dataclass(frozen=True, slots=True)
class InboxCounts:
    """How many items the inbox has."""

    total: int
    kinds: dict[Kind, int]
    claimed: dict[str, int]  # by who has them
    unclaimed: int
    unread: int


@dataclass(frozen=True, slots=True)
class Spending:
    """What one owner, model or day has cost."""

    key: str | None  # None stands for those with no owner, and for owners who have been deleted
    tokens: int
    cost: Decimal  # in dollars. A model with no price adds nothing


@dataclass(frozen=True, slots=True)
class WriteRecord:
    """A write that has started, as it now stands."""

    conversation: str | None  # this and the next are None once its owner has been deleted
    owner: str | None
    call: str
    tool: str
    arguments: dict[str, Any]  # only its figures, once the conversation has been deleted
    status: Status
    idempotency_key: str
    at: datetime
    approvers: tuple[str, ...]
    cursor: str


class Spend(NamedTuple):
    """A change. What a request holds is added before it is sent, and taken off when it is charged."""

    at: float  # when it was asked for, so that both fall in one period
    model: str
    tokens: int = 0
    nanos: int = 0
    held_tokens: int = 0
    held_nanos: int = 0


class Write(NamedTuple):
    """How a write that has started now stands."""

    call: str
    at: float  # of its first intent
    tool: str
    arguments: str  # in full, as JSON
    status: Status
    key: str
    approvers: tuple[str, ...]
    counts: int  # 1 if it has just begun to count against allowances, -1 if it has just ceased to, and else 0


class Tally(NamedTuple):
    """Something to count. A later one of the same kind, time and id takes its place."""

    kind: Literal["run", "handoff", "approval_decided", "handoff_decided"]
    at: float
    id: str
    result: str  # where a run last came to rest, why it was handed off, or what was decided
    seconds: float = 0.0  # that a decision took


class Milestone(NamedTuple):
    """A run has come to rest, or a person has been asked or has decided. No allowance counts these."""

    tallies: tuple[Tally, ...]
    arguments: str = ""  # of a write that awaits approval, by which the conversation can be found


Change: TypeAlias = Spend | Write | Milestone


class Total(NamedTuple):
    used: Decimal
    held: Decimal  # for requests in flight


class Claim(NamedTuple):
    """A commit is stored only if, before it, `used + held` is at most `most`."""

    meter: Meter
    most: Decimal


class Posting(NamedTuple):
    """What goes into the ledger in one commit's transaction."""

    conversation: Conversation  # for its owner, state and requests. With claims, it lacks the commit's last entries
    changes: list[Change]
    requests: list[str]  # the user's messages
    claims: tuple[Claim, ...] = ()


class Heading(NamedTuple):
    """A conversation as lists show it. It changes a few times in a run, and not with each step."""

    owner: str  # blank if it has none
    state: str
    request: str  # the start of the first
    updated: float
    since: float | None = None  # its place in the inbox. A run at work has one only while no worker holds it
    reason: str = ""  # for its handoff or failure
    kind: str = ""  # if it rests in the inbox
    claimed_by: str = ""
    unread: str = ""


class NoRoom(Exception):
    """A claim did not hold, so nothing was stored. It has the total of each claim's meter."""

    def __init__(self, totals: list[Total]) -> None:
        self.totals = totals


POSTED = frozenset(
    {j.Asked, j.Replied, j.Broke, j.Summarised, j.Lent, j.Repaid, j.Intended, j.Finished}
    | {j.Moved, j.Resumed, j.ApprovalAsked, j.Decided}
)


def change(conversation: Conversation, entry: j.Entry) -> Change | None:
    """For an entry of a kind in `POSTED` that has its time, and is about to be applied."""
    run = conversation.run
    match entry:
        case j.Moved():
            return _rest(run, _RESTS[entry.move], entry.at) if entry.move in _RESTS else None
        case j.Asked() | j.Lent():
            return Spend(entry.at, entry.model, 0, 0, *entry.holds) if entry.holds else None
        case j.Replied() | j.Broke() | j.Summarised():
            return _charge(run.asking, entry)
        case j.Repaid() if entry.model:
            tokens = entry.tokens.input + entry.tokens.output
            return Spend(run.loans[entry.call].at, entry.model, tokens, nanos(entry.cost))
        case j.Repaid():
            return _charge(run.loans.get(entry.call), entry)
        case j.Intended():
            call = conversation.calls[entry.call]
            return None if call.intents else _write(call, entry, Status.PENDING, 1)
        case j.Finished() if (call := conversation.calls[entry.call]).intents:
            return _write(call, call.intents[0], entry.status, (entry.status in COUNTED) - (call.status in COUNTED))
        case j.Resumed() if run.state is State.HANDED_OFF:
            return Milestone((_handoff_decided(run, "resumed", entry.at),))
        case j.ApprovalAsked():
            return Milestone((), entry.arguments)
        case j.Decided() if entry.verdict != "withdrawn":
            if (asked := conversation.approvals[entry.approval].asked).approver == "staff":
                took = max(entry.at - asked.at, 0.0)
                return Milestone((Tally("approval_decided", entry.at, entry.approval, entry.verdict, took),))
    return None


def replay(conversation: Conversation, entries: Iterable[j.Entry]) -> Posting:
    """Apply stored entries, and give what they posted."""
    posting = Posting(conversation, [], [])
    for entry in entries:
        note(posting, entry)
        conversation.apply(entry)
    return posting


def note(posting: Posting, entry: j.Entry) -> None:
    if type(entry) in POSTED:
        if made := change(posting.conversation, entry):
            posting.changes.append(made)
    elif type(entry) is j.Said and entry.role == "user":
        posting.requests.append(entry.text)


def heading(conversation: Conversation) -> Heading:
    if not (runs := conversation.runs):
        return Heading(conversation.owner or "", WORKING, "", conversation.updated)
    run, first = runs[-1], runs[0].said
    updated = max(run.since, run.said[-1].at) if run.said else run.since
    request = first[0].text[:LONGEST_REQUEST] if first else ""
    owner, claimed_by = conversation.owner or "", run.claimed_by or ""
    if run.state not in _RESTING:
        since = None if run.interrupted and not run.is_half_done else run.since
        return Heading(owner, WORKING, request, updated, since, "", "", claimed_by)
    reason, kind = run.stopped.reason.value if run.stopped and run.open_stop else "", kind_of(run) or ""
    case = run.since if kind else None, reason, kind, claimed_by, unread(run)[:LONGEST_REQUEST]
    return Heading(owner, _RESTING[run.state], request, updated, *case)


def kind_of(run: Run) -> Kind | None:
    """What it would be in the inbox, where a run at work is only if it has lost its worker."""
    if run.state is State.HANDED_OFF:
        return "unknown_write" if run.unsettled else "handoff"
    return "approval" if run.state is State.AWAITING_APPROVAL else "abandoned" if run.is_working else None


def unread(run: Run) -> str:
    """The user's last message, if it came while the run waited for a person, and nobody has answered it."""
    if not run.unseen or run.state not in (State.HANDED_OFF, State.AWAITING_APPROVAL):
        return ""
    last = next(said for said in reversed(run.said) if isinstance(said, j.Said))
    return (last.text.strip() or "(a file)") if last.role == "user" else ""


def amount_of(measure: str, tool: str, arguments: str) -> Decimal | None:
    """What a write counts for, without its sign. None if its amount is missing, or is no number."""
    name, *path = measure.split(".")
    if name != tool or not path:
        return Decimal(name == tool)
    value: Any = json.loads(arguments or "{}", parse_float=str, parse_int=str)
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return Decimal(value).copy_abs() if isinstance(value, str) and _NUMBER.fullmatch(value) else None


def nanos(dollars: float | None) -> int:
    return round(dollars * NANOS) if dollars else 0


def _rest(run: Run, state: State, at: float) -> Milestone:
    reason = run.stopped.reason if run.stopped else None
    if state is State.DONE and run.state is State.HANDED_OFF:
        outcome = "resolved"
    else:
        outcome = str(reason if state is State.FAILED and reason in CALLED_OFF else state)
    tallies = [Tally("run", run.started.at, run.id, outcome)]
    if state is State.HANDED_OFF:
        tallies.append(Tally("handoff", at, f"{run.id}/{len(run.path)}", str(reason)))
    elif run.state is State.HANDED_OFF and reason is not j.Reason.SUPERSEDED:
        tallies.append(_handoff_decided(run, outcome, at))
    return Milestone(tuple(tallies))


def _handoff_decided(run: Run, result: str, at: float) -> Tally:
    return Tally("handoff_decided", at, f"{run.id}/{len(run.path)}", result, max(at - run.since, 0.0))


def _charge(opened: j.Asked | j.Lent | None, entry: j.Replied | j.Broke | j.Summarised | j.Repaid) -> Spend | None:
    tokens: Tokens = entry.tokens
    held_tokens, held_nanos = (opened and opened.holds) or (0, 0)
    if not (tokens.input or tokens.output or entry.cost or held_tokens or held_nanos):
        return None
    at, model = (opened.at, opened.model) if opened else (entry.at, "")
    return Spend(at, model, tokens.input + tokens.output, nanos(entry.cost), -held_tokens, -held_nanos)


def _write(call: CallRecord, intent: j.Intended, status: Status, counts: int) -> Write:
    arguments = intent.arguments or call.arguments
    return Write(call.id, intent.at, call.name, arguments, status, intent.key, call.approvers, counts)
