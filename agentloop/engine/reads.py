"""Reads run together, and each ends in its own result."""

import asyncio
import math

from agentloop.engine import telemetry
from agentloop.engine.checking import start_callback, stop_with
from agentloop.engine.jobs import Ended, Job
from agentloop.engine.lending import Loan, lend, repay
from agentloop.engine.results import refuse, show_to_hooks, success
from agentloop.engine.worker import Halted, Planned, Worker


def start(worker: Worker, planned: Planned, key: str = "", loan: Loan | None = None) -> Job:
    if loan:  # the sub-agent enters the deps for each call of its own
        ctx = worker.context()
        return telemetry.execute(
            worker, planned.call, lambda: Job(planned.tool.function, ctx, **planned.arguments, loan=loan)
        )
    return telemetry.execute(worker, planned.call, lambda: start_callback(worker, planned, "function", key))


async def run_reads(worker: Worker, plans: list[Planned]) -> None:
    loans = await lend(worker, plans)
    running = {planned: start(worker, planned, loan=loans.get(planned)) for planned in plans}
    changed, loop = asyncio.Event(), worker.lease.loop
    passed: set[float] = set()  # by the timers' own word, as some loops ring them early

    def ring(timeout: float) -> None:
        passed.add(timeout)
        changed.set()

    timeouts = {planned.tool.timeout or math.inf for planned in plans} - {math.inf}
    timers = [loop.call_later(timeout, ring, timeout) for timeout in timeouts]
    for job in running.values():
        job.on_end = changed.set
        if job.ended.done():
            changed.set()
    try:
        while running:
            await worker.bounded(changed.wait())
            changed.clear()
            _collect(worker, running, passed)
    except Halted:
        _collect(worker, running, passed)
        # After a mere interruption they stay pending, and run again on resume.
        for planned in () if worker.signal else running:
            refuse(worker, planned.call, "tool", "The tool had not finished when the time ran out.")
        raise
    finally:
        for timer in timers:
            timer.cancel()
        for job in running.values():
            job.cancel()
        repay(worker, loans)
    await show_to_hooks(worker, [planned.call for planned in plans])


def _collect(worker: Worker, running: dict[Planned, Job], passed: set[float]) -> None:
    for planned, job in list(running.items()):
        if job.ended.done():
            _finish(worker, planned, running.pop(planned).ended.result())
        elif (timeout := planned.tool.timeout) and timeout in passed:
            running.pop(planned).cancel()
            refuse(worker, planned.call, "tool", f"The tool gave no answer within {timeout:g} s.")


def _finish(worker: Worker, planned: Planned, ended: Ended) -> None:
    try:
        result = None if ended.error else success(worker, planned.call, ended.value, "tool")
    except Exception as error:
        result, ended = None, Ended(error=error)
    if result:
        worker.record(result)
    elif ended.error:
        stop_with(worker, planned, ended.error, "tool", "The tool failed with an internal error.")
