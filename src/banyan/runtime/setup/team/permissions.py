"""Claude Code's deny rules as hidden and protected paths, and what else of a set-up has no effect here."""

import dataclasses
import glob
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from banyan.core.settings import Settings
from banyan.core.text import listing
from banyan.runtime.setup import config
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.patterns import compiled
from banyan.runtime.setup.team import files
from banyan.runtime.setup.team.files import Warn
from banyan.store.config_folders import user_tool_folders
from banyan.store.home import user_folder
from banyan.tools.mcp.config import repl_name

_NOT_MISSED_OF_CODEX = ("mcp_servers", "projects", "notice", "tui")
_ON_PATH = re.compile(r"(Read|Edit|Write|MultiEdit|NotebookEdit)\((.+)\)")


class Permissions(NamedTuple):
    unreadable: list[str]
    """Patterns as git's, from the root of the file system."""
    unwritable: list[str]
    """Patterns as git's, from the working folder."""
    denied_tools: list[str]
    """MCP servers and tools, by their names in the REPL."""
    asked_tools: list[str]
    unhonoured: list[str]
    """Sentences for the user."""


def load(access: Access, warn: Warn) -> Permissions:
    found = Permissions([], [], [], [], [])
    if access.settings.bare:
        return found
    # A rule may hide these very files from the agent, and must go on holding.
    access = dataclasses.replace(access, settings=replace(access.settings, hide=()))
    claude, codex = user_tool_folders(access.env)
    folders = config.project_folders(access.project)
    bases = {
        folder / ".claude" / name: folder
        for folder in folders
        for name in ("settings.json", "settings.local.json")
    }
    for path, base in (bases | {claude / "settings.json": claude}).items():
        text = files.text_if_any(path, access, warn, users_own=path.name if path.parent == claude else "")
        try:
            _add_claude(found, dict(json.loads(text or "{}")), path, base, access)
        except (ValueError, TypeError, AttributeError) as error:
            warn(f"{path} cannot be read, so its deny rules may not hold: {error}.")
    for folder in dict.fromkeys([*(each / ".codex" for each in folders), codex]):
        text = files.text_if_any(
            folder / "config.toml", access, warn, users_own="config.toml" if folder == codex else ""
        )
        lost = [name for name in ("hooks.json", "rules") if os.path.exists(folder / name)]
        if text:
            import tomllib

            with suppress(ValueError):  # Reading its MCP servers reports that.
                lost += [name for name in tomllib.loads(text) if name not in _NOT_MISSED_OF_CODEX]
        if lost:
            found.unhonoured.append(f"Banyan does not apply these parts of {folder}: {listing(lost, 12)}.")
    return found


def joined(there: Permissions, project: Path, at_home: Permissions, origin: Path) -> Permissions:
    """A machine's own rules, with those that hold for the person's folder at home."""
    moved = [each.replace(f"{_escaped(origin)}/", f"{_escaped(project)}/", 1) for each in at_home.unreadable]
    pairs = zip(there, at_home._replace(unreadable=moved), strict=True)
    return Permissions(
        *([*first, *(each for each in second if each not in first)] for first, second in pairs)
    )


def _add_claude(found: Permissions, values: dict[str, Any], path: Path, base: Path, access: Access) -> None:
    rules = values.get("permissions") or {}
    lost = [name for name in ("hooks", "env", "enabledPlugins", "sandbox") if values.get(name)]
    unkept, inside_only = [], []
    for rule in files.as_list(rules.get("deny")):
        if tool := repl_name(rule):
            found.denied_tools.append(tool)
            continue
        on_path = _ON_PATH.fullmatch(rule)
        pattern = _from_root(on_path[2], base, access) if on_path else ""
        if not (on_path and _can_hold(pattern, on_path[1], access.project)):
            unkept.append(rule)
        elif on_path[1] == "Read":
            found.unreadable.append(pattern)
            if "**" in pattern and not pattern.startswith(f"{_escaped(access.project)}/"):
                inside_only.append(rule)
        elif inside := _from_project(pattern, access.project):
            found.unwritable.append(inside)
    for rule in files.as_list(rules.get("ask")):
        if tool := repl_name(rule):
            found.asked_tools.append(tool)
        else:
            unkept.append(rule)
    found.denied_tools.extend(
        repl_name(f"mcp__{name}") for name in values.get("disabledMcpjsonServers") or ()
    )
    if unkept:
        lost.append(f"the deny and ask rules {listing(unkept, 8)}")
    if lost:
        found.unhonoured.append(f"Banyan does not apply these parts of {path}: {', '.join(lost)}.")
    if inside_only:
        found.unhonoured.append(f"These rules of {path} hold only in the project: {listing(inside_only, 8)}.")


