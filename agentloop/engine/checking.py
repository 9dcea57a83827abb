"""The checks that a call must pass: syntax, schema, then policy, hooks and the tool's own check."""

from typing import Any

from agentloop.core.errors import suggest
from agentloop.core.journal import Pinned, Source
from agentloop.core.outcomes import Call
from agentloop.core.rules import times_run
from agentloop.core.run import CallRecord
from agentloop.core.text import json_or_text
from agentloop.engine import deps
from agentloop.engine.generating import instruction_for
from agentloop.engine.jobs import Ended, Job
from agentloop.engine.results import clean_failure, finish, is_write, refuse
from agentloop.engine.worker import Planned, Worker
from agentloop.toolkit.arguments import pinned, restored
from agentloop.toolkit.context import ToolError
from agentloop.toolkit.identity import identify
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.tools import Tool


def tool_of(worker: Worker, call: CallRecord) -> Tool[..., Any]:
    tools = worker.setup.tools
    if (tool := tools.get(call.name)) is None:
        raise Invalid(f"There is no tool named {call.name[:100]!r}. {suggest(call.name[:100], tools)}")
    return tool


def parse(worker: Worker, call: CallRecord) -> Planned:
    """Raises `Invalid`, or whatever the user's validators do."""
    tool, sent = tool_of(worker, call), call.arguments.strip() or "{}"
    signature, shape = tool.signature, tool.signature.shape
    if not is_write(worker, call):
        return Planned(call, tool, shape.parse(sent))
    # What was approved or started is what runs.
    is_shown = call.intents or (call.approvals and tool.fingerprint in call.approvals[-1].versions)
    stored = call.in_full if is_shown else call.pinned
    written = shape.read(sent)
    values = restored(signature, stored, sent) if stored else shape.convert(written)
    if not call.identity:
        identity = identify(tool.name, signature, written, values)
        worker.record(Pinned(call.id, identity, pinned(signature, values, written, defaults=False)))
    return Planned(
        call, tool, values, stored if is_shown and stored else pinned(signature, values, written, defaults=True)
    )


def pin_earlier(worker: Worker, tool: Tool[..., Any]) -> None:
    """The writes of format 1 were stored with no identity."""
    for call in worker.conversation.writes:
        if not call.identity and call.name == tool.name:
            try:
                parse(worker, call)
            except Exception:  # today's tool does not take its arguments
                worker.record(Pinned(call.id, identify(tool.name, tool.signature, json_or_text(call.arguments)), ""))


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


async def objection_to(worker: Worker, planned: Planned, shown: Call | None = None) -> BaseException | None:
    """Of the policy, the hooks or the tool's own check."""
    refusal = ToolError("This call is not allowed.")
    if words := _policy_objection(worker, planned.call):
        return ToolError(words, hint="Do not try it again.")
    for hook in worker.setup.hooks["on_call"]:
        if error := (await worker.call(hook, shown or Call.of(planned.call))).objection(refusal):
            return error
    return (await consult(worker, planned, "check")).objection(refusal) if planned.tool.check else None


async def passes(worker: Worker, planned: Planned) -> bool:
    """If not, the call has been given the objection as its result."""
    if error := await objection_to(worker, planned):
        stop_with(worker, planned, error, "check", "The call could not be checked, so it was not run.")
    return not error


def start_callback(worker: Worker, planned: Planned, role: str, key: str = "") -> Job:
    callback = planned.tool.callbacks[role]
    return deps.start(
        callback.function, worker.context(key), lambda ctx: ((), callback.keywords(ctx, planned.arguments))
    )


async def consult(worker: Worker, planned: Planned, role: str, key: str = "") -> Ended:
    """Call one of the tool's callbacks."""
    return await worker.wait_for(start_callback(worker, planned, role, key))


def stop_with(worker: Worker, planned: Planned, error: BaseException, source: Source, otherwise: str) -> None:
    """End a call that had no effect with its error, or with `otherwise` if that is not meant for the model."""
    if finished := clean_failure(worker, planned, error, source):
        finish(worker, finished)
    else:
        refuse(worker, planned.call, source, otherwise)


def _policy_objection(worker: Worker, call: CallRecord) -> str | None:
    if (rules := worker.setup.policy.tools.get(call.name)) is None:
        return None
    if not worker.setup.policy.allows(call.name, worker.run.started.roles):
        return "This user may not use this tool."
    if rules.max_calls is not None and times_run(worker.run, call) >= rules.max_calls:
        return f"This tool may be used at most {rules.max_calls} time(s) for one request."
    return None
