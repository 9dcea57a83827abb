"""Picking a run up again: after a handoff, a decision, an interruption or a crash."""

import time
from typing import Any

from agentloop.core.budget import LIMIT_NAMES, UNLIMITED, Budget
from agentloop.core.errors import BudgetExhausted, InvalidInput, UnsettledWrite, WrongState
from agentloop.core.journal import Reason, Resumed, Said
from agentloop.core.machine import Move, State
from agentloop.core.rules import shortfall
from agentloop.core.run import Run
from agentloop.core.views import unclaimed, untold
from agentloop.engine.access import Access
from agentloop.engine.approvals import expire, has_expired, is_outdated, is_waiting
from agentloop.engine.deps import load as load_deps
from agentloop.engine.driver import advance
from agentloop.engine.endings import hand_off, hand_off_unknown
from agentloop.engine.sending import charge_lost_request
from agentloop.engine.worker import Worker

RECOVERIES = 3


async def find_deps(worker: Worker, given: Any, owner: str | None, seconds: float) -> Any:
    load = worker.setup.load_deps
    if worker.setup.workers and given is not None and given is not worker.deps:
        raise InvalidInput("deps= can't travel to another process. Give the agent load_deps= instead.")
    return await load_deps(load, owner, seconds) if given is None and load else given


async def prepare(worker: Worker, deps: Any) -> None:
    """Raise, before anything is recorded, if this worker could not carry the run on."""
    run = worker.run
    worker.setup.enforceable(run.limits)
    worker.deps = await find_deps(worker, deps, worker.conversation.owner, run.limits.seconds)
    if run.started.has_deps and worker.deps is None:
        raise InvalidInput(
            "This run began with deps, which are never stored. Pass deps=, or give the agent load_deps=."
        )


def can_go_on(worker: Worker) -> bool:
    """Whether the run has work to do that needs nobody's word."""
    run = worker.run
    if run.state is not State.AWAITING_APPROVAL:
        return run.is_working
    changed = any(has_expired(approval) or is_outdated(worker, approval) for approval in run.open_approvals)
    return changed or not run.pending or not is_waiting(run.pending[0])


async def carry_on(worker: Worker, *, by: str | None) -> None:
    run = worker.run
    if run.is_working:
        worker.record(Resumed(run.limits, by))
    elif can_go_on(worker):
        worker.move(Move.VALIDATE)
    await worker.commit()
    await advance(worker)


async def resume(worker: Worker, before: Run, grant: Budget | None, note: str | None, deps: Any, access: Access) -> Any:
    """`before` is how the run stood when the caller asked."""
    run, by = worker.run, access.by
    has_stopped = run.state in (State.HANDED_OFF, State.FAILED)
    # Whoever raced another resume, or joined a live run, has not seen this stop, so grants nothing for it.
    is_same_stop = (run.state, run.stopped) == (before.state, before.stopped)
    words = note and f"A member of staff adds: {note}"
    if (not is_same_stop or run.unsettled or _was_ended_on_purpose(run)) if has_stopped else not can_go_on(worker):
        if words and words not in run.notes:
            error = UnsettledWrite if run.unsettled else WrongState
            raise error(f"The run is {run.state} and can't be resumed now, so the note was not stored. See `status`.")
        return worker.outcome()
    await prepare(worker, deps)
    if has_stopped:
        _reopen(worker, grant, access)
    if words:
        worker.record(Said("note", words, by))
    await (advance(worker) if has_stopped else carry_on(worker, by=by))
    return worker.outcome()


def _was_ended_on_purpose(run: Run) -> bool:
    return run.stopped is not None and run.stopped.reason in (Reason.CANCELLED, Reason.SUPERSEDED)


def _reopen(worker: Worker, grant: Budget | None, access: Access) -> None:
    run, by, cap = worker.run, access.by, worker.setup.policy.budget
    limits = run.limits.plus(grant) if grant else run.limits
    for name in LIMIT_NAMES if grant and access.is_owner else ():
        if getattr(grant, name) and getattr(limits, name) > (getattr(cap, name, None) or UNLIMITED):
            raise InvalidInput(f"This grant passes the policy's limit on {name}, which only staff may do. Pass by=.")
    if gaps := shortfall(run, limits):
        short = " and ".join(f"{gap:,} {name.removesuffix('s') if gap == 1 else name}" for name, gap in gaps.items())
        raise BudgetExhausted(
            f"The budget is still short by {short}, so nothing was changed. "
            f"Resume with a grant that adds at least that: Budget({', '.join(f'{name}=...' for name in gaps)})."
        )
    was_told_to_stop = run.wrapped_up
    worker.record(Resumed(limits, by))
    worker.move(Move.RESUME_CALLS if run.batch else Move.RESUME)
    if was_told_to_stop:
        worker.record(Said("note", "The budget has been extended. Carry on with the request, with tools if needed."))


async def sweep(worker: Worker) -> Any:
    """The outcome, if there was anything to do."""
    if not worker.conversation.exists or worker.run.interrupted:
        return None
    run = worker.run
    if run.is_working and run.recoveries >= RECOVERIES:
        charge_lost_request(worker)
        if run.unsettled:
            hand_off_unknown(worker)
        else:
            hand_off(worker, Reason.REQUESTED, f"Its worker died {RECOVERIES + 1} times in a row at the same step.")
    elif run.is_working or (run.state is State.AWAITING_APPROVAL and any(map(has_expired, run.open_approvals))):
        if not run.is_working:
            expire(worker)
        if can_go_on(worker):
            await prepare(worker, None)
            await carry_on(worker, by=None)
    elif not unclaimed(worker.conversation, time.time()):
        return None
    worker.news.update(untold(worker.conversation))
    return worker.outcome()
