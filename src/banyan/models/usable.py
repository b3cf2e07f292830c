"""The models that a client can use, with their windows and prices. Only configured servers are asked."""

import asyncio
import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from banyan import plugins
from banyan.core.errors import UsageError
from banyan.core.usage import Price, Tokens
from banyan.models import plugged, prices
from banyan.models.chat.listing import list_models
from banyan.models.services import CHATGPT, LOCAL, SERVICES, ModelService, server_endpoint
from banyan.network.http import HttpClient

_NOT_FOR_TEXT = re.compile(
    r"embed|image|banana|audio|realtime|live|tts|transcribe|voice|ocr|guard", re.IGNORECASE
)


class Usable(Struct, frozen=True):
    selector: str
    """What to pass as `--model`, beside `base_url` if there is one."""
    provider: str
    id: str
    name: str
    context_window: int | None = None
    input_price: float | None = None
    """US dollars per million tokens, for a short prompt."""
    output_price: float | None = None
    base_url: str | None = None


_EMBEDDED = Usable(LOCAL, LOCAL, "SmolLM3-3B", "SmolLM3 3B (embedded)", 8192, 0.0, 0.0)


async def usable(
    env: Mapping[str, str], base_url: str | None, warn: Callable[[str], None] | None
) -> list[Usable]:
    found, problems, ollama = [], list[str](), SERVICES["ollama"]
    servers = [(None, base_url), (ollama, env.get(ollama.address_variable))]
    for service, url in servers:
        try:
            found += await _served(service, url, env) if url else []
        except UsageError as error:
            if not (warn or service):
                raise
            problems.append(str(error))
    found += await asyncio.to_thread(catalogued, env, problems.append)
    if warn:
        for problem in problems:
            warn(problem)
    return found


async def _served(service: ModelService | None, url: str, env: Mapping[str, str]) -> list[Usable]:
    endpoint = service.endpoint(env) if service else server_endpoint(url, env)
    async with HttpClient(endpoint) as http:
        listed = await list_models(http)
    prefix, provider = (f"{service.name}:", service.name) if service else ("", "server")
    base_url = None if service else url
    return [
        Usable(prefix + each.name, provider, each.name, each.name, each.context_window, base_url=base_url)
        for each in listed
        if "embed" not in each.name.lower()
    ]


def catalogued(env: Mapping[str, str], warn: Callable[[str], None]) -> list[Usable]:
    """Asks no server. With any key, the first call blocks for half a second."""
    found = [model for service in SERVICES.values() if service.key(env) for model in _of_service(service)]
    for name in plugins.names("providers"):
        try:
            provider = plugged.load(name)
        except UsageError as error:
            warn(str(error))
            continue
        if not provider.key_variable or env.get(provider.key_variable, "").strip():
            found += [
                _priced(name, each.name, each.name, each.context_window, each.price)
                for each in provider.models
            ]
    return [*found, _EMBEDDED]


def _of_service(service: ModelService) -> list[Usable]:
    price_list = service.price_list or service.name
    default = service.default_model
    published = {default: prices.look_up(default, provider=price_list)} if default else {}
    published |= {
        model.id: prices.PublishedPrices(model)
        for model in sorted(prices.current_models(price_list), key=lambda model: -prices.version(model.id))
        if model.id.startswith(service.model_prefixes)
        and model.context_window
        and not _NOT_FOR_TEXT.search(model.id)
    }
    return [
        _priced(
            service.name,
            id_,
            (each and each.model.name) or id_,
            each.context_window if each else None,
            None if service.name == CHATGPT else each,
        )
        for id_, each in published.items()
    ]


def _priced(
    provider: str, id_: str, name: str, window: int | None, price: Price | prices.PublishedPrices | None
) -> Usable:
    cost = prices.cost_function(price)

    def rate(tokens: Tokens) -> float | None:
        whole, fixed = cost(tokens), cost(Tokens())
        return None if whole is None or fixed is None else round((whole - fixed) * 1000, 6)

    return Usable(
        f"{provider}:{id_}", provider, id_, name, window, rate(Tokens(input=1000)), rate(Tokens(output=1000))
    )
