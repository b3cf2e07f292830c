"""When a folder is checkpointed, and the record of what a tree changed in it."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from banyan.changes import authors, last_seen, older, patches, scanning
from banyan.changes.git import CheckpointError
from banyan.core import events as ev
from banyan.core.changes import Difference
from banyan.core.errors import BanyanError, StoreError, Unreachable
from banyan.core.offload import offload
from banyan.core.units import format_bytes
from banyan.machines.machine import HERE
from banyan.runtime.setup.git_folders import git_folders
from banyan.runtime.state.tree import Session
from banyan.runtime.work import spans
from banyan.runtime.work.claims import claim_of, lock_of, owner_of, place_of, store_of

T = TypeVar("T")

_SMALL = 2000
"""With no more entries than this, a checkpoint is quick enough for a cell to wait for."""
_VAST = 50_000
_INDEX_BYTES_AN_ENTRY = 100
_QUIET_S, _MOST_DELAY_S = 0.25, 10
_MOST_PATCH_BYTES = 16_000


@dataclass
class _Tracker:
    looked_at: float = 0
    entries: int | None = None
    saved_bytes: int = 0
    """In this turn."""
    is_changing: bool = True
    """Whether the last look found a change. If not, cells that come quickly share the next one."""
    is_stale: bool = False
    is_logged: bool = True
    """Whether the log says that all work so far has been looked at."""
    worked_at: float = 0
    opening: asyncio.Task[None] | None = None
    following: asyncio.Task[None] | None = None
    hurry: asyncio.Event = field(default_factory=asyncio.Event)
    is_failing: bool = False
    is_cut_off: bool = False
    """Whether the last look was missed, because the machine could not be reached."""
    said: set[str] = field(default_factory=set)


async def work(owner: Session, function: Callable[..., T], *arguments: object, once: bool = False) -> T:
    """In a thread, or for a vast folder in a process, where it cannot slow other trees."""
    if (machine := owner.files[0]) is not HERE:
        return await (machine.once if once else machine.work)(function, *arguments)
    is_vast = _likely_entries(owner) > _VAST
    return await (offload(function, *arguments) if is_vast else asyncio.to_thread(function, *arguments))


def _likely_entries(owner: Session) -> int:
    if (entries := owner.state(_Tracker).entries) is None and (folders := git_folders(owner.files[1])):
        with suppress(OSError):
            return (folders.own / "index").stat().st_size // _INDEX_BYTES_AN_ENTRY
    return entries or 0


async def folders_with(session: Session, names: Collection[str]) -> list[tuple[Path, list[str]]] | None:
    """In a large folder, the opening checkpoint spares a second walk. None if it cannot."""
    owner = owner_of(session)
    if _likely_entries(owner) > _SMALL:
        await _wait_for(owner.state(_Tracker).opening)
        with suppress(CheckpointError):
            if latest(owner):
                return await asyncio.to_thread(last_seen.folders_with, place_of(owner), names)
    return None


def begin_turn(session: Session) -> None:
    """Start saving the files as a person left them, while the model thinks."""
    owner = owner_of(session)
    tracker = owner.state(_Tracker)
    if session is owner:
        tracker.saved_bytes = 0
    is_due = tracker.is_failing or tracker.looked_at < (owner.row.opened_at or 0)
    if is_due and (not tracker.opening or tracker.opening.done()):
        tracker.is_failing = False
        tracker.opening = owner.host.spawn(_try_look(owner))


async def before_cell(session: Session) -> None:
    """In a small folder, what a person has just written is kept apart from what the cell will."""
    owner = owner_of(session)
    tracker = owner.state(_Tracker)
    await _wait_for(tracker.opening)
    if tracker.is_cut_off:
        await _try_look(owner)
    if session is owner and _is_small(owner):
        has_paused = time.monotonic() - tracker.worked_at > _QUIET_S
        if (has_paused or tracker.is_changing) and tracker.following and not tracker.following.done():
            tracker.hurry.set()
            await _wait_for(tracker.following)
            tracker.hurry.clear()
        if has_paused and time.time() - tracker.looked_at > _QUIET_S:
            await _try_look(owner)


def observe(session: Session, event: ev.Event) -> None:
    if not isinstance(event, ev.CellEnded | ev.JobEnded | ev.QuestionAsked | ev.ApprovalAsked):
        return
    owner = owner_of(session)
    if owner.row.is_open and session.tree.root.settings.checkpoint_limit:
        tracker = owner.state(_Tracker)
        tracker.is_stale, tracker.is_logged, tracker.worked_at = True, False, time.monotonic()
        if session is owner and _is_small(owner) and tracker.is_changing:
            tracker.hurry.set()
        if not tracker.following or tracker.following.done():
            tracker.following = owner.host.spawn(_follow(owner))


async def catch_up(session: Session, *, is_halting: bool = False) -> None:
    """Wait until the log has all that was changed so far. Only an owner does."""
    tracker = session.state(_Tracker)
    if not is_halting:
        await _wait_for(tracker.opening)
    if tracker.is_logged:
        return
    tracker.hurry.set()
    await _wait_for(tracker.following)
    tracker.hurry.clear()
    if tracker.is_cut_off and not is_halting:
        await session.machine.wait(session.settings.outage_wait)
        await _try_look(session)
    if not (tracker.is_logged or tracker.is_stale or is_failing(session)) and (last := latest(session)):
        tracker.is_logged = True
        await session.persist(ev.Checkpointed(last.files, last_cell(session), cause=last.cause))


async def look(owner: Session) -> tuple[bytes, int]:
    """Take a checkpoint, and record what the tree changed. Returns it, and when it was begun by the files' clock."""
    tracker, place = owner.state(_Tracker), place_of(owner)
    async with lock_of(store_of(owner)):
        last, started_ns, after_cell = latest(owner), time.time_ns(), last_cell(owner)
        since, opened_at = looked_at(owner), owner.row.opened_at or math.inf
        tracker.is_stale = False
        is_opening = since < opened_at < math.inf
        now = await work(owner, scanning.checkpoint, place, is_opening, tracker.saved_bytes)
        tracker.saved_bytes += 0 if is_opening else now.saved_bytes
        tracker.entries, tracker.is_cut_off, batches = now.entries, False, []
        ahead_s = owner.files[0].clock_ahead_s
        if not owner.host.tables.exists(owner.id):
            raise CheckpointError("the session was deleted")
        is_new = not last or last.files != now.id.decode()
        if last and is_new:
            running = await spans.since(owner, since)
            if opened_at < math.inf or any(each.is_ours for each in running):
                there = [
                    each._replace(start=each.start + ahead_s, end=each.end + ahead_s) for each in running
                ]
                arguments = place, last.files.encode(), now.id, there, since + ahead_s, opened_at + ahead_s
                batches = await work(owner, authors.attribute, *arguments)

        def record() -> None:
            for span, steps, count, start in batches:
                by, cell = (span.session, span.event) if span else (owner.id, None)
                record_changes(owner, "work", steps, start, count, by, cell)
            owner.record(ev.Checkpointed(now.id.decode(), after_cell, cause=after_cell or owner.started.id))
            tracker.is_logged = not tracker.is_stale

        tracker.is_changing = is_new or is_opening
        if is_new:
            await owner.host.commit(record)
        tracker.looked_at = started_ns / 1e9
    if now.over_limit:
        limit = f"more than {format_bytes(owner.tree.root.settings.checkpoint_limit)} of new files (checkpoint_limit)"
        await _say_once(owner, f"There are {limit}. The largest were not saved, so they cannot be restored.")
    return now.id, started_ns + round(ahead_s * 1e9)


