"""A sub-agent spends its parent's budget: a share is set aside before it starts, and what it used is charged after."""

from dataclasses import dataclass

from agentloop.core.budget import WRITABLE_SHARE, Limits
from agentloop.core.decisions import charge_lost
from agentloop.core.effects import Signal
from agentloop.core.journal import Lent, Repaid
from agentloop.core.run import CallRecord
from agentloop.core.turns import Tokens
from agentloop.engine.session import Session
from agentloop.toolkit.policy import Policy


@dataclass(slots=True)
class Loan:
    limits: Limits
    policy: Policy  # the lender's
    borrower: Session | None = None  # the sub-agent's, once it has one

    def spent(self) -> tuple[Tokens, float | None]:
        """Stops the sub-agent. What it has in flight is counted at what was reserved for it."""
        session = self.borrower
        if session is None or not session.conversation.runs:
            return Tokens(), None
        session.deadline.halt(Signal.INTERRUPTED)
        usage = session.run.usage
        for charge in charge_lost(session.run, session.config.rules):
            usage = usage.plus(charge.tokens, charge.cost, steps=0)
        billed = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
        return Tokens(*billed, usage.estimated, usage.searches), usage.cost


async def lend(session: Session, calls: list[CallRecord]) -> dict[CallRecord, Loan]:
    if not calls:
        return {}
    # The parent keeps an equal share, and some time, to use what they find.
    left, shares, loans = session.left, len(calls) + 1, {}
    for call in calls:
        tool = session.config.tools[call.name]
        own: Limits = tool.agent.limits(None)
        tokens = left.tokens // shares if left.tokens < own.tokens * shares else own.tokens
        seconds = min(own.seconds, WRITABLE_SHARE * min(left.seconds, tool.timeout or left.seconds))
        limits = Limits(own.steps, seconds, max(tokens, 0), min(own.cost, left.cost / shares), own.wrap_up)
        loans[call] = Loan(limits, session.config.policy)
        session.record(Lent(call.id, limits.tokens, limits.cost))
    await session.commit()
    return loans


def repay(session: Session, loans: dict[CallRecord, Loan]) -> None:
    session.record(*(Repaid(call.id, *loan.spent()) for call, loan in loans.items()))
