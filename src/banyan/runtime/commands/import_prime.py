"""Importing Prime Agent's sessions and lessons: all that can be read, in one transaction."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.commands import Migrate
from banyan.core.errors import UsageError
from banyan.core.lessons import Edit
from banyan.core.results import Migrated
from banyan.core.settings import Settings
from banyan.learning import editing
from banyan.models.services import CLOUDS, LOCAL, default_model, service_named
from banyan.runtime.commands.caller import Caller
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.setup import config, confinement, names
from banyan.runtime.setup.environment import Environment
from banyan.store.lessons import Viewer

_TRIGGER = "imported from Prime Agent"


async def migrate(caller: Caller, command: Migrate) -> Migrated:
    """Nothing runs until a person sends a message, and no lesson is used until one approves it."""
    from banyan.prime import archive, trees

    host, job = caller.host, _Import(caller.scheduler, command)
    found = await asyncio.to_thread(archive.read, Path(command.path))
    roots = {trees.session_id(root, None): root for root in found.roots if not root.is_empty}
    job.notes += found.notes
    job.notes += [f"{root.path} holds no messages." for root in found.roots if root.is_empty]
    converted = {}
    for tree, root in roots.items():
        if not host.tables.exists(tree):
            cwd = job.folder(root.header.cwd)
            settings = await asyncio.to_thread(job.settings, cwd, trees.model_of(root))
            converted[tree] = await asyncio.to_thread(trees.to_events, root, cwd, settings)
    with host.log.transaction():
        for tree, root in roots.items():
            if tree in converted and not host.tables.exists(tree):
                job.store(tree, converted[tree])
            else:
                job.notes.append(
                    f"{tree} was imported before, and was left as it is. To renew it, delete it first."
                )
            for session, member in trees.members(root):
                if host.tables.exists(session):
                    job.propose(member.lessons, session)
        job.propose(found.lessons, None)
    host.feed.changes.note(None)
    caller.scheduler.written.set()
    await asyncio.to_thread(host.log.sync)
    return Migrated(tuple(roots), tuple(job.lessons), tuple(dict.fromkeys(job.notes)))


class _Import:
    def __init__(self, scheduler: Scheduler, command: Migrate) -> None:
        self._host, self._command = scheduler.host, command
        self._environment = Environment(command.origin.env)
        self._refinement = editing.new_refinement()
        self.lessons: list[str] = []
        self.notes: list[str] = []

    def folder(self, recorded: str) -> str:
        if given := self._command.cwd:
            if not os.path.isdir(given):
                raise UsageError(f"The folder {given} does not exist.")
            return os.path.realpath(given)
        if os.path.isabs(recorded) and os.path.isdir(recorded):
            return os.path.realpath(recorded)
        self.notes.append(
            f"The folder {recorded} does not exist here, so {self._command.origin.cwd} takes its place."
        )
        return self._command.origin.cwd

    def settings(self, cwd: str, recorded_model: tuple[str, str] | None) -> Settings:
        """The user's own, without what would set an old conversation to work."""
        env = self._command.origin.env
        settings, warnings = config.session_settings(self._host.home, Path(cwd), env, self._command.options)
        if not (settings.model or settings.base_url):
            provider, name = recorded_model or ("", "")
            service, usual = service_named(provider), default_model(env)
            is_best = service and name and (service.key(env) or service.name in CLOUDS or usual == LOCAL)
            settings = replace(settings, model=f"{service.name}:{name}" if service and is_best else usual)
            if settings.model == LOCAL:
                self.notes.append(
                    "No key was found. To go on with more than the embedded model, pass --model."
                )
        idle = replace(settings, autonomous=False, goal=False, gate=(), protect=(), tools=(), mcp_config=())
        settings, gaps = confinement.enforceable(idle)
        self.notes += [*warnings, *gaps]
        return settings

    def store(self, tree: str, events: Sequence[ev.Event]) -> None:
        tables, started = self._host.tables, events[0]
        assert isinstance(started, ev.SessionStarted)
        events = [self._environment.redact(event) for event in events[1:]]
        task = next((event.text for event in events if isinstance(event, ev.MessageQueued)), "")
        is_free = started.name and not tables.children(None, started.name)
        name = started.name if is_free else names.choose(tables, None, None, started.name or task)
        for event in (replace(started, name=name), *events):
            self._host.log.insert(tree, event)

    def propose(self, edits: Sequence[Edit], session: str | None) -> None:
        """A lesson that breaks one of our rules is reported, and the rest go on."""
        lessons = self._host.lessons
        project = config.project_of(Path(self._command.cwd or self._command.origin.cwd))
        for edit in edits:
            owner = session or (project if edit.scope == "project" else "")
            earlier = lessons.named(owner, edit.kind, edit.name or editing.slug(edit.title or ""))
            if any(each.content == edit.content for each in earlier):
                continue
            writer = editing.Writer(
                "agent",
                Viewer((owner,), None),
                project,
                session,
                "review",
                trigger=_TRIGGER,
                has_secret=self._environment.has_secret,
            )
            try:
                [lesson] = editing.apply(lessons, writer, [edit], self._refinement)
            except UsageError as error:
                self.notes.append(f"The {edit.kind} {edit.name} was left out. {error}")
            else:
                self.lessons.append(lessons.decide(lesson, _TRIGGER, status="pending").id)
