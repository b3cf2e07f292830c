"""From a config and its tasks to attempts, and the checks that stop an evaluation before it spends anything."""

import asyncio
import dataclasses
import itertools
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from banyan.api.client import origin
from banyan.core.errors import ProviderError, UsageError
from banyan.core.lessons import Kind, Lesson
from banyan.core.settings import LIMITS, Settings
from banyan.core.text import listing
from banyan.evals import containers
from banyan.evals.benchmark import Benchmark, Task, is_held_out
from banyan.evals.config import Config, as_settings, merged, unequal_budgets
from banyan.evals.grading import require_sandbox
from banyan.evals.results import Slot
from banyan.evals.running.handover import AttemptSpec, Place
from banyan.evals.running.wire import Upstream
from banyan.models import catalog
from banyan.models.naming import is_embedded, with_model
from banyan.models.pacing import PacedModel
from banyan.models.provider import ModelSpec
from banyan.runtime.setup.confinement import enforceable
from banyan.runtime.state.models import require_price

_ATTEMPT_TOKENS = 5_000_000
_GAME_TURNS = 100
_MOST_SHUFFLES = 100
# An attempt that waited out an outage would do so on its own clock, and score less for it.
_USUAL = {"bare": True, "outage_wait": 0}


class EvaluationPlan:
    def __init__(
        self,
        config: Config,
        tasks: Sequence[Task],
        secrets: tuple[Path, ...],
        lessons: Mapping[str, tuple[Lesson, ...]] | None = None,
        *,
        left_out: tuple[Path, ...] = (),
        tells_scores: bool = True,
    ) -> None:
        """`lessons` are those that each arm starts from. `tells_scores` is the manifest's."""
        self._left_out, self._tells_scores = left_out, tells_scores
        self._config, self._secrets, self._lessons = config, secrets, lessons or {}
        self._tables = {name: config.settings_of(name) for name in config.arms}
        self._judge = with_model(as_settings(config.settings | {"record_tokens": False}), config.judge)
        learners = [arm for arm in config.arms if config.is_continual(arm) and self._takes_lessons(arm)]
        others = [arm for arm in config.arms if arm not in learners]
        held_out = [task for task in tasks if tells_scores and is_held_out(task)]
        training = [task for task in tasks if not (tells_scores and is_held_out(task))]
        is_shuffled = learners and tells_scores
        orders = _orders(training, config.seed) if is_shuffled else itertools.repeat(training)
        chains = []
        for repeat, order in zip(range(config.repeats), orders, strict=False):
            chains += [self._course(arm, order, held_out, repeat) for arm in learners]
            chains += [[self._spec(arm, task, repeat)] for task in tasks for arm in others]
        self.chains = chains
        """Attempts that must follow one another. Arms take turns, so that a budget that runs out leaves pairs."""
        self.specs = [each for chain in chains for each in chain]

    def concurrency(self, place: Place) -> int:
        """How many attempts to make at once."""
        arms = (name for name, arm in self._config.arms.items() if not arm.is_reference)
        uses_embedded_model = any(is_embedded(as_settings(self._tables[name])) for name in arms)
        return self._config.concurrency or (1 if uses_embedded_model else place.concurrency)

    def _models_at_anothers_price(self) -> list[str]:
        config = self._config
        unpriced = [name for name, arm in config.arms.items() if "price" not in arm.settings]
        used = [*(as_settings(self._tables[name]) for name in unpriced), self._judge]
        named = (each.model for each in used if each.price and each.model != config.settings.get("model"))
        return list(dict.fromkeys(filter(None, named)))

    def _takes_lessons(self, arm: str) -> bool:
        table, own = self._tables[arm], self._config.arms[arm]
        has_repl = not (own.command or own.is_reference) and table.get("profile") not in ("plain", "shell")
        has_kinds = not set(get_args(Kind)) <= set(table.get("without", ()))
        return has_repl and has_kinds and table.get("learn") != "off"

    def _course(
        self, arm: str, training: Sequence[Task], held_out: Sequence[Task], repeat: int
    ) -> list[AttemptSpec]:
        """A continual learner's attempts. It meets the held-out tasks last, with its lessons frozen."""
        is_told = self._tells_scores and "refinement" not in self._tables[arm].get("without", ())
        specs = [self._spec(arm, task, repeat, passes_lessons=True) for task in training]
        specs = [dataclasses.replace(spec, is_told_its_score=is_told) for spec in specs]
        specs += [self._spec(arm, task, repeat) for task in held_out]
        return [dataclasses.replace(spec, position=min(n, len(training))) for n, spec in enumerate(specs)]

    def _spec(self, name: str, task: Task, repeat: int, *, passes_lessons: bool = False) -> AttemptSpec:
        config, arm = self._config, self._config.arms[name]
        settings = merged(_USUAL, {"append_system_prompt": task.system}, task.settings, self._tables[name])
        if not settings.keys() & {"best_of", "attempt_model", "audit"}:  # Only these read the changes.
            settings.setdefault("checkpoint_limit", 0)
        if settings.get("sandbox") != "off":
            settings.setdefault("no_network", True)
        if settings.get("learn") != "off":
            # Nobody approves what awaits review, so neither kind of lesson reaches another attempt by itself.
            settings["learn"] = "review" if passes_lessons else "session"
        has_limit = bool(settings.keys() & set(LIMITS))
        return AttemptSpec(
            slot=Slot(name, task.id, repeat),
            seed=config.seed + repeat,
            task=task,
            settings=settings if has_limit else settings | {"max_tokens": _ATTEMPT_TOKENS},
            game_turns=None if has_limit else _GAME_TURNS,
            command=arm.command,
            metered=arm.metered,
            is_reference=arm.is_reference,
            chosen_no_network=self._tables[name].get("no_network"),
            judge=self._judge,
            secrets=self._secrets,
            left_out=self._left_out,
            lessons=self._lessons.get(name, ()),
            passes_lessons=passes_lessons,
            keeps_workspace=config.keep_workspaces,
        )

    async def check(self, benchmark: Benchmark, say: Callable[[str], None], *, runs_here: bool) -> None:
        """What would fail every attempt stops the evaluation instead, with a UsageError."""
        config = self._config
        await self._check_tasks(benchmark, runs_here)
        # An arm's attempts differ only where their tasks bring settings, and those often agree.
        kinds = {
            (each.slot.arm, repr(each.task.settings), not each.task.image): each for each in self.specs
        }.values()
        settings = [as_settings(spec.settings) for spec in kinds]
        is_open = any(each.sandbox == "off" for each in settings)
        if benchmark.needs_isolation and (is_open or not all(each.no_network for each in settings)):
            raise UsageError(
                f"{os.path.basename(config.benchmark)} runs only in the sandbox, with no network."
            )
        are_contained = all(spec.task.image for spec in kinds)
        if is_open and not are_contained:
            say("The sandbox is off, so agents can read the answers and reach the network.")
        elif runs_here and not are_contained:
            require_sandbox("Without --sandbox off, attempts run")
        for spec, each in zip(kinds, settings, strict=True):
            if runs_here and not spec.task.image:
                enforceable(replace(each, hide=()))  # What is not there needs no hiding.
            if spec.command and spec.metered:
                Upstream.of(each)
        needs_price = config.max_cost is not None or any("max_cost" in each for each in self._tables.values())
        if not all(arm.is_reference for arm in config.arms.values()):
            await _check_models([*settings, self._judge], needs_price)
        for warning in benchmark.warnings():
            say(warning)
        workspaces = {spec.task.workspace.resolve() for spec in self.specs if spec.task.workspace}
        for path in self._left_out:
            if not workspaces.isdisjoint(path.parents):
                say(f"{path} is left out of the workspaces, since it may give the answers away.")
        for arm in config.arms:
            if self._lessons.get(arm) and not self._takes_lessons(arm):
                say(f"The arm {arm} cannot be shown lessons, so it runs without them.")
        if budgets := unequal_budgets({arm: config.limits_of(arm) for arm in config.arms}):
            say(budgets)
        if "no_network" not in config.settings and any(
            s.task.settings.get("no_network") is False for s in kinds
        ):
            say("Tasks that ask for the network have it. --no-network takes it from all.")
        for model in self._models_at_anothers_price():
            say(f"{model} is costed at the price that was given for the evaluation's own model.")
        if any(spec.game_turns and not spec.is_reference for spec in kinds):
            say(
                f"Unless its task sets a limit, an attempt stops after {_ATTEMPT_TOKENS:,} tokens, "
                f"or in a game {_GAME_TURNS} turns."
            )

    async def _check_tasks(self, benchmark: Benchmark, runs_here: bool) -> None:
        tasks = list({spec.task.id: spec.task for spec in self.specs}.values())
        benchmark.require_runnable(tasks, self._config.settings.get("pass_env", ()))
        contained = [task.id for task in tasks if task.image]
        for name, arm in self._config.arms.items():
            if arm.is_reference and (unsolved := [t.id for t in tasks if not benchmark.has_reference(t)]):
                raise UsageError(
                    f"The arm {name} runs reference solutions. These have none: {listing(unsolved, 5)}."
                )
            if contained and arm.command:
                raise UsageError(
                    f"The arm {name} is another harness, which cannot run in a task's container."
                )
            if self._tables[name].keys() & {"machine", "workdir"}:
                raise UsageError(
                    "Attempts cannot share a --machine. Give the tasks an image, or use --ray for other hosts."
                )
        if contained and runs_here:
            await containers.engine().remove_orphans()  # It also shows that the engine answers.


def _orders(tasks: Sequence[Task], seed: int) -> Iterator[Sequence[Task]]:
    """The given order, and then shuffled ones. None comes twice while another is easily found."""
    chance, order, seen = random.Random(seed), list(range(len(tasks))), set()
    while True:
        seen.add(tuple(order))
        yield [tasks[each] for each in order]
        for _ in range(_MOST_SHUFFLES):
            chance.shuffle(order)
            if tuple(order) not in seen:
                break


async def _check_models(models: Iterable[Settings], needs_price: bool) -> None:
    """For a wrong name, a missing key or an unknown price."""
    distinct = {ModelSpec.of(each) for each in models if not is_embedded(each)}

    async def check(model: ModelSpec) -> None:
        with suppress(ProviderError):
            provider = await catalog.open_provider(model, origin().env, lambda _: None)
            try:
                if needs_price:
                    require_price(PacedModel(model.name, provider))
            finally:
                await provider.aclose()

    for error in await asyncio.gather(*map(check, distinct), return_exceptions=True):
        if error:
            raise UsageError(str(error)) from error
