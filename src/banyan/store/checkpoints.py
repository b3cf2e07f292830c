"""Checkpoints of a project's files, as trees in a private git store. The user's repository is not touched.

Git runs with no configuration but ours, so nothing in the project can make it run a program.
"""

import asyncio
import os
import stat
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakValueDictionary

from banyan.core.errors import BanyanError
from banyan.core.units import format_bytes

MAX_FILE_BYTES = 20_000_000
MAX_FILES = 50_000
_LISTING_S = 20
_SYSTEM_FOLDERS = ("/usr/bin", "/bin")
_ALWAYS_IGNORED = "__pycache__/\nnode_modules/\n.venv/\n"
_BYTES_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding\n"
_INDEX_LOCKS: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()
"""By store, since the thread of a save that was abandoned runs on beside whoever comes next."""


class CheckpointError(BanyanError):
    """The files could not be saved or restored. None of them was changed."""


def _with_folders(path: bytes) -> list[bytes]:
    """The path and each folder above it, outermost first."""
    parts = path.split(b"/")
    return [b"/".join(parts[:length]) for length in range(1, len(parts) + 1)]


class Checkpoints:
    def __init__(self, store: Path, project: Path, max_bytes: int, left_out: Iterable[Path] = ()) -> None:
        self._store, self._project, self._max_bytes = store, project, max_bytes
        inside = (path.relative_to(project) for path in left_out if path.is_relative_to(project))
        self._left_out = [f":(exclude,literal){path}" for path in inside]
        self._lock = _INDEX_LOCKS.setdefault(store, threading.Lock())
        # An activated virtual environment puts a folder of the project on PATH, and a `git` could be planted there.
        folders = os.environ.get("PATH", "").split(os.pathsep)
        outside = (
            each
            for each in folders
            if each.startswith("/") and not Path(each).resolve().is_relative_to(project)
        )
        self._path = os.pathsep.join([*_SYSTEM_FOLDERS, *outside])

    async def save(self) -> str:
        """The id of a tree with the project's files, except ignored and very large ones."""
        return await asyncio.to_thread(self._save)

    async def save_before_restoring(self, target: str) -> str:
        """Like `save`, but with all that restoring `target` would overwrite, ignored or large as it may be."""
        return await asyncio.to_thread(self._save, target)

    async def restore(self, saved: str, target: str) -> list[str]:
        """Turn the files from `saved`, which was just taken, into `target`, and return those that this removed.

        Refuses if a file has changed since it was saved.
        """
        await asyncio.to_thread(self._restore, saved, target)
        removed = await asyncio.to_thread(
            self._paths, "diff-tree", "-r", "-z", "--name-only", "--diff-filter=D", saved, target
        )
        return [path.decode(errors="replace") for path in removed]

    async def copy_out(self, tree: str, folder: Path) -> None:
        """Write a checkpoint's files into a new folder."""
        folder.mkdir(parents=True)
        elsewhere = Checkpoints(self._store, folder, self._max_bytes)
        try:
            await asyncio.to_thread(
                elsewhere._git, "read-tree", "--reset", "-u", tree, index=f"{folder}.index"
            )
        finally:
            Path(f"{folder}.index").unlink(missing_ok=True)

    def _save(self, target: str | None = None) -> str:
        with self._lock:
            try:
                self._prepare()
                files, left_out = self._files()
                if target:
                    # What the target left out may have existed then, so restoring it must not remove that.
                    spared = self._left_out_of(target)
                    kept = {path for path in files if not spared.isdisjoint(_with_folders(path))}
                    files, left_out = (files - kept) | self._in_the_way(target), left_out | kept
                stale = set(self._paths("ls-files", "-z")) - files
                self._git("update-index", "--force-remove", "-z", "--stdin", paths=stale)
                self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=files)
                tree = self._git("write-tree").decode().strip()
                with (self._store / "left-out" / tree).open("ab") as file:
                    file.write(b"".join(path + b"\0" for path in left_out - self._left_out_of(tree)))
                return tree
            except OSError as error:
                raise CheckpointError(str(error)) from error

    def _restore(self, saved: str, target: str) -> None:
        with self._lock:
            self._git("read-tree", "-m", "-u", saved, target)

    def _prepare(self) -> None:
        # Only we use this index, so a lock on it is left over from a kill.
        (self._store / "index.lock").unlink(missing_ok=True)
        attributes = self._store / "info" / "attributes"
        if not attributes.exists():
            for folder in ("info", "left-out", "objects", "refs"):
                (self._store / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._store / "HEAD").write_text("ref: refs/heads/main\n")
            (self._store / "info" / "exclude").write_text(_ALWAYS_IGNORED)
            attributes.write_text(_BYTES_AS_THEY_ARE)

    def _left_out_of(self, tree: str) -> set[bytes]:
        path = self._store / "left-out" / tree
        return set(path.read_bytes().split(b"\0")) - {b""} if path.exists() else set()

    def _files(self) -> tuple[set[bytes], set[bytes]]:
        """The files to save, and the files and folders that are there but are not saved."""
        # A repository's rules above the project's folder, and those it does not share, apply too.
        rules = [folder / ".gitignore" for folder in self._project.parents if (folder / ".git").exists()]
        rules += [folder / ".git/info/exclude" for folder in (self._project, *self._project.parents)]
        excludes = [f"--exclude-from={path}" for path in rules if os.path.isfile(path)]
        # With no index every file is "other", so ignore rules apply afresh each time.
        listed, ignored = (
            self._paths(
                *(
                    "ls-files",
                    "-z",
                    "--others",
                    *which,
                    "--exclude-standard",
                    *excludes,
                    "--",
                    ".",
                    *self._left_out,
                ),
                index="no-index",
                timeout_s=_LISTING_S,
            )
            for which in ((), ("--ignored", "--directory"))
        )
        sizes = {path: size for path in listed[: MAX_FILES + 1] if (size := self._size(path)) is not None}
        files = {path for path, size in sizes.items() if size <= MAX_FILE_BYTES}
        if len(listed) > MAX_FILES or sum(sizes[path] for path in files) > self._max_bytes:
            limits = f"{MAX_FILES:,} files or {format_bytes(self._max_bytes)}"
            raise CheckpointError(f"the project has more than {limits} that are not ignored")
        return files, {path.rstrip(b"/") for path in (*listed, *ignored)} - files

    def _in_the_way(self, target: str) -> set[bytes]:
        found = set()
        root = os.fsencode(self._project)
        for path in self._paths("ls-tree", "-r", "-z", "--name-only", target):
            if file := next((each for each in _with_folders(path) if self._size(each) is not None), None):
                found.add(file)
                continue
            for folder, _, names in os.walk(os.path.join(root, path)):
                found.update(os.path.relpath(os.path.join(folder, name), root) for name in names)
        return found

    def _size(self, path: bytes) -> int | None:
        """None for what git cannot store: a nested repository, a pipe, a file that is gone or unreadable."""
        full = os.path.join(os.fsencode(self._project), path)
        try:
            status = os.lstat(full)
        except OSError:
            return None
        readable = stat.S_ISREG(status.st_mode) and os.access(full, os.R_OK)
        return status.st_size if readable or stat.S_ISLNK(status.st_mode) else None

    def _paths(self, *arguments: str, index: str = "index", timeout_s: float | None = None) -> list[bytes]:
        return self._git(*arguments, index=index, timeout_s=timeout_s).split(b"\0")[:-1]

    def _git(
        self,
        *arguments: str,
        paths: set[bytes] | None = None,
        index: str = "index",
        timeout_s: float | None = None,
    ) -> bytes:
        if paths is not None and not paths:
            return b""
        env = {
            "PATH": self._path,
            "GIT_DIR": str(self._store),
            "GIT_WORK_TREE": str(self._project),
            "GIT_INDEX_FILE": str(self._store / index),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        listing = b"".join(path + b"\0" for path in sorted(paths or ()))
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._project,
                env=env,
                input=listing,
                capture_output=True,
                timeout=timeout_s,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            reason = (
                "listing the files takes too long" if isinstance(error, subprocess.TimeoutExpired) else error
            )
            raise CheckpointError(f"git could not run: {reason}") from error
        if done.returncode:
            raise CheckpointError(done.stderr.decode(errors="replace").strip())
        return done.stdout
