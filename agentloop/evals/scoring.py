"""From what a run did to marks: one each for its outcome, agent and choice of tools, and one for each named field."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from agentloop.agent import Config
from agentloop.core.conversation import Conversation
from agentloop.core.journal import Answered, Entry, Replied, Status
from agentloop.core.outcomes import Done, Failed, HandedOff, NeedsApproval, Outcome, Waiting
from agentloop.core.run import CallRecord
from agentloop.evals.expected import Expected, WantedCall, ending
from agentloop.evals.reports import Group, Mark
from agentloop.evals.values import MISSING, at, pairing, same, shown
from agentloop.evals.wants import Want, spelt


class Made(NamedTuple):
    """A call that the model made."""

    name: str
    arguments: Any  # as the tool would get them
    id: str = ""
    is_transfer: bool = False
    is_read: bool = False
    is_invalid: bool = False


class Seen(NamedTuple):
    ending: str
    detail: str = ""
    output: Any = MISSING
    calls: Sequence[Made] = ()
    agent: str = "nothing"
    answers: Sequence[str] = ()

    @property
    def is_broken(self) -> bool:
        return self.ending.startswith(("failed", "crashed"))


def observe(outcome: Outcome[Any], config: Config, conversation: Conversation, entries: Sequence[Entry]) -> Seen:
    """Only the calls and answers among `entries` count, which may be those of one turn."""
    ids = [call for entry in entries if isinstance(entry, Replied) for call in dict.fromkeys(entry.calls)]
    calls = list(_chosen([conversation.calls[call] for call in ids], config))
    answers = [entry.output for entry in entries if isinstance(entry, Answered) and not entry.by]
    return _ended(outcome)._replace(calls=calls, agent=outcome.agent, answers=answers)


def made_of(call: CallRecord, config: Config) -> Made:
    """As the model wrote it, even if an approver has changed it since."""
    tool = config.of(call.agent).tools.get(call.name)
    if tool is None:
        return Made(call.name, MISSING, call.id, is_invalid=True)
    written = call.approvals[0].asked.arguments if call.was_edited else call.arguments
    try:
        arguments = tool.signature.shape.parse(written.strip() or "{}")
    except Exception:  # arguments that it would never get
        arguments = MISSING
    is_read = tool.effect == "read" and not tool.transfer
    return Made(call.name, arguments, call.id, bool(tool.transfer), is_read, call.source == "arguments")


def first_like(wanted: WantedCall, made: Sequence[Made]) -> Made | None:
    """The first call that has the name, and all of the arguments, that are wanted."""
    fit = (each for each in made if each.name == wanted.name and _hits(wanted, each) == len(wanted.arguments))
    return next(fit, None)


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


def marks(expected: Expected, seen: Seen) -> list[Mark]:
    ended_well = seen.ending in expected.outcomes or (expected.outcomes == ("any",) and not seen.is_broken)
    given = [Mark("outcome", "outcome", "outcome", ended_well, " or ".join(expected.outcomes), seen.ending)]
    if expected.agent:
        given.append(Mark("agent", "agent", "agent", seen.agent == expected.agent, expected.agent, seen.agent))
    given += _fields("output", "", expected.output, seen.output)
    for text in expected.contains:
        is_there = any(_folded(text) in _folded(answer) for answer in seen.answers)
        last = shown(seen.answers[-1] if seen.answers else MISSING)
        given.append(Mark("contains", "contains", "an answer with", is_there, shown(text), last))
    if expected.calls is not None:
        seen = seen._replace(calls=[call for call in seen.calls if not (call.is_invalid and expected.invalid_calls)])
        wanted = [call.name for call in expected.calls]
        transfers = {call.name for call in seen.calls if call.is_transfer}
        # A case that says where the conversation ends need not say how it gets there.
        ignored = transfers if expected.agent and transfers.isdisjoint(wanted) else ()
        made = [call.name for call in seen.calls if call.name not in ignored]
        allowed = {call.name for call in seen.calls if call.is_read and expected.extra_reads}
        missing, extra = Counter(wanted) - Counter(made), Counter(made) - Counter(wanted)
        # A run that broke before it could call anything did not choose to call nothing.
        is_right = not missing and extra.keys() <= allowed and (bool(made) or ended_well)
        given.append(Mark("tools", "tool choice", "tool choice", is_right, _listed(wanted), _listed(made)))
        for call, arguments in zip(expected.calls, _partners(expected.calls, seen.calls), strict=True):
            given += _fields("arguments", call.name, call.arguments, arguments)
    return given


def _folded(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split())


def _chosen(calls: Sequence[CallRecord], config: Config) -> Iterator[Made]:
    """All but the search for a deferred tool, and attempts that a later call of the same tool made good."""
    last = {call.name: call for call in calls}
    for call in calls:
        is_search = any(spec.name == call.name for spec in config.of(call.agent).prefix.search)
        never_ran = call.source == "arguments" or call.status is Status.SKIPPED
        if not is_search and not (never_ran and last[call.name] is not call):
            yield made_of(call, config)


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
