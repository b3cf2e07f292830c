"""A person's commands about lessons."""

import asyncio
from pathlib import Path
from typing import Any, assert_never, get_args

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.lessons import Kind, Lesson, Trail, TrialTask
from banyan.learning import review
from banyan.learning.editing import Writer
from banyan.runtime import config, confinement, intake, teaching
from banyan.runtime.access import Access
from banyan.runtime.checkpointing import store_of
from banyan.runtime.context import manifest_path
from banyan.runtime.environment import Environment
from banyan.runtime.scheduler import Scheduler
from banyan.store.lessons import Viewer


async def execute(scheduler: Scheduler, command: c.LessonCommand) -> Any:
    host, lessons = scheduler.host, scheduler.host.lessons
    match command:
        case c.ListLessons():
            return (
                review.overview(lessons)
                if command.lesson is None
                else review.history(lessons, command.lesson)
            )
        case c.SharedLessons():
            viewer = Viewer((config.project_of(Path(command.cwd)), ""), None)
            return [each for kind in get_args(Kind) for each in lessons.visible(viewer, kind)]
        case c.Teach():
            return await _teach(scheduler, command)
        case c.PastTasks():
            return await _past_tasks(scheduler, command)
    with host.log.transaction():
        decided = _decide(scheduler, command)
    await asyncio.to_thread(host.log.sync)
    return decided


def _decide(scheduler: Scheduler, command: c.Approve | c.Reject | c.Revert | c.RecordTrial) -> Any:
    lessons = scheduler.host.lessons
    match command:
        case c.Approve():
            return review.approve(
                lessons, command.lessons, everything=command.everything, force=command.force
            )
        case c.Reject():
            return review.reject(lessons, command.lessons)
        case c.Revert():
            return _revert(scheduler, command)
        case c.RecordTrial():
            tried = lessons.versions(command.lesson)[command.version - 1]
            status = (
                "active"
                if command.promote and tried.status == "pending" and not tried.flags
                else tried.status
            )
            return lessons.decide(tried, command.summary, status=status, trials=tried.trials + 1)
        case _:
            assert_never(command)


def _revert(scheduler: Scheduler, command: c.Revert) -> Trail:
    lessons, tables = scheduler.host.lessons, scheduler.host.tables
    if not command.from_session:
        if not (versions := lessons.of_refinement(command.key)):
            raise UsageError(
                f"There is no refinement {command.key!r}. `banyan lessons list` shows their ids."
            )
    # Lessons outlive their sessions, so the id of one that was deleted still finds them.
    elif tables.exists(command.key) or not (
        versions := lessons.of_tree(command.key) or lessons.of_sessions([command.key])
    ):
        versions = lessons.of_sessions(row.id for row in tables.subtree(tables.find(command.key).id))
    trail = review.trail(lessons, versions)
    what = f"what {command.key} taught" if command.from_session else command.key
    return trail if command.dry_run else review.revert(lessons, trail, what)


async def _teach(scheduler: Scheduler, command: c.Teach) -> list[Lesson]:
    host, origin, cwd, edit = scheduler.host, command.origin, Path(command.origin.cwd), command.edit
    project = config.project_of(cwd)
    viewer = Viewer((project, ""), None)
    if command.lesson:
        # The edit starts from the version that the person was shown, even if only its own tree sees that.
        old = review.head(host.lessons, command.lesson)
        viewer, edit = Viewer((old.owner,), old.tree), replace(edit, name=old.name, scope=old.scope)
    writer = Writer(
        "person",
        viewer,
        project,
        trigger="written by a person",
        has_secret=Environment(origin.env).has_secret,
    )
    settings, _ = await asyncio.to_thread(
        confinement.enforceable, intake.settings_for(scheduler, origin, {})[0]
    )
    access = Access.of_root(host.home, "checks", settings, origin.env, cwd)
    return await teaching.write(host, lambda: writer, [edit], access, cwd)


async def _past_tasks(scheduler: Scheduler, command: c.PastTasks) -> list[TrialTask]:
    """Gated runs of the project, each with its files as it found them. Runs that wrote the lesson are left out."""
    host, project = scheduler.host, config.project_of(Path(command.cwd))
    authors = {each.tree for each in host.lessons.versions(command.lesson)}
    tasks: dict[tuple[object, ...], TrialTask] = {}
    for row in host.tables.everything(children=False):
        if config.project_of(Path(row.cwd)) != project:
            continue
        root = scheduler.tree(row.id).root
        settings, start = root.started.settings, list(host.log.newest(row.id, ev.Checkpointed))[-1:]
        needs_more = (
            root.started.callables
            or settings.tools
            or settings.hide
            or manifest_path(root.inputs_folder).exists()
        )
        if not settings.gate or needs_more or not start or start[0].after_cell:
            continue
        prompt = [each for each in host.log.newest(row.id, ev.MessageQueued) if each.source == "person"][
            -1
        ].text
        key = (prompt, settings.gate, start[0].files)
        if row.id in authors:
            tasks[key] = TrialTask(prompt="")
        elif key not in tasks:
            workspace = Path(command.folder, row.id)
            await store_of(root).copy_out(start[0].files, workspace)
            tasks[key] = TrialTask(
                prompt=prompt, check=settings.gate, protect=settings.protect, workspace=str(workspace)
            )
    return [task for task in tasks.values() if task.prompt]
