"""Setting something aside before it is spent: of the allowances for a request or a write, and a sub-agent's share."""

import asyncio
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentloop.core import claims
from agentloop.core.allowances import Allowance, Excess, Room
from agentloop.core.budget import UNLIMITED, WRITABLE_SHARE, Limits, Usage, worst_cost
from agentloop.core.decisions import charge_lost
from agentloop.core.effects import Checked, Signal, Sized, ValidatedCall
from agentloop.core.journal import Asked, Intended, Lent, Repaid
from agentloop.core.ledger import NANOS, NoRoom, Total
from agentloop.core.run import CallRecord
from agentloop.core.turns import Tokens
from agentloop.engine.config import Config
from agentloop.engine.session import Session
from agentloop.toolkit.policy import Policy

LONGEST_PAUSE = 0.5  # between tries, while others hold what is needed


async def reserve_request(session: Session, asked: Asked, sized: Sized) -> Sized:
    await hold(session, [asked], session.config.rules.spending)
    return sized


async def reserve_write(session: Session, intended: Intended, write: ValidatedCall) -> Checked | None:
    now, allowances = session.config.clock.time(), session.config.rules.allowances[write.call.name]
    try:
        await session.commit_if([intended], claims.to_write(write.call, write.in_full, allowances, now), now)
    except NoRoom:
        return None
    return Checked((write,))


async def hold(session: Session, entries: Sequence[Asked | Lent], allowances: Sequence[Allowance]) -> bool:
    """Commit them. If the allowances can't pay, nothing is recorded, and `session.room` has what they leave."""
    pause = 0.01
    while True:
        now = session.config.clock.time()
        try:
            await session.commit_if(entries, claims.to_spend(session.run, allowances, entries, now), now)
        except NoRoom as refusal:
            session.room = claims.room(session.run, allowances, refusal.totals)
        else:
            session.room = Room(words=session.room.words)
            return True
        if not claims.fits(entries, session.room):
            return False
        # Only others' holds are in the way. They may be waiting in turn for ours to be given up.
        await session.commit()
        await session.deadline.bounded(asyncio.sleep(random.uniform(pause / 2, pause)))
        pause = min(2 * pause, LONGEST_PAUSE)


async def room(session: Session, allowances: Sequence[Allowance]) -> Room:
    return claims.room(session.run, allowances, await _totals(session, allowances))


async def excess(session: Session, write: ValidatedCall, before: Sequence[ValidatedCall] = ()) -> tuple[Excess, ...]:
    """`before` are the writes that are to run first."""
    if not (allowances := session.config.rules.allowances.get(write.call.name)):
        return ()
    await session.commit()  # a write that has just failed counts no longer
    earlier = [each.in_full for each in before if each.call.name == write.call.name]
    return claims.excess(write.call.name, write.in_full, allowances, await _totals(session, allowances), earlier)


async def _totals(session: Session, allowances: Sequence[Allowance]) -> list[Total]:
    config, now = session.config, session.config.clock.time()
    meters = [each.meter(now) for each in allowances]
    return await config.store.totals(config.name, session.conversation.owner, meters) if meters else []


@dataclass(slots=True)
class Loan:
    limits: Limits
    policy: Policy  # the lender's
    borrower: Session | None = None  # the sub-agent's, once it has one

    def spent(self) -> dict[str, Usage]:
        """Stops the sub-agent. By model; what it has in flight is counted at what was reserved for it."""
        session, usages = self.borrower, defaultdict[str, Usage](Usage)
        if session is None or not session.conversation.runs:
            return {}
        session.deadline.halt(Signal.INTERRUPTED)
        run, bills = session.run, list(session.bills or ())
        for lost in charge_lost(run, session.config.rules):
            opened = run.loans[lost.call] if isinstance(lost, Repaid) else run.asking
            bills.append((opened.model if opened else "", lost.tokens, lost.cost))
        for model, tokens, cost in bills:
            usages[model] = usages[model].plus(tokens, cost, steps=0)
        return usages


async def lend(session: Session, calls: list[CallRecord]) -> dict[CallRecord, Loan]:
    agents: list[Config] = [session.config.tools[call.name].agent for call in calls]
    own = (each for agent in agents for each in _spending_of(agent))
    allowances = list(dict.fromkeys((*session.config.rules.spending, *own)))
    session.room = await room(session, allowances)
    while True:
        shares = [_share(session, call, agent, len(calls)) for call, agent in zip(calls, agents, strict=True)]
        entries = [
            Lent(
                call.id, limits.tokens, limits.cost, agent.routes[0].model.name, _holds(limits) if allowances else None
            )
            for call, agent, limits in zip(calls, agents, shares, strict=True)
        ]
        if await hold(session, entries, allowances):
            return {call: Loan(limits, session.config.policy) for call, limits in zip(calls, shares, strict=True)}


def _share(session: Session, call: CallRecord, agent: Config, borrowers: int) -> Limits:
    """The parent keeps an equal share, and some time, to use what they find."""
    left, shares, own = session.left.beside(*session.room[:2]), borrowers + 1, agent.limits(None)
    tokens = max(left.tokens // shares if left.tokens < own.tokens * shares else own.tokens, 0)
    seconds = min(
        own.seconds, WRITABLE_SHARE * min(left.seconds, session.config.tools[call.name].timeout or left.seconds)
    )
    cost = min(own.cost, left.cost / shares)
    if session.room.cost != UNLIMITED:  # it must not hold half of a month's allowance, and lose that with its worker
        prices = (route.pricing(10**7) for route in agent.all_routes if route.pricing)
        dearest = max((worst_cost(*each, price) for price in prices for each in ((1, 0), (0, 1))), default=0)
        cost = min(cost, tokens * dearest if dearest else cost)
    return Limits(own.steps, seconds, tokens, cost, own.wrap_up)


def _holds(limits: Limits) -> tuple[int, int]:
    tokens, nanos = (0 if each == UNLIMITED else math.floor(each) for each in (limits.tokens, limits.cost * NANOS))
    return tokens, nanos


def repay(session: Session, loans: dict[CallRecord, Loan]) -> None:
    for call, loan in loans.items():
        spent = loan.spent()
        first = spent.pop(session.run.loans[call.id].model, Usage())
        for model, used in (*spent.items(), ("", first)):
            billed = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
            session.record(Repaid(call.id, Tokens(*billed, used.estimated, used.searches), used.cost, model))


def _spending_of(agent: Config) -> Iterator[Allowance]:
    """Its own allowances, and those of every agent that it can transfer to or call."""
    for member in agent.members:
        yield from member.rules.spending
        for tool in member.tools.values():
            yield from _spending_of(tool.agent) if tool.agent else ()
