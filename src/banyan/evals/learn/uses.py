"""The record of every use of test tasks. Each use makes the next one harder to pass."""

import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from banyan.evals.benchmark import Task
from banyan.evals.folder import appending, read_lines
from banyan.evals.learn.record import Study
from banyan.evals.learn.splitting import identity

_FILE = "test-uses.jsonl"


class _Use(Struct, frozen=True):
    study: str
    project: str
    results: str
    at: float
    tasks: frozenset[str]


def earlier_uses(home: Path, study: Study, tasks: Iterable[Task]) -> int:
    """How many other studies of the project were tested on any of these tasks."""
    asked = set(map(identity, tasks))
    uses = (
        use for use in read_lines(home / _FILE, _Use) if use.project == study.project and use.tasks & asked
    )
    return len({use.study for use in uses} - {study.id})


def record_use(home: Path, study: Study, tasks: Iterable[Task], results: Path) -> None:
    use = _Use(study.id, study.project, str(results), time.time(), frozenset(map(identity, tasks)))
    with appending(home / _FILE) as file:
        file.write(msgspec.json.encode(use) + b"\n")
