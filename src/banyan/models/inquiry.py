"""Finding out about a model: from the user, the catalogue and the provider itself."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import quote

from banyan.models import prices
from banyan.models.chat import ollama
from banyan.models.chat.listing import LM_STUDIO, Listed, find_listed, get_if_served
from banyan.models.probing import key_headers, models_path
from banyan.models.provider import ModelSpec
from banyan.models.services import CHATGPT, CLOUDS, ModelService, Wire
from banyan.network.endpoint import Endpoint, is_loopback
from banyan.network.http import HttpClient

_TRUNCATING = (ollama.SOFTWARE, LM_STUDIO)
_REFUSING = ("vllm", "sglang")


@dataclass(frozen=True, slots=True)
class ModelFacts:
    spec: ModelSpec
    """With a window that is no larger than the one that the server has fixed."""
    listed: Listed
    published: prices.PublishedPrices | None = None
    predecessor: prices.PublishedPrices | None = None
    """The catalogue's nearest earlier version, if it has no window for this one."""
    may_truncate: bool = False

    @property
    def cost(self) -> prices.CostFunction:
        return prices.cost_function(self.spec.price or self.published or self.listed.price)


async def inquire(
    spec: ModelSpec, name: str, http: HttpClient, service: ModelService | None, notify: Callable[[str], None]
) -> ModelFacts:
    """Spends nothing. What cannot be found out is left unknown, and is no error."""
    endpoint, wire = http.endpoint, service.wire if service else "compatible"
    is_hosted = bool(service and (service.key_variables or service.name in CLOUDS))
    price_list = (service.price_list or service.name) if service and is_hosted else None
    listed = await find_listed(http, name, under_any_name=True) if wire == "compatible" else Listed(name)
    published = await _published(listed.name, endpoint, price_list)
    predecessor = None
    if service and price_list and not (published and published.context_window):
        if wire != "compatible" and service.name not in (CHATGPT, *CLOUDS):
            listed = await _ask_vendor(http, wire, name)
        predecessor = await asyncio.to_thread(prices.predecessor, name, price_list)
    if listed.software == ollama.SOFTWARE:
        spec = await ollama.fit_window(spec, http, listed.name, notify)
    may_truncate = listed.software in _TRUNCATING or not (is_hosted or listed.software in _REFUSING)
    return ModelFacts(spec, listed, published, predecessor, may_truncate)


async def _published(name: str, endpoint: Endpoint, price_list: str | None) -> prices.PublishedPrices | None:
    if price_list:
        return await asyncio.to_thread(prices.look_up, name, provider=price_list)
    if endpoint.url.scheme == "https" and not is_loopback(endpoint.url):  # no other host is on the list
        return await asyncio.to_thread(prices.look_up, name, url=endpoint.url.geturl())
    return None


async def _ask_vendor(http: HttpClient, wire: Wire, name: str) -> Listed:
    endpoint = http.endpoint
    if wire not in ("anthropic", "gemini"):
        return await find_listed(http, name, under_any_name=False)
    async with HttpClient(replace(endpoint, key=None)) as plain:
        url = endpoint.at(f"{models_path(wire)}/{quote(name.removeprefix('models/'), safe='')}")
        entry = await get_if_served(plain, url, key_headers(wire, endpoint.key))
    listed = Listed.of(name, entry if isinstance(entry, dict) else {})
    if wire == "gemini" or listed.context_window:
        return listed
    # Ollama, LM Studio and gateways serve Anthropic's protocol too, beside a list in OpenAI's form.
    async with HttpClient(
        replace(endpoint, url=endpoint.url._replace(path=f"{endpoint.url.path}/v1"))
    ) as other:
        return await find_listed(other, name, under_any_name=False)
