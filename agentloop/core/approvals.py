"""Who must approve a write, and what closes an approval."""

from collections.abc import Sequence
from dataclasses import replace

from agentloop.core.approvers import Need
from agentloop.core.conversation import Conversation
from agentloop.core.effects import Facts, ValidatedCall
from agentloop.core.journal import ApprovalAsked, Decided, Entry, Status
from agentloop.core.repeats import Repeat, is_same_write, repeat_of
from agentloop.core.results import refuse
from agentloop.core.rules import LAST_MOMENT, Rules
from agentloop.core.run import ApprovalRecord, CallRecord, Run

STAFF = Need("staff")


def unasked(write: ValidatedCall, repeat: Repeat | None, rules: Rules) -> list[Need]:
    """The approvals that the call needs, and that have not been asked for as it now stands."""
    call = write.call
    if not (write.approvers or call.approvals or repeat or call.is_suspect or write.excess):
        return []
    # Whoever was asked once is needed still: a deploy can't wave a waiting call through.
    needed = [*write.approvers, *(each.need for each in call.approvals), *([STAFF] if write.excess else [])]
    if call.is_suspect:  # before the repeat, whose owner must not stand in for staff
        needed += rules.after_untrusted.get(call.name, [] if needed else [STAFF])
    if repeat and not write.approvers:
        needed.append(STAFF if rules.staffed else Need("owner"))
    asked = [each.need for each in call.approvals if _covers(each, write, repeat, rules) and not each.is_short]
    unmet = [need for need in dict.fromkeys(needed) if not any(each.meets(need) for each in asked)]
    return [need for need in unmet if not any(each != need and each.meets(need) for each in unmet)]


def ask(
    conversation: Conversation, rules: Rules, facts: Facts, writes: Sequence[ValidatedCall], repeat: Repeat | None
) -> list[Entry]:
    """For all of a reply's writes together, as far as the first that would be a repeat."""
    entries, before = _ask(writes[0], repeat, rules, facts), [writes[0].call]
    for write in writes[1:]:
        call = write.call
        if not rules.tools[call.name].repeatable:
            if is_same_write(before[-1].identity, call.identity):
                continue  # it will only get the first result, and stop nothing
            if repeat_of(conversation, call) or any(is_same_write(each.identity, call.identity) for each in before):
                break
        before.append(call)
        entries += _ask(write, None, rules, facts)
    return entries


def ask_again(call: CallRecord, rules: Rules, facts: Facts) -> list[Entry]:
    """For an approved call that this process can't run. The last approval is all that keeps it waiting."""
    given = next(each.asked for each in reversed(call.approvals) if each.is_live)
    again = replace(
        given, approval=facts.new_id("approval"), arguments=call.in_full, expires=_expiry(rules, facts), given=()
    )
    if given.arguments != call.in_full:  # it has been edited, and the tool is not here to describe it
        again.summary = f"{call.name} {call.in_full}"
    return [Decided(given.approval, "withdrawn", reason="The process that came to run it lacks the tool."), again]


def withdraw_void(call: CallRecord) -> list[Entry]:
    """After an edit, nobody may still be shown the old arguments. They are asked again in the call's turn."""
    void = (each.asked.approval for each in call.approvals if each.is_void and each.decided is None)
    return [Decided(approval, "withdrawn", reason="Its arguments were edited.") for approval in void]


def expire_one(run: Run, rules: Rules, facts: Facts) -> list[Entry]:
    for call in run.batch:
        for approval in call.approvals:
            if approval.has_expired(facts.now):
                expired = Decided(approval.asked.approval, "expired")
                if waits_for_staff(approval, rules):
                    return [expired]
                return close(call, rules, expired, "Denied: nobody approved this call in time.")
    return []


def waits_for_staff(approval: ApprovalRecord, rules: Rules) -> bool:
    """Staff who were away have refused nothing. If theirs expires, it is asked for again when the run goes on."""
    return approval.asked.approver == "staff" and rules.staffed


def close(call: CallRecord, rules: Rules, decided: Decided, why: str) -> list[Entry]:
    """A decision against a call, and the result that it gives."""
    status = Status.SKIPPED if decided.verdict == "withdrawn" else Status.DENIED
    entries = refuse(call, rules, "loop", why, "It had no effect. Do not ask again unless the user does.", status)
    return [decided, *(each for each in entries if getattr(each, "approval", None) != decided.approval)]


def _expiry(rules: Rules, facts: Facts) -> float:
    return min(facts.now + rules.approval_hours * 3600, LAST_MOMENT)


def _covers(approval: ApprovalRecord, write: ValidatedCall, repeat: Repeat | None, rules: Rules) -> bool:
    asked = approval.asked
    if not approval.is_live or rules.is_outdated(approval) or (repeat and asked.repeats != repeat.first.id):
        return False
    return asked.approver == "owner" or all(each.is_within(asked.excess) for each in write.excess)


def _ask(write: ValidatedCall, repeat: Repeat | None, rules: Rules, facts: Facts) -> list[Entry]:
    call, expires = write.call, _expiry(rules, facts)
    holding = [each for each in call.approvals if _covers(each, write, repeat, rules)]
    stale = [each.asked.approval for each in call.approvals if each.is_live and each not in holding]
    entries: list[Entry] = [Decided(each, "withdrawn", reason="The call or its tool changed.") for each in stale]
    reasons = [_repeat_in_words(repeat.first, call)] if repeat else []
    if call.is_suspect and rules.after_untrusted.get(call.name) != ():
        reasons.append("Asked for after text that outsiders wrote")
    details = write.in_full, rules.tools[call.name].fingerprint, expires, repeat.first.id if repeat else None
    for need in unasked(write, repeat, rules):
        excess = write.excess if need.approver == "staff" else ()  # no customer is told of the agent's totals
        summary = ": ".join([*reasons, *(each.in_words for each in excess), write.summary])
        latest = [each for each in call.approvals if each.need == need][-1:]
        editor = next((each.approved_by for each in latest if each.is_short and each in holding), ())
        people = need.people, need.role, editor, tuple(each.stored for each in excess)
        entries.append(ApprovalAsked(facts.new_id("approval"), call.id, need.approver, summary, *details, *people))
    return entries


def _repeat_in_words(first: CallRecord, call: CallRecord) -> str:
    words = f"Repeat of a write that {'is still open' if first.status is Status.WAITING else 'has taken effect'}"
    # The summary shows this call's arguments, and must not pass them off as those that ran.
    return words if is_same_write(first.identity, call.identity) else f"{words}, with arguments that an approver edited"
