"""Showing what a session changed in its folder, and taking it back."""

import os
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from banyan.changes import history
from banyan.changes.git import CheckpointError
from banyan.changes.history import Part
from banyan.changes.undoing import TakenBack, take_back
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.changes import Commit, Difference, Undone
from banyan.core.errors import FilesConflict, UsageError
from banyan.core.text import listing, one_line
from banyan.runtime.commands.caller import Caller, require_settled
from banyan.runtime.state.tree import Session
from banyan.runtime.work import checkpointing, jobs, recorded, spans
from banyan.runtime.work.claims import owner_of
from banyan.runtime.work.inbox import tell

_VERBS = {"added": "Brought back", "modified": "Restored", "deleted": "Removed", "renamed": "Moved back"}
_GIT_TIMEOUT_S = 300


async def diff(caller: Caller, command: c.Diff) -> Difference:
    session = caller.session(command.session)
    return await difference(session, _paths(session, command), command.turn, has_patch=command.patch)


async def difference(
    session: Session, paths: Sequence[str] = (), turn: int | None = None, *, has_patch: bool = False
) -> Difference:
    """What a session and its descendants have changed, up to this moment."""
    owner, notes = owner_of(session), recorded.gaps(session, 0)
    _require_turn(session, turn)
    try:
        is_behind = owner.row.is_open or any(
            each.is_ours for each in await spans.since(owner, checkpointing.looked_at(owner))
        )
        if is_behind and checkpointing.latest(owner):
            await checkpointing.look(owner)
    except CheckpointError as error:
        notes.append(f"The latest changes are missing: {error}.")
    records = await recorded.of(session)
    found = Difference()
    if records:
        found = await recorded.ask(owner, history.difference, Part(records, paths, turn), has_patch)
    turns = tuple(sorted({each.turn for each in records if each.turn is not None}))
    return replace(found, notes=tuple(notes), turns=turns)


async def commits(session: Session) -> list[Commit]:
    records = await recorded.of(session)
    part, since = Part(records, [".git"]), session.started.at + session.files[0].clock_ahead_s
    return await recorded.ask(owner_of(session), history.commits, part, since) if records else []


async def undo(caller: Caller, command: c.Undo) -> Undone:
    session = caller.session(command.session)
    paths, turn = _paths(session, command), command.turn
    if sum([turn is not None, command.all, command.redo]) > 1:
        raise UsageError("Choose one of --turn, --all and --redo.")
    _require_turn(session, turn)
    if not command.dry_run:
        require_settled(session)
    with caller.scheduler.standstill(session.tree) if not session.tree.root.row.is_open else nullcontext():
        now, records = await _look(session), await recorded.of(session)
        if command.redo:
            records = [each for each in records[-1:] if each.turn is None]
        is_of_last_turn = turn is None and not (command.all or command.redo or command.hunk)
        part = Part(records, paths, "last" if is_of_last_turn else turn)
        done = None
        if records:
            done = await _take_back(session, "undo", part, now, command.hunk, command.force, command.dry_run)
        if not done or (is_of_last_turn and done.turn is None):
            what = "It has no changes left"
            if command.redo:
                what = "No undo or rewind has come since its last change"
            raise UsageError(
                " ".join([f"{what} there." if paths else f"{what}.", *recorded.gaps(session, 0)])
            )
        if done.steps and (lines := _report(done)):
            text = "The user changed these files back. Do not repeat that work unless you are asked to."
            if command.redo:
                text = "The user took back their last undo, so these files are as they were before it."
            elif command.hunk:
                lines = [f"Only this hunk of {listing(paths)}: {one_line(command.hunk, 200)}"]
            await session.commit(lambda: tell(session, "Files taken back", "\n".join([text, *lines])))
    notes = (*done.notes, *(recorded.gaps(session, 0) if command.all else ()))
    return Undone(
        replace(done.difference, notes=notes), done.turn, tuple(done.conflicts), tuple(done.branches)
    )


async def rewind(session: Session, to: int, *, force: bool) -> tuple[list[str], int]:
    """Take back what was changed after an event. Returns notes, and the event to rewind to for undoing this."""
    log = session.host.log
    if not session.tree.root.settings.checkpoint_limit:
        return recorded.gaps(session, to), log.last_id(session.tree.id)
    now, before = await _look(session), log.last_id(session.tree.id)
    records = [each for each in await recorded.of(session) if each.event > to]
    done = await _take_back(session, "rewind", Part(records), now, None, force, False)
    notes = [*_report(done), *done.notes, *recorded.gaps(session, to)]
    if shared := _shares_checkpoint(session, to):
        notes.append(
            f"The cells at events {shared} share a checkpoint. A file that both changed is as before both."
        )
    return notes, before


