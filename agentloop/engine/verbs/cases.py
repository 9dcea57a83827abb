"""What a person does with a run that has stopped, and with its conversation."""

from dataclasses import replace
from itertools import product
from typing import Any

from agentloop.core import decisions
from agentloop.core import journal as j
from agentloop.core.budget import LIMIT_NAMES, UNLIMITED, Budget
from agentloop.core.decisions import Entries
from agentloop.core.errors import InvalidInput, UnsettledWrite, WrongState, suggest
from agentloop.core.inputs import Access, mark_of, receipt
from agentloop.core.results import ABSENT, with_edit
from agentloop.core.run import Run
from agentloop.core.states import State
from agentloop.engine.loop import advance
from agentloop.engine.results import settled
from agentloop.engine.session import Session
from agentloop.engine.verbs.continuing import go_on, record_with_deps


async def resume(session: Session, before: Run, grant: Budget | None, note: str, deps: Any, access: Access) -> Any:
    """`before` is how the run stood when the caller asked."""
    run, rules, config = session.run, session.config.rules, session.config
    session.record_each(decisions.keep_time(session.conversation, rules, session.facts()))
    entries: Entries = iter(())
    if not (has_stopped := run.state in (State.HANDED_OFF, State.FAILED)):
        entries = decisions.carry_on(session.conversation, rules, session.facts(), access.by)
    # Whoever raced another resume, or joined a live run, has not seen this stop, so grants nothing for it.
    elif (run.state, run.stopped) == (before.state, before.stopped):
        for cap, name in (
            product((config.policy.budget, *config.caps), LIMIT_NAMES) if grant and access.is_owner else ()
        ):
            if getattr(grant, name) and getattr(run.limits, name) + getattr(grant, name) > (
                getattr(cap, name, 0) or UNLIMITED
            ):
                raise InvalidInput(
                    f"This grant passes the policy's limit on {name}, which only staff may do. Pass by=."
                )
        entries = decisions.reopen(
            session.conversation, rules, session.facts(), grant, access.by, is_staff=not access.is_owner
        )
    said = note and f"A member of staff adds: {note}"
    if await record_with_deps(session, entries, deps):
        session.record(*([j.Said("note", said, access.by)] if said else []))
        await (advance(session) if has_stopped else go_on(session))
    elif said and said not in run.notes:
        error = UnsettledWrite if run.unsettled else WrongState
        raise error(f"The run is {run.state} and can't be resumed now, so the note was not stored. See `status`.")
    return session.outcome()


async def settle(session: Session, call_id: str, happened: bool, result: Any, by: str) -> Any:
    # A person may type just the start of an id. `complete` takes only the whole, which a new conversation can't share.
    calls = session.conversation.calls.values()
    if (call := next((each for each in calls if call_id in (each.id, f"call_{each.number}")), None)) is None:
        unsettled = [each.id for each in session.run.unsettled]
        raise InvalidInput(f"There is no call {call_id!r} to settle. {suggest(call_id, unsettled)}")
    if not happened and result is not None:
        raise InvalidInput("A write that did not happen has no result. Leave result= out.")
    try:
        absent = j.Finished(call.id, j.Status.ERROR, with_edit(ABSENT, call, session.config.rules), "settle")
        finished = settled(session.config.of(call.agent), call, result) if happened else absent
    except Exception as error:
        raise InvalidInput(f"This result can't be stored, so nothing was settled. {error}") from error
    session.record_each(decisions.settle(call, replace(finished, by=by), has_result=result is not None))
    return session.outcome()


async def reply(session: Session, said: j.Said) -> Any:
    session.record_each(decisions.reply(session.conversation, said))
    return session.outcome()


async def claim(session: Session, by: str, release: bool, take_over: bool) -> Any:
    if session.run.is_over:
        raise WrongState(f"There is nothing to claim: the run is {session.run.state}.")
    if not (take_over or release) and session.run.claimed_by not in (None, by):
        raise WrongState(f"{session.run.claimed_by} has taken this case already.")
    if (session.run.claimed_by == by) == release:
        session.record(j.Claimed(by, release))
    return session.outcome()


async def resolve(session: Session, output: Any, handoff: str | None, seen: int | None, by: str) -> Any:
    run, kind = session.run, session.config.output
    expect(run, handoff)
    if run.state is not State.HANDED_OFF:
        raise WrongState(f"There is no handoff to resolve: the run is {run.state}. `cancel` ends an open run.")
    if seen is not None and seen < session.conversation.user_messages:
        raise WrongState("The customer has written again, so nothing was changed. Read their message first.")
    decisions.refuse_if_unsettled(session.conversation)
    stored = None if output is None else kind.store(output, run.stopped.draft if run.stopped else None)
    rules, is_typed, notify = session.config.rules, kind.schema is not None, session.config.on_done is not None
    session.record_each(decisions.resolve(run, rules, session.facts(), stored, by, is_typed=is_typed, notify=notify))
    return session.outcome()


async def cancel(session: Session, seen: Run, was_held: bool, access: Access) -> Any:
    """Of the run that the caller saw or, if a worker was just beginning the next, that one. Never a queued one."""
    runs, rules = session.conversation.runs, session.config.rules
    run, *later = runs[next((index for index, each in enumerate(runs) if each.id == seen.id), -1) :]
    if was_held and later and (seen.is_over or (run.stopped and run.stopped.reason is j.Reason.SUPERSEDED)):
        run = later[0]
    was_working = seen.id == run.id and seen.is_working  # it may have been handed off before its worker had the signal
    if run is session.run and (was_working or access.may_cancel(run, staffed=rules.staffed)):
        session.record_each(decisions.cancel(session.conversation, rules, session.facts(), access.by))
    return session.outcome(run)


async def erase(session: Session, idle_since: float | None = None) -> bool:
    """Idleness is judged under the lease, as a message may have come since the conversation was listed."""
    conversation = session.conversation
    if idle_since is not None and not (
        conversation.exists
        and conversation.updated < idle_since
        and session.config.attention(conversation) == (None, conversation.run.is_working, None)
    ):
        return False
    decisions.refuse_if_unsettled(conversation)
    for call in (each for each in conversation.waits.values() if each.intents):
        raise UnsettledWrite(f"{call.name} ({call.id}) is still waiting for its result. First `complete` it.")
    run, rules = session.run, session.config.rules
    is_case = run.state is State.HANDED_OFF or any(each.asked.approver == "staff" for each in run.open_approvals)
    if is_case and rules.staffed and session.access and session.access.is_owner:
        raise WrongState("Staff are dealing with this conversation, so it can't be deleted until they have finished.")
    session.record(*decisions.charge_lost(run, rules))  # or what a dead worker held would never be given up
    await session.commit()
    taken = (
        receipt(conversation.id, name, said.original or mark_of(said.text))
        for name, (said, _) in conversation.messages.items()
    )
    events = (receipt(conversation.id, name, "event") for name in conversation.events)
    await session.config.store.erase(session.lease, [*taken, *events], session.first.amounts(integers=True))
    session.holds_lease = conversation.exists = False
    return True


def expect(run: Run, handoff: str | None) -> None:
    if handoff is not None and handoff != run.open_stop:
        raise WrongState("That handoff is no longer open, so nothing was changed. See `status` for what followed.")
