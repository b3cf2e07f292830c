"""Instruction files: those that always hold, and those that wait until work reaches their part of the project."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from banyan.core.text import shorten, valid_unicode
from banyan.learning.front_matter import front_matter
from banyan.runtime.setup import config
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.patterns import compiled
from banyan.runtime.setup.team import files
from banyan.runtime.setup.team.files import Warn
from banyan.store.config_folders import user_tool_folders
from banyan.store.home import user_config_folder, user_folder

_MOST_CHARS = 64_000
_MOST_HOPS = 5
_MOST_FILES = 500
_MOST_PATTERNS = 200
NAMES = {"AGENTS.override.md", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", ".claude"}
_CODE = re.compile(
    r"^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|<!--.*?(?:-->|\Z)", re.DOTALL | re.MULTILINE
)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s#])+)")


class Source(NamedTuple):
    path: Path
    within: Path | None
    """What its imports may not leave. None for the user's own."""
    is_rule: bool = False


class ScopedFile(NamedTuple):
    source: Source
    folder: Path
    """What it is for, or where its patterns start from."""
    patterns: tuple[str, ...]

    @property
    def scope(self) -> str:
        """What it applies to, in words."""
        return ", ".join(self.patterns) or f"{self.folder}/"

    def covers(self, path: str) -> bool:
        """Given an absolute path."""
        if not self.patterns:
            return f"{path}/".startswith(f"{self.folder}/")
        inside = path.removeprefix(f"{self.folder}/")
        return inside != path and _matcher(self.patterns)(inside)


