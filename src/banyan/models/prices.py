"""Prices and windows as `genai-prices` lists them. Looking one up imports it, which takes half a second."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from banyan.core.usage import HOUR_CACHE_FACTOR, Price, Tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

CostFunction = Callable[[Tokens], float | None]

_VERSION = re.compile(r"(?<!\d)(\d)(?![\dbk])(?:[.-](\d\d?)(?![\dbk]))?")  # Not a size or a date.
_SUFFIX = re.compile(r"([-@]\d{8}|-\d{4}-\d\d-\d\d|-latest|-preview|-v\d(:\d)?)+$")


def unknown_cost(tokens: Tokens) -> None:
    return None


@dataclass(frozen=True, slots=True)
class PublishedPrices:
    model: "ModelInfo"

    @property
    def context_window(self) -> int | None:
        return self.model.context_window

    def cost_usd(self, tokens: Tokens) -> float | None:
        """The library's own sum takes half a millisecond, which is too slow for several calls a step."""
        rates = vars(self.model.get_prices(datetime.now(UTC)))
        prompt_tokens = tokens.input + tokens.cached

        def rate(name: str, otherwise: float) -> float:
            return otherwise if rates.get(name) is None else _at_tier(rates[name], prompt_tokens)

        if rates.get("input_mtok") is None or rates.get("output_mtok") is None:
            return None
        fresh = rate("input_mtok", 0)
        millionths = (
            (tokens.input - tokens.cache_write) * fresh
            + (tokens.cache_write - tokens.cache_write_1h) * rate("cache_write_mtok", fresh)
            + tokens.cache_write_1h * rate("cache_write_1h_mtok", HOUR_CACHE_FACTOR * fresh)
            + tokens.cached * rate("cache_read_mtok", fresh)
            + tokens.output * rate("output_mtok", 0)
        )
        return millionths / 1e6 + rate("requests_kcount", 0) / 1e3


def _at_tier(rate: Any, prompt_tokens: int) -> float:
    """A long prompt moves the whole call to a dearer tier."""
    for tier in reversed(getattr(rate, "tiers", ())):
        if prompt_tokens > tier.start:
            return float(tier.price)
    return float(getattr(rate, "base", rate))


def cost_function(source: Price | PublishedPrices | None) -> CostFunction:
    return source.cost_usd if source else unknown_cost


def look_up(model: str, *, provider: str | None = None, url: str | None = None) -> PublishedPrices | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return PublishedPrices(get_snapshot().find_provider_model(model, None, provider, url)[1])
    except LookupError:
        return None


def current_models(provider: str) -> list["ModelInfo"]:
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    found = find_provider_by_id(get_snapshot().providers, provider)
    return [model for model in found.models if not model.deprecated] if found else []


def version(name: str) -> float:
    """The price list has no dates of release, so the number in a name stands in for its age."""
    found = _VERSION.search(name)
    return float(f"{found[1]}.{found[2] or 0}") if found else 0


def predecessor(name: str, provider: str) -> PublishedPrices | None:
    """The newest model with a known window whose name differs from this one only by an earlier version."""
    if provider == "google" and name.startswith("claude"):  # on Vertex
        provider = "anthropic"
    earlier = [
        model
        for model in current_models(provider)
        if model.context_window and 0 < version(model.id) <= version(name) and _line(model.id) == _line(name)
    ]
    return PublishedPrices(max(earlier, key=lambda model: version(model.id))) if earlier else None


def _line(name: str) -> str:
    return _VERSION.sub("", _SUFFIX.sub("", name.lower()), count=1)
