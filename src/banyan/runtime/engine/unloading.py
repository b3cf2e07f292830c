"""Unloading kernels, sessions and trees that have been idle, or that take memory which another kernel needs."""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial

from banyan.core.errors import StoreError
from banyan.kernel.kernel import Kernel
from banyan.runtime.agents import memory
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.setup.launching import MACHINE_MEMORY_BYTES
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work import jobs

_LOOK_EVERY_S = 2.0
_SETTLING_S = 30
_MEASURED_PER_LOOK = 100
_WAIT_FOR_SPARING_S = 0.2
_LEAST_KERNEL_BYTES = 7_000_000  # What a small kernel may grow to, with its share of a snapshot's writer.


class Unloader:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._settings = scheduler, scheduler.host.settings
        given = self._settings.kernel_memory
        self._budget_bytes = MACHINE_MEMORY_BYTES // 2 if given is None else given
        self._spare_bytes = 0
        """No more than what is left of the budget, so that most starts need not add up all kernels."""
        self._measured_at: dict[Session, float] = {}
        self._unloading: dict[Session, asyncio.Task[None]] = {}
        self._sparing: asyncio.Task[None] | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(_LOOK_EVERY_S, max(self._settings.idle_unload / 2, 0.05)))
            await self._measure([session for session in self._loaded() if session.repl.kernel])
            self._count_spare()
            self._unload_kernels(self._settings.idle_unload)
            for tree in list(self._scheduler.trees.values()):
                if self._scheduler.trees.get(tree.id) is tree:
                    tree.put_away_unused()
                    await self._unload_tree(tree)

    async def make_room(self) -> None:
        """Wait until settled sessions have given up the memory that a new kernel needs."""
        if self._scheduler.finished_children and not self._sparing:
            self._sparing = self._scheduler.host.spawn(self._spare_finished_children())
        if self._sparing:
            await asyncio.wait([self._sparing], timeout=_WAIT_FOR_SPARING_S)
        self._spare_bytes -= _LEAST_KERNEL_BYTES
        if self._spare_bytes < 0 and self._count_spare() < 0:
            self._unload_kernels(math.inf)
            if self._unloading:
                await asyncio.wait(self._unloading.values())

    async def _spare_finished_children(self) -> None:
        """So that memory follows the children at work. They take turns: a snapshot's writer is as large as a kernel."""
        try:
            while self._scheduler.finished_children:
                session = self._scheduler.finished_children.pop()
                kernel = session.repl.kernel
                if isinstance(kernel, Kernel) and not session.row.is_open and await kernel.can_be_spared():
                    await _unload(session)
        finally:
            self._sparing = None

    def _count_spare(self) -> int:
        self._spare_bytes = self._budget_bytes - sum(map(_size, self._loaded()))
        return self._spare_bytes

    def _loaded(self) -> list[Session]:
        trees = self._scheduler.trees.values()
        return [session for tree in trees for session in tree.sessions.values() if session.repl.is_wanted]

    async def _measure(self, loaded: list[Session]) -> None:
        """Kernels in recent use, longest unmeasured first. One reads low while its snapshot is being written."""
        self._measured_at = {session: self._measured_at.get(session, 0) for session in loaded}
        stale = [
            each
            for each in loaded
            if each.activity.driver or each.repl.used_at + _SETTLING_S > self._measured_at[each]
        ]
        for session in sorted(stale, key=self._measured_at.__getitem__)[:_MEASURED_PER_LOOK]:
            if kernel := session.repl.kernel:
                self._measured_at[session] = time.monotonic()
                session.repl.memory_bytes = await asyncio.to_thread(kernel.memory_bytes)
                with suppress(StoreError):
                    if session.activity.driver:
                        memory.suggest(session, self._budget_bytes)

    def _unload_kernels(self, idle_s: float) -> None:
        staying = [session for session in self._loaded() if session not in self._unloading]
        excess = sum(map(_size, staying)) - self._budget_bytes
        for session in sorted(staying, key=lambda each: each.repl.used_at):
            if excess <= 0 and time.monotonic() - session.repl.used_at < idle_s:
                break
            if not (session.activity.driver or session.row.is_open):
                excess -= _size(session)
                task = self._unloading[session] = self._scheduler.host.spawn(_unload(session))
                task.add_done_callback(partial(self._unloading.pop, session))

    async def _unload_tree(self, tree: Tree) -> None:
        def is_unused() -> bool:
            if self._scheduler.trees.get(tree.id) is not tree or tree.users or tree.root.row.is_open:
                return False
            is_idle = time.monotonic() - tree.used_at >= self._settings.idle_unload
            return is_idle and not any(
                each.repl.kernel or each.activity.driver for each in tree.sessions.values()
            )

        if is_unused() and tree.jobs:
            self._scheduler.host.spawn(jobs.stop(tree, tree.jobs))
        elif is_unused():
            del self._scheduler.trees[tree.id]
            await tree.aclose()


async def _unload(session: Session) -> None:
    await session.repl.unload(unless=lambda: session.row.is_open)


def _size(session: Session) -> int:
    return 0 if session.started.machine else max(session.repl.memory_bytes, _LEAST_KERNEL_BYTES)
