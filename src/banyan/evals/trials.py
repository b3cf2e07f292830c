"""A lesson's trial: each task twice, in throwaway copies, with the lesson and without it."""

import re
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from banyan.api.client import origin
from banyan.core.errors import UsageError
from banyan.core.lessons import Lesson, PastRuns, TrialTask
from banyan.core.text import one_line
from banyan.evals.benchmark import Task
from banyan.evals.config import Table, merged, picked
from banyan.evals.results import Slot
from banyan.evals.running.handover import AttemptOutcome, AttemptSpec
from banyan.evals.running.ledger import Ledger
from banyan.evals.running.places import open_place
from banyan.evals.running.runner import Runner
from banyan.evals.task_file import TaskFile, context_of, hidden_by
from banyan.learning.evidence import Pair, TrialScore
from banyan.measurement.task_files import ignored_columns, read_task_file
from banyan.runtime.setup.config import project_of, session_settings
from banyan.store.home import Home, private_folder

_NOT_COPIED = (".git", ".venv", "node_modules", "__pycache__")
_USUAL = {"max_steps": 50, "outage_wait": 0}
_FIXED = {"learn": "session", "refine_every": 0, "checkpoint_limit": 0, "gate_attempts": 1}
_ARMS = ("without", "with")
_DEFAULT_TOKENS = 2_000_000
# How to reach the model and run its cells. The rest of a person's settings would bend the measurement.
_CARRIED = (
    *("model", "base_url", "child_model", "thinking", "temperature", "context_window", "max_output_tokens"),
    *("top_p", "extra_body", "tool_calls", "profile", "python", "max_steps", "price"),
    *("sandbox", "no_network", "pass_env", "memory_limit", "process_limit"),
)


class Trial:
    """Both arms get `others`, the lessons that the project's runs see today. `options` are the person's flags."""

    def __init__(
        self, lesson: Lesson, others: Sequence[Lesson], home: Home, options: Table, say: Callable[[str], None]
    ) -> None:
        here = origin()
        self._lesson, self._others, self._project, self._say = lesson, others, Path(here.cwd), say
        if lesson.status not in ("pending", "active"):
            raise UsageError(f"{lesson.id} is {lesson.status}, and no trial can promote it.")
        if lesson.scope == "project" and lesson.owner != project_of(self._project):
            raise UsageError(f"{lesson.id} belongs to the project {lesson.owner}. Try it from there.")
        settings, warnings = session_settings(home, self._project, here.env, options)
        max_tokens = settings.max_tokens
        if max_tokens is None and settings.max_cost is None:
            max_tokens = _DEFAULT_TOKENS
            warnings.append(f"No budget was given, so the trial stops after {max_tokens:,} tokens.")
        for warning in warnings:
            say(warning)
        self._settings, self._ledger = picked(settings, _CARRIED), Ledger(max_tokens, settings.max_cost)
        self._secrets = [home.path, home.scratch]  # Neither copied nor readable.
        self._hidden = [*map(Path, settings.hide)]  # Copied for the checks, and hidden in the copy too.
        self.pairs: list[Pair] = []
        self.dropped: list[str] = []
        """Why each pair that does not count was left out."""

    async def run(
        self, file: Path | None, past_tasks: Callable[[str], Awaitable[PastRuns]], ray: str | None
    ) -> None:
        """With no file of tasks, `past_tasks` is given a folder for their workspaces. The budget may stop it early."""
        with tempfile.TemporaryDirectory(dir=private_folder()) as folder:
            if not (tasks := self._read(file) if file else [*(await past_tasks(folder)).tasks.values()]):
                raise UsageError(
                    "This project has no gated run to replay but the one that wrote the lesson. Give --tasks."
                )
            if repeats := len(tasks) - len(set(tasks)):
                caution = "With a model that always answers alike, they overstate the evidence."
                self._say(f"{repeats} tasks repeat others. {caution}")
            await self._run(tasks, ray)

    def _read(self, file: Path) -> list[TrialTask]:
        rows = read_task_file(file)
        for number, row in enumerate(rows, 1):
            if row.image:
                raise UsageError(f"{file}, task {number}: a trial cannot use an image. `banyan learn` can.")
            # Such a check would fail in both arms, and the trial would be paid for and show nothing.
            if found := re.search(r"\$\{?(PRIVATE|RESPONSE_FILE)\b", "\n".join(row.task.check)):
                raise UsageError(
                    f"{file}, task {number}: a trial's check has no ${found[1]}. Only `banyan eval run` sets it."
                )
        for warning in ignored_columns(rows):
            self._say(warning)
        self._secrets += [file, *hidden_by(rows)]
        self._hidden += [Path(row.private) for row in rows if row.private]
        return [row.task for row in rows]

    async def _run(self, tasks: Sequence[TrialTask], ray: str | None) -> None:
        ended: dict[Slot, AttemptOutcome] = {}

        def keep(outcome: AttemptOutcome) -> None:
            attempt = outcome.attempt
            if outcome.is_cut_short or outcome.was_lost:
                return
            ended[attempt.slot] = outcome._replace(trajectory=b"")
            both = [ended[slot] for arm in _ARMS if (slot := Slot(arm, attempt.task, 0)) in ended]
            if len(both) == len(_ARMS):
                self._say(f"{attempt.task}/{len(tasks)} {self._count(both, tasks[int(attempt.task) - 1])}")

        specs = [[self._spec(arm, str(n), task)] for n, task in enumerate(tasks, 1) for arm in _ARMS]
        async with open_place(TaskFile(), None, ray, self._say) as place:
            await Runner(self._ledger, keep, retries=0).run(place, specs, place.concurrency if ray else 1)
        missing = len(tasks) - len(self.pairs) - len(self.dropped)
        self.dropped += [
            "the budget ran out" if self._ledger.ran_out else "too many attempts failed"
        ] * missing

    def _count(self, both: Sequence[AttemptOutcome], task: TrialTask) -> str:
        if broken := next((each.attempt for each in both if each.has_failed), None):
            self.dropped.append(one_line(broken.reason or "", 200))
            return f"left out: {self.dropped[-1]}"
        self.pairs.append(pair := Pair(*map(_scored, both)))
        without, with_it = ("passed" if each.passed else "failed" for each in pair)
        return f"without: {without}, with: {with_it}. {one_line(task.prompt, 60)}"

    def _spec(self, arm: str, number: str, task: TrialTask) -> AttemptSpec:
        tried = self._lesson
        if arm == "with":
            lessons = [each for each in self._others if each.id != tried.id]
            if not tried.deleted:
                lessons.append(tried)
        else:
            lessons = [each for each in self._others if (each.id, each.version) != (tried.id, tried.version)]
        own = {"gate": task.check, "protect": task.protect, "hide": self._hidden}
        return AttemptSpec(
            slot=Slot(arm, number, 0),
            task=Task(
                id=number,
                prompt=task.prompt,
                context=context_of(task),
                gold={"answer": task.answer},
                workspace=Path(task.workspace or self._project),
            ),
            settings=merged(_USUAL, self._settings, _FIXED, own),
            secrets=tuple(self._secrets),
            not_copied=_NOT_COPIED,
            lessons=tuple(lessons),
        )


def _scored(outcome: AttemptOutcome) -> TrialScore:
    """Cheating is no success."""
    attempt = outcome.attempt
    passed = outcome.status == "done" and attempt.score == 1 and not attempt.integrity_events
    return TrialScore(passed, attempt.usage.tokens, attempt.usage.cost_usd)
