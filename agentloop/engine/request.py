"""The effects of `generating`: ask the model, and put its answer to the checks."""

import asyncio

from agentloop.core.effects import Sized
from agentloop.core.journal import Answered, Asked, Broke, Reason, Said
from agentloop.core.model import Fault, ModelFailure
from agentloop.core.requests import replied
from agentloop.core.stops import stop
from agentloop.core.text import clean
from agentloop.engine.attempts import attempt, count_input, next_request
from agentloop.engine.session import Session
from agentloop.observers.partials import Deltas
from agentloop.providers.fallback import mark_down
from agentloop.providers.retry import backoff
from agentloop.toolkit.context import HandOff, NeedsInfo, ToolError
from agentloop.toolkit.results import as_words
from agentloop.toolkit.shapes import Invalid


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
    if not isinstance(billed := await attempt(session, asked, request), ModelFailure):
        reply, tokens = billed
        session.record(replied(session.conversation, reply, tokens, session.config.routes[asked.route].cost(tokens)))


async def check_answer(session: Session, text: str) -> None:
    config, stored = session.config, None
    error: BaseException | None = None
    try:
        value, stored = config.output.parse(text)
    except Exception as fault:
        error = fault
    for check in config.methods["on_answer"]:
        error = error or (await session.call_hook(check, value)).objection(ToolError("It did not pass a check."))
    if error is None:
        session.record(Answered(stored or ""))
    elif isinstance(error, Invalid | ToolError | NeedsInfo):
        words = as_words(f"{error} {getattr(error, 'hint', '')}".strip(), config.policy.redactor, 5000)
        session.record(Said("repair", clean(f"Your answer was not accepted. {words}")))
    elif isinstance(error, HandOff):
        session.record(*stop(session.run, session.facts(), Reason.REQUESTED, str(error), draft=stored))
    else:
        session.log_error("output_check_failed", error)
        why = f"Checking the answer raised {type(error).__name__}. See the log."
        session.record(*stop(session.run, session.facts(), Reason.INVALID_OUTPUT, why))
