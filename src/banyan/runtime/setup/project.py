"""What a session is told of its project: the state of git, the platform, and the project's environment."""

import asyncio
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from banyan.agent.profile import Profile
from banyan.core.settings import Settings
from banyan.core.text import valid_unicode
from banyan.runtime.setup import briefing, git_state
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.config import repository_top
from banyan.runtime.setup.git_folders import git_folders
from banyan.runtime.setup.team import instructions
from banyan.runtime.setup.team.files import Warn
from banyan.runtime.setup.venvs import Venv

_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "package-lock.json": "npm"}
_PYTHON_LOCKS = {"uv.lock": "uv", "poetry.lock": "Poetry", "pdm.lock": "PDM", "Pipfile.lock": "Pipenv"}


async def brief_on_machine(
    cwd: Path, access: Access, at_home: Access, settings: Settings, profile: Profile, warn: Warn
) -> list[str]:
    """The instructions, the session's place and limits, and the project. The user's own instructions go along."""
    is_away = access.placement and not settings.bare
    own = instructions.of_user(at_home, instructions.room(profile.window), warn) if is_away else []
    there = await access.machine.call(_brief_there, cwd, access, settings, profile, warn)
    return [*(each for each in own if each not in there), *there]


async def _brief_there(
    cwd: Path, access: Access, settings: Settings, profile: Profile, warn: Warn
) -> list[str]:
    return briefing.brief(cwd, access, settings, profile, warn) + await _project(cwd, access, profile)


async def _project(cwd: Path, access: Access, profile: Profile) -> list[str]:
    """A child is not told of git: many may start at once, and each look costs a process."""
    if profile.small or profile.kind == "plain":
        return []
    git = await asyncio.to_thread(_git, access) if access.session in (access.tree, access.attempt) else ""
    sentences = [git, f"Platform: {_platform()}.", *_python(cwd, access), *_node(cwd)]
    return [valid_unicode(f"[Project] {' '.join(filter(None, sentences))}")]


def _git(access: Access) -> str:
    if folders := git_folders(access.root_checkout or access.project):
        return f"Git: {git_state.describe(folders, access.env)}."
    return "" if repository_top(access.project) else "No git repository."


def _platform() -> str:
    system = "macOS" if platform.system() == "Darwin" else platform.system()
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        system = f"{system} ({release['ID']} {release.get('VERSION_ID', '')}".rstrip() + ")"
    return f"{system}, {platform.machine()}"


def _python(cwd: Path, access: Access) -> Iterator[str]:
    manager = next((tool for file, tool in _PYTHON_LOCKS.items() if os.path.exists(cwd / file)), None)
    if access.venv is not None:
        yield _describe_venv(access.venv, cwd)
    elif manager or os.path.exists(cwd / "pyproject.toml"):
        yield "Python: no virtual environment."
    if manager:
        yield f"It is managed with {manager}."


def _describe_venv(venv: Venv, cwd: Path) -> str:
    name = venv.path.relative_to(cwd) if venv.path.is_relative_to(cwd) else venv.path
    if not venv.works:
        return f"Python: {name} is not used, since its interpreter is gone."
    start = f"Python: {name}" + (" ({}.{})".format(*venv.version) if venv.version else "")
    if venv.suits_cells:
        return f"{start} is active for commands, gates and imports in cells. %pip installs for cells only."
    return (
        f"{start} is active for commands and gates. Cells need 3.11 or later, so they cannot import its "
        "packages: run the project's code with `python` in a command."
    )


def _node(cwd: Path) -> Iterator[str]:
    if os.path.exists(cwd / "package.json"):
        manager = next((f"{tool}, " for file, tool in _NODE_LOCKS.items() if os.path.exists(cwd / file)), "")
        yield f"Node: {manager}node_modules is {'there' if os.path.isdir(cwd / 'node_modules') else 'missing'}."
