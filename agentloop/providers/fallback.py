"""The order in which an agent's models are tried. One that is down is passed over by the whole process for a while."""

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from agentloop.core.model import Fault, Model, ModelFailure
from agentloop.providers.prices import Pricing, listed_window, pricing

DOWN_SECONDS = 30.0
LONGEST_DOWN_SECONDS = 600.0

_down_until: dict[Hashable, float] = {}


@dataclass(frozen=True, eq=False)
class Route:
    model: Model
    pricing: Pricing | None
    window: float  # infinite where it is not known

    @classmethod
    def to(cls, model: Model) -> "Route":
        return cls(model, pricing(model), model.context_window or listed_window(model) or math.inf)


def in_order(routes: Sequence[Route], failed: Sequence[Route]) -> list[Route]:
    """Those that are down, or have `failed` in this run, come last: they are still better than none."""
    now = time.monotonic()
    return sorted(routes, key=lambda route: route in failed or _down_until.get(route.model.account, 0) > now)


def mark_down(route: Route, failure: ModelFailure) -> None:
    # Any other fault may lie in this one request.
    if failure.fault in (Fault.TRANSIENT, Fault.UNAVAILABLE):
        now = time.monotonic()
        for account, until in _down_until.copy().items():
            if until <= now:
                _down_until.pop(account, None)
        _down_until[route.model.account] = now + min(max(failure.retry_after or 0, DOWN_SECONDS), LONGEST_DOWN_SECONDS)
