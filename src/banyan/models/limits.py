"""Settle a model's window and output limit from what the user, the server and the catalogue say."""

import re
from collections.abc import Callable

from banyan.models.provider import ModelInfo, ModelSpec

ASSUMED_WINDOW = 32_768
USUAL_OUTPUT_TOKENS = 32_000

# Older models that refuse a larger limit, and whose servers do not say so in advance.
_OUTPUT_CEILINGS = (
    (re.compile(r"gpt-3\.5|gpt-4(-|$)|claude-3-(haiku|sonnet|opus)"), 4_096),
    (re.compile(r"claude-3[-.]5|gemini-(1\.|2\.0)|deepseek-chat|llama-4"), 8_192),
    (re.compile(r"gpt-4o|gpt-5[\d.]*-chat|kimi-k2-instruct"), 16_384),
)


def settle_window(spec: ModelSpec, reported: int | None, notify: Callable[[str], None]) -> int:
    if window := spec.context_window or reported:
        return window
    notify(
        f"The model's context window is unknown; assuming {ASSUMED_WINDOW:,} tokens (see --context-window)."
    )
    return ASSUMED_WINDOW


def describe(
    spec: ModelSpec, *, selector: str, origin: str, window: int, output_ceiling: int | None = None
) -> ModelInfo:
    known = next((limit for names, limit in _OUTPUT_CEILINGS if names.search(selector.lower())), None)
    usual = min(USUAL_OUTPUT_TOKENS, max(1, window // 4), output_ceiling or known or window)
    return ModelInfo(selector, origin, window, spec.max_output_tokens or usual)
