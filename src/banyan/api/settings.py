"""The settings that a run would get, and what choosing a model entails. None of this needs the daemon."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from banyan.api.home import Home
from banyan.core.commands import Origin
from banyan.core.settings import Settings
from banyan.models import catalog, naming, services


def chosen(home: Home, origin: Origin, options: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """What the files, the environment and `options` set, and warnings. It has no model if nobody named one."""
    from banyan.runtime.setup.config import session_settings

    return session_settings(home, Path(origin.cwd), origin.env, options)


def model_in_use(settings: Settings, env: Mapping[str, str]) -> str | None:
    """The named model, else the default for the keys in `env`. None if it is left to a server."""
    return settings.model or (None if settings.base_url else services.default_model(env))


def model_of(provider: str, name: str | None) -> str:
    """The `model` setting for this provider's model, or for its default one."""
    return services.selector(provider, name)


def download_for(settings: Settings, model: str, env: Mapping[str, str]) -> str | None:
    """A sentence on what changing to this model would download, or None if nothing."""
    is_embedded = naming.is_embedded(naming.with_model(settings, model))
    return catalog.pending_download(model, env) if is_embedded else None


def options_kept(home: Home, origin: Origin, options: Mapping[str, Any], model: str) -> dict[str, Any]:
    """Those that still hold after changing to this model. A server, price or window may be the old one's."""
    old = chosen(home, origin, options)[0]
    new = naming.with_model(old, model)
    return {
        name: value for name, value in options.items() if getattr(old, name, None) == getattr(new, name, None)
    }
