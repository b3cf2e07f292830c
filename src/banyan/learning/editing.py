"""Turning wanted edits into new versions of lessons, or refusing them all."""

import keyword
import re
import secrets
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Author, Body, Edit, Learn, Lesson, LessonStatus, Scope
from banyan.core.settings import Sandbox, Thinking
from banyan.guest.remote import HELPERS
from banyan.store.lessons import Lessons, Viewer
from banyan.store.terms import terms

MAX_TITLE_CHARS = 200
MAX_CONTENT_CHARS = 8_000
MAX_LESSON_BYTES = 200_000
_NEAR = 0.7
_NEGATIONS = {"not", "no", "never", "don", "t", "avoid", "without", "cannot"}
_SECRETS = re.compile(
    r"\[redacted\]|-----BEGIN [A-Z ]*PRIVATE KEY|\b(sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|AKIA[0-9A-Z]{16}"
    r"|xox[abprs]-[\w-]{10,}|AIza[\w-]{30,}|hf_[A-Za-z0-9]{30,}|eyJ[\w-]{15,}\.eyJ[\w-]{15,})"
    r"|://[^/\s:@]+:[^/\s@$<{]{6,}@"
    r"|(?i:password|passwd|secret|api[_ -]?key|token)\W{1,4}(is\W+)?(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])[\w+/-]{16,}"
)


class Spec(Struct, frozen=True):
    """A subagent spec's metadata."""

    model: str | None = None
    thinking: Thinking | None = None
    sandbox: Sandbox | None = None
    tools: tuple[str, ...] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    max_cost: Annotated[float, Meta(ge=0)] | None = None


@dataclass(frozen=True, slots=True)
class Writer:
    author: Author
    viewer: Viewer
    project: str
    session: str | None = None
    learn: Learn = "auto"
    tainted: bool = False
    """Its tree has had an integrity event."""
    trigger: str = ""
    has_secret: Callable[[str], bool] = lambda text: False


def new_refinement() -> str:
    return f"r-{secrets.token_hex(4)}"


def apply(lessons: Lessons, writer: Writer, edits: Sequence[Edit], refinement: str) -> list[Lesson]:
    """Add a version for each edit. Call it in a transaction: one bad edit raises UsageError and undoes all."""
    if writer.learn == "off":
        raise UsageError("Learning is off for this run, so no lesson can be written.")
    versions = []
    for edit in edits:
        if version := _version(lessons, writer, edit, refinement):
            _validate(version, writer)
            _spare_persons(lessons, writer, version)
            lessons.add(version)
            versions.append(version)
    return versions


def find(lessons: Lessons, viewer: Viewer, edit: Edit) -> Lesson | None:
    """The lesson that an edit names: the one in its scope, or with no scope the narrowest."""
    named = lessons.visible(viewer, edit.kind, edit.name or slug(edit.title or ""))
    return next((each for each in named if edit.scope in (None, each.scope)), None)


