"""From a model's name to a provider. Keys and addresses come only from the client's `env`."""

import asyncio
import re
from collections.abc import Callable, Mapping

from banyan.core.errors import UsageError
from banyan.models import prices
from banyan.models.chat.client import open_chat
from banyan.models.embedded.weights import DownloadRefused, describe_download, locate
from banyan.models.endpoint import Endpoint
from banyan.models.provider import ModelSpec, Provider
from banyan.models.services import ALIASES, KEY_VARIABLES, SERVER_KEY_VARIABLE, SERVICES, Service
from banyan.models.text_protocol import TextProtocol

__all__ = [
    "KEY_VARIABLES",
    "DownloadRefused",
    "default_model",
    "known_models",
    "open_provider",
    "pending_download",
]

LOCAL = "local"

_NOT_FOR_TEXT = re.compile(
    r"embed|image|banana|audio|realtime|live|tts|transcribe|voice|ocr|guard", re.IGNORECASE
)


async def open_provider(spec: ModelSpec, env: Mapping[str, str], notify: Callable[[str], None]) -> Provider:
    """Raises UsageError for a bad name or URL or a missing key. `notify` is called on the event loop."""
    provider = await _open(spec, env, notify)
    usual = "text" if provider.info.small else "native"
    return TextProtocol(provider) if (spec.tool_calls or usual) == "text" else provider


async def _open(spec: ModelSpec, env: Mapping[str, str], notify: Callable[[str], None]) -> Provider:
    if spec.base_url is not None:
        endpoint = Endpoint.resolve(spec.base_url, env.get(SERVER_KEY_VARIABLE), env)
        return await open_chat(spec, spec.name, endpoint, None, notify)
    prefix, name = _split(spec.name)
    if prefix == LOCAL:
        from banyan.models.embedded.process import EmbeddedProvider

        embedded = EmbeddedProvider(spec, locate(name, env), env, notify)
        await embedded.start()
        return embedded
    service = SERVICES.get(ALIASES.get(prefix, prefix))
    if service is None or not name:
        raise UsageError(
            f"{spec.name!r} does not name a model. Write PROVIDER:NAME, where PROVIDER is one of "
            f"{', '.join(SERVICES)}; or `local` for the embedded model; or give a server with --base-url."
        )
    endpoint = service.endpoint(env)
    if service.wire == "compatible":
        return await open_chat(spec, name, endpoint, service, notify)
    loop = asyncio.get_running_loop()

    def open_off_the_loop(service: Service) -> Provider:
        from banyan.models.hosted.client import open_hosted

        return open_hosted(
            spec, name, endpoint, service, env, lambda line: loop.call_soon_threadsafe(notify, line)
        )

    return await asyncio.to_thread(open_off_the_loop, service)


def _split(selector: str) -> tuple[str, str]:
    prefix, *rest = re.split("[:/]", selector.strip(), maxsplit=1)
    return prefix.lower(), "".join(rest)


def default_model(env: Mapping[str, str]) -> str:
    for service in SERVICES.values():
        if service.default_model and service.key(env):
            return f"{service.name}:{service.default_model}"
    return LOCAL


def known_models(env: Mapping[str, str]) -> list[dict[str, str]]:
    """The models that these keys can use. With any key, the first call blocks for half a second."""
    models = [
        {"provider": service.name, "id": id_, "name": name, "selector": f"{service.name}:{id_}"}
        for service in SERVICES.values()
        if service.key(env)
        for id_, name in _text_models(service).items()
    ]
    return [
        *models,
        {"provider": LOCAL, "id": "SmolLM3-3B", "name": "SmolLM3 3B (embedded)", "selector": LOCAL},
    ]


def _text_models(service: Service) -> dict[str, str]:
    names = {service.default_model: service.default_model} if service.default_model else {}
    return names | {
        model.id: model.name or model.id
        for model in prices.current_models(service.price_list or service.name)
        if model.id.startswith(service.model_prefixes)
        and model.context_window
        and not _NOT_FOR_TEXT.search(model.id)
    }


def pending_download(name: str, env: Mapping[str, str]) -> str | None:
    """A sentence on what opening this model would download, or None if nothing."""
    prefix, rest = _split(name)
    if prefix != LOCAL:
        return None
    weights = locate(rest, env)
    return None if weights.cached else describe_download(weights)
