"""One project's saved files. Contents are git objects, and all else is in a small database beside them.

A checkpoint is the id of a folder's listing, which names its files' contents and its subfolders' listings.
"""

import fcntl
import hashlib
import os
import shutil
import sqlite3
import stat
import subprocess
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from banyan.changes.git import CheckpointError, Git
from banyan.core.files import open_regular

UNSAVED = b"?"
COMMIT = 0o160000
"""The mode of a branch's entry."""
GIT_FOLDER = b".git"
HEAD = b".git/HEAD"
BRANCHES = b".git/refs/heads/"
_MOST_TEXT_BYTES = 20_000_000
_SYNCS_AT_ONCE = 32
_TABLES = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = TRUNCATE;
    CREATE TABLE IF NOT EXISTS records (id BLOB PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, seen BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS surveys (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS saved_later (stamp BLOB PRIMARY KEY, content BLOB NOT NULL);
"""


class Entry(NamedTuple):
    mode: int
    content: bytes
    """A blob's, listing's or commit's id. For what was not saved, UNSAVED and a stamp that shows a change."""
    is_ignored: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_saved(self) -> bool:
        return not self.content.startswith(UNSAVED)


def stamp(status: os.stat_result) -> bytes:
    """It survives a rename."""
    return b"%s%d-%d-%d" % (UNSAVED, status.st_size, status.st_mtime_ns, status.st_ino)


@dataclass(frozen=True)
class Place:
    """A working folder, and how it is checkpointed."""

    store: Path
    folder: Path
    limit_bytes: int = 0
    left_out: tuple[Path, ...] = ()
    git_folders: Callable[[Path], tuple[Path, Path, Path] | None] = lambda folder: None
    """The top of a folder's checkout, its own git folder, and the one that it shares."""
    user: Mapping[str, str] = field(default_factory=dict)
    """The variables that lead to the user's own ignore rules."""

    @contextmanager
    def opened(self) -> Iterator["Store"]:
        try:
            with ExitStack() as stack:
                git = Git(self.store, self.folder)
                fcntl.flock(stack.enter_context(open(self.store / "HEAD", "rb")), fcntl.LOCK_EX)
                path = self.store / "checkpoints.db"
                is_new = not (path.exists() and path.stat().st_size)
                db = stack.enter_context(closing(sqlite3.connect(path)))
                if is_new:
                    db.executescript(f"PRAGMA synchronous = OFF; {_TABLES}")
                yield (store := Store(self, git, db, stack))
                store.commit()
        except (OSError, sqlite3.OperationalError) as error:
            raise CheckpointError(str(error)) from error
        except sqlite3.Error as error:
            raise CheckpointError(f"{self.store} is damaged ({error}). Remove it to start afresh") from error


class Store:
    def __init__(self, place: Place, git: Git, db: sqlite3.Connection, stack: ExitStack) -> None:
        self.place, self.git, self.db, self.stack = place, git, db, stack
        self.objects = place.store / "objects"
        self._listings: dict[bytes, dict[bytes, Entry]] = {}
        self._unsynced: list[str] = []

    def commit(self) -> None:
        """Contents reach the disk before what names them, so that no checkpoint loses them in a power cut."""
        sync_all(self._unsynced)
        self._unsynced.clear()
        self.db.commit()

    def keep(self, record: object) -> bytes:
        key, body = as_record(record)
        self.keep_all([(key, body)])
        return key

    def keep_all(self, records: list[tuple[bytes, bytes]]) -> None:
        self.db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?)", sorted(records))

    def record(self, key: bytes) -> bytes:
        if not (row := self.db.execute("SELECT body FROM records WHERE id = ?", (key,)).fetchone()):
            raise CheckpointError(f"its checkpoints are no longer in {self.place.store}")
        return bytes(row[0])

    def listing(self, key: bytes) -> dict[bytes, Entry]:
        if key not in self._listings:
            self._listings[key] = msgspec.msgpack.decode(self.record(key), type=dict[bytes, Entry])
        return self._listings[key]

    def inside(self, entry: Entry | None) -> dict[bytes, Entry]:
        return self.listing(entry.content) if entry and entry.is_folder and entry.is_saved else {}

    def find(self, checkpoint: bytes, path: bytes) -> Entry | None:
        entry: Entry | None = Entry(stat.S_IFDIR, checkpoint)
        for name in path.split(b"/", 1 if is_gits_own(path) else -1):
            entry = self.inside(entry).get(name)
        return entry

    def save(self, data: bytes, kind: bytes = b"blob") -> bytes:
        key = _object_id(data, kind)
        path = f"{self.objects}/{key[:2]}/{key[2:]}"
        if not (os.path.exists(path) and os.path.getsize(path)):  # A power cut can leave an empty one.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(f"{self.objects}/draft", "wb") as file:
                file.write(zlib.compress(b"%s %d\0%s" % (kind, len(data), data), 1))
            os.replace(file.name, path)
            if kind == b"blob":  # A tree is only made for a diff, and can be made again.
                self._unsynced.append(path)
        return key.encode()

    def copy_in(self, source: str, target: Path) -> None:
        """Take a file of another repository's objects."""
        os.replace(shutil.copyfile(source, self.objects / "copy"), target)
        self._unsynced.append(str(target))

    def read(self, content: bytes) -> bytes:
        assert self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(content + b"\n")
        self._reader.stdin.flush()
        size = self._reader.stdout.readline().strip()
        data = self._reader.stdout.read(int(size) + 1)[:-1] if size.isdigit() else None
        if data is None or _object_id(data) != content.decode():
            raise CheckpointError(f"the saved copy {content.decode()} is missing or damaged")
        return data

    @cached_property
    def saved_later(self) -> dict[bytes, bytes]:
        """By stamp, the contents of large files that were saved only when a restore came to them."""
        return dict(self.db.execute("SELECT stamp, content FROM saved_later"))

    def note_saved(self, status: os.stat_result, content: bytes) -> None:
        self.saved_later[stamp(status)] = content
        self.db.execute("REPLACE INTO saved_later VALUES (?, ?)", (stamp(status), content))

    @cached_property
    def _reader(self) -> subprocess.Popen[bytes]:
        return self.stack.enter_context(self.git.started("cat-file", "--batch=%(objectsize)"))


def as_record(value: object) -> tuple[bytes, bytes]:
    """Its id and its body."""
    body = msgspec.msgpack.encode(value)
    return hashlib.sha256(body).hexdigest()[:32].encode(), body


def is_gits_own(path: bytes) -> bool:
    """The repository's branches, HEAD, configuration and hooks are listed as files in `.git`."""
    return path.partition(b"/")[0] == GIT_FOLDER


@contextmanager
def open_folder(root: Path, path: bytes) -> Iterator[int]:
    """No link is followed on the way: an agent could make one lead out of the project."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in filter(None, path.split(b"/")):
            outer, descriptor = descriptor, open_subfolder(descriptor, name)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def open_subfolder(folder: int, name: bytes) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def read_file(folder: int, name: bytes, status: os.stat_result) -> bytes:
    """A file's bytes, or where a link leads."""
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(name, dir_fd=folder)
    with open_regular(name, dir_fd=folder) as file:
        return file.read(status.st_size)


def sync_all(names: Sequence[str], folder: int | None = None) -> None:
    """Wait until these files' contents are on the disk. Side by side, they share the file system's commits."""

    def sync(name: str) -> None:
        with open_regular(name, dir_fd=folder) as file:
            os.fsync(file.fileno())

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, names))


def read_if_any(path: Path) -> bytes:
    """The start of a file of settings or records. It is empty if that is missing, unreadable or no regular file."""
    try:
        with open_regular(path, may_be_link=True) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _MOST_TEXT_BYTES))
    except OSError:
        return b""


def _object_id(data: bytes, kind: bytes = b"blob") -> str:
    digest = hashlib.sha1(b"%s %d\0" % (kind, len(data)), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()
