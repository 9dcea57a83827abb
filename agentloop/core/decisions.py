"""What each verb records, apart from the loop's own work.

Each yields entries, and each entry is applied before the next is asked for. One that refuses does so before its first.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from agentloop.core import approvals, results
from agentloop.core import journal as j
from agentloop.core.budget import LEAST_OUTPUT, UNLIMITED, Budget, cost_of
from agentloop.core.conversation import Conversation
from agentloop.core.effects import Facts
from agentloop.core.errors import (
    ApprovalClosed,
    BudgetExhausted,
    InvalidInput,
    MessageConflict,
    UnsettledWrite,
    WrongState,
)
from agentloop.core.journal import Entry, Reason, Status
from agentloop.core.machine import choose
from agentloop.core.requests import can_pay
from agentloop.core.rules import CALLED_OFF, FAILURES, Rules
from agentloop.core.run import ApprovalRecord, CallRecord, Run
from agentloop.core.states import State
from agentloop.core.stops import shortfall, stop, stop_for_unknown
from agentloop.core.turns import Tokens

Entries: TypeAlias = Iterator[Entry]
RECOVERIES = 3  # of one step, before it goes to a person
MOST_UNSEEN, MOST_UNSEEN_TEXT, MOST_UNSEEN_FILES = 200, 200_000, 20


class Handoff(NamedTuple):
    why: str
    say: str = ""


def receive(
    conversation: Conversation, rules: Rules, facts: Facts, opening: list[Entry], handoff: Handoff | None = None
) -> Entries:
    """`opening` is a new run's `Started`, the user's `Said`, and any notes. A person's conversation only stores it."""
    said = opening[1]
    assert isinstance(said, j.Said)
    yield from keep_time(conversation, rules, facts)
    if conversation.runs and not conversation.run.is_over:
        yield from _make_way(conversation, rules, facts)
    if conversation.runs and not conversation.run.is_over:
        _refuse_a_pile([*conversation.run.unseen, said])
        opening = [said]
    yield from opening
    if handoff and (run := conversation.run).state is not State.HANDED_OFF:
        yield from then_move(run, rules, facts, stop(run, facts, Reason.REQUESTED, handoff.why, say=handoff.say))


def keep_time(conversation: Conversation, rules: Rules, facts: Facts) -> Entries:
    """Waits expire, and events come due. A write that has expired hands off whichever run is current."""
    lapsed = [call for call in conversation.waits.values() if call.has_expired(facts.now)]
    yield from map(results.expired, lapsed)
    if any(call.intents for call in lapsed):
        yield from charge_lost(run := conversation.run, rules)
        yield from then_move(run, rules, facts, stop_for_unknown(run, facts))
    timers = conversation.timers
    yield from map(j.Rung, sorted((name for name, due in timers.items() if due <= facts.now), key=timers.__getitem__))


def carry_on(conversation: Conversation, rules: Rules, facts: Facts, by: str | None = None) -> Entries:
    """Nothing unless the run has work to do that needs nobody's word."""
    run = conversation.run
    if run.is_working:
        yield j.Resumed(run.limits, by)
        yield from charge_lost(run, rules)
    elif run.state in (State.AWAITING_APPROVAL, State.WAITING):
        yield from _move(run, rules, facts)


def reopen(
    conversation: Conversation,
    rules: Rules,
    facts: Facts,
    grant: Budget | None,
    by: str | None,
    *,
    is_staff: bool = True,
) -> Entries:
    """After a handoff or a failure. Nothing if it was ended on purpose, or a person must first settle a write."""
    run = conversation.run
    if run.unsettled or (run.stopped and run.stopped.reason in CALLED_OFF):
        return
    if run.is_cancelled:  # it was with a person only because of a write
        yield from cancel(conversation, rules, facts, by)
        return
    limits, was_told_to_stop = run.limits.plus(grant) if grant else run.limits, run.wrapped_up
    if shortfall(run, limits):
        gaps = shortfall(run, run.limits)  # a grant that is refused adds nothing, so the next must cover the whole
        short = " and ".join(f"{gap:,} {name.removesuffix('s') if gap == 1 else name}" for name, gap in gaps.items())
        raise BudgetExhausted(f"The budget is short by {short}, so nothing was changed. Grant at least that much.")
    lifts = grant if is_staff and run.lacks_allowance else None
    beyond = (lifts.tokens or 0, lifts.cost or 0) if lifts else (0, 0)
    yield from then_move(run, rules, facts, [j.Resumed(limits, by, beyond)])
    yield from charge_lost(run, rules)
    if was_told_to_stop:
        yield j.Said("note", "The budget has been extended. Carry on with the request, with tools if needed.")


def check_open(approval: ApprovalRecord, rules: Rules, facts: Facts, verdict: j.Verdict) -> None:
    if approval.has_expired(facts.now):
        raise ApprovalClosed("This approval has expired. `resume` carries the run on.")
    if verdict == "approved" and approval.tool not in rules.tools:
        raise WrongState(f"This process has no tool {approval.tool!r}. The approval stays open, for one that has it.")


