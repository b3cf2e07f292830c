"""The container of an attempt whose task has an image. The agent works in it, and its scorer's commands run in it."""

import asyncio
import os
import re
import secrets
import shutil
import tarfile
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any
from weakref import WeakValueDictionary

from banyan.core.errors import BanyanError, UsageError
from banyan.core.settings import Settings
from banyan.core.text import listing
from banyan.evals.benchmark import Grader, Image, Ran, Task
from banyan.machines.container_kinds import LASTING_PROCESSES, running_container
from banyan.machines.containers import ENGINES, Container, Engine

ENGINE_VARIABLE = "BANYAN_CONTAINER_ENGINE"
_REFERENCE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_MOST_PATCH_BYTES = 20_000_000
_PATCH_FOLDER = "/var/tmp/banyan-patch"
# With an index and objects of its own, so that the repository stays as the task made it.
_GIT = f"""set -e
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD"; own={_PATCH_FOLDER}
index=$(git rev-parse --git-path index); objects=$(git rev-parse --git-path objects)
mkdir -p $own/objects; [ -e $own/index ] || [ ! -e "$index" ] || cp -p "$index" $own/index
export GIT_INDEX_FILE=$own/index GIT_OBJECT_DIRECTORY=$own/objects GIT_ALTERNATE_OBJECT_DIRECTORIES="$objects"
echo __pycache__ >$own/ignored
git -c core.excludesFile=$own/ignored add --all 2>$own/errors || {{ cat $own/errors; exit 1; }}
"""
_DIFF = "git diff-index --cached --binary --no-ext-diff --no-textconv --no-renames"
_building: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


def engine() -> Engine:
    chosen = os.environ.get(ENGINE_VARIABLE, "").strip() or next(filter(shutil.which, ENGINES), None)
    if chosen is None:
        raise UsageError("These tasks run in containers, and neither podman nor docker is installed.")
    if chosen not in ENGINES:
        raise UsageError(f"{ENGINE_VARIABLE} must be podman or docker, not {chosen!r}.")
    # In Podman's own format, a Dockerfile's SHELL is passed over.
    return Engine(chosen, {"BUILDAH_FORMAT": "docker", **os.environ})


def referred_to(variables: Mapping[str, str]) -> list[str]:
    return [found[1] for found in map(_REFERENCE.fullmatch, variables.values()) if found]


def resolved(variables: Mapping[str, str], passed: Sequence[str]) -> dict[str, str]:
    """A value may be `${NAME}` or `${NAME:-default}`. A task gets only the variables that a person passed."""

    def value_of(text: str) -> str:
        if not (found := _REFERENCE.fullmatch(text)):
            return text
        if found[1] in passed and found[1] in os.environ:
            return os.environ[found[1]]
        if found[2] is None:
            raise UsageError(f"It needs the variable {found[1]}. Set it, and give --pass-env {found[1]}.")
        return found[2]

    return {name: value_of(text) for name, text in variables.items()}


@asynccontextmanager
async def open_container(
    task: Task, image: Image, settings: Settings, claim: Path
) -> AsyncIterator["TaskContainer"]:
    """`claim` is a folder that lasts as long as the attempt."""
    container = Container(engine(), f"banyan-task-{secrets.token_hex(6)}")
    name = await _built(container.engine, task, image) if image.folder else image.name
    assert name
    options = [f"--env={key}={value}" for key, value in resolved(image.env, settings.pass_env).items()]
    options += ["--network=none"] if settings.no_network else []
    options += [f"--cpus={min(image.cpus, os.cpu_count() or 1):g}"] if image.cpus else []
    options += [f"--memory={memory}"] if (memory := settings.memory_limit or image.memory_bytes) else []
    with container.tethered():
        try:
            await container.create(name, claim, [*options, f"--pids-limit={settings.process_limit}"])
            await container.start()
            script = "bash -c : && echo $(id -u):$(id -g) $PWD"
            ids, here = (await container.require("run bash", script, user=image.user)).split(" ", 1)
            workdir = image.workdir or ("/workspace" if here == "/" and task.workspace else here)
            if workdir != here:
                script = '[ -d "$1" ] || { mkdir -p "$1" && chown $2 "$1"; }'
                await container.require(f"make {workdir}", script, workdir, ids)
            yield TaskContainer(container, image, settings, claim, workdir, ids)
        finally:
            await asyncio.shield(container.remove())


async def _built(engine: Engine, task: Task, image: Image) -> str:
    """The engine's own cache makes this quick when nothing has changed."""
    assert task.private and image.folder
    folder = task.private / image.folder
    tag = "-".join(["banyan-task", *re.findall(r"[a-z0-9]+", f"{task.id[:100]} {image.folder}".lower())])
    async with _building.setdefault(folder, asyncio.Lock()):
        with tempfile.TemporaryDirectory() as temporary:
            options = (f"--tag={tag}", f"--iidfile={temporary}/id", str(folder))
            await engine.require(f"build {folder}", "build", *options, timeout_s=image.build_timeout_s)
            return Path(temporary, "id").read_text().strip()


