"""Which writes need whose approval, and what closes one."""

import time
from secrets import token_hex

from agentloop.core.journal import ApprovalAsked, Approver, Decided, Reason, Status
from agentloop.core.machine import State
from agentloop.core.repeats import Repeat, is_same_write, repeat_of
from agentloop.core.run import ApprovalRecord, CallRecord
from agentloop.core.text import clean
from agentloop.engine.checking import consult, objection_to, parse, pin_earlier, stop_with
from agentloop.engine.endings import hand_off
from agentloop.engine.results import is_write, refuse, skip_spoiled
from agentloop.engine.worker import Planned, Worker

UNCHECKED = "It could not be decided whether this call needs approval, so it was not run."
LAST_MOMENT = 253_402_000_000.0  # in the year 9999, the last that a datetime holds


async def ask_where_needed(worker: Worker, first: Planned, repeat: Repeat | None, later: list[CallRecord]) -> None:
    """If the next write, which has passed its checks, needs approval, ask for all of the reply's together."""
    missing = await _missing(worker, first, repeat)
    if isinstance(missing, BaseException):
        return stop_with(worker, first, missing, "check", UNCHECKED)
    if not missing:
        return None
    entries, before = [await _request(worker, first, approver, repeat) for approver in missing], [first.call]
    # What goes wrong here may depend on an earlier write, so it ends the look ahead and is met again in its turn.
    for call in filter(lambda call: is_write(worker, call), later):
        try:
            planned = worker.planned.get(call) or worker.planned.setdefault(call, parse(worker, call))
        except Exception:
            break
        pin_earlier(worker, planned.tool)
        if not planned.tool.repeatable:
            if is_same_write(before[-1].identity, call.identity):
                continue
            if repeat_of(worker.conversation, call) or any(is_same_write(e.identity, call.identity) for e in before):
                break
        before.append(call)
        missing = await _missing(worker, planned, None)
        if isinstance(missing, BaseException) or (missing and await objection_to(worker, planned)):
            break
        entries += [await _request(worker, planned, approver, None) for approver in missing]
    for entry in entries:
        worker.record(entry)
        worker.news.add(entry.approval)
    return None


def is_waiting(call: CallRecord) -> bool:
    return any(approval.decided is None for approval in call.approvals)


def has_expired(approval: ApprovalRecord) -> bool:
    return approval.decided is None and approval.asked.expires <= time.time()


def is_outdated(worker: Worker, approval: ApprovalRecord) -> bool:
    tool = worker.setup.tools.get(worker.conversation.calls[approval.asked.call].name)
    return approval.is_void or (tool is not None and tool.fingerprint not in approval.versions)


def expire(worker: Worker) -> None:
    """Staff who were away have refused nothing. Their approval is asked for again when the run goes on."""
    lapsed = None
    while approval := next(filter(has_expired, worker.run.open_approvals), None):
        expired = Decided(approval.asked.approval, "expired")
        if approval.asked.approver == "staff" and worker.setup.staffed:
            worker.record(expired)
            lapsed = lapsed or approval.asked
        else:
            close(worker, expired, "Denied: nobody approved this call in time.")
    if lapsed and worker.run.state is State.AWAITING_APPROVAL and worker.run.pending:
        hand_off(worker, Reason.APPROVAL_EXPIRED, f"Nobody decided this in time: {lapsed.summary} Resume to ask again.")


def close(worker: Worker, decided: Decided, why: str) -> None:
    """Record a decision against a call. The writes after it were planned on top of it, so they go too."""
    call = worker.conversation.calls[worker.conversation.approvals[decided.approval][0].asked.call]
    worker.record(decided)
    status = Status.SKIPPED if decided.verdict == "withdrawn" else Status.DENIED
    refuse(worker, call, "loop", why, "It had no effect. Do not ask again unless the user does.", status)
    skip_spoiled(worker)


async def _missing(worker: Worker, planned: Planned, repeat: Repeat | None) -> list[Approver] | BaseException:
    """Those whose approval the call needs, and who have not been asked about it as it now stands."""
    call, tool = planned.call, planned.tool
    declared = tool.approval or False
    if callable(declared):
        declared, error = await consult(worker, planned, "approval")
        if error:
            return error
    rules = worker.setup.policy.tools.get(tool.name)
    needed: list[Approver | None] = [
        None if declared is False else "owner" if isinstance(declared, str) and declared == "owner" else "staff",
        rules.approver(planned.arguments) if rules else None,
        *(approval.asked.approver for approval in call.approvals),  # a deploy can't wave a waiting call through
    ]
    if repeat and not any(needed):
        needed = ["staff" if worker.setup.staffed else "owner"]
    for approval in call.approvals:
        if approval.is_live and (is_outdated(worker, approval) or (repeat and not approval.asked.repeats)):
            worker.record(Decided(approval.asked.approval, "withdrawn", reason="The tool or its arguments changed."))
    asked = {approval.asked.approver for approval in call.approvals if approval.is_live}
    return [approver for approver in dict.fromkeys(needed) if approver and approver not in asked]


async def _request(worker: Worker, planned: Planned, approver: Approver, repeat: Repeat | None) -> ApprovalAsked:
    tool = planned.tool
    summary = f"{tool.name} {planned.in_full}"
    if tool.describe:
        described, error = await consult(worker, planned, "describe")
        if error:
            worker.log_error("describe_failed", error, call=planned.call.id, tool=tool.name)
        elif described:
            summary = clean(str(described))
    summary = f"Repeat of a write that has taken effect: {summary}" if repeat else summary
    expires = min(time.time() + worker.setup.policy.approval_hours * 3600, LAST_MOMENT)
    details = summary, planned.in_full, tool.fingerprint, expires, repeat.first.id if repeat else None
    return ApprovalAsked(f"approval_{token_hex(8)}", planned.call.id, approver, *details)
