"""The order in which an agent's models are tried. One that is down is passed over by the whole process for a while."""

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass

from agentloop.core.budget import cost_of
from agentloop.core.model import Model
from agentloop.core.rules import ModelTraits
from agentloop.core.turns import Reply, Tokens
from agentloop.providers.prices import Pricing, billed, listed_window, pricing

DOWN_SECONDS = 30.0
LONGEST_DOWN_SECONDS = 600.0

ACCEPTED_SECONDS = 600.0  # a server may be restarted with a smaller window

_accepted: dict[str, tuple[int, float]] = {}  # by origin: the largest input lately, and until when that counts
_down_until: dict[Hashable, float] = {}


@dataclass(frozen=True, eq=False)
class Route:
    model: Model
    pricing: Pricing | None  # to reserve by
    window: float  # infinite where it is not known

    @classmethod
    def to(cls, model: Model) -> "Route":
        return cls(model, pricing(model), model.context_window or listed_window(model) or math.inf)

    @property
    def traits(self) -> ModelTraits:
        model = self.model
        return ModelTraits(model.name, model.origin, model.max_tokens, model.output_limit, self.window, self.pricing)

    def cost(self, tokens: Tokens, reply: Reply | None = None) -> float | None:
        """In US dollars, or None for a model with no price. With no reply to go by, the rates are the reserved ones."""
        if self.pricing is None:
            return None
        return billed(self.model, self.pricing, tokens, reply) if reply else cost_of(tokens, self.pricing(tokens.input))

    @property
    def largest_accepted(self) -> int:
        tokens, until = _accepted.get(self.model.origin, (0, 0))
        return tokens if until > time.monotonic() else 0

    def accepted(self, tokens: int) -> None:
        if tokens >= self.largest_accepted:
            _accepted[self.model.origin] = tokens, time.monotonic() + ACCEPTED_SECONDS


def is_down(route: Route) -> bool:
    return bool(_down_until) and _down_until.get(route.model.account, 0) > time.monotonic()


def mark_down(route: Route, retry_after: float | None) -> None:
    now = time.monotonic()
    for account, until in _down_until.copy().items():
        if until <= now:
            _down_until.pop(account, None)
    _down_until[route.model.account] = now + min(max(retry_after or 0, DOWN_SECONDS), LONGEST_DOWN_SECONDS)
