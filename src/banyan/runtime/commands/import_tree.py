"""Importing a tree from an export, without the rights and the running work that it had."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from sqlite3 import IntegrityError

import msgspec
from msgspec.structs import replace

from banyan.core import bulk
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.offload import offload
from banyan.core.settings import Settings
from banyan.runtime.commands.caller import Caller
from banyan.runtime.commands.export_file import read_packed
from banyan.runtime.control import notifying, schedules
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.lifecycle import settling
from banyan.runtime.setup import names
from banyan.runtime.state.tree import Tree
from banyan.store import removal
from banyan.store.derive import derive, open_totals

_decode_batch = msgspec.json.Decoder(ev.Event).decode_lines
# Most events are of these kinds. What is derived from them stays unseen while their sessions have no rows.
_UNSEEN = (
    ev.CallStarted,
    ev.CallEnded,
    ev.LlmReplied,
    ev.Replied,
    ev.CellStarted,
    ev.CellEnded,
    ev.Edited,
    ev.ToolCalled,
    ev.ToolReturned,
    ev.Retrying,
)


async def import_tree(caller: Caller, command: c.Import) -> str:
    """Store the tree whole or not at all. Nothing in it runs until a person sends it a message."""
    scheduler, host, path = caller.scheduler, caller.host, Path(command.path)
    members, events = await offload(read_packed, path, False)
    is_taken = host.log.last_id(members[0]) or members[0] in host.log.arriving
    if is_taken or any(map(host.tables.exists, members)):
        members, events = await offload(read_packed, path, True)
    tree_id = members[0]
    try:
        with removal.arriving(host.log, tree_id):
            await _store(scheduler, tree_id, events)
    except BaseException as error:
        scheduler.trees.pop(tree_id, None)
        host.spawn(removal.sweep(host.log))
        if isinstance(error, IntegrityError):
            raise UsageError(f"{path} repeats an event or a job: {error}.") from None
        raise
    host.feed.changes.note(None)
    return tree_id


async def _store(scheduler: Scheduler, tree_id: str, batches: list[bytes | ev.Event]) -> None:
    """The events are written in many commits, and the last one makes the tree appear."""
    host, log = scheduler.host, scheduler.host.log
    underived: list[ev.Event] = []

    async def commit(write: Callable[[], None]) -> None:
        with log.transaction():
            write()

    def insert(events: list[ev.Event]) -> None:
        for event in events:
            if isinstance(event, _UNSEEN):
                log.insert(tree_id, event)
            else:
                log.insert_row(tree_id, event)
                underived.append(event)

    root, *rest = batches
    assert isinstance(root, ev.SessionStarted)
    await commit(lambda: open_totals(log.db, tree_id))
    for number, batch in enumerate(rest):
        if isinstance(batch, bytes):
            await commit(partial(insert, _decode_batch(batch)))
        elif large := bulk.field_of(batch):
            async with log.storing(large[1], commit) as kept:
                await commit(partial(insert, [replace(batch, **{large[0]: kept})]))
        await log.rest(number)
    with log.transaction():
        taken = bool(host.tables.children(None, root.name))
        name = names.choose(host.tables, None, None, root.name) if taken else root.name
        log.insert(tree_id, replace(root, name=name, project=None))
        for event in underived:
            derive(log.db, tree_id, event)
        removal.arrive(log, tree_id)
        _drop_rights(scheduler.tree(tree_id), [root, *underived])
        _bring_to_rest(scheduler.tree(tree_id))


def _drop_rights(tree: Tree, events: list[ev.Event]) -> None:
    """What another person allowed is not allowed here. Children too, since a fork makes a root of one."""
    configuring = (event for event in events if isinstance(event, ev.SessionStarted | ev.Configured))
    for session, settings in {event.session: event.settings for event in configuring}.items():
        if (usual := _without_rights(settings)) != settings:
            tree.record(session, ev.Configured(usual))


def _without_rights(settings: Settings) -> Settings:
    return replace(
        settings,
        **dict.fromkeys(("allow_read", "allow_write", "pass_env", "tools", "mcp_config", "machines"), ()),
        machine=None,
        workdir=None,
        python=None,
        trace=False,
        record_tokens=False,
        extra_body=None,
        notify=None,
        sandbox=None if settings.sandbox == "off" else settings.sandbox,
        learn="review" if settings.learn == "auto" else settings.learn,
    )


def _bring_to_rest(tree: Tree) -> None:
    """The calls, jobs and schedules of the export belong to the machine that it came from."""
    tables = tree.host.tables
    for tree_id, call in tables.open_calls():
        if tree_id == tree.id:
            tree.record(call.session, ev.CallEnded.cut(call))
    for job in tables.jobs():
        if job.tree == tree.id:
            tree.record(job.session, ev.JobEnded(job.id, None, cause=job.event))
    for schedule in tables.schedules():
        if schedule.tree == tree.id and schedule.status == "active":
            schedules.amend(tree.session(schedule.session), schedule, None, {"status": "paused"})
    while queued := notifying.next_queued(tree.host, tree.id):
        tree.record(tree.id, ev.NotifyRan(cause=queued.id))
    for row in reversed(tables.members(tree.id)):
        if row.is_open:
            settling.settle(
                tree.session(row.id), "interrupted", "It was exported while it ran.", wake_parent=False
            )
