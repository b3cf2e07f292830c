"""A folder of Harbor tasks, as they are: each has an instruction, an image, a verifier and perhaps a solution."""

import asyncio
import math
import re
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from banyan.core.errors import BanyanError, UsageError
from banyan.core.text import listing, one_line
from banyan.evals.benchmark import Benchmark, Episode, Grader, Image, Ran, Score, Task
from banyan.evals.benchmarks.harbor_config import EnvironmentTable, TaskConfig, read_config, unsupported
from banyan.evals.benchmarks.needs import switch
from banyan.evals.benchmarks.verifying import tail
from banyan.evals.containers import ContainerGrader, TaskContainer, open_container, referred_to, resolved
from banyan.guest.text import NotTextError, read_text

# Marks that keep a benchmark out of training data. Harbor does not show them to agents.
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+", re.IGNORECASE)
_USUAL_KEY = "reward"
_LOGS = "mkdir -p /logs/agent /logs/artifacts /logs/verifier && chmod 777 /logs/agent /logs/artifacts /logs/verifier"
_REWARD = """cd /logs/verifier || exit
for name in reward.json reward.txt; do [ -f $name ] && echo $name && exec head -c 100000 $name; done; exit 1"""
# It is run by its own first line. A copy that was saved on Windows would name an interpreter that does not exist.
_EXECUTABLE = """chmod +x "$1" && find "${1%/*}" -name '*.sh' -type f | while read -r file; do
    if head -n 1 "$file" | grep -q "^#!.*$(printf '\\r')"; then sed -i 's/\\r$//' "$file"; fi
done"""


def task_folders(root: Path) -> list[Path]:
    """`root` is a task, or holds tasks, or holds folders of them as Harbor's downloads do."""
    for pattern in ("", "*/", "*/*/"):
        marks = (*root.glob(f"{pattern}instruction.md"), *root.glob(f"{pattern}steps/*/instruction.md"))
        found = {each.parents[2] if each.parts[-3:-2] == ("steps",) else each.parent for each in marks}
        if any((each / "task.toml").is_file() for each in found):
            return sorted(found | {each.parent for each in root.glob(f"{pattern}task.toml")})
    return []


class HarborTasks(Benchmark):
    """`reward` names the score in a `reward.json`. With `build`, a Dockerfile comes before a `docker_image`."""

    def __init__(
        self, data: Path, reward: str = _USUAL_KEY, build: bool = False, skip_unsupported: bool = False
    ) -> None:
        super().__init__(data)
        self.reward, self.build = str(reward), switch("build", build)
        self._skips = switch("skip_unsupported", skip_unsupported)

    def tasks(self) -> Iterable[Task]:
        assert self.data
        for folder in task_folders(self.data.resolve()):
            config = read_config(folder)
            if not unsupported(folder, config):
                yield self._task(folder, config)
            elif not self._skips:  # If it is chosen, `require_runnable` refuses it.
                yield Task(id=folder.name, prompt="", private=folder)

    def _task(self, folder: Path, config: TaskConfig) -> Task:
        try:
            prompt = _CANARY.sub("", read_text(folder / "instruction.md")).strip()
        except (OSError, NotTextError) as error:
            raise UsageError(f"The instruction of {folder} cannot be read: {error}") from None
        image = self.image(folder, config.environment, "environment")
        if not prompt:
            raise UsageError(f"{folder / 'instruction.md'} is empty.")
        if image is None:
            raise UsageError(f"{folder} has no environment/Dockerfile, and its task.toml no docker_image.")
        separate = config.verifier_environment
        if not (folder / "tests/test.sh").is_file() and not (
            separate and self.image(folder, separate, "tests")
        ):
            raise UsageError(f"{folder} has no tests/test.sh.")
        settings = {"no_network": config.agent_network != "public", "max_time": config.agent.timeout_sec}
        tags: dict[str, str] = {
            name: str(config.metadata[name]) for name in ("category", "difficulty") if name in config.metadata
        }
        withheld = tuple(name for each in _variables(config) for name in referred_to(each))
        return Task(
            id=folder.name,
            prompt=prompt,
            private=folder,
            image=replace(image, user=_user(config.agent.user), withheld=withheld),
            tags=tags,
            settings={name: value for name, value in settings.items() if value is not None},
            resources={"CPU": image.cpus} if image.cpus else {},
        )

    def image(self, folder: Path, table: EnvironmentTable, context: str) -> Image | None:
        is_built = (folder / context / "Dockerfile").is_file() and (self.build or not table.docker_image)
        if not (is_built or table.docker_image):
            return None
        return Image(
            name=None if is_built else table.docker_image,
            folder=context if is_built else None,
            build_timeout_s=table.build_timeout_sec,
            workdir=table.workdir,
            env=table.env,
            cpus=table.cpus,
            memory_bytes=table.memory_bytes,
        )

    def require_runnable(self, tasks: Sequence[Task], passed: Sequence[str]) -> None:
        configs = {task.private: read_config(task.private) for task in tasks if task.private}
        needing: defaultdict[str, list[str]] = defaultdict(list)
        for folder, config in configs.items():
            for feature in unsupported(folder, config):
                needing[feature].append(folder.name)
        if needing:
            features = "; ".join(f"{feature} ({listing(names, 3)})" for feature, names in needing.items())
            raise UsageError(
                f"Banyan does not support: {features}. "
                "Choose other tasks with --task, or leave these out with --option skip_unsupported=true."
            )
        for folder, config in configs.items():
            try:
                for variables in _variables(config):
                    resolved(variables, passed)
            except UsageError as error:
                raise UsageError(f"The task {folder.name} cannot run. {error}") from None

    def has_reference(self, task: Task) -> bool:
        return bool(task.private and (task.private / "solution/solve.sh").is_file())

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        episode = _Trial(self, task, workspace, grader)
        await episode.set_up()
        yield episode


