"""Where state lives: a private home, and beside it a scratch root for what kernels may touch."""

import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.guest.disk import write_atomically

LEAST_FREE_BYTES = 1_000_000
_RESERVE_BYTES = 2_000_000
_LONGEST_TEMPORARY = 48
KEYS_HOME_VARIABLE = "BANYAN_KEYS_HOME"
"""The home whose stored keys a client uses, where that is not its usual one. `--home` sets it."""


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        """The folder given, else `$BANYAN_HOME`, else the user's data folder. Creates nothing."""
        chosen = given or os.environ.get("BANYAN_HOME")
        return cls(Path(chosen).expanduser().resolve()) if chosen else cls.usual()

    @classmethod
    def usual(cls) -> "Home":
        import platformdirs

        return cls(platformdirs.user_data_path("banyan").expanduser().resolve())

    @property
    def database(self) -> Path:
        return self.path / "banyan.db"

    @property
    def address(self) -> Path:
        """Says where the runtime that owns the home listens."""
        return self.path / "daemon.json"

    @property
    def keys(self) -> Path:
        return self.path / "keys.json"

    @property
    def sign_in(self) -> Path:
        return self.path / "chatgpt.json"

    @cached_property
    def scratch(self) -> Path:
        return self.path.with_name(f"{self.path.name}-scratch")

    def environment(self, tree: str) -> Path:
        return self.path / "environments" / f"{tree}.json"

    def trees_with_environment(self) -> list[str]:
        return [path.stem for path in (self.path / "environments").glob("*.json")]

    def notification(self, tree: str, event: int) -> Path:
        return self.path / "notifications" / f"{tree}-{event}"

    def editor_servers(self, tree: str) -> Path:
        """The MCP servers that an editor gave the tree, which may hold tokens."""
        return self.path / "editors" / f"{tree}.json"

    def project_store(self, name: str) -> Path:
        """The saved files of one project, which its trees share."""
        return self.path / "checkpoints" / f"project-{name}"

    def checkpoints(self, tree: str) -> Path:
        """The tree's claim on a project's store. Release 0.2.0 kept the files themselves here."""
        return self.path / "checkpoints" / tree

    def tree_folder(self, tree: str) -> Path:
        return self.scratch / f"trees/{tree}"

    def session_folder(self, tree: str, session: str) -> Path:
        return self.tree_folder(tree) / f"sessions/{session}"

    def inputs_folder(self, tree: str, session: str) -> Path:
        return self.tree_folder(tree) / f"inputs/{session}"

    def job_folder(self, tree: str, job: str) -> Path:
        return self.tree_folder(tree) / "jobs" / job

    def folders_of(self, tree: str) -> list[Path]:
        return [
            self.tree_folder(tree),
            self.checkpoints(tree),
            self.copies(tree),
            *self.temporary.glob(f"{tree}*"),
        ]

    def expendable(self, tree: str) -> list[Path]:
        """All but the sessions' input, which a kernel loads again."""
        own, *others = self.folders_of(tree)
        return [own / "sessions", own / "jobs", *own.glob("containers/*/code"), *others]

    def worktrees(self, tree: str) -> Path:
        return self.scratch / "worktrees" / tree

    def copies(self, tree: str) -> Path:
        """Where a tree's attempts work."""
        return self.worktrees(f"{tree}-attempts")

    def worktrees_holding(self, path: Path) -> Path | None:
        """Those of the tree in which `path` is, if it is in any."""
        return next((each for each in path.parents if each.parent == self.scratch / "worktrees"), None)

    def project_folder(self, project: Path, kind: str) -> Path:
        """A scratch folder that all runs in one project share."""
        return self.scratch / kind / _short_hash(project)

    @cached_property
    def temporary(self) -> Path:
        """Holds kernels' temporary folders. It is short, because they make Unix sockets in them."""
        inside = self.scratch / "tmp"
        return (
            inside
            if len(os.fsencode(inside)) <= _LONGEST_TEMPORARY
            else _own_in("/tmp") / _short_hash(self.path)
        )

    def create_temporary(self) -> None:
        if not self.temporary.is_relative_to(self.scratch):
            private_folder("/tmp")

    def create(self) -> None:
        try:
            for folder in (self.path, self.scratch):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
            # An evaluation's home is often inside a repository, and holds keys while it runs.
            if not (ignore := self.path / ".gitignore").exists():
                with suppress(OSError):
                    write_atomically(ignore, b"*\n")
        except OSError as error:
            raise UsageError(
                f"Banyan cannot keep its state in {error.filename}: {error.strerror}. "
                "Make it writable, or choose another folder with --home DIR."
            ) from None

    def keep_reserve(self) -> bool:
        """Set disk space aside, if that leaves some over. Returns whether it is there."""
        reserve = self.path / "reserve"
        try:
            if not reserve.exists():
                with open(reserve, "wb", opener=private) as file:
                    # Random, since a file system may compress zeros to nothing.
                    file.write(os.urandom(_RESERVE_BYTES + LEAST_FREE_BYTES))
                    file.truncate(_RESERVE_BYTES)
        except OSError:
            with suppress(OSError):
                reserve.unlink()
            return False
        return True

    def use_reserve(self) -> bool:
        """On a full disk, give up the reserve, since even deleting takes space. Returns whether it was full."""
        if is_full := shutil.disk_usage(self.path).free < LEAST_FREE_BYTES:
            (self.path / "reserve").unlink(missing_ok=True)
        return is_full

    def try_lock(self) -> int | None:
        """A descriptor that owns the home until it is closed or the process dies; None if another has it.

        The lock is on the folder, so there is no file that could go stale or be cleaned away.
        """
        self.create()
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def is_owned(self) -> bool:
        """Whether some runtime has this home. Creates nothing."""
        if not self.path.is_dir():
            return False
        if (descriptor := self.try_lock()) is not None:
            os.close(descriptor)
        return descriptor is None


