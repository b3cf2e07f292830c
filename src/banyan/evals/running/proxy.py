"""Metering another harness: a proxy that holds the key, fixes the model, and caps and books each call."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import httptools

from banyan.api.client import origin
from banyan.core.errors import BanyanError, LimitReached, UsageError
from banyan.core.settings import Settings
from banyan.core.text import one_line
from banyan.core.usage import Tokens, Usage
from banyan.evals.running.jobs import Played
from banyan.evals.running.ledger import Meter
from banyan.models.budget import Account, Amount, Demand, Tab
from banyan.models.chat.http import HttpClient
from banyan.models.endpoint import Endpoint
from banyan.models.estimate import text_tokens
from banyan.models.pacing import Model
from banyan.models.services import ALIASES, SERVER_KEY_VARIABLE, SERVICES
from banyan.models.streams import EventSplitter
from banyan.runtime.host import Host, cancel_all
from banyan.runtime.models import Models

_MOST_REQUEST_BYTES = 64 << 20
# Each API's path, and its names for the output limit, the usual one first.
_APIS = {
    "/chat/completions": ("max_tokens", "max_completion_tokens"),
    "/responses": ("max_output_tokens",),
    "/messages": ("max_tokens",),
}
_FORWARDED = ("accept", "anthropic-version", "anthropic-beta", "openai-beta")


class Proxy:
    def __init__(self, host: Host, settings: Settings, meter: Meter, played: Played) -> None:
        self._settings, self._meter, self._played, self._models = settings, meter, played, Models(host)
        self._account = Account("harness", None, Amount.allowed_by(settings))
        self.limit: str | None = None
        """Why the attempt's own limits refused a call."""
        self.at_limit = asyncio.Event()
        self.failure: str | None = None
        """The provider's answer to the last call, if that was an error."""

    @asynccontextmanager
    async def serving(self, socket: Path) -> AsyncIterator[None]:
        calls: list[asyncio.Task[None]] = []
        server = await asyncio.start_unix_server(
            lambda reader, writer: calls.append(asyncio.create_task(self._serve(reader, writer))), socket
        )
        self._played.book("root", Usage())
        try:
            yield
        finally:
            server.close()
            await cancel_all(calls)
            await self._models.aclose()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            try:
                await self._call(await _Request.read(reader), writer)
            except BanyanError as error:
                if isinstance(error, LimitReached):
                    self.limit = str(error)
                    self.at_limit.set()
                body = json.dumps({"error": {"type": "invalid_request_error", "message": str(error)}})
                writer.write(_head(400, "application/json") + body.encode())
            await writer.drain()

    async def _call(self, request: "_Request", writer: asyncio.StreamWriter) -> None:
        api, body = request.checked()
        endpoint, prefix, limit_name = _upstream(self._settings, api)
        model = await self._models.open(self._settings, origin().env, lambda _: None)
        asked = [body.pop(name) for name in _APIS[api] if isinstance(body.get(name), int)]
        size = text_tokens(request.body.decode(errors="replace"))
        demand = Demand(
            size, max(1, min(asked or [model.max_output_tokens])), model.provider.cost_usd, 1, 0, size
        )
        reservation = await self._account.reserve(lambda: demand)
        try:
            async with self._meter.sponsor(demand._replace(output_tokens=reservation.output_tokens)) as tab:
                body |= {"model": model_name(self._settings), limit_name: tab.output_tokens}
                if api == "/chat/completions" and body.get("stream"):
                    body["stream_options"] = {"include_usage": True}
                headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
                headers["Content-Type"] = "application/json"
                if api == "/messages" and endpoint.key:
                    headers["x-api-key"] = endpoint.key
                await self._forward(
                    HttpClient(endpoint), prefix + api, headers, body, writer, model, size, tab
                )
        finally:
            self._account.release(reservation)

    async def _forward(
        self,
        http: HttpClient,
        path: str,
        headers: dict[str, str],
        body: dict[str, Any],
        writer: asyncio.StreamWriter,
        model: Model,
        size: int,
        tab: Tab,
    ) -> None:
        received, status = bytearray(), None
        try:
            async with http.request("POST", path, headers, [json.dumps(body).encode()]) as response:
                status = response.status
                writer.write(_head(status, response.headers.get("content-type", "application/json")))
                while data := await response.read():
                    received += data
                    # A provider's refusal may quote the key.
                    writer.write(data if status == 200 else _without(http.endpoint.key, data))
            said = _without(http.endpoint.key, bytes(received)).decode(errors="replace")
            self.failure = None if status == 200 else f"HTTP {status}: {one_line(said, 300)}"
        except OSError as error:
            self.failure = f"{http.endpoint.url.netloc} could not be reached: {error}"
            if status is None:
                status = 502
                writer.write(_head(status, "text/plain") + self.failure.encode())
        finally:
            http.close()
            if status in (200, None):
                # With no report, as when it was cut off, the most that it can have been.
                tokens = _reported(bytes(received)) or Tokens(
                    input=size, output=min(len(received), tab.output_tokens)
                )
                tab.usage = Usage(tokens.input, tokens.cached, tokens.output, model.provider.cost_usd(tokens))
                tab.hit_limit = tokens.output >= tab.output_tokens
            self._account.book(Amount.of(tab.usage, status == 200))
            self._played.book("root" if status == 200 else "retries", tab.usage)


