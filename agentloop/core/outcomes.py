"""How a run ended, or where it stands: plain values, read off the fold."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

from pydantic_core import to_json

from agentloop.core.budget import Limits, Usage
from agentloop.core.errors import NoOutput
from agentloop.core.journal import Approver, Reason, Status, Verdict
from agentloop.core.run import ApprovalRecord, CallRecord
from agentloop.core.states import State
from agentloop.core.text import json_or_text

OutputT = TypeVar("OutputT")
Output_co = TypeVar("Output_co", covariant=True)


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    status: Status
    arguments_json: str
    result_json: str
    idempotency_key: str | None = None  # of a write that started

    @classmethod
    def of(cls, call: CallRecord) -> "Call":
        key = call.intents[0].key if call.intents else None
        return cls(call.id, call.name, call.status, call.arguments, call.result, key)

    @property
    def arguments(self) -> Any:
        """A dict, or the model's own text if that was not JSON."""
        return json_or_text(self.arguments_json)

    @property
    def result(self) -> Any:
        """The envelope that the model gets, with `status` and any of `data`, `error` and `hint`; None if pending."""
        return json_or_text(self.result_json) if self.result_json else None


@dataclass(frozen=True, slots=True)
class Approval:
    id: str
    conversation: str
    call_id: str
    name: str
    arguments: dict[str, Any]
    summary: str
    approver: Approver
    expires: datetime
    repeats: str | None = None  # the id of the call that has made this very write already
    count: int = 1  # how many different people must approve
    role: str | None = None  # that each must have
    approved_by: tuple[str, ...] = ()
    verdict: Verdict | None = None  # this and the next are set once it has been decided
    decided_by: str | None = None

    @classmethod
    def of(cls, conversation: str, approval: ApprovalRecord) -> "Approval":
        asked, name = approval.asked, approval.tool
        arguments, expires = json_or_text(asked.arguments), moment(asked.expires)
        details = asked.summary, asked.approver, expires, asked.repeats, asked.count, asked.role, approval.approved_by
        decided = (approval.decided.verdict, approval.decided.by) if approval.decided else ()
        return cls(asked.approval, conversation, asked.call, name, arguments, *details, *decided)


@dataclass(frozen=True, slots=True)
class Preview:
    """What an approval would do if it were given now."""

    summary: str  # from the tool's `describe`
    objection: str  # why it would be refused, or blank


@dataclass(frozen=True, slots=True)
class Wait:
    """A call whose result is still to come. Give it to `complete`, with the id in `call`."""

    call: str
    name: str
    arguments: dict[str, Any]
    expires: datetime
    ask_owner: bool

    @classmethod
    def of(cls, call: CallRecord) -> "Wait":
        assert call.wait
        arguments = json_or_text(call.in_full or call.arguments)
        arguments = arguments if isinstance(arguments, dict) else {}  # a model may write none as null
        return cls(call.id, call.name, arguments, moment(call.wait.expires), call.wait.ask_owner)


@dataclass(frozen=True, slots=True)
class Briefing:
    """What a person needs to take a run over. `str()` of it is meant for a ticket."""

    request: str
    why: str
    done: tuple[Call, ...]  # calls with a result
    open: tuple[Call, ...]  # calls that have not started
    unknown: tuple[Call, ...]  # writes that may have taken effect
    last_words: str
    meanwhile: tuple[tuple[str, str], ...]  # who said what after the request
    waiting: tuple[Call, ...] = ()  # calls whose result is still to come

    def __str__(self) -> str:
        writes = [call for call in self.done if call.idempotency_key]
        others = [call for call in self.done if not call.idempotency_key]
        sections = {
            "Request": [_line(self.request, 2000)],
            "Why it stopped": [_line(self.why, 1000)],
            "Unknown: check whether these took effect": [
                f"- {_signature(call)} [{call.id}, idempotency key {call.idempotency_key}]" for call in self.unknown
            ],
            "Started, and waiting for a result": [f"- {_signature(call)} [{call.id}]" for call in self.waiting],
            "Writes": [_account(call) for call in writes],
            "Other calls": [f"({len(others) - 10} earlier ones are in the history)"] * (len(others) > 10)
            + [_account(call) for call in others[-10:]],
            "Not started": [f"- {_signature(call)}" for call in self.open],
            "Last words": [_line(self.last_words, 2000)] if self.last_words else [],
            "Said since": [f"- {_line(who, 80)}: {_line(text, 500)}" for who, text in self.meanwhile],
        }
        return "\n".join(f"{title}:\n  " + "\n  ".join(lines) for title, lines in sections.items() if lines)


