"""One step's request: reserved before each attempt, and settled after it however it ends."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from agentloop.core.budget import cost_of
from agentloop.core.events import Discard
from agentloop.core.journal import Asked, Broke, Reason, ReasoningDropped, Replied
from agentloop.core.model import Fault, ModelFailure
from agentloop.core.sizing import size_of_text
from agentloop.core.text import clean
from agentloop.core.turns import Reply, Tokens
from agentloop.engine.listening import Relay
from agentloop.engine.reserving import Allowance, request_for, reserve
from agentloop.engine.worker import Halted, Worker
from agentloop.providers.retry import retry


class Asking(NamedTuple):
    allowance: Allowance
    reply: Reply | None = None  # None if there was no room for a request, or it failed
    failure: ModelFailure | None = None


async def ask(worker: Worker, out_of: Reason | None) -> Asking:
    allowance = Allowance(0, 0, None)

    async def attempt() -> Asking:
        nonlocal allowance
        allowance = await reserve(worker, out_of)
        return Asking(allowance, await _send(worker, allowance) if allowance.cap else None)

    async def sleep(seconds: float) -> None:
        await worker.bounded(asyncio.sleep(seconds))

    try:
        try:
            return await attempt()
        except ModelFailure as failure:
            return await retry(attempt, failure, seconds_left=lambda: worker.seconds_left, sleep=sleep)
    except ModelFailure as failure:
        return Asking(allowance, failure=failure)


def charge_lost_request(worker: Worker) -> None:
    """A worker died waiting for a reply, which the vendor has probably billed."""
    if asked := worker.run.asking:
        _charge(worker, "The worker died.", Tokens(asked.input, estimated=True))


async def _send(worker: Worker, allowance: Allowance) -> Reply:
    setup = worker.setup
    worker.record(Asked(setup.model.name, setup.prefix_digest, allowance.input, allowance.cap, allowance.wrap_up))
    await worker.commit()
    request = request_for(worker, allowance.cap, wrap_up=allowance.wrap_up)
    relay = request.listener = Relay(worker.sink, setup.output) if worker.sink else None
    sent = False
    try:
        worker.check_halt()
        sent = True
        try:
            reply = await worker.bounded(setup.model.complete(request))
        finally:
            if relay:
                relay.flush()
    except (ModelFailure, Halted) as error:
        heard = "".join(relay.heard) if relay else ""
        if isinstance(error, ModelFailure):
            billed = _estimate(allowance, heard, error.tokens) if error.began else Tokens()
            _charge(worker, str(error), billed)
            if error.fault is Fault.STALE_REASONING:
                worker.record(ReasoningDropped())
        else:
            _charge(worker, "The request was interrupted.", _estimate(allowance, heard) if sent else Tokens())
        if heard:
            discard(worker)
        raise
    tokens = reply.tokens
    if tokens is None or not tokens.input:
        written = reply.raw or reply.text + "".join(call.name + call.arguments for call in reply.calls)
        tokens = _estimate(allowance, written, tokens)
    worker.record(Replied(reply, tokens, _cost(worker, tokens)))
    return reply


def discard(worker: Worker) -> None:
    if worker.sink:
        worker.sink(Discard())


def _estimate(allowance: Allowance, written: str, reported: Tokens | None = None) -> Tokens:
    reported = reported or Tokens()
    output = max(reported.output, min(size_of_text(written, frame=1).estimate, allowance.cap))
    return replace(reported, input=reported.input or allowance.input, output=output, estimated=True)


def _charge(worker: Worker, error: str, tokens: Tokens) -> None:
    worker.record(Broke(clean(error)[:2000], tokens, _cost(worker, tokens)))


def _cost(worker: Worker, tokens: Tokens) -> float | None:
    pricing = worker.setup.pricing
    return cost_of(tokens, pricing(tokens.input)) if pricing else None
