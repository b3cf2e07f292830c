"""Hand a history to an SDK as `extra_body`, which it sends unexamined.

OpenAI's and Google's SDKs otherwise check every message against their types at every call. That takes
most of a call's time on the event loop, and pydantic-ai has already written the messages as they must be.
"""

import base64
from typing import Any


def shorten_openai(resource: Any, history_field: str) -> None:
    """`resource` is a client's `responses` or `chat.completions`."""
    create = resource.create

    def create_unexamined(**options: Any) -> Any:
        body = {history_field: options[history_field], **(options.get("extra_body") or {})}
        return create(**options | {history_field: [], "extra_body": body})

    resource.create = create_unexamined


def shorten_google(models: Any) -> None:
    """`models` is a client's `aio.models`. Each call also becomes one request, as its reservation assumes."""
    generate = models.generate_content_stream

    def generate_unexamined(*, model: str, contents: list[dict[str, Any]], config: dict[str, Any]) -> Any:
        written = [{**each, "parts": list(map(_google_part, each["parts"]))} for each in contents]
        http_options = {**(config.get("http_options") or {}), "extra_body": {"contents": written}}
        # The SDK would go on with a long or broken reply by itself, paying for the whole prompt each time.
        config = {**config, "http_options": http_options, "automatic_continuation": False}
        return generate(model=model, contents="replaced", config=config)

    models.generate_content_stream = generate_unexamined


def _google_part(part: dict[str, Any]) -> dict[str, Any]:
    return {_camel(name): _google_field(value) for name, value in part.items() if value is not None}


def _google_field(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.urlsafe_b64encode(value).decode()
    if isinstance(value, dict):
        return {name: _google_field(each) for name, each in value.items()}
    return value


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))
