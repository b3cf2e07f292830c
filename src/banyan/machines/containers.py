"""One container, through the command line that Docker and Podman share.

Each container that we make is labelled with its *claim*: a path on this machine. One whose claim no longer exists
is an orphan, and is removed when the next one is made.
"""

import asyncio
import csv
import io
import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socket import gethostname
from typing import IO, NamedTuple

from banyan.core.errors import UsageError
from banyan.core.text import one_line
from banyan.machines import lent_python

ENGINES = ("podman", "docker")
PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 10, -1)), "python")
_MOST_BYTES = 1_000_000
_PATIENCE_S, _DOWNLOAD_S = 600, 3600
# As the first process, a shell that waits also collects the processes that others leave behind.
_IDLE = "trap exit TERM; while :; do sleep 86400 & wait; done"
_HAS_PYTHON = f"""for python in {shlex.join([*PYTHONS, lent_python.PYTHON])}; do
    "$python" -I -c 'import asyncio, ctypes, json, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && exit
done; exit 1"""


class Exited(NamedTuple):
    returncode: int | None
    """None if it was given up on at its deadline."""
    output: str
    errors: str
    """Of the engine itself. Like `output`, only the last megabyte."""

    @property
    def last_words(self) -> str:
        lines = f"{self.output}\n{self.errors}".strip().splitlines()[-3:]
        return "It took too long." if self.returncode is None else one_line(" ".join(lines), 600)


