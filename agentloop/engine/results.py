"""Every call ends in exactly one result. This is where each kind gets its words."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Decided, Finished, Source, Status
from agentloop.core.outcomes import Call
from agentloop.core.rules import spoiled_by
from agentloop.core.run import CallRecord
from agentloop.core.text import envelope
from agentloop.engine.deps import ExitFailed
from agentloop.engine.jobs import CutShort, Ended, NotStarted
from agentloop.engine.worker import Planned, Worker
from agentloop.toolkit.context import HandOff, NeedsInfo, ToolError
from agentloop.toolkit.results import as_data, as_words
from agentloop.toolkit.signatures import ANYTHING

UNKNOWN = envelope(
    Status.UNKNOWN,
    error="Unknown: this call started, but gave no answer. It may have taken effect.",
    hint="Do not repeat it. A person will check.",
)
ABSENT = envelope(
    Status.ERROR, error="This call broke off and did not take effect.", hint="Call it again if it is still needed."
)


def finish(worker: Worker, finished: Finished) -> None:
    for approval in worker.conversation.calls[finished.call].approvals:
        if approval.decided is None:
            worker.record(Decided(approval.asked.approval, "withdrawn"))
    worker.record(finished)


def refuse(
    worker: Worker, call: CallRecord, source: Source, error: str, hint: str = "", status: Status = Status.ERROR
) -> None:
    error, hint = _words(worker, call, error), _words(worker, call, hint)
    finish(worker, Finished(call.id, status, envelope(status, error=error, hint=hint), source))


def skip(worker: Worker, calls: Iterable[CallRecord], why: str) -> None:
    for call in calls:
        refuse(worker, call, "loop", f"Skipped. {why}", "It had no effect.", Status.SKIPPED)


def is_write(worker: Worker, call: CallRecord) -> bool:
    """One that was taken for a write stays one, whatever a deploy has done to its tool."""
    tool = worker.setup.tools.get(call.name)
    return bool(call.identity or call.approvals) or (tool is not None and tool.effect == "write")


def skip_spoiled(worker: Worker) -> None:
    """Skip the calls that were planned on top of one that has not gone as planned."""
    run = worker.run
    if not any(call.stops_writes for call in run.batch):
        return
    asker = next((call for call in run.batch if call.wants_person), None)
    for call in run.pending:
        is_cut_off = asker is not None and asker.number < call.number
        cause = asker if is_cut_off else spoiled_by(run, call) if is_write(worker, call) else None
        if cause and not call.intents:
            source: Source = "handoff" if is_cut_off and is_write(worker, call) else "loop"
            why = f"Skipped, because {cause.name[:64]} in the same reply ended as {cause.status}."
            refuse(worker, call, source, why, "It had no effect. Call it again if it is still needed.", Status.SKIPPED)


def give_up_on(worker: Worker, call: CallRecord) -> None:
    worker.record(Finished(call.id, Status.UNKNOWN, UNKNOWN, "loop"))


def success(worker: Worker, call: CallRecord, value: Any, source: Source, hint: str = "") -> Finished:
    """The result of a call that worked. Raises if the value can't be dumped."""
    policy, tool = worker.setup.policy, worker.setup.tools.get(call.name)
    declared = tool.signature.returns if tool else ANYTHING
    data, files = as_data(value, declared, policy.redactor, policy.result_limit(call.name))
    try:
        attached = tuple(replace(file, name=policy.redactor(file.name)) for file in worker.setup.attach(files))
    except InvalidInput as fault:
        attached, hint = (), f"{hint} Its files could not be attached. {fault}"
    result = envelope(Status.OK, data=data, hint=_words(worker, call, hint + _edit_notice(call)))
    return Finished(call.id, Status.OK, result, source, files=attached)


def success_of_write(worker: Worker, call: CallRecord, value: Any, source: Source) -> Finished:
    """It took effect, whatever is wrong with what it returned."""
    try:
        return success(worker, call, value, source)
    except Exception as error:
        worker.log_error("result_unreadable", error, call=call.id, tool=call.name)
        return success(worker, call, None, source, "It took effect, but its result could not be read.")


def clean_failure(worker: Worker, planned: Planned, error: BaseException, source: Source) -> Finished | None:
    """The result of an error that means "nothing took effect"; None for any other, which is logged."""
    call, status, message, hint, handoff = planned.call, Status.ERROR, "", "", None
    data, policy = None, worker.setup.policy
    if isinstance(error, ToolError):
        message, hint = str(error) or "The call failed.", error.hint
        with contextlib.suppress(ValueError):
            data, _ = as_data(error.data, ANYTHING, policy.redactor, policy.result_limit(call.name))
    elif isinstance(error, NeedsInfo):
        status, hint = Status.NEEDS_INFO, str(error)
    elif isinstance(error, HandOff):
        handoff = _words(worker, call, str(error)) or "A tool asked for a person."
        message = f"Not done: this was handed to a person. {handoff}"
    else:
        worker.log_error("tool_failed", error, call=call.id, tool=call.name)
        if isinstance(error, NotStarted):
            message = "The server could not start this call, so it had no effect."
        elif isinstance(error, CutShort | ExitFailed) or not (message := planned.tool.clean_words(error) or ""):
            return None
    hint = _words(worker, call, f"{hint}{_edit_notice(call)}")
    result = envelope(status, data=data, error=_words(worker, call, message), hint=hint)
    return Finished(call.id, status, result, source, handoff=handoff)


def result_of_write(worker: Worker, planned: Planned, ended: Ended, source: Source) -> Finished | None:
    """None if the write gave no clean answer."""
    if ended.error:
        return clean_failure(worker, planned, ended.error, source)
    return success_of_write(worker, planned.call, ended.value, source)


async def show_to_hooks(worker: Worker, calls: Iterable[CallRecord]) -> None:
    for hook in worker.setup.hooks["on_result"]:
        for call in calls:
            if error := (await worker.call(hook, Call.of(call))).error:
                worker.log_error("hook_failed", error, call=call.id)


def _edit_notice(call: CallRecord) -> str:
    return f" The approver changed the arguments to {call.arguments}." if call.was_edited else ""


def _words(worker: Worker, call: CallRecord, text: str) -> str:
    policy = worker.setup.policy
    return text and as_words(text.strip(), policy.redactor, max(policy.result_limit(call.name), 2000))
