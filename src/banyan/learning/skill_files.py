"""Agent Skills on disk: folders with a SKILL.md, read as people write them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from banyan.core.errors import UsageError
from banyan.guest.text import NotTextError, decode, unix_lines
from banyan.learning.front_matter import front_matter
from banyan.learning.signatures import signatures
from banyan.store.config_folders import all_folders

_MOST_DEPTH = 5
_MOST_BYTES = 1_000_000


class SkillFile(NamedTuple):
    name: str
    description: str
    path: Path
    package: Path | None
    """The `__init__.py` of a skill that is backed by Python."""
    is_listed: bool
    signatures: str = ""

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")


def places(folders: Sequence[Path], env: Mapping[str, str]) -> list[Path]:
    """Where skills are looked for. The first of a name wins."""
    return [folder / "skills" for folder in all_folders(folders, env)]


def load(
    roots: Iterable[Path], open_file: Callable[[Path], BinaryIO], warn: Callable[[str], None]
) -> list[SkillFile]:
    skills: dict[str, SkillFile] = {}
    seen: set[str] = set()
    for root in roots:
        for path in _files(root, seen, 0):
            try:
                with open_file(path) as file:
                    skill = _parse(path, unix_lines(decode(file.read(_MOST_BYTES)).text))
                if skill.package:
                    with open_file(skill.package) as file:
                        code = decode(file.read(_MOST_BYTES)).text
                    skill = skill._replace(signatures=signatures(skill.module, code))
            except (OSError, NotTextError, UsageError) as error:
                warn(f"The skill {path} was skipped: {error}")
            else:
                skills.setdefault(skill.name, skill)
    return list(skills.values())


def _files(folder: Path, seen: set[str], depth: int) -> Iterator[Path]:
    """Each real file once, however many links lead to it."""

    def is_new(path: Path) -> bool:
        real = os.path.realpath(path)
        was_seen = real in seen
        seen.add(real)
        return not was_seen

    try:
        entries = sorted(folder.iterdir()) if depth <= _MOST_DEPTH and is_new(folder) else []
    except OSError:
        return
    if main := [path for path in entries if path.name.lower() == "skill.md"]:
        yield from filter(is_new, main[:1])
        return
    for path in entries:
        if os.path.isdir(path) and not path.name.startswith(".") and path.name != "node_modules":
            yield from _files(path, seen, depth + 1)
        elif depth == 0 and path.suffix == ".md" and path.stem.lower() != "readme" and is_new(path):
            yield path


def _parse(path: Path, text: str) -> SkillFile:
    front = front_matter(text)
    if ".claude" in path.parts and path.name.lower() == "skill.md":  # Claude Code needs neither of these.
        fields, body = front or ({}, text)
        front = fields | {"description": fields.get("description") or body.strip("#\n ")[:300]}, body
    if not front:
        raise UsageError("it does not start with front matter between two lines of ---.")
    fields = front[0]
    if not (description := " ".join(str(fields.get("description") or "").split())):
        raise UsageError("its front matter has no description.")
    usual = path.parent.name if path.name.lower() == "skill.md" else path.stem
    name = str(fields.get("name") or usual).strip()
    package = path.parent / "src" / name.replace("-", "_") / "__init__.py"
    is_hidden = str(fields.get("disable-model-invocation")).lower() == "true"
    return SkillFile(name, description, path, package if os.path.isfile(package) else None, not is_hidden)
