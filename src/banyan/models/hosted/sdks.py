"""Build a pydantic-ai model on an SDK client that has our key, address and transport, and never retries."""

from collections.abc import Mapping
from typing import Any

import httpx2
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from banyan.models.endpoint import Endpoint
from banyan.models.services import Service


def build_model(
    service: Service, name: str, endpoint: Endpoint, http: httpx2.AsyncClient, env: Mapping[str, str]
) -> Model:
    """Only the SDK that this service needs is imported."""
    url, key = endpoint.url.geturl(), endpoint.key
    options: dict[str, Any]
    if service.wire == "gemini":
        options = {"api_key": key, "base_url": url, "http_client": http}
    elif service.wire == "anthropic":
        from anthropic import AsyncAnthropic

        anthropic = AsyncAnthropic(api_key=key, base_url=url, http_client=http, max_retries=0)
        # Each SDK adds headers from this process's environment, which may be another client's.
        anthropic._custom_headers = {}
        options = {"anthropic_client": anthropic}
    else:
        from openai import AsyncOpenAI

        openai = AsyncOpenAI(api_key=key, base_url=url, http_client=http, max_retries=0)
        account = env if service.name == "openai" else {}
        openai.organization = account.get("OPENAI_ORG_ID")
        openai.project = account.get("OPENAI_PROJECT_ID")
        openai._custom_headers = {}
        options = {"openai_client": openai}
    provider = infer_provider_class(service.name)(**options)
    return infer_model(f"{service.name}:{name}", lambda _: provider)
