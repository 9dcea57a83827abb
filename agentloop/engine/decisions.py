"""What people decide: approvals, unknown writes, and the end of a handoff or of a run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from pydantic_core import to_json

from agentloop.core.errors import AgentLoopError, ApprovalClosed, InvalidInput, UnsettledWrite, WrongState, suggest
from agentloop.core.journal import Answered, Claimed, Decided, Finished, Pinned, Reason, Said, Status
from agentloop.core.machine import Move, State
from agentloop.core.outcomes import Call
from agentloop.core.run import ApprovalRecord, CallRecord, Run
from agentloop.core.text import json_or_text
from agentloop.core.views import attention
from agentloop.engine.access import Access, Seen, see
from agentloop.engine.approvals import close, has_expired, is_outdated
from agentloop.engine.carrying import carry_on, prepare
from agentloop.engine.checking import objection_to
from agentloop.engine.endings import call_off, fail
from agentloop.engine.results import ABSENT, skip, success
from agentloop.engine.setup import Setup
from agentloop.engine.worker import Planned, Worker
from agentloop.stores.base import Key
from agentloop.toolkit.arguments import pinned, unfilled
from agentloop.toolkit.context import HandOff, NeedsInfo, ToolError
from agentloop.toolkit.identity import identify, is_equal
from agentloop.toolkit.shapes import Invalid

RESIGNAL_SECONDS = 0.05


async def decide(
    worker: Worker, access: Access, decision: Decided, arguments: Mapping[str, Any] | None, deps: Any
) -> Any:
    if decision.approval not in worker.conversation.approvals:
        raise InvalidInput(f"This conversation has no approval {decision.approval!r}. See `status` for the open ones.")
    approval, run = worker.conversation.approvals[decision.approval]
    call = worker.conversation.calls[approval.asked.call]
    _check_approver(approval, access, worker.conversation.owner)
    if approval.decided:
        _refuse_another_decision(approval, call, decision, arguments)
        if run.is_working:  # whoever decided first did not get to the end
            await prepare(worker, deps)
            await carry_on(worker, by=access.by)
        return worker.outcome(run)
    if has_expired(approval):
        raise ApprovalClosed("This approval has expired. `resume` carries the run on.")
    if decision.verdict == "approved" and call.name not in worker.setup.tools:
        raise WrongState(f"This process has no tool {call.name!r}. The approval stays open, for one that has it.")
    await prepare(worker, deps)
    if decision.verdict == "denied":
        close(worker, decision, f"Denied by the approver. {decision.reason}")
    elif is_outdated(worker, approval):
        worker.record(Decided(decision.approval, "withdrawn", reason="The tool changed."))
        await carry_on(worker, by=access.by)
        return ApprovalClosed("The tool has changed, so this approval was withdrawn. See `status` for a new one.")
    elif edit := _edit_of(approval, call, arguments):
        await _approve_edited(worker, call, decision, *edit)
    else:
        worker.record(decision)
    await carry_on(worker, by=access.by)
    return worker.outcome()


def _check_approver(approval: ApprovalRecord, access: Access, owner: str | None) -> None:
    if approval.asked.approver == "staff" and access.by is None:
        raise InvalidInput("This approval is for staff to decide. Name who does with by=.")
    if approval.asked.approver == "staff" and access.by == owner:
        raise InvalidInput("This approval is for staff to decide, and not for the conversation's own owner.")
    if approval.asked.approver == "owner" and access.by is not None and access.owner is None:
        raise InvalidInput("This approval is for the conversation's owner to decide. Pass owner=, not by=.")


def _refuse_another_decision(
    approval: ApprovalRecord, call: CallRecord, decision: Decided, arguments: Mapping[str, Any] | None
) -> None:
    earlier = approval.decided
    assert earlier
    if earlier.verdict != decision.verdict:
        how = ""
    elif earlier.arguments is None if arguments is None else not _edit_of(approval, call, arguments):
        if decision.reason in ("", earlier.reason) and decision.note in ("", earlier.note):
            return
        how = ", so these words were not stored"
    else:
        how = " with other arguments"
    raise ApprovalClosed(f"This approval was already {earlier.verdict}{how}. See `status` for what followed.")


def _edit_of(approval: ApprovalRecord, call: CallRecord, arguments: Mapping[str, Any] | None) -> tuple[str, str] | None:
    """The arguments as given, and less what was only filled in for the approver. None if they change nothing."""
    if arguments is None:
        return None
    try:
        whole = to_json(arguments).decode()
    except ValueError as fault:
        raise InvalidInput(f"These arguments are not JSON data, so nothing was decided. {fault}") from None
    shown, written = json_or_text(call.in_full), json_or_text(call.arguments)
    text = to_json(unfilled(json_or_text(whole), shown, written)).decode()
    return None if any(is_equal(json_or_text(a), b) for a, b in ((whole, shown), (text, written))) else (whole, text)


async def _approve_edited(worker: Worker, call: CallRecord, decision: Decided, whole: str, text: str) -> None:
    tool = worker.setup.tools[call.name]
    signature = tool.signature
    try:
        given, sent = signature.shape.read(whole), signature.shape.read(text)
        values = signature.shape.convert(given)
    except Exception as fault:
        words = fault if isinstance(fault, Invalid) else f"Validating them raised {type(fault).__name__}."
        raise InvalidInput(f"These arguments don't fit the tool, so nothing was decided. {words}") from fault
    planned = Planned(call, tool, values, pinned(signature, values, given, defaults=True))
    if error := await objection_to(worker, planned, replace(Call.of(call), arguments_json=text)):
        is_meant = isinstance(error, ToolError | NeedsInfo | HandOff)
        why = f"{error} {getattr(error, 'hint', '')}".strip() if is_meant else tool.clean_words(error)
        why = why or f"The check raised {type(error).__name__}."
        raise InvalidInput(f"These arguments were refused, so nothing was decided. {why}") from error
    worker.record(replace(decision, arguments=text, pinned=planned.in_full))
    worker.record(Pinned(call.id, identify(tool.name, signature, sent, values), whole))


async def settle(worker: Worker, call_id: str, happened: bool, result: Any, by: str) -> Any:
    call = worker.conversation.calls.get(call_id)
    if call is None:
        unsettled = [each.id for each in worker.run.unsettled]
        raise InvalidInput(f"There is no call {call_id!r} to settle. {suggest(str(call_id), unsettled)}")
    if not happened and result is not None:
        raise InvalidInput("A write that did not happen has no result. Leave result= out.")
    try:
        finished = (
            success(worker, call, result, "settle") if happened else Finished(call.id, Status.ERROR, ABSENT, "settle")
        )
    except Exception as error:
        raise InvalidInput(f"This result can't be stored, so nothing was settled. {error}") from error
    if call.is_unsettled:
        worker.record(replace(finished, by=by))
    elif not call.intents or (call.status is Status.OK) != happened:
        raise WrongState(f"{call.name} ({call.id}) is not an unknown write: its status is {call.status}.")
    elif result is not None and finished.result != call.result:
        raise WrongState(f"{call.name} ({call.id}) has another result already, so this one was not stored.")
    return worker.outcome()


async def reply(worker: Worker, text: str, by: str) -> Any:
    worker.record(Said("staff", text, by))
    return worker.outcome()


async def claim(worker: Worker, by: str, release: bool) -> Any:
    run = worker.run
    if run.is_over:
        raise WrongState(f"There is nothing to claim: the run is {run.state}.")
    if (run.claimed_by == by) == release:
        worker.record(Claimed(by, release))
    return worker.outcome()


def expect(run: Run, handoff: str | None) -> None:
    if handoff is not None and handoff != run.open_stop:
        raise WrongState("That handoff is no longer open, so nothing was changed. See `status` for what followed.")


async def resolve(worker: Worker, output: Any, handoff: str | None, by: str) -> Any:
    run, kind = worker.run, worker.setup.output
    expect(run, handoff)
    if run.state is not State.HANDED_OFF:
        raise WrongState(f"There is no handoff to resolve: the run is {run.state}. `cancel` ends an open run.")
    _refuse_if_unsettled(worker)
    stored = None if output is None else kind.store(output, run.stopped.draft if run.stopped else None)
    replies = [said.text for said in run.said if said.role == "staff"]
    if stored is not None and stored not in replies[-1:]:
        worker.record(Said("staff", stored, by))
    worker.record(Said("note", "A member of staff has dealt with this request. Wait for the user's next one.", by))
    if stored is None and kind.schema is not None:
        # `Done` promises a value of the output type, and there is none.
        fail(worker, Reason.CANCELLED, f"{by} resolved the handoff without an output.", by=by)
    else:
        skip(worker, run.pending, "A member of staff took over.")
        worker.record(Answered("".join(replies[-1:]) if stored is None else stored, by))
        worker.move(Move.RESOLVE)
    return worker.outcome()


async def cancel(worker: Worker, seen: Seen, access: Access) -> Any:
    run, by = _run_meant(worker, seen), access.by
    if run.is_over:
        if by and run is worker.run and run.stopped and run.stopped.reason is Reason.CANCELLED and not run.stopped.by:
            worker.record(replace(run.stopped, by=by))  # its worker got the signal, but not the name
    elif not _is_with_staff(worker.setup, run, access):
        call_off(worker, by)
    return worker.outcome(run)


@contextlib.asynccontextmanager
async def signalling(setup: Setup, seen: Seen, access: Access) -> AsyncIterator[None]:
    """Tell whoever holds the conversation to cancel. The lease may pass to another worker first, who is told too."""
    key = Key(setup.name, access.conversation)

    async def repeat() -> None:
        with contextlib.suppress(AgentLoopError):  # the verb itself will meet it
            while True:
                await asyncio.sleep(RESIGNAL_SECONDS)
                now = await see(setup, access)
                if now.held and now.run.id == seen.run.id and now.run.is_working:
                    await setup.store.cancel(key)

    if seen.held and not _is_with_staff(setup, seen.run, access):
        await setup.store.cancel(key)
    repeating = asyncio.create_task(repeat())
    try:
        yield
    finally:
        repeating.cancel()


def _is_with_staff(setup: Setup, run: Run, access: Access) -> bool:
    """Whether an owner is asking about a handoff, which is not theirs to call off."""
    return setup.staffed and run.state is State.HANDED_OFF and access.is_owner


def _run_meant(worker: Worker, seen: Seen) -> Run:
    """The run that the caller saw or, if a worker was just beginning the next, that one. Never one that was queued."""
    before, runs = seen.run, worker.conversation.runs
    run, *later = list(dropwhile(lambda each: each.id != before.id, runs)) or runs[-1:]
    gave_way = before.is_over or (run.stopped is not None and run.stopped.reason is Reason.SUPERSEDED)
    return later[0] if seen.held and gave_way and later else run


async def erase(worker: Worker) -> None:
    _refuse_if_unsettled(worker)
    await worker.setup.store.erase(worker.lease)
    worker.holds_lease = worker.conversation.exists = False


async def erase_if_idle(worker: Worker, before: float) -> bool:
    """Judged again under the lease, as a message may have come since the conversation was listed."""
    conversation = worker.conversation
    is_idle = (
        conversation.exists and conversation.updated < before and attention(conversation, notifies=False).since is None
    )
    if is_idle:
        await erase(worker)
    return is_idle


def _refuse_if_unsettled(worker: Worker) -> None:
    if calls := worker.run.unsettled:
        raise UnsettledWrite(
            f"It is not known whether {calls[0].name} took effect. "
            f"First call settle({worker.conversation.id!r}, {calls[0].id!r}, happened=..., by=...)."
        )
