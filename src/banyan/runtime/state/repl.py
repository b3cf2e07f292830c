"""One session's kernel over time: started at the first cell, unloaded when idle, restored when needed."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

from banyan.core.errors import KernelError, UsageError
from banyan.core.events import CellStarted, MessageQueued, Notice
from banyan.core.text import listing, one_line
from banyan.kernel.kernel import Variable
from banyan.kernel.snapshots import Snapshot, find_snapshot
from banyan.kernel.spec import KernelSpec
from banyan.machines.machine import AnyKernel, Machine
from banyan.runtime.setup.launching import is_folder
from banyan.runtime.state.host import Host
from banyan.store.log import Log

_MOST_CELLS_NAMED = 10
_TRIES = 3
_RETRY_FOR_S = 30
_WAIT_FOR_TURN_S = 5  # A writer that takes longer has long had its own copy of the variables.
_log = logging.getLogger(__name__)


class BranchCells:
    """The ids on a session's branch. After a rewind, only snapshots of these cells are its own."""

    def __init__(self, log: Log, session: str, upto: int) -> None:
        spans = list(log.spans(session, upto))
        self._spans = [(after, end) for author, after, end in spans if author == session]
        # The ids of an attempt's cells lie among those of its rivals.
        self._of_attempts = {
            cell.id
            for author, after, end in spans
            if author != session
            for cell in log.newest(author, CellStarted, after=after, upto=end)
        }

    def __contains__(self, cell: object) -> bool:
        is_own = isinstance(cell, int) and any(after < cell <= upto for after, upto in self._spans)
        return is_own or cell in self._of_attempts


