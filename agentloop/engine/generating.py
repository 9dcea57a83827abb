"""The `generating` state: ask the model, and judge its reply."""

from typing import Any

from agentloop.core.budget import LEAST_OUTPUT
from agentloop.core.compaction import has_files
from agentloop.core.events import TextDelta
from agentloop.core.journal import Answered, FilesDropped, Reason, Said
from agentloop.core.machine import Move
from agentloop.core.model import Choice, Fault, ModelFailure
from agentloop.core.rules import REPAIRS
from agentloop.core.text import clean
from agentloop.core.turns import Reply, Stop, Text
from agentloop.engine.asking import ask
from agentloop.engine.compacting import narrow_window
from agentloop.engine.endings import exceed, fail, hand_off
from agentloop.engine.reserving import Allowance, limit_needed, usual_cap
from agentloop.engine.sending import discard
from agentloop.engine.worker import Worker
from agentloop.toolkit.context import HandOff, NeedsInfo, ToolError
from agentloop.toolkit.results import as_words
from agentloop.toolkit.shapes import Invalid


async def generating(worker: Worker, out_of: Reason | None = None) -> None:
    worker.check_halt()
    if _model_spoke_last(worker):
        worker.record(Said("note", "Carry on with the user's request."))
    allowance, reply, failure = await ask(worker, out_of)
    if allowance.short_of and (allowance.wrap_up or not allowance.cap):
        summary = reply.tokens.output if reply and reply.tokens else 0
        needs = limit_needed(worker, allowance.short_of, allowance.input + summary, LEAST_OUTPUT)
        exceed(worker, allowance.short_of, needs=needs, detail="leaves no room for another step")
    elif failure:
        _give_up(worker, failure)
    elif reply and reply.stop is Stop.END:
        await _judge(worker, reply)
    elif reply:
        await _judge_unfinished(worker, reply, allowance)


def instruction_for(choice: Choice) -> str:
    """A tool choice in words, for a model that can't be held to it, or that ignored it."""
    names = ", ".join(choice.names)
    if choice.mode == "required":
        return f"Call {f'the tool {names}' if names else 'a tool'} before you answer."
    return f"For this request, use only these tools: {names}." if names else "For this request, call no tool."


def _model_spoke_last(worker: Worker) -> bool:
    """Current models refuse a history that ends with their own words, unless they had paused."""
    last = worker.conversation.turns[-1]
    return last.role == "assistant" if isinstance(last, Text) else isinstance(last, Reply) and last.stop is Stop.END


def _give_up(worker: Worker, failure: ModelFailure) -> None:
    conversation, message = worker.conversation, str(failure)
    # A file that the vendor can't take would fail every later request too.
    is_request_at_fault = failure.fault in (Fault.PERMANENT, Fault.BLOCKED, Fault.OVERFLOW)
    if is_request_at_fault and any(map(has_files, conversation.turns[conversation.accepted :])):
        worker.record(FilesDropped())
        message += " The request's new files will not be sent again."
    fail(worker, Reason.REFUSAL if failure.fault is Fault.BLOCKED else Reason.MODEL_ERROR, message)


async def _judge(worker: Worker, reply: Reply) -> None:
    if reply.calls:
        _release(worker, reply.text)
        worker.move(Move.REQUEST_TOOLS)
    elif worker.run.choice.mode == "required":
        _repair(worker, instruction_for(worker.run.choice))
    elif not reply.text.strip():
        _repair(worker, "Your reply was empty. Answer the user, or call a tool.")
    else:
        await _judge_answer(worker, reply.text)


async def _judge_unfinished(worker: Worker, reply: Reply, allowance: Allowance) -> None:
    if reply.stop is Stop.PAUSE and not reply.calls:
        return worker.move(Move.REGENERATE)
    if reply.stop is Stop.MALFORMED:
        return _repair(worker, f"Your reply did not fit its schema, and nothing was run. {reply.detail[:1000]}")
    discard(worker)
    if reply.stop is Stop.LENGTH and allowance.short_of and worker.run.limits.wrap_up:
        worker.move(Move.REGENERATE)
        await generating(worker, allowance.short_of)
    elif reply.stop is Stop.LENGTH and allowance.short_of:
        needs = limit_needed(worker, allowance.short_of, allowance.input, allowance.cap + LEAST_OUTPUT)
        exceed(worker, allowance.short_of, needs=needs, detail="cut the reply short")
    elif reply.stop is Stop.LENGTH and worker.run.cuts == 1 and usual_cap(worker) > allowance.cap:
        worker.move(Move.REGENERATE)
    elif reply.stop is Stop.LENGTH:
        fail(worker, Reason.TRUNCATED, f"The reply did not fit in {allowance.cap:,} output tokens.")
    elif reply.stop is Stop.CONTEXT and worker.run.cuts == 1:
        narrow_window(worker)
        worker.move(Move.REGENERATE)
    elif reply.stop is Stop.CONTEXT:
        fail(worker, Reason.TRUNCATED, "The reply did not fit in the model's context window.")
    elif reply.stop is Stop.REFUSAL:
        fail(worker, Reason.REFUSAL, f"The model refused: {reply.detail}")
    else:
        fail(worker, Reason.MODEL_ERROR, f"The reply ended for a reason that is not known to be safe: {reply.detail}")
    return None


async def _judge_answer(worker: Worker, text: str) -> None:
    value: Any
    stored = None
    try:
        value, stored = worker.setup.output.parse(text)
    except Exception as error:
        return _reject(worker, error, stored)
    for check in worker.setup.hooks["on_answer"]:
        if objection := (await worker.call(check, value)).objection(ToolError("It did not pass a check.")):
            return _reject(worker, objection, stored)
    _release(worker, text)
    worker.record(Answered(stored))
    return worker.move(Move.ANSWER)


def _release(worker: Worker, text: str) -> None:
    if worker.sink and worker.setup.checks_answers and text:
        worker.sink(TextDelta(text))


def _reject(worker: Worker, error: BaseException, draft: str | None) -> None:
    if isinstance(error, Invalid | ToolError | NeedsInfo):
        fault = as_words(f"{error} {getattr(error, 'hint', '')}".strip(), worker.setup.policy.redactor, 5000)
        return _repair(worker, f"Your answer was not accepted. {fault}")
    discard(worker)
    if isinstance(error, HandOff):
        return hand_off(worker, Reason.REQUESTED, str(error), draft=draft)
    worker.log_error("output_check_failed", error)
    return fail(worker, Reason.INVALID_OUTPUT, f"Checking the answer raised {type(error).__name__}. See the log.")


def _repair(worker: Worker, fault: str) -> None:
    discard(worker)
    worker.record(Said("repair", clean(fault)))
    if worker.run.faults > REPAIRS:
        fail(worker, Reason.INVALID_OUTPUT, f"The model's reply was still faulty after {REPAIRS} repairs. {fault}")
    else:
        worker.move(Move.REGENERATE)
