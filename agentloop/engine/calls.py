"""The checks that a call must pass (syntax, schema, then policy, hooks and its own), and the running of reads."""

import asyncio
import math

from pydantic_core import to_json

from agentloop.core.approvers import Need
from agentloop.core.effects import Checked, Described, ValidatedCall
from agentloop.core.errors import suggest
from agentloop.core.journal import Decoded, Pinned, Source, Tainted
from agentloop.core.outcomes import Call
from agentloop.core.results import finish, refuse
from agentloop.core.run import CallRecord
from agentloop.core.text import clean, json_or_text
from agentloop.engine.deadline import Halted
from agentloop.engine.reservations import excess, lend, repay
from agentloop.engine.results import clean_failure, success
from agentloop.engine.session import Session
from agentloop.toolkit.arguments import pin_stored, read_write
from agentloop.toolkit.context import ToolError
from agentloop.toolkit.jobs import Ended, Job
from agentloop.toolkit.results import Unshowable
from agentloop.toolkit.shapes import Invalid

UNCHECKED = "The call could not be checked, so it was not run."
UNDECIDED = "It could not be decided whether this call needs approval, so it was not run."


async def validate(session: Session, call: CallRecord) -> ValidatedCall | None:
    """None if the call has been given its fault as a result."""
    rules = session.config.rules
    try:
        validated, pins = _parse(session, call)
    except Invalid as fault:
        session.record(*refuse(call, rules, "arguments", str(fault), "Nothing was run. Correct the call."))
    except Exception as error:
        session.log_error("validator_failed", error, call=call.id, tool=call.name)
        session.record(*refuse(call, rules, "check", "The arguments could not be checked, so nothing was run."))
    else:
        session.record(*pins)
        return validated
    return None


async def objection_to(session: Session, validated: ValidatedCall, shown: Call | None = None) -> BaseException | None:
    """Of the policy, the hooks or the tool's own check."""
    config, call = session.config, validated.call
    if words := config.policy.objection(session.run, call):
        return ToolError(words, hint="Do not try it again.")
    for hook in config.methods["on_call"]:
        if error := (await session.call_hook(hook, shown or Call.of(call))).objection(_refusal()):
            return error
    return (await session.consult(validated, "check")).objection(_refusal()) if config.tools[call.name].check else None


async def check_write(session: Session, write: ValidatedCall) -> Checked | None:
    if error := await objection_to(session, write):
        _end(session, write.call, error, "check", UNCHECKED)
        return None
    approvers = await _approvers(session, write)
    if isinstance(approvers, BaseException):
        _end(session, write.call, approvers, "check", UNDECIDED)
        return None
    _taint(session, write.call, session.config.tools[write.call.name].untrusted)
    return Checked((write._replace(approvers=approvers, excess=await excess(session, write)),))


async def describe(session: Session, write: ValidatedCall, later: list[CallRecord]) -> Described:
    described = [await with_summary(session, write)]
    # What goes wrong here may depend on an earlier write, so it ends the look ahead and is met again in its turn.
    for call in later:
        try:
            write, pins = _parse(session, call)
        except Exception:
            break
        if isinstance(approvers := await _approvers(session, write), BaseException):
            break
        if approvers or call.approvals:  # any other is pinned only in its turn
            if await objection_to(session, write):
                break
            session.record(*pins)
            write = write._replace(approvers=approvers, excess=await excess(session, write, described))
            described.append(await with_summary(session, write))
    return Described(tuple(described))


async def check_reads(session: Session, calls: list[CallRecord]) -> Checked:
    passed = []
    for call in calls:
        if read := await validate(session, call):
            if error := await objection_to(session, read):
                _end(session, call, error, "check", UNCHECKED)
            else:
                passed.append(read)
        if call.wants_person:
            break
    return Checked(tuple(passed))


