"""A folder of lessons, which a team can commit and edit. Functions block, and raise UsageError.

A lesson is a Markdown file, or for a skill an Agent Skills folder that other harnesses can load too.
What those cannot say is in a JSON file beside them.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Author, Kind, Lesson, Proof
from banyan.guest.text import NotTextError, read_text
from banyan.learning import editing, markdown
from banyan.learning.front_matter import front_matter

_FOLDERS: dict[Kind, str] = {
    "prompt": "notes",
    "memory": "memories",
    "skill": "skills",
    "subagent": "subagents",
}
_MIXED = ".banyan"
"""A folder that holds other things too, among them skills that are no lessons."""
_SUFFIXES = (".md", ".markdown", ".txt")
_MOST_IN_A_PROJECT = 1_000
_MOST_FILE_BYTES = 1_000_000
_HEADING = re.compile(r"\A\s*(?:#+[ \t]*(.*)|(.+)\n=+[ \t]*$)", re.MULTILINE)
_METADATA = re.compile(r"(.*)^[ \t]*--- *metadata *---[ \t]*$(.*)", re.MULTILINE | re.DOTALL | re.IGNORECASE)
_USAGE = re.compile(r"^Use it with `import ([\w.]+)`\.[ \t]*$", re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)


class _Details(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A lesson's JSON file. A lesson that needs only these defaults has none."""

    name: str | None = None
    author: Author = "person"
    path: str | None = None
    metadata: dict[str, Any] = {}
    reference: dict[str, Any] | None = None
    arguments: Any = None
    proof: Proof | None = None
    proof_of: str = ""
    """The fingerprint of the lesson as it was measured."""


def fingerprint(lesson: Lesson) -> str:
    """The same for lessons that say the same, however an editor has treated the ends of their lines."""
    texts = (" ".join(lesson.title.split()), lesson.content, lesson.code or "", lesson.check or "")
    lines = [[line.rstrip() for line in text.strip().splitlines()] for text in texts]
    said = (lines, lesson.path, lesson.metadata, lesson.reference, lesson.arguments)
    return hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest()[:16]