def record_changes(
    owner: Session,
    kind: Literal["work", "undo", "rewind"],
    steps: bytes,
    start: Difference,
    count: int,
    by: str,
    cause: int | None = None,
) -> None:
    turn = owner.host.tables.turns(owner.tree.id)
    patch = patches.cut(start.patch, _MOST_PATCH_BYTES)
    shown = start.files[:50], start.ignored[:50], start.git[:50], patch.decode(errors="backslashreplace")
    is_cut = patch != start.patch or count > len(shown[0])
    source = owner.host.tables.session(by).name if owner.host.tables.exists(by) else by, str(owner.cwd)
    owner.record(ev.FilesChanged(kind, steps.decode(), turn, by, count, *shown, is_cut, *source, cause=cause))


def is_watched(session: Session, path: str) -> bool:
    """Whether a change to this file will be recorded."""
    owner = owner_of(session)
    resolve = os.path.normpath if owner.started.machine else os.path.realpath
    is_inside = Path(resolve(path.partition("\0")[0])).is_relative_to(owner.cwd)
    return (
        is_inside and bool(owner.tree.root.settings.checkpoint_limit) and not owner.state(_Tracker).is_failing
    )


def latest(owner: Session) -> ev.Checkpointed | None:
    found = claim_of(owner.host.home, owner.tree.id)
    last = found and next(owner.host.log.newest(owner.id, ev.Checkpointed, after=found.after), None)
    return last if last and not older.is_older(last.files) else None


def looked_at(owner: Session) -> float:
    return owner.state(_Tracker).looked_at or (last.at if (last := latest(owner)) else 0)


def last_cell(session: Session, upto: int | None = None) -> int:
    cell = session.host.log.latest(
        session.id, ev.CellStarted, upto or session.host.log.last_id(session.tree.id)
    )
    return cell.id if cell else 0


def is_failing(owner: Session) -> bool:
    tracker = owner.state(_Tracker)
    return tracker.is_failing or tracker.is_cut_off


def _is_small(owner: Session) -> bool:
    """On another machine no folder is, since a look before a cell would cost a round trip."""
    entries = owner.state(_Tracker).entries
    return entries is not None and entries <= _SMALL and owner.files[0] is HERE


async def _wait_for(task: asyncio.Task[None] | None) -> None:
    if task and not task.done():
        await asyncio.wait([task])


async def _follow(owner: Session) -> None:
    """A large folder is looked at while the model thinks, and cells that come quickly share one look."""
    tracker = owner.state(_Tracker)
    while tracker.is_stale and not tracker.is_failing:
        latest_start = time.monotonic() + _MOST_DELAY_S
        while not tracker.hurry.is_set() and time.monotonic() < min(
            tracker.worked_at + _QUIET_S, latest_start
        ):
            with suppress(TimeoutError):
                await asyncio.wait_for(tracker.hurry.wait(), _QUIET_S)
        tracker.hurry.clear()
        await _try_look(owner)


async def _try_look(owner: Session) -> None:
    """After a failure, the next try is at the next turn."""
    tracker = owner.state(_Tracker)
    if tracker.is_failing or not owner.tree.root.settings.checkpoint_limit:
        return
    try:
        await look(owner)
    except Unreachable:
        tracker.is_cut_off, tracker.is_stale = True, False
    except StoreError:
        raise
    except BanyanError as error:
        tracker.is_failing = True
        await _say_once(owner, f"Changes to files cannot be recorded for now: {error}.")


async def _say_once(owner: Session, text: str) -> None:
    said = owner.state(_Tracker).said
    if text not in said and owner.host.tables.exists(owner.id):
        said.add(text)
        await owner.persist(ev.Notice(text, cause=owner.cell or owner.started.id))
