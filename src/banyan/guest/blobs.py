"""A byte stream stored as files that are named by their content, so that an unchanged part is kept once."""

import hashlib
import io
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .disk import write_atomically

LARGE_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
BLOBS = "blobs"


class StorageError(Exception):
    """The disk failed, which is not the fault of the value being written."""


class BlobWriter:
    """A file for a pickler, which hands over each large buffer, bytes or str in a write of its own.

    Such a write becomes one blob; the small writes between them are gathered. With no folder, it only counts.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._small = bytearray()
        self.digests: list[str] = []
        self.size = 0
        self.limit = float("inf")

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += len(view)
        if self.size > self.limit:
            raise OverflowError("it is too large")
        if len(view) >= LARGE_BYTES:
            self.flush()
            self._store(view)
        else:
            self._small += view
            if len(self._small) >= _BATCH_BYTES:
                self.flush()

    def flush(self) -> None:
        if self._small:
            self._store(self._small)
            self._small = bytearray()

    def _store(self, data: bytearray | memoryview) -> None:
        if self._folder is None:
            return
        self.digests.append(hashlib.sha256(data).hexdigest())
        path = self._folder / self.digests[-1]
        try:
            if not path.exists() or path.stat().st_size != len(data):
                write_atomically(path, data)
        except OSError as error:
            raise StorageError(str(error)) from error


class _Joined(io.RawIOBase):
    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = list(paths)[::-1]
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._paths:
            with self._paths[-1].open("rb", buffering=0) as file:
                file.seek(self._offset)
                if count := file.readinto(buffer):
                    self._offset += count
                    return count
            self._paths.pop()
            self._offset = 0
        return 0


def open_blobs(folder: Path, digests: Iterable[str]) -> io.BufferedReader:
    return io.BufferedReader(_Joined(folder / digest for digest in digests), 1 << 16)
