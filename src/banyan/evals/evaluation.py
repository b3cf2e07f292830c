"""One evaluation, from its config to its folder of results."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from banyan.core.lessons import Lesson
from banyan.core.usage import Usage
from banyan.core.version import VERSION
from banyan.evals import growing, starting_lessons
from banyan.evals.benchmark import Benchmark
from banyan.evals.config import MAY_CHANGE, Config, make_config
from banyan.evals.folder import holds_results, read_manifest, refuse_study
from banyan.evals.planning import EvaluationPlan
from banyan.evals.results import Attempt, Manifest
from banyan.evals.running.handover import AttemptOutcome, AttemptSpec
from banyan.evals.running.places import open_place
from banyan.evals.running.recording import Recorder
from banyan.evals.running.runner import Runner
from banyan.evals.suite import Suite

DEFAULT_FOLDER = "banyan-evals"


class ProgressObserver(Protocol):
    def say(self, text: str) -> None: ...

    def begin(self, finished: int, total: int) -> None: ...

    def ended(self, attempt: Attempt, spent: Usage) -> None: ...


class EvaluationEnd(NamedTuple):
    unfinished: int
    """Attempts that failed or never ran. Running the evaluation again takes them up."""
    out_of_budget: bool
    gave_up: bool
    spent: Usage


class Prepared(NamedTuple):
    suite: Suite
    plan: EvaluationPlan
    manifest: Manifest


def default_folder(config: Config) -> Path:
    """The same for the same config, so that repeating a command resumes it."""
    fixed = {key: value for key, value in msgspec.to_builtins(config).items() if key not in MAY_CHANGE}
    if not config.lessons:  # So that a folder of release 0.2.0, which had no such key, keeps its name.
        del fixed["lessons"]
    digest = hashlib.sha256(msgspec.json.encode(fixed, order="sorted")).hexdigest()[:8]
    name = re.sub(r"\W+", "_", Path(config.benchmark).stem)
    return Path(DEFAULT_FOLDER, f"{name}-{digest}").resolve()


async def prepare(
    config: Config,
    folder: Path,
    say: Callable[[str], None],
    *,
    ray: str | None = None,
    hide: Sequence[Path] = (),
    benchmark: Benchmark | None = None,
    lessons: Sequence[Lesson] = (),
) -> Prepared:
    """Load and check all that an evaluation needs. Raises UsageError, and spends nothing.

    A program may give the `benchmark` and the `lessons` themselves, in place of those that the config names.
    """
    prepared = _planned(config, folder, hide, benchmark, starting_lessons.of_arms(config, lessons, say))
    await prepared.plan.check(prepared.suite.benchmark, say, runs_here=not ray)
    return prepared


def _planned(
    config: Config,
    folder: Path,
    hide: Sequence[Path],
    benchmark: Benchmark | None,
    lessons: Mapping[str, tuple[Lesson, ...]],
) -> Prepared:
    old = read_manifest(folder) if holds_results(folder) else None
    # An arm that starts without another's lessons could otherwise read them.
    configs = [config, make_config(old.config)] if old else [config]
    of_lessons = [each.lessons_of(arm) for each in configs for arm in each.arms]
    paths = (folder, DEFAULT_FOLDER, config.file, *hide, *of_lessons)
    outputs = [Path(path).resolve() for path in paths if path]
    suite, tells_scores = Suite.load(config, benchmark, outputs), old.tells_scores if old else True
    secrets = (*suite.secrets, *outputs)
    plan = EvaluationPlan(
        config, suite.tasks, secrets, lessons, left_out=suite.left_out, tells_scores=tells_scores
    )
    manifest = Manifest(
        version=VERSION,
        benchmark=os.path.basename(config.benchmark),
        **suite.hashes()._asdict(),
        config=msgspec.to_builtins(config),
        arms=tuple(config.arms),
        tasks=tuple(task.id for task in suite.tasks),
        repeats=config.repeats,
        created_at=time.time(),
        top_score=suite.benchmark.top_score,
        lessons={arm: starting_lessons.digest(each) for arm, each in lessons.items() if each},
        tells_scores=tells_scores,
    )
    return Prepared(suite, plan, manifest)


async def evaluate(
    config: Config,
    folder: Path,
    observer: ProgressObserver,
    *,
    ray: str | None = None,
    hide: Sequence[Path] = (),
    benchmark: Benchmark | None = None,
    lessons: Sequence[Lesson] = (),
) -> EvaluationEnd:
    """Run what `folder` does not yet hold. Raises UsageError, before anything is spent, for bad input."""
    refuse_study(folder)
    say = observer.say
    prepared = await prepare(config, folder, say, ray=ray, hide=hide, benchmark=benchmark, lessons=lessons)
    with Recorder(folder, prepared.manifest, say, partial(growing.grown, folder, prepared.suite)) as recorder:
        todo = [recorder.rest_of(chain) for chain in prepared.plan.chains]
        return await _run(config, folder, observer, ray, prepared, recorder, todo)


async def rescore(
    config: Config,
    folder: Path,
    observer: ProgressObserver,
    *,
    ray: str | None = None,
    hide: Sequence[Path] = (),
) -> EvaluationEnd:
    """Score the folder's attempts again, with the scorer as it now is. No agent runs."""
    refuse_study(folder)
    prepared = _planned(config, folder, hide, None, {})
    join = partial(growing.rescored, folder, prepared.suite, observer.say)
    with Recorder(folder, prepared.manifest, observer.say, join) as recorder:
        todo = [[spec for spec in recorder.rest_of(chain) if spec.reply] for chain in prepared.plan.chains]
        return await _run(config, folder, observer, ray, prepared, recorder, todo)


async def _run(
    config: Config,
    folder: Path,
    observer: ProgressObserver,
    ray: str | None,
    prepared: Prepared,
    recorder: Recorder,
    chains: Sequence[Sequence[AttemptSpec]],
) -> EvaluationEnd:
    suite, plan, _ = prepared
    ledger = recorder.ledger(config.max_tokens, config.max_cost)

    def keep(outcome: AttemptOutcome) -> None:
        observer.ended(recorder.add(outcome), ledger.spent)

    def finished() -> int:
        return sum(spec.slot in recorder.finished for spec in plan.specs)

    runner = Runner(ledger, keep, config.retries, recorder)
    total = finished() + sum(map(len, chains))
    if todo := list(filter(None, chains)):
        async with open_place(suite.benchmark, folder / "home", ray, observer.say) as place:
            observer.begin(finished(), total)
            await runner.run(place, todo, plan.concurrency(place))
    return EvaluationEnd(total - finished(), ledger.ran_out, runner.gave_up, ledger.spent)
