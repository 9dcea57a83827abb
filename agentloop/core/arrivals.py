"""What comes from outside a run: a write's late answer, a completion, an event, or the time for something.

As in `decisions`, each yields entries, and refuses before its first.
"""

from collections.abc import Callable
from typing import TypeAlias

from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.decisions import (
    MOST_UNSEEN,
    MOST_UNSEEN_TEXT,
    Entries,
    carry_on,
    charge_lost,
    give_to_staff,
    keep_time,
    supersede,
    then_move,
)
from agentloop.core.effects import Facts
from agentloop.core.errors import InvalidInput, MessageConflict, WrongState
from agentloop.core.journal import Entry, Reason, Status
from agentloop.core.rules import TOOK_EFFECT, Rules
from agentloop.core.run import CallRecord
from agentloop.core.stops import stop
from agentloop.core.views import work_due

Opening: TypeAlias = Callable[[tuple[str, ...]], list[Entry]]  # of a run for events, given its roles
MOST_TIMERS = 1000


def accept_late(conversation: Conversation, rules: Rules, facts: Facts, key: str, late: j.Finished) -> Entries:
    """The answer of a write that had been given up on. It is the truth, whatever a person has decided meanwhile."""
    call = conversation.calls.get(late.call)
    if call is None or not call.intents or call.intents[0].key != key or call.result == late.result:
        return
    if call.completion or (late.status is Status.WAITING and call.status is Status.OK):  # more is known by now
        return
    if len(call.intents) == 1 or late.status in TOOK_EFFECT:  # a failure does not speak for the other try
        yield from _correct(conversation, rules, facts, call, late)


def complete(conversation: Conversation, rules: Rules, facts: Facts, finished: j.Finished) -> Entries:
    """A write's first completion is always recorded. A read's only while it is wanted."""
    call, run = conversation.calls[finished.call], conversation.run
    if call.completion:
        if set(call.completion).isdisjoint(finished.completion):
            raise WrongState(f"{call.name} ({call.id}) has another result already, so this one was not stored.")
    elif call.intents:
        yield from _correct(conversation, rules, facts, call, finished)
    elif call.has_expired(facts.now):
        raise WrongState(f"{call.name} ({call.id}) has expired, so this result was not stored.")
    # A read's worker may have died before it could record the wait.
    elif call.status is Status.WAITING or (call in run.pending and run.is_working and not rules.runs_alone(call)):
        yield finished
    else:
        raise WrongState(f"{call.name} ({call.id}) is not waiting for a result: its status is {call.status}.")


def wake(conversation: Conversation, woken: j.Woken) -> Entries:
    if known := conversation.events.get(woken.id):
        if known.woken.text != woken.text:
            raise MessageConflict(f"event_id {woken.id!r} was used for other text. Give each event its own id.")
        return
    if woken.due is not None and len(conversation.timers) >= MOST_TIMERS:
        raise InvalidInput(f"A conversation holds at most {MOST_TIMERS:,} events for later. This one was not stored.")
    pile = [woken.text, *(each.woken.text for each in conversation.unseen_events)]
    if len(pile) > MOST_UNSEEN or sum(map(len, pile)) > MOST_UNSEEN_TEXT:
        raise InvalidInput(
            f"A conversation holds at most {MOST_UNSEEN} events that no model has seen, with {MOST_UNSEEN_TEXT:,} "
            "characters in all. This one was not stored."
        )
    yield woken


def is_due(conversation: Conversation, facts: Facts) -> bool:
    """Whether a sweep has anything to record."""
    return (due := work_due(conversation)) is not None and due <= facts.now


def stop_or_expire(conversation: Conversation, rules: Rules, facts: Facts) -> Entries:
    """What a sweep can do without running anything."""
    yield from keep_time(conversation, rules, facts)
    yield from give_to_staff(conversation, rules, facts)


def go_on(conversation: Conversation, rules: Rules, facts: Facts, opening: Opening) -> Entries:
    """Carry the open run on, or begin one for the events that no model has seen. Nothing if neither is called for."""
    run, events = conversation.run, conversation.unseen_events
    if run.interrupted and run.is_working and events and not run.is_half_done:
        yield from supersede(run, rules, facts, "An event took this run's place.")
    if not run.is_over:
        yield from () if run.interrupted and run.is_working else carry_on(conversation, rules, facts)
    elif events:
        is_buried = conversation.transcript.turns[-1] is not events[-1].turn
        # No event may borrow another's roles.
        yield from opening(tuple(role for role in events[0].woken.roles if all(role in e.woken.roles for e in events)))
        yield from [j.Said("note", "Nobody has acted on the events above yet. Do so now.")] if is_buried else []


def _correct(conversation: Conversation, rules: Rules, facts: Facts, call: CallRecord, truth: j.Finished) -> Entries:
    took_effect, is_open = truth.status in TOOK_EFFECT, call.is_unsettled or call.status is Status.WAITING
    contradicts = not is_open and took_effect != (call.status is Status.OK)
    yield truth
    if contradicts:
        what = "took effect after all" if took_effect else "failed after all"
        why, run = f"{call.name} ({call.id}) {what}, contrary to what had been recorded.", conversation.run
        yield from charge_lost(run, rules)
        yield from then_move(run, rules, facts, stop(run, facts, Reason.UNKNOWN_WRITE, why))
