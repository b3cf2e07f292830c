"""What a server says of its models."""

import asyncio
from dataclasses import dataclass
from typing import Any

import msgspec

from banyan.models.chat.http import HttpClient

PATIENCE_S = 2.0

_WINDOW_FIELDS = (
    "meta.n_ctx",  # llama.cpp
    "max_model_len",  # vLLM, SGLang
    "loaded_context_length",  # LM Studio
    "context_length",  # OpenRouter, Together
    "context_window",  # Groq
    "max_context_length",  # LM Studio, Mistral
)
_OUTPUT_FIELDS = ("top_provider.max_completion_tokens", "max_completion_tokens")


@dataclass(frozen=True, slots=True)
class Listed:
    name: str
    software: str = ""
    context_window: int | None = None
    output_ceiling: int | None = None


async def find_listed(http: HttpClient, name: str) -> Listed:
    """The entry for `name`, or the first if that is empty. A missing, slow or odd list tells nothing."""
    try:
        async with asyncio.timeout(PATIENCE_S), http.request("GET", "/models", {}) as response:
            body = msgspec.json.decode(await response.read_all())
    except (OSError, ValueError):
        return Listed(name)
    entries = body.get("data") if isinstance(body, dict) else body
    if not isinstance(entries, list):
        return Listed(name)
    entries = [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)]
    matching = [entry for entry in entries if name in ("", entry["id"])]
    if not matching and len(entries) != 1:  # a server with one model often serves it under any name
        return Listed(name)
    entry = (matching or entries)[0]
    software = str(entry.get("owned_by", ""))
    return Listed(name or entry["id"], software, _count(entry, _WINDOW_FIELDS), _count(entry, _OUTPUT_FIELDS))


def _count(entry: dict[str, Any], paths: tuple[str, ...]) -> int | None:
    for path in paths:
        value: Any = entry
        for step in path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        if isinstance(value, int) and value > 0:
            return value
    return None
