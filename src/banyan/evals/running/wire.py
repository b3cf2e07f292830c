"""What the proxy knows of the three model APIs: their requests, their servers, and what their replies report."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from banyan.api.client import origin
from banyan.core.errors import UsageError
from banyan.core.settings import Settings
from banyan.core.usage import Tokens
from banyan.models.reported import reported_tokens
from banyan.models.services import SERVER_KEY_VARIABLE, service_named, split_selector
from banyan.models.streams import EventSplitter
from banyan.network.endpoint import Endpoint

# Each API's path, and its names for the output limit: the usual one first, and OpenAI's own last.
_APIS = {
    "/chat/completions": ("max_tokens", "max_completion_tokens"),
    "/responses": ("max_output_tokens",),
    "/messages": ("max_tokens",),
}
_FORWARDED = ("accept", "anthropic-version", "anthropic-beta", "openai-beta")


class NotACall(UsageError):
    """A request that is no model call, such as for a list of models. A harness can do without it."""


class HarnessCall(NamedTuple):
    """A harness's request, without its own output limit."""

    api: str
    headers: dict[str, str]
    body: dict[str, Any]
    text: str
    output_tokens: int | None


def read_call(path: str, headers: Mapping[str, str], content: bytes) -> HarnessCall:
    api = path.removeprefix("/v1")
    advice = f"Banyan's proxy takes JSON for one reply at {', '.join(f'/v1{each}' for each in _APIS)}."
    if api not in _APIS:
        raise NotACall(advice)
    body = json_object(content)
    if not body or body.get("n") not in (None, 1):
        raise UsageError(advice)
    asked = [body.pop(name) for name in _APIS[api] if isinstance(body.get(name), int)]
    forwarded = {name: headers[name] for name in _FORWARDED if name in headers}
    return HarnessCall(api, forwarded, body, content.decode(errors="replace"), min(asked, default=None))


class Upstream(NamedTuple):
    """The server of an arm's model."""

    endpoint: Endpoint
    model: str
    wire: str = "compatible"

    @classmethod
    def of(cls, settings: Settings) -> "Upstream":
        """Raises UsageError for a model whose server speaks none of the three APIs."""
        env, model = origin().env, model_name(settings)
        if settings.base_url:
            return cls(Endpoint.resolve(settings.base_url, env.get(SERVER_KEY_VARIABLE), env), model)
        provider = split_selector(settings.model or "")[0]
        service = service_named(provider)
        if not service or service.wire not in ("anthropic", "responses", "chat", "compatible"):
            raise UsageError(
                f"Banyan cannot pass another harness's calls on to {settings.model}. "
                "Serve it, and give --base-url."
            )
        return cls(service.endpoint(env), model, service.wire)

    def request(self, call: HarnessCall, output_tokens: int) -> tuple[str, dict[str, str], bytes]:
        """The URL, headers and body that make `call` on our model, with our key and this output limit."""
        limit = _APIS[call.api][-1 if self.wire == "responses" else 0]
        body = call.body | {"model": self.model, limit: output_tokens}
        if call.api == "/chat/completions" and body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        headers = call.headers | {"Content-Type": "application/json"}
        if call.api == "/messages" and self.endpoint.key:
            headers["x-api-key"] = self.endpoint.key
        prefix = "/v1" if self.wire == "anthropic" else ""
        return self.endpoint.at(prefix + call.api), headers, json.dumps(body).encode()


def model_name(settings: Settings) -> str:
    """The model, as its server calls it."""
    name = settings.model or ""
    return name if settings.base_url else split_selector(name)[1] or name


class Reported(NamedTuple):
    tokens: Tokens | None
    error: str | None
    """A provider that fails in the middle of a stream has already sent status 200."""


def reported(content: bytes) -> Reported:
    """From a reply of any of the three APIs, streamed or not."""
    usage, error = dict[str, Any](), None
    for event in objects_in(content):
        if event.get("type") == "error":
            error = event
        for part in (event, event.get("message"), event.get("response")):
            if isinstance(part, dict):
                error = part.get("error") or error
                if isinstance(found := part.get("usage"), dict):
                    usage |= {name: value for name, value in found.items() if value}
    return Reported(reported_tokens(usage), json.dumps(error) if error else None)


def objects_in(content: bytes) -> list[dict[str, Any]]:
    """The events of a stream, or a whole reply."""
    splitter = EventSplitter()
    return list(map(json_object, (*splitter.feed(content), *splitter.finish(), content)))


def json_object(data: bytes) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(data), dict):
            return found
    return {}
