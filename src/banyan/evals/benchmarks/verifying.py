"""Scoring an agent's files: on a copy that no link leads out of, and now and then during the attempt."""

import asyncio
import math
import os
import shlex
import shutil
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import dropwhile
from pathlib import Path
from time import monotonic

from banyan.core.errors import BanyanError
from banyan.evals.benchmark import Benchmark, Episode, Grader, Score, Task
from banyan.store.home import private_folder

_COPY_TIMEOUT_S = 600
_REST_PER_CHECK = 9
"""Checks take at most a tenth of an attempt's time."""


class VerifiedEpisode(Episode, ABC):
    """An attempt whose score is a function of its workspace. `every_s` is the least time between checks."""

    def __init__(
        self, benchmark: Benchmark, task: Task, workspace: Path, grader: Grader, every_s: float
    ) -> None:
        super().__init__(benchmark, task, workspace, grader)
        self._every_s = every_s
        self._due = monotonic() + every_s

    @abstractmethod
    async def verify(self) -> Score: ...

    async def score(self, response: str) -> Score:
        return await self.verify()

    async def progress(self) -> Score | None:
        if (start := monotonic()) < self._due:
            return None
        self._due = math.inf
        try:
            return await self.verify()
        except BanyanError:  # Half-finished work may break a verifier. Only the final score reports that.
            return None
        finally:
            now = monotonic()
            self._due = now + max(self._every_s, _REST_PER_CHECK * (now - start))

    @asynccontextmanager
    async def copy(self, only: str = ".") -> AsyncIterator[Path]:
        """A copy of the workspace, or of the files that a shell pattern names. Its parent is for the caller."""
        root = Path(tempfile.mkdtemp(dir=private_folder()))
        try:
            work = root / "work"
            work.mkdir()
            # In the sandbox, because the agent may swap a file for a link to the answers while it is copied.
            command = f"LC_ALL=C cp -RPp {shlex.quote(str(self.workspace))}/{only} ."
            ran = await self.grader.run(command, cwd=work, timeout_s=_COPY_TIMEOUT_S, read=[self.workspace])
            # A file that has vanished or is unreadable is the agent's loss, but these are the machine's faults.
            if ran.returncode is None or "No space left" in ran.output or "quota exceeded" in ran.output:
                raise BanyanError(f"The workspace could not be copied. {tail(ran.output)}")
            await make_plain(work)
            yield work
        finally:
            await asyncio.shield(asyncio.to_thread(_remove, root))


async def make_plain(folder: Path) -> None:
    """Delete pipes, sockets and links that may lead out. Call it again after the agent's code has run there."""
    await asyncio.to_thread(_make_plain, folder)


def tail(output: str) -> str:
    return output.strip()[-500:]


def _make_plain(folder: Path) -> None:
    pending = [(os.fspath(folder), 0)]
    while pending:
        here, depth = pending.pop()
        os.chmod(here, stat.S_IMODE(os.lstat(here).st_mode) | stat.S_IRWXU)
        for entry in list(os.scandir(here)):
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, depth + 1))
            elif not entry.is_file(follow_symlinks=False) and not (
                entry.is_symlink() and _stays_inside(os.readlink(entry), depth)
            ):
                os.unlink(entry)


def _stays_inside(target: str, depth: int) -> bool:
    """A `..` after a name is refused, since that name may itself be a link."""
    parts = Path(target).parts
    descent = list(dropwhile(lambda part: part == "..", parts))
    return not os.path.isabs(target) and ".." not in descent and len(parts) - len(descent) <= depth


def _remove(root: Path) -> None:
    try:
        shutil.rmtree(root)
    except OSError:
        _make_plain(root)
        shutil.rmtree(root, ignore_errors=True)
