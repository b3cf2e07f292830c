"""The changes to files that a session has on record, and those that it lacks."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from banyan.changes import history, older
from banyan.changes.git import CheckpointError
from banyan.changes.history import Part, Record
from banyan.core import events as ev
from banyan.core.changes import Difference
from banyan.core.errors import UsageError
from banyan.core.tasks import give_way
from banyan.runtime.state.tree import Session
from banyan.runtime.work import checkpointing, claims
from banyan.runtime.work.claims import owner_of
from banyan.store.log import END

T = TypeVar("T")


async def ask(owner: Session, function: Callable[..., T], *arguments: object) -> T:
    try:
        place = claims.place_of(owner)
        async with claims.lock_of(claims.store_of(owner)):
            return await checkpointing.work(owner, function, place, *arguments)
    except CheckpointError as error:
        raise UsageError(f"The changes cannot be read: {error}.") from None


async def rewrite(
    owner: Session, function: Callable[..., T], *arguments: object, record: Callable[[T], None]
) -> T:
    """Change files, and `record` that. No stop, and no client that leaves, cuts it in two. Raises CheckpointError."""

    async def both() -> T:
        place = claims.place_of(owner)
        async with claims.lock_of(claims.store_of(owner)):
            done = await checkpointing.work(owner, function, place, *arguments, once=True)
            await owner.host.commit(lambda: record(done))
            return done

    return await asyncio.shield(both())


async def of(session: Session) -> list[Record]:
    """Oldest first, on every branch of the conversation: the folder has had them all."""
    owner, tables = owner_of(session), session.host.tables
    claim, found = claims.claim_of(owner.host.home, owner.tree.id), []
    for event in owner.host.log.newest(owner.id, ev.FilesChanged, after=claim.after) if claim else ():
        if session is owner or event.kind != "work" or tables.is_within(event.by, session.id):
            is_of_cell = isinstance(owner.host.log.get(owner.tree.id, event.cause or 0), ev.CellStarted)
            where = event.cause if event.cause and is_of_cell else event.id
            found.append(Record(event.steps.encode(), event.turn if event.kind == "work" else None, where))
        if len(found) % 100 == 0:
            await give_way()
    return [*(_older_records(session) if not session.parent else ()), *reversed(found)]


async def difference(session: Session, *, has_patch: bool = True) -> Difference:
    """All that it has on record."""
    if not (records := await of(session)):
        return Difference()
    return await ask(owner_of(session), history.difference, Part(records), has_patch)


async def logged_elsewhere(session: Session, after: int, upto: int) -> list[ev.FilesChanged]:
    """The changes of a session and its descendants that are in other logs than its own, on its branch."""
    log, rows = session.host.log, session.host.tables.subtree(session.id)
    authors, found = {row.id for row in rows}, []
    has_machines = bool(session.tree.root.settings.machines)
    owners = {owner_of(session).id, *(row.id for row in rows if Path(row.cwd) != session.cwd or has_machines)}
    owners -= {session.id}
    events = (
        event
        for author, start, end in log.spans(session.id, upto)
        if author == session.id
        for owner in owners
        for event in log.newest(owner, ev.FilesChanged, after=max(start, after), upto=end)
    )
    for count, event in enumerate(events, 1):
        found += [event] if event.by in authors else []
        if count % 100 == 0:
            await give_way()
    return found


def _older_records(root: Session) -> Iterator[Record]:
    """Release 0.2.0 took a checkpoint as each turn began and ended, and just before a rewind restored one."""
    log, folder = root.host.log, root.host.home.checkpoints(root.id)
    if not (folder / "HEAD").exists():
        return
    marks = [each for each in log.newest(root.id, ev.Checkpointed) if older.is_older(each.files)][::-1]
    turns = [each.id for each in log.newest(root.id, ev.CallEnded) if each.opened_turn]
    for before, after in pairwise([*marks, None]):
        assert before
        files = before.files
        if isinstance(rewound := log.get(root.id, before.id + 1), ev.Rewound):
            cell = checkpointing.last_cell(root, rewound.to)
            earlier = [each for each in marks if each.id <= rewound.to][-1:]
            exact = [each for each in (*earlier, *marks) if each.after_cell == cell]
            files = next((each.files for each in (*exact, *earlier)), files)
            yield Record((folder, before.files, files), None, rewound.id)
        if after and before.id < after.after_cell:
            yield Record(
                (folder, files, after.files), sum(each < after.id for each in turns), after.after_cell
            )


def gaps(session: Session, after: int) -> list[str]:
    """What is not known of the changes after an event."""
    owner, log = owner_of(session), session.host.log
    if not session.tree.root.settings.checkpoint_limit:
        return ["Changes to files are not recorded, because checkpoint_limit is 0."]
    claim = claims.claim_of(owner.host.home, owner.tree.id)
    has_older = (owner.host.home.checkpoints(owner.id) / "HEAD").exists()
    start = 0 if has_older else claim.after if claim else log.last_id(owner.tree.id)
    first = log.first(owner.id, ev.Checkpointed, after=start)
    missed = next(log.newest(owner.id, ev.CellStarted, upto=first.id if first else END), None)
    if missed and missed.id > after:
        return [
            f"What the cells up to event {missed.id} did to files is not on record, as after a prune or a fork."
        ]
    return []
