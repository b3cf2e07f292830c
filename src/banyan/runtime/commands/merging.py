"""Bringing the work of a run that has a worktree into the project."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core.changes import Merged
from banyan.core.errors import UsageError
from banyan.core.events import Notice, Settled
from banyan.core.text import listing
from banyan.runtime.commands import intake
from banyan.runtime.commands.caller import Caller, require_settled
from banyan.runtime.setup import launching
from banyan.runtime.state.tree import Session
from banyan.runtime.work import worktrees


async def merge(caller: Caller, command: c.Merge) -> Merged:
    root = caller.session(command.session)
    await _check(root)

    async def to_the_end() -> Merged:
        with caller.scheduler.standstill(root.tree):
            env, markers, dry_run = command.origin.env, command.markers, command.dry_run
            merged = await worktrees.bring_back(root, env, with_markers=markers, dry_run=dry_run)
            if merged.files and not (dry_run or merged.conflicts):
                files = listing(each.path for each in merged.files)
                await root.persist(Notice(f"Its work was merged into {merged.folder}: {files}."))
            return merged

    merged = await asyncio.shield(to_the_end())  # A client that leaves must not cut it in two.
    warnings = []
    if (status := root.row.status) != "done":
        warnings.append(
            f"{root.row.name} did not end as done, but as `{status}`. Its work may be unfinished."
        )
    if (settled := root.host.log.latest(root.id, Settled)) and settled.warnings:
        warnings += settled.warnings
    if others := intake.at_work_in(root.host, Path(merged.folder), root.machine.spec):
        warnings.append(f"{merged.folder} is still being worked in by {listing(others)}.")
    return replace(merged, notes=(*warnings, *merged.notes))


async def _check(session: Session) -> None:
    tree, name = session.tree, session.row.name
    if session.parent and session.started.branch:
        raise UsageError(f"{name} is a child. Merge its branch with git: git merge {session.started.branch}")
    if not tree.worktrees:
        raise UsageError(f"{name} was not run with --worktree. Its changes are already in {session.cwd}.")
    if session.parent:
        raise UsageError(f"{name} is a child. Merge its root, {tree.id}.")
    if not await session.machine.call(launching.is_folder, tree.folder):
        raise UsageError(tree.why_gone(tree.folder))
    require_settled(session)
