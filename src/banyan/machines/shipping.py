"""Starting our code on another machine, which needs only `sh` and a Python. The code is sent once for each digest."""

import asyncio
import hashlib
import io
import os
import shlex
import signal
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from banyan.core.bulk import PIECE_BYTES
from banyan.core.errors import UsageError
from banyan.core.text import one_line
from banyan.guest.processes import send_signal
from banyan.kernel.forkserver import describe_exit, lent_folders
from banyan.machines import arrival
from banyan.machines.containers import PYTHONS
from banyan.machines.kinds import Route

_LIBRARIES = ("banyan", "cronsim", "pathspec", "platformdirs", "yaml")
_LEFT_OUT = (".pyc", ".so", ".pyd", ".exe", ".pyi")
_GREETING_S, _DELIVERY_S, _EXIT_S = 60, 900, 5
_SHELL = """{{
for python in {pythons}; do
    "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' </dev/null >/dev/null 2>&1 &&
        exec "$python" -I -X utf8 -c {arrival}
done
echo "It has no Python 3.11 or later ($(python3 -V 2>/dev/null </dev/null || echo none) is on its PATH)." \\
    "Install one there, or give its path with --python." >&2
exit 1
}}
"""


class Pipe:
    """The running command that reaches a machine."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self.reader, self.writer = process, process.stdout, process.stdin
        self._errors = b""
        self._listening = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        assert self._process.stderr
        while said := await self._process.stderr.read(1 << 16):
            self._errors = (self._errors + said)[-2000:]

    async def close(self, patience_s: float = _EXIT_S) -> str:
        """End the command, if it does not end by itself. Returns its last words."""
        self.writer.close()
        if not (await asyncio.wait([self._listening], timeout=patience_s))[0]:
            self._listening.cancel()
        exiting = asyncio.ensure_future(self._process.wait())
        if not (await asyncio.wait([exiting], timeout=0.2))[0]:
            if self._process.returncode is None:
                send_signal([-self._process.pid], signal.SIGKILL)
            self._process._transport.close()  # type: ignore[attr-defined]  # Others may hold its pipes.
        lines = self._errors.decode(errors="replace").strip().splitlines()[-3:]
        return one_line(" ".join(lines), 600) or f"The command ended with {describe_exit(await exiting)}."

    async def hear(self, limit_s: float) -> str:
        async with asyncio.timeout(limit_s):
            while line := (await self.reader.readline()).decode(errors="replace"):
                if line.startswith(arrival.MARK):
                    return line.removeprefix(arrival.MARK).strip()
        raise EOFError


async def reach(route: Route, pythons: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Pipe:
    """A pipe with our far side at its other end. Raises UsageError with the cause."""
    digest = await asyncio.to_thread(_digest)
    script = _SHELL.format(
        pythons=shlex.join([*PYTHONS, *route.pythons, *pythons]),
        arrival=shlex.join([Path(arrival.__file__).read_text(), route.state or "", digest]),
    )
    try:
        # No argument needs quoting, so it does not matter whether the command passes them through a shell.
        process = await asyncio.create_subprocess_exec(
            *route.command,
            "sh",
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd if cwd.is_dir() else "/",
            env=env,
            limit=PIECE_BYTES,
            start_new_session=True,
        )
    except OSError as error:
        raise UsageError(f"{route.command[0]} cannot be run: {error.strerror}.") from None
    pipe = Pipe(process)
    try:
        pipe.writer.write(os.fsencode(script))
        if await pipe.hear(_GREETING_S) == "send":
            archive = await asyncio.to_thread(pack)
            pipe.writer.write(b"%d\n%s" % (len(archive), archive))
            await pipe.hear(_DELIVERY_S)
    except TimeoutError:
        await pipe.close(0)
        raise UsageError("It does not answer. The command must pass on stdin, and ask nothing.") from None
    except (EOFError, OSError, ValueError):
        raise UsageError(await pipe.close()) from None
    except BaseException:
        await pipe.close(0)
        raise
    return pipe


@cache
def _digest() -> str:
    digest = hashlib.sha256()
    for name, content in _files():
        digest.update(b"%s\0%d\0%s" % (name.encode(), len(content), content))
    return digest.hexdigest()[:24]


def pack() -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in _files():
            archive.writestr(name, content)
    return file.getvalue()


def _files() -> Iterator[tuple[str, bytes]]:
    """Ours and those of our libraries, without what is compiled. `stand_ins` has the two that need to be."""
    for name in (*_LIBRARIES, *lent_folders()):
        spec = find_spec(name)
        assert spec and spec.origin
        top = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            if path.suffix not in _LEFT_OUT and "__pycache__" not in path.parts and path.is_file():
                yield str(path.relative_to(top.parent)), path.read_bytes()
