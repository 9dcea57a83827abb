"""The `validating` state: choose what may run next. All reads go first, then one write at a time."""

from pydantic_core import to_json

from agentloop.core.budget import WRITABLE_SHARE
from agentloop.core.journal import Finished, Reason, Status
from agentloop.core.machine import Move
from agentloop.core.rules import batch_went_wrong, took_effect
from agentloop.core.text import envelope, json_or_text
from agentloop.engine.approvals import ask_where_needed, expire, is_waiting
from agentloop.engine.checking import passes, plan
from agentloop.engine.endings import exceed
from agentloop.engine.results import finish, skip
from agentloop.engine.worker import Planned, Worker


async def validating(worker: Worker) -> None:
    """Where this makes no move, it has given some call its result, and the driver calls it again."""
    worker.check_halt()
    expire(worker)
    plans = [planned for call in worker.run.pending if (planned := plan(worker, call))]
    reads = [planned for planned in plans if planned.tool.effect == "read"]
    if not plans:
        worker.move(Move.RETURN_RESULTS)
    elif reads:
        reads = reads if worker.setup.parallel_calls else reads[:1]
        _clear(worker, [planned for planned in reads if await passes(worker, planned)])
    elif batch_went_wrong(worker.run):
        skip(worker, worker.run.pending, "Another call of this reply did not succeed.")
    else:
        await _validate_write(worker, plans[0], plans[1:])


async def _validate_write(worker: Worker, write: Planned, later: list[Planned]) -> None:
    call = write.call
    if not write.tool.repeatable and (first := took_effect(worker.run, write.digest)):
        result = envelope(
            Status.REPEATED,
            data=to_json(json_or_text(first.result).get("data")).decode(),
            error="Not run again: this very call has already taken effect. The data is its first result.",
        )
        return finish(worker, Finished(call.id, Status.REPEATED, result, "loop"))
    if not await passes(worker, write):
        return None
    await ask_where_needed(worker, write, later)
    if batch_went_wrong(worker.run):
        return None
    if is_waiting(call):
        return worker.move(Move.ASK_APPROVAL)
    if worker.in_last_tenth:
        needs = (worker.seconds + 0.1) / WRITABLE_SHARE
        return exceed(worker, Reason.TIME, needs=needs, detail=f"leaves too little time to start {call.name}")
    return _clear(worker, [write])


def _clear(worker: Worker, plans: list[Planned]) -> None:
    if plans:
        worker.check_halt()
        worker.cleared = plans
        worker.move(Move.EXECUTE)
