"""One attempt: journalled before it is sent, and charged however it ends."""

from collections.abc import Iterator
from dataclasses import replace

from agentloop.core.budget import LEAST_OUTPUT, UNLIMITED, cost_of
from agentloop.core.events import Discard
from agentloop.core.journal import Asked, Broke, ReasoningDropped, Repaid
from agentloop.core.model import Fault, ModelFailure, Request
from agentloop.core.sizing import size_of_text
from agentloop.core.text import clean
from agentloop.core.turns import Reply, Tokens
from agentloop.engine import telemetry
from agentloop.engine.listening import Relay
from agentloop.engine.reserving import Allowance
from agentloop.engine.worker import Halted, Worker

OUTPUT_A_SECOND = 100  # tokens, for a request that was abandoned


async def send(
    worker: Worker, allowance: Allowance, request: Request, relay: Relay | None = None
) -> tuple[Reply, Tokens]:
    """The reply, and what it was billed, which the caller must record at once."""
    model, conversation = worker.route.model, worker.conversation
    if_lost = cost(worker, Tokens(allowance.input, min(allowance.cap, LEAST_OUTPUT)))
    worker.record(
        Asked(model.name, worker.setup.prefix_digest, allowance.input, allowance.cap, allowance.wrap_up, if_lost)
    )
    await worker.commit()
    request.listener = relay
    if request.turns is conversation.turns:  # only now is it known whether the prefix has changed
        request.stale, request.memo = conversation.stale, conversation.memo
    sent, began = False, worker.seconds
    try:
        worker.check_halt()
        sent = True
        try:
            reply = await worker.bounded(telemetry.complete(worker, request))
        finally:
            if relay:
                relay.flush()
    except (ModelFailure, Halted) as error:
        heard = "".join(relay.heard) if relay else ""
        if isinstance(error, ModelFailure):
            # A reply that broke off unseen may have used its whole cap, and a retry must not spend that again.
            seen = error.tokens or Tokens(output=0 if relay else allowance.cap)
            _charge(worker, str(error), _estimate(allowance, heard, seen) if error.began else Tokens())
            if error.fault is Fault.STALE_REASONING:
                worker.record(ReasoningDropped())
        else:
            seen = Tokens(output=min(int((worker.seconds - began) * OUTPUT_A_SECOND), allowance.cap))
            _charge(worker, "The request was interrupted.", _estimate(allowance, heard, seen) if sent else Tokens())
        if heard:
            discard(worker)
        raise
    if reply.tokens and reply.tokens.input:
        return reply, reply.tokens
    written = reply.raw or reply.text + "".join(call.name + call.arguments for call in reply.calls)
    return reply, _estimate(allowance, written, reply.tokens)


def in_flight(worker: Worker) -> Iterator[tuple[str | None, Tokens, float | None]]:
    """What is reserved for the open request (None) and for each sub-agent at work (its call)."""
    if asked := worker.run.asking:
        tokens = Tokens(asked.input, min(asked.max_tokens, LEAST_OUTPUT), estimated=True)
        yield None, tokens, _dearest(worker, tokens) if asked.cost is None else asked.cost
    for lent in worker.run.loans.values():
        tokens = Tokens(0 if lent.tokens == UNLIMITED else int(lent.tokens), estimated=True)
        yield lent.call, tokens, _dearest(worker, tokens) if lent.cost == UNLIMITED else lent.cost


def charge_lost_request(worker: Worker) -> None:
    """A worker died waiting for a reply or a sub-agent, and a vendor has probably billed for it."""
    for call, tokens, dollars in list(in_flight(worker)):
        worker.record(Repaid(call, tokens, dollars) if call else Broke("The worker died.", tokens, dollars))


def discard(worker: Worker) -> None:
    if worker.sink:
        worker.sink(Discard())


def cost(worker: Worker, tokens: Tokens) -> float | None:
    pricing = worker.route.pricing
    return cost_of(tokens, pricing(tokens.input)) if pricing else None


def _dearest(worker: Worker, tokens: Tokens) -> float | None:
    """Where the journal has no price."""
    prices = [route.pricing(tokens.input) for route in worker.setup.routes if route.pricing]
    return max((cost_of(tokens, price) for price in prices), default=None)


def _estimate(allowance: Allowance, written: str, reported: Tokens | None = None) -> Tokens:
    reported = reported or Tokens()
    output = max(reported.output, min(size_of_text(written, frame=1).estimate, allowance.cap))
    return replace(reported, input=reported.input or allowance.input, output=output, estimated=True)


def _charge(worker: Worker, error: str, tokens: Tokens) -> None:
    worker.record(Broke(clean(error)[:2000], tokens, cost(worker, tokens)))
