"""The `validating` state: choose what may run next. Neighbouring reads go together, and a write goes alone."""

from itertools import takewhile

from pydantic_core import to_json

from agentloop.core.budget import WRITABLE_SHARE
from agentloop.core.journal import Finished, Reason, Status
from agentloop.core.machine import Move
from agentloop.core.repeats import Repeat, repeat_of
from agentloop.core.run import CallRecord
from agentloop.core.text import envelope, json_or_text
from agentloop.engine.approvals import ask_where_needed, expire, is_waiting
from agentloop.engine.checking import passes, pin_earlier, plan
from agentloop.engine.endings import exceed
from agentloop.engine.results import finish, is_write, skip_spoiled
from agentloop.engine.worker import Planned, Worker


async def validating(worker: Worker) -> None:
    """Where this makes no move, it has given some call its result, and the driver calls it again."""
    worker.check_halt()
    expire(worker)
    skip_spoiled(worker)
    if not (pending := worker.run.pending):
        worker.move(Move.RETURN_RESULTS)
    elif not is_write(worker, pending[0]):
        reads = list(takewhile(lambda call: not is_write(worker, call), pending))
        cleared = []
        for call in reads if worker.setup.parallel_calls else reads[:1]:
            if (planned := plan(worker, call)) and await passes(worker, planned):
                cleared.append(planned)
            elif call.wants_person:
                break
        _clear(worker, cleared)
    elif pending[0].name not in worker.setup.tools and is_waiting(pending[0]):
        worker.move(Move.ASK_APPROVAL)  # another process may still have the tool
    elif write := plan(worker, pending[0]):
        await _validate_write(worker, write, pending[1:])


async def _validate_write(worker: Worker, write: Planned, later: list[CallRecord]) -> None:
    call = write.call
    pin_earlier(worker, write.tool)
    repeat = None if write.tool.repeatable else repeat_of(worker.conversation, call)
    if repeat and not repeat.needs_approval:
        return finish(worker, _repeated(call, repeat))
    if not await passes(worker, write):
        return None
    await ask_where_needed(worker, write, repeat, later)
    if call.status is not Status.PENDING:
        return None
    if is_waiting(call):
        return worker.move(Move.ASK_APPROVAL)
    if worker.in_last_tenth:
        needs = (worker.seconds + 0.1) / WRITABLE_SHARE
        return exceed(worker, Reason.TIME, needs=needs, detail=f"leaves too little time to start {call.name}")
    return _clear(worker, [write])


def _repeated(call: CallRecord, repeat: Repeat) -> Finished:
    hint = repeat.since and (
        f"Since then {', and '.join(repeat.since[-10:])}, so that result may no longer hold. "
        "If this really must be done again, make the same call once more, and a person will be asked to approve it."
    )
    result = envelope(
        Status.REPEATED,
        data=to_json(json_or_text(repeat.first.result).get("data")).decode(),
        error="Not run again: this very call has already taken effect. The data is its first result.",
        hint=hint or "",
    )
    return Finished(call.id, Status.REPEATED, result, "loop", overtaken=repeat.first.id if hint else None)


def _clear(worker: Worker, plans: list[Planned]) -> None:
    if plans:
        worker.check_halt()
        worker.cleared = plans
        worker.move(Move.EXECUTE)
