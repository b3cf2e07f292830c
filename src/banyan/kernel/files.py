"""Using folders that a kernel or a job can write to, without following what it may have left there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from banyan.core.files import open_regular
from banyan.guest.disk import DRAFT_SUFFIX


class Folder:
    """The open folder `root/names...`. A kernel cannot replace `root`; a link below it raises OSError."""

    def __init__(self, root: Path | int, *names: str, create: bool = False) -> None:
        self.fd = os.dup(root) if isinstance(root, int) else os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        for name in names:
            above = self.fd
            try:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, 0o700, dir_fd=above)
                self.fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
            finally:
                os.close(above)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def names(self) -> list[str]:
        return os.listdir(self.fd)

    def statuses(self) -> dict[str, os.stat_result]:
        found = {}
        for name in self.names():
            with suppress(FileNotFoundError):
                found[name] = os.lstat(name, dir_fd=self.fd)
        return found

    def read(self, name: str) -> BinaryIO:
        return open_regular(name, dir_fd=self.fd)

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A new private file, which takes the place of whatever has this name once it is written."""
        draft = f"{os.urandom(8).hex()}{DRAFT_SUFFIX}"
        try:
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self.fd), "wb"
            ) as file:
                yield file
            os.rename(draft, name, src_dir_fd=self.fd, dst_dir_fd=self.fd)
        finally:
            self.remove(draft)

    def remove(self, name: str) -> None:
        """Does nothing if that is not possible."""
        with suppress(OSError):
            os.unlink(name, dir_fd=self.fd)
