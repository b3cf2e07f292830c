"""Trying a key, by requests that cannot be billed."""

from dataclasses import replace
from typing import Literal
from urllib.parse import quote

from banyan.core.errors import ProviderError
from banyan.models.failures import connection_failure, http_failure
from banyan.models.probing import key_headers, models_path, probe
from banyan.models.services import Wire
from banyan.network.endpoint import Endpoint
from banyan.network.http import HttpClient

Verdict = Literal["accepted", "not needed", "unclear"]

_PATIENCE_S = 10.0
_CALL_PATHS = {
    "anthropic": "/v1/messages",
    "responses": "/responses",
    "gemini": "/v1beta/models/{}:generateContent",
    "converse": "/model/{}/converse",
}


async def try_key(endpoint: Endpoint, wire: Wire, model: str) -> Verdict:
    """Raises ProviderError if the server cannot be reached, refuses the key, or says that it has no credit.

    A list of models proves a key only if the list needs one. Otherwise the server gets a call with no
    messages, which it must refuse: for the key, or else for being empty.
    """
    async with HttpClient(replace(endpoint, key=None)) as http:

        async def send(path: str, key: str | None, body: object = None) -> tuple[int, bytes]:
            headers = key_headers(wire, key) | {"X-Banyan-Purpose": "other"}
            try:
                return await probe(http, endpoint.at(path), _PATIENCE_S, headers, body)
            except OSError as error:
                raise connection_failure(endpoint, error) from None

        status, said = await send(models_path(wire), endpoint.key)
        if status == 401:  # A key that may call models may yet be forbidden to list them, by a 403.
            raise http_failure(status, {}, said, endpoint.key)
        if status == 200 and not endpoint.key and b'"llamacpp"' not in said:  # Its list is always public.
            return "not needed"
        if status == 200 and endpoint.key and (await send(models_path(wire), None))[0] in (401, 403):
            return "accepted"
        listing = http_failure(status, {}, said, endpoint.key)
        path = _CALL_PATHS.get(wire, "/chat/completions").format(quote(model, safe=""))
        status, said = await send(path, endpoint.key, _empty_call(wire, model))
    failure = http_failure(status, {}, said, endpoint.key)
    if status >= 400 and failure.fault in ("auth", "quota"):
        raise failure
    if status in (200, 400, 422):
        return "accepted" if endpoint.key else "not needed"
    if listing.fault == "auth":
        raise listing
    return "unclear"


async def is_refused(endpoint: Endpoint) -> bool:
    """Whether a Chat server wants a key, or another one. One that is out of reach wants nothing."""
    try:
        await try_key(endpoint, "compatible", "")
    except ProviderError as error:
        return error.fault == "auth"
    return False


def _empty_call(wire: Wire, model: str) -> dict[str, object]:
    if wire == "gemini":
        return {"contents": []}
    return {"model": model, "input": []} if wire == "responses" else {"model": model, "messages": []}