class Repl:
    def __init__(
        self,
        host: Host,
        tree: str,
        session: str,
        machine: Callable[[], Machine],
        folder: Path,
        spec: Callable[[], KernelSpec],
        on_output: Callable[[str], None],
    ) -> None:
        self._host, self._tree, self._session = host, tree, session
        self._machine, self._spec, self._on_output = machine, spec, on_output
        self.folder = folder
        self._changing = asyncio.Lock()
        self._keeping: asyncio.Task[bool] | None = None
        self.kernel: AnyKernel | None = None
        self.used_at = time.monotonic()
        self.is_outdated = False
        """The kernel's grant or tools have changed. Neither can be altered in a running process."""
        self.memory_bytes = 0
        """As last measured."""

    @property
    def is_live(self) -> bool:
        return self.kernel is not None and self.kernel.alive

    @property
    def is_wanted(self) -> bool:
        """It has a kernel, or is getting one."""
        return self.kernel is not None or self._changing.locked()

    async def has_lost_its_folder(self) -> bool:
        if self.is_wanted or await self._machine().call(is_folder, self.folder):
            return False
        return self._host.log.latest(self._session, CellStarted) is not None

    async def ready(self) -> tuple[AnyKernel, MessageQueued | None]:
        """A live kernel, and what the model must be told if it is a new one with less than the old."""
        keeping, self._keeping = self._keeping, None
        if keeping and not keeping.done():
            await asyncio.wait([keeping], timeout=_WAIT_FOR_TURN_S)
        async with self._changing:
            self.used_at = time.monotonic()
            replaced = await self.kernel.replaced_folder() if self.kernel and self.kernel.alive else None
            if self.is_live and (self.is_outdated or replaced):
                is_saved = await self.save()
                await self.discard()
                if replaced:
                    kept = (
                        "with its variables"
                        if is_saved
                        else "but no new snapshot of its variables could be saved"
                    )
                    notice = Notice(f"{replaced} was removed or replaced. The kernel was restarted, {kept}.")
                    await self._host.commit(lambda: self._host.log.append(self._tree, self._session, notice))
            if self.kernel and self.kernel.alive:
                return self.kernel, None
            self.is_outdated = False
            death = self.kernel.death if self.kernel else None
            snapshot = await self.snapshot_at()
            self.kernel, lost = await self._revive(snapshot)
            return self.kernel, self._report(death, snapshot, lost)

    async def _revive(self, snapshot: Snapshot | None) -> tuple[AnyKernel, dict[str, str]]:
        """A new kernel, and the names that it lacks. It may be killed as it starts, so try more than once."""
        loop = asyncio.get_running_loop()
        give_up_at, tries_left = loop.time() + _RETRY_FOR_S, _TRIES
        while True:
            try:
                kernel = await self._start()
                try:
                    return kernel, (await kernel.restore(snapshot)).lost if snapshot else {}
                except BaseException:
                    await kernel.close()
                    raise
            except KernelError as error:
                if await self._host.wait_for_space():
                    continue
                if (tries_left := tries_left - 1) and loop.time() < give_up_at:
                    continue
                if not snapshot:
                    raise
                return await self._start(), dict.fromkeys(snapshot.names, str(error))

    async def variables(self) -> list[Variable]:
        with suppress(KernelError):
            if self.kernel and self.kernel.alive:
                return await self.kernel.variables()
        return []

    async def saved_names(self) -> tuple[str, ...]:
        """The variables that the next kernel will start with."""
        snapshot = await self.snapshot_at()
        return tuple(snapshot.names) if snapshot else ()

    def keep_turn(self) -> None:
        """Save in the background. The next cell waits for it, or it would be part of the turn that ended."""
        self._keeping = self._host.spawn(self.save())

    async def save(self) -> bool:
        """Take a snapshot that a rewind or a fork can come back to. Returns whether nothing is unsaved."""
        try:
            if self.kernel and self.kernel.alive:
                await self.kernel.snapshot(keep=True)
        except KernelError as error:
            if self.is_live:
                _log.warning("Session %s: %s", self._session, error)
            return False
        return True

    async def unload(self, unless: Callable[[], bool] = lambda: False) -> None:
        """Snapshot and end the kernel. It stays if it cannot be saved, or has been needed meanwhile."""
        async with self._changing:
            if not unless() and await self.save() and not unless():
                await self.discard()
            self.used_at = time.monotonic()

    async def leave_branch(self) -> None:
        """End the kernel before the session goes to another branch. Raises UsageError if that would lose variables."""
        await self.unload()
        if self.is_live:
            raise UsageError(
                "Nothing was changed, since the variables could not be saved first. Is the disk full?"
            )
        await self.discard()

    async def discard(self) -> None:
        kernel, self.kernel, self.memory_bytes = self.kernel, None, 0
        if kernel:
            self._host.feed.changes.note(self._session)
            await kernel.close()

    async def _start(self) -> AnyKernel:
        on_request = partial(self._host.on_request, self._tree, self._session)
        kernels = self._machine().kernels(self._host.kernels)
        return await kernels.start(self._spec(), on_request=on_request, on_output=self._on_output)

    async def snapshot_at(self, event: int | None = None) -> Snapshot | None:
        """The newest on the branch that ends at this event, or else at the latest."""
        log = self._host.log
        cells = BranchCells(log, self._session, event or log.last_id(self._tree))
        return await self._machine().call(find_snapshot, self.folder, cells)

    def _report(
        self, death: str | None, snapshot: Snapshot | None, lost: dict[str, str]
    ) -> MessageQueued | None:
        cells = self._host.log.branch(self._session, CellStarted)
        unsaved = takewhile(lambda cell: not snapshot or cell.id > snapshot.cell, cells)
        later = list(islice(unsaved, _MOST_CELLS_NAMED + 1))
        if not (death or lost or later):
            return None
        lines = [f"The old one ended: {death}." if death else ""]
        if kept := [name for name in (snapshot.names if snapshot else ()) if name not in lost]:
            lines.append(f"Restored from a snapshot: {listing(kept, 40)}.")
        else:
            lines.append("No variables were restored.")
        if lost:
            lines.append(
                "Lost: " + listing(f"{name} ({one_line(why, 80)})" for name, why in lost.items()) + "."
            )
        if later:
            lines.append(
                "These cells ended after the last snapshot. What they did to variables may be gone, their "
                "other effects remain, and they were not run again:"
            )
            if len(later) > _MOST_CELLS_NAMED:
                lines.append("- (earlier ones)")
            lines += [f"- {one_line(cell.code, 100)}" for cell in reversed(later[:_MOST_CELLS_NAMED])]
        return MessageQueued.labelled("Kernel restarted", "\n".join(lines), "harness", "note")
