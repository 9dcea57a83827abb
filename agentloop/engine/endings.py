"""The ways in which a run stops short of an answer."""

from secrets import token_hex

from agentloop.core.journal import Reason, Status, Stopped
from agentloop.core.machine import Move, State
from agentloop.core.rules import LIMIT_OF
from agentloop.core.text import clean
from agentloop.engine.results import give_up_on, skip
from agentloop.engine.sending import charge_lost_request
from agentloop.engine.worker import Worker


def exceed(worker: Worker, reason: Reason, *, needs: float = 0.0, detail: str = "") -> None:
    name = LIMIT_OF[reason]
    limit = getattr(worker.run.limits, name)
    budget = f"${limit:g}" if reason is Reason.COST else f"{limit:,.10g} {name[:-1] if limit == 1 else name}"
    _stop(worker, reason, f"The budget of {budget} {detail or 'is spent'}.", needs=needs)
    worker.move(Move.EXCEED)


def hand_off(worker: Worker, reason: Reason, message: str, *, draft: str | None = None) -> None:
    account_for_writes(worker)
    _stop(worker, reason, message, draft=draft)
    if worker.run.state is not State.HANDED_OFF:
        worker.move(Move.HAND_OFF)


def hand_off_unknown(worker: Worker) -> None:
    names = ", ".join(f"{call.name} ({call.id})" for call in worker.run.unsettled)
    hand_off(worker, Reason.UNKNOWN_WRITE, f"It is not known whether {names} took effect. Find out, then settle it.")


def fail(worker: Worker, reason: Reason, message: str, *, by: str | None = None) -> None:
    has_written = any(call.status is Status.OK for call in worker.run.writes)
    is_on_purpose = reason in (Reason.CANCELLED, Reason.SUPERSEDED)
    if reason in worker.setup.policy.hand_off_on or (has_written and worker.setup.staffed and not is_on_purpose):
        return hand_off(worker, reason, message)
    skip(worker, worker.run.pending, f"Not run: the request was {reason}.")
    _stop(worker, reason, message, by=by)
    return worker.move(Move.FAIL)


def call_off(worker: Worker, by: str | None = None) -> None:
    """Cancel the open run, unless a person must first say what became of a write."""
    charge_lost_request(worker)
    if not worker.run.unsettled:
        fail(worker, Reason.CANCELLED, "The run was cancelled.", by=by)
    elif worker.run.is_working:
        hand_off_unknown(worker)


def account_for_writes(worker: Worker) -> None:
    """A write that has started is never left looking as if it had not."""
    for call in worker.run.unsettled:
        if call.status is Status.PENDING:
            give_up_on(worker, call)


def _stop(
    worker: Worker, reason: Reason, message: str, *, needs: float = 0.0, draft: str | None = None, by: str | None = None
) -> None:
    stopped = Stopped(f"stop_{token_hex(10)}", reason, clean(message)[:2000], needs, draft, by)
    worker.record(stopped)
    worker.news.add(stopped.id)
