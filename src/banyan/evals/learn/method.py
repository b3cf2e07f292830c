"""The method: a baseline, rounds of candidates, and one test. It decides; a `Bench` makes the attempts."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from banyan.core.errors import BanyanError
from banyan.core.usage import Usage
from banyan.evals.learn.edits import Screen, edits_between, undone
from banyan.evals.learn.judging import Attempts, Pairs, final_test, mean_score, score_of, size_of
from banyan.evals.learn.record import Baseline, BestOf, LessonSet, Round, Study
from banyan.evals.results import Attempt, usage_of
from banyan.learning.evidence import needed_p
from banyan.measurement.statistics import bounds_of, estimate

_PATIENCE = 3
_HEAT = 4
_PASSED_IN_A_RACE = 2
_MOST_FAILED_IN_A_RACE = 16
_CLEAR_LOSS = 2
_MOST_SAMPLES = 10


class OutOfBudget(BanyanError):
    """What may be spent on this part of the study has been."""


class Entry(NamedTuple):
    """An attempt to make. The same entry is never paid for twice."""

    lessons: LessonSet
    task: str
    repeat: int = 0
    is_sampled: bool = False
    """A model that always answers alike is made to vary."""


class Proposal(NamedTuple):
    lessons: LessonSet
    has_cheated: bool = False


class Bench(Protocol):
    @property
    def spent(self) -> Usage: ...

    @property
    def concurrency(self) -> int: ...

    async def attempt(self, entries: Sequence[Entry]) -> list[Attempt | None]:
        """None stands for an attempt with no score. Raises OutOfBudget, and keeps back what the test needs."""
        ...

    async def propose(self, number: int, training: Attempts, failed: Sequence[str]) -> Proposal: ...

    def open_test(self) -> int:
        """Free the rest of the budget, record this use of the test, and return how many came before."""
        ...

    def announce(self, text: str) -> None: ...

    def note(self, text: str) -> None:
        """Say what the report must repeat."""
        ...

    def save(self, latest: Round | None = None, candidate: LessonSet = ()) -> None: ...


@dataclass
class Method:
    """It goes on from wherever `study` stands, and so is also how a study resumes."""

    study: Study
    bench: Bench
    screen: Screen
    top_score: float | None
    most_rounds: int
    for_cost: bool = False
    """Go on when every task passes, to look for a cheaper way."""

    async def search(self) -> None:
        study = self.study
        if study.earlier_tests is not None:
            return
        study.baseline = study.baseline or await self._baseline()
        self.bench.save()
        try:
            while not (stopped := await self._why_stop()):
                await self._round()
            await self._prune()
        except OutOfBudget:
            stopped = "The search used its share of the budget."
        study.stopped = stopped
        self.bench.save()

    async def test(self) -> None:
        """With nothing learned there is nothing to test, and the test stays sealed."""
        study, bench = self.study, self.bench
        if study.test or not edits_between(study.start, study.best):
            return
        if study.earlier_tests is None:
            study.earlier_tests = bench.open_test()
            bench.save()
        bench.announce("The sealed test, with the starting lessons and the learned ones.")
        tasks, sets = study.split.test, (study.start, study.best)
        # Each set goes first on every other task, since the second finds more in the provider's cache.
        turns = [Entry(sets[(n + turn) % 2], task) for n, task in enumerate(tasks) for turn in (0, 1)]
        await bench.attempt(turns)
        before, after = [await self._run(lessons, tasks) for lessons in sets]
        if unscored := [task for task in tasks if task not in before or task not in after]:
            bench.note(
                f"Test tasks that lack a score: {len(unscored)}. If only the learned set lacks it, that is a 0."
            )
        # Where scores can be negative, a 0 would be a gain.
        missed = {task: replace(each, score=min(0, score_of(each))) for task, each in before.items()}
        after = {task: after.get(task) or missed[task] for task in before}
        if not after:
            raise BanyanError("No task of the test has a score.")
        pairs = Pairs(before, after, study.split.test_groups)
        study.test = final_test(pairs, self.top_score, needed_p(study.earlier_tests))
        bench.save()

    async def sample_instead(self) -> None:
        """What the starting lessons reach if the money goes into further attempts at the test."""
        study, tasks = self.study, self.study.split.test
        if not study.test or study.best_of:
            return
        self.bench.announce("For comparison: the starting lessons, with more attempts at each task.")
        first = await self._run(study.start, tasks)
        allowance = study.rounds[-1].spent + usage_of((await self._run(study.best, tasks)).values())
        best, spent, n = {task: score_of(each) for task, each in first.items()}, usage_of(first.values()), 1
        while size_of(spent) < size_of(allowance) and n < _MOST_SAMPLES:
            unsolved = [task for task in best if self.top_score is None or best[task] < self.top_score]
            if not unsolved:
                break
            try:
                more = await self._run(study.start, unsolved, n, is_sampled=True)
            except OutOfBudget:
                self.bench.note("The budget ran out before best-of-N had spent as much as learning.")
                break
            best |= {task: max(best[task], score_of(each)) for task, each in more.items()}
            spent, n = spent + usage_of(more.values()), n + 1
        groups = ([best[task] for task in group if task in best] for group in study.split.test_groups)
        scores = [fmean(group) for group in groups if group]
        study.best_of = BestOf(n, estimate(scores, bounds_of(scores, self.top_score)), spent, allowance)
        self.bench.save()

    async def _run(
        self, lessons: LessonSet, tasks: Sequence[str], repeat: int = 0, *, is_sampled: bool = False
    ) -> dict[str, Attempt]:
        attempts = await self.bench.attempt([Entry(lessons, task, repeat, is_sampled) for task in tasks])
        return {task: each for task, each in zip(tasks, attempts, strict=True) if each}

    async def _baseline(self) -> Baseline:
        start, split = self.study.start, self.study.split
        self.bench.announce("The baseline, with the validation tasks twice to measure the noise.")
        train, validation = await self._run(start, split.train), await self._run(start, split.validation)
        again = Pairs(validation, await self._run(start, split.validation, repeat=1))
        if not any(map(score_of, (*train.values(), *validation.values()))):
            self.bench.note(
                "Every training and validation task fails at the start. Lessons can then come only from what "
                "the scorer says, so see that the checks can pass and that they say what is wrong."
            )
        noise = fmean([gain**2 for gain in again.gains] or [0.0])
        return Baseline(mean_score(train.values()), mean_score(validation.values()), noise, self.bench.spent)

    def _failed(self, attempts: Attempts) -> list[str]:
        """Where a score has no ceiling, the worse half."""
        scores = {task: score_of(each) for task, each in attempts.items()}
        if self.top_score is None:
            return [task for task in scores if scores[task] <= median(scores.values())]
        return [task for task in scores if scores[task] < self.top_score]

    @property
    def _candidates(self) -> list[Round]:
        return [each for each in self.study.rounds if each.number]

    @property
    def _last_change(self) -> int:
        return max((at for at, each in enumerate(self.study.rounds) if each.verdict == "kept"), default=0)

    async def _why_stop(self) -> str | None:
        latest = self._candidates[-_PATIENCE:]
        if len(self._candidates) >= self.most_rounds:
            return "The search made all its rounds."
        if len(latest) == _PATIENCE and all(each.verdict != "kept" for each in latest):
            return f"{_PATIENCE} rounds in a row brought nothing."
        if not self.for_cost and not self._failed(await self._run(self.study.best, self.study.split.train)):
            advice = "" if latest else " Use harder tasks, or --for-cost to look for a cheaper way."
            return f"Every training task passes, so there is no failure to learn from.{advice}"
        return None

    async def _round(self) -> None:
        study, number = self.study, len(self._candidates) + 1
        training = await self._run(study.best, study.split.train)
        candidate, has_cheated = await self.bench.propose(number, training, self._failed(training))
        edits = edits_between(study.best, candidate)
        dropped = Round(number=number, edits=edits, verdict="dropped", reason="")
        if has_cheated:
            ended = replace(dropped, verdict="quarantined", reason="The proposer had an integrity event.")
        elif not edits:
            ended = replace(dropped, verdict="no edits", reason="The proposer changed no lesson.")
        elif objection := self.screen.objection(study.best, candidate):
            ended = replace(dropped, verdict="screened out", reason=objection)
        elif any(each.edits == edits for each in study.rounds[self._last_change :]):
            ended = replace(dropped, reason="The same edits have already lost.")
        else:
            self.bench.announce(f"Round {number}: racing a candidate.")
            ended = await self._race(candidate, training, dropped)
        self._record(ended, candidate)

    async def _race(self, candidate: LessonSet, training: Attempts, dropped: Round) -> Round:
        assert self.study.baseline is not None
        noise, size = self.study.baseline.noise, max(_HEAT, self.bench.concurrency)
        unit, tasks = (
            self.top_score or max(map(abs, map(score_of, training.values()))),
            self.study.split.validation,
        )
        quarantined = replace(
            dropped, verdict="quarantined", reason="An attempt with it had an integrity event."
        )

        # Training tasks first, until it mends more than it breaks.
        failed = self._failed(training)
        passed = [task for task in training if task not in failed]
        for some in (failed, passed):
            random.Random(dropped.number).shuffle(some)
        order = [*passed[: _PASSED_IN_A_RACE if failed else _HEAT], *failed[:_MOST_FAILED_IN_A_RACE]]
        for end in range(size, len(order) + size, size):
            pairs = Pairs(training, await self._run(candidate, order[:end]))
            if pairs.has_new_cheating:
                return quarantined
            is_promising = pairs.lead > 0 or (pairs.lead == 0 and pairs.looks_cheaper)
            if is_promising or pairs.lead <= -_CLEAR_LOSS * unit:
                break
        if not is_promising:
            return replace(dropped, reason=f"On training tasks it was {pairs}.")

        held = await self._run(self.study.best, tasks)
        for end in range(size, len(tasks) + size, size):
            pairs = Pairs(held, attempts := await self._run(candidate, tasks[:end]))
            if pairs.has_new_cheating:
                return quarantined
            if end < len(tasks) and pairs.lead <= -max(_CLEAR_LOSS * unit, pairs.noise_floor(noise)):
                return replace(dropped, reason=f"It fell behind on validation: {pairs}.")
        raced = replace(
            dropped, reason=f"On validation it was {pairs}.", validation=mean_score(attempts.values())
        )
        if pairs.is_better(noise):
            return replace(raced, verdict="kept")
        return replace(raced, reason=f"{raced.reason} That is within the noise.") if pairs.lead > 0 else raced

    async def _prune(self) -> None:
        """Take back each learned edit that the validation tasks do as well without."""
        study, tasks = self.study, self.study.split.validation
        for edit in edits_between(study.start, study.best):
            without = undone(study.best, edit, study.start)
            edits = edits_between(study.best, without)
            was_tried = any(each.edits == edits for each in study.rounds if not each.number)
            if was_tried or not edits_between(study.start, without):
                continue
            attempts = await self._run(without, tasks)
            pairs = Pairs(attempts, await self._run(study.best, tasks))
            ended = Round(
                number=None,
                edits=edits,
                verdict="dropped" if pairs.is_better(noise=0) else "kept",
                reason=f"With it, validation was {pairs}.",
                validation=mean_score(attempts.values()),
            )
            self._record(ended, without)

    def _record(self, ended: Round, candidate: LessonSet) -> None:
        self.study.rounds.append(replace(ended, spent=self.bench.spent))
        if ended.verdict == "kept":
            self.study.best = candidate
        self.bench.save(ended, candidate)
