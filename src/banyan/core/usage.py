"""Tokens and money."""

from typing import Literal

from msgspec import Struct

Purpose = Literal["turn", "llm", "compaction", "refine", "judge", "fresh_start", "other"]
Duty = Literal["learn", "audit", "attempt"]
"""What an agent is there for, if Banyan itself started it."""


HOUR_CACHE_FACTOR = 2
"""What a write to the one-hour cache costs, as a multiple of plain input."""


class Tokens(Struct, frozen=True):
    """What one call used. `input` excludes cache reads and includes `cache_write`."""

    input: int = 0
    cached: int = 0
    output: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour."""


class Price(Struct, frozen=True):
    """US dollars per million tokens. Reading and writing the cache cost as much as input, unless given."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def cost_usd(self, tokens: Tokens) -> float:
        cached = self.input if self.cached is None else self.cached
        surcharge = 0 if self.cache_write is None else self.cache_write - self.input
        prompt = tokens.input * self.input + tokens.cached * cached + tokens.cache_write * surcharge
        prompt += tokens.cache_write_1h * max(0, (HOUR_CACHE_FACTOR - 1) * self.input - surcharge)
        return (prompt + tokens.output * self.output) / 1e6


class Usage(Struct, frozen=True):
    """A total. `input_tokens` is uncached input; `cost_usd` is None if any call's price is unknown."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0

    @property
    def tokens(self) -> int:
        """What `max_tokens` counts: uncached input plus output."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
        )
