"""One view of a run, for every interface. Who may see what is decided here and in `live`, and nowhere else.

What an owner is shown is built up from what a customer may see, never cut down from a fuller record.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, NotRequired, Protocol, TypeAlias, final

from typing_extensions import TypedDict

from agentloop.core import events as ev
from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError
from agentloop.core.events import ShownCall as ShownCall
from agentloop.core.inputs import OPENING
from agentloop.core.outcomes import Approval, Done, Failed, HandedOff, NeedsApproval, Outcome, Waiting, Working, moment
from agentloop.core.run import ApprovalRecord, CallRecord, Run
from agentloop.core.states import State, Status
from agentloop.core.text import json_or_text
from agentloop.core.turns import Attachment
from agentloop.observers.cases import Moment, case_data, moments
from agentloop.observers.records import as_data
from agentloop.toolkit.outputs import TextOutput
from agentloop.toolkit.tools import Tool

Stage: TypeAlias = Literal["working", "awaiting_approval", "waiting", "handed_off", "done", "failed"]
Role: TypeAlias = Literal["user", "assistant", "staff"]
_OPEN = (Status.PENDING, Status.WAITING, Status.UNKNOWN)
_SEEN = {j.Opened, j.Started, j.Said, j.Replied, j.Stopped, j.Progressed, j.ApprovalAsked, j.Finished, j.Answered}


class Setup(Protocol):
    """What a view needs of an agent."""

    @property
    def staffed(self) -> bool: ...
    @property
    def output(self) -> TextOutput: ...
    @property
    def tools(self) -> Mapping[str, Tool[..., Any]]: ...
    @property
    def methods(self) -> Mapping[str, list[Any]]: ...
    def of(self, agent: str) -> "Setup": ...
    def outcome(self, conversation: Conversation, run: Run, held: bool = False) -> Any: ...


class SentFile(TypedDict):
    id: str
    name: str
    media_type: str


@final
class Message(TypedDict):
    """`text` is null for an answer that is typed, and `output` then holds it. Only staff are told `by`."""

    id: str
    number: int
    role: Role
    text: str | None
    output: NotRequired[Any]
    files: NotRequired[list[SentFile]]
    at: datetime
    by: NotRequired[str | None]


class Question(TypedDict):
    """An approval that is the customer's to decide."""

    id: str
    summary: str
    expires: datetime


class OwnerWait(TypedDict):
    """A call that is the customer's to complete: a question, or a tool in their browser. `schema` is the answer's."""

    call: str
    name: str
    arguments: dict[str, Any]
    schema: dict[str, Any]
    expires: datetime


class Standing(TypedDict):
    """A run, as its customer sees it. `notice` says in words where it stands, unless an answer or a question does."""

    conversation: str
    run: str
    state: Stage
    output: Any
    reason: j.Reason | None
    approvals: list[Question]
    waits: list[OwnerWait]
    say: str
    notice: str


Item: TypeAlias = Message | ShownCall


def standing(outcome: Outcome[Any] | Working, setup: Setup) -> Standing:
    seen = Standing(
        conversation=outcome.conversation,
        run=outcome.run,
        state="working",
        output=None,
        reason=None,
        approvals=[],
        waits=[],
        say="",
        notice="",
    )
    match outcome:
        case Done():
            seen["state"], seen["output"] = "done", as_data(outcome.output)
            seen["notice"] = "A member of staff has closed this request." * (outcome.path[-2] is State.HANDED_OFF)
        case Failed():
            seen["state"], seen["reason"], seen["notice"] = "failed", outcome.reason, _closing_words(outcome)
        case HandedOff():
            seen["state"], seen["say"] = "handed_off", outcome.say
            seen["notice"] = "A member of staff will take it from here." if setup.staffed else _unfinished(outcome)
        case Waiting():
            tools, seen["state"] = setup.of(outcome.agent).tools, "waiting"
            for each in (each for each in outcome.waits if each.ask_owner):
                schema = tools[each.name].answer_schema if each.name in tools else {}
                seen["waits"].append(
                    OwnerWait(
                        call=each.call, name=each.name, arguments=each.arguments, schema=schema, expires=each.expires
                    )
                )
            seen["notice"] = "" if seen["waits"] else "Waiting for a result. You can still write."
        case NeedsApproval():
            own = (each for each in outcome.approvals if each.approver == "owner")
            seen["state"] = "awaiting_approval"
            seen["approvals"] = [Question(id=each.id, summary=each.summary, expires=each.expires) for each in own]
            seen["notice"] = "" if seen["approvals"] else "Waiting for staff to approve."
    return seen


