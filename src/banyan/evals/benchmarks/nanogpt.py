"""The nanoGPT speedrun's optimizer track: reach a validation loss of 3.28 in the fewest steps."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from banyan.core.errors import UsageError
from banyan.core.units import parse_count, parse_duration
from banyan.evals.benchmark import Benchmark, Episode, Grader, Score, Task
from banyan.evals.benchmarks import needs
from banyan.evals.benchmarks.verifying import VerifiedEpisode
from banyan.guest.text import NotTextError, read_text

_TARGET_LOSS = 3.28
_MARGIN = 0.004
_EIGHT_SEED_LOSS = 3.27859
_SEEDS = range(0xC0FFEE, 0xC0FFEE + 8)

_SCRIPT_END = re.compile(r"^={20,}$", re.MULTILINE)
_LINE = re.compile(
    r"^(?:seed: ?(?P<seed>0x[\da-fA-F]{1,20}|\d{1,20})\b|step:(?P<step>\d{1,9})/(?P<steps>\d{1,9})(?P<rest> .*))",
    re.MULTILINE,
)
_LOSS = r"(?i:(\d+\.?\d*(?:e[-+]?\d+)?|-?nan|inf))"

_RULES = {
    "eight_seed": "A record is one script that runs to its last step with each of the seeds 0xC0FFEE + 0 to 7, "
    f"and whose mean final validation loss is below {_EIGHT_SEED_LOSS}.",
    "upstream": "A record is one script whose n runs, all read at the same step, satisfy "
    f"({_TARGET_LOSS} - mean validation loss) * sqrt(n) >= {_MARGIN}.",
}
_PROMPT = """\
Your working folder trains a 124M GPT. Make it set a record in as few training steps as you can; the baseline \
takes {baseline}. {rule}

Change only the optimizer, its schedule and the initialisation. The data, batch size, architecture and \
validation are fixed, and a step is one forward and backward pass.

