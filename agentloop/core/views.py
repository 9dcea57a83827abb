"""From the fold to what callers and stores see of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from agentloop.core.conversation import Conversation
from agentloop.core.journal import Status, Stopped
from agentloop.core.outcomes import (
    Approval,
    Briefing,
    Call,
    Done,
    Failed,
    HandedOff,
    NeedsApproval,
    Outcome,
    Working,
    moment,
)
from agentloop.core.run import Run
from agentloop.core.states import State
from agentloop.core.text import capped, envelope

Row = TypeVar("Row", bound=HandedOff | NeedsApproval | Working)
ROW_ITEMS = 50  # calls, or messages, in a row of the inbox
ROW_TEXT = 2000  # characters of each


def outcome_of(
    conversation: Conversation, run: Run, load: Callable[[str], Any], *, held: bool
) -> Outcome[Any] | Working:
    """`load` turns a stored answer into the agent's output type."""
    calls = tuple(Call.of(call) for call in run.calls)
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
    }
    stopped = run.stopped
    if run.state is State.DONE and run.answered:
        return Done(load(run.answered.output), **common)
    if run.state is State.FAILED and stopped:
        return Failed(stopped.reason, stopped.message, **common)
    if run.state is State.HANDED_OFF and stopped:
        draft = None if stopped.draft is None else load(stopped.draft)
        return HandedOff(stopped.reason, _briefing(run, stopped, calls), stopped.id, run.summary, draft, **common)
    if run.state is State.AWAITING_APPROVAL:
        approvals = (Approval.of(conversation.id, each.tool, each.asked) for each in run.open_approvals)
        return NeedsApproval(tuple(approvals), **common)
    return Working(not held, **common)


def _briefing(run: Run, stopped: Stopped, calls: tuple[Call, ...]) -> Briefing:
    request, *later = run.said
    # The writes that a handoff cut off are still wanted, so whoever takes over must see them.
    cut_off = {call.id for batch in run.returned[-1:] for call in batch if call.source == "handoff"}
    return Briefing(
        request=request.text,
        why=stopped.message,
        done=tuple(
            call for call in calls if call.status not in (Status.PENDING, Status.UNKNOWN) and call.id not in cut_off
        ),
        open=tuple(call for call in calls if call.status is Status.PENDING or call.id in cut_off),
        unknown=tuple(call for call in calls if call.status is Status.UNKNOWN),
        last_words=run.last_words,
        meanwhile=tuple((said.by or "user", said.text) for said in later),
    )


def abridged(item: Row) -> Row:
    """For the inbox, where a row has a bound whatever its run holds. Approvals are never cut."""
    unfinished = [call for call in item.calls if call.status in (Status.PENDING, Status.UNKNOWN)]
    short = {call.id: _abridged(call) for call in (*item.calls[-ROW_ITEMS:], *unfinished[:ROW_ITEMS])}

    def kept(calls: tuple[Call, ...]) -> tuple[Call, ...]:
        return tuple(short[call.id] for call in calls if call.id in short)

    if isinstance(item, HandedOff):
        whole = item.briefing
        meanwhile = tuple((who, capped(text, ROW_TEXT)) for who, text in whole.meanwhile[-ROW_ITEMS:])
        calls = kept(whole.done), kept(whole.open), kept(whole.unknown)
        request, last_words = capped(whole.request, ROW_TEXT), capped(whole.last_words, ROW_TEXT)
        item = replace(item, briefing=Briefing(request, whole.why, *calls, last_words, meanwhile))
    return replace(item, calls=kept(item.calls))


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


def unnotified(conversation: Conversation) -> list[str]:
    """The ids of the open handoff or approvals that nobody has been notified of."""
    run = conversation.run
    if run.state is State.HANDED_OFF and run.stopped:
        ids = [run.stopped.id]
    elif run.state is State.AWAITING_APPROVAL:
        ids = [approval.asked.approval for approval in run.open_approvals]
    else:
        return []
    return [each for each in ids if each not in conversation.notified]


def to_notify(conversation: Conversation, now: float) -> list[str]:
    """Those of them whose callback is neither running nor waiting to be tried again."""
    return [each for each in unnotified(conversation) if conversation.notifying.get(each, (0, 0))[0] <= now]


def attention(conversation: Conversation, *, notifies: bool) -> Attention:
    run = conversation.run
    if run.is_over:
        return Attention(None, False, None)
    since = moment(run.since).timestamp()  # rounded as a cursor is
    if run.interrupted:
        # Someone who pressed "stop" needs no attention, unless that left writes half done.
        touched = run.writes or any(call.approvals for call in run.batch)
        return Attention(since if touched else None, True, None)
    if run.is_working:
        return Attention(since, True, since)
    due = [approval.asked.expires for approval in run.open_approvals if run.state is State.AWAITING_APPROVAL]
    due += [conversation.notifying.get(each, (since, 0))[0] for each in unnotified(conversation) if notifies]
    return Attention(since, False, min(due, default=None))
