"""Which model is asked, the asking, and the checks on its answer."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from agentloop.core.effects import Sized
from agentloop.core.journal import Answered, Asked, Broke, Decoded, Narrowed, Reason, Said, Transferred
from agentloop.core.model import ANY_CHOICE, Fault, ModelFailure
from agentloop.core.overflow import SMALLEST_WINDOW, least_input, was_cut
from agentloop.core.requests import replied
from agentloop.core.run import CallRecord
from agentloop.core.stops import stop
from agentloop.core.text import clean
from agentloop.core.turns import CALL_FOUND_TOOL
from agentloop.engine.attempts import attempt, count_input, next_request
from agentloop.engine.session import Session
from agentloop.observers.partials import Deltas
from agentloop.providers.fallback import mark_down
from agentloop.providers.retry import backoff
from agentloop.toolkit.context import HandOff, NeedsInfo, ToolError
from agentloop.toolkit.names import find_tool, written_call
from agentloop.toolkit.results import as_words
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.tools import Tool


async def transfer(session: Session, agent: str) -> None:
    run = session.run
    session.config = config = session.first.of(agent)
    choice = config.choice(None) if run.transfer else run.choice
    # Going there and back must not lift the limit that the caller put on the tools.
    if run.transfer and run.calls[0].agent == config.agent and run.started.choice.mode == "auto":
        choice = run.started.choice
    notice = [] if run.transfer else [Said("note", f"You are now {config.agent}, and have this conversation.")]
    session.record(
        Transferred(config.agent, run.limits.within(config.caps), choice), *notice, *config.instruction(choice)
    )


async def add_context(session: Session, agent: str) -> None:
    ended = [await session.call_hook(each) for each in session.config.of(agent).contexts]
    if error := next((each.error for each in ended if each.error), None):
        session.log_error("context_failed", error)
        why = f"The agent's context= raised {type(error).__name__}. See the log."
        session.record(*stop(session.run, session.facts(), Reason.REQUESTED, why))
    else:
        session.record(Said("context", clean("\n".join(str(each.value) for each in ended if each.value))))


async def pause(session: Session, route: int, failure: Broke, attempts: int) -> Sized:
    seconds = max(backoff(attempts), failure.retry_after or 0) if failure.fault is Fault.TRANSIENT else 0
    await session.deadline.bounded(asyncio.sleep(seconds))
    return Sized(route)


async def give_up(session: Session, route: int, failure: Broke) -> Sized:
    # Any other fault may lie in this one request.
    if len(session.config.routes) > 1 and failure.fault in (Fault.TRANSIENT, Fault.UNAVAILABLE):
        mark_down(session.config.routes[route], failure.retry_after)
    return Sized(None)


async def count(session: Session, route: int, wrap_up: bool) -> Sized:
    tokens = await count_input(session, route, wrap_up=wrap_up)
    return Sized(route, True, len(session.conversation.transcript.turns), tokens)


async def send(session: Session, asked: Asked) -> None:
    request = next_request(session, asked.max_tokens, wrap_up=asked.wrap_up)
    request.listener = Deltas(session.live, session.config.output) if session.live else None
    session.is_asking = True
    try:
        billed = await attempt(session, asked, request)
    finally:
        session.is_asking = False
    if isinstance(billed, ModelFailure):
        return
    (reply, tokens), conversation, route = billed, session.conversation, session.config.routes[asked.route]
    transcript, cost, least = conversation.transcript, route.cost(tokens, reply), 0
    # The vendors refuse what does not fit. Counts can be compared only between requests of one kind.
    if not (route.model.vendor or tokens.estimated) and (request.choice, request.expects) == (ANY_CHOICE, "anything"):
        least = least_input(transcript, request, route.model.origin)
        if was_cut(transcript, tokens.input, least):
            why = f"The server read only {tokens.input:,} of at least {least:,} input tokens, so its window is full."
            fits = max(tokens.input, transcript.anchor.tokens if transcript.anchor else 0, SMALLEST_WINDOW)
            session.record(Broke(why, tokens, cost, Fault.OVERFLOW), Narrowed(asked.route, fits))
            return
        least = (
            tokens.input if transcript.anchor and tokens.input == transcript.anchor.tokens else max(least, tokens.input)
        )
    route.accepted(min(asked.input, tokens.input))
    session.record(replied(conversation, reply, tokens, cost, least))
    tools = session.config.tools
    for call in conversation.run.batch:
        if (meant := _meant(call, tools)) != (call.name, call.arguments):
            session.record(Decoded(call.id, *meant))


def _meant(call: CallRecord, tools: Mapping[str, Tool[..., Any]]) -> tuple[str, str]:
    """The tool that a call can only be for, and its arguments."""
    tool, arguments = find_tool(call.name, tools), call.arguments
    if tool and tool.name == CALL_FOUND_TOOL:
        with suppress(Invalid):
            inner = tool.signature.shape.parse(arguments)
            name, arguments = inner["name"], to_json(inner["arguments"]).decode()
            return (found.name if (found := find_tool(name, tools)) else name), arguments
    return (tool.name if tool else call.name), arguments


async def check_answer(session: Session, text: str) -> None:
    config, stored = session.config, None
    error: BaseException | None = None
    try:
        value, stored = config.output.parse(text)
    except Exception as fault:
        error = fault
    # A typed answer that fits its schema is an answer, however much it looks like a call.
    if (error or config.output.schema is None) and (name := written_call(text, config.tools)):
        error = Invalid(f"It holds a call of {name} written as text, which ran nothing. Make a real tool call.")
    for check in config.methods["on_answer"]:
        error = error or (await session.call_hook(check, value)).objection(ToolError("It did not pass a check."))
    if error is None:
        session.record(Answered(stored or "", notify=config.on_done is not None))
    elif isinstance(error, Invalid | ToolError | NeedsInfo):
        words = as_words(f"{error} {getattr(error, 'hint', '')}".strip(), config.policy.redactor, 5000)
        session.record(Said("repair", clean(f"Your answer was not accepted. {words}")))
    elif isinstance(error, HandOff):
        say = config.policy.words("", error.say)
        session.record(*stop(session.run, session.facts(), Reason.REQUESTED, str(error), draft=stored, say=say))
    else:
        session.log_error("output_check_failed", error)
        why = f"Checking the answer raised {type(error).__name__}. See the log."
        session.record(*stop(session.run, session.facts(), Reason.INVALID_OUTPUT, why))
