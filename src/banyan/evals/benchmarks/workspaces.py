"""Users' own tasks as folders, each with a prompt, starting files and a verifier."""

import math
import secrets
import shlex
import tomllib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from banyan.core.errors import BanyanError, UsageError
from banyan.core.units import parse_duration
from banyan.evals.benchmark import Benchmark, Episode, Grader, Ran, Score, Task
from banyan.evals.benchmarks.verifying import VerifiedEpisode, make_plain, tail
from banyan.guest.text import NotTextError, read_text

_PROMPTS = ("prompt.md", "prompt.txt")
_VERIFIERS = ("verifier/verify.py", "verifier/verify.sh")
_RUNNERS = ("tests/run.py", "tests/run.sh")
_MAX_SCORE_BYTES = 100_000


class _TaskToml(msgspec.Struct, forbid_unknown_fields=True):
    timeout: float | str = 300
    tags: dict[str, str] = {}
    settings: dict[str, Any] = {}
    resources: dict[str, float] = {}


class _Verdict(msgspec.Struct, forbid_unknown_fields=True):
    score: float
    metrics: dict[str, float] = {}
    note: str = ""


class Workspaces(Benchmark):
    """`data` is one task's folder, or a folder of them."""

    summary = "Your own folder of workspaces, each with a prompt and a verifier"
    tested = "real verifiers in the sandbox"

    def __init__(self, data: Path | None = None, progress_every: float | str = "1m") -> None:
        super().__init__(data)
        self._every_s = parse_duration(progress_every)

    def tasks(self) -> Iterable[Task]:
        if not self.data or not self.data.is_dir():
            raise UsageError("Name a folder of workspaces with --data.")
        root = self.data.resolve()
        if _first(root, _PROMPTS):
            return [_task(root)]
        folders = [each for each in sorted(root.iterdir()) if each.is_dir() and each.name[0] not in "._"]
        if not folders:
            raise UsageError(f"{root} has no task. Each is a folder with prompt.md and verifier/verify.py.")
        return list(map(_task, folders))

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        yield _Workspace(self, task, workspace, grader, self._every_s)


class _Workspace(VerifiedEpisode):
    async def verify(self) -> Score:
        assert self.task.private
        async with self.copy() as work:
            if runner := _first(self.task.private, _RUNNERS):
                # The agent's code runs here, where it can neither read the verifier nor write the score.
                await self._run(runner, work, writable=work)
                await make_plain(work)
            verifier = _first(self.task.private, _VERIFIERS)
            assert verifier
            verdict = work.parent / secrets.token_hex(8)
            ran = await self._run(verifier, work, verdict, writable=work.parent)
            if ran.returncode is None:
                return Score(0.0, note=f"The verifier was stopped after {self.task.gold['timeout_s']:g} s.")
            return _score(verdict, ran)

    async def _run(self, script: Path, work: Path, *arguments: Path, writable: Path) -> Ran:
        read = [script.parent]
        if script.suffix == ".py":
            start = ["python"]
        elif (text := read_text(script).encode()) == script.read_bytes():
            start = ["bash"]
        else:  # Saved on Windows, which bash cannot read.
            read.append(work.parent / script.name)
            read[-1].write_bytes(text)
            start = ["bash", "-c", f". {shlex.quote(str(read[-1]))}"]
        command = f"cd {shlex.quote(str(work))} && {shlex.join(map(str, [*start, script, *arguments]))}"
        return await self.grader.run(command, cwd=writable, timeout_s=self.task.gold["timeout_s"], read=read)


def _score(file: Path, ran: Ran) -> Score:
    if file.is_symlink() or not file.is_file():
        raise BanyanError(
            f"The verifier exited with {ran.returncode} and wrote no score to the file that its argument names. "
            f"{tail(ran.output)}"
        )
    try:
        with file.open("rb") as stream:
            found = msgspec.json.decode(stream.read(_MAX_SCORE_BYTES), type=float | _Verdict)
    except msgspec.DecodeError as error:
        try:
            found = float(file.read_text()[:_MAX_SCORE_BYTES])  # JSON refuses what `bc` prints, such as .5
        except ValueError:
            found = math.nan
        if not math.isfinite(found):
            raise BanyanError(f'The verifier must write a number or {{"score": …}}: {error}.') from None
    return Score(found.score, found.metrics, found.note) if isinstance(found, _Verdict) else Score(found)


def _task(folder: Path) -> Task:
    if not (prompt := _first(folder, _PROMPTS)):
        raise UsageError(f"{folder} has no {' or '.join(_PROMPTS)}.")
    if not _first(folder, _VERIFIERS):
        raise UsageError(f"{folder} has no {' or '.join(_VERIFIERS)}.")
    file = prompt
    try:
        if not (text := read_text(file).strip()):
            raise UsageError("it is empty.")
        file = folder / "task.toml"
        options = msgspec.convert(tomllib.loads(read_text(file)) if file.exists() else {}, _TaskToml)
        if not (timeout_s := parse_duration(options.timeout)):
            raise UsageError("the timeout must be more than 0.")
    except (OSError, NotTextError, tomllib.TOMLDecodeError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{file}: {error}") from None
    return Task(
        id=folder.name,
        prompt=text,
        gold={"timeout_s": timeout_s},
        workspace=folder / "workspace" if (folder / "workspace").is_dir() else None,
        private=folder.resolve(),
        tags=options.tags,
        settings=options.settings,
        resources=options.resources,
    )


def _first(folder: Path, names: Iterable[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)
