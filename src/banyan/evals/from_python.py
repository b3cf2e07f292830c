"""`banyan.evals.evaluate`: an evaluation that a program runs, and its attempts as that program reads them."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from banyan import exports
from banyan.agent.summary import spoken
from banyan.core.errors import UsageError
from banyan.core.events import CellEnded, Event, MessageQueued, Replied
from banyan.core.usage import Usage
from banyan.evals import evaluation, folder, starting_lessons
from banyan.evals.benchmark import Benchmark, Task
from banyan.evals.choices import chosen_config, stored_values
from banyan.evals.config import Table
from banyan.evals.results import Attempt, Ending, Slot, is_failure, unfinished
from banyan.evals.starting_lessons import GivenLesson
from banyan.evals.task_file import GivenTasks
from banyan.store.home import Home, private_folder

_log = logging.getLogger("banyan")
_ROUTINE = ("Watch with", "Unless its task sets a limit")

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class AttemptResult:
    """One task, in one arm, at one repeat."""

    task: str
    arm: str
    repeat: int
    ending: Ending
    score: float | None
    """None after a failure, or if the benchmark's rule leaves the task out."""
    note: str
    """What the scorer said."""
    reason: str | None
    """Why it ended so, followed by the note."""
    response: str
    metrics: Mapping[str, float]
    tags: Mapping[str, str]
    usage: Usage
    seconds: float
    integrity_events: int
    trajectory: Sequence[Event] = field(repr=False)
    """The events of its whole tree, oldest first."""

    @property
    def transcript(self) -> str:
        """The root agent's conversation as plain text, without the briefing and the lessons that it was shown."""
        own = (each for each in self.trajectory if each.session == self.trajectory[0].session)
        return "\n\n".join(filter(None, map(_said, own)))


@dataclass(frozen=True, kw_only=True)
class Results:
    """It can be indexed and iterated like its `attempts`."""

    attempts: Sequence[AttemptResult]
    """One for each arm, repeat and task, in that order. Those that never ran are harness failures."""
    usage: Usage
    """All that was spent, with failed tries and the judge."""
    out_of_budget: bool

    @property
    def score(self) -> float | None:
        """The mean of the attempts that have a score."""
        scores = [each.score for each in self.attempts if each.score is not None]
        return fmean(scores) if scores else None

    def __iter__(self) -> Iterator[AttemptResult]:
        return iter(self.attempts)

    def __len__(self) -> int:
        return len(self.attempts)

    def __getitem__(self, index: int) -> AttemptResult:
        return self.attempts[index]


async def evaluate(
    tasks: PathLike | Benchmark | Iterable[Task | Mapping[str, Any]],
    *,
    lessons: PathLike | Iterable[GivenLesson] | None = None,
    only: Iterable[str] | None = None,
    out: PathLike | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Results:
    """Run the tasks as `banyan eval run` does. Raises UsageError, before anything is spent, for bad input.

    `tasks` is what that command takes, a `Benchmark`, or a list of `Task`s or of rows of a file of tasks.
    `lessons` is a folder, or a list of `Lesson`s, of dicts of their fields, or of the texts of prompt notes.
    `only` chooses tasks by id. With `out` the results are kept in that folder, and a second call resumes them.
    `settings` are the command's other options. `max_tokens` and `max_cost` are for the whole evaluation.
    """
    chosen = _as_chosen(settings, only)
    if isinstance(lessons, str | os.PathLike):
        chosen["lessons"], lessons = _absolute(lessons), None
    given = starting_lessons.from_program(lessons or ())
    benchmark, is_results = None, False
    if isinstance(tasks, str | os.PathLike):
        is_results = folder.holds_results(Path(tasks))
        stored, out = stored_values(os.fspath(tasks), is_results), out or (tasks if is_results else None)
    else:
        options = chosen.get("options", {})
        if isinstance(tasks, Benchmark) and (options or chosen.get("data")):
            raise UsageError(
                "`options` and `data` are for a benchmark given by name. This one is made already."
            )
        benchmark = tasks if isinstance(tasks, Benchmark) else GivenTasks(list(tasks), **options)
        stored = {"benchmark": type(benchmark).__name__}
    home = Home.locate()
    config = chosen_config(stored, chosen, None if is_results else home, _log.warning, str)
    with ExitStack() as stack:
        if out is None:
            out = stack.enter_context(tempfile.TemporaryDirectory(dir=private_folder()))
        path = Path(_absolute(out))
        end = await evaluation.evaluate(
            config, path, _Logger(), ray=ray, hide=[home.path], benchmark=benchmark, lessons=given
        )
        return Results(attempts=list(_attempts(path)), usage=end.spent, out_of_budget=end.out_of_budget)


def _said(event: Event) -> str:
    match event:
        case MessageQueued() if event.source not in ("briefing", "lessons"):
            return f"Received: {event.text}"
        case Replied():
            return spoken(event.message)
        case CellEnded():
            return f"Output: {event.output.rstrip()}"
    return ""


def _as_chosen(settings: Mapping[str, Any], only: Iterable[str] | None) -> Table:
    chosen = {name: value for name, value in settings.items() if value is not None}
    if only is not None:
        chosen["tasks"] = [only] if isinstance(only, str) else list(map(str, only))
        if not chosen["tasks"]:
            raise UsageError("`only` names no task.")
    if not isinstance(arms := chosen.get("arms", {}), Mapping):
        chosen["arms"] = {name: {} for name in ([arms] if isinstance(arms, str) else arms)}
    if "data" in chosen:
        chosen["data"] = _absolute(chosen["data"])
    return chosen


def _absolute(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _attempts(path: Path) -> Iterator[AttemptResult]:
    manifest, tries = folder.read(path)
    standing = {each.slot: each for each in tries}
    repeats = range(manifest.repeats)
    for slot in (Slot(arm, task, n) for arm in manifest.arms for n in repeats for task in manifest.tasks):
        attempt = standing.get(slot) or unfinished(
            "", slot, 0, Usage(), "The evaluation ended before it ran."
        )
        same = ("ending", "score", "note", "reason", "response", "metrics", "tags", "usage", "seconds")
        yield AttemptResult(
            **{name: getattr(attempt, name) for name in (*Slot._fields, *same)},
            integrity_events=attempt.integrity_events,
            trajectory=exports.read(path / attempt.trajectory) if attempt.trajectory else (),
        )


class _Logger:
    """Progress, through `logging`."""

    def say(self, text: str) -> None:
        _log.log(logging.INFO if text.startswith(_ROUTINE) else logging.WARNING, "%s", text)

    def begin(self, finished: int, total: int) -> None:
        _log.info("Attempts to make: %d of %d.", total - finished, total)

    def ended(self, attempt: Attempt, spent: Usage) -> None:
        level = logging.WARNING if is_failure(attempt.ending) else logging.INFO
        _log.log(level, "%s %s: %s. %s", attempt.arm, attempt.task, attempt.ending, attempt.reason or "")
