"""What a model's name means beside the other settings."""

from msgspec.structs import replace

from banyan.core.settings import Settings
from banyan.models import catalog
from banyan.models.services import LOCAL, split_selector


def is_embedded(settings: Settings) -> bool:
    return not settings.base_url and split_selector(settings.model or "")[0] == LOCAL


def is_greedy(settings: Settings) -> bool:
    """It always takes the likeliest token, so a second attempt would repeat the first."""
    return settings.temperature == 0 or (settings.temperature is None and is_embedded(settings))


def names_provider(name: str) -> bool:
    provider, colon, _ = name.strip().lower().partition(":")
    return provider == LOCAL or bool(colon and catalog.is_provider(provider))


def with_model(settings: Settings, name: str | None, base_url: object = None) -> Settings:
    """`settings` for another model. It is on the same server, unless it names a provider or has its own `base_url`."""
    if not name or name == settings.model:
        return settings
    if settings.base_url and base_url in (None, settings.base_url) and not names_provider(name):
        return replace(settings, model=name)
    unset = dict.fromkeys(
        ("base_url", "context_window", "max_output_tokens", "price", "tool_calls", "profile", "extra_body")
    )
    return replace(settings, model=name, **unset)