def slug(title: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", title.lower()))[:80]


def _version(lessons: Lessons, writer: Writer, edit: Edit, refinement: str) -> Lesson | None:
    if writer.learn == "session" and edit.action in ("create", "upsert"):
        edit = replace(edit, scope="session")
    old = find(
        lessons,
        writer.viewer,
        replace(edit, scope=edit.scope or "session") if edit.action == "create" else edit,
    )
    flags = [f"may contradict {name}" for name in edit.contradicts]
    if edit.action == "create" and writer.author == "refiner":
        if not old:
            old, conflict = _nearest(lessons, writer.viewer, edit)
            flags += [f"may contradict {conflict.name}"] if conflict else []
        elif any(map(_decides, set(terms(old.content)) ^ set(terms(edit.content or "")))):
            flags.append(f"may contradict its version {old.version}")
        if old and old.author == "person":
            return None
    elif edit.action == "create" and old and writer.author != "refiner":
        raise UsageError(f"A {edit.kind} named {old.name!r} exists. Update it, or pick another id.")
    if not old and edit.action in ("update", "delete"):
        raise UsageError(f"There is no {edit.kind} named {edit.name!r}.")
    if old and old.author == "person" != writer.author:
        raise UsageError(f"A person wrote {old.name!r}, and only a person may change it.")

    given = {name: value for name in Body.__struct_fields__ if (value := getattr(edit, name)) is not None}
    is_same = old and edit.action != "delete" and all(getattr(old, name) == given[name] for name in given)
    if is_same and writer.author == "refiner":
        return None
    now = time.time()
    base = old or _first(lessons, writer, edit, now)
    if writer.learn == "session" and base.scope != "session":
        raise UsageError(f"{base.name!r} is a {base.scope} lesson, and this run's lessons stay in its tree.")
    if writer.author != "person":
        flags += base.flags
        for rival in lessons.versions(base.id)[-1:]:
            differs = (rival.content, rival.code) != (
                given.get("content", base.content),
                given.get("code", base.code),
            )
            if rival.status == "pending" and rival.tree != writer.viewer.tree and differs:
                flags.append(f"another run proposes {rival.id}@{rival.version}")
    return replace(
        base,
        **given,
        version=len(lessons.versions(base.id)) + 1,
        status=_status(writer, base.scope, is_flagged=bool(flags)),
        deleted=edit.action == "delete",
        refinement=refinement,
        author=writer.author,
        tree=writer.viewer.tree if writer.session else None,
        session=writer.session,
        trigger=writer.trigger,
        evidence=edit.evidence,
        expected=edit.expected,
        updated_at=now,
        flags=tuple(dict.fromkeys(flags)),
        based_on=old.version if old else None,
        history=(),
        trials=0,
    )


def _first(lessons: Lessons, writer: Writer, edit: Edit, now: float) -> Lesson:
    scope: Scope = edit.scope or "session"
    owner = {"session": writer.session, "project": writer.project, "global": ""}[scope]
    name = edit.name or slug(edit.title or "")
    if owner is None:
        raise UsageError(
            "Only an agent can write a lesson for its session. Choose the project or global scope."
        )
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UsageError(
            f"{name!r} cannot be a lesson's id. Give a title, or an id of letters, digits, - and _."
        )
    if earlier := lessons.named(owner, edit.kind, name):
        unique = earlier[0].id
    else:
        unique = next(
            each for n in count(1) if not lessons.versions(each := name if n == 1 else f"{name}-{n}")
        )
    return Lesson(
        id=unique,
        name=name,
        kind=edit.kind,
        scope=scope,
        owner=owner,
        title="",
        content="",
        path="policy" if edit.kind == "prompt" else "general",
        version=0,
        status="pending",
        refinement="",
        author=writer.author,
        created_at=now,
        updated_at=now,
    )


def _status(writer: Writer, scope: Scope, *, is_flagged: bool) -> LessonStatus:
    if writer.tainted:
        return "quarantined"
    return "active" if scope == "session" or (writer.learn == "auto" and not is_flagged) else "pending"


def _nearest(lessons: Lessons, viewer: Viewer, edit: Edit) -> tuple[Lesson | None, Lesson | None]:
    """A lesson that says nearly the same; or one that does so but for a negation or a number."""
    words = set(terms(edit.content or ""))
    for other in lessons.search(viewer, edit.content or "", 5, edit.kind):
        theirs = set(terms(other.content))
        plain, other_plain = ({w for w in each if not _decides(w)} for each in (words, theirs))
        if len(plain & other_plain) >= _NEAR * len(plain | other_plain) > 0 and edit.code == other.code:
            is_in_scope = other.scope == (edit.scope or "session")
            if any(map(_decides, words ^ theirs)):
                return None, other
            if is_in_scope or other.author == "person":
                return other, None
            if other.scope != "session":  # One project's fact must not rewrite every project's.
                return None, other
    return None, None


def _decides(word: str) -> bool:
    return word in _NEGATIONS or word == "always" or word.isdigit()


def _spare_persons(lessons: Lessons, writer: Writer, lesson: Lesson) -> None:
    if writer.author != "person" and lesson.kind in ("skill", "subagent"):
        for other in lessons.visible(writer.viewer, lesson.kind):
            if other.author == "person" and other.module == lesson.module:
                raise UsageError(f"A person's {lesson.kind} has the name {lesson.module!r}. Pick another.")


def _validate(lesson: Lesson, writer: Writer) -> None:
    if lesson.deleted:
        return
    if not lesson.title.strip() or not lesson.content.strip():
        raise UsageError("A lesson needs a title and content.")
    if len(lesson.title) > MAX_TITLE_CHARS or len(lesson.content) > MAX_CONTENT_CHARS:
        raise UsageError(f"A title can have {MAX_TITLE_CHARS} characters, and content {MAX_CONTENT_CHARS:,}.")
    if len(msgspec.json.encode(lesson)) > MAX_LESSON_BYTES:
        raise UsageError(f"A lesson can take {MAX_LESSON_BYTES:,} bytes in all.")
    texts = (*(getattr(lesson, name) for name in Body.__struct_fields__), lesson.expected, lesson.name)
    if _SECRETS.search(text := "\n".join(map(str, texts))) or writer.has_secret(text):
        raise UsageError(
            "The lesson seems to hold a secret, so it was not saved. Say where the secret is kept."
        )
    if lesson.kind == "skill":
        _validate_skill(lesson)
    elif lesson.code or lesson.check:
        raise UsageError("Only a skill has code and a check.")
    if lesson.kind == "subagent":
        try:
            msgspec.convert(lesson.metadata, Spec)
        except msgspec.ValidationError as error:
            raise UsageError(f"Bad subagent spec: {error}") from None


def _validate_skill(skill: Lesson) -> None:
    if not skill.code and not (skill.reference or {}).get("import"):
        raise UsageError("A skill needs code= with its module's source, or reference={'import': ...}.")
    parts = skill.module.split(".")
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        raise UsageError(f"{skill.module!r} cannot be imported. Give the skill an id that is a Python name.")
    if skill.code and (
        len(parts) > 1 or skill.module in {*HELPERS, *sys.stdlib_module_names, "bash", "edit"}
    ):
        raise UsageError(f"The name {skill.module!r} is taken. Give the skill another id.")
