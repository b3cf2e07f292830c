"""What a server says of its models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from banyan.core.errors import UsageError
from banyan.core.usage import Price
from banyan.models.chat import ollama
from banyan.models.probing import probe
from banyan.models.reported import reported_count
from banyan.network.http import HttpClient

PATIENCE_S = 2.0
OPENING_PATIENCE_S = 10.0
"""Longer, since a whole run would otherwise go by an assumed window."""

LM_STUDIO = "lmstudio"
_LM_STUDIO_OWNER = "organization_owner"
_LITELLM_OWNER = "openai"

_WINDOW_FIELDS = (
    "meta.n_ctx",  # llama.cpp
    "max_model_len",  # vLLM, SGLang
    "loaded_context_length",  # LM Studio
    "max_input_tokens",  # Anthropic, LiteLLM
    "inputTokenLimit",  # Gemini
    "context_length",  # OpenRouter, Together, Moonshot
    "context_window",  # Groq, Vercel
    "max_context_length",  # Mistral
)
_OUTPUT_FIELDS = (
    "top_provider.max_completion_tokens",  # OpenRouter
    "max_completion_tokens",  # Groq
    "max_output_tokens",  # LiteLLM
    "outputTokenLimit",  # Gemini
    "max_tokens",  # Anthropic, Vercel
)
# Dollars a token, in the order of `Price`, as OpenRouter, Vercel and LiteLLM name them.
_RATE_FIELDS = (
    ("pricing.prompt", "pricing.input", "input_cost_per_token"),
    ("pricing.completion", "pricing.output", "output_cost_per_token"),
    ("pricing.input_cache_read", "cache_read_input_token_cost"),
    ("pricing.input_cache_write", "cache_creation_input_token_cost"),
)
_DEAREST_TOKEN_USD = 0.005


@dataclass(frozen=True, slots=True)
class Listed:
    name: str
    software: str = ""
    context_window: int | None = None
    output_ceiling: int | None = None
    price: Price | None = None
    entry: Mapping[str, Any] = field(default_factory=dict)
    """All that the server said."""

    @classmethod
    def of(cls, name: str, entry: Mapping[str, Any]) -> "Listed":
        software = _software(name, str(entry.get("owned_by", "")))
        window, ceiling = _count(entry, _WINDOW_FIELDS), _count(entry, _OUTPUT_FIELDS)
        return cls(name, software, window, ceiling, _price(entry), entry)


async def get_if_served(http: HttpClient, url: str, headers: Mapping[str, str] | None = None) -> Any:
    try:
        status, content = await probe(http, url, OPENING_PATIENCE_S, headers)
    except OSError:
        return None
    return _json(content) if status == 200 else None


async def list_models(http: HttpClient, patience_s: float | None = None) -> list[Listed]:
    """Raises UsageError if the list is missing, slow or odd."""
    failed = f"The server at {http.endpoint.url.geturl()} did not list its models"
    try:
        status, content = await probe(http, http.endpoint.at("/models"), patience_s or PATIENCE_S)
    except OSError as error:
        raise UsageError(f"{failed}: {str(error) or 'it did not answer in time'}.") from None
    if status in (401, 403):
        raise UsageError(f"{failed}: it wants a key. Set BANYAN_API_KEY, or run `banyan login server`.")
    body = _json(content)
    has_data = isinstance(body, dict) and "data" in body
    entries = (body["data"] or []) if has_data else body  # Ollama lists no models as null.
    if not isinstance(entries, list):
        raise UsageError(f"{failed} (HTTP {status}). Its URL usually ends in /v1.")
    return [Listed.of(each["id"], each) for each in _objects(entries) if isinstance(each.get("id"), str)]


async def find_listed(http: HttpClient, name: str, *, under_any_name: bool) -> Listed:
    """The entry for `name`, or the first if that is empty. A missing, slow or odd list tells nothing.

    `under_any_name` says that a server with one model may serve it whatever it is asked for.
    """
    try:
        entries = await list_models(http, OPENING_PATIENCE_S)
    except (UsageError, ValueError):
        return Listed(name)
    matching = [entry for entry in entries if name in ("", entry.name)]
    matching += [
        entry for entry in entries if entry.software == ollama.SOFTWARE and ollama.is_named(entry.name, name)
    ]
    # A suffix such as OpenRouter's `:nitro` chooses a route to a listed model, at a price of its own.
    matching += [replace(entry, price=None) for entry in entries if entry.name == name.rpartition(":")[0]]
    if not matching and not (under_any_name and len(entries) == 1):
        return Listed(name)
    found = (matching or entries)[0]
    if found.software == LM_STUDIO and not found.context_window:
        found = replace(found, context_window=await _lm_studio_window(http, found.name))
    elif found.software == _LITELLM_OWNER and not (found.context_window and found.price):
        found = await _with_litellm_details(http, found)
    return replace(found, name=name or found.name)


async def _lm_studio_window(http: HttpClient, name: str) -> int | None:
    """None for a model that is not loaded. The most that it could take says nothing of what it will get."""
    root = ollama.root_of(http.endpoint)
    if models := _objects(value_at(await get_if_served(http, root.at("/api/v1/models")), "models")):
        loaded = [each for model in models for each in _objects(model.get("loaded_instances"))]
    else:  # before LM Studio 0.4
        loaded = _objects(value_at(await get_if_served(http, root.at("/api/v0/models")), "data"))
    entry = next((each for each in loaded if each.get("id") == name), {})
    return _count(entry, ("config.context_length", "loaded_context_length"))


async def _with_litellm_details(http: HttpClient, listed: Listed) -> Listed:
    """A name may stand for several deployments, and a call must suit any of them."""
    rows = _objects(value_at(await get_if_served(http, http.endpoint.at("/model/info")), "data"))
    details = [row.get("model_info") for row in rows if row.get("model_name") == listed.name]
    deployments = [Listed.of(listed.name, each) for each in _objects(details)]
    windows = [each.context_window for each in (listed, *deployments) if each.context_window]
    ceilings = [each.output_ceiling for each in (listed, *deployments) if each.output_ceiling]
    rates = {each.price for each in deployments}
    return replace(
        listed,
        context_window=min(windows, default=None),
        output_ceiling=min(ceilings, default=None),
        price=listed.price or (rates.pop() if len(rates) == 1 else None),
    )


def _software(name: str, owner: str) -> str:
    if owner == _LM_STUDIO_OWNER:
        return LM_STUDIO
    return ollama.SOFTWARE if ollama.lists_like(name, owner) else owner


def _json(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError):
        return None


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def value_at(value: Any, path: str) -> Any:
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _count(entry: Mapping[str, Any], paths: tuple[str, ...]) -> int | None:
    values = (value_at(entry, path) for path in paths)
    return next((value for value in values if type(value) is int and reported_count(value)), None)


def _price(entry: Mapping[str, Any]) -> Price | None:
    """None unless one plain rate holds for every call. A price that is too low would defeat a cost limit."""
    has_tiers = value_at(entry, "pricing.input_tiers") or any(
        name.startswith("input_cost_per_token_above") and value for name, value in entry.items()
    )
    fresh, output, read, write = (_rate(entry, paths) for paths in _RATE_FIELDS)
    # LiteLLM says 0 for a price that it does not know. OpenRouter writes a real one as text.
    is_free = value_at(entry, "pricing.prompt") == value_at(entry, "pricing.completion") == "0"
    if has_tiers or fresh is None or output is None or not (fresh or output or is_free):
        return None
    return Price(fresh, output, read or None, write if write and write > fresh else None)


def _rate(entry: Mapping[str, Any], paths: tuple[str, ...]) -> float | None:
    """In dollars a million tokens. A figure that must be in another unit is ignored."""
    for path in paths:
        try:
            rate = float(value_at(entry, path))
        except (TypeError, ValueError, OverflowError):
            continue
        if 0 <= rate < _DEAREST_TOKEN_USD:
            return round(rate * 1e6, 6)
    return None
