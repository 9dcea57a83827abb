"""What a model's tokens cost: the user's price, or the list price that genai-prices ships."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from agentloop.core.model import Model, Price
from agentloop.providers.catalog import plain_name

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Some vendors charge more for every token of a long request, so a price depends on the input's size.
Pricing: TypeAlias = Callable[[int], Price]


def pricing(model: Model) -> Pricing | None:
    if price := model.price:
        return lambda input_tokens: price
    # A wrong price would let a run pass its cost limit. With none, such a limit asks for the user's own.
    return _listed(model.vendor, model.name) if model.vendor and model.at_list_price else None


def listed_window(model: Model) -> int | None:
    listing = _listing(model.vendor, model.name) if model.vendor else None
    return listing.context_window if listing else None


@lru_cache(maxsize=256)
def _listing(vendor: str, name: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    for known_as in (name, plain_name(name).removeprefix("models/")):  # the clouds and gateways decorate names
        with suppress(LookupError):
            return calc_price(Usage(), known_as, provider_id=vendor).model
    return None


@lru_cache(maxsize=256)
def _listed(vendor: str, name: str) -> Pricing | None:
    from genai_prices.types import TieredPrices

    if (listing := _listing(vendor, name)) is None:
        return None

    def rate(listed: Any, input_tokens: int) -> float | None:
        if isinstance(listed, TieredPrices):
            return float(next((t.price for t in reversed(listed.tiers) if input_tokens > t.start), listed.base))
        return None if listed is None else float(listed)

    def price(input_tokens: int) -> Price:
        rates = listing.get_prices(datetime.now(UTC))
        return Price(
            rate(rates.input_mtok, input_tokens) or 0.0,
            rate(rates.output_mtok, input_tokens) or 0.0,
            rate(rates.cache_read_mtok, input_tokens),
            rate(rates.cache_write_mtok or rates.input_mtok, input_tokens),
            (rate(rates.web_searches_kcount, input_tokens) or 0.0) / 1000,
        )

    return price if price(0).input else None
