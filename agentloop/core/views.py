"""From the fold to what callers and stores see of it."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from agentloop.core.conversation import Conversation
from agentloop.core.journal import Said, Status, Stopped, Woken
from agentloop.core.ledger import unread
from agentloop.core.outcomes import (
    Approval,
    Briefing,
    Call,
    Done,
    Failed,
    HandedOff,
    NeedsApproval,
    Outcome,
    Wait,
    Waiting,
    Working,
    moment,
)
from agentloop.core.run import Run
from agentloop.core.states import State
from agentloop.core.stops import shortfall, why_stopped
from agentloop.core.text import capped, envelope

Row = TypeVar("Row", bound=HandedOff | NeedsApproval | Working)
ROW_ITEMS = 50  # calls, or messages, in a row of the inbox
ROW_TEXT = 2000  # characters of each
_UNFINISHED = (Status.PENDING, Status.WAITING, Status.UNKNOWN)


def outcome_of(
    conversation: Conversation, run: Run, load: Callable[[str], Any], agent: str, *, held: bool
) -> Outcome[Any] | Working:
    """`load` turns a stored answer into the agent's output type."""
    calls = tuple(Call.of(call) for call in run.calls)
    waits = sorted(conversation.waits.values(), key=lambda call: call.number)
    common: dict[str, Any] = {
        "conversation": conversation.id,
        "owner": conversation.owner,
        "run": run.id,
        "path": tuple(run.path),
        "calls": calls,
        "usage": replace(run.usage, seconds=run.seconds),
        "limits": run.limits,
        "since": moment(run.since),
        "claimed_by": run.claimed_by,
        "agent": agent,
        "waits": tuple(map(Wait.of, waits)),
        "unread": unread(run),
    }
    stopped = run.stopped
    if run.state is State.DONE and run.answered:
        return Done(load(run.answered.output), run.answer_id, **common)
    if run.state is State.FAILED and stopped:
        return Failed(stopped.reason, stopped.message, **common)
    if run.state is State.HANDED_OFF and stopped:
        draft = None if stopped.draft is None else load(stopped.draft)
        briefing = _briefing(run, stopped, calls, tuple(map(Call.of, waits)))
        return HandedOff(
            stopped.reason, briefing, stopped.id, run.summary, draft, stopped.say, shortfall(run, run.limits), **common
        )
    if run.state is State.WAITING:
        return Waiting(**common)
    if run.state is State.AWAITING_APPROVAL:
        approvals = (Approval.of(conversation.id, each) for each in run.open_approvals)
        return NeedsApproval(tuple(approvals), **common)
    return Working(not held, **common)


def _briefing(run: Run, stopped: Stopped, calls: tuple[Call, ...], waiting: tuple[Call, ...]) -> Briefing:
    request, *later = run.said
    # The writes that a handoff cut off are still wanted, so whoever takes over must see them.
    cut_off = {call.id for batch in run.returned[-1:] for call in batch if call.source == "handoff"}
    return Briefing(
        request=request.text if isinstance(request, Said) else f"{_speaker(request)}: {request.text}",
        why=why_stopped(run, stopped),
        done=tuple(call for call in calls if call.status not in _UNFINISHED and call.id not in cut_off),
        open=tuple(call for call in calls if call.status is Status.PENDING or call.id in cut_off),
        unknown=tuple(map(Call.of, run.unsettled)),
        last_words=run.last_words,
        meanwhile=tuple((_speaker(said), said.text) for said in later),
        waiting=waiting,
    )


def _speaker(said: Said | Woken) -> str:
    return f"Event from {said.source}" if isinstance(said, Woken) else said.by or "user"


