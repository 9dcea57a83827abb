"""The entries that say why a run stops. Whether it then fails or goes to a person is the table's choice."""

import math

from agentloop.core.budget import Limits
from agentloop.core.effects import Facts
from agentloop.core.journal import Entry, Finished, Reason, Status, Stopped
from agentloop.core.rules import LIMIT_OF
from agentloop.core.run import Run
from agentloop.core.text import clean, envelope

_NOT_KNOWN = "It is not known whether"
UNKNOWN = envelope(
    Status.UNKNOWN,
    error="Unknown: this call started, but gave no answer. It may have taken effect.",
    hint="Do not repeat it. A person will check.",
)


def stop(
    run: Run,
    facts: Facts,
    reason: Reason,
    why: str,
    needs: float = 0.0,
    *,
    draft: str | None = None,
    by: str | None = None,
    say: str = "",
) -> list[Entry]:
    # A write that has started is never left looking as if it had not.
    started = [call for call in run.unsettled if call.status is Status.PENDING]
    unknown = [Finished(call.id, Status.UNKNOWN, UNKNOWN, "loop") for call in started]
    return [*unknown, Stopped(facts.new_id("stop"), reason, clean(why)[:2000], needs, draft, by, say=say)]


def exceed(run: Run, facts: Facts, reason: Reason, needs: float = 0.0, detail: str = "is spent") -> list[Entry]:
    """`needs` is the limit at which the run could go on."""
    if reason is Reason.ALLOWANCE:
        which = " or of ".join(filter(None, facts.room.words))
        return stop(run, facts, reason, f"The allowance of {which} {detail}." if which else f"An allowance {detail}.")
    name = LIMIT_OF[reason]
    limit = getattr(run.limits, name)
    budget = f"${limit:g}" if reason is Reason.COST else f"{limit:,.10g} {name[:-1] if limit == 1 else name}"
    return stop(run, facts, reason, f"The budget of {budget} {detail}.", needs)


def stop_for_unknown(run: Run, facts: Facts) -> list[Entry]:
    names = ", ".join(f"{call.name} ({call.id})" for call in run.unsettled)
    why = f"{_NOT_KNOWN} {names} took effect. Find out, then settle it."
    return stop(run, facts, Reason.UNKNOWN_WRITE, why)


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


def why_stopped(run: Run, stopped: Stopped) -> str:
    """As things stand: what was unknown then may have been settled since."""
    if run.unsettled or not stopped.message.startswith(_NOT_KNOWN):
        return stopped.message
    settled = [call for call in (*run.batch, *run.inherited) if f"({call.id})" in stopped.message]
    verdicts = (f"{c.name} ({c.id}) {'took' if c.status is Status.OK else 'did not take'} effect." for c in settled)
    ending = "The run was cancelled." if run.is_cancelled else "Resume the run, or resolve it."
    return " ".join(["It has been settled:", *verdicts, ending])