def room(window: int) -> int:
    """How many characters of instructions a model is shown at once."""
    return min(window // 2, _MOST_CHARS)


def heading(path: Path) -> str:
    return valid_unicode(f"[Project instructions from {path}]")


def standing(cwd: Path, access: Access, max_chars: int, warn: Warn) -> list[str]:
    """The user's own files, then the project's from the outermost folder inwards."""
    sources = [each for each in _at_start(cwd, access) if not _patterns(each, access)]
    return paragraphs(texts(sources, access, warn), max_chars, warn)


def of_user(access: Access, max_chars: int, warn: Warn) -> list[str]:
    """Those that belong to no project. They go along to another machine."""
    sources = [
        each for each in _at_start(access.project, access) if not (each.within or _patterns(each, access))
    ]
    return paragraphs(texts(sources, access, warn), max_chars, warn)


def deferred(
    cwd: Path, access: Access, folders: list[tuple[Path, list[str]]] | None = None
) -> list[ScopedFile]:
    """Rules with `paths`, and other folders' files. It walks the project, unless given `folders`."""
    top = Path(config.project_of(cwd))
    at_start = (_scoped(each, each.within or top, access) for each in _at_start(cwd, access))
    found = [each for each in at_start if each.patterns]
    for folder, names in files.walk(top) if folders is None else folders:
        is_a_tools = any(
            part in (".claude", ".codex", ".agents", *files.NOT_THE_TEAMS)
            for part in folder.relative_to(top).parts
        )
        if not (NAMES.isdisjoint(names) or cwd.is_relative_to(folder) or is_a_tools):
            found += [_scoped(each, folder, access) for each in _in_folder(folder, top)]
    return found


def texts(sources: Iterable[Source], access: Access, warn: Warn) -> dict[str, Path]:
    """Each text once, with its file. What a file imports follows it."""
    found: dict[str, Path] = {}

    def add(source: Source, hops: int) -> None:
        text = _text(source, access, warn)
        if source.is_rule and (front := front_matter(text)):
            text = front[1].strip()
        if not text or text in found:
            return
        found[text] = source.path
        for path in _imports(text, source, access, warn):
            if hops < _MOST_HOPS and len(found) < _MOST_FILES:
                add(Source(path, source.within), hops + 1)
            else:
                warn(f"{source.path} imports {path}, which was skipped: the imports go too deep or too wide.")

    for source in sources:
        add(source, 0)
    return found


def paragraphs(found: dict[str, Path], max_chars: int, warn: Warn) -> list[str]:
    """The longest are shortened to a common length, so that all fit."""
    share, left = max_chars, max_chars
    for remaining, size in zip(range(len(found), 0, -1), sorted(map(len, found)), strict=True):
        if size > (share := left // remaining):
            break
        left -= size
    shown = {text: shorten(text, share, "read the file for the rest") for text in found}
    for text, path in found.items():
        if shown[text] != text:
            warn(f"{path} is too long for this model's window, so it is shown shortened.")
    return [valid_unicode(f"{heading(path)}\n{shown[text]}") for text, path in found.items()]


def _at_start(cwd: Path, access: Access) -> Iterator[Source]:
    claude, codex = user_tool_folders(access.env)
    yield from (Source(path, None) for path in (_agents_file(codex), claude / "CLAUDE.md"))
    yield from (Source(path, None, is_rule=True) for path in files.files_under(claude / "rules", ".md"))
    yield from (Source(user_config_folder(access.env) / name, None) for name in ("AGENTS.md", "CLAUDE.md"))
    top = Path(config.project_of(cwd))
    folders = [*reversed(cwd.parents), cwd]
    if access.in_worktree and top in folders:  # What applies from above the project applies here too.
        folders = [*reversed(access.top.parents), *folders[folders.index(top) :]]
    for folder in folders:
        within = top if folder.is_relative_to(top) else folder
        yield from (each for each in _in_folder(folder, within) if not each.path.is_relative_to(claude))
    if access.in_worktree:  # Git ignores this one, so a child's worktree lacks it.
        checkout = Path(config.project_of(access.project))
        yield Source(checkout / "CLAUDE.local.md", checkout)


def _agents_file(folder: Path) -> Path:
    override = folder / "AGENTS.override.md"
    return override if os.path.isfile(override) and os.path.getsize(override) else folder / "AGENTS.md"


def _in_folder(folder: Path, within: Path) -> list[Source]:
    usual = _agents_file(folder), folder / "CLAUDE.md", folder / ".claude/CLAUDE.md"
    sources = [
        *(Source(path, within) for path in usual),
        *(Source(path, within, is_rule=True) for path in files.files_under(folder / ".claude/rules", ".md")),
        Source(folder / "CLAUDE.local.md", within),
    ]
    return [each for each in sources if os.path.isfile(each.path)]


def _text(source: Source, access: Access, warn: Warn) -> str:
    return files.text_if_any(source.path, access, warn, users_own="" if source.within else ".md")


def _imports(text: str, source: Source, access: Access, warn: Warn) -> Iterator[Path]:
    """An `@word` that names no file is a mention of someone."""
    for written in dict.fromkeys(_IMPORT.findall(_CODE.sub(" ", text))):
        name = written.replace("\\ ", " ").rstrip(".,;:!?)*")
        if name.startswith("~/"):
            name = f"{user_folder(access.env)}{name[1:]}"
        # A link's own folder is tried first, and then that of the file that it leads to.
        folders = (source.path.parent, Path(os.path.realpath(source.path)).parent)
        path = next((folder / name for folder in folders if os.path.isfile(folder / name)), None)
        if path is None:
            if name.endswith(".md"):
                warn(f"{source.path} imports {name}, which does not exist.")
        elif source.within and not path.resolve().is_relative_to(source.within.resolve()):
            warn(f"{source.path} imports {name}, which was skipped: it is outside the project.")
        else:
            yield path.resolve()


def _patterns(source: Source, access: Access) -> list[str]:
    front = front_matter(_text(source, access, lambda _: None)) if source.is_rule else None
    patterns = files.as_list(front[0].get("paths") or front[0].get("globs")) if front else []
    return [] if {"**", "**/*"} & set(patterns) else patterns


def _scoped(source: Source, folder: Path, access: Access) -> ScopedFile:
    return ScopedFile(source, folder, tuple(_patterns(source, access)))


@lru_cache(1000)
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    lines = [re.sub(r"^\./", "/", each) for pattern in patterns for each in _without_braces(pattern)]
    try:
        return compiled(lines).match_file
    except ValueError:  # Better shown too early than never.
        return lambda path: True


def _without_braces(pattern: str) -> list[str]:
    """`*.{ts,tsx}` as two patterns."""
    waiting = [pattern]
    done: list[str] = []
    while waiting and len(done) < _MOST_PATTERNS:
        if braces := re.search(r"\{([^{}]*)\}", each := waiting.pop()):
            waiting += [
                each[: braces.start()] + one.strip() + each[braces.end() :] for one in braces[1].split(",")
            ]
        else:
            done.append(each)
    return done