def _closing_words(outcome: Failed) -> str:
    if outcome.reason is j.Reason.SUPERSEDED:
        return ""
    if outcome.reason is j.Reason.CANCELLED:
        return _unfinished(outcome, "This request has been closed.")
    return _unfinished(outcome)


def _unfinished(outcome: Failed | HandedOff, words: str = "This request could not be finished.") -> str:
    """Nobody may take a request that has stopped for one that did nothing."""
    has_written = any(call.idempotency_key and call.status in (Status.OK, *_OPEN) for call in outcome.calls)
    return words + " What had already been done has not been undone." * has_written


def shown_call(call: CallRecord, setup: Setup, *, is_own_answer: bool = False) -> ShownCall | None:
    """None unless it is a question to the owner, or its tool is `shown`.

    One that could be refused or edited is a draft, until the journal shows that it was let through.
    """
    maker = setup.of(call.agent)
    tool = maker.tools.get(call.name)
    is_guarded = tool and (tool.effect == "write" or tool.check or maker.methods["on_call"])
    has_passed = bool(call.intents or call.wait) or call.status is Status.OK
    is_shown = tool is not None and tool.shown and (has_passed or not is_guarded)
    may_yet_ask = tool and tool.effect == "read" and tool.signature.promises and call.status is Status.PENDING
    if not (is_shown or call.asks_owner) or may_yet_ask:
        return None
    arguments, is_done = json_or_text(call.arguments), call.status is Status.OK
    return ShownCall(
        id=call.id,
        kind="question" if call.asks_owner else "tool",
        name=call.name,
        arguments=arguments if isinstance(arguments, dict) else {},
        status="done" if is_done else "pending" if call.status in _OPEN else "failed",
        result=json_or_text(call.result).get("data") if is_done and (is_shown or is_own_answer) else None,
    )


def _own_approval(approval: ApprovalRecord) -> ShownCall:
    """As a call of its own, since the owner knows only the summary of the call that it is about."""
    verdict = approval.decided.verdict if approval.decided else None
    statuses: dict[str | None, Any] = {None: "pending", "approved": "done", "denied": "denied"}
    return ShownCall(
        id=approval.asked.approval,
        kind="approval",
        name="confirm",
        arguments={"summary": approval.asked.summary},
        status=statuses.get(verdict, "failed"),
        result={"approved": True} if verdict == "approved" else None,
    )


def answer_id(run: str, earlier: int) -> str:
    """Known before the answer is, so that its deltas can bear it. It is the `id` of the `Done`."""
    return f"{run}_{earlier + 1}"


