"""Making a whole set of lessons a project's own, as one refinement."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Body, Edit, Kind, Lesson, Proof
from banyan.learning import editing
from banyan.learning.editing import Writer
from banyan.learning.folders import fingerprint
from banyan.store.lessons import Lessons, Viewer

TRUSTED = "trusted from the project's folder of lessons"
"""The trigger of versions that follow that folder."""
_TAKEN_OVER = (*Body.__struct_fields__, "author", "expected", "deleted")


class Adoption(NamedTuple):
    wanted: Sequence[Lesson]
    deleted: Sequence[tuple[Kind, str]] = ()


def following_folder(lessons: Lessons, project: str, in_folder: Sequence[Lesson]) -> Adoption:
    """What trusting the project's folder would change. What was decided in this home stands."""
    viewer, kept = Viewer((project,), None), set(map(_file_name, in_folder))
    followers = [each for each in lessons.mentioning(viewer, TRUSTED) if each.trigger == TRUSTED]
    return Adoption(
        [
            each
            for each in in_folder
            if _is_new(lessons, project, each) and not _is_overruled(lessons, project, each)
        ],
        [(each.kind, each.name) for each in followers if _file_name(each) not in kept],
    )


def apply(
    lessons: Lessons, writer: Writer, adoption: Adoption, proof: Proof | None, refinement: str
) -> list[Lesson]:
    """Add a version for each lesson that differs. Call it in a transaction: one bad lesson undoes all.

    `proof` was measured here. Without it each keeps its own, as a claim.
    """
    versions, project = [], writer.project
    named = [(each.kind, each.name) for each in adoption.wanted]
    if len(set(named)) < len(named) or set(named) & set(adoption.deleted):
        raise UsageError("Two of the changes name the same lesson.")

    def add(lesson: Lesson, old: Lesson | None) -> None:
        now = time.time()
        creation = Edit(action="create", kind=lesson.kind, name=(old or lesson).name, scope="project")
        first = editing.blank(lessons, writer, creation, now)
        version = replace(
            first,
            **{name: getattr(lesson, name) for name in _TAKEN_OVER},
            version=lessons.next_version(first.id),
            status="active",
            refinement=refinement,
            trigger=writer.trigger,
            proof=proof or (lesson.proof and replace(lesson.proof, claimed=True)),
            updated_at=now,
            based_on=old.version if old else None,
            created_at=(old or first).created_at,
        )
        try:
            editing.validate(version, writer.has_secret)
        except UsageError as error:
            raise UsageError(f"The {lesson.kind} {lesson.name!r}: {error}") from None
        lessons.add(version)
        versions.append(version)

    for kind, name in adoption.deleted:
        for old in lessons.visible(Viewer((project, ""), None), kind, name)[:1]:
            if old.scope == "global":
                raise UsageError(
                    f"{name!r} is a lesson of all your projects, so one project cannot delete it."
                )
            add(replace(old, deleted=True, proof=None), old)
    for lesson in adoption.wanted:
        if _is_new(lessons, project, lesson):
            add(lesson, next(iter(_namesakes(lessons, (project,), lesson)), None))
    return versions


def _file_name(lesson: Lesson) -> tuple[Kind, str]:
    return lesson.kind, lesson.module if lesson.kind == "skill" else lesson.name


def _namesakes(lessons: Lessons, owners: tuple[str, ...], lesson: Lesson) -> list[Lesson]:
    viewer = Viewer(owners, None)
    found = lessons.visible(viewer, lesson.kind, lesson.name)
    if not found and lesson.kind == "skill":  # A folder may know a skill only by its module.
        return [each for each in lessons.visible(viewer, "skill") if each.module == lesson.module]
    return found


def _is_new(lessons: Lessons, project: str, lesson: Lesson) -> bool:
    """Evidence for a lesson that has none is news. A claim does not replace what was measured here."""
    for old in _namesakes(lessons, (project,), lesson) or _namesakes(lessons, ("",), lesson):
        has_other_proof = lesson.proof and (
            not old.proof or (old.proof.claimed and old.proof != lesson.proof)
        )
        if fingerprint(old) == fingerprint(lesson) and not has_other_proof:
            return False
    return True


def _is_overruled(lessons: Lessons, project: str, lesson: Lesson) -> bool:
    """Whether this very text was taken back here, or has been edited since."""
    versions = lessons.named(project, lesson.kind, lesson.name)
    same = [each for each in versions if not each.deleted and fingerprint(each) == fingerprint(lesson)]
    if not same or same[-1].status == "pending":
        return False
    active = [each for each in versions if each.status == "active"]
    return same[-1].status != "active" or (active[-1] != same[-1] and active[-1].trigger != TRUSTED)
