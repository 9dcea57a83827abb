"""The entries that say why a run stops. Whether it then fails or goes to a person is the table's choice."""

from agentloop.core.effects import Facts
from agentloop.core.journal import Entry, Finished, Reason, Status, Stopped
from agentloop.core.rules import LIMIT_OF
from agentloop.core.run import Run
from agentloop.core.text import clean, envelope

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
    why = f"It is not known whether {names} took effect. Find out, then settle it."
    return stop(run, facts, Reason.UNKNOWN_WRITE, why)
