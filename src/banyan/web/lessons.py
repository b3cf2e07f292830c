"""Reviewing lessons. A decision names the version that the person was shown."""

from typing import Any

from banyan.api import lesson_text
from banyan.core import commands as c
from banyan.core.lessons import LessonView, Trail, latest
from banyan.web.visit import Visit


async def list_lessons(visit: Visit) -> list[dict[str, Any]]:
    lessons = await visit.look(c.ListLessons(), list[LessonView])
    return [_row(each) for each in sorted(lessons, key=lambda each: -each.updated_at)]


async def show(visit: Visit, lesson: str) -> dict[str, Any]:
    versions = await visit.look(c.ListLessons(lesson), list[LessonView])
    shown = latest(versions)
    return _row(shown) | {
        "lines": lesson_text.changes(versions, new=shown.version).split("\n")[2:],
        "author": shown.author,
        "session": shown.session,
        "refinement": shown.refinement,
        "trigger": shown.trigger,
        "expected": shown.expected,
        "history": shown.history,
        "record": lesson_text.track_record(shown),
        "evidence": [each._asdict() for each in await lesson_text.evidence(visit.site.link, shown)],
    }


async def approve(visit: Visit, lesson: str, version: c.Count, force: bool = False) -> None:
    await visit.ask(c.Approve((f"{lesson}@{version}",), force=force), object)


async def reject(visit: Visit, lesson: str, version: c.Count) -> None:
    await visit.ask(c.Reject((f"{lesson}@{version}",)), object)


async def revert(visit: Visit, refinement: str, dry_run: bool = False) -> dict[str, Any]:
    trail = await visit.ask(c.Revert(refinement, dry_run=dry_run), Trail)
    titles = [each.title for each in trail.reverted]
    return {"reverted": titles, "seen_by": len(trail.seen_by), "flagged": len(trail.flagged)}


def _row(lesson: LessonView) -> dict[str, Any]:
    names = "id", "version", "title", "kind", "scope", "owner", "deleted", "flags", "updated_at"
    return {name: getattr(lesson, name) for name in names} | {"status": lesson_text.status(lesson)}
