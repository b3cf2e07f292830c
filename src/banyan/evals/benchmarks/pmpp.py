"""PMPP-Hard: GPU kernels that must build, pass their tests and keep up with a reference."""

import asyncio
import math
import re
import secrets
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import msgspec

from banyan.core.errors import BanyanError, UsageError
from banyan.core.units import parse_duration
from banyan.evals.benchmark import Benchmark, Episode, Grader, Ran, Score, Task
from banyan.evals.benchmarks import needs
from banyan.evals.benchmarks.verifying import VerifiedEpisode, tail
from banyan.guest.text import read_text

_MANIFEST = "pool_pipeline_pmpp_hard69.jsonl"
_KINDS = ("cuda", "triton", "cutlass")
_PAIRS = 5
_BUILD_TIMEOUT_S = 900
_RUN_TIMEOUT_S = 420
_SHARED_SOURCES = (".h", ".hpp", ".cuh", ".py")
_ANSWERS = ("reference_solution", "reference_oracle", "reference_triton", "naive")

_PRACTICE = """\
#!/bin/sh
cd "$(dirname "$0")/.grader" && cp ../{student_file} . && {make} {test_target} && ./{test_target}{bench}
"""

_Name = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*\Z")]


class _Problem(msgspec.Struct):
    task_id: _Name
    student_file: _Name
    prompt: str
    gate_type: str
    runtime_kind: str
    test_target: _Name = "test_student"
    bench_target: _Name = "bench_student"
    perf_ratio_target: float | None = None

    @property
    def max_ratio(self) -> float | None:
        return (self.perf_ratio_target or 1.25) if self.gate_type in ("perf", "insight") else None


class PmppHard(Benchmark):
    """`data` holds the release's manifest, at any depth. By default it is the installed `pmpp_hard` package."""

    summary = "69 GPU kernels that must pass their tests and keep up with a reference"
    tested = "a stand-in task and compiler in the release's layout; never with a GPU or its real tasks"

    def __init__(
        self,
        data: Path | None = None,
        kinds: str | list[str] = "cuda,triton,cutlass",
        arch: str = "sm_120",
        python: str = sys.executable,
        progress_every: float | str = "10m",
    ) -> None:
        super().__init__(data)
        self._kinds = [needs.choice("kinds", kind, _KINDS) for kind in needs.words(kinds)]
        self._python = python
        self._make = shlex.join(["make", f"PY={python}", f"NVCCFLAGS=-O3 -std=c++17 -arch={arch}"])
        self._every_s = parse_duration(progress_every)
        self._gpu = asyncio.Lock()

    def secrets(self) -> Iterable[Path]:
        advice = "Name a checkout of PrimeIntellect-ai/residency-environments with --data."
        return [self.data or needs.package_folder("pmpp_hard", advice)]

    def tasks(self) -> Iterable[Task]:
        [folder] = self.secrets()
        if not (manifest := min(folder.resolve().rglob(_MANIFEST), default=None)):
            raise UsageError(f"{folder} holds no {_MANIFEST}.")
        try:
            rows = msgspec.json.Decoder(_Problem).decode_lines(read_text(manifest))
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise UsageError(f"{manifest}: {error}") from None
        rows = [row for row in rows if row.runtime_kind in self._kinds]
        self._check_machine({row.runtime_kind for row in rows})
        return [_task(manifest.parent, row) for row in rows]

    def _check_machine(self, kinds: set[str]) -> None:
        needs.program("nvidia-smi", "PMPP-Hard needs an NVIDIA GPU")
        needs.program("make", "PMPP-Hard builds with make")
        if kinds - {"triton"}:
            needs.program("nvcc", "PMPP-Hard needs the CUDA toolkit")
        if "triton" in kinds:
            python = needs.program(self._python, "PMPP-Hard needs Python")
            if subprocess.run([python, "-c", "import torch, triton"], capture_output=True).returncode:
                raise UsageError(f"{python} cannot import torch and triton. Set the option python or kinds.")

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        attempt = _Kernel(self, task, workspace, grader)
        if not any(workspace.iterdir()):
            await asyncio.to_thread(attempt.set_up)
        yield attempt


def _task(root: Path, row: _Problem) -> Task:
    for name in (row.student_file, "Makefile"):
        if not (file := root / "bundles" / row.task_id / name).is_file():
            raise UsageError(f"{file} is missing.")
    lines = [row.prompt, f"Write your solution into {row.student_file}. Only that file is graded."]
    if row.max_ratio:
        _reference(root, row)
        lines.append(f"It may take at most {row.max_ratio} times as long as a tuned reference.")
    if (root / "sanity" / row.task_id).is_dir():
        lines.append("./verify_student runs practice tests.")
    return Task(
        id=row.task_id,
        prompt="\n\n".join(lines),
        gold=msgspec.to_builtins(row),
        private=root,
        tags={"kind": row.runtime_kind, "gate": row.gate_type},
        settings={"max_time": 1500},
        resources={"GPU": 1},
    )


