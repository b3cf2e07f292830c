"""The attempts of results folders, sorted by arm and by what became of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from banyan import exports
from banyan.core.errors import UsageError
from banyan.core.events import Event
from banyan.core.text import listing
from banyan.evals import folder as folders
from banyan.evals.results import Attempt, Ending, Manifest, is_failure

OutcomeName = Literal[Ending, "left_out", "superseded"]
Unit = str | int
"""What is taken to be independent: a task, or a repeat where there is only one task."""


class AttemptLine(NamedTuple):
    attempt: Attempt
    outcome: OutcomeName


@dataclass
class ArmResults:
    name: str
    folder: Path
    manifest: Manifest
    settings: dict[str, Any]
    is_reference: bool
    lines: list[AttemptLine]
    """Every attempt that was paid for, in the order of the tasks."""

    @cached_property
    def standing(self) -> list[Attempt]:
        return [line.attempt for line in self.lines if line.outcome != "superseded"]

    @cached_property
    def scored(self) -> list[Attempt]:
        return [line.attempt for line in self.lines if line.outcome in ("scored", "limit")]

    @cached_property
    def not_run(self) -> list[dict[str, Any]]:
        """As rows of a table of attempts."""
        made = {(attempt.task, attempt.repeat) for attempt in self.standing}
        planned = product(self.manifest.tasks, range(self.manifest.repeats))
        left = (each for each in planned if each not in made)
        return [{"arm": self.name, "task": task, "repeat": n, "outcome": "not_run"} for task, n in left]

    @property
    def by_repeat(self) -> bool:
        return len(self.manifest.tasks) == 1

    def units(self, attempts: Iterable[Attempt], *, by_task: bool = False) -> dict[Unit, list[Attempt]]:
        groups: defaultdict[Unit, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            groups[attempt.repeat if self.by_repeat and not by_task else attempt.task].append(attempt)
        return groups

    def means(self, value: Callable[[Attempt], float | None], *, by_task: bool = False) -> dict[Unit, float]:
        """Each unit's mean over its scored attempts that have the value."""
        units = self.units(self.scored, by_task=by_task)
        known = {unit: [v for v in map(value, each) if v is not None] for unit, each in units.items()}
        return {unit: fmean(values) for unit, values in known.items() if values}

    def events(self, attempt: Attempt) -> list[Event]:
        """The attempt's tree. Raises UsageError if its file is missing, damaged or not in the folder."""
        path = (self.folder / (attempt.trajectory or "")).resolve()
        if self.folder.resolve() not in path.parents:
            raise UsageError(f"The trajectory {attempt.trajectory} is not inside {self.folder}.")
        return exports.read(path)


def tokens_of(attempt: Attempt) -> int | None:
    usage = attempt.own_usage
    return None if usage is None else usage.tokens


def cost_of(attempt: Attempt) -> float | None:
    usage = attempt.own_usage
    # Rounded, or the error of a sum could put an attempt over a spend that it only met.
    return None if usage is None or usage.cost_usd is None else round(usage.cost_usd, 12)


def load(paths: Sequence[Path], only: Sequence[str] = ()) -> list[ArmResults]:
    """The arms of these folders. With several folders, an arm's name starts with its folder's."""
    resolved = [path.resolve() for path in paths]
    if len(set(resolved)) < len(paths):
        raise UsageError("A results folder is given twice.")
    names = Counter(path.name for path in resolved)
    arms: list[ArmResults] = []
    for path, whole in zip(paths, resolved, strict=True):
        found = list(_arms(path))
        if len(paths) > 1:
            label = whole.name if names[whole.name] == 1 else str(path)
            for arm in found:
                arm.name = f"{label}/{arm.name}" if len(found) > 1 else label
        arms += found
    return [named(arms, name) for name in dict.fromkeys(only)] or arms


def named(arms: Sequence[ArmResults], name: str) -> ArmResults:
    for arm in arms:
        if arm.name == name:
            return arm
    raise UsageError(f"There is no arm {name!r}. The arms are {listing(arm.name for arm in arms)}.")


def _arms(folder: Path) -> Iterator[ArmResults]:
    manifest, attempts = folders.read(folder)
    order = {task: place for place, task in enumerate(manifest.tasks)}
    last = {each.slot: each for each in attempts}
    attempts = sorted(attempts, key=lambda each: (order.get(each.task, len(order)), each.task, each.repeat))
    for name in dict.fromkeys([*manifest.arms, *(each.arm for each in attempts)]):
        lines = [
            AttemptLine(each, _outcome(each) if last[each.slot] is each else "superseded")
            for each in attempts
            if each.arm == name
        ]
        own = manifest.config.get("arms", {}).get(name, {})
        settings = manifest.config.get("settings", {}) | own.get("settings", {})
        yield ArmResults(name, folder, manifest, settings, own.get("is_reference", False), lines)


def _outcome(attempt: Attempt) -> OutcomeName:
    return "left_out" if attempt.score is None and not is_failure(attempt.ending) else attempt.ending
