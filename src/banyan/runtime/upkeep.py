"""Housekeeping: syncing and indexing the store, and unloading what has been idle or takes too much memory."""

import asyncio
import logging
import time
from contextlib import suppress

from banyan.core.errors import StoreError
from banyan.runtime import garbage, jobs
from banyan.runtime.host import MACHINE_MEMORY_BYTES
from banyan.runtime.scheduler import Scheduler
from banyan.runtime.tree import Session, Tree
from banyan.store import search

_SYNC_DELAY_S = 0.8
_LOOK_EVERY_S = 2.0
_SETTLING_S = 30
_MEASURED_PER_LOOK = 100
_log = logging.getLogger(__name__)


async def keep_store(scheduler: Scheduler) -> None:
    """Within a second of a commit, make it survive a power cut; then index it for search."""
    log = scheduler.host.log
    while True:
        await scheduler.written.wait()
        await asyncio.sleep(_SYNC_DELAY_S)
        scheduler.written.clear()
        try:
            await asyncio.to_thread(log.sync)
            await asyncio.to_thread(log.checkpoint)
            stop_at = time.monotonic() + _SYNC_DELAY_S / 4
            while search.index_some(log):
                if time.monotonic() > stop_at:
                    scheduler.written.set()
                    break
                await asyncio.sleep(0)
        except (StoreError, OSError) as error:
            _log.warning("%s", error)


class Unloader:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._settings = scheduler, scheduler.host.settings
        given = self._settings.kernel_memory
        self._budget_bytes = MACHINE_MEMORY_BYTES // 2 if given is None else given
        self._measured_at: dict[Session, float] = {}
        self._unloading: set[Session] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(_LOOK_EVERY_S, max(self._settings.idle_unload / 2, 0.05)))
            trees = list(self._scheduler.trees.values())
            loaded = [session for tree in trees for session in tree.sessions.values() if session.repl.kernel]
            await self._measure(loaded)
            self._unload_kernels(loaded)
            for tree in trees:
                await self._unload_tree(tree)

    async def _measure(self, loaded: list[Session]) -> None:
        """Kernels in recent use, longest unmeasured first. One reads low while its snapshot is being written."""
        self._measured_at = {session: self._measured_at.get(session, 0) for session in loaded}
        stale = [
            each
            for each in loaded
            if each.driver or each.repl.used_at + _SETTLING_S > self._measured_at[each]
        ]
        for session in sorted(stale, key=self._measured_at.__getitem__)[:_MEASURED_PER_LOOK]:
            if kernel := session.repl.kernel:
                self._measured_at[session] = time.monotonic()
                session.repl.memory_bytes = await asyncio.to_thread(kernel.memory_bytes)
                with suppress(StoreError):
                    if session.driver:
                        garbage.suggest(session, self._budget_bytes)

    def _unload_kernels(self, loaded: list[Session]) -> None:
        staying = [session for session in loaded if session not in self._unloading]
        excess = sum(session.repl.memory_bytes for session in staying) - self._budget_bytes
        for session in sorted(staying, key=lambda each: each.repl.used_at):
            if excess <= 0 and time.monotonic() - session.repl.used_at < self._settings.idle_unload:
                break
            if not session.row.is_open:
                excess -= session.repl.memory_bytes
                self._unloading.add(session)
                self._scheduler.host.spawn(self._unload(session))

    async def _unload(self, session: Session) -> None:
        try:
            await session.repl.unload(unless=lambda: session.row.is_open)
        finally:
            self._unloading.discard(session)

    async def _unload_tree(self, tree: Tree) -> None:
        def is_unused() -> bool:
            if self._scheduler.trees.get(tree.id) is not tree or tree.users or tree.root.row.is_open:
                return False
            is_idle = time.monotonic() - tree.used_at >= self._settings.idle_unload
            return is_idle and not any(each.repl.kernel or each.driver for each in tree.sessions.values())

        if is_unused() and tree.jobs:
            self._scheduler.host.spawn(jobs.stop(tree, tree.jobs))
        elif is_unused():
            del self._scheduler.trees[tree.id]
            await tree.aclose()
