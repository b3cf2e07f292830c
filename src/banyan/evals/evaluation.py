"""One evaluation, from its config to its folder of results."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from banyan.api.client import origin
from banyan.core.errors import ProviderError, UsageError
from banyan.core.settings import LIMITS, Settings
from banyan.core.usage import Usage
from banyan.core.version import VERSION
from banyan.evals import benchmarks
from banyan.evals.benchmark import Task
from banyan.evals.config import MAY_CHANGE, Config, Table, as_settings, merged
from banyan.evals.grading import require_sandbox
from banyan.evals.results import Attempt, Manifest
from banyan.evals.running.jobs import Job, Outcome, Slot
from banyan.evals.running.ledger import Ledger
from banyan.evals.running.places import open_place
from banyan.evals.running.recording import Recorder
from banyan.evals.running.runner import Runner
from banyan.evals.suite import Suite
from banyan.models import catalog
from banyan.models.pacing import Model
from banyan.models.provider import ModelSpec
from banyan.runtime.models import is_embedded, require_price, with_model

DEFAULT_FOLDER = "banyan-evals"
_ATTEMPT_TOKENS = 5_000_000
_GAME_TURNS = 100
# An attempt that waited out an outage would do so on its own clock, and score less for it.
_USUAL = {"bare": True, "outage_wait": 0, "checkpoint_limit": 0}


class Observer(Protocol):
    def say(self, text: str) -> None: ...

    def begin(self, finished: int, total: int) -> None: ...

    def ended(self, attempt: Attempt, spent: Usage) -> None: ...


class Summary(NamedTuple):
    unfinished: int
    """Attempts that failed or never ran. Running the evaluation again takes them up."""
    out_of_budget: bool
    gave_up: bool
    spent: Usage


def default_folder(config: Config) -> Path:
    """The same for the same config, so that repeating a command resumes it."""
    fixed = {key: value for key, value in msgspec.to_builtins(config).items() if key not in MAY_CHANGE}
    digest = hashlib.sha256(msgspec.json.encode(fixed, order="sorted")).hexdigest()[:8]
    name = re.sub(r"\W+", "_", Path(config.benchmark).stem)
    return Path(DEFAULT_FOLDER, f"{name}-{digest}").resolve()


async def evaluate(
    config: Config, folder: Path, observer: Observer, *, ray: str | None = None, hide: Sequence[Path] = ()
) -> Summary:
    """Run what `folder` does not yet hold. Raises UsageError, before anything is spent, for bad input."""
    tables = {name: config.settings_of(name) for name in config.arms}
    arms = list(map(as_settings, tables.values()))
    judge = with_model(as_settings(config.settings), config.judge)
    suite = Suite.load(config)
    if any(settings.sandbox == "off" for settings in arms):
        observer.say("The sandbox is off, so agents can read the answers and reach the network.")
    elif not ray:
        require_sandbox("Without --sandbox off, attempts run")
    await _check_models(config, [*arms, judge])
    if not config.settings.keys() & set(LIMITS):
        observer.say(
            f"Unless its task sets a limit, an attempt stops after {_ATTEMPT_TOKENS:,} tokens, "
            f"or in a game {_GAME_TURNS} turns."
        )
    outputs = [Path(path).resolve() for path in (folder, DEFAULT_FOLDER, config.file, *hide) if path]
    manifest = Manifest(
        version=VERSION,
        benchmark=os.path.basename(config.benchmark),
        data_hash=suite.data_hash(benchmarks.source_file(config.benchmark), outputs),
        config=msgspec.to_builtins(config),
        arms=tuple(config.arms),
        tasks=tuple(task.id for task in suite.tasks),
        repeats=config.repeats,
        created_at=time.time(),
        top_score=suite.benchmark.top_score,
    )
    secrets = (*suite.secrets, *outputs)
    chains = [
        [_job(config, tables, judge, secrets, *each) for each in chain] for chain in _chains(config, suite)
    ]
    slots = [job.slot for chain in chains for job in chain]
    if suite.benchmark.needs_isolation and not all(
        job.settings.get("no_network") for chain in chains for job in chain
    ):
        raise UsageError(f"{manifest.benchmark} runs only in the sandbox, with no network.")
    async with AsyncExitStack() as stack:
        recorder = stack.enter_context(Recorder(folder, manifest, observer.say))
        ledger = Ledger(config.max_tokens, config.max_cost, recorder.note_spending, recorder.spending)

        def keep(outcome: Outcome) -> None:
            observer.ended(recorder.add(outcome), ledger.spent)

        runner = Runner(ledger, keep, config.retries)
        if todo := list(filter(None, map(recorder.rest_of, chains))):
            place = await stack.enter_async_context(
                open_place(suite.benchmark, folder / "home", ray, observer.say)
            )
            is_slow = any(map(is_embedded, arms))
            observer.begin(len(recorder.finished), len(slots))
            await runner.run(place, todo, config.concurrency or (1 if is_slow else place.concurrency))
        unfinished = sum(slot not in recorder.finished for slot in slots)
        return Summary(unfinished, ledger.ran_out, runner.gave_up, ledger.spent)


def _chains(config: Config, suite: Suite) -> list[list[tuple[str, Task, int]]]:
    """Attempts that must follow one another. Arms take turns, so that a budget that runs out leaves pairs."""
    repeats, arms = range(config.repeats), config.arms
    if config.continual:
        return [[(arm, task, repeat) for task in suite.tasks] for repeat in repeats for arm in arms]
    return [[(arm, task, repeat)] for repeat in repeats for task in suite.tasks for arm in arms]


def _job(
    config: Config,
    tables: Mapping[str, Table],
    judge: Settings,
    secrets: tuple[Path, ...],
    name: str,
    task: Task,
    repeat: int,
) -> Job:
    arm = config.arms[name]
    settings = merged(_USUAL, {"append_system_prompt": task.system}, task.settings, tables[name])
    if settings.get("sandbox") != "off":
        settings.setdefault("no_network", True)
    if settings.get("learn") != "off":
        # Nobody approves what awaits review, so neither kind of lesson reaches another attempt by itself.
        settings["learn"] = "review" if config.continual else "session"
    has_limit = bool(settings.keys() & set(LIMITS))
    return Job(
        slot=Slot(name, task.id, repeat),
        seed=config.seed + repeat,
        task=task,
        settings=settings if has_limit else settings | {"max_tokens": _ATTEMPT_TOKENS},
        game_turns=None if has_limit else _GAME_TURNS,
        command=arm.command,
        metered=arm.metered,
        judge=judge,
        secrets=secrets,
        passes_lessons=config.continual,
        keeps_workspace=config.keep_workspaces,
    )


async def _check_models(config: Config, models: Sequence[Settings]) -> None:
    """A wrong name, a missing key or an unknown price should stop the evaluation, not fail each attempt."""
    specs = {
        ModelSpec(each.model or "", each.base_url, each.context_window, each.max_output_tokens, each.price)
        for each in models
        if not is_embedded(each)
    }

    async def check(spec: ModelSpec) -> None:
        with suppress(ProviderError):
            provider = await catalog.open_provider(spec, origin().env, lambda _: None)
            try:
                if config.max_cost is not None or "max_cost" in config.settings:
                    require_price(Model(spec.name, provider))
            finally:
                await provider.aclose()

    for error in await asyncio.gather(*map(check, specs), return_exceptions=True):
        if error:
            raise UsageError(str(error)) from error
