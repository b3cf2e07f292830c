"""Making sure that a person's settings can be honoured, before anything is stored or spent."""

import asyncio
import hashlib
import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from banyan.agent.profile import Profile
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.settings import CONFINING, Settings, flag
from banyan.core.text import listing
from banyan.models.budget import Amount
from banyan.models.naming import is_embedded, with_model
from banyan.runtime.control import audits, best_of, gates, limits, notifying, protection
from banyan.runtime.setup import confinement, venvs
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.team import permissions
from banyan.runtime.state.machines import Owner
from banyan.runtime.state.models import require_price
from banyan.runtime.state.tree import Tree
from banyan.runtime.work import schemas, worktrees
from banyan.tools.files import digest

_OF_A_CONTAINER = ("no_network", "allow_read", "allow_write", "memory_limit", "process_limit")


class Preflight:
    def __init__(self, tree: Tree, cwd: Path, settings: Settings) -> None:
        self._tree, self.cwd = tree, cwd
        """Where the session works. For a new tree in a worktree, it is completed by the checks."""
        self.settings = settings
        """Completed by the checks."""
        self.events: list[ev.Event] = []
        """To be recorded if the input is accepted."""
        self._marks: list[Path] = []
        self._access_in = cache(tree.access_in)
        started = next(tree.host.log.newest(tree.id, ev.SessionStarted), None)
        self.venv = started.venv if started else None
        """Found once, for a new tree. An environment that an agent makes must not get to run its gates."""
        self._worktrees = tree.worktrees if started else None
        self.project = tree.folder if self._worktrees else cwd
        self.placement = started.machine if started else None
        self._origin = tree.origin if started else cwd
        self.worktree: worktrees.Worktree | None = None
        """Made for a new tree that asks for one."""

    @property
    def access(self) -> Access:
        """As it will be once any plan is approved."""
        return self._access_in(self.settings, self.placement, self.project, self.venv, self._worktrees)

    @property
    def home_access(self) -> Access:
        """For what stays on the runtime's machine, such as MCP servers."""
        return self._access_in(self.settings, None, self._origin) if self.placement else self.access

    def warn(self, text: str) -> None:
        self.events.append(ev.Notice(text))

    def warn_once(self, text: str) -> None:
        """For a fact about the user's set-up, which would be noise at every run."""
        mark = (
            self._tree.host.home.path
            / "said"
            / hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
        )
        if not mark.exists():
            self.warn(text)
            self._marks.append(mark)

    def remember_warnings(self) -> None:
        """Call it once they are recorded."""
        with suppress(OSError):
            for mark in self._marks:
                mark.parent.mkdir(exist_ok=True)
                mark.touch()

    async def _take_deny_rules(self, rules: permissions.Permissions, *, is_new: bool) -> None:
        settings = self.settings
        hidden = (
            await self.access.machine.work(permissions.hidden_paths, rules, self.access)
            if rules.unreadable
            else []
        )
        if hidden and (settings.sandbox == "off" or (self.placement and not self.placement.can_confine)):
            self.warn(f"Without a sandbox, your deny rules cannot hide {listing(hidden)}.")
        elif hidden:
            self.settings = replace(settings, hide=tuple(dict.fromkeys([*settings.hide, *hidden])))
            self.warn_once(
                f"Your deny rules hide {listing(hidden)} from the agent, unless git's history has a copy. "
                "--allow-read lifts that."
            )
        if (
            is_new
            and rules.unwritable
            and (
                patterns := await self.access.machine.call(permissions.protected_patterns, rules, self.access)
            )
        ):
            protect = tuple(dict.fromkeys([*settings.protect, *patterns]))
            self.settings = replace(self.settings, protect=protect)
            self.warn_once(
                f"Your deny rules protect {listing(patterns)}. A change there fails the run, even if a build "
                "makes it. --allow-write lifts that."
            )
        for text in rules.unhonoured if is_new else ():
            self.warn_once(text)

    async def for_root(
        self, spent: Amount, old: Settings | None, *, reload_tools: bool, reload_mcp: bool = False
    ) -> None:
        """Check what is new since `old`."""
        await self._enter_machine(old)
        machine = self.access.machine
        if self.settings.python is None:
            machine.kernels(self._tree.host.kernels).warm()
        self.settings = best_of.checked(self._tree, self.settings, old)
        if self.settings.audit:
            await machine.call(audits.require_sandbox)
        self.settings = gates.with_implied_settings(self._tree, self.settings)
        if (self.settings.autonomous or self.settings.goal) and not self.settings.has_limit:
            self.settings = limits.with_default_limit(self.settings, spent)
            self.warn(limits.DEFAULT_LIMIT_NOTICE)
        is_typed = self.settings.protect != (old.protect if old else ())
        if old is None or any(getattr(old, name) != getattr(self.settings, name) for name in CONFINING):
            rules = await self._deny_rules()
            if old and rules.unreadable:
                self.settings = permissions.without_lapsed(self.settings, rules)
            can_confine, gaps = await machine.work(confinement.enforced, self.access)
            if not can_confine and self.placement:
                self.placement = replace(self.placement, can_confine=False)
            elif not can_confine:
                self.settings = replace(self.settings, sandbox="off")
            for text in (*gaps, *await machine.call(confinement.warnings, self.access)):
                self.warn(text)
            for text in (
                confinement.warnings(self.home_access) if self.placement and self.placement.is_mounted else ()
            ):
                self.warn(text)
            await self._take_deny_rules(rules, is_new=old is None)
            await self._check_python()
        if old is None:
            self.venv = await machine.call(
                venvs.find, self.project, self.access.env, self.access.settings.python
            )
        # A message must reach a running tree even while its machine is out of reach.
        if not (self.placement and old == self.settings and self._tree.root.row.is_open):
            await machine.call(confinement.check_still_works, self.access)
        self._check_tools_still_there()
        if old is None and self.settings.worktree:
            await self._check_out()
        if self._worktrees or (old is None and self.settings.best_of > 1):
            await self._aim_at_worktree(old)
        if self.settings.protect != (old.protect if old else ()):
            await self._protect(is_typed)
        elif self.settings.protect and not self._tree.root.row.is_open:
            await self._accept_changes()
        if self.settings.notify != (old and old.notify):
            for text in notifying.check(self.home_access):
                self.warn(text)
        if self.settings.schema and self.settings.schema != (old and old.schema):
            await schemas.check_setting(self.settings.schema)
        if self.settings.record_tokens and not (old and old.record_tokens):
            self.warn("Recorded tokens bypass redaction, so the log and its exports may hold secrets.")
        if self.settings.trace:
            _check_tracing(self._tree.environment.variables)
        await self._load_tools(
            old, reload_files=reload_tools and bool(self.settings.tools), reload_mcp=reload_mcp
        )

    async def open_models(self, notify: Callable[[str], None]) -> Profile:
        settings, models, env = self.settings, self._tree.models, self._tree.environment.variables
        others = [
            with_model(settings, name)
            for name in (settings.child_model, settings.fallback_model, settings.audit_model)
            if name
        ]
        opened = [
            await models.open(each, env, notify)
            for each in (settings, *others)
            if each is settings or not is_embedded(each)
        ]
        if settings.max_cost is not None:
            for model in opened:
                require_price(model)
        return Profile.of(settings, opened[0])

    async def _enter_machine(self, old: Settings | None) -> None:
        settings, machines = self.settings, self._tree.machines
        machines.check(settings)
        if old is None and settings.machine:
            env = self._tree.environment.variables
            machines.owner = lambda: Owner(self.settings, self._origin, env)
            self.placement, folder = await machines.enter(settings.machine, settings.workdir)
            self.cwd = self.project = folder if self.placement else self.cwd
        elif old and (old.machine, old.workdir) != (settings.machine, settings.workdir):
            where = f" on {self.placement.spec}" if self.placement else ""
            raise UsageError(
                f"--machine and --workdir are for a new run. This one works in {self.cwd}{where}."
            )
        elif old and self.access.is_isolated:
            changed = [
                flag(name) for name in _OF_A_CONTAINER if getattr(old, name) != getattr(settings, name)
            ]
            if changed:
                raise UsageError(f"{changed[0]} cannot change once a container is made. Start a new run.")

    async def _deny_rules(self) -> permissions.Permissions:
        rules = await self.access.machine.work(permissions.load, self.access, self.warn)
        if not self.placement:
            return rules
        at_home = await asyncio.to_thread(permissions.load, self.home_access, self.warn)
        return permissions.joined(rules, self.project, at_home, self._origin)

    async def _baseline(self, earlier: ev.Protected | None) -> ev.Protected:
        machine, folder = self.access.files_in(self.cwd)
        return await machine.work(protection.baseline, folder, self.settings.protect, earlier)

    async def _check_out(self) -> None:
        self._worktrees = self.access.home.worktrees(self._tree.id)
        self.worktree = await worktrees.check_out(self.access)
        self.cwd, lacking = self.worktree.cwd, self.worktree.lacking
        self.warn(
            f"It works in {self.cwd}, on the branch {self.worktree.branch}."
            + (f" That checkout lacks {lacking}." if lacking else "")
        )

    async def _aim_at_worktree(self, old: Settings | None) -> None:
        """What names the person's own files would check those, and not the run's."""
        protect = (re.sub(f"^{re.escape(str(self.project))}/", "/", each) for each in self.settings.protect)
        self.settings = replace(self.settings, protect=tuple(dict.fromkeys(protect)))
        access = self.access
        top = await access.machine.call(worktrees.top_of, access)
        for gate in (each for each in self.settings.gate if not (old and each in old.gate)):
            rest = gate.replace(str(access.venv.path), "") if access.venv else gate
            if re.search(rf"{re.escape(str(top))}(?![\w.-])", rest):
                self.warn(
                    f"The gate `{gate}` names {top}, where the run's changes are not. Use a relative path."
                )

    def _check_tools_still_there(self) -> None:
        for path in self.settings.tools:
            if not os.path.exists(path):
                raise UsageError(
                    f"The tools file {path} does not exist. Put it there, or name another with --tools."
                )

    async def _check_python(self) -> None:
        if self.settings.python:
            machine = self.access.machine
            python, is_trusted = await machine.call(confinement.checked_python, self.access, self.cwd)
            self.settings = replace(self.settings, python=python)
            if is_trusted:
                machine.kernels(self._tree.host.kernels).warm(python)

    async def _protect(self, is_typed: bool) -> None:
        earlier = next(self._tree.host.log.newest(self._tree.id, ev.Protected), None)
        protected = await self._baseline(earlier)
        self.events.append(protected)
        if is_typed and not protected.files:
            self.warn("No file matches --protect yet. Creating one that does will fail the run.")

    async def _accept_changes(self) -> None:
        """A deny rule binds the agent. Between turns the person may well edit such a file, as with `.env`."""
        rules = await self._deny_rules()
        earlier = next(self._tree.host.log.newest(self._tree.id, ev.Protected), None)
        if not (earlier and rules.unwritable):
            return
        patterns = self.settings.protect
        typed = [each for each in patterns if each not in rules.unwritable]
        now = await self._baseline(protection.narrowed(self.cwd, earlier, typed))
        if changes := protection.differences(earlier, protection.Fingerprints(now.files, {})):
            self.events.append(now)
            self.warn(f"{listing(changes)}. Your deny rules now protect the files as they stand.")

    async def _load_tools(self, old: Settings | None, *, reload_files: bool, reload_mcp: bool) -> None:
        """Files are pinned anew only when a person names them. Other MCP files are read at each message."""
        tree, settings, env = self._tree, self.settings, self._tree.environment.variables
        tools, cwd = tree.tools, self._origin if self.placement else self.cwd
        pinned = next(tree.host.log.newest(tree.id, ev.ToolsPinned), ev.ToolsPinned(""))
        files = pinned.digest
        if reload_files:
            files = digest(settings.tools)
            await tools.unload_files()
            await tools.load(settings.tools, files, cwd, env)
            for text in tools.file_warnings:
                self.warn(text)
        known = tools.mcp.names(None)
        is_named = reload_mcp or old is None or settings.mcp_config != old.mcp_config
        for text in tools.mcp.load(self.home_access, pinned.mcp, accept=is_named):
            self.warn(text)
        if old is None or settings.bare != old.bare:
            for text in await tools.load_plugins(settings, cwd, env) or ():
                self.warn(text)
        has_others = old is not None and tools.mcp.names(None) != known
        if reload_files or has_others or tools.mcp.pins != pinned.mcp:
            self.events.append(ev.ToolsPinned(files, tools.mcp.pins))
        if has_others and not reload_files:
            self.events += [ev.MessageQueued(text, "briefing", "note") for text in tools.mcp.brief(None)]


def _check_tracing(env: Mapping[str, str]) -> None:
    try:
        is_installed = all(
            map(importlib.util.find_spec, ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"))
        )
    except ImportError:
        is_installed = False
    if not is_installed:
        raise UsageError("--trace needs an extra: pip install 'banyan-agent[tracing]'.")
    if (env.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc":
        raise UsageError("--trace sends OTLP over HTTP. Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf.")
    for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        if env.get(name) and not env[name].startswith(("http://", "https://")):
            raise UsageError(f"{name} must be a URL, such as http://localhost:4318.")
