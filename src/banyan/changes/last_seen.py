"""What each folder held at the last checkpoint, so that the next need only compare."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from banyan.changes.store import Place, Store

encode = msgspec.msgpack.Encoder().encode
_WITHIN = "path >= ? AND path < ?"


class Seen(msgspec.Struct, array_like=True, gc=False):
    """A folder at the last checkpoint."""

    statuses: bytes = b""
    rules: int = 0
    """A digest of the ignore rules by which `ignored` was decided."""
    ignored: frozenset[bytes] = frozenset()
    subfolders: dict[bytes, bytes] = {}
    listing: bytes = b""
    limit_bytes: int = 0


_decode = msgspec.msgpack.Decoder(Seen).decode


def find(store: Store, folder: bytes) -> Seen | None:
    """Here and below, a folder's path is absolute, and ends with a slash."""
    row = store.db.execute("SELECT seen FROM folders WHERE path = ?", (folder,)).fetchone()
    return _decode(row[0]) if row else None


def keep_all(store: Store, folders: list[tuple[bytes, Seen]]) -> None:
    store.db.executemany(
        "REPLACE INTO folders VALUES (?, ?)", [(path, encode(each)) for path, each in folders]
    )


def forget(store: Store, folder: bytes) -> None:
    """With all that are in it."""
    store.db.execute(f"DELETE FROM folders WHERE {_WITHIN}", _bounds(folder))


def folders_with(place: Place, names: Collection[str]) -> list[tuple[Path, list[str]]]:
    """Those that had any of these names at the last checkpoint, with the ones that they had."""
    bounds = _bounds(os.path.join(bytes(place.folder), b""))
    marks = {name: encode(name.encode()) for name in names}
    found: dict[Path, list[str]] = {}
    with place.opened() as store:
        for path, seen in store.db.execute(f"SELECT path, seen FROM folders WHERE {_WITHIN}", bounds):
            if had := [name for name, mark in marks.items() if mark in seen]:
                found[Path(os.fsdecode(path))] = had
    return sorted(found.items(), key=lambda each: (len(each[0].parts), each[0]))


def _bounds(folder: bytes) -> tuple[bytes, bytes]:
    return folder, folder[:-1] + b"0"  # The character after a slash.
