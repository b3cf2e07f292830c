"""Asking a server about itself, by requests that spend nothing."""

import asyncio
from collections.abc import Mapping

from banyan.models.services import Wire
from banyan.network.http import HttpClient, read_body


async def probe(
    http: HttpClient,
    url: str,
    patience_s: float | None = None,
    headers: Mapping[str, str] | None = None,
    body: object = None,
) -> tuple[int, bytes]:
    """The answer's status and content. A `body` is posted as JSON. Raises OSError, for a timeout too."""
    method = "POST" if body else "GET"
    async with asyncio.timeout(patience_s), http.request(method, url, headers, json=body) as response:
        return response.status, await read_body(response)


def models_path(wire: Wire) -> str:
    return {"anthropic": "/v1/models", "gemini": "/v1beta/models"}.get(wire, "/models")


def key_headers(wire: Wire, key: str | None) -> dict[str, str]:
    version = {"anthropic-version": "2023-06-01"} if wire == "anthropic" else {}
    if not key:
        return version
    if wire == "anthropic":
        return version | {"x-api-key": key}
    return {"x-goog-api-key": key} if wire == "gemini" else {"Authorization": f"Bearer {key}"}
