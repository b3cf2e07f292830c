"""Running git without the project's hooks, and naming what it finds."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.splitIndex=false", "core.fsmonitor=false", "core.safecrlf=false"),
    *("commit.gpgSign=false", "gc.auto=0", "maintenance.auto=false", "advice.addEmbeddedRepo=false"),
)
_BUILT = re.compile(r"(^|/)(__pycache__|\.\w+_cache|[^/]+\.egg-info)/|\.pyc$|(^|/)\.(coverage|DS_Store)$")
_MOST_NAMED = 8


class GitError(Exception):
    pass


class Git:
    def __init__(self, folder: str | Path, **variables: str) -> None:
        self.folder, self._variables = Path(folder), variables

    def __call__(self, *arguments: str, paths: Collection[str] = ()) -> str:
        """`paths` go to its input."""
        done = subprocess.run(
            ["git", *(word for each in _SETTINGS for word in ("-c", each)), *arguments],
            cwd=self.folder,
            env=os.environ | self._variables,
            input=b"".join(os.fsencode(each) + b"\0" for each in paths),
            capture_output=True,
        )
        if done.returncode:
            raise GitError((done.stderr or done.stdout).decode(errors="replace").strip()[-1000:])
        return os.fsdecode(done.stdout).removesuffix("\n")

    def maybe(self, *arguments: str) -> str | None:
        with suppress(GitError):
            return self(*arguments)
        return None

    def on(self, paths: Collection[str], *arguments: str) -> None:
        if paths:
            self(
                "--literal-pathspecs",
                *arguments,
                "--pathspec-from-file=-",
                "--pathspec-file-nul",
                paths=paths,
            )

    def names(self, command: str, *arguments: str) -> set[str]:
        return set(self(command, "-z", *arguments).split("\0")) - {""}

    def find(self, name: str) -> str | None:
        return self.maybe("rev-parse", "--quiet", "--verify", name)

    def contains(self, commit: str, other: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", other, commit) is not None

    def changed(self, old: str, new: str, *options: str) -> set[str]:
        return self.names("diff-tree", "-r", "--name-only", "--no-renames", *options, old, new)

    def ignored(self) -> list[str]:
        """The shallowest first. A folder that is ignored as a whole ends with a slash."""
        lines = self.names("status", "--porcelain", "--ignored=matching", "--untracked-files=normal")
        found = (each[3:] for each in lines if each.startswith("!! ") and not _BUILT.search(each[3:]))
        return sorted(found, key=lambda name: (name.count("/", 0, -1), name))

    def path(self, name: str) -> Path:
        return self.folder / self("rev-parse", "--git-path", name)

    @contextmanager
    def with_spare_index(self) -> Iterator["Git"]:
        with tempfile.TemporaryDirectory() as folder:
            with suppress(FileNotFoundError):
                shutil.copy2(self.path("index"), f"{folder}/index")
            yield Git(self.folder, GIT_INDEX_FILE=f"{folder}/index")

    def nested_repositories(self) -> list[str]:
        return sorted(
            each for each in self.names("ls-files", "--others", "--exclude-standard") if each[-1] == "/"
        )

    def stage(self, hidden: Collection[str]) -> None:
        files = self.names("ls-files", "--modified", "--others", "--exclude-standard")
        wanted = [each for each in files if not is_in(each, hidden) and not each.endswith("/")]
        self("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=sorted(wanted))

    def commit_files(self, message: str, parents: list[str], hidden: Collection[str]) -> str:
        """A commit of the working files, or its one parent if that has them. No branch or index changes."""
        with self.with_spare_index() as spare:
            spare.stage(hidden)
            tree = spare("write-tree")
        if len(parents) == 1 and tree == self.find(f"{parents[0]}^{{tree}}"):
            return parents[0]
        return self("commit-tree", tree, "-m", message, *(word for each in parents for word in ("-p", each)))


def is_in(path: str, places: Collection[str]) -> bool:
    return any(f"{path}/".startswith(f"{each}/") for each in places)


def listing(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(os.fsencode(each[:100]).decode(errors="replace") for each in names[:_MOST_NAMED]) + more
