"""A benchmark's episode with no agent in it, and the official scorers' cases."""

import json
import os
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from banyan.evals.folder import read
from banyan.evals.grading import SandboxGrader
from support.script import cell, reply

DATA = Path(__file__).parents[3] / "shared" / "data"


def cases_file(name):
    if not (file := DATA / "scorer_cases" / f"{name}.jsonl").exists():
        pytest.skip("the scorer cases are absent")
    return file


def cases(name):
    return [json.loads(line) for line in cases_file(name).read_text().splitlines()]


@asynccontextmanager
async def playing(benchmark, root, task=None):
    task = task or next(iter(benchmark.tasks()))
    workspace = Path(tempfile.mkdtemp(dir=root))
    if task.workspace:
        shutil.copytree(task.workspace, workspace, dirs_exist_ok=True)
    async with benchmark.episode(
        task, workspace, 0, SandboxGrader(hide=list(benchmark.secrets()))
    ) as episode:
        yield episode


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def path_with(folder, **programs):
    """A PATH that also has these shell scripts. An underscore in a name stands for a hyphen."""
    write(folder, {name.replace("_", "-"): f"#!/bin/sh\n{script}\n" for name, script in programs.items()})
    for program in folder.iterdir():
        program.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def run_eval(cli, target, cells, *arguments, **options):
    """Run `banyan eval run` with a model that runs these cells. Returns the one attempt and each cell's output."""
    steps = [*map(cell, cells), reply("Done.")]
    cli.server.script = lambda seen: steps[min(seen.step, len(cells))]
    cli("eval", "run", target, "--out", cli.root / "out", "--retries", 0, *arguments, **options)
    _, [attempt] = read(cli.root / "out")
    return attempt, [message.text for message in cli.server.requests[-1].messages if message.role == "tool"]