def _line(text: str, width: int) -> str:
    """On one printable line, so that no text can forge a section."""
    line = "".join(char if char.isprintable() else "\ufffd" for char in " ".join(text[: 4 * width].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def _signature(call: Call) -> str:
    return f"{_line(call.name, 64)} {_line(call.arguments_json, 500)}"


def _account(call: Call) -> str:
    result = call.result
    gist = to_json(result["data"]).decode() if call.status is Status.OK and "data" in result else ""
    return f"- {_signature(call)}: {call.status} {_line(gist or result.get('error') or result.get('hint', ''), 200)}"


@dataclass(frozen=True, kw_only=True)
class Standing:
    """What every outcome tells about its whole run."""

    conversation: str
    owner: str | None
    run: str
    path: tuple[State, ...] = field(repr=False)
    calls: tuple[Call, ...] = field(repr=False)
    usage: Usage = field(repr=False)
    limits: Limits = field(repr=False)
    since: datetime = field(repr=False)
    claimed_by: str | None = field(repr=False)
    agent: str = field(repr=False)  # who has the conversation
    waits: tuple[Wait, ...] = field(repr=False)  # of this run, or left open by an earlier one
    unread: str = field(default="", repr=False)  # the user's last message, if it waits for a person's answer

    @property
    def state(self) -> State:
        return self.path[-1]

    @property
    def overshoot(self) -> int:
        """Tokens billed past the limit, where a request was larger than it was judged to be."""
        return int(max(self.usage.total_tokens - self.limits.tokens, 0))

    @property
    def cursor(self) -> str:
        """Its place in the inbox, for `inbox(after=)`."""
        return f"{self.since.timestamp():.6f}:{self.conversation}"


@dataclass(frozen=True)
class Done(Standing, Generic[Output_co]):
    output: Output_co
    id: str = field(default="", repr=False)  # the same each time that this answer is reported


@dataclass(frozen=True)
class Waiting(Standing):
    @property
    def output(self) -> NoReturn:
        raise NoOutput("The run is waiting for a result. Pass the `call` of each of `.waits` to `complete`.")


@dataclass(frozen=True)
class NeedsApproval(Standing):
    approvals: tuple[Approval, ...]

    @property
    def output(self) -> NoReturn:
        raise NoOutput("The run is waiting for approval. Pass each of `.approvals` to `approve` or `deny`.")


@dataclass(frozen=True)
class HandedOff(Standing):
    reason: Reason
    briefing: Briefing = field(repr=False)
    id: str  # the same each time that this handoff is reported
    text: str = ""  # the summary of a wrap-up step
    draft: Any = None  # an answer that waits for a person to confirm it
    say: str = ""  # words for the customer, from whatever asked for a person
    shortfall: dict[str, float] = field(default_factory=dict, repr=False, hash=False)  # the least grant

    @property
    def output(self) -> NoReturn:
        raise NoOutput(
            f"The run was handed off ({self.reason}): {self.briefing.why} Read `.briefing`, then `resume` or `resolve`."
        )


@dataclass(frozen=True)
class Failed(Standing):
    reason: Reason
    message: str

    @property
    def output(self) -> NoReturn:
        raise NoOutput(f"The run failed ({self.reason}): {self.message} `resume` it, or send a new message.")


@dataclass(frozen=True)
class Working(Standing):
    """Not an outcome: the run is under way or, if `abandoned`, was left with no worker."""

    abandoned: bool

    @property
    def output(self) -> NoReturn:
        raise NoOutput(f"The run is still {self.state}. `resume` waits for it, or carries it on.")


Outcome: TypeAlias = Done[OutputT] | NeedsApproval | Waiting | HandedOff | Failed
