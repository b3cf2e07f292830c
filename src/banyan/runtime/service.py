"""A running runtime: it owns a home, and carries out clients' commands. The daemon and `Runtime` both host one."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from banyan.core import bulk
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.tasks import cancel_all
from banyan.kernel.pool import Kernels
from banyan.machines.container_kinds import release_containers
from banyan.runtime.commands import (
    best_of,
    branching,
    changes,
    consulting,
    deleting,
    doctor,
    import_prime,
    import_tree,
    inspecting,
    lessons,
    merging,
    moving,
    overview,
    past_runs,
    queries,
    reporting,
    scheduling,
    send,
    start,
    status,
    steering,
)
from banyan.runtime.commands.caller import Caller, Notify
from banyan.runtime.engine import timers, unloading, upkeep
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.setup import config
from banyan.runtime.state.models import close_providers
from banyan.runtime.work import jobs
from banyan.store import damage
from banyan.store.home import Home
from banyan.tools.functions import Functions

_NOTIFYING_S = 3

HANDLERS: dict[type[c.Command], Callable[[Caller, Any], Awaitable[Any]]] = {
    c.Start: start.start,
    c.Send: send.send,
    c.Configure: send.configure,
    c.Tell: steering.tell,
    c.Withdraw: steering.withdraw,
    c.Interrupt: steering.interrupt,
    c.Stop: steering.stop,
    c.RestartKernel: steering.restart_kernel,
    c.Answer: steering.answer,
    c.SetGoal: steering.set_goal,
    c.Rename: steering.rename,
    c.Move: moving.move,
    c.Compact: consulting.compact,
    c.Refine: consulting.refine,
    c.Aside: consulting.aside,
    c.Audit: consulting.audit,
    c.Inspect: inspecting.context,
    c.Variables: inspecting.variables,
    c.History: inspecting.history,
    c.Wait: queries.wait,
    c.Show: queries.show,
    c.List: queries.list_sessions,
    c.ListTrees: queries.list_trees,
    c.Spending: queries.show_spending,
    c.Search: queries.search_logs,
    c.Preview: queries.preview,
    c.Survey: overview.survey,
    c.Fork: branching.fork,
    c.Rewind: branching.rewind,
    c.Review: reporting.report,
    c.Diff: changes.diff,
    c.Undo: changes.undo,
    c.Merge: merging.merge,
    c.Pick: best_of.pick,
    c.Delete: deleting.delete,
    c.Prune: deleting.prune,
    c.Import: import_tree.import_tree,
    c.Migrate: import_prime.migrate,
    c.AddSchedule: scheduling.add,
    c.ListSchedules: scheduling.list_live,
    c.CancelSchedule: scheduling.cancel,
    c.ListLessons: lessons.list_lessons,
    c.SharedLessons: lessons.list_shared,
    c.Teach: lessons.teach,
    c.AdoptLessons: lessons.adopt,
    c.TrustLessons: lessons.trust,
    c.Approve: lessons.approve,
    c.Reject: lessons.reject,
    c.Revert: lessons.revert,
    c.PastTasks: past_runs.past_tasks,
    c.RecordTrial: lessons.record_trial,
    c.Describe: status.describe,
    c.Shutdown: status.shut_down,
    c.Examine: doctor.examine,
}
"""Every command but `Watch`, which is a stream."""


class Service:
    def __init__(
        self, home: Home, lock: int, options: Mapping[str, Any], kernels: Kernels | None = None
    ) -> None:
        """`lock` is the home's, and is released on close."""
        self._lock = lock
        try:
            settings = config.host_settings(home, os.environ, options)
            self.scheduler = Scheduler(home, settings, kernels or Kernels(home.scratch))
        except BaseException:
            os.close(lock)
            raise
        self.host = self.scheduler.host

    async def open(self) -> None:
        scheduler = self.scheduler
        with damage.explained(self.host.home.database):
            await deleting.sweep(self.host, lambda text: None)
            await scheduler.recover()
        self.host.use_reserve()
        unloader = unloading.Unloader(scheduler)
        self.host.kernels.make_room = unloader.make_room
        for work in (
            timers.keep_time(scheduler),
            upkeep.keep_store(scheduler),
            unloader.run(),
            release_containers(self.host.home, self._is_gone),
        ):
            self.host.spawn(work)

    def _is_gone(self, tree: str) -> bool:
        return tree not in self.scheduler.trees and not self.host.tables.exists(tree)

    async def close(self, *, for_good: bool = False) -> None:
        """Suspend unfinished work, which the next start resumes. With `for_good` there is no next start."""
        host, trees = self.host, list(self.scheduler.trees.values())
        sessions = [session for tree in trees for session in tree.sessions.values()]
        host.closing = True
        try:
            if halts := [halt for tree in trees for halt in tree.halts]:
                await asyncio.wait(halts, timeout=10)
            await cancel_all([task for each in sessions for task in each.activity.tasks])
            for tree in trees:
                is_over = for_good or not tree.root.row.is_open
                doomed = [
                    job.id
                    for job in host.tables.jobs()
                    if job.tree == tree.id and (is_over or job.kind == "command")
                ]
                await jobs.stop(tree, doomed)
            if host.notifying:  # A command that takes longer goes on, and the next start sees how it ended.
                await asyncio.wait(host.notifying.values(), timeout=None if for_good else _NOTIFYING_S)
            if not for_good:
                await asyncio.gather(*(session.repl.save() for session in sessions))
        finally:
            await host.kernels.aclose()
            await cancel_all(list(host.tasks))
            if for_good:
                await asyncio.gather(*(tree.machines.remove() for tree in trees))
                await release_containers(host.home, lambda tree: True)
            await asyncio.gather(*(tree.aclose() for tree in trees), close_providers(host.embedded.values()))
            await host.aclose_observers()
            if for_good:
                shutil.rmtree(host.home.temporary, ignore_errors=True)
            host.log.close()
            os.close(self._lock)

    def supply(self, session: str, callables: Functions) -> None:
        """Give a tree its Python functions again, as after a restart."""
        tree = self.scheduler.session(session).tree
        if missing := set(tree.root.started.callables) - set(callables.names):
            raise UsageError(f"The tree also needs: {', '.join(sorted(missing))}.")
        self.scheduler.supply(tree.id, callables)

    async def watch(self, command: c.Watch) -> AsyncIterator[list[ev.Event]]:
        async for events in self.watch_in_bulk(command):
            yield await bulk.unpack(events)

    async def execute(self, command: c.Command, notify: Notify, functions: Functions | None = None) -> Any:
        return await bulk.unpack(await self.execute_in_bulk(command, notify, functions))

    async def watch_in_bulk(self, command: c.Watch) -> AsyncIterator[list[ev.Event]]:
        """Here and in `execute_in_bulk`, a large value is still a `Bulk`, which `bulk.encode` can send on."""
        host = self.host
        with damage.explained(host.home.database):
            row = host.tables.find(command.session)
            if command.live and (trouble := host.damage or host.problem):
                yield [ev.Delta("status", trouble, session=row.id)]
            async for events in host.feed.watch(row, command):
                yield events

    async def execute_in_bulk(
        self, command: c.Command, notify: Notify, functions: Functions | None = None
    ) -> Any:
        if isinstance(command, c.Watch):
            raise UsageError("A watch is a stream, not a call.")
        caller = Caller(self.scheduler, notify, functions or Functions())
        if isinstance(command, c.Stop | c.Delete | c.Prune):
            self.host.use_reserve()
        if may_wait := isinstance(command, c.Stop | c.Delete | c.Wait):
            self.host.waiting.append(notify)
        try:
            if isinstance(command, c.Wait | c.Send) and (trouble := self.host.damage or self.host.problem):
                notify(trouble)
            with damage.explained(self.host.home.database):
                return await HANDLERS[type(command)](caller, command)
        finally:
            if may_wait:
                self.host.waiting.remove(notify)
            caller.release()
