"""Starting a tree. Bad input fails before anything is stored."""

import asyncio
import dataclasses
import shutil
from pathlib import Path

from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.commands import Start
from banyan.core.errors import ConsentNeeded, UsageError
from banyan.core.text import listing
from banyan.models import catalog
from banyan.models.budget import Amount
from banyan.models.naming import is_embedded
from banyan.runtime.commands import best_of, intake
from banyan.runtime.commands.caller import Caller
from banyan.runtime.control import goals
from banyan.runtime.lessons import notices
from banyan.runtime.lifecycle import settling
from banyan.runtime.lifecycle.preflight import Preflight
from banyan.runtime.setup import input_files, names
from banyan.runtime.setup.environment import Environment
from banyan.runtime.state.tree import Tree
from banyan.runtime.work import worktrees


async def start(caller: Caller, command: Start) -> str:
    scheduler, functions, notify = caller.scheduler, caller.functions, caller.notify
    host, origin, cwd = scheduler.host, command.origin, Path(command.origin.cwd)
    if not command.task.strip():
        raise UsageError("The task is empty.")
    if not cwd.is_dir():
        raise UsageError(f"The folder {cwd} does not exist.")
    settings, warnings = intake.settings_for(host, origin, command.options)
    for warning in warnings:
        notify(warning)
    names.choose(host.tables, None, command.name, command.task)
    input_files.check(command.inputs)
    must_ask = command.ask_before_download and is_embedded(settings)
    if must_ask and (download := catalog.pending_download(settings.model or "", origin.env)):
        raise ConsentNeeded(download)

    tree = Tree(host, names.unused(host.tables, command.session) if command.session else names.new_id())
    tree.environment, tree.tools.functions = Environment(origin.env), functions
    checks = Preflight(tree, cwd, settings)
    try:
        await checks.for_root(Amount(), None, reload_tools=True)
        profile = await checks.open_models(notify)
        model = await tree.models.open(checks.settings, origin.env, notify)
        for text in await notices.at_start(
            host.lessons, cwd, checks.settings, model, is_evaluation=functions.outer_budget is not None
        ):
            checks.warn(text)
        paragraphs = await intake.brief(tree, checks.cwd, checks, profile)
        paragraphs += [checks.worktree.briefing] if checks.worktree else []
        settings = checks.settings
        profile = dataclasses.replace(profile, settings=settings)
        if command.goal_budget is not None and not settings.goal:
            paragraphs.append(goals.BRIEFING)
        described = await intake.describe_input(
            checks.access, checks.home_access, command, profile, checks.warn
        )
        attempts = await best_of.prepare(tree, checks, command, described, notify)
        paragraphs = [] if attempts else paragraphs + described
        images = await intake.checked_images(command.images)
        intake.keep_environment(tree)
        scheduler.trees[tree.id], scheduler.callables[tree.id] = tree, functions
        with host.log.transaction():
            name = names.choose(host.tables, None, command.name, command.task)
            started = ev.SessionStarted(
                name, None, str(checks.cwd), settings, functions.names, venv=checks.venv, duty=command.duty
            )
            started = replace(started, machine=checks.placement)
            machine, folder = checks.access.files_in(checks.cwd)
            if checks.worktree:
                started = replace(started, branch=checks.worktree.branch, project=str(checks.project))
            elif settings.sandbox != "read-only" and (
                others := intake.at_work_in(host, folder, machine.spec)
            ):
                notify(
                    f"This folder is already being worked in by {listing(others)}, and two runs can overwrite "
                    "each other. With --worktree, a run has a checkout of its own."
                )
            started = tree.record(tree.id, started)
            events = [*checks.events]
            if paragraphs:
                events.append(ev.MessageQueued("\n\n".join(paragraphs), "briefing", "note"))
            if settings.goal or command.goal_budget is not None:
                events.append(goals.begin(command.task, command.goal_budget, 0, None))
            for event in events:
                tree.record(tree.id, replace(event, cause=started.id))
            for attempt, event in attempts:
                tree.record(attempt, replace(event, cause=started.id))
            tree.record(tree.id, ev.MessageQueued(command.task, "person", images=images))
        tree.machines.owner = tree.as_owner
        checks.remember_warnings()
    except BaseException:
        if checks.worktree:
            await worktrees.discard(checks.access, checks.worktree.branch, force=True)
        await tree.machines.erase([checks.placement] if checks.placement else [], notify, whole=True)
        scheduler.trees.pop(tree.id, None)
        scheduler.callables.pop(tree.id, None)
        host.home.environment(tree.id).unlink(missing_ok=True)
        shutil.rmtree(host.home.tree_folder(tree.id), ignore_errors=True)
        await asyncio.to_thread(shutil.rmtree, host.home.copies(tree.id), ignore_errors=True)
        await tree.aclose()
        raise
    try:
        await asyncio.to_thread(host.log.sync)
    except asyncio.CancelledError:
        settling.halt(tree.root, "interrupted", "Its client gave up before it knew of the run.")
        raise
    return tree.id
