"""The fork server: it starts kernels, reports how they end, and ends them when the host goes."""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import heap, wire
from .processes import kill_sessions, send_signal

Launch = Callable[[list[int]], object]


def main(lent: dict[str, str], mode: str, fds: list[int]) -> None:
    """`mode` is "fork" or "spawn" for a server, and "kernel" for a process that a spawning one starts."""
    if mode == "spawn":
        KernelForker(fds[0], _exec_kernel).serve()
        return
    from .repl import CellRunner

    repl = CellRunner(lent)
    gc.enable()
    if mode == "kernel":
        repl.serve(fds)
    repl.warm()
    gc.collect()
    _plugs = heap.plug_holes()
    gc.freeze()  # A collection in a kernel would otherwise write to every shared page.
    KernelForker(fds[0], repl.serve).serve()


def _exec_kernel(fds: list[int]) -> NoReturn:
    for fd in fds:
        os.set_inheritable(fd, True)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:-2], "kernel", *map(str, fds)])


class KernelForker:
    def __init__(self, control: int, launch: Launch) -> None:
        self._control = socket.socket(fileno=control)
        self._launch = launch
        self._kernels: set[int] = set()
        self._lifeline, self._lifeline_held = os.pipe()
        self._woken, self._wake = os.pipe()

    def serve(self) -> None:
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        try:
            with suppress(ConnectionError):
                while True:
                    for fd, _ in poller.poll():
                        if fd == self._woken:
                            os.read(fd, 4096)
                            self._reap()
                        elif not self._accept():
                            return
        finally:
            send_signal(self._kernels, signal.SIGKILL)
            kill_sessions(self._kernels)
            for pid in self._kernels:
                os.waitpid(pid, 0)

    def _accept(self) -> bool:
        request, fds, _, _ = socket.recv_fds(self._control, 1, 3)
        if not request:
            return False
        try:
            pid = os.fork()
        except OSError as error:
            report = (wire.REFUSED, 0, error.errno)
        else:
            if pid == 0:
                self._become_kernel(fds)
            self._kernels.add(pid)
            report = (wire.FORKED, pid, 0)
        for fd in fds:
            os.close(fd)
        self._control.sendall(wire.REPORT.pack(*report))
        return True

    def _become_kernel(self, fds: list[int]) -> NoReturn:
        try:
            os.setsid()  # All that the kernel starts is found again by this session id.
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for fd in (self._control.detach(), self._lifeline_held, self._woken, self._wake):
                os.close(fd)
            self._launch([*fds, self._lifeline])
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        ended = {}
        while self._kernels:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            self._kernels.discard(pid)
            ended[pid] = os.waitstatus_to_exitcode(status)
        kill_sessions(ended)
        for pid, returncode in ended.items():
            self._control.sendall(wire.REPORT.pack(wire.EXITED, pid, returncode))
