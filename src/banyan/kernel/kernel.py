"""The host's handle on one kernel."""

import asyncio
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from banyan.core.errors import KernelError
from banyan.core.messages import Image
from banyan.guest.confine.plan import within
from banyan.guest.confine.watch import Excess
from banyan.guest.processes import members, send_signal
from banyan.kernel import snapshots
from banyan.kernel.channel import Channel, OnRequest
from banyan.kernel.forkserver import Process
from banyan.kernel.images import Gallery
from banyan.kernel.output import Output
from banyan.kernel.sandbox import private_tmp
from banyan.kernel.sandbox.confinement import Confinement
from banyan.kernel.sandbox.denials import explain_denial
from banyan.kernel.saver import Saver, Writers
from banyan.kernel.snapshots import Snapshot
from banyan.kernel.spec import UNATTENDED, KernelSpec, Timing

Status = Literal["ok", "error", "timeout", "interrupted", "died", "waiting"]
T = TypeVar("T")

_TICKS = 50  # A cell's clock is read this many times within its limit.
_MIN_TICK_S = 0.02
_SMALL_BYTES = 1_000_000


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    """After "timeout" or "interrupted" the kernel may have been killed: see `Kernel.alive`."""
    output: str
    images: tuple[Image, ...]
    duration_s: float
    rest: "asyncio.Task[Outcome] | None" = None
    """If the status is "waiting": how the cell ends. Cancelling this cancels the cell."""


@dataclass(slots=True)
class _Run:
    cell: int
    timeout_s: float
    max_chars: int
    stop: asyncio.Future[None]
    aside: asyncio.Future[None]
    used_s: float = 0.0
    """Of its time limit."""


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    type: str
    size_bytes: int
    last_used_cell: int


@dataclass(frozen=True, slots=True)
class Restored:
    names: tuple[str, ...]
    lost: dict[str, str]
    """The names that were not saved or did not load, with the reason."""


