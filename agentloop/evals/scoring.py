"""From what a run did to marks: one for its outcome, one for its choice of tools, and one for each named field."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from agentloop.agent import Config
from agentloop.core.journal import Status
from agentloop.core.outcomes import Call, Done, Failed, HandedOff, NeedsApproval, Outcome, Waiting
from agentloop.evals.cases import Case, WantedCall, ending
from agentloop.evals.reports import Group, Mark
from agentloop.evals.values import MISSING, at, pairing, same, shown
from agentloop.evals.wants import Want, spelt


class Made(NamedTuple):
    """A call that the model made."""

    name: str
    arguments: Any  # as the tool would get them


class Seen(NamedTuple):
    ending: str
    detail: str = ""
    output: Any = MISSING
    calls: Sequence[Made] = ()


def observe(outcome: Outcome[Any], config: Config, faulty: Collection[str]) -> Seen:
    """`faulty` holds the ids of the calls that were sent back for repair."""
    calls = list(_chosen(outcome.calls, config, faulty))
    match outcome:
        case Done():
            return Seen("done", "", outcome.output, calls)
        case NeedsApproval():
            return Seen("needs_approval", "; ".join(each.summary for each in outcome.approvals), MISSING, calls)
        case Waiting():
            return Seen("waiting", ", ".join(each.name for each in outcome.waits), MISSING, calls)
        case HandedOff():
            draft = MISSING if outcome.draft is None else outcome.draft
            return Seen(ending("handed_off", outcome.reason), outcome.briefing.why, draft, calls)
        case Failed():
            return Seen(ending("failed", outcome.reason), outcome.message, MISSING, calls)


def marks(case: Case, seen: Seen) -> list[Mark]:
    ended_well = seen.ending in case.outcomes
    given = [Mark("outcome", "outcome", "outcome", ended_well, " or ".join(case.outcomes), seen.ending)]
    given += _fields("output", "", case.output, seen.output)
    if case.calls is not None:
        wanted, made = ([call.name for call in calls] for calls in (case.calls, seen.calls))
        # A run that broke before it could call anything did not choose to call nothing.
        is_right = Counter(wanted) == Counter(made) and (bool(made) or ended_well)
        given.append(Mark("tools", "tool choice", "tool choice", is_right, _listed(wanted), _listed(made)))
        for call, arguments in zip(case.calls, _partners(case.calls, seen.calls), strict=True):
            given += _fields("arguments", call.name, call.arguments, arguments)
    return given


def _chosen(calls: Sequence[Call], config: Config, faulty: Collection[str]) -> Iterator[Made]:
    """All but the search for a deferred tool, and attempts that a later call of the same tool made good."""
    search = {spec.name for spec in config.prefix.search}
    for index, call in enumerate(calls):
        never_ran = call.id in faulty or call.status is Status.SKIPPED
        if call.name in search or (never_ran and any(later.name == call.name for later in calls[index + 1 :])):
            continue
        try:
            yield Made(call.name, config.tools[call.name].signature.shape.parse(call.arguments_json.strip() or "{}"))
        except Exception:  # no such tool, or arguments that it would never get
            yield Made(call.name, MISSING)


def _partners(wanted: Sequence[WantedCall], made: Sequence[Made]) -> list[Any]:
    """For each wanted call, the arguments of the call that is most like it. No call serves twice."""

    def hits(call: WantedCall, other: Made) -> int:
        return sum(mark.right for mark in _fields("arguments", "", call.arguments, other.arguments))

    pairs = pairing(
        wanted, made, lambda call, other: call.name == other.name and hits(call, other) == len(call.arguments)
    )
    for ours, call in enumerate(wanted):
        free = [theirs for theirs, other in enumerate(made) if other.name == call.name and theirs not in pairs.values()]
        if ours not in pairs and free:
            pairs[ours] = max(free, key=lambda theirs: hits(call, made[theirs]))
    return [made[pairs[ours]].arguments if ours in pairs else MISSING for ours in range(len(wanted))]


def _fields(group: Group, name: str, wants: Sequence[Want], value: Any) -> Iterator[Mark]:
    for path, expected, is_length in wants:
        found = at(value, path)
        if is_length and isinstance(found, list):
            found = len(found)
        elif is_length and found is not None:
            found = MISSING
        names = (spelt(name, path, indexes=indexes) or "output" for indexes in (False, True))
        field, place = (f"len({each})" if is_length else each for each in names)
        yield Mark(group, field, place, same(expected, found), shown(expected), shown(found))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "no call"
