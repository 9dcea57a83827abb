"""Running a write whose intent is on disk, and finding out what became of one that gave no answer."""

import asyncio
import time
from contextlib import suppress

from agentloop.core.effects import Reconciled, Signal, Tried, ValidatedCall
from agentloop.core.journal import Finished, Status
from agentloop.core.results import ABSENT, with_edit
from agentloop.core.run import CallRecord
from agentloop.engine.deadline import Deadline, Halted
from agentloop.engine.results import result_of_write
from agentloop.engine.session import Session, WriteInFlight
from agentloop.toolkit.arguments import is_as_it_ran, read_write
from agentloop.toolkit.context import Absent, Happened
from agentloop.toolkit.jobs import GRACE_SECONDS, Ended, Job

LINGER_SECONDS = 60  # past the deadline, for a write with no timeout of its own


async def run_write(session: Session, write: ValidatedCall, key: str) -> Tried:
    call, deadline, timeout = write.call, session.deadline, session.config.tools[write.call.name].timeout
    if time.monotonic() > session.lease.safe_until:  # frozen since the commit, and the heartbeat has yet to notice
        deadline.halt(Signal.LEASE_LOST)
        raise Halted
    session.progress.is_open = True
    job, left = session.traced(call, lambda: session.start(write, "function", key)), deadline.seconds_left()
    session.write = WriteInFlight(call, key, job, session.lease.loop.time() + (timeout or left + LINGER_SECONDS))
    # No signal ends this wait: stopping a write halfway would only make its outcome unknown.
    if timeout is None or timeout > left:
        while not await wait_for_write(job, deadline.seconds_left(), deadline):
            if deadline.seconds_left() <= 0:
                return Tried(call, None, is_running=True)
    elif not await wait_for_write(job, timeout, deadline):
        job.cancel()
        if not await wait_for_write(job, 0.05, deadline):
            return Tried(call, None, is_running=True)
    answer = result_of_write(session, call, job.ended.result(), "tool")
    session.write.is_answered = True
    session.write = session.write if answer else None
    return Tried(call, answer)


async def reconcile(session: Session, call: CallRecord) -> Reconciled:
    intent, answer, tool = call.intents[0], None, session.config.tools.get(call.name)
    write, is_exact = None, False
    with suppress(Exception):  # a deploy may have changed the tool
        if tool:
            written = tool.signature.shape.read(call.arguments)
            write, pin = read_write(tool, call, written)
            is_exact = pin is not None or is_as_it_ran(tool, write, written)
    # Both today's tool and the one that ran must offer it: the old code may not have sent the key at all.
    if tool and write and tool.reconcile and intent.reconcilable:
        finding, error = await session.consult(write, "reconcile", intent.key)
        if isinstance(finding, Happened):
            answer = result_of_write(session, call, Ended(finding.result), "reconcile")
        elif isinstance(finding, Absent):
            # Asked about other values than those that ran, it would find nothing either way.
            is_sure = is_exact or tool.callbacks["reconcile"].names == ()
            absent = with_edit(ABSENT, call, session.config.rules)
            answer = Finished(call.id, Status.ERROR, absent, "reconcile") if is_sure else None
        elif error or finding is not None:
            error = error or TypeError("reconcile must return Happened(result), Absent() or None.")
            session.log_error("reconcile_failed", error, call=call.id, tool=call.name)
    return Reconciled(call, answer, write if is_exact else None, len(call.intents))


async def show_result(session: Session, call: CallRecord) -> None:
    await session.show_to_hooks([call])


async def wait_for_write(job: Job, seconds: float, deadline: Deadline) -> bool:
    """Even an event loop that is shutting down gives it a little longer."""
    try:
        return await job.wait(seconds)
    except asyncio.CancelledError:
        if not await job.wait(min(seconds, GRACE_SECONDS)):
            raise
        if task := asyncio.current_task():
            task.uncancel()
        deadline.halt(Signal.INTERRUPTED)
        return True
