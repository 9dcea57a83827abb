"""One step's request: tried on each model in turn, with room made and the budget reserved before each attempt."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from agentloop.core.journal import Reason, Replied
from agentloop.core.model import Fault, ModelFailure
from agentloop.core.rules import MOST_CALLS
from agentloop.core.turns import Reply, Stop
from agentloop.engine.compacting import make_room, narrow_window
from agentloop.engine.listening import Relay
from agentloop.engine.reserving import Allowance, request_for, reserve
from agentloop.engine.sending import cost, send
from agentloop.engine.worker import Worker
from agentloop.providers.fallback import in_order, mark_down
from agentloop.providers.retry import retry


class Asking(NamedTuple):
    allowance: Allowance
    reply: Reply | None = None  # None if there was no room for a request, or it failed
    failure: ModelFailure | None = None


async def ask(worker: Worker, out_of: Reason | None) -> Asking:
    routes, failures = worker.setup.routes, []
    for route in routes if len(routes) == 1 else in_order(routes, worker.failed_routes):
        worker.use(route)
        asking = await _ask_one(worker, out_of)
        # Another model is no way around a vendor's policy.
        if asking.failure is None or asking.failure.fault is Fault.BLOCKED:
            return asking
        failures.append(asking.failure)
        worker.failed_routes.append(route)
        if len(routes) > 1:
            mark_down(route, asking.failure)
    return asking._replace(failure=ModelFailure(failures[-1].fault, " Then: ".join(map(str, failures))))


async def _ask_one(worker: Worker, out_of: Reason | None) -> Asking:
    allowance = Allowance(0, 0, None)

    async def attempt() -> Asking:
        nonlocal allowance
        allowance = await reserve(worker, await make_room(worker), out_of)
        if not allowance.cap:
            return Asking(allowance)
        request = request_for(worker, allowance.cap, wrap_up=allowance.wrap_up)
        relay = (
            Relay(worker.sink, worker.setup.output, holds_back=worker.setup.checks_answers and not allowance.wrap_up)
            if worker.sink
            else None
        )
        try:
            reply, tokens = await send(worker, allowance, request, relay)
        except ModelFailure as failure:
            if failure.fault is Fault.OVERFLOW:
                narrow_window(worker)
            raise
        if len(reply.calls) > MOST_CALLS and reply.stop is Stop.END:
            reply = replace(reply, stop=Stop.MALFORMED, detail=f"Make at most {MOST_CALLS} calls in one reply.")
        calls = reply.calls if reply.stop is Stop.END else ()
        copies = tuple(index for index, call in enumerate(calls) if call.wire_id.strip() and call in calls[:index])
        worker.record(Replied(reply, tokens, cost(worker, tokens), copies))
        return Asking(allowance, reply)

    async def sleep(seconds: float) -> None:
        await worker.bounded(asyncio.sleep(seconds))

    try:
        try:
            return await attempt()
        except ModelFailure as failure:
            return await retry(attempt, failure, seconds_left=lambda: worker.seconds_left, sleep=sleep)
    except ModelFailure as failure:
        return Asking(allowance, failure=failure)
