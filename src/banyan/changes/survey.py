"""Passing over the parts of a large repository that have not changed, which git finds far sooner than we can.

A survey is a copy of git's index, and the folders as they were then. A folder is as it was if it holds only
tracked files, its own change time is the same, and git sees no change in it against that index.
That stays true after the user has committed, so a survey outlasts the index that it was copied from.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from banyan.changes.git import CheckpointError, Git
from banyan.changes.repository import Repository
from banyan.changes.store import Store

LEAST_INDEX_BYTES = 150_000
"""About 2,000 files."""
_LEAST_SHARE = 0.75
"""Of the folders. A survey that passes over fewer is made anew once the user's index has changed."""


class Survey(msgspec.Struct):
    rules: int
    """A digest that changes with the user's index."""
    entries: int
    folders: dict[bytes, tuple[int, bytes]]
    """By path, its change time and its listing. The time is 0 if git cannot vouch for all that is in it."""


def keep(store: Store, repository: Repository, survey: Survey) -> None:
    folder = _folder(store, repository)
    _forget(store, folder)
    shutil.rmtree(folder, ignore_errors=True)
    Git(folder, store.place.folder)
    repository.copy_index(folder)
    _write(store, folder, survey)


def unchanged(
    store: Store, repository: Repository, prefix: bytes, rules: int | None
) -> tuple[dict[bytes, bytes], int] | None:
    """The listings of the folders in which nothing has changed, and the count of all entries.

    None if there is no survey, or if the `rules` have changed and a new one would be much better.
    """
    folder = _folder(store, repository)
    row = store.db.execute("SELECT body FROM surveys WHERE name = ?", (folder.name,)).fetchone()
    if not (row and (folder / "index").exists()):
        return None
    survey = msgspec.msgpack.decode(row[0], type=Survey)
    git = Git(
        folder, store.place.folder, GIT_WORK_TREE=str(repository.top), GIT_OBJECT_DIRECTORY=str(store.objects)
    )
    within = os.fsdecode(b":(literal)" + (prefix or b"."))
    with (
        suppress(CheckpointError),
        git.meanwhile("diff-files", "-z", "--name-only", "--ignore-submodules", "--", within) as files,
    ):
        if has_new_rules := rules not in (None, survey.rules):
            _drop_untracked(survey, git, repository, prefix)
        root = os.path.join(bytes(store.place.folder), b"")
        changed = [
            path for path, (then, _) in survey.folders.items() if not then or _changed_ns(root + path) != then
        ]
        changed += [each.removeprefix(prefix) for each in files.output().split(b"\0")]
        listings = {path: listing for path, (_, listing) in survey.folders.items()}
        for path in changed:
            while path:
                listings.pop(path, None)
                path = _above(path)
        if not has_new_rules:
            return listings, survey.entries
        if len(listings) >= _LEAST_SHARE * len(survey.folders):
            _write(store, folder, replace(survey, rules=rules))
            return listings, survey.entries
    _forget(store, folder)
    return None


def forget_all(store: Store) -> None:
    store.db.execute("DELETE FROM surveys")
    shutil.rmtree(store.place.store / "surveys", ignore_errors=True)


def _write(store: Store, folder: Path, survey: Survey) -> None:
    store.db.execute("REPLACE INTO surveys VALUES (?, ?)", (folder.name, msgspec.msgpack.encode(survey)))


def _forget(store: Store, folder: Path) -> None:
    if store.db.execute("DELETE FROM surveys WHERE name = ?", (folder.name,)).rowcount:
        store.commit()  # The old one must never meet a new index.


def _drop_untracked(survey: Survey, git: Git, repository: Repository, prefix: bytes) -> None:
    """A file that has left the user's index may now be ignored, so its folder has to be walked."""
    with git.meanwhile("ls-files", "-z") as listed:
        now, then = repository.paths(), listed.output()
    for path in set(then.split(b"\0")).difference(now.split(b"\0")) if now != then else ():
        if (above := _above(path.removeprefix(prefix))) in survey.folders:
            survey.folders[above] = 0, b""


def _above(path: bytes) -> bytes:
    return path[: path.rfind(b"/", 0, -1) + 1]


def _folder(store: Store, repository: Repository) -> Path:
    place = store.place
    key = repr((repository.top, place.folder, place.limit_bytes, place.left_out)).encode()
    return place.store / "surveys" / hashlib.sha256(key).hexdigest()[:16]


def _changed_ns(path: bytes) -> int:
    try:
        return os.lstat(path[:-1]).st_ctime_ns
    except OSError:
        return 0