class _Request:
    """One HTTP request. The `on_` methods are the parser's."""

    def __init__(self) -> None:
        self.url, self.body, self.is_whole = b"", bytearray(), False
        self.headers: dict[str, str] = {}

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> "_Request":
        parser = httptools.HttpRequestParser(request := cls())
        size = 0
        while not request.is_whole:
            size += len(data := await reader.read(1 << 16))
            if not data or size > _MOST_REQUEST_BYTES:
                raise UsageError("The request is incomplete, or larger than 64 MiB.")
            try:
                parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise UsageError("Banyan's proxy takes only plain HTTP requests.") from None
        return request

    def checked(self) -> tuple[str, dict[str, Any]]:
        api = self.url.decode(errors="replace").partition("?")[0].removeprefix("/v1")
        with suppress(ValueError):
            if (
                api in _APIS
                and isinstance(body := json.loads(self.body), dict)
                and body.get("n") in (None, 1)
            ):
                return api, body
        raise UsageError(
            f"Banyan's proxy takes JSON for one reply at {', '.join(f'/v1{each}' for each in _APIS)}."
        )

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.is_whole = True


def model_name(settings: Settings) -> str:
    """The model, as its server calls it."""
    name = settings.model or ""
    return name if settings.base_url else re.split("[:/]", name, maxsplit=1)[-1]


def _upstream(settings: Settings, api: str) -> tuple[Endpoint, str, str]:
    """The model's server, what its paths start with, and its name for the output limit."""
    env, names = origin().env, _APIS[api]
    if settings.base_url:
        return Endpoint.resolve(settings.base_url, env.get(SERVER_KEY_VARIABLE), env), "", names[0]
    provider = re.split("[:/]", settings.model or "")[0].lower()
    service = SERVICES.get(ALIASES.get(provider, provider))
    if not service or service.wire not in ("anthropic", "responses", "chat", "compatible"):
        raise UsageError(f"Banyan cannot pass calls on to {settings.model}. Serve it, and give --base-url.")
    return service.endpoint(env), "/v1" * (service.wire == "anthropic"), names[-(service.wire == "responses")]


def _reported(content: bytes) -> Tokens | None:
    """The usage in a reply of any of the three APIs, streamed or not."""
    splitter, usage = EventSplitter(), dict[str, Any]()
    for data in (*splitter.feed(content), *splitter.finish(), content):
        with suppress(ValueError, AttributeError):
            event = json.loads(data)
            found = (
                event.get("usage") or (event.get("message") or event.get("response") or {}).get("usage") or {}
            )
            usage |= {name: value for name, value in found.items() if value}
    if not usage:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    among, written = details.get("cached_tokens") or 0, usage.get("cache_creation_input_tokens", 0)
    return Tokens(
        input=(usage.get("prompt_tokens") or usage.get("input_tokens", 0)) - among + written,
        cached=among or usage.get("cache_read_input_tokens", 0),
        output=usage.get("completion_tokens") or usage.get("output_tokens", 0),
        cache_write=written,
    )


def _head(status: int, content_type: str) -> bytes:
    return f"HTTP/1.1 {status} -\r\nContent-Type: {content_type}\r\nConnection: close\r\n\r\n".encode(
        "latin-1"
    )


def _without(key: str | None, data: bytes) -> bytes:
    return data.replace(key.encode(), b"[redacted]") if key else data
