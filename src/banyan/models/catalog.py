"""From a model's name to a provider. Keys and addresses come only from the client's `env`."""

import asyncio
from collections.abc import Callable, Mapping

from banyan import plugins
from banyan.core.errors import UsageError
from banyan.models import clouds, key_check
from banyan.models.chat.client import open_chat
from banyan.models.embedded.weights import describe_download, locate
from banyan.models.inquiry import inquire
from banyan.models.provider import ModelProvider, ModelSpec
from banyan.models.services import (
    CHATGPT,
    CLOUDS,
    LOCAL,
    SERVICES,
    ModelService,
    server_endpoint,
    service_named,
    split_selector,
)
from banyan.models.text_protocol import TextProtocol
from banyan.network.endpoint import Endpoint
from banyan.network.http import HttpClient


async def open_provider(
    spec: ModelSpec, env: Mapping[str, str], notify: Callable[[str], None]
) -> ModelProvider:
    """Raises UsageError for a bad name or URL or a missing key. `notify` is called on the event loop."""
    provider = await _open(spec, env, notify)
    usual = "text" if provider.info.small else "native"
    return TextProtocol(provider) if (spec.tool_calls or usual) == "text" else provider


async def _open(spec: ModelSpec, env: Mapping[str, str], notify: Callable[[str], None]) -> ModelProvider:
    if spec.base_url is not None:
        return await open_chat(spec, spec.name, server_endpoint(spec.base_url, env), None, notify)
    prefix, name = split_selector(spec.name)
    if prefix == LOCAL:
        from banyan.models.embedded.process import EmbeddedProvider

        embedded = EmbeddedProvider(spec, locate(name, env), env, notify)
        await embedded.start()
        return embedded
    service = service_named(prefix)
    if service is None and name and (plug_in := _plug_in(prefix)):
        from banyan.models.plugged import open_plugged

        return await open_plugged(spec, plug_in, name, env, notify)
    if service is None or not name:
        raise UsageError(
            f"{spec.name!r} does not name a model. Write PROVIDER:NAME, where PROVIDER is one of "
            f"{', '.join([*SERVICES, *plugins.names('providers')])}; or `local` for the embedded model; "
            "or give a server with --base-url. After installing a plug-in, run `banyan shutdown`."
        )
    endpoint = _endpoint(service, env)
    if service.wire == "compatible":
        return await open_chat(spec, name, endpoint, service, notify)
    spec.refuse("record_tokens", *(["extra_body"] if service.wire == "gemini" else []))
    async with HttpClient(endpoint) as http:
        facts = await inquire(spec, name, http, service, notify)
    loop = asyncio.get_running_loop()

    def open_off_the_loop() -> ModelProvider:
        from banyan.models.hosted.client import open_hosted

        return open_hosted(
            facts, endpoint, service, env, lambda line: loop.call_soon_threadsafe(notify, line)
        )

    return await asyncio.to_thread(open_off_the_loop)


def _endpoint(service: ModelService, env: Mapping[str, str]) -> Endpoint:
    return clouds.endpoint(service, env) if service.name in CLOUDS else service.endpoint(env)


async def try_key(name: str, base_url: str | None, env: Mapping[str, str]) -> key_check.Verdict | None:
    """None for a sign-in, a cloud's identity or a plug-in, which only a paid call would try."""
    if base_url is not None:
        return await key_check.try_key(server_endpoint(base_url, env), "compatible", name)
    prefix, name = split_selector(name)
    service = service_named(prefix)
    if service is None or service.name == CHATGPT or (service.name in CLOUDS and not service.key(env)):
        return None
    return await key_check.try_key(_endpoint(service, env), service.wire, name)


def _plug_in(prefix: str) -> str | None:
    return next((name for name in plugins.names("providers") if name.lower() == prefix), None)


def is_provider(prefix: str) -> bool:
    return bool(service_named(prefix) or _plug_in(prefix))


def known_models(env: Mapping[str, str]) -> list[dict[str, str]]:
    """The models that these keys can use. With any key, the first call blocks for half a second."""
    from banyan.models.usable import catalogued

    return [
        {"provider": each.provider, "id": each.id, "name": each.name, "selector": each.selector}
        for each in catalogued(env, lambda problem: None)
    ]


def pending_download(name: str, env: Mapping[str, str]) -> str | None:
    """A sentence on what opening this model would download, or None if nothing."""
    prefix, rest = split_selector(name)
    if prefix != LOCAL:
        return None
    weights = locate(rest, env)
    return None if weights.cached else describe_download(weights)
