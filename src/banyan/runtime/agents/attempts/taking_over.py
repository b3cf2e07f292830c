"""A root takes over an attempt: its changes to files, its conversation, its variables and its lessons."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from banyan.agent.prompts import render
from banyan.changes.git import CheckpointError
from banyan.changes.history import Part
from banyan.changes.merging import Carried, carry_over
from banyan.core import events as ev
from banyan.core.errors import FilesConflict, KernelError, UsageError
from banyan.core.text import listing
from banyan.kernel.snapshots import copy_snapshot
from banyan.models.naming import with_model
from banyan.runtime.control import scrutiny
from banyan.runtime.lessons import writing
from banyan.runtime.state.tree import Session
from banyan.runtime.work import checkpointing, recorded


async def take_over(
    root: Session, chosen: ev.Chosen, *, force: bool = False, then: Callable[[], object] = lambda: None
) -> Carried:
    """Whatever the root has changed so far is taken back. `then` records what belongs in the same commit."""
    attempt = root.tree.session(chosen.attempt)
    if gaps := scrutiny.unrecorded(attempt):
        raise UsageError(f"Nothing was changed. {gaps[0]} Its files were in {attempt.cwd}.")
    changes, own = Part(await recorded.of(attempt)), Part(await recorded.of(root))
    await root.repl.leave_branch()
    for each in list(root.tree.sessions.values()):
        await each.repl.unload()
    await _copy_variables(attempt, root)

    def record(carried: Carried) -> None:
        if not carried.conflicts:
            _record(root, attempt, carried)
            root.record(replace(chosen, is_taken_over=True))
            then()

    try:
        carried = await recorded.rewrite(root, carry_over, attempt.cwd, changes, own, force, record=record)
    except CheckpointError as error:
        raise UsageError(f"Its changes could not be brought into {root.cwd}: {error}.") from None
    if carried.conflicts:
        raise FilesConflict(
            f"Nothing was changed, since its changes conflict with yours in {listing(carried.conflicts)}.\n"
            f"To overwrite yours, which can be undone: banyan pick {root.id} {attempt.row.name} --force"
        )
    return carried


def notes(attempt: Session, carried: Carried) -> list[str]:
    found = []
    if carried.left:
        found.append(f"These were not brought over from {attempt.cwd}: {listing(carried.left)}.")
    if carried.has_commits:
        found.append(f"Its changes are uncommitted. Its commits stayed in {attempt.cwd}.")
    return found


async def _copy_variables(attempt: Session, root: Session) -> None:
    """If that fails, the agent is told at its next cell what it has lost."""
    if snapshot := await attempt.repl.snapshot_at():
        with suppress(KernelError):
            await root.machine.work(copy_snapshot, snapshot, root.repl.folder)


def _record(root: Session, attempt: Session, carried: Carried) -> None:
    # Just before the attempt settled, so that its answer is still to be given.
    to = next(root.host.log.newest(attempt.id, ev.Settled)).id - 1
    rewound = root.record(ev.Rewound(to, attempt=attempt.id))
    checkpointing.record_changes(
        root, "work", carried.steps, carried.start, carried.files, root.id, rewound.id
    )
    root.record(ev.Checkpointed(carried.checkpoint.decode(), checkpointing.last_cell(root), cause=rewound.id))
    text = render("chosen", copy=str(attempt.cwd), cwd=str(root.cwd))
    events: list[ev.Event] = [ev.MessageQueued.labelled("You have moved", text, "briefing", "note")]
    events += map(ev.Notice, notes(attempt, carried))
    if (settings := with_model(root.settings, attempt.settings.model)) != root.settings:
        events.append(ev.Configured(settings))
    if count := attempt.integrity_events:
        events.append(ev.Integrity("inherited", f"{attempt.row.name} had {count} integrity event(s)."))
    for event in events:
        root.record(replace(event, cause=rewound.id))
    writing.keep_only(root, attempt.id)
