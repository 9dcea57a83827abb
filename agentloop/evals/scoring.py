"""From what a run did to marks: one each for its outcome, agent and choice of tools, and one for each named field."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentloop.agent import Config
from agentloop.core.journal import Entry, Finished, Replied, Status, Transferred
from agentloop.core.outcomes import Call, Done, Failed, HandedOff, NeedsApproval, Outcome, Waiting
from agentloop.evals.cases import Case, WantedCall, ending
from agentloop.evals.reports import Group, Mark
from agentloop.evals.values import MISSING, at, pairing, same, shown
from agentloop.evals.wants import Want, spelt


class Made(NamedTuple):
    """A call that the model made."""

    name: str
    arguments: Any  # as the tool would get them
    id: str = ""
    is_transfer: bool = False


class Seen(NamedTuple):
    ending: str
    detail: str = ""
    output: Any = MISSING
    calls: Sequence[Made] = ()
    agent: str = "nothing"


def faulty_calls(entries: Sequence[Entry]) -> set[str]:
    """The ids of those that were sent back for repair."""
    return {entry.call for entry in entries if isinstance(entry, Finished) and entry.source == "arguments"}


def observe(outcome: Outcome[Any], config: Config, entries: Sequence[Entry]) -> Seen:
    return _ended(outcome)._replace(calls=list(_chosen(outcome.calls, config, entries)), agent=outcome.agent)


def nearest(wanted: Sequence[WantedCall], made: Made) -> WantedCall | None:
    """The wanted call that is most like it and, of several, the first that has a result."""

    def distance(call: WantedCall) -> tuple[int, bool]:
        return len(call.arguments) - _hits(call, made), not call.has_result

    return min((call for call in wanted if call.name == made.name), key=distance, default=None)


def _ended(outcome: Outcome[Any]) -> Seen:
    match outcome:
        case Done():
            return Seen("done", "", outcome.output)
        case NeedsApproval():
            return Seen("needs_approval", "; ".join(each.summary for each in outcome.approvals))
        case Waiting():
            return Seen("waiting", ", ".join(each.name for each in outcome.waits))
        case HandedOff():
            draft = MISSING if outcome.draft is None else outcome.draft
            return Seen(ending("handed_off", outcome.reason), outcome.briefing.why, draft)
        case Failed():
            return Seen(ending("failed", outcome.reason), outcome.message)


def marks(case: Case, seen: Seen) -> list[Mark]:
    ended_well = seen.ending in case.outcomes
    given = [Mark("outcome", "outcome", "outcome", ended_well, " or ".join(case.outcomes), seen.ending)]
    if case.agent:
        given.append(Mark("agent", "agent", "agent", seen.agent == case.agent, case.agent, seen.agent))
    given += _fields("output", "", case.output, seen.output)
    if case.calls is not None:
        wanted, transfers = [call.name for call in case.calls], {call.name for call in seen.calls if call.is_transfer}
        # A case that says where the conversation ends need not say how it gets there.
        ignored = transfers if case.agent and transfers.isdisjoint(wanted) else ()
        made = [call.name for call in seen.calls if call.name not in ignored]
        # A run that broke before it could call anything did not choose to call nothing.
        is_right = Counter(wanted) == Counter(made) and (bool(made) or ended_well)
        given.append(Mark("tools", "tool choice", "tool choice", is_right, _listed(wanted), _listed(made)))
        for call, arguments in zip(case.calls, _partners(case.calls, seen.calls), strict=True):
            given += _fields("arguments", call.name, call.arguments, arguments)
    return given


def _chosen(calls: Sequence[Call], config: Config, entries: Sequence[Entry]) -> Iterator[Made]:
    """All but the search for a deferred tool, and attempts that a later call of the same tool made good."""
    faulty, makers = faulty_calls(entries), dict(_makers(config, entries))
    for index, call in enumerate(calls):
        tools, search = makers[call.id].tools, {spec.name for spec in makers[call.id].prefix.search}
        never_ran = call.id in faulty or call.status is Status.SKIPPED
        if call.name in search or (never_ran and any(later.name == call.name for later in calls[index + 1 :])):
            continue
        try:
            arguments = tools[call.name].signature.shape.parse(call.arguments_json.strip() or "{}")
        except Exception:  # no such tool, or arguments that it would never get
            arguments = MISSING
        yield Made(call.name, arguments, call.id, call.name in tools and bool(tools[call.name].transfer))


def _makers(config: Config, entries: Sequence[Entry]) -> Iterator[tuple[str, Config]]:
    """Each call's id, and the agent whose model made it."""
    for entry in entries:
        if isinstance(entry, Transferred):
            config = config.of(entry.agent)
        elif isinstance(entry, Replied):
            yield from ((call, config) for call in entry.calls)


def _hits(call: WantedCall, other: Made) -> int:
    return sum(mark.right for mark in _fields("arguments", "", call.arguments, other.arguments))


def _partners(wanted: Sequence[WantedCall], made: Sequence[Made]) -> list[Any]:
    """For each wanted call, the arguments of the call that is most like it. No call serves twice."""
    pairs = pairing(
        wanted, made, lambda call, other: call.name == other.name and _hits(call, other) == len(call.arguments)
    )
    for ours, call in enumerate(wanted):
        free = [theirs for theirs, other in enumerate(made) if other.name == call.name and theirs not in pairs.values()]
        if ours not in pairs and free:
            pairs[ours] = max(free, key=lambda theirs: _hits(call, made[theirs]))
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