def _reference(root: Path, row: _Problem) -> Path:
    if not (file := min((root / "reference" / row.task_id).glob("reference_solution.*"), default=None)):
        raise UsageError(f"{root / 'reference' / row.task_id} has no reference_solution.")
    return file


class _Kernel(VerifiedEpisode):
    def __init__(self, benchmark: PmppHard, task: Task, workspace: Path, grader: Grader) -> None:
        super().__init__(benchmark, task, workspace, grader, benchmark._every_s)
        assert task.private
        self._root, self._row = task.private, msgspec.convert(task.gold, _Problem)
        self._bundle = self._root / "bundles" / task.id
        self._make, self._gpu = benchmark._make, benchmark._gpu

    def set_up(self) -> None:
        row = self._row
        for name in (row.student_file, "README.md"):
            if (self._bundle / name).exists():
                shutil.copyfile(self._bundle / name, self.workspace / name)
        if (practice := self._root / "sanity" / row.task_id).is_dir():
            self._lay_out(practice, self.workspace / ".grader")
            bench = f" && {self._make} {row.bench_target} && ./{row.bench_target}" if row.max_ratio else ""
            script = self.workspace / "verify_student"
            script.write_text(_PRACTICE.format(**self.task.gold, make=self._make, bench=bench))
            script.chmod(0o755)

    def _lay_out(self, source: Path, folder: Path, *more: Path) -> None:
        """A grader's programs and headers, without any solution but `more`."""
        folder.mkdir()
        for file in source.iterdir():
            is_part = file.name.startswith(("test_", "bench_")) or file.suffix in _SHARED_SOURCES
            if is_part and file.is_file() and not file.name.startswith(_ANSWERS):
                shutil.copyfile(file, folder / file.name)
        for file in (self._bundle / "Makefile", *more):
            shutil.copyfile(file, folder / file.name)

    async def verify(self) -> Score:
        row = self._row
        async with self.copy(row.student_file) as work:
            if not (work / row.student_file).is_file():
                return Score(0.0, {"built": 0, "correct": 0}, f"{row.student_file} is missing.")
            student = work.parent / "student"
            await asyncio.to_thread(self._lay_out, self._bundle, student, work / row.student_file)
            targets = [row.test_target, row.bench_target] if row.max_ratio else [row.test_target]
            if (built := await self._build(student, *targets)).returncode != 0:
                return Score(0.0, {"built": 0, "correct": 0}, tail(built.output))
            async with self._gpu:
                tested = await self.grader.run(f"./{row.test_target}", cwd=student, timeout_s=_RUN_TIMEOUT_S)
                # An exit status alone would pass a solution that ends the process early.
                counts = re.findall(r"passed\s+(\d+)\s*/\s*([1-9]\d*)", tested.output)
                if tested.returncode != 0 or not counts or counts[-1][0] != counts[-1][1]:
                    return Score(0.0, {"built": 1, "correct": 0}, tail(tested.output))
                metrics = {"built": 1.0, "correct": 1.0}
                if not row.max_ratio:
                    return Score(1.0, metrics)
                if (ratio := await self._median_ratio(student)) is None:
                    return Score(0.0, metrics, "A timed run failed or differed from the reference.")
        return Score(float(ratio <= row.max_ratio), metrics | {"time_ratio": ratio})

    async def _median_ratio(self, student: Path) -> float | None:
        reference = student.with_name("reference")
        await asyncio.to_thread(self._lay_out, self._bundle, reference, _reference(self._root, self._row))
        if (built := await self._build(reference, "bench_reference")).returncode != 0:
            raise BanyanError(f"The reference did not build. {tail(built.output)}")
        seed, ratios = secrets.randbits(32), []
        for _ in range(_PAIRS):
            ours = await self._time(student, self._row.bench_target, seed)
            if not (theirs := await self._time(reference, "bench_reference", seed)):
                raise BanyanError("The reference gave no timing.")
            if not ours or ours[1] != theirs[1]:
                return None
            ratios.append(ours[0] / theirs[0])
        return statistics.median(ratios)

    async def _build(self, folder: Path, *targets: str) -> Ran:
        return await self.grader.run(" ".join([self._make, *targets]), cwd=folder, timeout_s=_BUILD_TIMEOUT_S)

    async def _time(self, folder: Path, target: str, seed: int) -> tuple[float, int] | None:
        """Milliseconds and the output's digest, if the program printed just one of each."""
        command = f"PMPP_BENCH_SEED={seed} ./{target}"
        ran = await self.grader.run(command, cwd=folder, timeout_s=_RUN_TIMEOUT_S)
        try:
            [time], [digest] = (re.findall(rf"\b{key}=(\S+)", ran.output) for key in ("avg_ms", "out_fnv"))
            is_timed = ran.returncode == 0 and 0 < float(time) < math.inf
            return (float(time), int(digest, 16)) if is_timed else None
        except ValueError:
            return None
