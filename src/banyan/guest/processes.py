"""Finding and ending processes, with the standard library alone."""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path


def send_signal(pids: Iterable[int], number: int) -> None:
    """Signal those of `pids` that still exist. A negative id names a process group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def members(sessions: Collection[int]) -> set[int]:
    """The processes of these terminal sessions."""
    if sys.platform == "linux":
        names = os.listdir("/proc")
    else:
        names = subprocess.run(["/bin/ps", "-axo", "pid="], capture_output=True, text=True).stdout.split()
    found = set()
    for pid in map(int, filter(str.isdigit, names)):
        try:
            if os.getsid(pid) in sessions:
                found.add(pid)
        except OSError:
            continue
    return found


def kill_sessions(sessions: Collection[int]) -> None:
    """Kill every process of these terminal sessions, and any that they start meanwhile."""
    killed: set[int] = set()
    while sessions and (fresh := members(sessions) - killed):
        send_signal(fresh, signal.SIGKILL)
        killed |= fresh


def descendants(pid: int) -> list[int]:
    """The processes below `pid`, where the system lists them (Linux)."""
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for listing in Path(f"/proc/{parent}/task").glob("*/children"):
                found.extend(map(int, listing.read_text().split()))
    return found[1:]


class Tether:
    """Has Linux kill a process group when the fork server dies, even if no other process is left to do it.

    The server alone holds the write end of a pipe, the lifeline. Each tether is a read end that delivers
    SIGKILL in place of SIGIO. It works for as long as some process keeps one of `fds` open.
    """

    lifeline: int | None = None

    def __init__(self) -> None:
        self.fds: list[int] = []
        if sys.platform == "linux" and self.lifeline is not None:
            # Opened anew, because the owner of a signal belongs to the open file and a copy would share it.
            with suppress(OSError):
                self.fds.append(os.open(f"/proc/self/fd/{self.lifeline}", os.O_RDONLY | os.O_NONBLOCK))

    def tie(self, group: int) -> None:
        if sys.platform == "linux":
            for fd in self.fds:
                fcntl.fcntl(fd, fcntl.F_SETOWN, -group)
                fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())