def private_folder(parent: str | None = None) -> Path:
    """The user's own folder in temporary space, which is hidden from every kernel."""
    folder = _own_in(parent or tempfile.gettempdir())
    folder.mkdir(mode=0o700, exist_ok=True)
    if (status := folder.lstat()).st_uid != os.geteuid() or status.st_mode & 0o077:
        raise UsageError(f"{folder} is not private to you. Remove it.")
    return folder


def keys_home(env: Mapping[str, str]) -> Home | None:
    """The home whose stored keys go with this environment. One that names no user's folder has none."""
    if chosen := env.get(KEYS_HOME_VARIABLE) or env.get("BANYAN_HOME"):
        return Home.locate(chosen)
    if all(env.get(name) == os.environ.get(name) for name in ("HOME", "XDG_DATA_HOME", "BANYAN_HOME")):
        return Home.locate()
    data = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    folder = env.get("XDG_DATA_HOME") or (env.get("HOME") and Path(env["HOME"], data))
    return Home.locate(Path(folder, "banyan")) if folder else None


def other_homes(env: Mapping[str, str]) -> list[Path]:
    """Where this user's other runtimes may keep their state."""
    user = user_folder(env)
    data = [user / ".local/share", user / "Library/Application Support", Path(env.get("XDG_DATA_HOME", ""))]
    named = [Path(env.get(name, "")) for name in ("BANYAN_HOME", KEYS_HOME_VARIABLE)]
    homes = [Home(path) for path in (*(each / "banyan" for each in data), *named)]
    temporary = {_own_in(parent) for parent in ("/tmp", env.get("TMPDIR") or "/tmp", tempfile.gettempdir())}
    return [
        *(path for home in homes if home.path.is_absolute() for path in (home.path, home.scratch)),
        *sorted(temporary),
    ]


def _own_in(parent: str) -> Path:
    return Path(os.path.realpath(parent), f"banyan-{os.geteuid()}")


def _short_hash(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


def private(path: str, flags: int) -> int:
    """An `opener` for files that only the user can read."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, data: bytes) -> None:
    """Replace a file atomically with one that only the user can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, data)


def user_folder(env: Mapping[str, str]) -> Path:
    """By the client's environment, which a daemon does not share."""
    return Path(env.get("HOME") or Path.home())


def user_config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or user_folder(env) / ".config") / "banyan"
