"""What a model's tokens cost: the user's price, or the list price that genai-prices ships."""

import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from agentloop.core.budget import cost_of
from agentloop.core.model import Model, Price
from agentloop.core.turns import Reply, Tokens
from agentloop.providers.catalog import plain_name, vendor_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Some vendors charge more for every token of a long request, so a price depends on the input's size.
Pricing: TypeAlias = Callable[[int], Price]

_STANDARD = ("", "auto", "default", "standard", "unspecified", "on_demand")  # the names of the usual service tier
_ANY_TIER = "any"


def pricing(model: Model) -> Pricing | None:
    """The most that a request can cost. An account's settings choose the service tier, unless the request does."""
    if price := model.price:
        return lambda input_tokens: price
    tier = "" if getattr(model, "has_fixed_tier", False) else _ANY_TIER
    # A wrong price would let a run pass its cost limit. With none, such a limit asks for the user's own.
    return _listed(model.vendor, model.name, tier) if model.vendor and model.at_list_price else None


def billed(model: Model, reserved: Pricing, tokens: Tokens, reply: Reply) -> float:
    """By the tier and the models that the reply names. The user's own price holds for all but advisors."""
    own = None if model.price else _named(reply.model, reply.tier) or _listed(model.vendor, model.name, reply.tier)
    own, cost = own or reserved, 0.0
    for name, share in reply.advisors:
        cost += cost_of(share, (_named(name, reply.tier) or own)(share.input))
        counts = ("input", "output", "cache_read", "cache_write")
        rest: dict[str, Any] = {count: max(getattr(tokens, count) - getattr(share, count), 0) for count in counts}
        tokens = replace(tokens, **rest)
    return cost + cost_of(tokens, own(tokens.input))


def listed_window(model: Model) -> int | None:
    listing = _listing(model.vendor, model.name) if model.vendor else None
    return listing.context_window if listing else None


@lru_cache(maxsize=256)
def _named(name: str, tier: str) -> Pricing | None:
    name = name.rpartition("/")[2]  # a gateway puts the vendor first
    vendor = vendor_of("", name)
    return _listed(vendor, name, tier) if vendor else None


@lru_cache(maxsize=256)
def _listing(vendor: str, name: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    for known_as in (name, plain_name(name).removeprefix("models/")):  # the clouds and gateways decorate names
        with suppress(LookupError):
            return calc_price(Usage(), known_as, provider_id=vendor).model
    return None


@lru_cache(maxsize=256)
def _listed(vendor: str, name: str, tier: str) -> Pricing | None:
    """A tier that is not listed costs as much as the dearest that is."""
    from genai_prices.types import TieredPrices

    if (listing := _listing(vendor, name)) is None:
        return None

    def rate(listed: Any, input_tokens: int) -> float | None:
        if isinstance(listed, TieredPrices):
            return float(next((t.price for t in reversed(listed.tiers) if input_tokens > t.start), listed.base))
        return None if listed is None else float(listed)

    def price(input_tokens: int, variant: Any) -> Price:
        rates = listing.get_prices(datetime.now(UTC), variant)
        return Price(
            rate(rates.input_mtok, input_tokens) or 0.0,
            rate(rates.output_mtok, input_tokens) or 0.0,
            rate(rates.cache_read_mtok, input_tokens),
            rate(rates.cache_write_mtok or rates.input_mtok, input_tokens),
            (rate(rates.web_searches_kcount, input_tokens) or 0.0) / 1000,
        )

    variants = [] if tier in _STANDARD else [variant.when for variant in listing.price_variants or ()]
    named = [when for when in variants if tier in when.values()]
    possible: list[Any] = named or [None, *(when for when in variants if "service_tier" in when)]
    dearest = max(possible, key=lambda variant: astuple(price(0, variant))[:2])

    @lru_cache(maxsize=1)
    def tiers(minute: int) -> tuple[list[int], list[Price]]:
        """A list price can depend on the date and the time of day, so it is looked up again each minute."""
        rates = vars(listing.get_prices(datetime.now(UTC), dearest)).values()
        starts = sorted({tier.start for each in rates if isinstance(each, TieredPrices) for tier in each.tiers})
        return starts, [price(tokens, dearest) for tokens in (0, *(start + 1 for start in starts))]

    def for_input(input_tokens: int) -> Price:
        starts, prices = tiers(int(time.time() / 60))
        return prices[bisect_left(starts, input_tokens)]

    return for_input if price(0, None).input else None
