"""Snapshots on disk, as the host sees them: JSON manifests, and blobs that it never opens as pickles.

A session's `snapshots` folder holds `N.json` for each, numbered in order, and one folder of shared blobs.
An empty `N.keep` asks that a snapshot be kept longer. `N.pin` marks one whose restore has not succeeded.
A kernel can write to all of it, so no link below the session's folder is followed.
"""

import errno
import logging
import os
import re
import shutil
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from banyan.core.errors import KernelError
from banyan.guest.blobs import BLOBS
from banyan.guest.disk import DRAFT_SUFFIX
from banyan.kernel.files import Folder

_STORE = "snapshots"
LATEST = 3
MAX_KEPT = 24
MAX_KEPT_BYTES = 8 << 30
MAX_PINNED = 3
_RECENT_KEPT = 8
_MAX_MANIFEST_BYTES = 16 << 20
_PASSING_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)
_DIGEST = r"\A[0-9a-f]{64}\Z"

Mark = Literal["keep", "pin"]
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Snapshot:
    cell: int
    """The last cell that had ended."""
    names: tuple[str, ...]
    skipped: dict[str, str]
    """The names that could not be saved, with the reason."""
    during: int | None
    """The cell that was running, if any. The snapshot holds whatever that cell had done so far."""
    size_bytes: int
    blobs: tuple[str, ...]
    path: Path


class _Manifest(msgspec.Struct):
    cell: int
    names: tuple[str, ...]
    skipped: dict[str, str]
    during: int | None
    size_bytes: int
    blobs: tuple[Annotated[str, msgspec.Meta(pattern=_DIGEST)], ...]


def find_snapshot(folder: Path, cells: Container[int] | None = None) -> Snapshot | None:
    """The newest snapshot; with `cells`, the newest whose `cell` and `during` are both among them."""
    for snapshot in _newest_first(folder):
        if cells is None or (
            snapshot.cell in cells and (snapshot.during is None or snapshot.during in cells)
        ):
            return snapshot
    return None


def copy_snapshot(snapshot: Snapshot, folder: Path) -> Snapshot:
    """Give another session's folder this snapshot, as its newest. Raises KernelError if that fails."""
    try:
        path = next_path(folder)
        origin = snapshot.path.parents[1]
        with Folder(origin, _STORE, BLOBS) as source, Folder(folder, _STORE, BLOBS) as target:
            for digest in set(snapshot.blobs):
                try:
                    os.link(digest, digest, src_dir_fd=source.fd, dst_dir_fd=target.fd, follow_symlinks=False)
                except FileExistsError:
                    continue
                except OSError:
                    with source.read(digest) as reader, target.create(digest) as writer:
                        shutil.copyfileobj(reader, writer)
        with _store(path) as store, store.create(path.name) as writer:
            writer.write(_read_manifest(snapshot.path))
            writer.flush()
            os.fsync(writer.fileno())
        copy = read_snapshot(path)
        mark(copy, "keep")
    except OSError as error:
        raise KernelError(f"Could not copy the snapshot: {error}") from error
    return copy


def next_path(folder: Path) -> Path:
    """Where the next manifest goes. Creates the folders."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Folder(folder, _STORE, BLOBS, create=True):
        return folder / _STORE / f"{max(_numbers(folder, 'json'), default=0) + 1}.json"


def read_snapshot(path: Path) -> Snapshot:
    try:
        manifest = msgspec.json.decode(_read_manifest(path), type=_Manifest)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise KernelError(f"The snapshot {path} cannot be read: {error}") from error
    return Snapshot(**msgspec.structs.asdict(manifest), path=path)


def mark(snapshot: Snapshot, kind: Mark) -> None:
    with _store(snapshot.path) as store, store.create(f"{snapshot.path.stem}.{kind}"):
        pass


def unmark(snapshot: Snapshot, kind: Mark) -> None:
    with _store(snapshot.path) as store:
        store.remove(f"{snapshot.path.stem}.{kind}")


def prune(folder: Path) -> None:
    """Delete old snapshots, and the blobs that no other needs. No writer may be at work in `folder`."""
    with Folder(folder, _STORE) as store, Folder(folder, _STORE, BLOBS) as blobs:
        snapshots = {int(snapshot.path.stem): snapshot for snapshot in _newest_first(folder)}
        sizes = {name: status.st_size for name, status in blobs.statuses().items()}
        wanted = {*list(snapshots)[:LATEST], *_numbers(folder, "pin")[-MAX_PINNED:]} & snapshots.keys()
        needed = {digest for number in wanted for digest in snapshots[number].blobs}
        room = MAX_KEPT_BYTES
        for number in reversed(_thin([number for number in _numbers(folder, "keep") if number in snapshots])):
            extra = sum(sizes.get(digest, 0) for digest in set(snapshots[number].blobs) - needed)
            if extra <= room:
                room -= extra
                wanted.add(number)
                needed.update(snapshots[number].blobs)
        doomed = [f"{n}.{kind}" for n in snapshots.keys() - wanted for kind in ("keep", "pin", "json")]
        for name in doomed + [name for name in store.names() if name.endswith(DRAFT_SUFFIX)]:
            store.remove(name)
        for name in sizes.keys() - needed:
            blobs.remove(name)


def _store(manifest: Path) -> Folder:
    return Folder(manifest.parents[1], _STORE)


def _read_manifest(path: Path) -> bytes:
    with _store(path) as store, store.read(path.name) as file:
        return file.read(_MAX_MANIFEST_BYTES)


def _thin(numbers: list[int]) -> list[int]:
    """Keep the first and the most recent; between them, let gaps grow with age."""
    while len(numbers) > MAX_KEPT:
        crowded = min(
            range(1, len(numbers) - _RECENT_KEPT),
            key=lambda at: (numbers[at + 1] - numbers[at - 1]) / (numbers[-1] - numbers[at]),
        )
        del numbers[crowded]
    return numbers


def _numbers(folder: Path, suffix: str) -> list[int]:
    try:
        with Folder(folder, _STORE) as store:
            names = store.names()
    except OSError as error:
        if error.errno in _PASSING_FAULTS:
            raise
        return []
    return sorted(
        int(found[1]) for name in names if (found := re.fullmatch(rf"([1-9][0-9]*)\.{suffix}", name))
    )


def _newest_first(folder: Path) -> Iterator[Snapshot]:
    for number in reversed(_numbers(folder, "json")):
        try:
            yield read_snapshot(folder / _STORE / f"{number}.json")
        except KernelError as error:
            if getattr(error.__cause__, "errno", None) in _PASSING_FAULTS:
                raise  # The file may be sound, and pruning must not take its blobs for unused.
            _log.warning("%s", error)
