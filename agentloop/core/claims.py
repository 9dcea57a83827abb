"""What a request, a loan or a write asks of the allowances, and what their totals leave."""

from collections.abc import Sequence
from decimal import Decimal
from functools import reduce

from agentloop.core import journal as j
from agentloop.core.allowances import ALL_THE_ROOM, EXACT, SPENDING, Allowance, Excess, Room
from agentloop.core.ledger import NANOS, Claim, Total, amount_of
from agentloop.core.run import CallRecord, Run

ROUNDING = 8 / NANOS  # holds are rounded up, and what is sized to the room must still fit it


def to_spend(run: Run, allowances: Sequence[Allowance], entries: Sequence[j.Asked | j.Lent], now: float) -> list[Claim]:
    """One for each allowance. The store counts the holds of all but the last entry by itself."""
    holds, claims = [entry.holds or (0, 0) for entry in entries], []
    for each in allowances:
        unit, place = NANOS if each.measure == "cost" else 1, SPENDING.index(each.measure)
        granted, whole = Decimal(run.granted[place]), Decimal(sum(held[place] for held in holds)) / unit
        most = Decimal("Infinity") if whole <= granted else each.most + granted - Decimal(holds[-1][place]) / unit
        claims.append(Claim(each.meter(now), most))
    return claims


def room(run: Run, allowances: Sequence[Allowance], totals: Sequence[Total]) -> Room:
    left = [(max(float(each.most - total.used), 0), each) for each, total in zip(allowances, totals, strict=True)]
    tokens, cost = (
        min(
            ((amount, each.in_words) for amount, each in left if each.measure == measure),
            default=(ALL_THE_ROOM.cost, ""),
        )
        for measure in SPENDING
    )
    return Room(tokens[0] + run.granted[0], max(cost[0] + run.granted[1] - ROUNDING, 0), (tokens[1], cost[1]))


def fits(entries: Sequence[j.Asked | j.Lent], left: Room) -> bool:
    tokens, nanos = map(sum, zip(*(entry.holds or (0, 0) for entry in entries), strict=True))
    return tokens <= left.tokens and nanos / NANOS <= left.cost + ROUNDING / 2


def to_write(call: CallRecord, arguments: str, allowances: Sequence[Allowance], now: float) -> list[Claim]:
    """Staff may have approved an excess, and then no more than that."""
    approved = [pair for each in call.approvals if each.is_given for pair in each.asked.excess if pair[1]]
    claims = []
    for each in allowances:
        beyond = max((Decimal(amount) for name, amount in approved if name == each.name), default=0)
        if amount := amount_of(each.measure, call.name, arguments):
            claims.append(Claim(each.meter(now), EXACT.subtract(EXACT.add(each.most, beyond), amount)))
    return claims


def excess(
    tool: str, arguments: str, allowances: Sequence[Allowance], totals: Sequence[Total], earlier: Sequence[str] = ()
) -> tuple[Excess, ...]:
    found = []
    for each, total in zip(allowances, totals, strict=True):
        used = reduce(EXACT.add, (amount_of(each.measure, tool, other) or 0 for other in earlier), total.used)
        if (amount := amount_of(each.measure, tool, arguments)) is None:
            found.append(Excess(each, None))
        elif amount and (over := EXACT.subtract(EXACT.add(used, amount), each.most)) > 0:
            found.append(Excess(each, over))
    return tuple(found)