def write_folder(lessons: Sequence[Lesson], folder: Path, *, force: bool = False) -> list[Path]:
    """Write all of their files, or none. `force` replaces those that differ.

    Of skills with one module, the first is written. Other lessons that the folder holds stay there.
    """
    files: dict[Path, str | None] = {}
    for lesson in lessons:
        place = folder / _FOLDERS[lesson.kind]
        own = _skill_files(lesson, place) if lesson.kind == "skill" else _page(lesson, place, files)
        files |= {path: text for path, text in own.items() if path not in files}
    # The project is the agent's to write, so a link there could lead anywhere.
    top = Path.cwd() / folder if not folder.is_absolute() and ".." not in folder.parts else folder.resolve()
    for path, text in files.items():
        if not path.resolve().is_relative_to(top):
            raise UsageError(f"{path} leads out of {folder} through a link. Nothing was written.")
        if path.exists() and not force and _text(path, folder) != text:
            raise UsageError(f"{path} exists and differs. Nothing was written; --force replaces it.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        if text is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    return sorted(path for path, text in files.items() if text is not None)


def _page(lesson: Lesson, place: Path, taken: dict[Path, str | None]) -> dict[Path, str | None]:
    """A project's lesson and a global one may share a name."""
    names = chain([lesson.name], (f"{lesson.name}-{n}" for n in count(2)))
    name = next(each for each in names if place / f"{each}.md" not in taken and each.lower() != "readme")
    return {place / f"{name}.md": markdown.as_text(lesson), place / f"{name}.json": _details(lesson, None)}


def _skill_files(skill: Lesson, place: Path) -> dict[Path, str | None]:
    module, code = skill.module, skill.code or None
    name = module.replace("_", "-").replace(".", "-")
    description = json.dumps(" ".join(skill.content.split())[:1024], ensure_ascii=False)
    front = f"---\nname: {name}\ndescription: {description}\n---"
    title = " ".join(skill.title.split())
    files = {
        "SKILL.md": f"{front}\n\n# {title}\n\n{skill.content}\n\nUse it with `import {module}`.\n",
        f"src/{module}/__init__.py": code,
        "pyproject.toml": code and f'[project]\nname = "{name}"\nversion = "{skill.version}"\n',
        "check.py": f"import {module}\nfrom {module} import *\n\n{skill.check}\n" if skill.check else None,
        "lesson.json": _details(skill, None if skill.name == module else skill.name),
    }
    return {place / name / path: text for path, text in files.items()}


def _details(lesson: Lesson, name: str | None) -> str | None:
    details = _Details(
        name=name,
        author=lesson.author,
        path=None if lesson.path == editing.usual_path(lesson.kind) else lesson.path,
        metadata={} if lesson.kind == "subagent" else lesson.metadata,
        reference=lesson.reference,
        arguments=lesson.arguments,
        proof=lesson.proof and replace(lesson.proof, claimed=True),
        proof_of=fingerprint(lesson) if lesson.proof else "",
    )
    return (
        None if details == _Details() else f"{msgspec.json.format(msgspec.json.encode(details)).decode()}\n"
    )


def read_folder(folder: Path, warn: Callable[[str], None] = lambda text: None) -> list[Lesson]:
    """Its lessons, as active lessons of no project yet. Skills' checks are not run.

    An empty folder has none. One that holds only other things is refused, since it is the wrong one.
    """
    if not folder.is_dir():
        raise UsageError(f"There is no folder of lessons at {folder}.")
    lessons: dict[tuple[Kind, str], Lesson] = {}
    for path, kind in pages(folder).items():
        try:
            lesson = _read(kind, path, folder, warn)
            editing.validate(lesson)
        except UsageError as error:
            is_named = str(error).startswith(str(path.parent))
            raise UsageError(str(error) if is_named else f"{path}: {error}") from None
        if lessons.setdefault((kind, lesson.name), lesson) is not lesson:
            raise UsageError(f"{path}: another {kind} in {folder} is named {lesson.name!r} too.")
    if (
        not lessons
        and folder.name != _MIXED
        and any(each.name.lower() not in _FOLDERS.values() for each in _entries(folder))
    ):
        places = ", ".join(f"{each}/" for each in _FOLDERS.values())
        raise UsageError(f"{folder} holds no lessons. They belong in its folders {places}.")
    return list(lessons.values())


def read_project(project: Path, warn: Callable[[str], None] = lambda text: None) -> dict[Path, list[Lesson]]:
    """The lessons that a project carries, by their folder. Of two with one name, that in `lessons` stands."""
    found, names = {}, set[tuple[Kind, str]]()
    for folder in filter(Path.is_dir, (project / _MIXED / "lessons", project / _MIXED)):
        if len(pages(folder)) > _MOST_IN_A_PROJECT:  # Every run looks at them as it starts.
            raise UsageError(
                f"{folder} has over {_MOST_IN_A_PROJECT:,} lessons. Move it, and use `banyan lessons import`."
            )
        if lessons := [each for each in read_folder(folder, warn) if (each.kind, each.name) not in names]:
            found[folder] = lessons
            names |= {(each.kind, each.name) for each in lessons}
    return found


def _is_exported(skill: Path, folder: Path) -> bool:
    with suppress(UsageError):
        return bool(_USAGE.search(_text(skill, folder)))
    return False


def pages(folder: Path) -> dict[Path, Kind]:
    """The Markdown file of each lesson."""
    found: dict[Path, Kind] = {}
    for kind, name in _FOLDERS.items():
        places = (each for each in _entries(folder) if each.name.lower() == name)
        for path in (each for place in places for each in _entries(place)):
            if kind == "skill":
                own = (each for each in _entries(path) if each.name.lower() == "skill.md")
                found |= {each: kind for each in own if folder.name != _MIXED or _is_exported(each, folder)}
            else:
                found |= {each: kind for each in (path, *_entries(path)) if each.suffix.lower() in _SUFFIXES}
    return found


def _entries(folder: Path) -> list[Path]:
    """Without what editors, file managers and Python leave behind."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [
        each
        for each in paths
        if not each.name.startswith((".", "~$", "__pycache__")) and each.name.lower() != "readme.md"
    ]


def _read(kind: Kind, path: Path, folder: Path, warn: Callable[[str], None]) -> Lesson:
    fields, text = front_matter(text := _text(path, folder)) or ({}, text)
    if _CONFLICT.search(text):
        raise UsageError("It has a merge conflict. Resolve that first.")
    stem = path.parent.name if kind == "skill" else path.stem
    heading = _HEADING.match(text)
    title = (heading[1] or heading[2] or "") if heading else str(fields.get("title") or stem)
    beside = path.with_name("lesson.json") if kind == "skill" else path.with_suffix(".json")
    details = _json(_text(beside, folder), _Details, beside) if beside.exists() else _Details()
    lesson = Lesson(
        id="",
        name=stem if editing.NAME.fullmatch(stem) else editing.slug(stem),
        kind=kind,
        title=title.strip(),
        content=text[heading.end() if heading else 0 :].strip(),
        path=details.path or editing.usual_path(kind),
        metadata=details.metadata,
        reference=details.reference,
        arguments=details.arguments,
        scope="project",
        owner="",
        version=1,
        status="active",
        refinement="",
        author=details.author,
        created_at=(now := time.time()),
        updated_at=now,
    )
    if kind == "skill":
        lesson = _with_code(lesson, str(fields.get("description") or ""), path.parent, folder)
    elif kind == "subagent" and (parts := _METADATA.match(lesson.content)):
        metadata = _json(parts[2].strip() or "{}", dict[str, Any], path)
        lesson = replace(lesson, content=parts[1].strip(), metadata=metadata)
    if not editing.NAME.fullmatch(name := details.name or lesson.name):
        raise UsageError(f"{name!r} cannot be a lesson's name. Use letters, digits, - and _.")
    proof = details.proof and replace(details.proof, claimed=True)
    if proof and details.proof_of != fingerprint(lesson):
        warn(f"{path} was edited after it was measured, so its evidence is left out.")
        proof = None
    return replace(lesson, id=name, name=name, proof=proof)


def _with_code(skill: Lesson, description: str, place: Path, folder: Path) -> Lesson:
    usage = next(reversed(list(_USAGE.finditer(content := skill.content))), None)
    if usage:
        content = f"{content[: usage.start()].rstrip()}{content[usage.end() :]}"
    module = usage[1] if usage else skill.module
    source, check = place / "src" / module / "__init__.py", place / "check.py"
    if stray := next((each for each in sorted(place.glob("src/**/[!.]*.py")) if each != source), None):
        raise UsageError(f"{stray} cannot be kept. A lesson's code is one file, {source}.")
    if not (source.exists() or usage or skill.reference):
        raise UsageError(f"A skill that is a lesson needs its code in {source}.")
    header = rf"\A\s*import {re.escape(module)}\s+from {re.escape(module)} import \*"
    return replace(
        skill,
        name=module,
        content=content.strip() or description,
        code=_text(source, folder) if source.exists() else None,
        check=re.sub(header, "", _text(check, folder)).strip() if check.exists() else None,
        reference=skill.reference or (None if source.exists() else {"import": module}),
    )


def _text(path: Path, folder: Path) -> str:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"{path} leads out of {folder} through a link.")
    if not path.is_file() or path.stat().st_size > _MOST_FILE_BYTES:
        raise UsageError(f"{path} must be a plain file of at most {_MOST_FILE_BYTES:,} bytes.")
    try:
        return read_text(path)
    except (NotTextError, OSError) as error:
        raise UsageError(f"{path}: {error}.") from None


def _json(text: str, shape: Any, path: Path) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path}: its JSON cannot be used: {error}.") from None
