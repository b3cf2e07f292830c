"""A person's commands about lessons."""

import asyncio
import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar, get_args

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core.errors import UsageError
from banyan.core.lessons import Kind, Lesson, LessonView, Trail
from banyan.learning import adopting, editing, review
from banyan.learning.editing import Writer
from banyan.runtime.commands import intake
from banyan.runtime.commands.caller import Caller
from banyan.runtime.lessons import writing
from banyan.runtime.setup import config, confinement, venvs
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.environment import Environment
from banyan.runtime.state.host import Host
from banyan.store.lessons import Lessons, Viewer

T = TypeVar("T")


async def list_lessons(caller: Caller, command: c.ListLessons) -> list[LessonView]:
    lessons = caller.host.lessons
    return review.overview(lessons) if command.lesson is None else review.history(lessons, command.lesson)


async def list_shared(caller: Caller, command: c.SharedLessons) -> list[Lesson]:
    viewer = Viewer((config.project_of(Path(command.cwd)), ""), None)
    return [each for kind in get_args(Kind) for each in caller.host.lessons.visible(viewer, kind)]


async def approve(caller: Caller, command: c.Approve) -> list[Lesson]:
    def decide(lessons: Lessons) -> list[Lesson]:
        return review.approve(lessons, command.lessons, everything=command.everything, force=command.force)

    return await _decided(caller.host, decide)


async def reject(caller: Caller, command: c.Reject) -> list[Lesson]:
    return await _decided(caller.host, lambda lessons: review.reject(lessons, command.lessons))


async def record_trial(caller: Caller, command: c.RecordTrial) -> Lesson:
    def decide(lessons: Lessons) -> Lesson:
        tried = lessons.versions(command.lesson)[command.version - 1]
        is_promoted = command.promote and tried.status == "pending" and not tried.flags
        status = "active" if is_promoted else tried.status
        return lessons.decide(tried, command.summary, status=status, trials=tried.trials + 1)

    return await _decided(caller.host, decide)


async def revert(caller: Caller, command: c.Revert) -> Trail:
    def decide(lessons: Lessons) -> Trail:
        if command.from_session:
            versions, what = _taught_by(caller.host, command.key), f"what {command.key} taught"
        else:
            versions, what = lessons.of_refinement(command.key), command.key
            if not versions:
                raise UsageError(
                    f"There is no refinement {command.key!r}. `banyan lessons list` shows their ids."
                )
        trail = review.trail(lessons, versions)
        return trail if command.dry_run else review.revert(lessons, trail, what)

    return await _decided(caller.host, decide)


async def _decided(host: Host, decide: Callable[[Lessons], T]) -> T:
    """Make a decision in one transaction, and return once it is on disk."""
    with host.log.transaction():
        decided = decide(host.lessons)
    await asyncio.to_thread(host.log.sync)
    return decided


def _taught_by(host: Host, key: str) -> list[Lesson]:
    """Lessons outlive their sessions, so the id of one that was deleted still finds them."""
    lessons, tables = host.lessons, host.tables
    if not tables.exists(key) and (orphans := lessons.of_tree(key) or lessons.of_sessions([key])):
        return orphans
    return lessons.of_sessions(row.id for row in tables.subtree(tables.find(key).id))


async def teach(caller: Caller, command: c.Teach) -> list[Lesson]:
    host, edit, writer = caller.host, command.edit, _person(command.origin, "written by a person")
    if command.lesson:
        # The edit starts from the version that the person was shown, even if only its own tree sees that.
        old = review.head(host.lessons, command.lesson)
        writer = dataclasses.replace(writer, viewer=Viewer((old.owner,), old.tree))
        edit = replace(edit, name=old.name, scope=old.scope)
    apply = partial(editing.apply, host.lessons, writer, [edit])
    return await _write(host, command.origin, writer, apply)


async def adopt(caller: Caller, command: c.AdoptLessons) -> list[Lesson]:
    host, writer = caller.host, _person(command.origin, command.trigger)
    adoption = adopting.Adoption(command.lessons, command.delete)
    apply = partial(adopting.apply, host.lessons, writer, adoption, command.proof)
    return await _write(host, command.origin, writer, apply)


async def trust(caller: Caller, command: c.TrustLessons) -> list[Lesson]:
    host, writer = caller.host, _person(command.origin, adopting.TRUSTED)
    adoption = adopting.following_folder(host.lessons, writer.project, command.lessons)
    apply = partial(adopting.apply, host.lessons, writer, adoption, None)
    return await _write(host, command.origin, writer, apply)


def _person(origin: c.Origin, trigger: str) -> Writer:
    project, has_secret = config.project_of(Path(origin.cwd)), Environment(origin.env).has_secret
    return Writer("person", Viewer((project, ""), None), project, trigger=trigger, has_secret=has_secret)


async def _write(
    host: Host, origin: c.Origin, writer: Writer, apply: Callable[[str], list[Lesson]]
) -> list[Lesson]:
    cwd = Path(origin.cwd)
    settings, _ = await asyncio.to_thread(confinement.enforceable, intake.settings_for(host, origin, {})[0])
    access = Access.of_root(
        host.home, "checks", settings, origin.env, cwd, venvs.find(cwd, origin.env, settings.python)
    )
    versions = await writing.write(host, writer.viewer, apply, access, cwd)
    await asyncio.to_thread(host.log.sync)
    return versions