def _shares_checkpoint(session: Session, to: int) -> str | None:
    """The cells on either side of an event, if what they changed was seen in one look."""
    log, owner = session.host.log, owner_of(session)
    before, after = checkpointing.last_cell(session, to), log.first(session.id, ev.CellStarted, after=to)
    changed = log.first(owner.id, ev.FilesChanged, after=before)
    looked = log.first(owner.id, ev.Checkpointed, after=before)
    is_shared = before and after and changed and looked and after.id < changed.id < looked.id
    return f"{before} and {after.id}" if after and is_shared else None


async def _look(session: Session) -> tuple[bytes, int]:
    owner = owner_of(session)
    if not await owner.has_folder():
        raise UsageError(owner.why_no_folder)
    if not session.tree.root.settings.checkpoint_limit:
        raise UsageError(recorded.gaps(session, 0)[0])
    try:
        return await checkpointing.look(owner)
    except CheckpointError as error:
        raise UsageError(f"Nothing was changed, because the files cannot be saved first: {error}.") from None


async def _take_back(
    session: Session,
    kind: Literal["undo", "rewind"],
    part: Part,
    now: tuple[bytes, int],
    hunk: str | None,
    force: bool,
    dry_run: bool,
) -> TakenBack:
    owner = owner_of(session)

    def record(done: TakenBack) -> None:
        if done.steps:
            count = len(done.difference.files)
            checkpointing.record_changes(owner, kind, done.steps, done.difference, count, session.id)

    try:
        done = await recorded.rewrite(owner, take_back, part, now, hunk, force, dry_run, record=record)
    except CheckpointError as error:
        raise UsageError(f"Nothing was changed, because the files cannot be restored: {error}.") from None
    if done.conflicts and not dry_run:
        other = "keep all files with --no-files" if kind == "rewind" else "name the other files"
        raise FilesConflict(
            f"Nothing was changed. Someone has since changed the same part of {listing(done.conflicts)}.\n"
            f"Overwrite that with --force, which can be undone, or {other}."
        )
    if done.branches and not dry_run:
        await _bring_back_branches(owner, done)
    return done


async def _bring_back_branches(owner: Session, done: TakenBack) -> None:
    """Git runs as a job, like any command in the project."""
    await checkpointing.look(owner)
    for name, (commit, pack) in list(done.branches.items()):
        branch = f"git -c core.hooksPath=/dev/null update-ref {shlex.quote(f'refs/heads/{name}')} {commit} ''"
        command = f"git unpack-objects -q 2>/dev/null; {branch}"
        end = await jobs.run(owner, command, cwd=owner.cwd, timeout_s=_GIT_TIMEOUT_S, cause=None, input=pack)
        if end.returncode != 0:
            del done.branches[name]
            done.notes.append(
                f"The branch {name}, at {commit}, could not be brought back: {end.output.strip()}"
            )
    await checkpointing.look(owner)


def _report(done: TakenBack) -> list[str]:
    changes = [*done.difference.files, *done.difference.ignored]
    groups = {
        verb: [each.path for each in changes if each.status == status] for status, verb in _VERBS.items()
    }
    groups["Branches brought back"] = list(done.branches)
    return [f"{verb}: {listing(paths, 200)}." for verb, paths in groups.items() if paths]


def _require_turn(session: Session, turn: int | None) -> None:
    count = session.host.tables.turns(session.tree.id)
    if turn is not None and not 1 <= turn <= count:
        raise UsageError(f"There is no turn {turn}. The tree has had {count}.")


def _paths(session: Session, command: c.Diff | c.Undo) -> list[str]:
    """A relative path starts in the client's folder if that is inside the working folder."""
    folder = owner_of(session).cwd
    project = session.tree.origin if folder == session.tree.root.cwd else folder

    def in_worktree(path: str | Path) -> Path:
        path = Path(os.path.normpath(path))
        is_of_project = path.is_relative_to(project) and not path.is_relative_to(folder)
        return folder / path.relative_to(project) if is_of_project else path

    start = in_worktree(command.cwd or folder)
    paths = [
        in_worktree((start if start.is_relative_to(folder) else folder) / each) for each in command.paths
    ]
    if outside := [str(each) for each in paths if not each.is_relative_to(folder)]:
        raise UsageError(f"{listing(outside)} is not in the session's folder, {folder}.")
    return [] if folder in paths else [str(each.relative_to(folder)) for each in paths]
