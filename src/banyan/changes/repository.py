"""What the user's git knows: what is tracked and ignored, the branches, and copies of the files.

Its index and rules are read by a git that has none of its configuration.
"""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from banyan.changes.git import CheckpointError, Git, Running
from banyan.changes.store import COMMIT, UNSAVED, Entry, Store, read_if_any

_ALWAYS_IGNORED = {b"node_modules", b".venv", b".env", b".env.local", b".git"}
_BYTES_AT_ONCE = 30_000  # Less than a pipe holds, so that git and we never wait for each other.
_FEW_NAMES = 5
_INDEX_FILES = r"index|sharedindex\.\w+"
_WATCHED = ord("H")
_FOLDER = b"/"


class Checkouts(NamedTuple):
    """The branch that this checkout is on, and those of the repository's others, as `refs/heads/NAME`."""

    own: bytes
    others: set[bytes]


class Repository:
    """Paths are from `top`. Outside git, `top` is the working folder, and `.gitignore` files still apply."""

    def __init__(self, store: Store, top: Path, own: Path | None = None, common: Path | None = None) -> None:
        self._store, self.top, self._own, self._common = store, top, own, common
        self._is_lending = False
        self._asked: tuple[Running, Running] | None = None
        self._sizes: dict[bytes, int] = {}

    @classmethod
    def of(cls, store: Store, folder: Path) -> "Repository":
        return cls(store, *(store.place.git_folders(folder) or (folder,)))

    @property
    def rule_files(self) -> list[Path]:
        return [self._own / "index", self._common / "info/exclude"] if self._own and self._common else []

    @property
    def index_bytes(self) -> int:
        with suppress(OSError):
            if self._own:
                return sum((self._own / name).stat().st_size for name in _names(self._own, _INDEX_FILES))
        return 0

    def ignored(self, folder: bytes, names: list[bytes]) -> set[bytes]:
        """`folder` is empty, or ends with a slash."""
        # For a few names, the rules are quicker to ask than the index.
        if len(names) > _FEW_NAMES or "_index" in vars(self):
            names = self.untracked(folder, names)
        if not names:
            return set()
        found = _ALWAYS_IGNORED.intersection(names)
        at_once = max(1, _BYTES_AT_ONCE // (len(folder) + 300))
        for start in range(0, len(names), at_once):
            found.update(self._matching(folder, names[start : start + at_once]))
        return set(self.untracked(folder, found)) if found else found

    def tracked(self, folder: bytes) -> dict[bytes, bytes]:
        """By name, the id of git's copy. It is empty if git does not vouch for the file.

        A subfolder is tracked if a file in it is.
        """
        return self._index.get(folder[:-1], {})

    def folders(self, within: bytes) -> list[bytes]:
        """The tracked ones below a folder, by their paths from it."""
        return [
            folder[len(within) :] + b"/" for folder in self._index if folder and folder.startswith(within)
        ]

    def untracked(self, folder: bytes, names: Iterable[bytes]) -> list[bytes]:
        return list(filterfalse(self.tracked(folder).__contains__, names))

    def paths(self) -> bytes:
        """All that are tracked, as `git ls-files -z` has them."""
        return self._list_files()

    def copy_index(self, folder: Path) -> None:
        _copy_index(self._git.folder, folder)

    def lend(self) -> None:
        """Make git's copies the store's too, and start to find which files are still like theirs."""
        if self._is_lending or not self._common:
            return
        self._is_lending, enter = True, self._store.stack.enter_context
        with suppress(OSError):  # The files themselves are then read.
            self.share_objects(may_copy=True)
            one_core = "-c", "core.preloadIndex=false"  # The walk needs the other.
            changed = enter(
                self._git.meanwhile(*one_core, "diff-files", "-z", "--name-only", "--ignore-submodules")
            )
            ids = b"\n".join([*self._entries[1], b""])
            sizes = self._store.git.meanwhile(
                "cat-file", "--buffer", "--batch-check=%(objectsize)", input=ids
            )
            self._asked = changed, enter(sizes)

    def lent(self, *, may_wait: bool) -> dict[bytes, int]:
        """By id, the sizes of git's copies, once it has answered. One that is not the file's was converted.

        By then, `tracked` has no id for a file that has changed.
        """
        if self._asked and (may_wait or all(map(Running.is_done, self._asked))):
            (changed, sizes), self._asked = self._asked, None
            with suppress(CheckpointError):
                for path in changed.output().split(b"\0")[:-1]:
                    folder, _, name = path.rpartition(b"/")
                    self._index.get(folder, {})[name] = b""
                lines = zip(self._entries[1], sizes.output().splitlines(), strict=True)
                self._sizes = {copy: int(line) for copy, line in lines if line.isdigit()}
        return self._sizes

    def share_objects(self, *, may_copy: bool = False) -> None:
        """Hard links cost no space, and outlive a `git gc` or the repository itself."""
        if not self._common:
            return
        source, room = self._common / "objects", self._store.place.limit_bytes * may_copy
        for folder in _names(source, "pack|[0-9a-f]{2}"):
            wanted = _names(source / folder, r"[0-9a-f]{38}|pack-\w+\.(pack|idx)")
            (ours := self._store.objects / folder).mkdir(exist_ok=True)
            for name in sorted(wanted.difference(os.listdir(ours)), reverse=True):  # A pack before its index.
                theirs = f"{source}/{folder}/{name}"
                try:
                    os.link(theirs, f"{ours}/{name}", follow_symlinks=False)
                except (FileNotFoundError, FileExistsError):
                    continue
                except OSError:  # It is on another file system, or is another user's.
                    status = os.lstat(theirs)
                    if (room := room - status.st_size) < 0 or not stat.S_ISREG(status.st_mode):
                        return
                    self._store.copy_in(theirs, ours / name)

    def own_files(self) -> dict[bytes, Entry]:
        """The commits of HEAD and the branches, and digests of what can make git run a program."""
        if not (self._own and self._common):
            return {}
        packed = re.findall(
            rb"^(\w+) (refs/heads/.+)$", read_if_any(self._common / "packed-refs"), re.MULTILINE
        )
        tips = {name: commit for commit, name in packed}
        for folder, _, names in os.walk(self._common / "refs/heads"):
            for path in (Path(folder, name) for name in names if not name.endswith(".lock")):
                tips[bytes(path.relative_to(self._common))] = read_if_any(path).strip()
        head = _head(self._own)
        tips[b"HEAD"] = tips.get(head, head)
        found = {
            name: Entry(COMMIT, tip, True) for name, tip in tips.items() if re.fullmatch(rb"\w{40}", tip)
        }
        hooks = (f"hooks/{name}" for name in _names(self._common / "hooks", r".*(?<!\.sample)"))
        for name in ("config", "info/exclude", "info/attributes", *hooks):
            if text := read_if_any(self._common / name):
                digest = hashlib.sha256(text).hexdigest()[:32].encode()
                found[os.fsencode(name)] = Entry(stat.S_IFREG, UNSAVED + digest, True)
        return dict(sorted(found.items()))

    def checkouts(self) -> Checkouts:
        if not (self._own and self._common):
            return Checkouts(b"", set())
        folders = [self._common / "worktrees" / name for name in _names(self._common / "worktrees", ".+")]
        if self._common.name == ".git":  # Any other may be bare.
            folders.append(self._common)
        return Checkouts(_head(self._own), {_head(each) for each in folders if each != self._own})

    @cached_property
    def _git(self) -> Git:
        folder = Path(
            self._store.stack.enter_context(tempfile.TemporaryDirectory(dir=self._store.place.store))
        )
        git = Git(
            folder,
            self._store.place.folder,
            GIT_WORK_TREE=str(self.top),
            GIT_OBJECT_DIRECTORY=str(self._store.objects),
        )
        if self._own and self._common:
            _copy_index(self._own, folder)  # A copy holds still.
            (folder / "info/exclude").write_bytes(read_if_any(self._common / "info/exclude"))
        return git

    @cached_property
    def _entries(self) -> tuple[list[bytes], list[bytes]]:
        """The index's lines, and their ids. Each line is "TAG MODE ID STAGE", a tab and the path."""
        lines = self._list_files("--stage", "-v").split(b"\0")[:-1]
        return lines, [line[9:49] if line[0] == _WATCHED else b"" for line in lines]

    @cached_property
    def _index(self) -> dict[bytes, dict[bytes, bytes]]:
        index = defaultdict[bytes, dict[bytes, bytes]](dict)
        for line, copy in zip(*self._entries, strict=True):
            folder, _, name = line[52:].rpartition(b"/")
            index[folder][name] = copy
        for folder in list(index):
            while folder:
                folder, _, name = folder.rpartition(b"/")
                index[folder].setdefault(name, _FOLDER)
        return index

    def _list_files(self, *flags: str) -> bytes:
        with suppress(CheckpointError):  # An index that git cannot read tracks nothing.
            if self._own:
                with self._git.meanwhile("ls-files", "-z", *flags) as listed:
                    return listed.output()
        return b""

    def _matching(self, folder: bytes, names: list[bytes]) -> Iterator[bytes]:
        assert self._checker.stdin and self._checker.stdout
        self._checker.stdin.write(b"".join(b"./%s%s\0" % (folder, name) for name in names))
        self._checker.stdin.flush()
        answer = b""
        while answer.count(b"\0") < 4 * len(names):
            if not (more := os.read(self._checker.stdout.fileno(), 1 << 16)):
                raise CheckpointError(f"git cannot tell what is ignored in {self.top / os.fsdecode(folder)}")
            answer += more
        patterns = answer.split(b"\0")[2::4]
        return (name for name, pattern in zip(names, patterns, strict=True) if pattern[:1] not in b"!")

    @cached_property
    def _checker(self) -> subprocess.Popen[bytes]:
        """Without an index it has no cause to run anything, so it may read the user's own configuration."""
        flags = "--no-index", "--stdin", "-z", "--verbose", "--non-matching"
        return self._store.stack.enter_context(
            self._git.started("check-ignore", *flags, **self._store.place.user)
        )


def _copy_index(source: Path, target: Path) -> None:
    for name in _names(source, _INDEX_FILES):
        with suppress(FileNotFoundError):
            shutil.copy2(source / name, target / name)  # Git needs its time too.


def _head(git_folder: Path) -> bytes:
    """A branch's whole name, or a commit."""
    return read_if_any(git_folder / "HEAD").strip().removeprefix(b"ref: ")


def _names(folder: Path, pattern: str) -> set[str]:
    try:
        return set(filter(re.compile(pattern).fullmatch, os.listdir(folder)))
    except OSError:
        return set()