class Kernel:
    """A process that runs cells, one at a time but for those set aside. `Kernels.start` makes one."""

    def __init__(
        self,
        spec: KernelSpec,
        timing: Timing,
        writers: Writers,
        process: Process,
        channel: socket.socket,
        pipes: socket.socket,
        background: int,
        on_request: OnRequest,
        on_output: Callable[[str], None],
    ) -> None:
        self.pid = process.pid
        self.death: str | None = None
        self._spec = spec
        self._timing = timing
        self._process = process
        self._gallery = Gallery(on_request)
        self._pipes = pipes
        self._channel = Channel(
            channel, on_request if spec.passes_images else self._gallery.serve, self._kill
        )
        self._output = Output(background, spec.folder.absolute(), on_output)
        self._saver = Saver(self._channel, spec.folder.absolute(), timing, writers)
        self._turn = asyncio.Lock()
        self._task_text: str | None = None
        self._is_watching = False
        self._cells: dict[asyncio.Task[Outcome], _Run] = {}
        self._killed_because: str | None = None
        self._confinement: Confinement | None = None
        self._excess: Excess | None = None
        self._writers = writers
        self._folders: dict[Path, tuple[int, int] | None] = {}
        self._watcher = asyncio.create_task(self._watch())
        pipes.setblocking(False)

    @property
    def alive(self) -> bool:
        return self.death is None

    async def replaced_folder(self) -> Path | None:
        """A folder or hidden file that was removed or replaced since the start. The sandbox holds the old one."""
        return next((path for path, was in self._folders.items() if was and was != _identity(path)), None)

    async def open(self, confinement: Confinement, command: list[str] | None) -> None:
        """With `command`, that program takes the process's place once it is confined."""
        spec = self._spec
        self._confinement = confinement
        granted = confinement.grant.write if confinement.grant else ()
        # A mount covers these, and an editor that saves by renaming takes the mount away.
        hidden = confinement.grant.hide if confinement.grant else ()
        covered = [path for path in hidden if within(str(path), str(spec.cwd))]
        self._folders = {path: _identity(path) for path in (spec.cwd, spec.folder, *granted, *covered)}
        await self._channel.open()
        calls = []
        if confinement.needed:
            socket.send_fds(self._pipes, [b"n"], confinement.network.fds if confinement.network else [])
            calls.append(self._channel.call("confine", plan=confinement.plan, command=command))
        start = self._channel.call(
            "start",
            cwd=str(spec.cwd.absolute()),
            env={**spec.env, **UNATTENDED},
            folder=str(spec.folder.absolute()),
            overlay=str(spec.overlay.absolute()),
            setup=dict(spec.setup),
        )
        try:
            await asyncio.gather(*calls, start)
        except KernelError as error:
            said = await self._output.end_cell(0, 2000)
            raise KernelError(f"The kernel could not start. {error}\n{said}".strip()) from None

    async def run(self, code: str, *, cell: int, timeout_s: float, max_chars: int) -> Outcome:
        """Run a cell. Whatever it does, this returns. If the caller is cancelled, the cell is interrupted."""
        run = _Run(cell, timeout_s, max_chars, asyncio.Future(), asyncio.Future())
        task = asyncio.create_task(self._run(code, run))
        self._cells[task] = run
        task.add_done_callback(self._cells.pop)
        try:
            return await asyncio.shield(task)
        finally:
            run.stop.cancel()

    def set_task(self, text: str) -> None:
        """Make `text` what later cells find in `task`."""
        if text != self._task_text:
            self._task_text = text
            # If the kernel has died, the next cell says so.
            self._channel.call("task", text=text).add_done_callback(lambda answer: answer.exception())

    def watch_opens(self, project: str) -> None:
        """Make later cells report the files that they open in this folder."""
        if not self._is_watching:
            self._is_watching = True
            self._channel.call("watch", project=project).add_done_callback(lambda answer: answer.exception())

    async def set_aside(self) -> None:
        """If the running cell waits for the host, make it return as "waiting". It goes on behind later cells."""
        for run in list(self._cells.values()):
            with suppress(KernelError):
                if await self._channel.call("set_aside", cell=run.cell) is True:
                    run.aside.cancel()

    def interrupt(self) -> None:
        """Make the running cell return as "interrupted". A kernel that ignores it is killed."""
        for run in self._cells.values():
            run.stop.cancel()

    def on_excess(self, excess: Excess) -> None:
        """Told that a limit was passed. The model hears of it with the running cell, or else the next."""
        if excess.keeper_to_blame:
            self._kill("it passed its memory limit")
            return
        self._excess = excess
        if excess.of_processes:  # The cell may be the loop that starts them.
            self.interrupt()

    async def variables(self) -> list[Variable]:
        """The model's own variables, largest first. Raises KernelError if the kernel is dead or busy."""
        return await self._ask("variables", list[Variable], self._timing.inspect_s)

    async def can_be_spared(self) -> bool:
        """Whether ending it loses nothing: nothing runs in it, and a snapshot that is quick to restore has all."""
        with suppress(KernelError):
            if await self._ask("is_at_rest", bool, self._timing.inspect_s):
                snapshot = await self.snapshot()
                is_whole = snapshot is None or (not snapshot.skipped and snapshot.size_bytes <= _SMALL_BYTES)
                return is_whole and members({self.pid}) == {self.pid}
        return False

    def memory_bytes(self) -> int:
        """The kernel's proportional share of memory (its resident size, off Linux); 0 once it is dead."""
        if not self.alive:
            return 0
        with suppress(OSError, IndexError), open(f"/proc/{self.pid}/smaps_rollup") as file:
            return int(file.read().partition("\nPss:")[2].split()[0]) * 1024
        import psutil

        try:
            return int(psutil.Process(self.pid).memory_info().rss)
        except psutil.Error:
            return 0

    async def snapshot(self, *, keep: bool = False) -> Snapshot | None:
        """A snapshot that covers every finished cell, or None if no cell ran and nothing was restored.

        With `keep` it is pruned later than the rest. Raises KernelError if it cannot be written.
        """
        folder = self._spec.folder
        if self._folders.get(folder) in (None, _identity(folder)):
            snapshot = await self._saver.save()
        else:
            snapshot = await self._rescue()
        if snapshot is not None and keep:
            await self._mark(snapshots.mark, snapshot, "keep")
        return snapshot

    async def _rescue(self) -> Snapshot | None:
        """The kernel's own folder was cleared. On Linux it cannot write to a new one, so it saves by way of memory."""
        folder = self._spec.folder.absolute()
        try:
            with ExitStack() as stack:
                way = folder
                if self._spec.grant and sys.platform == "linux":
                    way = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
                saver = Saver(self._channel, way, self._timing, self._writers)
                saver.changed()
                try:
                    saved = await saver.save()
                finally:
                    await saver.close()
                return (
                    await asyncio.to_thread(snapshots.copy_snapshot, saved, folder)
                    if saved and way != folder
                    else saved
                )
        except OSError as error:
            raise KernelError(f"The snapshot failed: {error}") from error

    async def restore(self, snapshot: Snapshot) -> Restored:
        """Load a snapshot into this fresh kernel. On failure, kill the kernel and raise KernelError."""
        try:
            async with self._turn:
                await self._mark(snapshots.mark, snapshot, "pin")
                path = str(snapshot.path.absolute())
                lost = await self._ask("restore", dict[str, str], self._timing.restore_s, path=path)
                await self._mark(snapshots.unmark, snapshot, "pin")
        except KernelError as error:
            self._kill("its snapshot could not be restored")
            await self.close()
            raise KernelError(f"The snapshot could not be restored. {error}") from None
        self._saver.restored(snapshot)
        return Restored(tuple(name for name in snapshot.names if name not in lost), snapshot.skipped | lost)

    async def close(self, because: str = "it was closed") -> None:
        """End the kernel and all that its cells left running, except jobs. No snapshot is taken."""
        self._kill(because)
        await asyncio.shield(self._watcher)

    async def ends_within(self, limit_s: float) -> bool:
        return bool((await asyncio.wait([self._watcher], timeout=limit_s))[0])

    async def _run(self, code: str, run: _Run) -> Outcome:
        async with self._turn:
            started = time.monotonic()
            if self._confinement is not None:
                await private_tmp.refresh(self._confinement.plan)
            if run.stop.done():
                return await self._outcome(run, "interrupted", started)
            try:
                self._send_pipe()
            except OSError as error:
                self._kill(
                    None if isinstance(error, ConnectionError) else f"it could not be reached: {error}"
                )
            answer = self._channel.call("run", code=code, cell=run.cell)
            await self._wait(run, answer, run.stop, run.aside)
            if answer.done() or run.stop.done() or not run.aside.done():
                return await self._outcome(run, await self._conclude(run, answer), started)
            outcome = await self._outcome(run, "waiting", started)
        rest = asyncio.create_task(self._follow(replace(run, stop=asyncio.Future()), answer, started))
        return replace(outcome, rest=rest)

    async def _follow(self, run: _Run, answer: asyncio.Future[Any], started: float) -> Outcome:
        """The rest of a cell that was set aside."""
        try:
            await self._wait(run, answer)
        except asyncio.CancelledError:
            answer.cancel()
            self._cancel_aside(run)
            await self._output.end_aside(run.cell, run.max_chars)
            raise
        async with nullcontext() if answer.done() else self._turn:  # Signals would hit the running cell.
            status = await self._conclude(run, answer)
        return await self._outcome(run, status, started, was_aside=True)

    async def _conclude(self, run: _Run, answer: asyncio.Future[Any]) -> Status:
        status: Status | None = None
        if not answer.done():
            status = "interrupted" if run.stop.done() else "timeout"
            self._cancel_aside(run)
            await self._stop_cell(answer)
        if answer.exception() is None:
            return status or ("ok" if answer.result() is True else "error")
        await self.close()
        return status or "died"

    async def _outcome(
        self, run: _Run, status: Status, started: float, *, was_aside: bool = False
    ) -> Outcome:
        duration_s = time.monotonic() - started
        if self.alive:
            self._saver.changed()
        shown = self._gallery.take()
        if was_aside:
            text = await self._output.end_aside(run.cell, run.max_chars)
        else:
            text = await self._output.end_cell(run.cell, run.max_chars, goes_on=status == "waiting")
        excess, self._excess = self._excess, None
        if excess and excess.of_processes and status == "interrupted" and self.alive:
            status = "error"
        for notice in filter(None, [self._sandbox_notice(excess, text), self._notice(status, run.timeout_s)]):
            text += f"[{notice}]\n" if text.endswith("\n") or not text else f"\n[{notice}]\n"
        return Outcome(status, text, shown, duration_s)

    def _cancel_aside(self, run: _Run) -> None:
        if self.alive:
            self._channel.call("cancel", cell=run.cell).cancel()

    def _send_pipe(self) -> None:
        if self.alive:
            writer = self._output.begin_cell()
            try:
                socket.send_fds(self._pipes, [b"p"], [writer])
            finally:
                os.close(writer)

    async def _wait(self, run: _Run, *ends: asyncio.Future[Any]) -> None:
        """Wait for one of `ends`, or until the cell's time is up.

        A tick is free if the kernel says in it that the cell waits for the host, or if another cell has the kernel.
        """
        tick_s = max(min(run.timeout_s / _TICKS, 60), _MIN_TICK_S)
        while run.used_s < run.timeout_s and not any(end.done() for end in ends):
            has_waited = self._channel.probe(run.cell)
            await asyncio.wait(ends, timeout=tick_s, return_when=asyncio.FIRST_COMPLETED)
            if not (has_waited() or (run.aside.done() and self._turn.locked())):
                run.used_s += tick_s

    async def _stop_cell(self, answer: asyncio.Future[Any]) -> None:
        # The kernel alone at first, to spare what earlier cells started. Then its group, for `os.system`.
        for target in (self.pid, self.pid, -self.pid, -self.pid):
            self._signal(target, signal.SIGINT)
            if (await asyncio.wait([answer], timeout=self._timing.grace_s / 4))[0]:
                return
        self._kill("it ignored an interrupt and was killed")
        await asyncio.wait([answer])

    def _sandbox_notice(self, excess: Excess | None, text: str) -> str | None:
        if excess is not None:
            flag = "--process-limit" if excess.of_processes else "--memory-limit"
            return f"{excess.text} Only the user can raise it, with {flag}."
        if (limit := self._spec.memory_limit) is not None and "MemoryError" in text:
            return f"Memory is limited to {limit / 2**20:,.0f} MiB. Only the user can raise that, with --memory-limit."
        if self._confinement is not None and self._confinement.grant is not None:
            return explain_denial(text, self._confinement.grant, self._spec.cwd, can_ask=self._spec.can_ask)
        return None

    def _notice(self, status: Status, timeout_s: float) -> str | None:
        if status in ("ok", "error", "waiting"):
            return None
        if status == "died":
            advice = " It may have run out of memory." if self.death == "signal SIGKILL" else ""
            return f"The kernel died: {self.death}.{advice}"
        state = "Variables are kept." if self.alive else f"The kernel ended: {self.death}."
        if status == "interrupted":
            return f"The cell was interrupted. {state}"
        return (
            f"The cell timed out after {timeout_s:g} s. {state} "
            "For long work, pass a larger timeout_s or use bash(..., background=True)."
        )

    async def _ask(self, name: str, kind: type[T], limit_s: float, /, **arguments: Any) -> T:
        try:
            return msgspec.convert(
                await asyncio.wait_for(self._channel.call(name, **arguments), limit_s), kind
            )
        except TimeoutError:
            raise KernelError(f"The kernel did not answer within {limit_s:g} s.") from None
        except msgspec.ValidationError as error:
            raise KernelError(f"The kernel's answer makes no sense: {error}") from None

    @staticmethod
    async def _mark(change: Callable[..., None], snapshot: Snapshot, kind: snapshots.Mark) -> None:
        try:
            await asyncio.to_thread(change, snapshot, kind)
        except OSError as error:
            raise KernelError(f"Could not mark the snapshot: {error}") from error

    def _signal(self, target: int, number: int) -> None:
        if not self._process.ended.done():
            send_signal([target], number)

    def _kill(self, because: str | None) -> None:
        if not self._process.ended.done():
            self._killed_because = self._killed_because or because
            self._signal(self.pid, signal.SIGKILL)

    async def _watch(self) -> None:
        cause = await asyncio.shield(self._process.ended)
        self.death = self._killed_because or cause
        self._channel.close(f"The kernel ended: {self.death}.")
        self._pipes.close()
        self._confinement = None  # Lets go of its network.
        self._output.close()
        await self._saver.close()


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
