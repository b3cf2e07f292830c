"""Settings from their sources: flags, then `BANYAN_*`, then the project's file, then the user's."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from banyan.core.errors import UsageError
from banyan.core.settings import SETTING_NAMES, HostSettings, Settings, apply
from banyan.guest.text import NotTextError, read_text
from banyan.store.home import Home, user_config_folder

_S = TypeVar("_S", Settings, HostSettings)


def session_settings(home: Home, cwd: Path, env: Mapping[str, str], options: Mapping[str, Any]) -> Settings:
    files = [*_user_files(home, env), *_project_files(cwd)]
    return apply(_layered(Settings(), files, env), options)


def host_settings(home: Home, env: Mapping[str, str], options: Mapping[str, Any]) -> HostSettings:
    return apply(_layered(HostSettings(), _user_files(home, env), env), options, str)


def project_folders(cwd: Path) -> list[Path]:
    """`cwd` and its ancestors up to the top of its git repository, nearest first."""
    folders = [cwd, *cwd.parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return folders[: top + 1]


def _user_files(home: Home, env: Mapping[str, str]) -> list[Path]:
    return [user_config_folder(env) / "config.toml", home.path / "config.toml"]


def _project_files(cwd: Path) -> list[Path]:
    paths = (folder / ".banyan" / "config.toml" for folder in project_folders(cwd))
    return [path for path in paths if path.is_file()][:1]


def _layered(settings: _S, files: list[Path], env: Mapping[str, str]) -> _S:
    for path in files:
        settings = apply(settings, _read(path), lambda key: f"{key} in {path}")  # noqa: B023
    variables = {name: env.get(f"BANYAN_{name.upper()}") or None for name in SETTING_NAMES}
    return apply(settings, variables, lambda name: f"BANYAN_{name.upper()}")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except (OSError, NotTextError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"The settings in {path} cannot be read: {error}.") from None