async def run_reads(session: Session, reads: tuple[ValidatedCall, ...]) -> None:
    """They run together, and each ends in its own result."""
    tools, rules, loop = session.config.tools, session.config.rules, session.lease.loop
    borrowers = [read.call for read in reads if tools[read.call.name].agent]
    loans = await lend(session, borrowers) if borrowers else {}
    changed = asyncio.Event()
    passed: set[float] = set()  # by the timers' own word, as some loops ring them early

    def start(read: ValidatedCall) -> Job:
        if loan := loans.get(read.call):  # the sub-agent enters the deps for each call of its own
            job = Job(tools[read.call.name].function, session.context(read.call.id), **read.values, loan=loan)
        else:
            job = session.start(read, "function")
        job.on_end = changed.set
        return job

    def ring(timeout: float) -> None:
        passed.add(timeout)
        changed.set()

    def collect() -> None:
        for call, job in list(running.items()):
            if job.ended.done():
                borrower = loans[call].borrower if call in loans else None
                _taint(
                    session, call, tools[call.name].untrusted or bool(borrower and borrower.conversation.has_untrusted)
                )
                _finish_read(session, call, running.pop(call).ended.result())
            elif (timeout := tools[call.name].timeout) in passed:
                running.pop(call).cancel()
                session.record(*refuse(call, rules, "tool", f"The tool gave no answer within {timeout:g} s."))

    session.progress.is_open = True
    running = {read.call: session.traced(read.call, lambda: start(read)) for read in reads}  # noqa: B023
    timeouts = {tools[call.name].timeout or math.inf for call in running} - {math.inf}
    timers = [loop.call_later(timeout, ring, timeout) for timeout in timeouts]
    try:
        collect()
        while running:
            await session.deadline.bounded(changed.wait())
            changed.clear()
            collect()
    except Halted:
        collect()
        # After a mere interruption they stay pending, and run again on resume.
        for call in () if session.deadline.signal else running:
            session.record(*refuse(call, rules, "tool", "The tool had not finished when the time ran out."))
        raise
    finally:
        for timer in timers:
            timer.cancel()
        for job in running.values():
            job.cancel()
        repay(session, loans)
    await session.show_to_hooks([read.call for read in reads])


def _parse(session: Session, call: CallRecord) -> tuple[ValidatedCall, list[Pinned]]:
    """Raises `Invalid`, or whatever the user's validators do."""
    tools, choice = session.config.tools, session.run.offered
    if choice.mode == "none" or (choice.names and call.name not in choice.names):
        raise Invalid(f"This tool may not be called now. {choice.in_words}")
    if (tool := tools.get(call.name)) is None:
        raise Invalid(f"There is no tool named {call.name[:100]!r}. {suggest(call.name[:100], tools)}")
    shape = tool.signature.shape
    written = shape.read(call.arguments)
    if written != (sent := json_or_text(call.arguments)) and not call.identity and not shape.takes(sent):
        # Hooks and staff must see what the tool will get.
        session.record(Decoded(call.id, call.name, to_json(written).decode()))
    if not session.config.rules.is_write(call):
        return ValidatedCall(call, shape.convert(written)), []
    write, pin = read_write(tool, call, written)
    earlier = (each for each in session.conversation.writes if not each.identity and each.name == call.name)
    return write, [pin, *(pin_stored(tool, each) for each in earlier)] if pin else []


async def _approvers(session: Session, write: ValidatedCall) -> tuple[Need, ...] | BaseException:
    """They fail closed: from a function, only False means nobody."""
    tool, rules = session.config.tools[write.call.name], session.config.policy.rules_for(write.call.name)
    declared, error = (
        await session.consult(write, "approval") if callable(tool.approval) else (tool.approval or False, None)
    )
    named = [*([] if declared is False else [declared]), *filter(None, (each.approver(write.values) for each in rules))]
    return error or tuple(map(Need.of, named))


async def with_summary(session: Session, write: ValidatedCall) -> ValidatedCall:
    call, words = write.call, None
    if session.config.tools[call.name].describe:
        words, error = await session.consult(write, "describe")
        if error:
            session.log_error("describe_failed", error, call=call.id, tool=call.name)
    return write._replace(summary=clean(str(words)) if words else f"{call.name} {write.in_full}")


def _finish_read(session: Session, call: CallRecord, ended: Ended) -> None:
    try:
        finished = success(session.config, call, ended.get(), "tool")
    except BaseException as error:
        is_unshowable = isinstance(error, Unshowable) and not ended.error
        _end(session, call, error, "tool", str(error) if is_unshowable else "The tool failed with an internal error.")
    else:
        session.record(finished)


def _end(session: Session, call: CallRecord, error: BaseException, source: Source, otherwise: str) -> None:
    """End a call that had no effect with its error, or with `otherwise` if that is not meant for the model."""
    finished = clean_failure(session, call, error, source)
    session.record(*(finish(call, finished) if finished else refuse(call, session.config.rules, source, otherwise)))


def _taint(session: Session, call: CallRecord, is_untrusted: bool) -> None:
    """Ahead of its result, so that no commit has the one without the other."""
    if is_untrusted and not session.conversation.has_untrusted:
        session.record(Tainted(call.id))


def _refusal() -> ToolError:
    return ToolError("This call is not allowed.")