@dataclass(frozen=True)
class Engine:
    program: str
    env: Mapping[str, str]

    async def call(
        self,
        *words: str,
        timeout_s: float = _PATIENCE_S,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> Exited:
        try:
            process = await asyncio.create_subprocess_exec(
                self.program,
                *words,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.env,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"{self.program} cannot be run: {error.strerror}. Is it installed?") from None
        output, errors, returncode = bytearray(), bytearray(), None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await asyncio.gather(_keep_end(process.stdout, output), _keep_end(process.stderr, errors))
                    returncode = await process.wait()
        finally:
            process._transport.close()  # type: ignore[attr-defined]  # It kills the process, if that still runs.
        return Exited(returncode, output.decode(errors="replace"), errors.decode(errors="replace"))

    async def require(
        self, purpose: str, *words: str, timeout_s: float = _PATIENCE_S, stdin: IO[bytes] | None = None
    ) -> str:
        """The output of a command that must succeed. `purpose` follows "could not" in the UsageError."""
        exited = await self.call(*words, timeout_s=timeout_s, stdin=stdin)
        if exited.returncode != 0:
            raise UsageError(f"{self.program} could not {purpose}: {exited.last_words}")
        return exited.output.strip()

    async def names(self, *filters: str) -> list[str]:
        options = [f"--filter={each}" for each in filters]
        listed = await self.require("list its containers", "ps", "--all", "--format={{.Names}}", *options)
        return listed.split()

    async def remove_orphans(self) -> None:
        if not (names := await self.names(f"label={_owner()}")):
            return
        # Some may be gone by now, which is an error that leaves the others' lines.
        found = await self.call("inspect", "--format={{json .Config.Labels}}", *names)
        for labels in map(json.loads, filter(None, found.output.splitlines())):
            try:
                os.lstat(labels["banyan.claim"])
            except FileNotFoundError:
                await self.call("rm", "--force", "--volumes", labels["banyan.name"])


@dataclass(frozen=True)
class Container:
    engine: Engine
    name: str

    async def create(self, image: str, claim: Path, options: Sequence[str]) -> None:
        """The engine downloads the image if it must. `claim` has to exist already."""
        await self.engine.remove_orphans()
        labels = (_owner(), f"banyan.claim={claim}", f"banyan.name={self.name}")
        await self.engine.require(
            f"make a container of {image}",
            *("create", f"--name={self.name}", "--stop-timeout=0", *(f"--label={each}" for each in labels)),
            *(*options, "--", image, *([] if "--entrypoint=sh" in options else ["sh"]), "-c", _IDLE),
            timeout_s=_DOWNLOAD_S,
        )

    async def exists(self) -> bool:
        return self.name in await self.engine.names(f"name={self.name}")

    async def start(self) -> None:
        """Harmless if it runs already."""
        await self.engine.require("start the container", "start", self.name)

    async def remove(self) -> None:
        exited = await self.engine.call("rm", "--force", "--volumes", self.name)
        if exited.returncode != 0 and await self.exists():
            raise UsageError(f"{self.engine.program} could not remove {self.name}: {exited.last_words}")

    @contextmanager
    def tethered(self) -> Iterator[None]:
        """If this process dies inside the block, however it does, another removes the container."""
        theirs, ours = os.pipe()
        script = 'exec 3<&0; (read _ <&3 || exec "$0" rm --force --volumes "$1") >/dev/null 2>&1 &'
        try:
            command = ["/bin/sh", "-c", script, self.engine.program, self.name]
            subprocess.run(command, stdin=theirs, env=self.engine.env, cwd="/", start_new_session=True)
            yield
            os.write(ours, b"\n")
        finally:
            os.close(theirs)
            os.close(ours)

    def command(self, *options: str) -> list[str]:
        """With a program after it, it runs that in the container, with stdin connected."""
        return [self.engine.program, "exec", "-i", *options, self.name]

    async def run(
        self,
        script: str,
        *arguments: str,
        user: str | None = "0",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float = _PATIENCE_S,
    ) -> Exited:
        """Run a script with `sh`. One that passes its deadline goes on until the container is removed."""
        options = [f"--env={name}={value}" for name, value in (env or {}).items()]
        options += [f"--{name}={value}" for name, value in (("user", user), ("workdir", cwd)) if value]
        words = ("exec", *options, self.name, "sh", "-c", f"exec 2>&1\n{script}", "sh", *arguments)
        return await self.engine.call(*words, timeout_s=timeout_s)

    async def require(self, purpose: str, script: str, *arguments: str, user: str | None = "0") -> str:
        exited = await self.run(script, *arguments, user=user)
        if exited.returncode != 0:
            raise UsageError(f"The container could not {purpose}: {exited.last_words}")
        return exited.output.strip()

    async def unpack(self, archive: IO[bytes], folder: str) -> None:
        """Unpack a tar archive in a folder of the container, which must exist."""
        archive.flush()
        os.lseek(archive.fileno(), 0, os.SEEK_SET)
        await self.engine.require(
            f"copy files to {folder}", "cp", "-", f"{self.name}:{folder}", stdin=archive
        )

    async def pack(self, path: str, archive: IO[bytes]) -> bool:
        """Write a tar archive whose one top entry is this file or folder. Returns whether that worked."""
        exited = await self.engine.call("cp", f"{self.name}:{path}", "-", stdout=archive)
        archive.seek(0)
        return exited.returncode == 0

    async def supply_python(self) -> None:
        """Lend it ours, unless it has one that suits. That is put on no PATH, so the image's programs never see it."""
        if (await self.run(_HAS_PYTHON)).returncode == 0:
            return
        try:
            with tempfile.TemporaryFile() as archive:
                await asyncio.to_thread(lent_python.pack, archive)
                await self.unpack(archive, "/")
            await self.require("run it", '"$1" -I -c "import asyncio, ctypes"', lent_python.PYTHON)
        except (OSError, UsageError) as error:
            raise UsageError(
                f"The image has no Python 3.11 or later on its PATH, and ours cannot be lent to it: "
                f"{str(error).rstrip('.')}. Add one to the image."
            ) from None


def mount(source: Path, target: str | Path, *, writable: bool) -> str:
    """An option of `create`. Both engines read it as a line of CSV."""
    fields = ["type=bind", f"source={source}", f"target={target}", *([] if writable else ["readonly"])]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def _owner() -> str:
    """Claims mean something only to this user of this machine, and an engine may serve others."""
    return f"banyan.owner={os.geteuid()}@{gethostname()}"


async def _keep_end(stream: asyncio.StreamReader | None, kept: bytearray) -> None:
    while stream and (piece := await stream.read(1 << 16)):
        kept += piece
        del kept[:-_MOST_BYTES]