class _Trial(Episode):
    benchmark: HarborTasks

    def __init__(self, benchmark: HarborTasks, task: Task, workspace: Path, grader: Grader) -> None:
        super().__init__(benchmark, task, workspace, grader)
        assert task.private and isinstance(grader, ContainerGrader)
        self._folder, self._config, self._inside = task.private, read_config(task.private), grader.inside

    async def set_up(self) -> None:
        inside, given = self._inside, self._folder / "environment"
        self._has_own_tests = (
            "tests" in (await inside.container.require("make /logs", f"{_LOGS} && ls /")).split()
        )
        if given.is_dir() and not (given / "Dockerfile").exists():
            await inside.put(given, inside.workdir)
        await _wait_for_health(inside, self._config.environment)

    async def run_reference(self, timeout_s: float) -> Ran:
        inside = self._inside
        await inside.put(self._folder / "solution", "/solution")
        env = {"DEBIAN_FRONTEND": "noninteractive", **self._config.solution.env}
        return await _run_script(inside, "/solution/solve.sh", timeout_s, inside.image.user, env)

    async def score(self, response: str) -> Score:
        inside, config = self._inside, self._config
        for hook in config.verifier.collect:
            await inside.run(hook.command, timeout_s=hook.timeout_sec, user=_user(hook.user))
        if not (table := config.verifier_environment):
            if not self._has_own_tests:  # What the agent put there could take part in the tests.
                await inside.container.require("clear /tests", "rm -rf /tests")
            await inside.put(self._folder / "tests", "/tests", owner="0:0")
            return await self._verify(inside)
        own = self.benchmark.image(self._folder, table, "tests")
        same = msgspec.structs.replace(table, docker_image=config.environment.docker_image)
        image = own or self.benchmark.image(self._folder, same, "environment")
        assert image
        no_network = inside.chosen_no_network
        if no_network is None:
            no_network = config.verifier_network != "public"
        settings = msgspec.structs.replace(inside.settings, no_network=no_network)
        async with open_container(self.task, image, settings, inside.claim) as apart:
            apart.log = inside.log
            await _wait_for_health(apart, table)
            for each in ("/logs/artifacts", *config.artifacts):
                await _hand_over(inside, apart, each if isinstance(each, str) else each.source)
            if not own:
                await apart.put(self._folder / "tests", "/tests", owner="0:0")
            return await self._verify(apart)

    async def _verify(self, inside: TaskContainer) -> Score:
        verifier = self._config.verifier
        await inside.container.require("clear the reward", f"rm -rf /logs/verifier/reward.*; {_LOGS}")
        ran = await _run_script(
            inside, "/tests/test.sh", verifier.timeout_sec, _user(verifier.user), verifier.env
        )
        if ran.returncode is None:
            return Score(0.0, note=f"The verifier was stopped after {verifier.timeout_sec:g} s.")
        if (found := await inside.container.run(_REWARD)).returncode != 0:
            raise BanyanError(
                f"The verifier exited with {ran.returncode} and wrote no /logs/verifier/reward.txt. "
                f"{tail(ran.output)}".strip()
            )
        score = read_reward(*found.output.split("\n", 1), key=self.benchmark.reward)
        return score if score.value == 1 else replace(score, note=tail(ran.output))


