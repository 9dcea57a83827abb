"""Which writes need whose approval, and what closes one."""

import time
from secrets import token_hex

from agentloop.core.journal import ApprovalAsked, Approver, Decided, Status
from agentloop.core.rules import took_effect
from agentloop.core.run import ApprovalRecord, CallRecord
from agentloop.core.text import clean
from agentloop.engine.checking import consult, passes, stop_with
from agentloop.engine.results import refuse, skip
from agentloop.engine.worker import Planned, Worker

UNCHECKED = "It could not be decided whether this call needs approval, so it was not run."


async def ask_where_needed(worker: Worker, first: Planned, later: list[Planned]) -> None:
    """If the next write, which has passed its checks, needs approval, ask for all of the reply's together."""
    missing = await _missing(worker, first)
    if isinstance(missing, BaseException):
        return stop_with(worker, first, missing, "check", UNCHECKED)
    if not missing:
        return None
    wanted, seen = [(first, missing)], {first.digest}
    for planned in later:
        repeats = not planned.tool.repeatable and (planned.digest in seen or took_effect(worker.run, planned.digest))
        seen.add(planned.digest)
        # A predicate that raises now may depend on an earlier write. It is asked again in its turn.
        if not repeats and isinstance(missing := await _missing(worker, planned), list) and missing:
            if not await passes(worker, planned):
                return None
            wanted.append((planned, missing))
    for entry in [await _request(worker, planned, approver) for planned, approvers in wanted for approver in approvers]:
        worker.record(entry)
        worker.news.add(entry.approval)
    return None


def is_waiting(call: CallRecord) -> bool:
    return any(approval.decided is None for approval in call.approvals)


def has_expired(approval: ApprovalRecord) -> bool:
    return approval.decided is None and approval.asked.expires <= time.time()


def is_outdated(worker: Worker, approval: ApprovalRecord) -> bool:
    tool = worker.setup.tools.get(worker.conversation.calls[approval.asked.call].name)
    return tool is None or tool.fingerprint != approval.asked.fingerprint


def expire(worker: Worker) -> None:
    if approval := next(filter(has_expired, worker.run.open_approvals), None):
        close(worker, Decided(approval.asked.approval, "expired"), "Denied: nobody approved this call in time.")


def close(worker: Worker, decided: Decided, why: str) -> None:
    """Record a decision against a call. The writes after it were planned on top of it, so they go too."""
    call = worker.conversation.calls[worker.conversation.approvals[decided.approval][0].asked.call]
    pending = worker.run.pending
    worker.record(decided)
    status = Status.SKIPPED if decided.verdict == "withdrawn" else Status.DENIED
    refuse(worker, call, "loop", why, "It had no effect. Do not ask again unless the user does.", status)
    skip(worker, pending[pending.index(call) + 1 :], "An earlier call of this reply was not approved.")


async def _missing(worker: Worker, planned: Planned) -> list[Approver] | BaseException:
    """Those whose approval the call needs, and who have not been asked about it as it now stands."""
    call, tool = planned.call, planned.tool
    declared = tool.approval
    if callable(declared):
        declared, error = await consult(worker, planned, "approval")
        if error:
            return error
    rules = worker.setup.policy.tools.get(tool.name)
    needed: list[Approver | None] = [
        ("owner" if declared == "owner" else "staff") if declared else None,
        rules.approver(planned.arguments) if rules else None,
        *(approval.asked.approver for approval in call.approvals),  # a deploy can't wave a waiting call through
    ]
    for approval in call.approvals:
        if approval.is_live and (is_outdated(worker, approval) or approval.digest != planned.digest):
            worker.record(Decided(approval.asked.approval, "withdrawn", reason="The tool or its arguments changed."))
    asked = {approval.asked.approver for approval in call.approvals if approval.is_live}
    return [approver for approver in dict.fromkeys(needed) if approver and approver not in asked]


async def _request(worker: Worker, planned: Planned, approver: Approver) -> ApprovalAsked:
    tool = planned.tool
    arguments = planned.pinned
    summary = f"{tool.name} {arguments}"
    if tool.describe:
        described, error = await consult(worker, planned, "describe")
        if error:
            worker.log_error("describe_failed", error, call=planned.call.id, tool=tool.name)
        elif described:
            summary = clean(str(described))
    expires = time.time() + worker.setup.policy.approval_hours * 3600
    approval = f"approval_{token_hex(8)}"
    return ApprovalAsked(
        approval, planned.call.id, approver, summary, arguments, planned.digest, tool.fingerprint, expires
    )
