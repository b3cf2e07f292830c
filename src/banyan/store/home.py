"""Where state lives: a private home, and beside it a scratch root for what kernels may touch."""

import fcntl
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from banyan.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Home:
    path: Path

    @classmethod
    def locate(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        """The folder given, else `$BANYAN_HOME`, else the user's data folder. Creates nothing."""
        chosen = given or os.environ.get("BANYAN_HOME")
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_data_path("banyan")
        return cls(Path(chosen).expanduser().resolve())

    @property
    def database(self) -> Path:
        return self.path / "banyan.db"

    @property
    def scratch(self) -> Path:
        return self.path.with_name(f"{self.path.name}-scratch")

    def environment(self, tree: str) -> Path:
        return self.path / "environments" / f"{tree}.json"

    def checkpoints(self, tree: str) -> Path:
        return self.path / "checkpoints" / tree

    def tree_folder(self, tree: str) -> Path:
        return self.scratch / "trees" / tree

    def session_folder(self, tree: str, session: str) -> Path:
        return self.tree_folder(tree) / "sessions" / session

    def inputs_folder(self, tree: str, session: str) -> Path:
        return self.tree_folder(tree) / "inputs" / session

    def job_folder(self, tree: str, job: str) -> Path:
        return self.tree_folder(tree) / "jobs" / job

    def worktree(self, session: str) -> Path:
        return self.scratch / "worktrees" / session

    def overlay(self, project: Path) -> Path:
        return self.scratch / "packages" / hashlib.sha256(os.fsencode(project)).hexdigest()[:16]

    def create(self) -> None:
        try:
            for folder in (self.path, self.scratch):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
        except OSError as error:
            raise UsageError(f"Banyan cannot keep its state in {error.filename}: {error.strerror}.") from None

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


def private(path: str, flags: int) -> int:
    """An `opener` for files that only the user can read."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, data: bytes) -> None:
    """Replace a file atomically with one that only the user can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    with open(partial, "xb", opener=private) as file:
        file.write(data)
    partial.replace(path)


def user_config_folder(env: Mapping[str, str]) -> Path:
    """By the client's environment, which a daemon does not share."""
    return Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or Path.home()) / ".config") / "banyan"
