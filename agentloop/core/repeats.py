"""What the record says of a call that has been made before: whether it may run, and under which key."""

from collections.abc import Callable, Sequence
from itertools import filterfalse, takewhile
from operator import attrgetter
from typing import NamedTuple

from agentloop.core.conversation import Conversation
from agentloop.core.journal import Form, Status
from agentloop.core.rules import TOOK_EFFECT
from agentloop.core.run import CallRecord, Run
from agentloop.core.states import State
from agentloop.core.text import digest, json_or_text

LOOP_WARNING, LOOP_LIMIT = 3, 4
SPELLING = "spelling"  # in a call's first form: a digest of what may yet tell it from a call with equal values
_OUTCOME = attrgetter("name", "result")


class Repeat(NamedTuple):
    first: CallRecord  # the latest call that made this write
    since: list[str]  # what has happened since, in words for the model
    needs_approval: bool  # as the model has been told that and asks again, or an approver has made it this write


def is_same_write(first: Sequence[Form], second: Sequence[Form]) -> bool:
    return any(
        one.digest == other.digest and _agrees(one, other) and _agrees(other, one)
        for one, other in zip(first, second, strict=False)
    )


def _agrees(one: Form, other: Form) -> bool:
    """Whatever `one` spelt out is what `other` has, if it has such a member, and else is a default."""
    known = one.unsent | other.unsent | other.sent
    return all(known.get(path) == value for path, value in one.sent.items())


def earlier_tries(conversation: Conversation, call: CallRecord) -> list[CallRecord]:
    """The calls that started the same write, or were that write until an approver edited them, latest first."""
    alike = {each for form in call.identity for each in conversation.writes_by_digest.get(form.digest, ())}
    if len(alike) < 2:
        return []
    started = (each for each in alike if each.intents and each is not call)
    tries = (each for each in started if any(is_same_write(one, call.identity) for one in each.identities))
    return sorted(tries, key=lambda each: -each.number)


def repeat_of(conversation: Conversation, call: CallRecord) -> Repeat | None:
    tries = earlier_tries(conversation, call)
    if waiting := next((each for each in tries if each.status is Status.WAITING), None):
        return Repeat(waiting, _doubts(waiting, call), needs_approval=call.was_edited)
    first = next((each for each in tries if each.status is Status.OK), None)
    if first is None or not _is_guarded(conversation.runs, first.ended_in):
        return None
    later = conversation.writes[conversation.writes.index(first) + 1 :]
    since = [f"{each.name} has run" for each in later if each.status in TOOK_EFFECT]
    # The model saw what was said while the first call waited only after its result, so that counts too.
    since += [f"{speaker} has spoken" for speaker in conversation.speakers[first.heard :]]
    since += _doubts(first, call)
    # In one reply, the model meant two writes if only an edit has made them alike.
    is_edited_alike = not (first.returned or is_same_write(first.identities[0], call.identity)) and first.was_edited
    return Repeat(first, list(dict.fromkeys(since)), first.is_overtaken or call.was_edited or is_edited_alike)


def _doubts(first: CallRecord, call: CallRecord) -> list[str]:
    """Why the two may be different writes after all."""
    if not is_same_write(first.identity, call.identity):
        return ["an approver has changed its arguments"]
    # To a tool that changes only the fields that it is given, spelling out a default makes another write.
    has_same_fields = first.identity[0].unsent.get(SPELLING) == call.identity[0].unsent.get(SPELLING)
    # Validated values leave out what was generated, and a validator can move a given value to such a place.
    is_certain = is_same_write(first.identity[:2], call.identity) or first.identity[2:] == call.identity[2:]
    return [] if has_same_fields and is_certain else ["you have spelt out other fields or values"]


def _is_guarded(runs: list[Run], ended_in: int) -> bool:
    """Until the user has had an answer. A run that looks back, and those that take its place, guard everything."""
    unanswered = takewhile(lambda run: run.state is not State.DONE, reversed(runs))
    if any(run.looks_back for run in unanswered):
        return True
    # The answer to an event counts only if it told of this write, and no request of the user's was left unanswered.
    since = [run for run in runs[ended_in:] if not run.started.for_events]
    if next((run.state for run in reversed(runs[:ended_in]) if not run.started.for_events), None) is State.DONE:
        since += runs[ended_in : ended_in + 1]
    return not any(run.state is State.DONE for run in since)


def idempotency_key(conversation: Conversation, call: CallRecord) -> str:
    """A write that was only judged absent keeps its key: were the judgement wrong, the backend could still tell."""
    for earlier in earlier_tries(conversation, call):
        if not is_same_write(earlier.identity, call.identity):
            continue  # a backend may refuse a key that comes with other arguments
        if earlier.status is Status.OK:
            break
        if earlier.source in ("reconcile", "settle"):
            # Sameness is not transitive, so the call that has spent the key may be no try of this write.
            key = earlier.intents[0].key
            if any(each.intents[0].key == key and _has_spent_its_key(each) for each in conversation.writes):
                break
            return key
    return digest(conversation.id, conversation.run.id, call.id)


def _has_spent_its_key(call: CallRecord) -> bool:
    """The backend has accepted it, even if the work that it began has failed since."""
    return call.status in TOOK_EFFECT or call.source == "complete"


def same_steps(run: Run, is_poll: Callable[[CallRecord], bool]) -> int:
    """For how many steps in a row, up to `LOOP_LIMIT`, the same calls have had the same results."""
    *earlier, latest = run.returned[-LOOP_LIMIT:]
    last, count = list(filterfalse(is_poll, latest)), 1
    if len(last) < len(latest) and not any(call.identity for call in latest):
        return 1
    while earlier and _is_same_step(list(filterfalse(is_poll, earlier.pop())), last):
        count += 1
    return count


def _is_same_step(first: list[CallRecord], second: list[CallRecord]) -> bool:
    if sorted(map(_OUTCOME, first)) != sorted(map(_OUTCOME, second)):
        return False
    ours, theirs = ([(call.name, json_or_text(call.arguments)) for call in batch] for batch in (first, second))
    return all(call in theirs for call in ours) and all(call in ours for call in theirs)
