"""Writing lessons. Every author takes the same path: draft, check the skills, then commit all or nothing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.lessons import Author, Edit, Lesson
from banyan.learning import editing
from banyan.learning.editing import Writer
from banyan.runtime.lessons import skill_checks
from banyan.runtime.setup import ablation
from banyan.runtime.setup.access import Access
from banyan.runtime.state.host import Host
from banyan.runtime.state.tree import Session
from banyan.store.lessons import Viewer

_LOST = "its attempt was not chosen"


class _OnlyADraft(Exception):
    pass


async def write(
    host: Host,
    viewer: Viewer,
    apply: Callable[[str], list[Lesson]],
    access: Access,
    cwd: Path,
    announce: Callable[[str, list[Lesson]], object] = lambda refinement, versions: None,
    *,
    has_skills: bool = True,
) -> list[Lesson]:
    """`apply` adds the versions of a refinement. `announce` records the event that is committed with them.

    Without `has_skills`, no draft is made to find what must be checked.
    """
    lessons, refinement = host.lessons, editing.new_refinement()
    passed: set[tuple[object, ...]] = set()
    if has_skills:
        with suppress(_OnlyADraft), host.log.transaction():
            drafts = apply(refinement)
            skills = lessons.visible(viewer, "skill")
            raise _OnlyADraft
        for skill in filter(_needs_check, drafts):
            await skill_checks.check(host, access, cwd, skill, skills)
            passed.add(_what_is_checked(skill))

    def commit() -> list[Lesson]:
        versions = apply(refinement)
        if any(_what_is_checked(each) not in passed for each in filter(_needs_check, versions)):
            raise UsageError("The skill was changed by someone else while it was being checked. Try again.")
        announce(refinement, versions)
        return versions

    return await host.commit(commit)


async def write_for(
    session: Session, author: Author, edits: Sequence[Edit], trigger: str, cause: int | None
) -> list[Lesson]:
    tree = session.tree
    for edit in edits:
        ablation.require(session.ablated, edit.kind)

    def apply(refinement: str) -> list[Lesson]:
        tainted = bool(session.integrity_events)
        learn, has_secret = tree.root.settings.learn, tree.environment.has_secret
        if session.attempt and learn == "auto":  # They wait until the attempt wins.
            learn = "review"
        writer = Writer(author, session.viewer, tree.project, session.id, learn, tainted, trigger, has_secret)
        return editing.apply(session.host.lessons, writer, edits, refinement)

    def announce(refinement: str, versions: list[Lesson]) -> None:
        changes = tuple(
            f"{'deleted' if each.deleted else 'wrote'} {each.kind} {each.id} ({each.scope}, {each.status})"
            for each in versions
        )
        session.record(ev.Refined(refinement if versions else None, trigger, changes, cause=cause))

    has_skills = any(edit.kind == "skill" for edit in edits)
    return await write(
        session.host, session.viewer, apply, session.access, session.cwd, announce, has_skills=has_skills
    )


def keep_only(root: Session, winner: str | None) -> None:
    """The winning attempt's lessons become the tree's, and its rivals' are rejected. Call it in a transaction."""
    lessons, tables = root.host.lessons, root.host.tables
    for attempt in tables.on_duty(root.id, "attempt"):
        for lesson in lessons.of_sessions(row.id for row in tables.subtree(attempt.id)):
            is_standing = lesson.status in ("active", "pending")
            has_lost = lesson.status == "rejected" and lesson.history[-1].endswith(_LOST)
            if attempt.id != winner and is_standing:
                lessons.decide(lesson, _LOST, status="rejected")
            elif attempt.id == winner and (is_standing or has_lost):
                is_trusted = lesson.scope == "session" or (root.settings.learn == "auto" and not lesson.flags)
                status = "active" if is_trusted or lesson.status == "active" else "pending"
                lessons.decide(
                    lesson,
                    f"{attempt.name} was chosen",
                    tree=root.id,
                    owner=root.id if lesson.owner == attempt.id else lesson.owner,
                    status="quarantined" if root.integrity_events else status,
                )


def _needs_check(lesson: Lesson) -> bool:
    return lesson.kind == "skill" and not lesson.deleted


def _what_is_checked(skill: Lesson) -> tuple[object, ...]:
    return skill.module, skill.code, skill.check, repr(skill.reference)
