"""Reading a file that an agent could have replaced with something else."""

import errno
import os
import stat
from pathlib import Path
from typing import BinaryIO

FILE_TICK_NS = 20_000_000
"""A file's times lag the clock by up to this, so a second change within it may leave them as they are."""


def open_regular(
    path: Path | str | bytes, *, dir_fd: int | None = None, may_be_link: bool = False
) -> BinaryIO:
    """Open a file to read it. A link or a pipe left in its place raises OSError."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if may_be_link else os.O_NOFOLLOW), dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "not a regular file", os.fsdecode(path))
    return open(fd, "rb")
