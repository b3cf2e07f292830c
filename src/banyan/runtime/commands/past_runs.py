"""A project's earlier runs, as tasks on which to try a lesson."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from banyan.changes.git import CheckpointError
from banyan.changes.undoing import copy_out
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.lessons import PastRuns, TrialTask
from banyan.runtime.commands.caller import Caller
from banyan.runtime.setup import config
from banyan.runtime.setup.input_files import manifest_path
from banyan.runtime.state.tree import Session
from banyan.runtime.work.claims import place_of


async def past_tasks(caller: Caller, command: c.PastTasks) -> PastRuns:
    """Gated runs of the project, each with its files as it found them. Runs that wrote the lesson are left out."""
    scheduler, host, project = caller.scheduler, caller.host, config.project_of(Path(command.cwd))
    authors = {each.tree for each in host.lessons.versions(command.lesson)}
    roots: defaultdict[_GatedRun, list[Session]] = defaultdict(list)
    past = PastRuns()
    for row in sorted(host.tables.everything(children=False), key=lambda row: -row.created_at):
        is_apart = host.home.worktrees_holding(Path(row.cwd))
        if config.project_of(scheduler.tree(row.id).folder if is_apart else Path(row.cwd)) != project:
            continue
        if isinstance(job := _gated_run_of(root := scheduler.tree(row.id).root), str):
            past.skipped.append((row.id, row.name, job))
        else:
            roots[job].append(root)
    for job, runs in roots.items():
        if any(root.id in authors for root in runs):
            continue
        reason = "its checkpoints are gone"  # A tree that was pruned or imported lacks them.
        for root in (each for each in reversed(runs) if host.home.checkpoints(each.id).exists()):
            if root.started.machine:
                reason = "it ran on another machine"
                continue
            workspace, protect = Path(command.folder, root.id), root.started.settings.protect
            with suppress(CheckpointError):
                await asyncio.to_thread(
                    copy_out, place_of(root), job.files, workspace, host.home.checkpoints(root.id)
                )
                past.tasks[root.id] = TrialTask(
                    prompt=job.prompt, check=job.gates, protect=protect, workspace=str(workspace)
                )
                reason = "it repeats another run"
                break
        past.skipped += [(each.id, each.row.name, reason) for each in runs if each.id not in past.tasks]
    return past


class _GatedRun(NamedTuple):
    """What a run was asked to do. Runs that agree in this are one task."""

    prompt: str
    gates: tuple[str, ...]
    files: str


def _gated_run_of(root: Session) -> _GatedRun | str:
    """Or else why the run cannot be replayed from its prompt and its first checkpoint."""
    log, settings = root.host.log, root.started.settings
    needs_more = root.started.callables or settings.tools or settings.hide
    if not settings.gate:
        return "it had no gate"
    if needs_more or manifest_path(root.inputs_folder).exists():
        return "it needed context, tools or hidden files"
    first = log.first(root.id, ev.Checkpointed)
    prompts = [each.text for each in log.newest(root.id, ev.MessageQueued) if each.source == "person"]
    if not (prompts and first) or first.after_cell:
        return "its files were not saved as it found them"
    return _GatedRun(prompts[-1], settings.gate, first.files)
