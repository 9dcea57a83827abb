"""Limits, what has been spent, and how much output the rest can pay for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from agentloop.core.errors import ConfigError
from agentloop.core.model import Price
from agentloop.core.turns import Tokens

UNLIMITED: Final = math.inf
LIMIT_NAMES = ("steps", "seconds", "tokens", "cost")
DEFAULT_OUTPUT = 16_000
LEAST_OUTPUT = 256  # with less room, a reply would only be cut
WRAP_UP_OUTPUT = 1_000
WRITABLE_SHARE = 0.9  # of the time; a write that starts later is likely to end unknown


@dataclass(frozen=True, slots=True)
class Budget:
    """Ceilings for one run. A limit that is left out is inherited; `UNLIMITED` lifts it. `cost` is in US dollars."""

    steps: float | None = None
    seconds: float | None = None
    tokens: float | None = None
    cost: float | None = None
    wrap_up: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.wrap_up, bool | None):
            raise ConfigError(f"Budget(wrap_up={self.wrap_up!r}) must be true or false.")
        for name in LIMIT_NAMES:
            value = getattr(self, name)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
                raise ConfigError(
                    f"Budget({name}={value!r}) must be a number above zero. "
                    "Leave it out to inherit a limit, or pass agentloop.UNLIMITED for none."
                )
            if name in ("steps", "tokens") and value != UNLIMITED and value % 1:
                raise ConfigError(f"Budget({name}={value!r}) must be a whole number.")


@dataclass(frozen=True, slots=True)
class Usage:
    """What a run has spent. `input_tokens` includes cached ones. `cost` is None for a model with no price."""

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    seconds: float = 0.0
    cost: float | None = None
    estimated: bool = False  # the vendor left some of it unreported
    searches: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, tokens: Tokens, cost: float | None, steps: int) -> "Usage":
        return Usage(
            self.steps + steps,
            self.input_tokens + tokens.input,
            self.output_tokens + tokens.output,
            self.cache_read_tokens + tokens.cache_read,
            self.cache_write_tokens + tokens.cache_write,
            self.seconds,
            self.cost if cost is None else (self.cost or 0.0) + cost,
            self.estimated or tokens.estimated,
            self.searches + tokens.searches,
        )


@dataclass(frozen=True, slots=True)
class Limits:
    """A budget with nothing left to inherit."""

    steps: float = 25
    seconds: float = 300
    tokens: float = 500_000
    cost: float = UNLIMITED
    wrap_up: bool = False

    @classmethod
    def of(cls, call: Budget | None, agent: Budget | None, policy: Budget | None) -> "Limits":
        """The first budget that names a limit sets it, and the policy's is also a cap."""
        budgets = [budget for budget in (call, agent, policy) if budget is not None]
        chosen = {}
        for name in (*LIMIT_NAMES, "wrap_up"):
            given = [value for budget in budgets if (value := getattr(budget, name)) is not None]
            cap = getattr(policy, name, None) if name in LIMIT_NAMES else None
            if given:
                chosen[name] = given[0] if cap is None else min(given[0], cap)
        return cls(**chosen)

    def plus(self, grant: Budget) -> "Limits":
        return Limits(
            self.steps + (grant.steps or 0),
            self.seconds + (grant.seconds or 0),
            self.tokens + (grant.tokens or 0),
            self.cost + (grant.cost or 0),
            self.wrap_up if grant.wrap_up is None else grant.wrap_up,
        )

    def within(self, caps: Sequence[Budget]) -> "Limits":
        if not caps:
            return self
        return replace(
            self,
            **{
                name: min(getattr(self, name), *(getattr(each, name) or UNLIMITED for each in caps))
                for name in LIMIT_NAMES
            },
        )

    def beside(self, tokens: float, cost: float) -> "Limits":
        """With no more than these."""
        if tokens >= self.tokens and cost >= self.cost:
            return self
        return replace(self, tokens=min(self.tokens, tokens), cost=min(self.cost, cost))

    def less(self, usage: Usage, seconds: float) -> "Limits":
        return Limits(
            self.steps - usage.steps,
            self.seconds - seconds,
            self.tokens - usage.total_tokens,
            self.cost - (usage.cost or 0.0),
            self.wrap_up,
        )


def cost_of(tokens: Tokens, price: Price) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    fresh = max(tokens.input - tokens.cache_read - tokens.cache_write, 0)
    millionths = fresh * price.input + tokens.cache_read * read + tokens.cache_write * price.write_rate
    return (millionths + tokens.output * price.output) / 1e6 + tokens.searches * price.search


def worst_cost(input_tokens: float, output_tokens: float, price: Price) -> float:
    """The cost if nothing is read from the cache and all input is written to it."""
    return (input_tokens * max(price.input, price.write_rate) + output_tokens * price.output) / 1e6


def reservation(input_tokens: int, output_tokens: int, *, keep_wrap_up: bool) -> tuple[int, int]:
    """The input and output to set aside for a step. A wrap-up sends the input again, with this step's output."""
    if keep_wrap_up:
        return 2 * input_tokens + output_tokens, output_tokens + WRAP_UP_OUTPUT
    return input_tokens, output_tokens


def output_room(left: Limits, input_tokens: int, price: Price | None, *, keep_wrap_up: bool) -> tuple[float, float]:
    """The most output that the tokens left, and the money left, can each pay for."""
    fixed = reservation(input_tokens, 0, keep_wrap_up=keep_wrap_up)
    by_tokens = (left.tokens - sum(fixed)) / (1 + keep_wrap_up)
    if price is None or left.cost == UNLIMITED:
        return by_tokens, UNLIMITED
    spare, each = left.cost - worst_cost(*fixed, price), worst_cost(keep_wrap_up, 1, price)
    return by_tokens, spare / each if each else math.copysign(UNLIMITED, spare)
