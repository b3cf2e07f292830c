"""A restore: what each path becomes, what is left alone and why, and what is in conflict.

An undo, a rewind and a merge all change files by one of these plans.
"""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from banyan.changes.steps import (
    Conflict,
    Step,
    by_path,
    folders_of,
    is_same,
    plain,
    reverse,
    shown,
    with_plain_sides,
)
from banyan.changes.store import BRANCHES, COMMIT, HEAD, Entry, Store, is_gits_own, open_folder, read_file
from banyan.changes.swapping import CACHES, swap

_MOST_RESCUED_BYTES = 500_000_000
_USUAL_FOLDER = Entry(stat.S_IFDIR | 0o755, b"")
_NOT_SAVED = "Not restored, as no copy was saved"
_TOO_LARGE = "Left, as it is too large to save first"
_CHANGED_SINCE = "Left, as it is ignored and has changed since"
_GITS_OWN = "Left, as Banyan does not rewrite a repository"


def rescue(store: Store, root: Path, path: bytes, now: Entry | None) -> None:
    """Save a file that a checkpoint of `root` left out."""
    above, _, name = path.rpartition(b"/")
    if now and not (now.is_saved or now.is_folder or is_gits_own(path)):
        with suppress(PermissionError), open_folder(root, above) as folder:
            if (status := os.lstat(name, dir_fd=folder)).st_size <= _MOST_RESCUED_BYTES:
                store.note_saved(status, store.save(read_file(folder, name, status)))


class Plan:
    def __init__(self, store: Store, checkpoint: bytes, steps: Iterable[Step], *, force: bool) -> None:
        """To reverse `steps`, in a folder that is as at `checkpoint`. With `force`, later changes are overwritten."""
        self._store, self._checkpoint, self._force = store, checkpoint, force
        self._targets: dict[bytes, Entry | None] = {}
        self.conflicting: set[bytes] = set()
        self.left: dict[str, list[str]] = {}
        """By reason."""
        self.branches: dict[str, str] = {}
        """Those that were deleted, with their commits."""
        paths = by_path(steps)
        # First, since a large file that was renamed is the only copy under its old name too.
        for path in paths:
            rescue(store, store.place.folder, path, self._now(path))
        for path, own in paths.items():
            known = [with_plain_sides(store, each) for each in own]
            if is_gits_own(path):
                self._plan_git(path, known)
            else:
                self._plan(path, known)
        for path in sorted(self._targets, reverse=True):
            self._keep_if_occupied(path)
        for path in sorted(self._targets):
            self._make_way(path)

    @property
    def steps(self) -> list[Step]:
        return [Step(path, self._now(path), target) for path, target in sorted(self._targets.items())]

    @property
    def conflicts(self) -> list[str]:
        return sorted(map(shown, self.conflicting))

    def carry_out(self, seen_ns: int) -> list[str]:
        """Only if there is no conflict. No file may have changed since the time `seen_ns`. Returns notes."""
        self._store.commit()  # What is overwritten is saved before it is.
        return swap(self._store, self.steps, seen_ns) if self._targets else []

    def _now(self, path: bytes) -> Entry | None:
        return plain(self._store, self._store.find(self._checkpoint, path))

    def _plan(self, path: bytes, steps: Sequence[Step]) -> None:
        now = self._now(path)
        try:
            target = reverse(self._store, steps, now)
        except Conflict:
            if all(each.is_of_folder for each in steps):
                return
            if not self._force:
                is_ignored = all(each.is_ignored for each in steps)
                return self._leave(path, _CHANGED_SINCE) if is_ignored else self.conflicting.add(path)
            target = steps[0].before
        if is_same(target, now):
            return
        if target and not target.is_saved:
            self._leave(path, _NOT_SAVED)
        elif now and not now.is_saved:
            self._leave(path, _TOO_LARGE)
        else:
            self._targets[path] = target

    def _plan_git(self, path: bytes, steps: Sequence[Step]) -> None:
        before, now = steps[0].before, self._now(path)
        if is_same(before, now) or steps[0].is_of_folder or path == HEAD:
            return
        if before and before.mode == COMMIT and not now:
            self.branches[os.fsdecode(path.removeprefix(BRANCHES))] = before.content.decode()
        elif path.startswith(BRANCHES):
            was = f"was at {before.content[:12].decode()}" if before else "is new"
            self._leave(b"the branch %s, which %s" % (path.removeprefix(BRANCHES), was.encode()), _GITS_OWN)
        else:
            self._leave(path, _GITS_OWN if now else _NOT_SAVED)

    def _leave(self, path: bytes, reason: str) -> None:
        self.left.setdefault(reason, []).append(shown(path))

    def _keep_if_occupied(self, path: bytes) -> None:
        """A folder stays if anything in it does."""
        now, target = self._now(path), self._targets[path]
        if not (now and now.is_folder) or (target and target.is_folder):
            return
        names = set(os.listdir(os.path.join(bytes(self._store.place.folder), path))) - CACHES
        if any(self._targets.get(path + b"/" + name, True) for name in names):
            del self._targets[path]
            if target:
                self.conflicting.add(path)

    def _make_way(self, path: bytes) -> None:
        for folder in folders_of(path) if self._targets[path] else ():
            entry = self._targets.get(folder, self._now(folder))
            if entry is None:
                self._targets[folder] = _USUAL_FOLDER
            elif not entry.is_folder:
                self.conflicting.add(folder)
                return
