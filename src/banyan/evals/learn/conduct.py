"""One study, from its config to its verdict, with all that is said before the money is spent."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.core.text import listing
from banyan.evals.benchmark import Benchmark
from banyan.evals.config import Config, as_settings
from banyan.evals.evaluation import Prepared, ProgressObserver, prepare
from banyan.evals.folder import holds_study, read_lines
from banyan.evals.growing import resumed
from banyan.evals.learn import splitting
from banyan.evals.learn.bench import RunnerBench
from banyan.evals.learn.edits import Screen, gold_of
from banyan.evals.learn.method import Entry, Method, OutOfBudget
from banyan.evals.learn.record import LessonSet, Split, Study, read_study, write_study
from banyan.evals.learn.specs import TEACHER, Specs, learner_of, teacher_of
from banyan.evals.learn.uses import earlier_uses
from banyan.evals.reports.tables import format_usage
from banyan.evals.results import ATTEMPTS, Attempt
from banyan.evals.running.places import open_place
from banyan.evals.running.recording import Recorder
from banyan.learning.evidence import needed_p
from banyan.runtime.setup.config import project_of

_FIRST_ATTEMPTS = 3
_USUAL_ROUNDS = 3
_USUAL_TOKENS = (500, 50_000)


@dataclass(frozen=True, kw_only=True)
class Brief:
    """What a person asked for, beside the config."""

    folder: Path
    home: Path
    cwd: Path
    start: LessonSet
    """The project's lessons. A study that is resumed keeps those that it began with."""
    rounds: int
    for_cost: bool
    ray: str | None


async def learn(
    config: Config, brief: Brief, observer: ProgressObserver, adopt: Callable[[Study], Awaitable[str | None]]
) -> Study:
    """Begin or resume. `adopt` stores a set that is shown, and returns the refinement's id.

    Raises UsageError before anything is spent, and OutOfBudget if there is too little for a verdict.
    """
    _refuse_unfit(config)
    folder = brief.folder
    prepared = await prepare(config, folder, observer.say, ray=brief.ray, hide=[brief.home])
    benchmark, tasks = prepared.suite.benchmark, prepared.suite.tasks
    study = _earlier_study(config, prepared, folder) or _new_study(config, prepared, brief)
    async with AsyncExitStack() as stack:
        recorder = stack.enter_context(
            Recorder(folder, prepared.manifest, observer.say, partial(resumed, folder))
        )
        write_study(study, folder)
        place = await stack.enter_async_context(
            open_place(benchmark, folder / "home", brief.ray, observer.say)
        )
        concurrency = prepared.plan.concurrency(place)
        specs = Specs(config, prepared.plan, study)
        bench = RunnerBench(study, config, folder, brief.home, specs, recorder, place, observer, concurrency)
        stack.callback(bench.save)
        screen = Screen(tasks, prepared.suite.secrets, study.start)
        method = Method(study, bench, screen, benchmark.top_score, brief.rounds, brief.for_cost)
        if not study.baseline:
            await _look_ahead(bench, benchmark, brief.rounds)
        await method.search()
        await method.test()
        if study.verdict == "shown" and not study.is_adopted:
            study.refinement, study.is_adopted = await adopt(study), True
            bench.save()
        await method.sample_instead()
    return study


def _refuse_unfit(config: Config) -> None:
    learners = [name for name in config.arms if name != TEACHER]
    if len(learners) != 1 or config.arms[learners[0]].command or config.repeats > 1 or config.continual:
        raise UsageError(
            "`banyan learn` takes one arm of Banyan's own agent, with no repeats and not continual."
        )
    settings = as_settings(config.settings_of(learners[0]))
    if settings.sandbox == "off":
        raise UsageError(
            "Without the sandbox, nothing keeps the proposer from the test. Leave out --sandbox off."
        )
    if settings.learn == "off" or settings.profile in ("plain", "shell"):
        raise UsageError("With --learn off, or the plain or shell profile, the agent is shown no lessons.")


