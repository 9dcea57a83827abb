"""What a run's record allows next: repeats, keys, loops, and whether a budget can carry on."""

import math

from agentloop.core.budget import Limits
from agentloop.core.journal import Reason, Status
from agentloop.core.run import CallRecord, Run
from agentloop.core.text import digest, json_or_text

REPAIRS = 2
LOOP_WARNING, LOOP_LIMIT = 3, 4
LIMIT_OF = {Reason.STEPS: "steps", Reason.TIME: "seconds", Reason.TOKENS: "tokens", Reason.COST: "cost"}
_WENT_WRONG = frozenset((Status.ERROR, Status.NEEDS_INFO, Status.UNKNOWN))


def took_effect(run: Run, write: str) -> CallRecord | None:
    """The earlier call of this run that made the write with this digest."""
    return next((call for call in run.writes.get(write, ()) if call.status is Status.OK), None)


def idempotency_key(conversation: str, run: Run, call: CallRecord, write: str, *, repeatable: bool) -> str:
    if repeatable:
        return digest(conversation, run.id, write, call.id)
    # A write that was only judged absent keeps its key: were the judgement wrong, the backend could still tell.
    failures = sum(
        earlier.status in (Status.ERROR, Status.NEEDS_INFO) and earlier.source in ("tool", "late")
        for earlier in run.writes.get(write, ())
    )
    return digest(conversation, run.id, write, failures)


def batch_went_wrong(run: Run) -> bool:
    """Denied and skipped calls don't count here: each has closed the writes after it already."""
    return any(call.status in _WENT_WRONG for call in run.batch)


def times_run(run: Run, call: CallRecord) -> int:
    """How many earlier calls of the same tool ran in this run, or are about to."""
    return sum(
        earlier.name == call.name
        and (earlier.source == "tool" or bool(earlier.intents) or earlier.status is Status.PENDING)
        for earlier in run.calls[: run.calls.index(call)]
    )


def same_steps(run: Run) -> int:
    """For how many steps in a row, up to `LOOP_LIMIT`, the same calls have had the same results."""
    *earlier, last = run.returned[-LOOP_LIMIT:]
    count = 1
    while earlier and _same(earlier.pop(), last):
        count += 1
    return count


def _same(first: list[CallRecord], second: list[CallRecord]) -> bool:
    if sorted((call.name, call.result) for call in first) != sorted((call.name, call.result) for call in second):
        return False
    ours, theirs = ([(call.name, json_or_text(call.arguments)) for call in batch] for batch in (first, second))
    return all(call in theirs for call in ours) and all(call in ours for call in theirs)


def shortfall(run: Run, limits: Limits) -> dict[str, float]:
    """What must be granted on top of `limits` before a handed-off run can do anything."""
    needed = {"seconds": run.seconds + 0.001}
    if not run.batch:
        needed["steps"] = run.usage.steps + 1 + limits.wrap_up
    if run.stopped and run.stopped.reason in LIMIT_OF:
        name = LIMIT_OF[run.stopped.reason]
        needed[name] = max(needed.get(name, 0), run.stopped.needs)
    gaps = {name: need - getattr(limits, name) for name, need in needed.items()}
    return {
        name: math.ceil(gap * 1e4) / 1e4 if name == "cost" else math.ceil(gap) for name, gap in gaps.items() if gap > 0
    }
