"""Giving disk space back: deleting a tree, and pruning those that have long been settled."""

import asyncio
import os
import sqlite3
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from banyan.changes.cleaning import keep_only
from banyan.changes.git import CheckpointError
from banyan.core import commands as c
from banyan.core.errors import StoreError, UsageError
from banyan.core.events import Checkpointed, FilesChanged, Placement, SessionStarted
from banyan.core.offload import offload
from banyan.core.results import Pruned
from banyan.core.tasks import give_way
from banyan.runtime.commands.caller import Caller, Notify
from banyan.runtime.lifecycle import settling
from banyan.runtime.setup import launching
from banyan.runtime.state.host import Host
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work import worktrees
from banyan.runtime.work.claims import Claim, claim_of, lock_of
from banyan.store import damage, removal


async def delete(caller: Caller, command: c.Delete) -> None:
    claim = claim_of(caller.host.home, caller.session(command.session).id)
    await _remove(caller, caller.session(command.session))
    await _clean_stores(caller.host, {claim.store} if claim else set(), caller.notify)
    await sweep(caller.host, caller.notify)


async def prune(caller: Caller, command: c.Prune) -> list[Pruned]:
    """A tree that is unsettled, or has a schedule or a service, is left alone."""
    scheduler, host, pruned = caller.scheduler, caller.host, []

    def is_old(tree: str) -> bool:
        wanted = {each.tree for each in host.tables.live_schedules()}
        if tree in wanted | {job.tree for job in host.tables.jobs()} or not host.tables.exists(tree):
            return False
        row = host.tables.session(tree)
        return not row.is_open and row.updated_at <= time.time() - command.older_than_s

    stores = {tree: claim.store for tree, claim in _claims(host).items()}
    holders = Counter(stores.values())
    for row in host.tables.everything(children=False):
        folders = host.home.folders_of(row.id) if command.history else host.home.expendable(row.id)
        if not is_old(row.id) or not ((size := await asyncio.to_thread(_size, folders)) or command.history):
            continue
        size += await host.log.size_bytes(row.id) if command.history else 0
        if store := stores.get(row.id):
            holders[store] -= 1
            size += 0 if holders[store] else await asyncio.to_thread(_size, [store])
        if not is_old(row.id):
            continue
        pruned.append(Pruned(row.id, row.name, row.updated_at, size))
        if not command.dry_run:
            root = scheduler.session(row.id)
            await (_remove(caller, root) if command.history else _strip(caller, root, folders))
    if not command.dry_run:
        await _clean_stores(host, {stores[each.id] for each in pruned if each.id in stores}, caller.notify)
    await sweep(host, caller.notify)
    return pruned


def _claims(host: Host) -> dict[str, Claim]:
    rows = host.tables.everything(children=False)
    return {row.id: claim for row in rows if (claim := claim_of(host.home, row.id))}


async def _clean_stores(host: Host, stores: set[Path], notify: Notify) -> None:
    """Remove the saved files that no tree has a claim on any more."""
    newest = host.log.newest
    for store in stores:
        async with lock_of(store):
            holders = {tree: claim.after for tree, claim in _claims(host).items() if claim.store == store}
            checkpoints, batches = set(), set()
            for row in (row for tree in holders for row in host.tables.members(tree)):
                after, placement = holders[row.tree], next(newest(row.id, SessionStarted)).machine
                if placement and not placement.is_mounted:
                    continue
                checkpoints |= {each.files.encode() for each in newest(row.id, Checkpointed, after=after)}
                batches |= {each.steps.encode() for each in newest(row.id, FilesChanged, after=after)}
                await give_way()
            try:
                await (offload(keep_only, store, checkpoints, batches) if holders else _erase([store]))
            except CheckpointError as error:
                notify(f"Some saved files could not be removed from {store}: {error}.")


async def sweep(host: Host, notify: Notify) -> None:
    """Give back the space of deleted trees. That fills the write-ahead log, so a full disk takes rounds."""
    db, left = host.log.db, None
    while True:
        try:
            return await removal.sweep(host.log)
        except (StoreError, sqlite3.OperationalError) as error:
            if damage.explain(error, host.home.database):
                raise
            with suppress(sqlite3.OperationalError):
                db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            before = left
            left = db.execute("SELECT * FROM pragma_page_count, pragma_freelist_count").fetchone()
            if left == before:
                return notify(f"{error} The space of deleted history comes back once the disk has some room.")


async def _remove(caller: Caller, session: Session) -> None:
    scheduler, tree, host = caller.scheduler, session.tree, session.host
    if session.parent:
        raise UsageError(
            f"{session.row.name} is a child, and its spending is its tree's. Delete the root, {tree.id}."
        )
    with session.activity.halting():
        if host.is_on_reserve:  # Recording the stop needs room too.
            await _erase([host.home.checkpoints(tree.id), host.home.tree_folder(tree.id) / "sessions"])
        await settling.halt(session, "interrupted", "The user deleted it.")
        await asyncio.gather(*(each.repl.discard() for each in tree.sessions.values()))
        if tree.worktrees:
            caller.notify(await worktrees.leave(session))
        if tree.root.settings.machine or tree.root.settings.machines or tree.machines.in_use:
            await tree.machines.erase(_placements(tree), caller.notify, whole=True)
        removal.remove(host.log, tree.id)
    scheduler.trees.pop(tree.id, None)
    scheduler.callables.pop(tree.id, None)
    host.feed.poke(tree.id)
    host.home.environment(tree.id).unlink(missing_ok=True)
    host.home.editor_servers(tree.id).unlink(missing_ok=True)
    await tree.aclose()
    await _erase(host.home.folders_of(tree.id))


async def _strip(caller: Caller, root: Session, folders: list[Path]) -> None:
    with caller.scheduler.standstill(root.tree):
        await asyncio.gather(*(each.repl.discard() for each in root.tree.sessions.values()))
        await root.tree.machines.erase(_placements(root.tree), caller.notify, whole=False)
        await _erase(folders)


def _placements(tree: Tree) -> list[Placement]:
    started = (
        next(tree.host.log.newest(row.id, SessionStarted)) for row in tree.host.tables.members(tree.id)
    )
    return [each.machine for each in started if each.machine]


async def _erase(folders: list[Path]) -> None:
    await asyncio.to_thread(launching.erase, folders)


def _size(folders: list[Path]) -> int:
    total = 0
    for parent, _, names in (entry for folder in folders for entry in os.walk(folder)):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                total += status.st_size if status.st_nlink == 1 else 0
    return total
