"""A task in the shape of EmulatorBench: write a CHIP-8 emulator, graded by diagnostic programs."""

import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import fmean

from banyan.core.errors import UsageError
from banyan.core.units import parse_duration
from banyan.evals.benchmark import Benchmark, Episode, Grader, Score, Task
from banyan.evals.benchmarks.chip8 import driver
from banyan.evals.benchmarks.chip8.diagnostics import HIDDEN, INSTRUCTIONS, SAMPLES
from banyan.evals.benchmarks.verifying import VerifiedEpisode, make_plain, tail

_FOLDER = Path(__file__).parent
_BUILD_TIMEOUT_S = 300
_MAX_SCREEN_BYTES = 8192


class Chip8(Benchmark):
    summary = "Write a CHIP-8 emulator, graded by diagnostic programs (the shape of EmulatorBench)"
    tested = "a reference emulator and broken ones; EmulatorBench itself is unpublished"

    def __init__(self, data: Path | None = None, progress_every: float | str = "1m") -> None:
        if data:
            raise UsageError("chip8 takes no data: its programs come with Banyan.")
        super().__init__()
        self._every_s = parse_duration(progress_every)

    def tasks(self) -> Iterable[Task]:
        return [Task(id="chip8", prompt=(_FOLDER / "task.md").read_text(encoding="utf-8"))]

    def secrets(self) -> Iterable[Path]:
        return [_FOLDER]

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        if not any(workspace.iterdir()):
            (workspace / "samples").mkdir()
            for sample in SAMPLES:
                (workspace / "samples" / f"{sample.name}.ch8").write_bytes(sample.rom)
                (workspace / "samples" / f"{sample.name}.txt").write_text("\n".join(sample.screen) + "\n")
        yield _Emulator(self, task, workspace, grader, self._every_s)


class _Emulator(VerifiedEpisode):
    """The expected screens never enter the sandbox, so only the right screen earns a point."""

    async def verify(self) -> Score:
        async with self.copy() as work:
            if (work / "build.sh").is_file():
                built = await self.grader.run("sh build.sh", cwd=work, timeout_s=_BUILD_TIMEOUT_S)
                if built.returncode != 0:
                    return _score([False] * len(HIDDEN), f"build.sh failed. {tail(built.output)}")
                await make_plain(work)
            if not (work / "run.sh").is_file():
                return _score([False] * len(HIDDEN), "There is no run.sh.")
            screens = await self._screens(work)
        passed = [screen == each.screen for screen, each in zip(screens, HIDDEN, strict=True)]
        failed = [each.name for each, ok in zip(HIDDEN, passed, strict=True) if not ok]
        return _score(passed, f"Failed: {'; '.join(failed)}." if failed else "")

    async def _screens(self, work: Path) -> list[list[str]]:
        folder = Path(tempfile.mkdtemp(dir=work))
        for number, each in enumerate(HIDDEN):
            (folder / f"{number}.ch8").write_bytes(each.rom)
        script = shutil.copy(driver.__file__, folder)
        command = ["python", "-I", script, folder, INSTRUCTIONS, *(each.keys for each in HIDDEN)]
        timeout_s = (driver.RUN_TIMEOUT_S + 1) * len(HIDDEN)
        await self.grader.run(shlex.join(map(str, command)), cwd=work, timeout_s=timeout_s)
        await make_plain(work)
        return [_read_screen(folder / f"{number}.txt") for number in range(len(HIDDEN))]


def _read_screen(file: Path) -> list[str]:
    try:
        with file.open("rb") as stream:
            return stream.read(_MAX_SCREEN_BYTES).decode(errors="replace").split()
    except OSError:
        return []


def _score(passed: list[bool], note: str) -> Score:
    groups: dict[str, list[bool]] = {}
    for each, ok in zip(HIDDEN, passed, strict=True):
        groups.setdefault(each.group, []).append(ok)
    return Score(fmean(passed), {group: fmean(results) for group, results in groups.items()}, note)
