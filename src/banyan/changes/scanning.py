"""Taking a checkpoint. A file is read only if it has changed since the last one, and git has no copy of it."""

import os
import stat
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from stat import S_IFMT
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from banyan.changes import last_seen, survey, swapping
from banyan.changes.git import CheckpointError
from banyan.changes.last_seen import Seen, encode
from banyan.changes.repository import Repository
from banyan.changes.scout import Scout
from banyan.changes.statuses import Status, statuses_of
from banyan.changes.store import (
    GIT_FOLDER,
    UNSAVED,
    Entry,
    Place,
    Store,
    as_record,
    open_folder,
    open_subfolder,
    read_file,
    stamp,
)
from banyan.core.files import FILE_TICK_NS

MOST_FILE_BYTES = 20_000_000
MOST_IGNORED_BYTES = 1_000_000
MOST_ENTRIES = 1_000_000
_MOST_DEPTH = 100
_FOLDERS_AT_ONCE = 250
"""Written one by one they take twice as long, and all at the end they leave the scout idle."""
_MOST_IGNORED_DEPTH, _MOST_IGNORED_NAMES = 2, 40
_NEVER_SAVED = {b"node_modules", GIT_FOLDER}
_MARKS_OF_BUILT_FOLDERS = {b"CACHEDIR.TAG", b"pyvenv.cfg"}
_FILES = stat.S_IFREG, stat.S_IFLNK
_FEW_FILES, _FEW_BYTES = 200, 5_000_000
_COARSE_TICK_NS = 2_000_000_000
_SECOND_NS = 1_000_000_000


class Checkpoint(NamedTuple):
    id: bytes
    entries: int
    over_limit: int
    """How many files were not saved, because of the limit on bytes."""
    saved_bytes: int


class _Context(NamedTuple):
    repository: Repository
    prefix: bytes
    """The folder's path in its repository."""
    rules: int
    ignored_depth: int = 0


@dataclass(slots=True)
class _Folder:
    path: bytes
    """Empty, or ends with a slash."""
    context: _Context
    statuses: list[Status]
    seen: Seen
    is_unchanged: bool
    rules: int
    ignored: frozenset[bytes]
    changed_ns: int = 0
    subfolders: dict[bytes, "_Folder | bytes"] = field(default_factory=dict)
    """Only its listing, if it has no file left to read."""
    contents: dict[bytes, bytes] = field(default_factory=dict)
    unread: Sequence[Status] = ()


def checkpoint(place: Place, is_opening: bool = False, spent_bytes: int = 0) -> Checkpoint:
    """Whether a name is ignored is decided when it is first seen, and anew at a run's opening.

    So an agent can neither hide a file nor expose one by changing the rules.
    `spent_bytes` of the limit are gone already, though there is always some room for small files.
    """
    with place.opened() as store:
        swapping.roll_back(store)
        return _Scan(store, is_opening, spent_bytes).run()


