"""The window that Ollama gives a model. It silently drops input beyond that, and only its own API tells it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

import msgspec

from banyan.models.probing import probe
from banyan.models.provider import ModelSpec
from banyan.network.endpoint import Endpoint
from banyan.network.http import HttpClient

SOFTWARE = "ollama"
_LOADING_PATIENCE_S = 300.0  # Ollama's own limit
_ROOMY_WINDOW = 16_384


class _Weights(msgspec.Struct):
    family: str
    parameter_size: str
    quantization_level: str


class _OllamaModel(msgspec.Struct):
    name: str
    details: _Weights
    context_length: int = 0


class _OllamaModels(msgspec.Struct):
    models: list[_OllamaModel]


def lists_like(name: str, owner: str) -> bool:
    """Ollama lists each model with a tag, and as owned by its namespace."""
    return ":" in name and owner in ("library", *name.split("/")[:-1])


def is_named(entry: str, name: str) -> bool:
    return entry.lower() in (name.lower(), f"{name.lower()}:latest")


def root_of(endpoint: Endpoint) -> Endpoint:
    """Where a server's own API is, beside OpenAI's."""
    return replace(endpoint, url=endpoint.url._replace(path=endpoint.url.path.removesuffix("/v1")))


async def fit_window(
    spec: ModelSpec, http: HttpClient, name: str, notify: Callable[[str], None]
) -> ModelSpec:
    served = await _served_window(http, name)
    if served is None or 0 < (spec.context_window or 0) <= served:
        return spec
    if served < (spec.context_window or _ROOMY_WINDOW):
        notify(
            f"Ollama gives {name} a window of only {served:,} tokens. "
            "For more, start the server with a larger OLLAMA_CONTEXT_LENGTH."
        )
    return replace(spec, context_window=served)


async def _served_window(http: HttpClient, name: str) -> int | None:
    """Loads the model as the first call would, since the window depends on the memory that is found then."""
    root = root_of(http.endpoint)
    try:
        async with asyncio.timeout(_LOADING_PATIENCE_S):
            await probe(http, root.at("/api/generate"), body={"model": name})
            stored = await _entries(http, root.at("/api/tags"))
            loaded = await _entries(http, root.at("/api/ps"))
    except (OSError, ValueError):
        return None
    # Models with the same weights share a process, which goes by the name of the first to be loaded.
    weights = [each.details for each in stored if is_named(each.name, name)]
    named = [each for each in loaded if is_named(each.name, name)]
    running = named or [each for each in loaded if each.details in weights]
    return min((each.context_length for each in running if each.context_length > 0), default=None)


async def _entries(http: HttpClient, url: str) -> list[_OllamaModel]:
    _, content = await probe(http, url)
    return msgspec.json.decode(content, type=_OllamaModels).models