def _can_hold(pattern: str, tool: str, project: Path) -> bool:
    """Not one that is malformed, or would take away the working folder or what ordinary tools need."""
    try:
        compiled([pattern])
    except (ValueError, re.error):
        return False
    here = _escaped(project)
    if f"{here}/".startswith(f"{pattern}/"):
        return tool != "Read" and pattern == here
    return set(pattern.removeprefix(here).split("/")).isdisjoint(files.NOT_THE_TEAMS)


def _escaped(folder: Path | str) -> str:
    return glob.escape(str(folder)).rstrip("/")


def _from_root(written: str, base: Path, access: Access) -> str:
    """`//` starts at the root, `~/` at home, `/` at the settings' project, and the rest at the working folder."""
    home = user_folder(access.env)
    starts = {"//": "", "~/": _escaped(home), "/": _escaped(base), "./": _escaped(access.project)}
    start = next((each for each in starts if written.startswith(each)), "")
    is_anywhere = not start and "/" not in written.rstrip("/")
    folder = starts.get(start, starts["./"]) + ("/**" if is_anywhere else "")
    return os.path.normpath(f"{folder}/{written.removeprefix(start)}").removesuffix("/**")


def _from_project(pattern: str, project: Path) -> str | None:
    """None if nothing in the project can match."""
    if f"{pattern}/".startswith(f"{_escaped(project)}/"):
        rest = pattern.removeprefix(_escaped(project))
        return f".{rest}" if rest else "*"
    above, is_deep, rest = pattern.partition("/**/")
    return f"**/{rest}" if is_deep and project.is_relative_to(above or "/") else None


def hidden_paths(rules: Permissions, access: Access) -> list[str]:
    """What the rules on reading match now. It walks the project, which is as deep as `**` is followed."""
    found = [
        path
        for pattern in rules.unreadable
        if "**" not in pattern
        for path in glob.glob(pattern, include_hidden=True)
    ]
    deep = [_from_project(pattern, access.project) for pattern in rules.unreadable if "**" in pattern]
    if any(deep):
        spec = compiled(each.removeprefix(".") for each in deep if each)
        for folder, names in files.walk(access.project):
            inside = os.path.relpath(folder, access.project)
            if inside == "." or not spec.match_file(inside):
                matching = (name for name in names if spec.match_file(os.path.normpath(f"{inside}/{name}")))
                found += [str(folder / name) for name in matching]
    settings = access.settings
    spared: list[str | Path] = [*access.secrets, *settings.allow_read, *settings.allow_write]
    return [
        path
        for path in dict.fromkeys(found)
        if os.path.exists(path)
        and os.path.basename(path) not in files.NOT_THE_TEAMS  # No tool would run without them.
        and not access.project.is_relative_to(os.path.realpath(path))
        and not any(map(Path(path).is_relative_to, spared))
    ]


def protected_patterns(rules: Permissions, access: Access) -> list[str]:
    """The rules on writing, less those that match a path which the person has allowed."""
    allowed = [
        os.path.relpath(path, access.project)
        for path in access.settings.allow_write
        if access.project in Path(path).parents
    ]
    return [
        pattern
        for pattern in dict.fromkeys(rules.unwritable)
        if not any(compiled([pattern.removeprefix(".")]).match_files(allowed))
    ]


def without_lapsed(settings: Settings, rules: Permissions) -> Settings:
    """Nobody typed these paths, so one that is gone, or a sandbox that is turned off, must not be an error."""
    spec = compiled(rules.unreadable)
    kept = (
        path
        for path in settings.hide
        if not spec.match_file(path)
        or (settings.sandbox != "off" and os.path.exists(path) and path not in settings.allow_read)
    )
    return replace(settings, hide=tuple(kept))
