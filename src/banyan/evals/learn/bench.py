"""Making a study's attempts on the evaluation runner, under one budget, and keeping its folder."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from banyan import exports
from banyan.core.errors import BanyanError
from banyan.core.events import Event
from banyan.core.text import one_line
from banyan.core.usage import Usage
from banyan.evals.config import Config
from banyan.evals.evaluation import ProgressObserver
from banyan.evals.learn import proposing
from banyan.evals.learn.edits import edited
from banyan.evals.learn.judging import Attempts
from banyan.evals.learn.method import Entry, OutOfBudget, Proposal
from banyan.evals.learn.record import LessonSet, Round, Study, write_study
from banyan.evals.learn.report import round_line
from banyan.evals.learn.specs import IDLE, TEACHER, Specs
from banyan.evals.learn.uses import earlier_uses, record_use
from banyan.evals.results import Attempt, Slot, usage_of
from banyan.evals.running.handover import AttemptOutcome, AttemptSpec, Place
from banyan.evals.running.recording import Recorder
from banyan.evals.running.runner import Runner
from banyan.learning.folders import write_folder
from banyan.models.budget import Amount

_TEST_MARGIN = 1.5
_SEARCH_SHARE = 0.75
"""Of what the test leaves. The rest is for best-of-N."""


@dataclass
class RunnerBench:
    study: Study
    config: Config
    folder: Path
    home: Path
    specs: Specs
    recorder: Recorder
    place: Place
    observer: ProgressObserver
    concurrency: int
    _failed: dict[Slot, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._ledger = self.recorder.ledger(self.config.max_tokens, self.config.max_cost)
        self.budget = self._ledger.account.limit

    @property
    def spent(self) -> Usage:
        return self._ledger.spent

    @property
    def _usual_attempt(self) -> Usage:
        """The mean for one attempt, with the dearest of the sets that have been tried."""
        arms: dict[str, list[Attempt]] = defaultdict(list)
        for slot, attempt in self.recorder.finished.items():
            if slot.arm not in (TEACHER, IDLE):
                arms[slot.arm].append(attempt)
        means = (_times(usage_of(attempts), 1 / len(attempts)) for attempts in arms.values())
        return max(means, key=lambda each: (each.cost_usd or 0, each.tokens), default=Usage())

    def cost_of(self, attempts: float) -> Usage:
        return _times(self._usual_attempt, attempts)

    def budget_for(self, searching: int) -> Usage:
        """What it takes to make this many attempts before the test."""
        return self.cost_of(searching / _SEARCH_SHARE + self._kept_back)

    @property
    def _kept_back(self) -> float:
        return 2 * len(self.study.split.test) * _TEST_MARGIN

    async def attempt(self, entries: Sequence[Entry]) -> list[Attempt | None]:
        attempts = await self.run([self.specs.attempt(entry) for entry in entries])
        return [each if each and each.score is not None else None for each in attempts]

    async def run(self, specs: Sequence[AttemptSpec], *, may_fail: bool = False) -> list[Attempt | None]:
        recorder = self.recorder
        untried = [spec for spec in specs if spec.slot not in self._failed]
        if todo := [rest for spec in untried if (rest := recorder.rest_of([spec]))]:
            self._set_limit()
            self.observer.begin(len(specs) - len(todo), len(specs))
            runner = Runner(self._ledger, self._keep, self.config.retries, recorder)
            await runner.run(self.place, todo, self.concurrency)
            if self._ledger.ran_out:
                raise OutOfBudget("The budget ran out.")
            failures = [self._failed[spec.slot] for spec in specs if spec.slot in self._failed]
            if not may_fail and (runner.gave_up or len(failures) * 2 > len(specs)):
                raise BanyanError(f"Too many attempts failed. {one_line(failures[-1], 300)}")
        return [recorder.finished.get(spec.slot) for spec in specs]

    def _keep(self, outcome: AttemptOutcome) -> None:
        attempt = self.recorder.add(outcome)
        if outcome.has_failed and not outcome.is_cut_short:
            self._failed[attempt.slot] = attempt.reason or ""
        else:
            self._failed.pop(attempt.slot, None)
        if attempt.arm != IDLE:
            self.observer.ended(attempt, self.spent)

    def _set_limit(self) -> None:
        limit = self.budget
        if self.study.earlier_tests is None:
            test = Amount.of(self.cost_of(self._kept_back))
            limit = limit._replace(
                tokens=(limit.tokens - test.tokens) * _SEARCH_SHARE,
                cost=(limit.cost - test.cost) * _SEARCH_SHARE,
            )
        self._ledger.account.limit, self._ledger.ran_out = limit, False

    async def propose(self, number: int, training: Attempts, failed: Sequence[str]) -> Proposal:
        study, specs = self.study, self.specs
        if specs.has_small_teacher:
            tasks = proposing.questions(
                number, specs.tasks, [training[each] for each in failed], self._events
            )
        else:
            tasks = [proposing.agents_task(study, specs.tasks, training, self._events)]
        ran = await self.run(
            [specs.proposer(task, number, part, study.best) for part, task in enumerate(tasks)]
        )
        ended = [each for each in ran if each]
        if specs.has_small_teacher:
            return Proposal(proposing.with_rules(study.best, (each.response for each in ended)))
        return Proposal(self.recorder.lessons_of(ended[0]), has_cheated=ended[0].integrity_events > 0)

    def _events(self, attempt: Attempt) -> list[Event]:
        return exports.read(self.folder / attempt.trajectory) if attempt.trajectory else []

    def open_test(self) -> int:
        tasks = [self.specs.tasks[name] for name in self.study.split.test]
        record_use(self.home, self.study, tasks, self.folder)
        return earlier_uses(self.home, self.study, tasks)

    def announce(self, text: str) -> None:
        self.observer.say(text)

    def note(self, text: str) -> None:
        if text not in self.study.notes:
            self.study.notes.append(text)
            self.observer.say(text)

    def save(self, latest: Round | None = None, candidate: LessonSet = ()) -> None:
        self.study.spent = self.spent
        if latest and latest.number and latest.edits:
            is_safe = latest.verdict not in ("screened out", "quarantined")
            name = f"round-{latest.number}" if is_safe else f"round-{latest.number}-refused"
            shutil.rmtree(folder := self.folder / "candidates" / name, ignore_errors=True)
            write_folder(candidate if is_safe else edited(candidate, latest.edits), folder)
        write_study(self.study, self.folder)
        if latest:
            self.observer.say(round_line(latest))


def _times(usage: Usage, factor: float) -> Usage:
    tokens = (usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    read, cached, written = (math.ceil(each * factor) for each in tokens)
    return Usage(read, cached, written, usage.cost_usd and usage.cost_usd * factor)
