"""The checks that a call must pass: syntax, schema, then policy, hooks and the tool's own check."""

from contextlib import suppress
from typing import Any

from agentloop.core.errors import suggest
from agentloop.core.journal import Source
from agentloop.core.outcomes import Call
from agentloop.core.rules import times_run
from agentloop.core.run import CallRecord
from agentloop.core.text import digest
from agentloop.engine.generating import instruction_for
from agentloop.engine.jobs import Ended
from agentloop.engine.results import clean_failure, finish, refuse
from agentloop.engine.worker import Planned, Worker
from agentloop.toolkit.arguments import identity, pinned
from agentloop.toolkit.context import ToolError
from agentloop.toolkit.shapes import Invalid


def parse(worker: Worker, call: CallRecord, edited: str | None = None) -> Planned:
    """Raises `Invalid`, or whatever the user's validators do."""
    tools = worker.setup.tools
    if (tool := tools.get(call.name)) is None:
        raise Invalid(f"There is no tool named {call.name[:100]!r}. {suggest(call.name[:100], tools)}")
    shape = tool.signature.shape
    written = shape.read((edited or call.arguments).strip() or "{}")
    values = shape.convert(written)
    if tool.effect == "read":
        return Planned(call, tool, values)
    write = digest(tool.name, identity(tool.signature, values, written))
    is_current = call.intents or (call.approvals and call.approvals[-1].asked.fingerprint == tool.fingerprint)
    if call.pinned and is_current and edited is None:  # what was approved or started is what runs
        with suppress(Invalid):  # a deploy has changed the tool, which voids both
            return Planned(call, tool, shape.parse(call.pinned), write, call.pinned)
    return Planned(call, tool, values, write, pinned(tool.signature, values, written))


def plan(worker: Worker, call: CallRecord) -> Planned | None:
    """None if the call has been given its fault as a result."""
    choice = worker.run.offered
    if call in worker.planned:
        return worker.planned[call]
    try:
        if choice.mode == "none" or (choice.names and call.name not in choice.names):
            raise Invalid(f"This tool may not be called now. {instruction_for(choice)}")
        return worker.planned.setdefault(call, parse(worker, call))
    except Invalid as fault:
        refuse(worker, call, "arguments", str(fault), "Nothing was run. Correct the call.")
    except Exception as error:
        worker.log_error("validator_failed", error, call=call.id, tool=call.name)
        refuse(worker, call, "check", "The arguments could not be checked, so nothing was run.")
    return None


async def passes(worker: Worker, planned: Planned) -> bool:
    """If not, the call has been given the objection as its result."""
    if objection := _policy_objection(worker, planned.call):
        refuse(worker, planned.call, "check", objection, "Do not try it again.")
        return False
    for hook in worker.setup.hooks["on_call"]:
        if not _allows(worker, planned, await worker.call(hook, worker.context(), Call.of(planned.call))):
            return False
    return planned.tool.check is None or _allows(worker, planned, await consult(worker, planned, "check"))


async def consult(worker: Worker, planned: Planned, role: str, key: str = "") -> Ended:
    """Call one of the tool's callbacks."""
    callback = planned.tool.callbacks[role]
    return await worker.call(callback.function, **callback.keywords(worker.context(key), planned.arguments))


def stop_with(worker: Worker, planned: Planned, error: BaseException, source: Source, otherwise: str) -> None:
    """End a call that had no effect with its error, or with `otherwise` if that is not meant for the model."""
    if finished := clean_failure(worker, planned, error, source):
        finish(worker, finished)
    else:
        refuse(worker, planned.call, source, otherwise)


def _allows(worker: Worker, planned: Planned, ended: Ended) -> bool:
    # Whoever returns False from a check means "no".
    error: Any = ended.error or (ended.value is False and ToolError("This call is not allowed."))
    if error:
        stop_with(worker, planned, error, "check", "The call could not be checked, so it was not run.")
    return not error


def _policy_objection(worker: Worker, call: CallRecord) -> str | None:
    if (rules := worker.setup.policy.tools.get(call.name)) is None:
        return None
    if not worker.setup.policy.allows(call.name, worker.run.started.roles):
        return "This user may not use this tool."
    if rules.max_calls is not None and times_run(worker.run, call) >= rules.max_calls:
        return f"This tool may be used at most {rules.max_calls} time(s) for one request."
    return None