@dataclass
class TaskContainer:
    container: Container
    image: Image
    settings: Settings
    claim: Path
    workdir: str
    ids: str
    """The agent's user and group, as numbers."""
    log: list[str] = field(default_factory=list)
    """The output of what `run` ran."""
    chosen_no_network: bool | None = None
    """What the person chose, if anything. It also holds for any further container that the scorer opens."""
    is_agent_done: bool = False
    _start: str | None = None

    def for_agent(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings of a tree that works here. No path of this machine can be seen, so none is named."""
        kept = {
            name: each for name, each in settings.items() if name not in ("hide", "allow_read", "allow_write")
        }
        notes = filter(None, (settings.get("append_system_prompt"), LASTING_PROCESSES))
        return kept | {
            "machine": running_container(self.container.engine.program, self.container.name, self.image.user),
            "workdir": self.workdir,
            "append_system_prompt": "\n\n".join(notes),
            "pass_env": [name for name in self.settings.pass_env if name not in self.image.withheld],
        }

    async def run(
        self,
        command: str,
        *,
        timeout_s: float,
        user: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Ran:
        """Run a command with bash. Without a `user`, as the image's own."""
        variables = resolved(env or {}, self.settings.pass_env)
        exited = await self.container.run(
            'exec bash -c "$1"',
            command,
            user=user,
            cwd=cwd or self.workdir,
            env=variables,
            timeout_s=timeout_s,
        )
        if exited.returncode and exited.errors.strip():  # The command's own errors are in its output.
            await self.container.require("run commands", "true", user=user)
        self.log.append(exited.output)
        return Ran(exited.returncode, exited.output)

    async def put(self, source: Path, target: str, *, owner: str | None = None) -> None:
        """Copy a file, or what a folder holds. By default it is the agent's user's."""
        top = PurePosixPath(target)
        if source.is_dir():
            folder, entries = target, {each.name: each for each in source.iterdir()}
        else:
            folder, entries = str(top.parent), {top.name: source}

        def pack(file: IO[bytes]) -> None:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name, path in entries.items():
                    archive.add(path, name)

        await self.container.require("make a folder", 'mkdir -p "$1"', folder)
        if entries:
            with tempfile.TemporaryFile(dir=self.claim) as file:
                await asyncio.to_thread(pack, file)
                await self.container.unpack(file, folder)
            script = 'cd "$1" && shift && chown -hR -- "$@"'
            await self.container.require("hand over files", script, folder, owner or self.ids, *entries)

    async def packed_workdir(self) -> bytes:
        """A tar archive. Empty if the agent works in `/`, which holds the whole image."""
        with tempfile.TemporaryFile(dir=self.claim) as file:
            is_packed = self.workdir != "/" and await self.container.pack(f"{self.workdir}/.", file)
            return await asyncio.to_thread(file.read) if is_packed else b""

    async def note_start(self) -> None:
        """Remember the files, if the agent works in the top of a git repository and the image has git."""
        script = f"[ -e .git ] || exit 1\n{_GIT}git write-tree"
        exited = await self.container.run(script, user=self.image.user, cwd=self.workdir)
        self._start = exited.output.strip() if exited.returncode == 0 else None

    async def patch(self) -> bytes | None:
        """What has changed since `note_start`, committed or not. Raises BanyanError if that is lost."""
        if self._start is None:
            return None
        script = f'{_GIT}{_DIFF} "$1" >$own/patch'
        exited = await self.container.run(script, self._start, user=self.image.user, cwd=self.workdir)
        if exited.returncode != 0:
            raise BanyanError(exited.last_words)
        with tempfile.TemporaryFile(dir=self.claim) as file:
            words = ("exec", "--user=0", self.container.name, "head", "-c", str(_MOST_PATCH_BYTES + 1))
            exited = await self.container.engine.call(*words, f"{_PATCH_FOLDER}/patch", stdout=file)
            file.seek(0)
            if len(patch := file.read(_MOST_PATCH_BYTES + 1)) > _MOST_PATCH_BYTES or exited.returncode != 0:
                raise BanyanError(exited.last_words or "It is over 20 MB.")
            return patch


@dataclass(frozen=True)
class ContainerGrader:
    """`workspace` stands for the container's working folder. Any other path is copied in, to the same path."""

    inside: TaskContainer
    workspace: Path
    outside: Grader

    async def run(self, command: str, *, cwd: Path, timeout_s: float = 60, read: Sequence[Path] = ()) -> Ran:
        inside = self.inside
        is_own = cwd.is_relative_to(self.workspace)
        copied = [*read, *([] if is_own else [cwd])]
        if copied and not inside.is_agent_done:
            raise UsageError(f"{listing(map(str, copied))} cannot be put where the agent is still at work.")
        for path in copied:
            await inside.put(path, str(path))
        there = PurePosixPath(inside.workdir, cwd.relative_to(self.workspace)) if is_own else cwd
        command = f"export PYTHONPYCACHEPREFIX=$(mktemp -d)\n{command}"  # The agent could forge bytecode.
        return await inside.run(command, timeout_s=timeout_s, user=inside.image.user, cwd=str(there))

    async def ask(self, prompt: str) -> str:
        return await self.outside.ask(prompt)
