"""The loop: call the handler of the run's state, until the run is at rest."""

from collections.abc import Awaitable, Callable

from agentloop.core.journal import Interrupted, Reason, Said
from agentloop.core.machine import Move, State
from agentloop.core.repeats import LOOP_LIMIT, LOOP_WARNING, same_steps
from agentloop.core.rules import REPAIRS
from agentloop.core.text import json_or_text
from agentloop.engine import telemetry
from agentloop.engine.endings import account_for_writes, call_off, exceed, fail, hand_off, hand_off_unknown
from agentloop.engine.generating import generating
from agentloop.engine.reads import run_reads
from agentloop.engine.sending import charge_lost_request
from agentloop.engine.validating import validating
from agentloop.engine.worker import Halted, Worker
from agentloop.engine.writes import rescue, run_write
from agentloop.stores.base import LeaseLost, Signal


async def advance(worker: Worker, *, spent: float = 0.0, while_: Callable[[], bool] = lambda: True) -> None:
    run = worker.run
    if worker.setup.workers:  # one of them does this
        return
    charge_lost_request(worker)
    with worker.clock(spent), telemetry.invocation(worker):
        while run.is_working and not run.interrupted and not worker.paused and while_():
            try:
                await HANDLERS[run.state](worker)
            except Halted:
                halted(worker)


async def tool_requested(worker: Worker) -> None:
    worker.planned = {}
    worker.move(Move.VALIDATE)
    await worker.commit()  # the reply has been paid for


async def executing(worker: Worker) -> None:
    """Nothing is cleared when a run is recovered in this state: it goes on to its open write, or is checked anew."""
    run = worker.run
    cleared, worker.cleared = worker.cleared, []
    if cleared and cleared[0].tool.effect == "write":
        await run_write(worker, cleared[0])
    elif cleared:
        await run_reads(worker, cleared)
    for call in () if worker.writing else run.unsettled:
        await rescue(worker, call)
    if run.unsettled:
        hand_off_unknown(worker)
    else:
        worker.move(Move.VALIDATE if run.pending else Move.RETURN_RESULTS)


async def returning_results(worker: Worker) -> None:
    run, tools = worker.run, worker.setup.tools
    calls = run.returned[-1]
    repeats = same_steps(
        run, lambda call: bool((tool := tools.get(call.name)) and tool.repeatable and tool.effect == "read")
    )
    if run.wants_person:
        hand_off(worker, Reason.REQUESTED, run.wants_person)
    elif run.faults > REPAIRS:
        fault = next(json_or_text(call.result)["error"] for call in calls if call.source == "arguments")
        fail(worker, Reason.INVALID_OUTPUT, f"The model's calls were still faulty after {REPAIRS} repairs. {fault}")
    elif repeats >= LOOP_LIMIT:
        hand_off(
            worker, Reason.LOOP, f"The model made the same calls, with the same results, {repeats} times in a row."
        )
    else:
        if repeats == LOOP_WARNING:
            worker.record(Said("note", "These calls keep giving the same results. Try another way, or ask the user."))
        worker.move(Move.GENERATE)


async def budget_exceeded(worker: Worker) -> None:
    account_for_writes(worker)
    worker.move(Move.HAND_OFF)


HANDLERS: dict[State, Callable[[Worker], Awaitable[None]]] = {
    State.GENERATING: generating,
    State.TOOL_REQUESTED: tool_requested,
    State.VALIDATING: validating,
    State.EXECUTING: executing,
    State.RETURNING_RESULTS: returning_results,
    State.BUDGET_EXCEEDED: budget_exceeded,
}


def halted(worker: Worker) -> None:
    if worker.signal is Signal.LEASE_LOST:
        raise LeaseLost(worker.lease.key)
    if worker.signal is None:
        exceed(worker, Reason.TIME)
    elif worker.signal is Signal.PAUSED and not worker.writing:
        worker.paused = True  # with no mark in the journal, so that any sweep carries it on
    elif worker.run.unsettled:
        hand_off_unknown(worker)
    elif worker.signal is Signal.CANCELLED:
        call_off(worker)
    else:
        worker.record(Interrupted(round(worker.seconds, 4)))