def decide(
    conversation: Conversation,
    rules: Rules,
    facts: Facts,
    decided: j.Decided,
    edit: j.Pinned | None = None,
    is_as_given: bool = True,
) -> Entries:
    approval = conversation.approvals[decided.approval]
    check_open(approval, rules, facts, decided.verdict)
    if decided.verdict == "denied":
        yield from _close(conversation, rules, decided, f"Denied by the approver. {decided.reason}")
    elif rules.is_outdated(approval):
        yield j.Decided(decided.approval, "withdrawn", reason="The tool changed.")
    elif decided.by and not edit and len({*approval.endorsers, decided.by}) < approval.asked.count:
        if decided.by not in approval.endorsers or decided.note:
            yield j.Endorsed(decided.approval, approval.asked.call, decided.by, decided.note)
    else:
        yield from [edit] if edit else []
        yield decided
        yield from [] if is_as_given or not edit else [replace(edit)]  # a new pin voids it, so it is asked for again
        yield from approvals.withdraw_void(conversation.calls[approval.asked.call])
    yield from carry_on(conversation, rules, facts, decided.by)


def settle(call: CallRecord, finished: j.Finished, *, has_result: bool) -> Entries:
    if call.is_unsettled:
        yield finished
    elif call.status is Status.WAITING:
        raise WrongState(f"{call.name} ({call.id}) is still waiting for its result. `complete` gives it one.")
    elif not call.intents or (call.status is Status.OK) != (finished.status is Status.OK):
        raise WrongState(f"{call.name} ({call.id}) is not an unknown write: its status is {call.status}.")
    elif has_result and finished.result != call.result:
        raise WrongState(f"{call.name} ({call.id}) has another result already, so this one was not stored.")


def reply(conversation: Conversation, said: j.Said) -> Entries:
    first = conversation.replies.get((said.by, said.message_id or ""))
    if first is None:
        yield said
    elif first.text != said.text:
        raise MessageConflict(f"message_id {said.message_id!r} was used for another reply. Give each its own id.")


def resolve(
    run: Run, rules: Rules, facts: Facts, output: str | None, by: str, *, is_typed: bool, notify: bool
) -> Entries:
    replies = [said.text for said in run.said if isinstance(said, j.Said) and said.role == "staff"]
    if output is not None and output not in replies[-1:]:
        yield j.Said("staff", output, by)
    yield j.Said("note", "A member of staff has dealt with this request. Wait for the user's next one.", by)
    if output is None and is_typed:  # `Done` promises a value of the output type, and there is none
        why = f"{by} resolved the handoff without an output."
        yield from then_move(run, rules, facts, results.call_off(run, rules, facts, Reason.CANCELLED, why, by))
    else:
        answered = j.Answered("".join(replies[-1:]) if output is None else output, by, notify)
        yield from then_move(
            run, rules, facts, [*results.skip(results.unfinished(run), rules, "A member of staff took over."), answered]
        )


def cancel(conversation: Conversation, rules: Rules, facts: Facts, by: str | None = None) -> Entries:
    """End the open run. If a person must first say what became of a write, it ends once they have."""
    run = conversation.run
    if run.is_over:
        if run.state is State.DONE and conversation.waits and results.CANCELLED not in run.notes[-1:]:
            yield j.Said("note", results.CANCELLED)  # or the result that is still to come would set it going again
        elif by and run.stopped and run.stopped.reason is Reason.CANCELLED and not run.stopped.by:
            yield replace(run.stopped, by=by)  # its worker got the signal, but not the name
        elif run.state is State.FAILED and run.stopped and run.stopped.reason in FAILURES and not run.is_cancelled:
            yield j.Said("note", results.CANCELLED)
            yield replace(run.stopped, is_cancelled=True)  # or it could be resumed
        return
    yield from charge_lost(run, rules)
    if not run.unsettled:
        yield from then_move(run, rules, facts, results.call_off(run, rules, facts, Reason.CANCELLED, by=by))
    elif run.is_working or not run.is_cancelled:
        yield from then_move(run, rules, facts, results.cancel_unknown(run, rules, facts))


def give_to_staff(conversation: Conversation, rules: Rules, facts: Facts) -> Entries:
    """What a sweep does before it carries a run on: it stops one that only a person can help."""
    run = conversation.run
    if run.is_working and run.recoveries >= RECOVERIES:
        yield from charge_lost(run, rules)
        why = f"Its worker died {RECOVERIES + 1} times in a row at the same step."
        stopping = stop_for_unknown(run, facts) if run.unsettled else stop(run, facts, Reason.REQUESTED, why)
        yield from then_move(run, rules, facts, stopping)
    elif run.state is State.AWAITING_APPROVAL:
        yield from _expire(run, rules, facts)


