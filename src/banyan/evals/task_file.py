"""A person's own tasks, from a JSON Lines or CSV file."""

import re
import shlex
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from banyan.core.lessons import TrialTask
from banyan.core.text import one_line
from banyan.evals.benchmark import Benchmark, Episode, Grader, Score, Task
from banyan.learning.task_files import read_rows
from banyan.store.home import private_folder

_NUMBER = r"-?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?"


class TaskFile(Benchmark):
    """A task scores 1 if its answer matches and all its checks exit with 0."""

    def __init__(self, data: Path | None = None, check_timeout: float = 600) -> None:
        super().__init__(data)
        self.check_timeout = float(check_timeout)

    def tasks(self) -> Iterable[Task]:
        assert self.data is not None
        for number, row in enumerate(read_rows(self.data), 1):
            yield Task(
                id=row.id or str(number),
                prompt=row.task.prompt,
                context=context_of(row.task),
                gold={"answer": row.task.answer, "check": row.task.check},
                workspace=Path(row.task.workspace) if row.task.workspace else None,
                private=Path(row.private) if row.private else None,
                tags=row.tags,
                settings={"protect": row.task.protect} if row.task.protect else {},
            )

    async def score(self, gold: Mapping[str, Any], response: str, grader: Grader) -> Score:
        answer = gold.get("answer")
        return Score(float(answer is None or _matches(response.strip(), str(answer))))

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        yield _Checked(self, task, workspace, grader)


class _Checked(Episode):
    benchmark: TaskFile

    async def score(self, response: str) -> Score:
        score = await super().score(response)
        if not (score.value and self.task.gold.get("check")):
            return score
        with tempfile.TemporaryDirectory(dir=private_folder()) as folder:
            paths = {"RESPONSE_FILE": Path(folder, "response")}
            paths["RESPONSE_FILE"].write_text(response, encoding="utf-8")
            paths |= {"PRIVATE": self.task.private} if self.task.private else {}
            exports = " ".join(f"{name}={shlex.quote(str(path))}" for name, path in paths.items())
            for check in self.task.gold["check"]:
                ran = await self.grader.run(
                    f"export {exports}\n{check}",
                    cwd=self.workspace,
                    timeout_s=self.benchmark.check_timeout,
                    read=list(paths.values()),
                )
                if ran.returncode != 0:
                    ending = "timed out" if ran.returncode is None else f"exited with {ran.returncode}"
                    return Score(0.0, note=f"The check {ending}. {one_line(ran.output[-300:], 300)}".strip())
        return score


def context_of(task: TrialTask) -> list[Path] | None:
    return [Path(each) for each in task.context] or None


def _matches(reply: str, answer: str) -> bool:
    """The whole reply, in any case; or if the answer is a number, the last number in the reply."""
    if not re.fullmatch(_NUMBER, answer):
        return reply.casefold() == answer.casefold()
    numbers = [Decimal(each.replace(",", "")) for each in (answer, *re.findall(_NUMBER, reply)[-1:])]
    return len(numbers) == 2 and numbers[0] == numbers[1]
