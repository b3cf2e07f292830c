"""What each session may touch. A child's access is derived from its parent's, so it is never wider.

Whatever looks at files must run on `Access.machine`. Elsewhere `env` and `secrets` are placeholders, so it fails.
"""

import dataclasses
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from banyan.core.errors import Denied
from banyan.core.events import Placement
from banyan.core.files import open_regular
from banyan.core.settings import Sandbox, Settings
from banyan.guest.confine.plan import HIDE, Tmp
from banyan.guest.packages import CELLS_ONLY_VARIABLE, INHERITED_VARIABLE
from banyan.kernel.grant import Grant, Layout, PrivateTmp, secret_stores
from banyan.kernel.sandbox import downloads, private_tmp, scratch_environment, support
from banyan.machines.machine import HERE, Machine
from banyan.runtime.setup.config import repository_top
from banyan.runtime.setup.git_folders import git_folders
from banyan.runtime.setup.venvs import Venv, editable_roots, sites_in_use
from banyan.store.config_folders import user_tool_folders
from banyan.store.home import Home, other_homes, user_config_folder

_WIDEST_FIRST: tuple[Sandbox, ...] = ("off", "workspace", "read-only")


def narrowest(*modes: Sandbox | None) -> Sandbox:
    return max(filter(None, modes), key=_WIDEST_FIRST.index)


