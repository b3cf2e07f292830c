"""Shell commands: `bash()`, and the one runner behind it, `!cmd`, `%%bash` and `%pip`."""

import asyncio
import contextvars
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from . import host, interrupts, streams
from .ends import Ends
from .processes import Tether, descendants, send_signal

KEPT_BYTES = 16 << 20  # at each end of a command's output
MAX_ARGUMENT_BYTES = 100_000  # Linux refuses a single argument over 128 KiB.
_TERMINATE_GRACE_S = 0.3
_EXIT_CHECK_MS = 50
_PIPE_BYTES = 1 << 20

_foreground: set["Command"] = set()


def in_foreground() -> bool:
    """Whether the running cell has a command running."""
    return any(command.context.copy().run(streams.in_foreground) for command in list(_foreground))


class Command:
    """A script in a process group of its own. With `echo` its output is shown, and otherwise kept."""

    def __init__(self, script: str, *, echo: bool = False, cwd: Any = None) -> None:
        self.output = Ends(KEPT_BYTES)
        self.context = contextvars.copy_context()
        self._script = script
        self._cwd = cwd
        self._sink: Callable[[bytes], None] = streams.echo if echo else self.output.add
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> int:
        with self._running() as ended:
            return ended.result()

    async def run_async(self) -> int:
        with self._running() as ended:
            return await asyncio.wrap_future(ended)

    @contextmanager
    def _running(self) -> Iterator[Future[int]]:
        ended: Future[int] = Future()
        ended.set_running_or_notify_cancel()
        try:
            with interrupts.held():
                self._process = self._start()
                _foreground.add(self)
                pump = (self._pump, self._process, ended)
                threading.Thread(target=self.context.run, args=pump, name="command", daemon=True).start()
            yield ended
        except BaseException:
            if self._process is not None:
                with interrupts.held():
                    self._kill(self._process.pid, ended)
                if self.output.size:
                    streams.say(self.output.text().removesuffix("\n"))
            raise
        finally:
            _foreground.discard(self)

    def _start(self) -> subprocess.Popen[bytes]:
        with ExitStack() as stack:
            tether = Tether()
            stack.callback(tether.close)
            script, fds = os.fsencode(self._script), list(tether.fds)
            if len(script) > MAX_ARGUMENT_BYTES:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.write(script)
                file.seek(0)
                fds.append(file.fileno())
                script = b'eval "$(cat <&%d)"' % file.fileno()
            process = subprocess.Popen(
                [shutil.which("bash") or "/bin/bash", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self._cwd,
                pass_fds=fds,
                process_group=0,
            )
            tether.tie(process.pid)
            return process

    def _pump(self, process: subprocess.Popen[bytes], ended: Future[int]) -> None:
        """Read until the command exits. What it left running may hold the pipe: that output is background."""
        assert process.stdout is not None
        with process.stdout as pipe:
            poller = select.poll()
            poller.register(pipe, select.POLLIN)
            try:
                while True:
                    exited = process.poll() is not None
                    if poller.poll(0 if exited else _EXIT_CHECK_MS):
                        if not (data := os.read(pipe.fileno(), _PIPE_BYTES)):
                            break
                        self._sink(data)
                    if exited:
                        break
            finally:
                ended.set_result(process.wait())
            while data := os.read(pipe.fileno(), 1 << 16):
                streams.emit(data, background=True)

    @staticmethod
    def _kill(pid: int, ended: Future[int]) -> None:
        # Descendants too, since programs such as `timeout` move to a group of their own.
        targets = [-pid, *descendants(pid)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            send_signal(targets, number)
            with suppress(TimeoutError):
                ended.result(_TERMINATE_GRACE_S)


@dataclass(frozen=True, repr=False)
class Completed:
    """A command that has ended: `.returncode`, and `.output` (stdout and stderr together)."""

    returncode: int | None
    output: str

    def __repr__(self) -> str:
        ending = (
            "lost: its exit code is unknown" if self.returncode is None else f"exit code {self.returncode}"
        )
        return "\n".join(filter(None, [self.output.removesuffix("\n"), f"[{ending}]"]))


@dataclass(frozen=True)
class Job:
    """A background command. It outlives the cell and the kernel, and this handle stays valid."""

    id: str

    async def wait(self, timeout_s: float | None = None) -> Completed:
        """Wait for the exit; gives `.returncode` (None if the job was lost) and `.output`.

        After `timeout_s` it raises TimeoutError, and the job goes on.
        """
        end = await host.request("job.wait", {"id": self.id, "timeout_s": timeout_s})
        return Completed(end["returncode"], end["output"])

    async def output(self) -> str:
        """The output so far: its head and tail, if it is long."""
        return str(await host.request("job.output", {"id": self.id}))

    async def kill(self) -> None:
        """End the job and all that it started. Harmless if it has ended."""
        await host.request("job.kill", {"id": self.id})


async def bash(
    command: str,
    *,
    background: bool = False,
    service: bool = False,
    cwd: str | os.PathLike[str] | None = None,
) -> Completed | Job:
    """Run a shell command, with no stdin. A failure does not raise: check `.returncode`.

        done = await bash("pytest -q")                    # done.returncode, done.output
        job = await bash("./train.sh", background=True)   # returns at once; its exit wakes you
        server = await bash("npm start", service=True)    # the same, but the run does not wait for it

    A job has `await job.wait(timeout_s=None)`, `await job.output()` and `await job.kill()`.
    A foreground command counts against the cell's time limit, so start long work in the background.
    Each call is a new shell: use `cwd`, `os.chdir` or `os.environ` for what should last.
    """
    if not isinstance(command, str):
        raise TypeError(f"The command must be one string, not {type(command).__name__}.")
    if background or service:
        folder = os.path.abspath(cwd or ".")
        job = {"command": command, "cwd": folder, "env": dict(os.environ), "service": service}
        return Job((await host.request("job.start", job))["id"])
    run = Command(command, cwd=cwd)
    return Completed(await run.run_async(), run.output.text())
