"""What people decide: approvals, unknown writes, and the end of a handoff or of a run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from pydantic_core import to_json

from agentloop.core.errors import AgentLoopError, ApprovalClosed, InvalidInput, UnsettledWrite, WrongState, suggest
from agentloop.core.journal import Answered, Claimed, Decided, Finished, Reason, Said, Status
from agentloop.core.machine import Move, State
from agentloop.core.run import ApprovalRecord, Run
from agentloop.core.text import json_or_text
from agentloop.core.views import attention
from agentloop.engine.access import Access, Seen, see
from agentloop.engine.approvals import close, has_expired, is_outdated
from agentloop.engine.carrying import carry_on, prepare
from agentloop.engine.checking import parse
from agentloop.engine.endings import call_off, fail
from agentloop.engine.results import ABSENT, skip, success_of_write
from agentloop.engine.setup import Setup
from agentloop.engine.worker import Worker
from agentloop.stores.base import Key
from agentloop.toolkit.arguments import unfilled
from agentloop.toolkit.shapes import Invalid

RESIGNAL_SECONDS = 0.05


async def decide(
    worker: Worker, access: Access, decision: Decided, arguments: Mapping[str, Any] | None, deps: Any
) -> Any:
    if decision.approval not in worker.conversation.approvals:
        raise InvalidInput(f"This conversation has no approval {decision.approval!r}. See `status` for the open ones.")
    approval, run = worker.conversation.approvals[decision.approval]
    _check_approver(approval, access)
    if arguments is not None:
        decision = _with_edit(worker, approval, decision, arguments)
    if earlier := approval.decided:
        if (earlier.verdict, earlier.digest) != (decision.verdict, decision.digest):
            edited = " with other arguments" if earlier.verdict == decision.verdict else ""
            raise ApprovalClosed(
                f"This approval was already {earlier.verdict}{edited}. See `status` for what followed."
            )
        if run.is_working:  # whoever decided first did not get to the end
            await prepare(worker, deps)
            await carry_on(worker, by=access.by)
        return worker.outcome(run)
    if has_expired(approval):
        raise ApprovalClosed("This approval has expired, which counts as a denial. `resume` tells the model so.")
    await prepare(worker, deps)
    if decision.verdict == "denied":
        close(worker, decision, f"Denied by the approver. {decision.reason}")
    elif is_outdated(worker, approval):
        worker.record(Decided(decision.approval, "withdrawn", reason="The tool changed."))
        await carry_on(worker, by=access.by)
        return ApprovalClosed("The tool has changed, so this approval was withdrawn. See `status` for a new one.")
    else:
        worker.record(decision)
    await carry_on(worker, by=access.by)
    return worker.outcome()


def _check_approver(approval: ApprovalRecord, access: Access) -> None:
    if approval.asked.approver == "staff" and access.by is None:
        raise InvalidInput("This approval is for staff to decide. Name who does with by=.")
    if approval.asked.approver == "owner" and access.by is not None and access.owner is None:
        raise InvalidInput("This approval is for the conversation's owner to decide. Pass owner=, not by=.")


def _with_edit(worker: Worker, approval: ApprovalRecord, decision: Decided, arguments: Mapping[str, Any]) -> Decided:
    call, shown = worker.conversation.calls[approval.asked.call], json_or_text(approval.asked.arguments)
    try:
        whole = to_json(arguments).decode()
        # What was only filled in for the approver, such as a generated id, does not make this another write.
        text = to_json(unfilled(json_or_text(whole), shown, json_or_text(call.arguments))).decode()
        pinned, write = parse(worker, call, whole).pinned, parse(worker, call, text).digest
    except (Invalid, ValueError) as fault:
        raise InvalidInput(f"These arguments don't fit the tool, so nothing was decided. {fault}") from None
    if json_or_text(whole) == shown or write == approval.asked.digest:
        return decision
    return replace(decision, arguments=text, digest=write, pinned=pinned)


async def settle(worker: Worker, call_id: str, happened: bool, result: Any, by: str) -> Any:
    call = worker.conversation.calls.get(call_id)
    if call is None:
        unsettled = [each.id for each in worker.run.unsettled]
        raise InvalidInput(f"There is no call {call_id!r} to settle. {suggest(str(call_id), unsettled)}")
    if call.is_unsettled:
        absent = Finished(call.id, Status.ERROR, ABSENT, "settle")
        worker.record(replace(success_of_write(worker, call, result, "settle") if happened else absent, by=by))
    elif not call.intents or (call.status is Status.OK) != happened:
        raise WrongState(f"{call.name} ({call.id}) is not an unknown write: its status is {call.status}.")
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
    return setup.staffed and run.state is State.HANDED_OFF and access.owner is not None and access.by is None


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