def _earlier_study(config: Config, prepared: Prepared, folder: Path) -> Study | None:
    if not holds_study(folder):
        if read_lines(folder / ATTEMPTS, Attempt):
            raise UsageError(f"{folder} holds an evaluation's results. Give another folder with --out.")
        return None
    study = read_study(folder)
    if {*study.split.train, *study.split.validation, *study.split.test} != set(prepared.manifest.tasks):
        raise UsageError(f"{folder} was split with other tasks. Give another folder with --out.")
    if study.split != _split(config, prepared):  # The hash of the tasks leaves out their tags.
        raise UsageError(
            f"{folder} was split otherwise: the seed, or a task's split or group, has changed. "
            "Give another folder with --out."
        )
    return study


def _split(config: Config, prepared: Prepared) -> Split:
    return splitting.split(prepared.suite.tasks, config.seed, splitting.fewest_to_prove(needed_p(0)))


def _new_study(config: Config, prepared: Prepared, brief: Brief) -> Study:
    tasks = prepared.suite.tasks
    model, teacher = (config.settings_of(name) for name in (learner_of(config), teacher_of(config)))
    study = Study(
        id=secrets.token_hex(6),
        project=project_of(brief.cwd),
        tasks_name=prepared.manifest.benchmark,
        model=model.get("model") or model["base_url"],
        teacher=teacher.get("model") or teacher["base_url"],
        split=_split(config, prepared),
        start=brief.start,
        best=brief.start,
    )
    if uses := earlier_uses(brief.home, study, (task for task in tasks if task.id in study.split.test)):
        times = "once" if uses == 1 else f"{uses} times"
        used = f"Some of these test tasks have been used {times} before, so the test needs p ≤ {needed_p(uses):.2g}."
        if splitting.fewest_to_prove(needed_p(uses)) > len(study.split.test_groups):
            raise UsageError(f"{used} They are too few for that. Add fresh test tasks.")
        study.notes.append(used)
    return study


async def _look_ahead(bench: RunnerBench, benchmark: Benchmark, rounds: int) -> None:
    study, split = bench.study, bench.study.split
    train, validation, pairs = len(split.train), len(split.validation), len(split.test_groups)
    baseline = train + 2 * validation
    likely = baseline + min(rounds, _USUAL_ROUNDS) * (train + validation) + 4 * len(split.test)
    gain = splitting.provable_gain(pairs)
    provable = f"a gain of {gain} points or more" if gain else "only a gain on nearly every task"
    low, high = (f"{likely * each:,}" for each in _USUAL_TOKENS)
    for line in (
        f"Tasks: {train} for training, {validation} for validation, and {len(split.test)} sealed for the test.",
        f"A test of this size can be counted on to show {provable}.",
        *study.notes,
        f"Expect about {likely:,} attempts: {low} to {high} tokens, by the size of the tasks.",
    ):
        bench.announce(line)
    await _flag_idle_passes(bench, benchmark)
    await bench.attempt([Entry(study.start, task) for task in split.train[:_FIRST_ATTEMPTS]])
    bench.announce(f"By the first attempts, the study will take about {format_usage(bench.cost_of(likely))}.")
    least = bench.budget_for(baseline + _FIRST_ATTEMPTS + validation)
    if least.tokens > bench.budget.tokens or (least.cost_usd or 0) > bench.budget.cost:
        raise OutOfBudget(
            f"The budget is too small. One round and the test need about {format_usage(least)}."
        )


async def _flag_idle_passes(bench: RunnerBench, benchmark: Benchmark) -> None:
    """No model is called, so this tells nothing of the test but that a check is weak."""
    tasks = bench.specs.tasks.values()
    checked = [task.id for task in tasks if gold_of(task).get("check") or task.workspace or task.image]
    idle = await bench.run([bench.specs.idle(name) for name in checked], may_fail=True)
    if passed := [each.task for each in idle if each and each.score == benchmark.top_score]:
        if len(passed) == len(tasks):
            raise UsageError(
                "Every task passes with no work done, so the checks can show nothing. Mend them."
            )
        bench.note(
            f"These tasks pass with no work done, so their checks prove little: {listing(passed, 10)}."
        )
