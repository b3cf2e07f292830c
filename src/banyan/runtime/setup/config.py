"""Settings from their sources: flags, then `BANYAN_*`, then the project's file, then the user's."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Learn
from banyan.core.setting_values import SETTING_NAMES, apply, read_schema
from banyan.core.settings import LIMITS, HostSettings, Settings, flag
from banyan.core.text import listing
from banyan.guest.text import NotTextError, decode, unix_lines
from banyan.models.naming import names_provider, with_model
from banyan.store.home import Home, user_config_folder
from banyan.store.trust import is_trusted

_PATHS = ("allow_read", "allow_write", "hide", "tools", "mcp_config")
_OF_THE_MODEL = (
    "model",
    "base_url",
    "context_window",
    "max_output_tokens",
    "price",
    "tool_calls",
    "extra_body",
)
_ADDED_TO = (*_PATHS, "protect", "pass_env")
# A project's file may be the work of a stranger, or of the agent. Until it is trusted it cannot set these,
_NEED_TRUST = (
    *("base_url", "python", "tools", "allow_read", "allow_write", "pass_env", "price"),
    *("extra_body", "record_tokens"),
    *("autonomous", "goal", "gate", "schema", "mcp_config", "trace", "notify", "notify_timeout"),
    *("best_of", "attempt_model", "audit", "audit_model", "audit_rounds"),
    *("machine", "workdir", "machines"),
)
# raise these,
_CEILINGS = (*LIMITS, "max_depth", "max_agents", "max_concurrency", "memory_limit", "process_limit")
# or download a model with these.
_MODELS = ("model", "child_model", "fallback_model")


class SettingsFile(NamedTuple):
    path: Path
    content: bytes
    values: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "SettingsFile":
        import tomllib

        try:
            content = path.read_bytes()
            return cls(path, content, tomllib.loads(unix_lines(decode(content).text)))
        except (OSError, NotTextError, tomllib.TOMLDecodeError) as error:
            raise UsageError(f"The settings in {path} cannot be read: {error}.") from None

    def where(self, key: str) -> str:
        return f"{key} in {self.path}"


def session_settings(
    home: Home, cwd: Path, env: Mapping[str, str], options: Mapping[str, Any]
) -> tuple[Settings, list[str]]:
    """The settings, and a warning if the project's file asks for what it is not trusted with."""
    settings, warnings = _from_all_sources(home, cwd, env, options)
    if settings.bare:
        # Without these it would fall back to another model. A run that names its own has no need of them.
        model = str(options.get("model") or "")
        kept = () if names_provider(model) or (model and options.get("base_url")) else _OF_THE_MODEL
        usual = Settings(bare=True, **{name: getattr(settings, name) for name in kept})
        return layer(usual, options, cwd, env), []
    return settings, warnings


def _from_all_sources(
    home: Home, cwd: Path, env: Mapping[str, str], options: Mapping[str, Any]
) -> tuple[Settings, list[str]]:
    settings, warnings = Settings(), []
    for file in _user_files(home, env):
        settings = layer(settings, file.values, file.path.parent, env, file.where)
    if project := project_file(cwd):
        wanted = layer(settings, project.values, project.path.parents[1], env, project.where)
        refused = [] if is_trusted(home, project.path, project.content) else _needing_trust(settings, wanted)
        settings = replace(wanted, **{name: getattr(settings, name) for name in refused})
        if refused:
            warnings.append(
                f"Ignoring {listing(refused)} in {project.path}. Read the file, then run `banyan trust`."
            )
    # A saved server, price and window are the saved model's. They must not carry over to another.
    model, server = (options.get(name) or env.get(_variable(name)) or None for name in ("model", "base_url"))
    if model and (settings.base_url or settings.model):
        settings = with_model(settings, str(model), server)
    settings = layer(settings, _variables(env), cwd, env, _variable)
    return layer(settings, options, cwd, env), warnings


def host_settings(home: Home, env: Mapping[str, str], options: Mapping[str, Any]) -> HostSettings:
    settings = HostSettings()
    for file in _user_files(home, env):
        settings = apply(settings, file.values, file.where)
    return apply(apply(settings, _variables(env), _variable), options, str)


def layer(
    settings: Settings,
    values: Mapping[str, Any],
    folder: Path,
    env: Mapping[str, str],
    where: Callable[[str], str] = flag,
) -> Settings:
    """`settings` with `values` on top. Lists of paths and patterns add up, and paths start from `folder`."""

    def absolute(path: str) -> str:
        expanded = env["HOME"] + path[1:] if "HOME" in env and path.split("/")[0] == "~" else path
        return os.path.normpath(folder / expanded)

    if isinstance(schema := values.get("schema"), str) and not schema.lstrip().startswith("{"):
        if not os.path.isfile(path := absolute(schema)):  # Opening a pipe could hold up the host.
            raise UsageError(f"{where('schema')}: there is no file {path}.")
        values = {**values, "schema": read_schema(path)}
    new = apply(replace(settings, python=None, **dict.fromkeys(_ADDED_TO, ())), values, where)
    lists = {
        name: tuple(
            dict.fromkeys(
                [*getattr(settings, name), *map(absolute if name in _PATHS else str, getattr(new, name))]
            )
        )
        for name in _ADDED_TO
    }
    python = absolute(new.python) if new.python and "/" in new.python else new.python
    return replace(new, python=python or settings.python, **lists)


def repository_top(cwd: Path) -> Path | None:
    return next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), None)


def project_folders(cwd: Path) -> list[Path]:
    """`cwd` and its ancestors up to the top of its git repository, nearest first."""
    top = repository_top(cwd) or cwd
    return [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(top)]


def project_of(cwd: Path) -> str:
    """The folder whose lessons a run in `cwd` shares. A repository of dotfiles does not make `~` one project."""
    top = project_folders(cwd)[-1]
    return str(cwd if top == Path.home() else top)


def project_file(cwd: Path) -> SettingsFile | None:
    """The nearest `.banyan/config.toml`."""
    paths = (folder / ".banyan" / "config.toml" for folder in project_folders(cwd))
    return next((SettingsFile.read(path) for path in paths if path.is_file()), None)


def _needing_trust(before: Settings, after: Settings) -> list[str]:
    def needs_trust(name: str, old: Any, new: Any) -> bool:
        if name in _CEILINGS:
            return old is not None and bool(new > old)
        if name in _MODELS:
            return bool(new.lower().lstrip().startswith(("local:", "local/")))
        if name == "learn":
            return get_args(Learn).index(new) > get_args(Learn).index(old)
        if name == "sandbox":
            return bool(new == "off" or old == "read-only")
        return name in _NEED_TRUST or (name in ("no_network", "plan", "worktree") and not new)

    changes = ((name, getattr(before, name), getattr(after, name)) for name in Settings.__struct_fields__)
    return [name for name, old, new in changes if old != new and needs_trust(name, old, new)]


def _user_files(home: Home, env: Mapping[str, str]) -> list[SettingsFile]:
    paths = (user_config_folder(env) / "config.toml", home.path / "config.toml")
    return [SettingsFile.read(path) for path in paths if path.is_file()]


def _variable(name: str) -> str:
    return f"BANYAN_{name.upper()}"


def _variables(env: Mapping[str, str]) -> dict[str, str | None]:
    return {name: env.get(_variable(name)) or None for name in SETTING_NAMES}