@dataclass(frozen=True)
class Access:
    home: Home
    tree: str
    session: str
    settings: Settings
    """The root's, which only a person can change."""
    env: Mapping[str, str]
    project: Path
    mode: Sandbox
    worktrees: Path
    """Where the session's own worktree is, if it has one, and those of its descendants."""
    secrets: tuple[Path, ...]
    """What no session may read, unless a person allows it."""
    venv: Venv | None = None
    """The project's Python environment."""
    in_worktree: bool = False
    root_checkout: Path | None = None
    """The top of the root's worktree, if it has one. `project` is still the person's own folder."""
    mode_after_plan: Sandbox | None = None
    """Set while the tree is read-only because its plan is not approved."""
    attempt: str | None = None
    """The attempt in whose copy of the project the session works. That copy is then `root_checkout`."""
    machine: Machine = HERE
    placement: Placement | None = None
    is_auditor: bool = False

    @classmethod
    def of_root(
        cls,
        home: Home,
        tree: str,
        settings: Settings,
        env: Mapping[str, str],
        project: Path,
        venv: str | None = None,
        worktrees: Path | None = None,
        machine: Machine = HERE,
        placement: Placement | None = None,
    ) -> "Access":
        """`worktrees` holds the checkout of a root that has one. `home` and `env` are those at home."""
        homes = [home.path, home.scratch]
        if placement:
            home, settings = Home(Path(placement.home)), _moved(settings, Path(placement.origin), project)
            env = machine.value(
                _with_own_variables, {name: env[name] for name in settings.pass_env if name in env}
            )
            homes.append(home.path.parent)
        secrets = machine.value(_secrets, homes, env)
        mode = settings.sandbox or "workspace"
        found = Venv(Path(os.path.normpath(project / venv))) if venv else None
        own = worktrees or home.worktrees(tree)
        access = cls(
            home,
            tree,
            tree,
            settings,
            env,
            project,
            mode,
            own,
            secrets,
            found,
            machine=machine,
            placement=placement,
        )
        return (
            dataclasses.replace(access, in_worktree=True, root_checkout=access.checkout)
            if worktrees
            else access
        )

    def of_child(self, session: str, mode: Sandbox | None, *, has_worktree: bool) -> "Access":
        return dataclasses.replace(
            self,
            session=session,
            mode=narrowest(self.mode, mode),
            mode_after_plan=self.mode_after_plan and narrowest(self.mode_after_plan, mode),
            worktrees=self.worktrees / session if has_worktree else self.worktrees,
            in_worktree=self.in_worktree or has_worktree,
        )

    def of_attempt(self, session: str) -> "Access":
        own = self.home.copies(self.tree) / session
        access = dataclasses.replace(self, session=session, attempt=session, worktrees=own, in_worktree=True)
        return dataclasses.replace(access, root_checkout=access.checkout)

    def of_child_on(self, there: "Access", session: str, mode: Sandbox | None) -> "Access":
        """`there` is what a root would have on the child's machine."""
        child = self.of_child(session, mode, has_worktree=False)
        return dataclasses.replace(
            there, session=session, mode=child.mode, mode_after_plan=child.mode_after_plan
        )

    def of_auditor(self, session: str) -> "Access":
        return dataclasses.replace(self.of_child(session, "read-only", has_worktree=False), is_auditor=True)

    def while_planning(self) -> "Access":
        return dataclasses.replace(self, mode="read-only", mode_after_plan=self.mode)

    def after_plan(self) -> "Access":
        """For judging what the agent could ever change."""
        return dataclasses.replace(self, mode=self.mode_after_plan or self.mode, mode_after_plan=None)

    @property
    def is_isolated(self) -> bool:
        """Whether the machine is a sandbox itself."""
        return bool(self.placement and self.placement.isolates)

    @property
    def is_confined(self) -> bool:
        """What a person asked for by name, and what may not write, is confined on any machine."""
        is_usual = self.mode == "workspace" and not (self.settings.sandbox or self.settings.hide)
        is_spared = self.is_isolated or not (
            self.placement is None or self.placement.can_confine or self.settings.no_network
        )
        return self.mode != "off" and not (is_usual and is_spared)

    @property
    def overlay(self) -> Path:
        """A read-only session has its own, or it could plant code for a kernel that may write.

        So has one in a worktree, or its editable install would have its parent test the wrong code.
        """
        kind = "packages-read-only" if self.mode == "read-only" else "packages"
        if self.in_worktree:
            return self.home.tree_folder(self.tree) / kind / self.worktrees.name
        return self.home.project_folder(self.project, kind)

    @property
    def checkout(self) -> Path:
        """The top of the worktree, for a session that is in one."""
        return self.worktrees / "checkout"

    @property
    def top(self) -> Path:
        """The top of the person's own checkout."""
        if self.attempt and not git_folders(self.project):
            return self.project
        return repository_top(self.project) or self.project

    @property
    def hidden(self) -> list[Path]:
        """What a person hid. What that is in the project is hidden in the root's worktree too."""
        paths, checkout = [Path(each) for each in self.settings.hide], self.root_checkout
        return paths + [
            checkout / each.relative_to(self.top) for each in paths if checkout and self.top in each.parents
        ]

    @property
    def venv_python(self) -> str | None:
        """The interpreter that a kernel needs in order to load the project's packages."""
        return self.venv.kernel_python if self.venv and not self.settings.python else None

    @property
    def allowed_to_write(self) -> tuple[str, ...]:
        """What a person allowed. A child that was made read-only has none of it."""
        if self.mode_after_plan or self.is_auditor:
            return ()
        return self.settings.allow_write if self.mode in ("workspace", self.settings.sandbox) else ()

    @property
    def user_skill_folders(self) -> list[Path]:
        """All that an agent may read of the folders of Claude Code and Codex."""
        folders = [] if self.settings.bare else [each / "skills" for each in user_tool_folders(self.env)]
        hidden = self.settings.hide
        return [path for path in folders if os.path.isdir(path) and not any(map(path.is_relative_to, hidden))]

    @cached_property
    def grant(self) -> Grant | None:
        return self._grant(for_gate=False)

    @cached_property
    def gate_grant(self) -> Grant | None:
        """Like the agent's, but it reads hidden files, and shares no scratch folder with the agent."""
        return self._grant(for_gate=True)

    def environment(self, variables: Mapping[str, str], *, for_gate: bool = False) -> dict[str, str]:
        """`variables` for a kernel or a gate. Creates the scratch folders that they name."""
        tmp, cache = self._scratch(for_gate)
        # Bytecode in the project is the agent's to forge, and a gate's own would give hidden tests away.
        added = {"PYTHONPYCACHEPREFIX": str(cache / "bytecode")} if for_gate else {}
        if self.venv:
            added |= self.venv.activated(variables)
        if self.in_worktree:
            added |= self._in_place_of_project(variables)
        if self.is_confined:
            self.home.create_temporary()
            for folder in (tmp, cache, self._tmp_folder(for_gate), self.home.worktrees(self.tree)):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The sandbox can only guard what exists, and the user's settings are trusted.
            if (config := user_config_folder(self.env)).is_relative_to(self.project):
                config.mkdir(parents=True, exist_ok=True)
            added |= scratch_environment({**variables, **added}, tmp=tmp, cache=cache)
        elif self.is_isolated:
            added[CELLS_ONLY_VARIABLE] = "1"
        return {**variables, **added}

    def files_in(self, cwd: Path) -> tuple[Machine, Path]:
        """Where a working folder's files are looked at. That is at home if it can be, where no agent can tamper."""
        if self.placement and self.placement.is_mounted and cwd == self.project:
            return HERE, Path(self.placement.origin)
        return self.machine, cwd

    def can_write(self, path: str | os.PathLike[str]) -> bool:
        return self.grant is None or self.grant.can_write(path)

    def reader(self) -> "Reader":
        return Reader(self.grant)

    @property
    def tmp(self) -> Tmp | None:
        """The session's private /tmp, if it has one. The many `secrets` have no bearing on that."""
        grant = self.grant and dataclasses.replace(self.grant, hide=tuple(self.hidden))
        return private_tmp.tmp_of(Layout(grant)) if grant else None

    def host_path(self, path: str) -> str:
        """Where the host finds what a kernel calls `path`."""
        return private_tmp.host_path(tmp, path) if (tmp := self.tmp) else path

    @property
    def _project_overlay(self) -> Path:
        return dataclasses.replace(self, in_worktree=False).overlay

    def _in_place_of_project(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Whatever would import from the project imports from the worktree first."""
        top = self.top
        sites = [*self._project_overlay.glob("*/lib/*/site-packages"), *sites_in_use(self.venv, variables)]
        given = [Path(each) for each in variables.get("PYTHONPATH", "").split(os.pathsep) if each]
        editable = [root for site in sites for root in editable_roots(site) if root.is_relative_to(top)]
        paths = [
            self.checkout / path.relative_to(top) if path.is_relative_to(top) else path
            for path in (*given, *editable)
        ]
        added = {INHERITED_VARIABLE: str(self._project_overlay)}
        if self.venv and self.checkout == self.root_checkout:
            added["UV_NO_SYNC"] = "1"  # Its .venv leads to the project's, which `uv run` would try to change.
        return added | {"PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(paths)))} if paths else added

    def _tmp_folder(self, for_gate: bool) -> Path:
        name = f"tmp-{self.attempt}" if self.attempt else "tmp"
        return self.home.temporary / (f"{self.tree}-gate-tmp" if for_gate else self.tree) / name

    def _scratch(self, for_gate: bool) -> tuple[Path, Path]:
        if for_gate:
            return self.home.temporary / f"{self.tree}-gate", self.home.project_folder(
                self.project, "gate-caches"
            )
        caches = "caches-read-only" if self.mode == "read-only" else "caches"
        return self.home.temporary / self.tree / self.session, self.home.project_folder(self.project, caches)

    def _grant(self, for_gate: bool) -> Grant | None:
        if not self.is_confined:
            return None
        home, settings = self.home, self.settings
        own_tmp, cache = self._scratch(for_gate)
        write = [own_tmp, cache]
        if not for_gate:
            write += [home.session_folder(self.tree, self.session), self.overlay]
        git = [repository.common] if (repository := git_folders(self.project)) else []
        if self.mode == "workspace" and self.attempt:
            write.append(home.copies(self.tree) / self.attempt)
        elif self.mode == "workspace":
            write += [self.worktrees, *git, *(() if self.in_worktree else [self.project])]
        # The tree shares one /tmp. A child that was made read-only could plant code in it, so it only reads.
        tmp = self._tmp_folder(for_gate)
        if self.mode in ("workspace", settings.sandbox):
            write.append(tmp)
        write += map(Path, self.allowed_to_write)
        hide = [*self.secrets, *(() if for_gate else self.hidden)]
        read = [home.tree_folder(self.tree), home.temporary / self.tree]
        if for_gate or not self.attempt:  # An attempt would find hidden files in the root's worktree.
            read.append(home.worktrees(self.tree))
        if self.in_worktree:
            read.append(self._project_overlay)
        if self.root_checkout:  # A fork works in that of another tree.
            read.append(self.root_checkout.parent)
        if self.project.is_relative_to(home.scratch):  # A fork of a child works in that child's worktree.
            read.append(self.project)
        read += self.user_skill_folders
        if self.placement:
            read.append(home.path.parent / "code")
        # Naming a place that is not hidden could only take away the right to write it.
        read += [path for path in map(Path, settings.allow_read) if any(map(path.is_relative_to, hide))]
        if support().mounts:  # Without them, each of these would stop new files from being made beside it.
            read += [user_config_folder(self.env), *map(Path, settings.tools)]
        read = [path for path in read if path not in write and str(path) not in settings.hide]
        loans, layers = downloads.loans(self.env, self.project, cache=cache, tmp=own_tmp)
        kept = (
            self.top if self.root_checkout else self.project,
            home.scratch,
            *git,
            *map(Path, settings.allow_write),
        )
        private = PrivateTmp(tmp, kept) if support().mounts else None
        return Grant(
            tuple(write),
            tuple(hide),
            tuple(read),
            self.is_isolated or not settings.no_network,
            self.tree,
            private,
            loans,
            layers,
        )


def _secrets(homes: list[Path], env: Mapping[str, str]) -> tuple[Path, ...]:
    return (*homes, *other_homes(env), *secret_stores(env))


def _with_own_variables(passed: Mapping[str, str]) -> Mapping[str, str]:
    return {**os.environ, **passed}


def _moved(settings: Settings, origin: Path, project: Path) -> Settings:
    """A path in the person's own folder means the same file in the project on the machine."""

    def there(path: Path) -> str:
        is_own = path.is_relative_to(origin) and not (
            origin in project.parents and path.is_relative_to(project)
        )
        return str(project / path.relative_to(origin) if is_own else path)

    names = ("allow_read", "allow_write", "hide")
    lists = {name: tuple(there(Path(each)) for each in getattr(settings, name)) for name in names}
    return replace(settings, python=settings.python and there(Path(settings.python)), tools=(), **lists)


class Reader:
    """Reads files for a session. It looks at the grant once, so use it for one batch of files."""

    def __init__(self, grant: Grant | None) -> None:
        self._layout = Layout(grant) if grant else None

    def require(self, path: str | os.PathLike[str]) -> None:
        if self._layout and self._layout.access(path) == HIDE:
            raise Denied(f"The sandbox hides {path}. Only the user can open it up, with --allow-read.")

    def open(self, path: str | os.PathLike[str]) -> BinaryIO:
        """What is checked is the file that was opened, whatever is done to links meanwhile."""
        self.require(path)
        file = open_regular(os.fspath(path), may_be_link=True)
        try:
            self.require(_true_path(file))
        except BaseException:
            file.close()
            raise
        return file


def _true_path(file: BinaryIO) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(file, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{file.fileno()}")