def read_reward(name: str, text: str, *, key: str) -> Score:
    """Of several figures, `key` names the score. The others are metrics."""
    try:
        found = (
            float(text)
            if name == "reward.txt"
            else msgspec.json.decode(text, type=dict[str, float | bool] | float)
        )
    except (ValueError, msgspec.DecodeError):
        found = math.nan
    if (not found and isinstance(found, dict)) or (isinstance(found, float) and not math.isfinite(found)):
        raise BanyanError(f"The verifier's {name} holds no reward: {one_line(text, 200)!r}.")
    if isinstance(found, float):
        return Score(found)
    if key not in found and (len(found) > 1 or key != _USUAL_KEY):
        raise BanyanError(
            f"The verifier's {name} has {listing(found)}, and no {key}. Name the score with --option reward=NAME."
        )
    figures = {each: float(value) for each, value in found.items()}
    return Score(figures.pop(key if key in figures else next(iter(figures))), figures)


async def _run_script(
    inside: TaskContainer, path: str, timeout_s: float, user: str | None, env: Mapping[str, str]
) -> Ran:
    """Its output goes by way of a file, so that a server that it starts keeps a place to write to."""
    await inside.container.require(f"run {path}", _EXECUTABLE, path)
    command = f'log=$(mktemp); {path} >"$log" 2>&1; code=$?; cat "$log"; exit $code'
    return await inside.run(command, timeout_s=timeout_s, user=user, env=env)


async def _wait_for_health(inside: TaskContainer, table: EnvironmentTable) -> None:
    began, failures = time.monotonic(), 0
    while check := table.healthcheck:
        is_early = time.monotonic() - began < check.start_period_sec
        if (ran := await inside.run(check.command, timeout_s=check.timeout_sec)).returncode == 0:
            return
        if not is_early and (failures := failures + 1) >= check.retries:
            raise BanyanError(f"The task's healthcheck failed {failures} times. {tail(ran.output)}".strip())
        await asyncio.sleep(check.start_interval_sec if is_early else check.interval_sec)


async def _hand_over(agents: TaskContainer, verifiers: TaskContainer, source: str) -> None:
    """Copy an artifact to the same path, if the agent made it."""
    path = PurePosixPath(agents.workdir, source)
    with tempfile.TemporaryFile(dir=agents.claim) as made, tempfile.TemporaryFile(dir=agents.claim) as plain:
        if await agents.container.pack(str(path), made):
            await asyncio.to_thread(_copy_plain_files, made, plain, path.name)
            await verifiers.container.require("take an artifact", 'mkdir -p "$1"', str(path.parent))
            await verifiers.container.unpack(plain, str(path.parent))
        else:  # If the copy failed, the verifier would take that for the agent's failure.
            await agents.container.require(f"hand over {path}", '[ ! -e "$1" ]', str(path))


def _copy_plain_files(source: IO[bytes], target: IO[bytes], top: str) -> None:
    """A link out of the artifact could lead to the verifier's own answers."""
    with tarfile.open(fileobj=source) as made, tarfile.open(fileobj=target, mode="w") as plain:
        for member in made:
            leads_out = member.issym() and ("/" not in member.name or ".." in member.linkname.split("/"))
            with suppress(tarfile.FilterError):
                if not leads_out and member.name.split("/")[0] == top:
                    tarfile.data_filter(member, "/nowhere")
                    member.mode &= 0o777
                    plain.addfile(member, made.extractfile(member) if member.isfile() else None)


def _variables(config: TaskConfig) -> list[Mapping[str, str]]:
    tables = (config.environment, config.verifier, config.verifier_environment, config.solution)
    return [each.env for each in tables if each]


def _user(given: str | int | None) -> str | None:
    return None if given is None else str(given)
