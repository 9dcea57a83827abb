"""From the fold to what callers and stores see of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from agentloop.core.conversation import Conversation
from agentloop.core.journal import Status, Stopped
from agentloop.core.machine import State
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


def view(conversation: Conversation, run: Run, load: Callable[[str], Any], *, held: bool) -> Outcome[Any] | Working:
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
        asked = [approval.asked for approval in run.open_approvals]
        approvals = (Approval.of(conversation.id, conversation.calls[each.call].name, each) for each in asked)
        return NeedsApproval(tuple(approvals), **common)
    return Working(not held, **common)


def _briefing(run: Run, stopped: Stopped, calls: tuple[Call, ...]) -> Briefing:
    request, *later = run.said
    return Briefing(
        request=request.text,
        why=stopped.message,
        done=tuple(call for call in calls if call.status not in (Status.PENDING, Status.UNKNOWN)),
        open=tuple(call for call in calls if call.status is Status.PENDING),
        unknown=tuple(call for call in calls if call.status is Status.UNKNOWN),
        last_words=run.last_words,
        meanwhile=tuple((said.by or "user", said.text) for said in later),
    )


class Attention(NamedTuple):
    """What a store indexes, so that the inbox and the sweep need not read every journal."""

    since: float | None  # its place in the inbox, if it has one
    working: bool  # if so, it is in the inbox only while no worker holds it
    due: float | None  # when the sweep has work here


def untold(conversation: Conversation) -> list[str]:
    """The ids of the open handoff or approvals that nobody has been notified of."""
    run = conversation.run
    if run.state is State.HANDED_OFF and run.stopped:
        ids = [run.stopped.id]
    elif run.state is State.AWAITING_APPROVAL:
        ids = [approval.asked.approval for approval in run.open_approvals]
    else:
        return []
    return [each for each in ids if each not in conversation.notified]


def attention(conversation: Conversation, *, notifies: bool) -> Attention:
    run = conversation.run
    if run.is_over:
        return Attention(None, False, None)
    since = moment(run.since).timestamp()  # rounded as a cursor is
    if run.interrupted:
        # Someone who pressed "stop" needs no attention, unless that left writes half done.
        touched = run.writes or any(call.approvals for call in run.batch)
        return Attention(since if touched else None, True, None)
    if run.is_working or (notifies and untold(conversation)):
        return Attention(since, run.is_working, since)
    waiting = run.open_approvals if run.state is State.AWAITING_APPROVAL else []
    return Attention(since, False, min((approval.asked.expires for approval in waiting), default=None))
