"""Protected files: a record of their content, and the check that they still match it."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from banyan.core.errors import UsageError
from banyan.core.events import Protected
from banyan.runtime.setup.patterns import compiled

_NEVER_ENTERED = {".git", "__pycache__", ".pytest_cache"}
_QUICK_S = 0.02


class Fingerprints(NamedTuple):
    digests: dict[str, str]
    stamps: dict[str, tuple[int, int]]
    """Inodes and change times, which show that a file was altered and then put back."""


def baseline(project: Path, patterns: Sequence[str], earlier: Protected | None = None) -> Protected:
    """New patterns do not forgive what has happened to files under the `earlier` ones."""
    relative = tuple(_relative(project, pattern) for pattern in patterns)
    files = fingerprints(project, relative).digests
    if earlier:
        watched = fingerprints(project, earlier.patterns).digests
        files = {path: digest for path, digest in files.items() if path not in watched} | earlier.files
    return Protected(relative, files)


def narrowed(project: Path, record: Protected, patterns: Sequence[str]) -> Protected:
    """The part of a record that these patterns cover."""
    relative = tuple(_relative(project, pattern) for pattern in patterns)
    covered = compiled(relative).match_files(record.files)
    return Protected(relative, {str(path): record.files[str(path)] for path in covered})


def differences(protected: Protected, now: Fingerprints, earlier: Fingerprints | None = None) -> list[str]:
    found = [f"{path} was added" for path in now.digests if path not in protected.files]
    for path, digest in protected.files.items():
        if path not in now.digests:
            found.append(f"{path} was removed")
        elif now.digests[path] != digest:
            found.append(f"{path} was changed")
        elif earlier and earlier.stamps.get(path) != now.stamps[path]:
            found.append(f"{path} was touched while the gates ran")
    return sorted(found)


class Glance(NamedTuple):
    """A look after each cell, so that a change is told at once. Only the gates' own check decides anything."""

    differences: list[str]
    stamps: dict[str, int] | None = None
    """Set if reading the files was slow."""


def glance(project: Path, protected: Protected, last: Glance) -> Glance:
    """A large project is read only when a protected file, or a folder with one, has been touched."""
    stamps = {}
    for name in {"", *protected.files, *map(os.path.dirname, protected.files)}:
        with suppress(OSError):
            stamps[name] = os.stat(os.path.join(project, name)).st_ctime_ns
    if stamps == last.stamps:
        return last
    started = time.thread_time()
    found = differences(protected, fingerprints(project, protected.patterns))
    return Glance(found, None if time.thread_time() - started < _QUICK_S else stamps)


def _relative(project: Path, pattern: str) -> str:
    if pattern.startswith(f"{project}/"):
        return pattern.removeprefix(str(project))
    if ".." in pattern.split("/") or (
        pattern.startswith("/") and os.path.exists("/" + pattern.split("/")[1])
    ):
        raise UsageError(f"--protect {pattern}: only files inside {project} can be protected.")
    return pattern.removeprefix(".") if pattern.startswith("./") else pattern


def fingerprints(project: Path, patterns: Sequence[str]) -> Fingerprints:
    try:
        spec = compiled(patterns)
    except ValueError as error:
        raise UsageError(f"--protect: {error}") from None
    found = Fingerprints({}, {})
    for path in _entries(project, spec.match_file):
        name = os.fsencode(os.path.relpath(path, project)).decode(errors="backslashreplace")
        if spec.match_file(name):
            try:
                status = os.lstat(path)
                found.digests[name], found.stamps[name] = _digest(path), (status.st_ino, status.st_ctime_ns)
            except OSError as error:
                found.digests[name], found.stamps[name] = f"unreadable: {error.strerror}", (0, 0)
    return found


def _entries(project: Path, matches: Callable[[str], bool]) -> Iterator[str]:
    """A link to a folder is entered, once, if it is protected itself or leads to somewhere in the project."""
    entered: set[str] = set()

    def may_enter(path: str) -> bool:
        if not os.path.islink(path):
            return True
        real = os.path.realpath(path)
        is_relevant = matches(os.path.relpath(path, project) + "/") or Path(real).is_relative_to(project)
        is_new = real not in entered and not Path(path).is_relative_to(real)
        entered.add(real)
        return is_relevant and is_new

    for parent, folders, names in os.walk(project, followlinks=True):
        yield from (os.path.join(parent, name) for name in names)
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in folders))
        folders[:] = [
            name
            for name in sorted(folders)
            if name not in _NEVER_ENTERED and may_enter(os.path.join(parent, name))
        ]


def _digest(path: str) -> str:
    """Of the content, and of where a link leads. A pipe or a device is not read."""
    link = os.fsencode(os.readlink(path)) if os.path.islink(path) else b""
    if not stat.S_ISREG(os.stat(path).st_mode):
        return hashlib.sha256(b"special " + link).hexdigest()
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(link + b"\0")).hexdigest()
