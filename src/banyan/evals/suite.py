"""From a config to its tasks, their hash, and what must be kept from the agent."""

import hashlib
import os
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from banyan.core.errors import BanyanError, UsageError
from banyan.core.setting_values import apply, usual_name
from banyan.core.settings import Settings
from banyan.core.text import listing
from banyan.evals import benchmarks
from banyan.evals.benchmark import Benchmark, Task, context_paths
from banyan.evals.benchmarks import harbor
from banyan.evals.config import Config
from banyan.evals.running.files import repositories_around, scorer_sources
from banyan.evals.task_file import TaskFile

_NOT_HASHED = {".git", "__pycache__", ".pytest_cache", ".venv", "node_modules"}


class Hashes(NamedTuple):
    data_hash: str
    """Of all that the tasks show or are scored by, wherever their files lie."""
    shown_hash: str
    """Of only what they show the agent."""


@dataclass(frozen=True)
class Suite:
    benchmark: Benchmark
    tasks: Sequence[Task]
    secrets: tuple[Path, ...]
    scorer: Path | None
    outputs: Sequence[Path]
    """Left out of the hashes, should they lie among a task's files."""

    @classmethod
    def load(
        cls, config: Config, benchmark: Benchmark | None = None, outputs: Sequence[Path] = ()
    ) -> "Suite":
        """By default, the benchmark is the one that the config names."""
        benchmark = benchmark or open_benchmark(config.benchmark, config.data, config.options)
        try:
            tasks = _chosen(benchmark.tasks(), config)
            secrets = [*map(Path, benchmark.secrets()), *(task.private for task in tasks if task.private)]
        except BanyanError:
            raise
        except Exception as error:
            raise UsageError(f"The tasks of {config.benchmark} cannot be loaded: {error!r}") from error
        if not tasks:
            raise UsageError(f"{config.benchmark} has no tasks with these options.")
        if repeated := [name for name, count in Counter(task.id for task in tasks).items() if count > 1]:
            raise UsageError(f"Each task needs an id of its own. These repeat: {listing(repeated, 5)}.")
        scorer = benchmarks.source_file(config.benchmark)
        return cls(benchmark, tasks, tuple(path.resolve() for path in secrets), scorer, outputs)

    @property
    def left_out(self) -> tuple[Path, ...]:
        """What a copy of a task's files must lack beside the secrets: the scorer, and the history of either."""
        scorers = scorer_sources(self.benchmark)
        return (*scorers, *repositories_around([*self.secrets, *scorers]))

    def hashes(self, ids: Sequence[str] | None = None) -> Hashes:
        """Of these tasks in this order, or else of all."""

        @cache  # Many tasks may share one large folder.
        def listed(top: Path) -> bytes:
            return b"".join(os.fsencode(name) + b"\0" + each for name, each in _contents(top, self.outputs))

        digest, shown, by_id = hashlib.sha256(), hashlib.sha256(), {task.id: task for task in self.tasks}
        for task in self.tasks if ids is None else [by_id[each] for each in ids]:
            paths = context_paths(task)
            fields = task.id, task.prompt, task.system, None if paths else task.context
            terms = [dict(task.settings)] if task.settings else []
            terms += [asdict(task.image)] if task.image else []
            try:
                digest.update(_encoded([*fields, task.gold, *terms]))
                shown.update(_encoded([*fields, *terms]))
                msgspec.json.encode(dict(task.tags), enc_hook=_plain)  # Each result will hold them.
            except (TypeError, ValueError, RecursionError) as error:
                raise UsageError(f"The task {task.id!r} must hold only JSON data: {error}.") from None
            for path in filter(None, (*paths, task.workspace)):
                digest.update(listed(path))
                shown.update(listed(path))
            digest.update(listed(task.private) if task.private else b"")
        digest.update(self.scorer.read_bytes() if self.scorer else b"")
        return Hashes(digest.hexdigest(), shown.hexdigest())


def open_benchmark(name: str, data: str | Path | None, options: Mapping[str, Any]) -> Benchmark:
    """`name` is a registered name, `file.py:Class`, a file of tasks, or a folder of workspaces or Harbor tasks."""
    if data is not None and not os.path.exists(data):
        raise UsageError(f"The data {data} does not exist.")
    if benchmarks.canonical(name) or name.endswith(".py") or not os.path.exists(name):
        return benchmarks.create(benchmarks.find(name), Path(data) if data else None, options)
    if data is not None:
        raise UsageError(f"{name} is its own data, so --data has no meaning.")
    if not os.path.isdir(name):
        return benchmarks.create(TaskFile, Path(name), options)
    kind = harbor.HarborTasks if harbor.task_folders(Path(name)) else benchmarks.find("workspaces")
    return benchmarks.create(kind, Path(name), options)


def _chosen(tasks: Iterable[Task], config: Config) -> list[Task]:
    if config.tasks:
        tasks = [task for task in tasks if task.id in config.tasks]
        if missing := set(config.tasks) - {task.id for task in tasks}:
            raise UsageError(f"{config.benchmark} has no task {listing(sorted(missing), 5)}.")
    if config.shuffle:
        random.Random(config.seed).shuffle(tasks := list(tasks))
    chosen = list(islice(tasks, config.limit))
    if not all(isinstance(task, Task) and isinstance(task.id, str) for task in chosen):
        raise UsageError(
            f"{config.benchmark} must give banyan.evals.Task objects, each with a str as its id."
        )
    return list(map(_with_checked_settings, chosen))


def _with_checked_settings(task: Task) -> Task:
    """In the usual spelling, so that `max-time` counts as a limit and yields to the config's."""
    apply(Settings(), task.settings, lambda key: f"{key} of the task {task.id}")
    spelt = {usual_name(key): value for key, value in task.settings.items()}
    return replace(task, settings=spelt)


def _encoded(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain, order="deterministic")


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return value.name if isinstance(value, Path) else str(value)


def _contents(top: Path, outputs: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    """Each file's name below `top`, with its digest."""
    files = [] if top.is_dir() else [top]
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(n for n in folders if n not in _NOT_HASHED and Path(parent, n) not in outputs)
        files += [path for name in sorted(names) if (path := Path(parent, name)) not in outputs]
    for path in files:
        try:
            if path.is_file() or path == top:
                with path.open("rb") as file:
                    yield os.path.relpath(path, top), hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise UsageError(f"A task's file {path} cannot be read: {error.strerror}.") from None