def supersede(run: Run, rules: Rules, facts: Facts, why: str) -> Entries:
    yield from charge_lost(run, rules)
    yield from then_move(run, rules, facts, results.call_off(run, rules, facts, Reason.SUPERSEDED, why))


def refuse_if_unsettled(conversation: Conversation) -> None:
    for call in conversation.run.unsettled:
        raise UnsettledWrite(
            f"It is not known whether {call.name} took effect. "
            f"First call settle({conversation.id!r}, {call.id!r}, happened=..., by=...)."
        )


def charge_lost(run: Run, rules: Rules) -> list[j.Broke | j.Repaid]:
    """A worker died waiting for a reply or a sub-agent, and a vendor has probably billed for it."""

    def dearest(tokens: Tokens) -> float | None:  # where the journal has no price
        prices = [model.pricing(tokens.input) for model in rules.models if model.pricing]
        return max((cost_of(tokens, price) for price in prices), default=None)

    charges: list[j.Broke | j.Repaid] = []
    if asked := run.asking:
        tokens = Tokens(asked.input, min(asked.max_tokens, LEAST_OUTPUT), estimated=True)
        charges.append(j.Broke("The worker died.", tokens, dearest(tokens) if asked.cost is None else asked.cost))
    for lent in run.loans.values():
        tokens = Tokens(0 if lent.tokens == UNLIMITED else int(lent.tokens), estimated=True)
        charges.append(j.Repaid(lent.call, tokens, dearest(tokens) if lent.cost == UNLIMITED else lent.cost))
    return charges


def _move(run: Run, rules: Rules, facts: Facts) -> Entries:
    if moved := choose(run, rules, facts._replace(seconds=run.seconds)):
        yield moved


def then_move(run: Run, rules: Rules, facts: Facts, cause: list[Entry]) -> Entries:
    """These entries, and the move that they lead to."""
    yield from cause
    yield from _move(run, rules, facts)


def _close(conversation: Conversation, rules: Rules, decided: j.Decided, why: str) -> Entries:
    call = conversation.calls[conversation.approvals[decided.approval].asked.call]
    yield from approvals.close(call, rules, decided, why)
    while skipped := results.skip_spoiled(conversation.run, rules):
        yield from skipped


def _expire(run: Run, rules: Rules, facts: Facts) -> Entries:
    lapsed = [each for each in run.open_approvals if each.has_expired(facts.now)]
    while lapsed and (entries := results.skip_spoiled(run, rules) or approvals.expire_one(run, rules, facts)):
        yield from entries
    waiting = {call.id for call in run.pending if run.state is State.AWAITING_APPROVAL}
    if asked := next((each.asked for each in lapsed if each.asked.call in waiting), None):
        why = f"Nobody decided this in time: {asked.summary} Resume to ask again."
        yield from then_move(run, rules, facts, stop(run, facts, Reason.APPROVAL_EXPIRED, why))


def _make_way(conversation: Conversation, rules: Rules, facts: Facts) -> Entries:
    """End the open run if a new message may."""
    run = conversation.run
    is_mid_write = run.is_working and bool(run.unsettled)
    yield from () if is_mid_write else _expire(run, rules, facts)
    # Also during a handoff: whoever resumes it must not act on a "yes" that this message may take back.
    unused = (each for call in run.pending if not call.intents for each in call.approvals if each.is_live)
    owners = (each for each in unused if each.asked.approver == "owner")
    if approval := next(owners, None):
        withdrawn = j.Decided(approval.asked.approval, "withdrawn")
        yield from _close(conversation, rules, withdrawn, "Skipped. The user sent a new message instead.")
    yield from results.skip(
        [call for call in run.waits if call.asks_owner], rules, "The user sent a new message instead."
    )
    if is_mid_write:
        return
    if run.state is State.HANDED_OFF:
        has_room = run.lacks_allowance and can_pay(conversation, rules, facts.room)
        is_unknown = run.unsettled or (run.stopped and run.stopped.reason is Reason.UNKNOWN_WRITE)
        if is_unknown or (rules.staffed and not has_room):
            return
    elif run.state is State.AWAITING_APPROVAL and run.open_approvals:
        return
    yield from supersede(run, rules, facts, "A new message took this run's place.")


def _refuse_a_pile(unseen: list[j.Said]) -> None:
    """All of it will be in the model's next request, word for word."""
    characters, files = sum(len(said.text) for said in unseen), sum(len(said.files) for said in unseen)
    if len(unseen) > MOST_UNSEEN or characters > MOST_UNSEEN_TEXT or files > MOST_UNSEEN_FILES:
        raise InvalidInput(
            f"A conversation that waits for a person takes at most {MOST_UNSEEN} messages, {MOST_UNSEEN_TEXT:,} "
            f"characters and {MOST_UNSEEN_FILES} files. This message was not stored: send it once it has gone on."
        )