You are scored on logs/*.txt. A log holds the training script, a line of 20 or more `=`, and for each run a line \
`seed:N` followed by lines `step:S/T {loss_field}:L`. Every run counts: never edit or delete a log."""


@dataclass
class TrainingRun:
    script: str
    steps: int
    seed: int | None
    losses: dict[int, float] = field(default_factory=dict)


@dataclass
class _Claim:
    logs: str
    step: int
    field: str | None = None


def read_runs(files: Iterable[Path], loss_field: str = "val_loss") -> list[TrainingRun]:
    """Every run in these logs. One file may hold many."""
    runs: list[TrainingRun] = []
    for file in files:
        try:
            *script, body = _SCRIPT_END.split(read_text(file), maxsplit=1)
        except (NotTextError, OSError):
            continue
        seed, run = None, None
        for line in _LINE.finditer(body):
            if line["seed"]:
                seed, run = int(line["seed"], 16 if "x" in line["seed"] else 10), None
            elif loss := re.search(rf" {re.escape(loss_field)}:{_LOSS}", line["rest"]):
                step, steps = int(line["step"]), int(line["steps"])
                if run is None or steps != run.steps or step <= next(reversed(run.losses)):
                    run, seed = TrainingRun("".join(script).strip(), steps, seed), None
                    runs.append(run)
                run.losses[step] = float(loss[1])
    return runs


def margin(losses: Sequence[float]) -> float:
    return (_TARGET_LOSS - fmean(losses)) * math.sqrt(len(losses))


def meets_upstream_rule(losses: Sequence[float]) -> bool:
    return round(margin(losses), 12) >= _MARGIN


def meets_eight_seed_rule(losses: Sequence[float]) -> bool:
    return len(losses) == len(_SEEDS) and round(fmean(losses), 12) < _EIGHT_SEED_LOSS


def record_steps(runs: Iterable[TrainingRun], rule: str) -> list[int]:
    """The step count of each script that meets the rule."""
    scripts: dict[tuple[str, int], list[TrainingRun]] = defaultdict(list)
    for run in runs:
        scripts[run.script, run.steps].append(run)
    found = []
    for (_, steps), group in scripts.items():
        if rule == "eight_seed":
            passing = [steps] if meets_eight_seed_rule(_seed_means(group, steps)) else []
        else:
            logged = sorted({step for run in group for step in run.losses})
            passing = [step for step in logged if meets_upstream_rule(_losses(group, step))]
        found += passing[:1]
    return found


def _losses(runs: Iterable[TrainingRun], step: int) -> list[float]:
    return [run.losses[step] for run in runs if step in run.losses]


def _seed_means(runs: Sequence[TrainingRun], step: int) -> list[float]:
    """A seed that was run again counts with its mean, so that the luckiest run cannot be picked."""
    by_seed = (_losses((run for run in runs if run.seed == seed), step) for seed in _SEEDS)
    return [fmean(losses) for losses in by_seed if losses]


class NanoGPT(Benchmark):
    """`data` is the folder with the training script, which each attempt gets a copy of."""

    summary = "The nanoGPT speedrun: steps saved by a record that passes the eight-seed check"
    top_score = None
    tested = "both rules on three published records' logs; never with a GPU"

    def __init__(
        self,
        data: Path | None = None,
        rule: str = "eight_seed",
        baseline: int = 3290,
        loss_field: str = "val_loss",
        progress_every: float | str = "1m",
    ) -> None:
        super().__init__(data)
        rule = needs.choice("rule", rule, list(_RULES))
        self._gold = {"rule": rule, "baseline": parse_count(baseline), "loss_field": loss_field}
        self._every_s = parse_duration(progress_every)

    def tasks(self) -> Iterable[Task]:
        if not self.data or not self.data.is_dir():
            raise UsageError("Name the folder that holds the speedrun's training script with --data.")
        if any(self.data.glob("logs/*.txt")):
            raise UsageError(
                f"{self.data / 'logs'} has logs, which would count as the agent's. Move them away."
            )
        needs.program("nvidia-smi", "The nanoGPT speedrun needs NVIDIA GPUs")
        prompt = _PROMPT.format(**self._gold | {"rule": _RULES[str(self._gold["rule"])]})
        return [
            Task(id="speedrun", prompt=prompt, gold=self._gold, workspace=self.data, resources={"GPU": 8})
        ]

    def secrets(self) -> Iterable[Path]:
        return []

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        yield _Speedrun(self, task, workspace, grader, self._every_s)

    async def score_saved(self, row: Mapping[str, Any], grader: Grader) -> Score:
        """Judge a claim: its `losses`, or its `logs` at a `step`. The value is the upstream rule's verdict."""
        if "losses" in row:
            losses = seeded = needs.shaped(row["losses"], list[float])
        else:
            claim = needs.shaped(row, _Claim)
            path, step = (self.data or Path()) / claim.logs, claim.step
            files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
            runs = await asyncio.to_thread(read_runs, files, claim.field or str(self._gold["loss_field"]))
            losses = seeded = _losses(runs, step)
            if len({(run.script, run.steps) for run in runs}) > 1:
                seeded = []
            elif any(run.seed is not None for run in runs):
                seeded = _seed_means(runs, step)
        if not losses:
            raise UsageError("There is no loss to judge. Check `losses`, or `logs`, `step` and `field`.")
        metrics = {"eight_seed_rule": float(meets_eight_seed_rule(seeded)), "runs": len(losses)}
        if math.isfinite(fmean(losses)):
            metrics |= {"mean": fmean(losses), "margin": margin(losses)}
        return Score(float(meets_upstream_rule(losses)), metrics)


class _Speedrun(VerifiedEpisode):
    async def verify(self) -> Score:
        gold = self.task.gold
        async with self.copy("logs/*.txt") as logs:
            runs = await asyncio.to_thread(read_runs, sorted(logs.iterdir()), gold["loss_field"])
        # A log without its script cannot show that the runs share their code.
        found = await asyncio.to_thread(record_steps, [run for run in runs if run.script], gold["rule"])
        records = [steps for steps in found if steps < gold["baseline"]]
        best = min(records, default=gold["baseline"])
        return Score(gold["baseline"] - best, {"steps": best, "records": len(records), "runs": len(runs)})