def abridged(item: Row) -> Row:
    """For the inbox, where a row has a bound whatever its run holds. Approvals are never cut."""
    unfinished = [call for call in item.calls if call.status in _UNFINISHED]
    short = {call.id: _abridged(call) for call in (*item.calls[-ROW_ITEMS:], *unfinished[:ROW_ITEMS])}

    def kept(calls: tuple[Call, ...]) -> tuple[Call, ...]:
        return tuple(short[call.id] for call in calls if call.id in short)

    if isinstance(item, HandedOff):
        whole = item.briefing
        meanwhile = tuple((who, capped(text, ROW_TEXT)) for who, text in whole.meanwhile[-ROW_ITEMS:])
        unknown, waiting = (tuple(map(_abridged, each[:ROW_ITEMS])) for each in (whole.unknown, whole.waiting))
        calls = kept(whole.done), kept(whole.open), unknown
        request, last_words = capped(whole.request, ROW_TEXT), capped(whole.last_words, ROW_TEXT)
        item = replace(item, briefing=Briefing(request, whole.why, *calls, last_words, meanwhile, waiting))
    return replace(item, calls=kept(item.calls), waits=item.waits[:ROW_ITEMS], unread=capped(item.unread, ROW_TEXT))


def _abridged(call: Call) -> Call:
    result = call.result_json
    if len(result) > ROW_TEXT:
        result = envelope(call.status, data=to_json(capped(result, ROW_TEXT)).decode())
    return replace(call, arguments_json=capped(call.arguments_json, ROW_TEXT), result_json=result)


class Attention(NamedTuple):
    """What a store indexes, so that the inbox and the sweep need not read every journal."""

    since: float | None  # its place in the inbox, if it has one
    working: bool  # if so, it is in the inbox only while no worker holds it
    due: float | None  # when the sweep has work here


def unnotified(conversation: Conversation) -> dict[str, str]:
    """The ids of the answers, handoff and approvals that nobody has been told of, each with its callback's name."""
    run, names = conversation.run, dict.fromkeys(conversation.answers, "on_done")
    if run.state is State.HANDED_OFF and run.stopped:
        names[run.stopped.id] = "on_handoff"
    elif run.state is State.AWAITING_APPROVAL:
        names |= {approval.asked.approval: "on_approval" for approval in run.open_approvals}
    return {each: name for each, name in names.items() if each not in conversation.notified}


def to_notify(conversation: Conversation, now: float) -> list[str]:
    """Those of them whose callback is neither running nor waiting to be tried again."""
    return [each for each in unnotified(conversation) if conversation.notifying.get(each, (0, 0))[0] <= now]


def work_due(conversation: Conversation) -> float | None:
    """When a sweep next has something to record. 0 is at once."""
    run, due = conversation.run, list(conversation.timers.values())
    if run.is_working and not run.interrupted:
        return 0  # should its worker have died
    if conversation.unseen_events and (run.is_over or (run.is_working and not run.is_half_done)):
        return 0
    if run.state is State.WAITING and not run.waits:
        return 0
    due += [call.wait.expires for call in conversation.waits.values() if call.wait]
    due += [approval.asked.expires for approval in run.open_approvals if run.state is State.AWAITING_APPROVAL]
    return min(due, default=None)


def attention(conversation: Conversation, callbacks: Container[str] = ()) -> Attention:
    run = conversation.run
    if run.is_working and not run.interrupted:
        return _at_work(run.since)
    since, work = _rounded(run.since), work_due(conversation)
    untold = [each for each, name in unnotified(conversation).items() if name in callbacks]
    due = [conversation.notifying.get(each, (since, 0))[0] for each in untold] + ([] if work is None else [work])
    # Someone who pressed "stop" needs no attention, unless that left writes half done.
    needs_person = run.is_half_done if run.is_working else run.state in (State.AWAITING_APPROVAL, State.HANDED_OFF)
    return Attention(since if needs_person else None, run.is_working, min(due, default=None))


@lru_cache(maxsize=1024)
def _at_work(since: float) -> Attention:
    """Every commit of a run asks, and gets the same answer."""
    return Attention(since := _rounded(since), True, since)


def _rounded(timestamp: float) -> float:
    """As a cursor is."""
    return moment(timestamp).timestamp()
