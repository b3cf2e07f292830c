"""The host's handle on one fork server."""

import asyncio
import json
import os
import re
import signal
import socket
import tempfile
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from banyan import guest
from banyan.core.errors import KernelError
from banyan.guest import wire
from banyan.guest.processes import kill_sessions
from banyan.kernel.spec import clean_environment

# The pure Python libraries that a kernel may borrow from Banyan's environment, if its interpreter lacks them.
_LENT = (
    *("IPython", "asttokens", "chardet", "cloudpickle", "decorator", "executing"),
    *("ipython_pygments_lexers", "pexpect", "pip", "prompt_toolkit", "ptyprocess", "pure_eval", "pygments"),
    *("stack_data", "traitlets", "typing_extensions", "wcwidth"),
)
_EXIT_S = 5


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    ended: asyncio.Future[str]
    """Gives the cause, once the process and all that it started have been killed."""


class ForkServer:
    """Starts when it is made. Its kernels end with it, and it ends when the host's socket closes."""

    def __init__(self, python: str, scratch: Path, *, fork: bool) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        self._asked: deque[asyncio.Future[Process]] = deque()
        self._running: dict[int, Process] = {}
        self._failure: str | None = None
        self._task = asyncio.create_task(self._run(python, scratch, theirs, "fork" if fork else "spawn"))

    @property
    def alive(self) -> bool:
        return self._failure is None

    async def launch(self, fds: list[int]) -> Process:
        """Start a kernel with these descriptors. If the caller gives up, closing them ends that kernel."""
        if self._failure is not None:
            raise KernelError(self._failure)
        with suppress(ConnectionError):  # The server has died, and its task is about to say why.
            socket.send_fds(self._socket, [b"k"], fds)
        self._asked.append(asyncio.get_running_loop().create_future())
        return await self._asked[-1]

    async def aclose(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        if not (await asyncio.wait([self._task], timeout=_EXIT_S))[0]:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self, python: str, scratch: Path, theirs: socket.socket, mode: str) -> None:
        failure = "it was stopped"
        try:
            with theirs, tempfile.TemporaryFile(dir=scratch) as log:
                process = await asyncio.create_subprocess_exec(
                    *boot_command(python, mode),
                    str(theirs.fileno()),
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=asyncio.subprocess.DEVNULL,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    env=clean_environment(),
                    cwd="/",
                    start_new_session=True,
                )
                theirs.close()
                try:
                    await self._read_reports()
                except BaseException:
                    process.kill()
                    raise
                finally:
                    returncode = await process.wait()
                log.seek(0)
                failure = (
                    f"{describe_exit(returncode)}. {log.read()[-1000:].decode(errors='replace')}".strip()
                )
        except OSError as error:
            failure = str(error)
        finally:
            await self._fail(f"The fork server of {python} ended: {failure}")

    async def _read_reports(self) -> None:
        loop = asyncio.get_running_loop()
        data = b""
        with suppress(ConnectionError):
            while received := await loop.sock_recv(self._socket, 1 << 16):
                data += received
                whole = len(data) - len(data) % wire.REPORT.size
                for report in wire.REPORT.iter_unpack(data[:whole]):
                    self._on_report(*report)
                data = data[whole:]

    def _on_report(self, kind: int, pid: int, code: int) -> None:
        if kind == wire.EXITED:
            self._running.pop(pid).ended.set_result(describe_exit(code))
            return
        asked = self._asked.popleft()
        if kind == wire.FORKED:
            self._running[pid] = Process(pid, asked.get_loop().create_future())
            if not asked.done():
                asked.set_result(self._running[pid])
        elif not asked.done():
            asked.set_exception(KernelError(f"Could not start a kernel: {os.strerror(code)}."))

    async def _fail(self, failure: str) -> None:
        self._failure = failure
        self._socket.close()
        for asked in self._asked:
            if not asked.done():
                asked.set_exception(KernelError(failure))
        try:
            if self._running:
                await asyncio.to_thread(kill_sessions, set(self._running))
        finally:
            for process in self._running.values():
                process.ended.set_result("its fork server ended")


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exit code {returncode}"
    try:
        name = signal.Signals(-returncode).name
    except ValueError:
        name = str(-returncode)
    return f"signal {name}"


def boot_command(python: str, mode: str) -> list[str]:
    """The command for a fork server or a fresh kernel, up to its descriptors."""
    boot = str(Path(guest.__file__).with_name("boot.py"))
    # -u also unbuffers C's stdio, which keeps its output in order with Python's.
    return [python, "-P", "-u", "-X", "utf8", boot, json.dumps(lent_folders()), mode]


@cache
def lent_folders() -> dict[str, str]:
    folders = {}
    for name in _LENT:
        if (spec := find_spec(name)) and spec.origin:
            folders[name] = str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])
    # chardet's compiled wheel keeps its shared code in a module beside the package.
    for record in Path(folders["chardet"]).glob("chardet-*.dist-info/RECORD"):
        folders |= dict.fromkeys(re.findall(r"(?m)^(\w+)\.[^/]*,", record.read_text()), folders["chardet"])
    return folders
