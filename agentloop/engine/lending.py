"""A sub-agent spends its parent's budget: a share is set aside before it starts, and what it used is charged after."""

from dataclasses import dataclass

from agentloop.core.budget import WRITABLE_SHARE, Limits
from agentloop.core.journal import Lent, Repaid
from agentloop.core.turns import Tokens
from agentloop.engine.sending import in_flight
from agentloop.engine.worker import Planned, Worker
from agentloop.stores.base import Signal
from agentloop.toolkit.policy import Policy


@dataclass(slots=True)
class Loan:
    limits: Limits
    policy: Policy  # the lender's
    borrower: Worker | None = None  # the sub-agent's worker, once it has one

    def spent(self) -> tuple[Tokens, float | None]:
        """Stops the sub-agent. What it has in flight is counted at what was reserved for it."""
        worker = self.borrower
        if worker is None or not worker.conversation.runs:
            return Tokens(), None
        worker.halt(Signal.INTERRUPTED)
        usage = worker.run.usage
        for _, tokens, cost in in_flight(worker):
            usage = usage.plus(tokens, cost, steps=0)
        billed = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
        return Tokens(*billed, usage.estimated, usage.searches), usage.cost


async def lend(worker: Worker, plans: list[Planned]) -> dict[Planned, Loan]:
    borrowers = [planned for planned in plans if planned.tool.agent]
    if not borrowers:
        return {}
    # The parent keeps an equal share, and some time, to use what they find.
    left, shares, loans = worker.left, len(borrowers) + 1, {}
    for planned in borrowers:
        own: Limits = planned.tool.agent.limits(None)
        tokens = left.tokens // shares if left.tokens < own.tokens * shares else own.tokens
        seconds = min(own.seconds, WRITABLE_SHARE * min(left.seconds, planned.tool.timeout or left.seconds))
        loans[planned] = Loan(
            Limits(own.steps, seconds, max(tokens, 0), min(own.cost, left.cost / shares), own.wrap_up),
            worker.setup.policy,
        )
        worker.record(Lent(planned.call.id, loans[planned].limits.tokens, loans[planned].limits.cost))
    await worker.commit()
    return loans


def repay(worker: Worker, loans: dict[Planned, Loan]) -> None:
    for planned, loan in loans.items():
        worker.record(Repaid(planned.call.id, *loan.spent()))