class View:
    """A conversation as its reader may see it. While it is being followed, it keeps up with the journal."""

    def __init__(self, setup: Setup, *, for_staff: bool) -> None:
        self._setup, self._for_staff = setup, for_staff
        self._case, self._length, self._run, self._answers = Conversation("", ""), 0, "history", 0
        self._outcome: Outcome[Any] | Working | ConfigError
        self._order: list[Message | CallRecord | ApprovalRecord] = []
        self._own_answers: set[str] = set()  # the calls that the owner completed
        self._calls: set[str] = set()
        self.is_tended = False
        self.messages: list[Message] = []
        self.message_ids: set[str] = set()  # those that the user gave
        self.files: dict[str, Attachment] = {}  # those that the user sent
        self.items: list[Item] = []  # for the owner: the messages, and among them the calls that they may see
        self.timeline: list[Moment] = []  # for staff alone
        self.progress: ev.ProgressEvent | None = None  # the latest, until its call has ended
        self.approvals: dict[str, Approval] = {}  # open or not. An owner sees only their own
        self.handoff: str | None = None  # the id of the handoff or failure at which the latest run rests
        self.has_deps = False  # whether the latest run began with deps, without which it can't be carried on

    @property
    def outcome(self) -> Outcome[Any] | Working:
        """Of the latest run, as `status` gives it."""
        if isinstance(self._outcome, ConfigError):
            raise self._outcome
        return self._outcome

    @property
    def standing(self) -> Standing:
        return standing(self.outcome, self._setup)

    @property
    def shown_calls(self) -> list[ShownCall]:
        return [each for each in self.items if "kind" in each and each["kind"] == "tool"]

    def has_call(self, call: str) -> bool:
        """Open or not. An owner knows only of the questions that were put to them."""
        return call in (self._case.calls if self._for_staff else self._calls)

    def data(self) -> dict[str, Any]:
        """All that this reader may see, as JSON data."""
        common = {"messages": self.messages.copy(), "progress": self.progress and self.progress.text}
        if not self._for_staff:
            return {**self.standing, **common, "calls": self.shown_calls}
        return case_data(self._case, self.outcome, self.timeline, is_tended=self.is_tended) | common

    def saw(self, conversation: Conversation, entry: j.Entry) -> None:
        """For staff, whose timeline needs the fold as it stood just after each entry."""
        self._case = conversation
        self.timeline += moments(conversation, entry)

    def update(self, conversation: Conversation, *, is_tended: bool) -> None:
        """An owner's view takes all that it shows now, so the fold can be one that is only lent."""
        for entry in conversation.entries[self._length :]:
            if type(entry) in _SEEN:
                self._take(conversation, entry)
        self._length, self.is_tended, run = len(conversation.entries), is_tended, conversation.run
        self.handoff, self.has_deps = run.open_stop, run.started.has_deps
        shown = (each for each in conversation.approvals.values() if self._for_staff or each.asked.approver == "owner")
        self.approvals = {each.asked.approval: Approval.of(conversation.id, each) for each in shown}
        self.items = [] if self._for_staff else [item for each in self._order if (item := self._item(each))]
        try:
            self._outcome = self._setup.outcome(conversation, run, is_tended)
        except ConfigError as error:  # its answer was made with a type that has changed since
            self._outcome = error

    def _item(self, each: Message | CallRecord | ApprovalRecord) -> Item | None:
        if isinstance(each, CallRecord):
            return shown_call(each, self._setup, is_own_answer=each.id in self._own_answers)
        return _own_approval(each) if isinstance(each, ApprovalRecord) else each

    def _take(self, conversation: Conversation, entry: j.Entry) -> None:
        match entry:
            case j.Replied():
                self._order += [conversation.calls[each] for each in dict.fromkeys(entry.calls)]
            case j.Started():
                self._run, self._answers = entry.run, 0
            case j.Said(role="user" | "staff" as role):
                message = self._say(role, entry.text, entry, entry.by)
                if role == "user" and entry.message_id:
                    self.message_ids.add(entry.message_id)
                    message["id"] = entry.message_id
                for file in entry.files:
                    self.files.setdefault(file.id, replace(file, data=conversation.files[file.id]))
                    sent = SentFile(id=file.id, name=file.name, media_type=file.media_type)
                    message.setdefault("files", []).append(sent)
            case j.Answered():
                if entry.by is None:  # a person's answer is there already, as their reply
                    self._say("assistant", entry.output, entry)["id"] = answer_id(self._run, self._answers)
                self._answers += 1
                if self._setup.output.schema and (last := self.messages[-1])["text"] == entry.output:
                    last["text"] = last["output"] = None
                    with suppress(ConfigError):  # it was made with a type that has changed since
                        last["output"] = as_data(self._setup.output.load(entry.output))
            case j.Finished():
                if self.progress and self.progress.call == entry.call:
                    self.progress = None
                if entry.ask_owner:
                    self._calls.add(entry.call)
                if entry.completion and entry.by == conversation.owner:
                    self._own_answers.add(entry.call)
            case j.ApprovalAsked(approver="owner"):
                self._order.append(conversation.approvals[entry.approval])
            case j.Progressed():
                self.progress = ev.ProgressEvent(entry.text, entry.call)
            case j.Stopped() if entry.say:
                self._say("assistant", entry.say, entry)
            case j.Opened():
                for turn in entry.history:
                    if self._for_staff or turn != OPENING:
                        self._say(turn.role, turn.text, entry)

    def _say(self, role: Role, text: str, entry: j.Entry, by: str | None = None) -> Message:
        number = len(self.messages) + 1
        message = Message(id=f"{self._run}_m{number}", number=number, role=role, text=text, at=moment(entry.at))
        if self._for_staff:
            message["by"] = by
        self.messages.append(message)
        self._order.append(message)
        return message
