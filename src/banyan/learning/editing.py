"""Turning wanted edits into new versions of lessons, or refusing them all."""

import keyword
import re
import secrets
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Author, Body, Edit, Kind, Learn, Lesson, LessonStatus, Scope
from banyan.core.settings import Sandbox, Thinking
from banyan.guest.crossing import RESERVED
from banyan.learning.likeness import is_near, may_contradict, says_the_same
from banyan.store.lessons import Lessons, Viewer

MAX_TITLE_CHARS = 200
MAX_CONTENT_CHARS = 8_000
MAX_LESSON_BYTES = 200_000
NAME = re.compile(r"\w[\w.-]{0,99}")
_MOST_IDS_TRIED = 20
_TAKEN_BACK = ("rejected", "reverted", "quarantined")
# A repeat that can fail has a bound, or the search would take quadratic time.
_SECRETS = re.compile(
    r"\[redacted\]|-----BEGIN [A-Z ]*PRIVATE KEY|\b(sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|AKIA[0-9A-Z]{16}"
    r"|xox[abprs]-[\w-]{10,}|AIza[\w-]{30,}|hf_[A-Za-z0-9]{30,}|eyJ[\w-]{15,300}+\.eyJ[\w-]{15,})"
    r"|://[^/\s:@]+:[^/\s@$<{]{6,}@"
    r"|(?i:password|passwd|secret|api[_ -]?key|token)\W{1,4}(is\W+)?"
    r"(?=[\w+/-]{0,64}\d)(?=[\w+/-]{0,64}[A-Za-z])[\w+/-]{16,}"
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
        _check_lengths(edit)
        if version := _version(lessons, writer, edit, refinement):
            validate(version, writer.has_secret)
            _spare_persons(lessons, writer, version)
            lessons.add(version)
            versions.append(version)
    return versions


def find(lessons: Lessons, viewer: Viewer, edit: Edit) -> Lesson | None:
    """The lesson that an edit names: the one in its scope, or with no scope the narrowest."""
    named = lessons.visible(viewer, edit.kind, edit.name or slug(edit.title or ""))
    return next((each for each in named if edit.scope in (None, each.scope)), None)


def free_id(lessons: Lessons, name: str) -> str:
    """Past the first few, it starts from a number that no lesson can have been given."""
    numbers = chain(range(2, _MOST_IDS_TRIED), count(_MOST_IDS_TRIED + lessons.size()))
    return next(each for each in chain([name], (f"{name}-{n}" for n in numbers)) if not lessons.last(each))


def usual_path(kind: Kind) -> str:
    return "policy" if kind == "prompt" else "general"


def slug(title: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", title.lower()))[:80]


def _version(lessons: Lessons, writer: Writer, edit: Edit, refinement: str) -> Lesson | None:
    """None if a refiner proposes only what is already there."""
    if writer.learn == "session" and edit.action in ("create", "upsert"):
        edit = replace(edit, scope="session")
    old, flags = _target(lessons, writer, edit)
    if old and old.author == "person" and writer.author != "person":
        if writer.author == "refiner" and edit.action == "create":
            return None
        raise UsageError(f"A person wrote {old.name!r}, and only a person may change it.")
    given = {name: value for name in Body.__struct_fields__ if (value := getattr(edit, name)) is not None}
    is_same = old and edit.action != "delete" and all(getattr(old, name) == given[name] for name in given)
    if is_same and writer.author == "refiner":
        return None
    now = time.time()
    base = old or blank(lessons, writer, edit, now)
    if writer.learn == "session" and base.scope != "session":
        raise UsageError(f"{base.name!r} is a {base.scope} lesson, and this run's lessons stay in its tree.")
    draft = replace(
        base,
        **given,
        version=lessons.next_version(base.id),
        deleted=edit.action == "delete",
        refinement=refinement,
        author=writer.author,
        tree=writer.viewer.tree if writer.session else None,
        session=writer.session,
        trigger=writer.trigger,
        evidence=edit.evidence,
        expected=edit.expected,
        updated_at=now,
        based_on=old.version if old else None,
        history=(),
        trials=0,
        proof=None,
    )
    flags = [*(f"may contradict {name}" for name in edit.contradicts), *flags]
    if writer.author != "person":
        flags += [*base.flags, *_rivals(lessons, writer, draft), *_repeats(lessons, draft)]
    status = _status(writer, base.scope, is_flagged=bool(flags))
    return replace(draft, status=status, flags=tuple(dict.fromkeys(flags)))


def _target(lessons: Lessons, writer: Writer, edit: Edit) -> tuple[Lesson | None, list[str]]:
    """The lesson that an edit changes, if any, and flags for what it may contradict."""
    if edit.action != "create":
        old = find(lessons, writer.viewer, edit)
        if not old and edit.action != "upsert":
            raise UsageError(f"There is no {edit.kind} named {edit.name!r}.")
        return old, []
    old = find(lessons, writer.viewer, replace(edit, scope=edit.scope or "session"))
    if writer.author != "refiner":
        if old:
            raise UsageError(f"A {edit.kind} named {old.name!r} exists. Update it, or pick another id.")
        return None, []
    if old:
        differs = may_contradict(old.content, edit.content or "")
        return old, [f"may contradict its version {old.version}"] if differs else []
    return _nearest(lessons, writer.viewer, edit)


def _nearest(lessons: Lessons, viewer: Viewer, edit: Edit) -> tuple[Lesson | None, list[str]]:
    """A lesson that says nearly the same; or a flag for one that only seems to."""
    content = edit.content or ""
    for other in lessons.search(viewer, content, 5, edit.kind):
        if edit.code != other.code or not is_near(content, other.content):
            continue
        conflict = None, [f"may contradict {other.name}"]
        if may_contradict(content, other.content):
            return conflict
        if other.scope == (edit.scope or "session") or other.author == "person":
            return other, []
        if other.scope != "session":  # One project's fact must not rewrite every project's.
            return conflict
    return None, []


def _rivals(lessons: Lessons, writer: Writer, draft: Lesson) -> list[str]:
    rival = lessons.last(draft.id)
    if not rival or rival.status != "pending" or rival.tree == writer.viewer.tree:
        return []
    differs = (rival.content, rival.code) != (draft.content, draft.code)
    return [f"another run proposes {rival.id}@{rival.version}"] if differs else []


def _repeats(lessons: Lessons, draft: Lesson) -> list[str]:
    """Flags that keep what was taken back from returning unseen."""
    if draft.deleted or draft.scope == "session":
        return []
    earlier = lessons.versions(draft.id)[draft.based_on or 0 :]
    # A refiner is not shown what was taken back, and finds a new title for it. It writes seldom.
    if draft.author == "refiner" and not draft.based_on:
        earlier = [
            each for each in lessons.everything() if each.owner in (draft.owner, "") or not draft.owner
        ]
    return [
        f"repeats {each.id}@{each.version}, which was {each.status}"
        for each in earlier
        if each.status in _TAKEN_BACK
        and each.scope != "session"
        and not each.deleted
        and each.code == draft.code
        and says_the_same(each.content, draft.content)
    ][-1:]


def blank(lessons: Lessons, writer: Writer, edit: Edit, now: float) -> Lesson:
    """What a new lesson is edited from. It has the id of any earlier lesson of its name."""
    scope: Scope = edit.scope or "session"
    owner = {"session": writer.session, "project": writer.project, "global": ""}[scope]
    name = edit.name or slug(edit.title or "")
    if owner is None:
        raise UsageError(
            "Only an agent can write a lesson for its session. Choose the project or global scope."
        )
    if not NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a lesson's id. Give a title, or an id of letters, digits, - and _."
        )
    earlier = lessons.named(owner, edit.kind, name)
    return Lesson(
        id=earlier[0].id if earlier else free_id(lessons, name),
        name=name,
        kind=edit.kind,
        scope=scope,
        owner=owner,
        title="",
        content="",
        path=usual_path(edit.kind),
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


def _spare_persons(lessons: Lessons, writer: Writer, lesson: Lesson) -> None:
    if writer.author != "person" and lesson.kind in ("skill", "subagent"):
        for other in lessons.of_persons(writer.viewer, lesson.kind):
            if other.module == lesson.module:
                raise UsageError(f"A person's {lesson.kind} has the name {lesson.module!r}. Pick another.")


def _check_lengths(text: Edit | Lesson) -> None:
    if len(text.title or "") > MAX_TITLE_CHARS or len(text.content or "") > MAX_CONTENT_CHARS:
        raise UsageError(f"A title can have {MAX_TITLE_CHARS} characters, and content {MAX_CONTENT_CHARS:,}.")


def validate(lesson: Lesson, has_secret: Callable[[str], bool] = lambda text: False) -> None:
    """Raises UsageError if it is not fit to be stored."""
    if lesson.deleted:
        return
    _check_lengths(lesson)
    if not lesson.title.strip() or not lesson.content.strip():
        raise UsageError("A lesson needs a title and content.")
    if len(msgspec.json.encode(lesson)) > MAX_LESSON_BYTES:
        raise UsageError(f"A lesson can take {MAX_LESSON_BYTES:,} bytes in all.")
    texts = (*(getattr(lesson, name) for name in Body.__struct_fields__), lesson.expected, lesson.name)
    if _SECRETS.search(text := "\n".join(map(str, texts))) or has_secret(text):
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
    if skill.code and (len(parts) > 1 or skill.module in {*RESERVED, *sys.stdlib_module_names}):
        raise UsageError(f"The name {skill.module!r} is taken. Give the skill another id.")
