"""What a run's record allows next: which writes may run, and whether a budget can carry on."""

import math

from agentloop.core.budget import Limits
from agentloop.core.journal import Reason, Status
from agentloop.core.run import CallRecord, Run

REPAIRS = 2
MOST_CALLS = 256  # in one reply
LIMIT_OF = {Reason.STEPS: "steps", Reason.TIME: "seconds", Reason.TOKENS: "tokens", Reason.COST: "cost"}
_WENT_WRONG = frozenset((Status.ERROR, Status.NEEDS_INFO, Status.UNKNOWN))


def spoiled_by(run: Run, call: CallRecord) -> CallRecord | None:
    """The call of the same reply whose result means that this write must not run."""
    # A failure further on counts too: in a batch of format 1, all reads ran first.
    return next(
        (each for each in run.batch if each.stops_writes and (each.number < call.number or each.status in _WENT_WRONG)),
        None,
    )


def times_run(run: Run, call: CallRecord) -> int:
    """How many earlier calls of the same tool ran in this run, or are about to."""
    return sum(
        earlier.name == call.name
        and (earlier.source == "tool" or bool(earlier.intents) or earlier.status is Status.PENDING)
        for earlier in run.calls[: run.calls.index(call)]
    )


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
