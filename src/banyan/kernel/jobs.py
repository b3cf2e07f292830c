"""Background jobs. Each is a folder and a supervisor process, and outlives the kernel and the host.

No process id is kept. The supervisor holds a named pipe open while the command runs, and a job's processes
are known by a variable in their environment.
"""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from banyan.core.errors import KernelError, UsageError
from banyan.core.files import open_regular
from banyan.core.text import shorten
from banyan.guest.confine.plan import WRITE
from banyan.guest.processes import kill_sessions, members, send_signal
from banyan.kernel import supervisor
from banyan.kernel.files import Folder
from banyan.kernel.grant import Grant, Layout
from banyan.kernel.output import plain
from banyan.kernel.sandbox import private_tmp
from banyan.kernel.sandbox.downloads import lend
from banyan.kernel.sandbox.networks import network_for
from banyan.kernel.sandbox.planning import make_plan
from banyan.kernel.spec import UNATTENDED, clean_environment

_MARKER = "BANYAN_JOB"
_STATUS_BYTES = 16
# macOS does not always report that a named pipe has lost its writers.
_RECHECK_S = None if sys.platform == "linux" else 1


@dataclass(frozen=True, slots=True)
class JobEnd:
    returncode: int | None
    """Negative for a signal. None if the job was lost: its supervisor was killed, or never started."""
    output: str


async def start_job(
    folder: Path,
    command: str,
    *,
    cwd: Path,
    env: Mapping[str, str],
    grant: Grant | None = None,
    memory_limit: int | None = None,
    process_limit: int | None = None,
    input: bytes | None = None,
    timeout_s: float | None = None,
) -> int:
    """Start `command` in bash, in a `folder` that no job has used. Returns its pid, or raises KernelError.

    `cwd` and `env` reach only the command, once it is confined. It cannot write to `folder`.
    """
    if "\0" in command:
        raise UsageError("A command cannot contain a NUL character.")
    folder = folder.resolve()
    marker = {_MARKER: str(folder)}
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        await lend(grant)
        layout = None if grant is None else Layout(grant)
        if layout is not None and layout.access(folder) == WRITE:
            layout = Layout(replace(layout.grant, read=(*layout.grant.read, folder)))
        plan = make_plan(layout, memory_limit, process_limit)
        await private_tmp.refresh(plan)
        network = await network_for(grant)
        order: dict[str, object] = {
            "cwd": str(cwd.absolute()),
            "env": {**env, **UNATTENDED, **marker},
            "plan": plan,
        }
        order["timeout_s"] = timeout_s
        os.mkfifo(folder / "alive", 0o600)
        with Folder(folder) as files:
            contents = {"command": os.fsencode(command), "status": b" " * _STATUS_BYTES}
            for name, data in (contents | ({"input": input} if input else {})).items():
                with files.create(name) as file:
                    file.write(data)
        alive = os.open(folder / "alive", os.O_RDWR)
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", supervisor.__file__, folder, str(alive)),
                network.label if network else "",
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=[alive, *(network.fds if network else ())],
                cwd="/",
                env=clean_environment() | marker,
                start_new_session=True,
            )
        finally:
            os.close(alive)
    except (OSError, ValueError) as error:
        raise KernelError(f"The job could not start: {error}") from error
    _, errors = await process.communicate(json.dumps(order).encode())
    if process.returncode:
        detail = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise KernelError(f"The job could not start: {detail or 'its supervisor was killed'}")
    return int(errors.split()[-1])


async def wait_job(folder: Path, *, max_chars: int = 4000) -> JobEnd:
    """Wait until the command exits. Unless the job was lost, its leftovers run on until `stop_job`."""
    await _exit(folder)
    returncode = None
    with suppress(OSError, ValueError), open_regular(folder / "status") as file:
        returncode = int(file.read(_STATUS_BYTES))
    if returncode is None:
        await asyncio.to_thread(lambda: kill_sessions(_sessions(folder)))
    return JobEnd(returncode, await asyncio.to_thread(job_output, folder, max_chars))


def job_output(folder: Path, max_chars: int) -> str:
    """The head and tail of the output so far."""
    parts: dict[int, bytes] = {}
    with suppress(OSError):
        numbers = sorted(int(p.suffix[1:]) for p in folder.glob("output.*") if p.suffix[1:].isdecimal())
        for number in dict.fromkeys(numbers[:1] + numbers[-2:]):
            with suppress(OSError), open_regular(folder / f"output.{number}") as file:
                parts[number] = file.read(supervisor.PART_BYTES)
    dropped = (max(parts, default=-1) + 1 - len(parts)) * supervisor.PART_BYTES
    gap = f"\n[... {dropped:,} bytes were not kept ...]\n".encode() if dropped else b""
    data = parts.pop(0, b"") + gap + b"".join(parts.values())
    return shorten(plain(data.decode(errors="replace")), max_chars, f"see {folder}/output.*", dropped=dropped)


async def stop_job(folder: Path, *, grace_s: float = 2) -> None:
    """End the command and all that it started: SIGTERM, then SIGKILL. Harmless if nothing is left."""
    sessions = await asyncio.to_thread(_sessions, folder)
    if not sessions:
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        await asyncio.to_thread(_signal_command, sessions, number)
        with suppress(TimeoutError):
            await asyncio.wait_for(_exit(folder), grace_s)
            break
    await asyncio.to_thread(kill_sessions, sessions)


async def _exit(folder: Path) -> None:
    """Return once nothing holds the job's pipe open for writing."""
    try:
        fd = os.open(folder / "alive", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    try:
        loop.add_reader(fd, readable.set)
        while True:
            with suppress(BlockingIOError):
                if not os.read(fd, 1 << 16):
                    return
            readable.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(readable.wait(), _RECHECK_S)
    finally:
        loop.remove_reader(fd)
        os.close(fd)


def _sessions(folder: Path) -> set[int]:
    """The terminal sessions in which some process carries this job's marker."""
    import psutil

    marker = str(folder.resolve())
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if psutil.Process(pid).environ().get(_MARKER) == marker:
                found.add(os.getsid(pid))
    return found - {os.getsid(0)}


def _signal_command(sessions: set[int], number: int) -> None:
    """Signal all but the supervisor, which has the status to record."""
    import psutil

    groups = set()
    for pid in members(sessions):
        with suppress(psutil.Error, OSError):
            if (command := psutil.Process(pid).cmdline()) and supervisor.__file__ not in command:
                groups.add(os.getpgid(pid))
    # Whole groups at once: a shell that saw its child die first would go on with its script.
    send_signal((-group for group in sorted(groups)), number)
