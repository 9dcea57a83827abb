"""From what a tool returned or raised to its call's result."""

from dataclasses import replace
from typing import Any

from agentloop.core.errors import InvalidInput
from agentloop.core.journal import Finished, Source, Status
from agentloop.core.results import STILL_OPEN, edit_notice, with_edit
from agentloop.core.rules import LAST_MOMENT
from agentloop.core.run import CallRecord
from agentloop.core.text import digest, envelope
from agentloop.engine.config import Config
from agentloop.engine.session import Session
from agentloop.toolkit.completions import read_completion
from agentloop.toolkit.context import HandOff, Later, NeedsInfo, ToolError
from agentloop.toolkit.deps import ExitFailed
from agentloop.toolkit.dumps import BrokeOff, Uncommitted, dump
from agentloop.toolkit.jobs import CutShort, Ended, NotStarted
from agentloop.toolkit.results import Unshowable, as_data
from agentloop.toolkit.signatures import ANYTHING


def success(config: Config, call: CallRecord, value: Any, source: Source, hint: str = "") -> Finished:
    """Raises if the value can't be dumped."""
    policy, tool = config.policy, config.tools.get(call.name)
    if isinstance(value, Later):
        expires = min(config.clock.time() + value.expires.total_seconds(), LAST_MOMENT)
        ask_owner = bool(value.ask_owner) and not call.intents  # no customer may say what became of a write
        words = with_edit(STILL_OPEN, call, config.rules)
        return Finished(call.id, Status.WAITING, words, source, expires=expires, ask_owner=ask_owner)
    declared = tool.signature.returns if tool else ANYTHING
    data, files = as_data(value, declared, policy.redactor, policy.result_limit(call.name))
    try:
        attached = tuple(replace(file, name=policy.redactor(file.name)) for file in config.attach(files))
    except InvalidInput as fault:
        attached, hint = (), f"{hint} Its files could not be attached. {fault}"
    result = envelope(Status.OK, data=data, hint=config.policy.words(call.name, hint + edit_notice(call)))
    return Finished(call.id, Status.OK, result, source, files=attached, transfer=tool.transfer if tool else "")


def clean_failure(session: Session, call: CallRecord, error: BaseException, source: Source) -> Finished | None:
    """The result of an error that means "nothing took effect"; None for any other, which is logged."""
    config, status, message, hint, handoff, data = session.config, Status.ERROR, "", "", None, None
    if isinstance(error, ToolError):
        message, hint = str(error) or "The call failed.", error.hint
        try:
            data, _ = as_data(error.data, ANYTHING, config.policy.redactor, config.policy.result_limit(call.name))
        except Unshowable as fault:
            session.log_error("result_unreadable", fault, call=call.id, tool=call.name)
            hint = f"{hint} {fault}"
    elif isinstance(error, NeedsInfo):
        status, hint = Status.NEEDS_INFO, str(error)
    elif isinstance(error, HandOff):
        handoff = config.policy.words(call.name, str(error)) or "A tool asked for a person."
        message = f"Not done: this was handed to a person. {handoff}"
    else:
        session.log_error("tool_failed", error, call=call.id, tool=call.name)
        if isinstance(error, Unshowable):
            return None
        if isinstance(error, NotStarted):
            message = "The server could not start this call, so it had no effect."
        elif isinstance(error, CutShort | ExitFailed | BrokeOff) or not (
            message := config.tools[call.name].clean_words(error) or ""
        ):
            return None
    hint = config.policy.words(call.name, f"{hint}{edit_notice(call)}")
    result = envelope(status, data=data, error=config.policy.words(call.name, message), hint=hint)
    say = config.policy.words(call.name, error.say) if isinstance(error, HandOff) else ""
    return Finished(call.id, status, result, source, handoff=handoff, say=say)


def completed(config: Config, call: CallRecord, result: Any, error: str | None) -> Finished:
    """From what `complete` was given. `config` is of the agent that made the call."""
    tool = config.tools.get(call.name)
    promised, is_untyped = tool and tool.signature.promises, not tool or tool.signature.returns is ANYTHING
    # A tool that declares nothing may have been about to return `Later` when its worker died.
    if not (call.wait or promised or (is_untyped and call.intents and call.source != "tool")):
        raise InvalidInput(f"{call.name} ({call.id}) does not return Later, so it can't be completed.")
    if error is not None:
        words = with_edit(
            envelope(
                Status.ERROR, error=config.policy.words(call.name, config.redacted(error) if call.asks_owner else error)
            ),
            call,
            config.rules,
        )
        return Finished(call.id, Status.ERROR, words, "complete", completion=(digest(words),))
    try:
        hide = [config.policy.redactor, *(config.input_redactors if call.asks_owner else ())]
        dumped, digests = read_completion(result, promised or ANYTHING, hide)
        return replace(success(config, call, dumped, "complete"), completion=digests)
    except Unshowable as fault:
        raise InvalidInput(f"This result was not stored. {fault}") from None


def settled(config: Config, call: CallRecord, result: Any) -> Finished:
    """From what `settle` was given: as it is, whatever type the tool declares, and whole."""
    whole, limit = dump(result, ANYTHING), config.policy.result_limit(call.name)
    if len(whole.text) > limit:
        raise ValueError(f"It has over {limit:,} characters.")
    return success(config, call, whole, "settle")


def result_of_write(session: Session, call: CallRecord, ended: Ended, source: Source) -> Finished | None:
    """None if the write gave no clean answer. If it returned and its deps let it stand, it took effect."""
    if ended.error:
        return clean_failure(session, call, ended.error, source)
    try:
        return success(session.config, call, ended.value, source)
    except Exception as error:
        session.log_error("result_unreadable", error, call=call.id, tool=call.name)
        if isinstance(error, Uncommitted) or isinstance(error.__cause__, BrokeOff):
            return None
        why = error if isinstance(error, Unshowable) else ""
        return success(session.config, call, None, source, f"It took effect, but its result could not be read. {why}")
