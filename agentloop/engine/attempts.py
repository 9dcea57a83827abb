"""One attempt at a model, which is charged however it ends, and one count of its input."""

from dataclasses import replace

from agentloop.core.budget import LEAST_OUTPUT
from agentloop.core.journal import Asked, Broke, ReasoningDropped
from agentloop.core.model import Fault, ModelFailure, Request
from agentloop.core.overflow import could_be_shorter
from agentloop.core.requests import request_for
from agentloop.core.sizing import size_of_text
from agentloop.core.text import clean
from agentloop.core.turns import Reply, Tokens
from agentloop.engine.deadline import Halted
from agentloop.engine.session import Session
from agentloop.observers.partials import Deltas

OUTPUT_A_SECOND = 100  # tokens, for a request that was abandoned


def next_request(session: Session, cap: int, *, wrap_up: bool) -> Request:
    config, transcript = session.config, session.conversation.transcript
    request = request_for(session.conversation, config.rules, config.prefix, cap, wrap_up=wrap_up)
    if transcript.prefix == config.rules.prefix:
        session.memos = {transcript.edition: session.memos.get(transcript.edition, {})}
        request.memo = session.memos[transcript.edition]
    return request


async def attempt(
    session: Session, asked: Asked, request: Request, counts: tuple[Fault, ...] = tuple(Fault)
) -> tuple[Reply, Tokens] | ModelFailure:
    """A reply and its bill, which the caller must record at once. The model is blamed for faults in `counts`."""
    route, began = session.config.routes[asked.route], session.seconds
    request.seconds = session.run.limits.seconds - began
    deltas = request.listener if isinstance(request.listener, Deltas) else None
    try:
        try:
            asking = session.trace.chat(route.model, request) if session.trace else route.model.complete(request)
            reply = await session.deadline.bounded(asking)
        finally:
            if deltas:
                deltas.flush()
    except ModelFailure as failure:
        # A reply that broke off unseen may have used its whole cap, and a retry must not spend that again.
        seen = (failure.tokens or Tokens(output=0 if deltas else asked.max_tokens)) if failure.began else None
        fault = failure.fault
        # A refusal that gives no known cause may be of the request's size, if this model has never taken as much.
        if fault is Fault.PERMANENT and not failure.explained and asked.input > route.largest_accepted:
            fault = Fault.OVERFLOW if could_be_shorter(session.conversation.transcript) else fault
        tokens = _estimate(asked, "".join(deltas.heard) if deltas else "", seen) if seen else Tokens()
        blamed = fault if fault in counts else None
        session.record(Broke(clean(str(failure))[:2000], tokens, route.cost(tokens), blamed, failure.retry_after))
        if failure.fault is Fault.STALE_REASONING:
            session.record(ReasoningDropped())
        return failure
    except Halted:
        output = min(int((session.seconds - began) * OUTPUT_A_SECOND), asked.max_tokens)
        tokens = _estimate(asked, "".join(deltas.heard) if deltas else "", Tokens(output=output))
        session.record(Broke("The request was interrupted.", tokens, route.cost(tokens)))
        raise
    if reply.tokens and reply.tokens.input:
        return reply, reply.tokens
    written = reply.raw or reply.text + "".join(call.name + call.arguments for call in reply.calls)
    return reply, _estimate(asked, written, reply.tokens or Tokens())


async def count_input(session: Session, route: int, *, wrap_up: bool = False) -> int | None:
    """By the vendor, who calls that an estimate too."""
    request = next_request(session, LEAST_OUTPUT, wrap_up=wrap_up)
    counted = await session.deadline.bounded(session.config.routes[route].model.count_tokens(request))
    return counted and counted + counted // 100 + 8


def _estimate(asked: Asked, written: str, reported: Tokens) -> Tokens:
    output = max(reported.output, min(size_of_text(written, frame=1).estimate, asked.max_tokens))
    return replace(reported, input=reported.input or asked.input, output=output, estimated=True)
