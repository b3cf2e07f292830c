"""A user's keys, sign-in and default model. Functions raise UsageError, and none needs the daemon."""

import asyncio
import importlib
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from banyan import plugins
from banyan.core.errors import UsageError
from banyan.guest.text import read_text
from banyan.models.services import (
    CHATGPT,
    SERVER_KEY_VARIABLE,
    SERVICES,
    provider_name,
    server_endpoint,
    variables_set,
    with_keys,
)
from banyan.network.endpoint import Endpoint, checked_key
from banyan.store import keys
from banyan.store.home import KEYS_HOME_VARIABLE, Home, private_folder, write_private

if TYPE_CHECKING:
    from banyan.models.usable import Usable

PROVIDERS = {
    name: service.key_variables[0]
    for name, service in SERVICES.items()
    if service.key_variables and name != CHATGPT
}
"""The model providers that take a key, each with its variable."""
OTHER_KEYS = {"server": SERVER_KEY_VARIABLE, "serper": "SERPER_API_KEY", "brave": "BRAVE_API_KEY"}
PLAN, PLAN_MODEL = CHATGPT, f"{CHATGPT}:{SERVICES[CHATGPT].default_model}"
"""The provider that is signed in to and has no key, and its default model."""

_DEFAULT_LINE = re.compile(r"""(?im)^[ \t]*["']?(model|base[-_]url)["']?[ \t]*=.*\n?""")


def keys_found(home: Home, env: Mapping[str, str]) -> list[str]:
    """The model providers that have a key or a sign-in, in the environment or stored."""
    variables = with_keys(env, keys.read(home))
    return [name for name, service in SERVICES.items() if service.key(variables)]


def stored(home: Home) -> list[str]:
    """What `forget` can remove."""
    names = {service.key_variables[0]: name for name, service in SERVICES.items() if service.key_variables}
    names |= {variable: name for name, variable in OTHER_KEYS.items()}
    found = keys.read(home)
    if found.keys() - names.keys():
        names |= {variable: name for name, variable in _plugged().items()}
    return [names.get(variable, variable) for variable in found]


def variables_in_use(provider: str, env: Mapping[str, str]) -> list[str]:
    """Those in `env` that hold the provider's key. They come before a stored one."""
    return variables_set(variable_of(provider), env)


def key_sources(home: Home, env: Mapping[str, str]) -> dict[str, list[str]]:
    """Every provider, with where it has a key: each "$VARIABLE", then "stored"."""
    variables = {CHATGPT: ""} | PROVIDERS | OTHER_KEYS
    sources = {name: [f"${each}" for each in variables_set(key, env)] for name, key in variables.items()}
    for name in stored(home):
        sources.setdefault(name, []).append("stored")
    return sources


def without_keys(env: Mapping[str, str]) -> dict[str, str]:
    """An environment in which no model provider has a key, set or stored."""
    from banyan.models.services import KEY_VARIABLES

    kept = {name: value for name, value in env.items() if name not in KEY_VARIABLES}
    return kept | {KEYS_HOME_VARIABLE: str(private_folder() / "no-keys")}


def variable_of(provider: str) -> str:
    name = provider_name(provider)
    if name == CHATGPT:
        return SERVICES[CHATGPT].key_variables[0]
    if variable := (PROVIDERS | OTHER_KEYS).get(name) or _plugged().get(name):
        return variable
    known = ", ".join([*PROVIDERS, CHATGPT, *_plugged(), *OTHER_KEYS])
    raise UsageError(f"That is not a provider that takes a key. Choose from: {known}.")  # It may be a key.


def _plugged() -> dict[str, str]:
    """`banyan models` reports the plug-ins that cannot be loaded."""
    found = {}
    for name in plugins.names("providers"):
        from banyan.models.plugged import load

        with suppress(UsageError):
            if variable := load(name).key_variable:
                found[name.lower()] = variable
    return found


def save_key(home: Home, provider: str, key: str) -> None:
    variable = variable_of(provider)
    if variable in SERVICES[CHATGPT].key_variables:
        raise UsageError("A ChatGPT plan has no key. Sign in with: banyan login chatgpt")
    keys.change(home, add={variable: _as_pasted(key, variable)})


def _as_pasted(key: str, variable: str) -> str:
    """A key may come with quotes, or as a line of a `.env` file."""
    key = re.sub(rf"^(export\s+)?{variable}\s*=\s*", "", key.strip()).strip("\"'“”‘’")  # noqa: RUF001
    if not checked_key(key):
        raise UsageError("The key is empty. Nothing was stored.")
    if " " in key:
        raise UsageError("The key holds a space, which no key has. Copy it again.")
    return key


async def server_refuses(url: str, env: Mapping[str, str], key: str | None = None) -> bool:
    """Whether the server wants a key other than `key`, or than the one in `env` if that is None."""
    from banyan.models.key_check import is_refused

    given = {} if key is None else {SERVER_KEY_VARIABLE: _as_pasted(key, SERVER_KEY_VARIABLE)}
    return await is_refused(server_endpoint(url, {**env, **given}))


async def sign_in(home: Home, show_url: Callable[[str], object], port: int = 1455) -> None:
    """Sign in to a ChatGPT plan. Waits, until cancelled, for the user to open the URL and approve."""
    home.create()
    chatgpt = await asyncio.to_thread(importlib.import_module, "banyan.models.hosted.chatgpt")
    await chatgpt.sign_in(home.sign_in, show_url, port)
    keys.change(home, add={variable_of(CHATGPT): str(home.sign_in)})


def forget(home: Home, provider: str) -> bool:
    """Returns whether anything was stored. A plug-in's key that outlived the plug-in goes by its variable."""
    found = keys.read(home)
    variable = provider if provider in found else variable_of(provider)
    if variable in found:
        keys.change(home, remove=[variable])
    if variable == variable_of(CHATGPT):
        home.sign_in.unlink(missing_ok=True)
    return variable in found


def save_default(home: Home, model: str | None, base_url: str | None) -> None:
    """Set both in the home's `config.toml`, keeping its other settings and its comments."""
    if base_url:
        Endpoint.resolve(base_url, None, {})
    path = (home.path / "config.toml").resolve()
    chosen = {
        name: value.strip() for name, value in (("model", model), ("base_url", base_url)) if value is not None
    }
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in chosen.items() if value]
    try:
        text = "".join(lines) + _without_default(read_text(path) if path.exists() else "")
        tomllib.loads(text)
        home.create()
        write_private(path, text.encode())
    except (OSError, ValueError) as error:
        raise UsageError(f"The settings in {path} cannot be changed: {error}.") from None


def _without_default(text: str) -> str:
    """A line that only looks like the setting, as one inside a long prompt can, is kept."""
    for line in reversed(list(_DEFAULT_LINE.finditer(text))):
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(text[: line.start()])  # Fails inside a string.
            text = text[: line.start()] + text[line.end() :]
    return text


async def usable_models(
    home: Home,
    env: Mapping[str, str],
    base_url: str | None = None,
    warn: Callable[[str], None] | None = None,
) -> list["Usable"]:
    """What the keys, the plug-ins and the configured servers offer, and the embedded model.

    A source that fails is reported to `warn`. Without that, only a failure of `base_url` is, by raising.
    """
    from banyan.models.usable import usable

    return await usable(with_keys(env, keys.read(home)), base_url, warn)
