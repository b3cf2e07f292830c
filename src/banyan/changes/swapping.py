"""Changing many files at once, wholly or not at all, even if the process is killed or the power fails.

All that is new is first written to a folder in the project. The change itself is only renames into and out of
that folder, which a journal in the store can reverse.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from banyan.changes.git import CheckpointError
from banyan.changes.steps import Step, shown
from banyan.changes.store import Entry, Store, open_folder, sync_all
from banyan.guest.disk import write_atomically

CACHES = frozenset({b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache"})
"""Never saved or shown. They go with a folder that holds nothing else."""
_LARGE_BYTES = 1_000_000
_IsNewer = Callable[[os.stat_result], bool]


class _Journal(NamedTuple):
    root: bytes
    staging: bytes
    moves: list[tuple[bytes, bool]]
    """Each path, and whether it comes in or goes out. Its place in the list is its name in the staging folder."""


def swap(store: Store, steps: Sequence[Step], seen_ns: int) -> list[str]:
    """Take these steps, which are sorted by path. No file may have changed since the time `seen_ns`.

    Returns notes on what could not be done.
    """
    root = store.place.folder
    replaced = [each for each in steps if not (each.before and each.after and each.is_of_folder)]
    moves = [(each, False) for each in reversed(replaced) if each.before]
    moves += [(each, True) for each in replaced if each.after]
    staging = b".banyan-restore-" + secrets.token_hex(4).encode()
    journal = _Journal(bytes(root), staging, [(step.path, comes_in) for step, comes_in in moves])
    path = b""

    def is_newer(status: os.stat_result) -> bool:
        # Moving another of a file's hard links also sets its change time.
        return status.st_ctime_ns > seen_ns and (status.st_nlink == 1 or status.st_mtime_ns > seen_ns)

    try:
        write_atomically(_journal_file(store), msgspec.msgpack.encode(journal))
        os.mkdir(os.path.join(journal.root, staging), 0o700)
        with open_folder(root, staging) as slots:
            for slot, (step, comes_in) in enumerate(moves):
                path = step.path
                if comes_in and step.after:
                    _stage(store, slots, b"%d" % slot, step.after)
            # A new name can reach the disk long before the contents do.
            sync_all([each.name for each in os.scandir(slots) if each.is_file(follow_symlinks=False)], slots)
            os.mkdir(b"ready", dir_fd=slots)
            for slot, (path, comes_in) in enumerate(journal.moves):
                _move(root, path, slots, b"%d" % slot, comes_in, is_newer)
    except BaseException as error:
        roll_back(store)
        if isinstance(error, OSError | CheckpointError):
            raise CheckpointError(f"{shown(path)}: {getattr(error, 'strerror', None) or error}") from error
        raise
    _finish(store, journal)
    notes = []
    for step in reversed(steps):  # Last, since a folder may be read-only.
        if step.after and step.after.is_folder:
            try:
                with open_folder(root, step.path) as folder:
                    os.fchmod(folder, stat.S_IMODE(step.after.mode))
            except OSError as error:
                notes.append(f"The permissions of {shown(step.path)} were not restored: {error.strerror}.")
    return notes


def roll_back(store: Store) -> None:
    """Reverse a swap that did not finish, if there is one. What someone has written since stays."""
    if not _journal_file(store).exists():
        return
    journal = msgspec.msgpack.decode(_journal_file(store).read_bytes(), type=_Journal)
    root = Path(os.fsdecode(journal.root))
    with suppress(FileNotFoundError), open_folder(root, journal.staging) as slots:
        ready_ns = os.stat(b"ready", dir_fd=slots).st_mtime_ns  # Nothing was moved before that was made.
        staged = set(os.listdir(slots))

        def is_newer(status: os.stat_result) -> bool:
            return status.st_mtime_ns > ready_ns  # The swap itself has set the change time.

        for slot, (path, comes_in) in reversed(list(enumerate(journal.moves))):
            if (str(slot) in staged) != comes_in:
                with suppress(FileNotFoundError, NotADirectoryError, CheckpointError):
                    _move(root, path, slots, b"%d" % slot, not comes_in, is_newer)
    _finish(store, journal)


def _journal_file(store: Store) -> Path:
    return store.place.store / "journal"


def _finish(store: Store, journal: _Journal) -> None:
    _journal_file(store).unlink(missing_ok=True)
    shutil.rmtree(os.path.join(journal.root, journal.staging), ignore_errors=True)


def _stage(store: Store, slots: int, name: bytes, entry: Entry) -> None:
    if entry.is_folder:
        os.mkdir(name, 0o700, dir_fd=slots)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(store.read(entry.content), name, dir_fd=slots)
    else:
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=slots), "wb") as file:
            size = file.write(store.read(entry.content))
            file.flush()
            os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
            if size > _LARGE_BYTES:  # A checkpoint may know it only by its stamp.
                store.note_saved(os.fstat(file.fileno()), entry.content)


def _move(root: Path, path: bytes, slots: int, slot: bytes, comes_in: bool, is_newer: _IsNewer) -> None:
    above, _, name = path.rpartition(b"/")
    with open_folder(root, above) as folder:
        if _has_changed(folder, name, comes_in, is_newer):
            raise CheckpointError("something else is writing to it")
        if comes_in:
            os.rename(slot, name, src_dir_fd=slots, dst_dir_fd=folder)
        else:
            os.rename(name, slot, src_dir_fd=folder, dst_dir_fd=slots)


def _has_changed(folder: int, name: bytes, should_be_absent: bool, is_newer: _IsNewer) -> bool:
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return not should_be_absent
    if stat.S_ISDIR(status.st_mode) and not should_be_absent:
        inner = os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            return not CACHES.issuperset(map(os.fsencode, os.listdir(inner)))
        finally:
            os.close(inner)
    return should_be_absent or is_newer(status)
