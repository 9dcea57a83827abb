"""A write: its intent is on disk before it starts, and its result before anything else happens."""

import asyncio
import time

from agentloop.core.journal import Finished, Intended, Reason, Status
from agentloop.core.repeats import idempotency_key
from agentloop.core.run import CallRecord
from agentloop.engine.checking import consult, parse
from agentloop.engine.endings import hand_off
from agentloop.engine.jobs import GRACE_SECONDS, Job
from agentloop.engine.reads import start
from agentloop.engine.results import ABSENT, result_of_write, show_to_hooks, skip, success_of_write
from agentloop.engine.worker import Halted, Planned, Worker, Writing
from agentloop.stores.base import Signal
from agentloop.toolkit.context import Absent, Happened

LINGER_SECONDS = 60  # past the deadline, for a write with no timeout of its own
KEY_SECONDS = 3600  # how long a backend is trusted to remember an idempotency key


async def run_write(worker: Worker, planned: Planned) -> None:
    await _attempt(worker, planned, idempotency_key(worker.conversation, planned.call))


async def rescue(worker: Worker, call: CallRecord) -> None:
    """Try to learn what became of a write that gave no clean answer, and is no longer running."""
    intent = call.intents[0]
    try:
        planned = parse(worker, call)
    except Exception:  # a deploy has changed the tool
        return None
    # Both today's tool and the one that ran must offer it: the old code may not have sent the key at all.
    if planned.tool.reconcile and intent.reconcilable:
        finding, error = await consult(worker, planned, "reconcile", intent.key)
        if isinstance(finding, Happened):
            return await _keep(worker, success_of_write(worker, call, finding.result, "reconcile"))
        if isinstance(finding, Absent):
            return await _keep(worker, Finished(call.id, Status.ERROR, ABSENT, "reconcile"))
        if error or finding is not None:
            error = error or TypeError("reconcile must return Happened(result), Absent() or None.")
            worker.log_error("reconcile_failed", error, call=call.id, tool=call.name)
    is_fresh = len(call.intents) == 1 and time.time() - intent.at < KEY_SECONDS
    if planned.tool.idempotent and intent.idempotent and is_fresh and not worker.in_last_tenth:
        worker.check_halt()
        await _attempt(worker, planned, intent.key)
    return None


async def _attempt(worker: Worker, planned: Planned, key: str) -> None:
    call, tool, timeout = planned.call, planned.tool, planned.tool.timeout
    is_repeat = bool(call.intents)
    worker.record(Intended(call.id, key, bool(tool.idempotent), tool.reconcile is not None, planned.in_full))
    await worker.commit()
    if time.monotonic() > worker.lease.safe_until:  # frozen since the commit, and the heartbeat has yet to notice
        worker.halt(Signal.LEASE_LOST)
    if worker.signal in (Signal.CANCELLED, Signal.LEASE_LOST) or worker.seconds_left <= 0:
        skip(worker, [] if is_repeat else worker.run.pending, "The run was stopped just before this call.")
        raise Halted
    job = start(worker, planned, key)
    worker.writing = Writing(planned, key, job, time.monotonic() + (timeout or worker.seconds_left + LINGER_SECONDS))
    # No signal ends this wait: stopping a write halfway would only make its outcome unknown.
    if timeout is None or timeout > worker.seconds_left:
        if not await outlast(worker, job, worker.seconds_left):
            raise Halted
    elif not await outlast(worker, job, timeout):
        job.cancel()
        if not await outlast(worker, job, 0.05):
            return
    finished = result_of_write(worker, planned, job.ended.result(), "tool")
    # A repeat that fails says nothing about the first try.
    if finished and (finished.status is Status.OK or not is_repeat):
        await _keep(worker, finished)
    worker.writing = None


async def _keep(worker: Worker, finished: Finished) -> None:
    worker.record(finished)
    await worker.commit()
    worker.writing = None
    await show_to_hooks(worker, [worker.conversation.calls[finished.call]])


async def outlast(worker: Worker, job: Job, seconds: float) -> bool:
    """Wait for a write. Even an event loop that is shutting down gives it a little longer."""
    try:
        return await job.wait(seconds)
    except asyncio.CancelledError:
        if not await job.wait(min(seconds, GRACE_SECONDS)):
            raise
        if task := asyncio.current_task():
            task.uncancel()
        worker.halt(Signal.INTERRUPTED)
        return True


def accept_late(worker: Worker, key: str, late: Finished) -> None:
    """Record the answer of a write that had been given up on. It is the truth, whatever was decided meanwhile."""
    call = worker.conversation.calls.get(late.call)
    if call is None or not call.intents or call.intents[0].key != key or call.result == late.result:
        return
    succeeded = late.status is Status.OK
    if len(call.intents) > 1 and not succeeded:  # it does not speak for the other try
        return
    contradicts = not call.is_unsettled and succeeded != (call.status is Status.OK)
    worker.record(late)
    if contradicts:
        truth = "took effect after all" if succeeded else "failed after all"
        hand_off(worker, Reason.UNKNOWN_WRITE, f"{call.name} ({call.id}) {truth}, contrary to what had been recorded.")
