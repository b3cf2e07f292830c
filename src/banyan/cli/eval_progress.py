"""An evaluation's progress on standard error: a line for each attempt, and at a terminal a bar below them."""

import sys

from rich import progress
from rich.console import Console

from banyan.cli.base import harmless
from banyan.core.text import one_line
from banyan.core.usage import Usage
from banyan.evals.reports.tables import format_usage
from banyan.evals.results import Attempt, is_failure


class EvaluationProgress:
    def __init__(self) -> None:
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._finished = self._total = 0
        self._task = self._bar.add_task("")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._bar.console.print(harmless(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def begin(self, finished: int, total: int) -> None:
        self.say(f"Attempts to make: {total - finished:,} of {total:,}.")
        self._count_from(finished, total)

    def _count_from(self, finished: int, total: int) -> None:
        self._finished, self._total = finished, total
        self._bar.update(self._task, total=total, completed=finished)
        if sys.stderr.isatty():
            self._bar.start()

    def ended(self, attempt: Attempt, spent: Usage) -> None:
        self._finished += not is_failure(attempt.ending)
        score = "" if attempt.score is None else f" {attempt.score:.4g}"
        reason = f". {one_line(attempt.reason, 300)}" if attempt.reason else ""
        repeat = f" #{attempt.repeat + 1}" if attempt.repeat else ""
        who = f"{self._lead_in(attempt)} {one_line(attempt.task, 40)}{repeat}"
        self.say(f"{who}: {attempt.ending.replace('_', ' ')}{score}{reason}")
        self._bar.update(self._task, completed=self._finished, description=format_usage(spent))

    def _lead_in(self, attempt: Attempt) -> str:
        return f"{self._finished}/{self._total} {attempt.arm}"


class StudyProgress(EvaluationProgress):
    """`banyan learn` makes its attempts in many small batches, and the bar is of the one in hand."""

    def begin(self, finished: int, total: int) -> None:
        self._count_from(finished, total)

    def _lead_in(self, attempt: Attempt) -> str:
        return f"  {attempt.arm}"