class _Scan:
    def __init__(self, store: Store, is_opening: bool, spent_bytes: int) -> None:
        self._store, self._place, self._is_opening = store, store.place, is_opening
        self._root = os.path.join(bytes(self._place.folder), b"")
        self._started_ns = time.time_ns()
        self._unchanged: dict[bytes, bytes] = {}
        self._is_first = False
        self._left_out = {b"/proc", b"/sys", *map(bytes, self._place.left_out)}
        self._skipped = swapping.CACHES | {os.path.basename(path) for path in self._left_out}
        self._unfinished: list[_Folder] = []
        self._listings: list[tuple[bytes, bytes]] = []
        self._rows: list[tuple[bytes, Seen]] = []
        self._surveying: Repository | None = None
        self._scout: Scout | None = None
        self._surveyed: dict[bytes, tuple[int, bytes]] = {}
        self._entries = self._saved_bytes = 0
        self._room_bytes = max(
            self._place.limit_bytes - spent_bytes, min(self._place.limit_bytes, _FEW_BYTES)
        )

    def run(self) -> Checkpoint:
        context = self._context_of(self._place.folder)
        repository, rules = context.repository, context.rules if self._is_opening else None
        self._is_first = not last_seen.find(self._store, self._root)
        if self._is_opening and not self._is_first:
            repository.share_objects()
        found = survey.unchanged(self._store, repository, context.prefix, rules)
        self._unchanged, entries = found or ({}, 0)
        if not found and repository.index_bytes > survey.LEAST_INDEX_BYTES:
            self._surveying, self._scout = repository, Scout(self._store.stack)
        if self._is_first:
            repository.lend()
        if self._scout:
            self._scout.send(self._root + path for path in repository.folders(context.prefix))
        with open_folder(self._place.folder, b"") as descriptor:
            top = self._walk(descriptor, b"", context)
        over_limit = self._save_files()
        key = self._listed(top)
        self._write()
        listing = dict(self._store.listing(key))
        if self._surveying:
            survey.keep(self._store, repository, survey.Survey(context.rules, self._entries, self._surveyed))
        if own := repository.own_files():
            listing[GIT_FOLDER] = Entry(stat.S_IFDIR, self._store.keep(own), True)
        return Checkpoint(
            self._store.keep(listing), max(entries, self._entries), over_limit, self._saved_bytes
        )

    def _write(self) -> None:
        self._store.keep_all(self._listings)
        last_seen.keep_all(self._store, self._rows)
        self._listings, self._rows = [], []

    def _context_of(self, folder: Path) -> _Context:
        repository = Repository.of(self._store, folder)
        above = [each for each in folder.parents if each.is_relative_to(repository.top)]
        prefix = bytes(folder.relative_to(repository.top)) + b"/" if above else b""
        name = os.fsencode(folder.name)
        if above and repository.ignored(prefix.removesuffix(name + b"/"), [name]):
            return _Context(Repository(self._store, folder), b"", 0)
        files = [*repository.rule_files, *(each / ".gitignore" for each in above)]
        times = [each.stat().st_ctime_ns for each in files if each.exists()]
        return _Context(repository, prefix, zlib.crc32(encode(times)))

    def _walk(self, descriptor: int, path: bytes, context: _Context) -> _Folder | bytes:
        """Its listing at once, unless there are files to read in it. UNSAVED if it is not to be saved."""
        if len(self._rows) >= _FOLDERS_AT_ONCE:
            self._write()
        ahead = self._scout.take(self._root + path) if self._scout else None
        changed_ns, names, statuses = ahead or (
            os.fstat(descriptor).st_ctime_ns,
            sorted(os.listdir(self._root + path)),
            [],
        )
        is_small = len(names) <= _MOST_IGNORED_NAMES
        if context.ignored_depth and not (is_small and _MARKS_OF_BUILT_FOLDERS.isdisjoint(names)):
            return UNSAVED
        if not (path and self._skipped.isdisjoint(names)):
            names = [name for name in names if self._is_watched(path, name)]
            statuses = [each for each in statuses if self._is_watched(path, each[0])]
        if path and GIT_FOLDER in names and not context.ignored_depth:
            context = self._context_of(self._place.folder / os.fsdecode(path))
        self._entries += len(names)
        if self._entries > MOST_ENTRIES:
            raise CheckpointError(f"the folder has more than {MOST_ENTRIES:,} files that are not ignored")
        folder = self._compared(path, context, names, statuses or statuses_of(descriptor, names))
        folder.changed_ns = changed_ns
        subfolders = folder.seen.subfolders if folder.is_unchanged else self._sort_out(folder)
        is_finished = not folder.unread
        for name in subfolders:
            folder.subfolders[name] = inner = self._enter(descriptor, folder, name)
            is_finished &= isinstance(inner, bytes)
        return self._listed(folder) if is_finished else folder

    def _is_watched(self, path: bytes, name: bytes) -> bool:
        return not (
            name in swapping.CACHES or path + name == GIT_FOLDER or self._root + path + name in self._left_out
        )

    def _compared(
        self, path: bytes, context: _Context, names: list[bytes], statuses: list[Status]
    ) -> _Folder:
        seen = (None if self._is_first else last_seen.find(self._store, self._root + path)) or Seen()
        if b".gitignore" in names:
            own = [each for each in statuses if each[0] == b".gitignore"]
            context = context._replace(rules=zlib.crc32(encode(own), context.rules))
        is_unchanged = (
            bool(seen.listing)
            and seen.statuses == encode(statuses)
            and seen.limit_bytes == self._place.limit_bytes
        )
        rules, ignored = seen.rules, seen.ignored
        if context.ignored_depth:
            rules, ignored = 0, frozenset(names)
        elif not seen.listing or (self._is_opening and rules != context.rules):
            rules, ignored = context.rules, frozenset(context.repository.ignored(context.prefix, names))
        elif not is_unchanged:
            known = self._store.listing(seen.listing)
            new = [name for name in names if name not in known]
            ignored = ignored.intersection(names).union(
                new and context.repository.ignored(context.prefix, new)
            )
        return _Folder(
            path, context, statuses, seen, is_unchanged and ignored == seen.ignored, rules, ignored
        )

    def _enter(self, descriptor: int, parent: _Folder, name: bytes) -> _Folder | bytes:
        if listing := self._unchanged.get(parent.path + name + b"/"):
            return listing
        repository, prefix, rules, depth = parent.context
        if name in parent.ignored:
            depth += 1
            if depth > _MOST_IGNORED_DEPTH or name in _NEVER_SAVED:
                return UNSAVED
        if parent.path.count(b"/") >= _MOST_DEPTH:
            return UNSAVED
        try:
            inner = open_subfolder(descriptor, name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return UNSAVED
        try:
            return self._walk(
                inner, parent.path + name + b"/", _Context(repository, prefix + name + b"/", rules, depth)
            )
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return UNSAVED
        finally:
            os.close(inner)

    def _sort_out(self, folder: _Folder) -> list[bytes]:
        """Find which of a changed folder's files must be read. Returns its subfolders."""
        folder.unread = folder.statuses
        if folder.seen.listing:
            self._recall(folder)
        self._borrow(folder, may_wait=False)
        if not (rest := folder.unread):
            return []
        folder.unread = [each for each in rest if S_IFMT(each[1]) in _FILES]
        if folder.unread:
            self._unfinished.append(folder)
        return [name for name, mode, _, _ in rest if stat.S_ISDIR(mode)]

    def _recall(self, folder: _Folder) -> None:
        """Take the contents of unchanged files from the last checkpoint."""
        known = self._store.listing(folder.seen.listing)
        before = set(msgspec.msgpack.decode(folder.seen.statuses, type=list[Status]))
        is_same_limit = folder.seen.limit_bytes == self._place.limit_bytes
        for name, *_ in before.intersection(folder.statuses):
            if (entry := known.get(name)) and not entry.is_folder and (entry.is_saved or is_same_limit):
                folder.contents[name] = entry.content
        folder.unread = [each for each in folder.unread if each[0] not in folder.contents]

    def _borrow(self, folder: _Folder, *, may_wait: bool) -> None:
        """Take those that git has a copy of, if it has been asked."""
        repository, prefix, _, _ = folder.context
        if sizes := repository.lent(may_wait=may_wait):
            copies, unread, settled_ns = repository.tracked(prefix), [], self._started_ns - FILE_TICK_NS
            for status in folder.unread:
                name, mode, size, changed_ns = status
                copy = copies.get(name, b"")
                if sizes.get(copy) == size and changed_ns < settled_ns and not mode & stat.S_IFDIR:
                    folder.contents[name] = copy
                else:
                    unread.append(status)
            folder.unread = unread

    def _save_files(self) -> int:
        """Returns how many were over the limit."""
        sizes = [size for folder in self._unfinished for _, _, size, _ in folder.unread]
        are_many = len(sizes) > _FEW_FILES or sum(sizes) > _FEW_BYTES
        for folder in self._unfinished:
            if are_many:
                folder.context.repository.lend()
            self._borrow(folder, may_wait=True)
        return self._read(
            [(size, each, name) for each in self._unfinished for name, _, size, _ in each.unread]
        )

    def _read(self, unread: list[tuple[int, _Folder, bytes]]) -> int:
        """The smallest files are the first to be saved."""
        over_limit, chosen = 0, set()
        for size, folder, name in sorted(unread, key=lambda each: each[0]):
            if size <= (MOST_IGNORED_BYTES if name in folder.ignored else MOST_FILE_BYTES):
                if self._saved_bytes + size <= self._room_bytes:
                    self._saved_bytes += size
                    chosen.add(folder.path + name)
                else:
                    over_limit += 1
        for path, files in groupby(unread, key=lambda each: each[1].path):
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                open_folder(self._place.folder, path) as descriptor,
            ):
                for _, folder, name in files:
                    with suppress(FileNotFoundError):
                        folder.contents[name] = self._content(descriptor, name, path + name in chosen)
        return over_limit

    def _content(self, descriptor: int, name: bytes, is_chosen: bool) -> bytes:
        status = os.lstat(name, dir_fd=descriptor)
        data = None
        if is_chosen and status.st_size <= MOST_FILE_BYTES:
            with suppress(OSError):
                data = read_file(descriptor, name, status)
        return stamp(status) if data is None else self._store.save(data)

    def _listed(self, folder: _Folder | bytes) -> bytes:
        if isinstance(folder, bytes):
            return folder
        seen, ignored, statuses = folder.seen, folder.ignored, folder.statuses
        subfolders = {name: self._listed(each) for name, each in folder.subfolders.items()}
        newest_ns = max(map(itemgetter(3), statuses), default=0)
        if folder.is_unchanged and subfolders == seen.subfolders:
            now = replace(seen, rules=folder.rules)
        else:
            if folder.is_unchanged:
                self._recall(folder)
            contents = folder.contents | subfolders
            listing = {
                name: (mode, contents[name], name in ignored)
                for name, mode, _, _ in statuses
                if name in contents
            }
            if newest_ns > self._started_ns - _COARSE_TICK_NS:
                statuses = [each if self._has_settled(each) else (*each[:3], 0) for each in statuses]
            key, _ = record = as_record(listing)
            self._listings.append(record)
            now = Seen(encode(statuses), folder.rules, ignored, subfolders, key, self._place.limit_bytes)
        if now != seen:
            self._rows.append((self._root + folder.path, now))
        for name in seen.subfolders.keys() - subfolders.keys():
            last_seen.forget(self._store, self._root + folder.path + name + b"/")
        if self._surveying and folder.path:
            is_watched = UNSAVED not in subfolders.values() and self._is_vouched_for(folder, newest_ns)
            self._surveyed[folder.path] = folder.changed_ns if is_watched else 0, now.listing
        return now.listing

    def _is_vouched_for(self, folder: _Folder, newest_ns: int) -> bool:
        """Git compares whole seconds, so it cannot vouch for what has only just changed."""
        repository, prefix, _, ignored_depth = folder.context
        return (
            repository is self._surveying
            and max(newest_ns, folder.changed_ns) < self._started_ns - _SECOND_NS - FILE_TICK_NS
            and not (folder.ignored or ignored_depth)
            and all(map(repository.tracked(prefix).get, map(itemgetter(0), folder.statuses)))
        )

    def _has_settled(self, status: Status) -> bool:
        """A file that changes again within the same tick of the clock keeps its change time."""
        _, mode, _, changed_ns = status
        tick_ns = FILE_TICK_NS if changed_ns % 10**7 else _COARSE_TICK_NS
        return stat.S_ISDIR(mode) or changed_ns < self._started_ns - tick_ns
