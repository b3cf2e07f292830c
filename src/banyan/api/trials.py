"""Running a lesson's trial: each task twice, in throwaway copies, with the lesson and without it."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from banyan.api.embedded import Runtime
from banyan.core import commands
from banyan.core.errors import UsageError
from banyan.core.lessons import Lesson, TrialTask
from banyan.core.text import as_text, one_line
from banyan.core.views import Result
from banyan.learning.evidence import Attempt, Pair
from banyan.store.home import private_folder

_NOT_COPIED = (".git", ".venv", "node_modules", "__pycache__")
_STEPS_PER_ATTEMPT = 50
_NUMBER = r"-?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?"


@dataclass
class Trial:
    lesson: Lesson
    others: Sequence[Lesson]
    """What the project's runs see today. Both arms get these."""
    project: Path
    settings: Mapping[str, Any]
    max_tokens: int | None
    max_cost: float | None
    private: Sequence[Path] = ()
    """The answers and Banyan's own state, which are neither copied nor readable."""
    hidden: Sequence[Path] = ()
    """What the user hides from agents. It is copied for the checks, and hidden there too."""
    pairs: list[Pair] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """Why each pair that does not count was left out."""
    tokens: int = 0
    cost_usd: float = 0

    async def run(self, tasks: Sequence[TrialTask], report: Callable[[str], None]) -> None:
        """Stops early if the budget runs out. An attempt may use at most half of what is left."""
        treated = [each for each in self.others if each.id != self.lesson.id] + [self.lesson] * (
            not self.lesson.deleted
        )
        baseline = [
            each for each in self.others if (each.id, each.version) != (self.lesson.id, self.lesson.version)
        ]
        async with AsyncExitStack() as stack:
            arms = [await stack.enter_async_context(Runtime(kernel_memory=0)) for _ in range(2)]
            for arm, lessons in zip(arms, (baseline, treated), strict=True):
                await arm._execute(commands.Seed(tuple(lessons)), type(None))
            for number, task in enumerate(tasks, 1):
                limits = {
                    "max_tokens": None
                    if self.max_tokens is None
                    else max(0, self.max_tokens - self.tokens) // 2,
                    "max_cost": None if self.max_cost is None else max(0, self.max_cost - self.cost_usd) / 2,
                }
                results = [await self._attempt(arm, task, limits) for arm in arms]
                self.tokens += sum(each.usage.input_tokens + each.usage.output_tokens for each in results)
                self.cost_usd += sum(each.usage.cost_usd or 0 for each in results)
                if any(map(_ran_out, results)):
                    self.dropped += ["the budget ran out"] * (len(tasks) - number + 1)
                    return
                if broken := next(
                    (
                        each
                        for each in results
                        if each.status in ("paused", "interrupted") or _provider_failed(each)
                    ),
                    None,
                ):
                    self.dropped.append(one_line(broken.reason or "", 200))
                    report(f"{number}/{len(tasks)} left out: {self.dropped[-1]}")
                    continue
                self.pairs.append(pair := Pair(*(_scored(task, each) for each in results)))
                without, with_it = ("passed" if each.passed else "failed" for each in pair)
                report(
                    f"{number}/{len(tasks)} without: {without}, with: {with_it}. {one_line(task.prompt, 60)}"
                )

    async def _attempt(self, arm: Runtime, task: TrialTask, limits: Mapping[str, Any]) -> Result:
        def left_out(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if name in _NOT_COPIED or Path(folder, name) in self.private]

        with tempfile.TemporaryDirectory(dir=private_folder(), ignore_cleanup_errors=True) as folder:
            source, copy = Path(task.workspace or self.project), Path(folder, "project")
            try:
                await asyncio.to_thread(shutil.copytree, source, copy, symlinks=True, ignore=left_out)
            except OSError as error:
                raise UsageError(
                    f"{source} cannot be copied for the trial: {one_line(str(error), 300)}"
                ) from None
            usual: dict[str, Any] = {"max_steps": _STEPS_PER_ATTEMPT, "outage_wait": 0}
            fixed: dict[str, Any] = {
                "learn": "session",
                "refine_every": 0,
                "checkpoint_limit": 0,
                "gate_attempts": 1,
            }
            can_hide = self.settings.get("sandbox") != "off"
            copied = [copy / each.relative_to(source) for each in self.hidden if each.is_relative_to(source)]
            hide = [each for each in (*self.private, *self.hidden, *copied) if can_hide and each.exists()]
            session = await arm.start(
                task.prompt,
                context=[Path(each) for each in task.context] or None,
                gate=task.check,
                protect=task.protect or None,
                hide=hide or None,
                cwd=copy,
                **usual | dict(self.settings) | fixed | dict(limits),
            )
            result = await session.wait()
            await arm._execute(commands.Delete(session.id), type(None))
            return result


def _ran_out(result: Result) -> bool:
    return result.status == "limit" and "would not fit" in (result.reason or "")


def _provider_failed(result: Result) -> bool:
    """A model that gets stuck has failed its task. A provider that is down says nothing about the lesson."""
    return result.status == "failed" and not (result.reason or "").startswith("The model keeps")


def _matches(reply: str, answer: str) -> bool:
    """The whole reply, in any case; or if the answer is a number, the last number in the reply."""
    if not re.fullmatch(_NUMBER, answer):
        return reply.casefold() == answer.casefold()
    numbers = [Decimal(each.replace(",", "")) for each in (answer, *re.findall(_NUMBER, reply)[-1:])]
    return len(numbers) == 2 and numbers[0] == numbers[1]


def _scored(task: TrialTask, result: Result) -> Attempt:
    """Cheating is no success."""
    is_right = task.answer is None or _matches(as_text(result.answer).strip(), task.answer)
    passed = result.status == "done" and is_right and not result.integrity_events
    return Attempt(passed, result.usage.input_tokens + result.usage.output_tokens, result.usage.cost_usd)
