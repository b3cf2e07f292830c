"""Providers that installed packages add. `banyan.providers` is the public face of this module."""

import asyncio
import dataclasses
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from banyan import plugins
from banyan.core.errors import ProviderError, UsageError
from banyan.core.messages import AssistantMessage, Text
from banyan.core.text import valid_unicode
from banyan.core.usage import Price, Tokens
from banyan.models import limits, prices, provider
from banyan.models.chat.client import open_chat
from banyan.models.chat.listing import Listed
from banyan.models.failures import library_failure
from banyan.models.inquiry import ModelFacts
from banyan.models.provider import ModelInfo, ModelSpec, OnDelta, Reply, Request
from banyan.models.reported import believable, reported_cost
from banyan.models.services import ModelService
from banyan.models.streams import EnoughRead


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    context_window: int | None = None
    price: Price | None = None


@dataclass(frozen=True, slots=True)
class Call:
    model: str
    request: Request
    key: str | None = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    """Of the command that started the run. `os.environ` is the daemon's."""
    on_delta: OnDelta
    """Takes "text", "reasoning" or "call", and a piece of the reply. It shows progress, and averts a stall."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """Give either `url`, the address of an OpenAI-compatible Chat server, or `complete`.

    `complete` makes one attempt, and returns a `Reply`, or only its text. It must let cancellation through.
    Banyan retries, waits and books: raise `ProviderError` to say what could help.
    """

    url: str | None = None
    complete: Callable[[Call], Awaitable[Reply | str]] | None = None
    key_variable: str | None = None
    """Ends in _KEY or _TOKEN, which keeps it from cells. `banyan login` can store it."""
    models: Sequence[Model] = ()
    """For `banyan models`, windows and prices. Other names are accepted too."""

    def __post_init__(self) -> None:
        if (self.url is None) == (self.complete is None):
            raise ValueError("A provider takes either url or complete.")
        if self.key_variable and not re.fullmatch(r"\w+_(KEY|TOKEN)", self.key_variable):
            raise ValueError("key_variable must end in _KEY or _TOKEN.")


def load(name: str) -> Provider:
    if not isinstance(found := plugins.load("providers", name), Provider):
        raise UsageError(f"The plug-in {name} is not a banyan.providers.Provider.")
    return found


async def open_plugged(
    spec: ModelSpec, prefix: str, name: str, env: Mapping[str, str], notify: Callable[[str], None]
) -> provider.ModelProvider:
    plugged = await asyncio.to_thread(load, prefix)
    known = next((model for model in plugged.models if model.name == name), Model(name))
    spec = dataclasses.replace(
        spec, context_window=spec.context_window or known.context_window, price=spec.price or known.price
    )
    variables = (plugged.key_variable,) if plugged.key_variable else ()
    service = ModelService(prefix, "compatible", plugged.url or "http://in-process", variables)
    endpoint = service.endpoint(env)
    if plugged.complete is None:
        return await open_chat(spec, name, endpoint, service, notify)
    spec.refuse("top_p", "sampling_seed", "extra_body", "record_tokens")
    selector = f"{prefix}:{name}"
    info = limits.describe(ModelFacts(spec, Listed(name)), selector, endpoint.origin(selector), notify)
    return _Function(plugged.complete, spec, name, info, endpoint.key, env)


@dataclass(frozen=True, slots=True, repr=False)
class _Function:
    function: Callable[[Call], Awaitable[Reply | str]]
    spec: ModelSpec
    model: str
    info: ModelInfo
    key: str | None
    env: Mapping[str, str]

    def cost_usd(self, tokens: Tokens) -> float | None:
        return prices.cost_function(self.spec.price)(tokens)

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        text: list[str] = []

        def report(kind: provider.DeltaKind, piece: str) -> None:
            if kind == "text":
                text.append(piece)
            on_delta(kind, valid_unicode(piece))

        if request.temperature is None:
            request = dataclasses.replace(request, temperature=self.spec.temperature)
        try:
            try:
                reply = await self.function(Call(self.model, request, self.key, self.env, report))
            except EnoughRead:
                reply = "".join(text)
            return self._checked(reply)
        except ProviderError:
            raise
        except Exception as error:
            may_pass = isinstance(error, ConnectionError | TimeoutError)
            raise library_failure("transient" if may_pass else "rejected", error, self.key) from None

    def _checked(self, reply: Reply | str) -> Reply:
        """What cannot be stored and read back would break the session for good."""
        if isinstance(reply, str):
            reply = Reply(AssistantMessage((Text(valid_unicode(reply)),)), "end", None)
        reply = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
        said = reply.tokens or Tokens()
        tokens = believable(said.input + said.cached, said.cached, said.output, said.cache_write)
        return Reply(
            AssistantMessage(reply.message.parts, self.info.origin),
            reply.stop,
            tokens,
            reply.reason,
            reported_cost(reply.cost_usd),
        )

    async def aclose(self) -> None:
        """A plug-in keeps its own connections."""
