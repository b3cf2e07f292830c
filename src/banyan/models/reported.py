"""Reading the counts and costs that a server reports, and refusing those that cannot be true."""

from typing import Any

from banyan.core.usage import Tokens

_MOST_REPORTED = 2**40


def reported_count(value: object) -> int:
    """A figure from a server's JSON, or 0 for what cannot be a count of tokens."""
    return int(value) if isinstance(value, int | float) and 0 < value < _MOST_REPORTED else 0


def reported_cost(value: object) -> float | None:
    """Dollars from a server's JSON. Zero is what a server says when it does not know."""
    return float(value) if isinstance(value, int | float) and 0 < value < _MOST_REPORTED else None


def billed_cost(usage: dict[str, Any]) -> float | None:
    """As OpenRouter reports it. With the user's own key, its `cost` is only a fee on top of the vendor's bill."""
    cost, details = reported_cost(usage.get("cost")), usage.get("cost_details")
    if not usage.get("is_byok"):
        return cost
    upstream = reported_cost(details.get("upstream_inference_cost")) if isinstance(details, dict) else None
    return upstream and upstream + (cost or 0)


def reported_tokens(usage: dict[str, Any]) -> Tokens | None:
    """From the `usage` of a reply by OpenAI's Chat or Responses API, or by Anthropic's."""

    def count(*names: str, within: object = usage) -> int:
        return max(reported_count(within.get(name)) for name in names) if isinstance(within, dict) else 0

    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    # Anthropic counts the cache beside the input, and OpenAI within it.
    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    prompt = count("prompt_tokens") or count("input_tokens") + read + written
    cached = (
        count("cached_tokens", within=details) or count("prompt_cache_hit_tokens", "cached_tokens") or read
    )
    # xAI and Gemini leave reasoning out of the completion's count, but not out of the total.
    output = max(count("completion_tokens", "output_tokens"), count("total_tokens") - prompt)
    return believable(prompt, cached, output, count("cache_write_tokens", within=details) or written)


def believable(prompt: int, cached: int, output: int, cache_write: int) -> Tokens | None:
    """Reported usage, without figures that would refund the budget or overflow the ledger.

    `prompt` includes cache reads and writes. None means that the call must be estimated.
    """
    if not (0 < prompt < _MOST_REPORTED and 0 <= output < _MOST_REPORTED):
        return None
    cached = min(max(cached, 0), prompt)
    return Tokens(prompt - cached, cached, output, min(max(cache_write, 0), prompt - cached))
