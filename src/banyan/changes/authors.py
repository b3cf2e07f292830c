"""Whose a change was, judged by when the file changed and by who was at work then."""

import os
import re
import time
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from banyan.changes import patches
from banyan.changes.repository import Checkouts, Repository
from banyan.changes.steps import Step, between, folders_of, is_same
from banyan.changes.store import BRANCHES, HEAD, Entry, Place, is_gits_own
from banyan.core.changes import Difference
from banyan.core.files import FILE_TICK_NS

_TICK_S = FILE_TICK_NS / 1e9
_OF_A_WORKTREE = re.compile(rb"refs/heads/banyan/[0-9a-f]{12}")
"""Banyan makes and removes these itself, with a session's checkout."""


class Span(NamedTuple):
    """A stretch of time in which a cell or a job could write."""

    is_ours: bool
    session: str
    event: int
    start: float
    end: float
    code: str
    is_long: bool = False
    """A background job, or a cell that a restart cut off. A person may well have worked meanwhile."""


class Batch(NamedTuple):
    """The changes of one span, or of none."""

    span: Span | None
    steps: bytes
    files: int
    start: Difference


def attribute(
    place: Place, old: bytes, new: bytes, spans: Sequence[Span], since: float, open_since: float
) -> list[Batch]:
    """Our changes between two checkpoints. `spans` are all that went on after `since`, oldest first.

    What changed while our tree was open, but nothing that we know of was running, is ours in doubt.
    A process that a cell left behind could have done it.
    """
    with place.opened() as store:
        groups: dict[Span | None, list[Step]] = {}
        head, checkouts = store.find(new, HEAD), cache(lambda: Repository.of(store, place.folder).checkouts())
        added_at: dict[bytes, float] = {}
        for step in between(store, old, new):
            # A file in a folder that was moved here keeps its old time.
            at = max(_changed_at(place, step.path), added_at.get(step.path.rpartition(b"/")[0], 0))
            if step.is_of_folder and not step.before:
                added_at[step.path] = at
            is_timed = since - _TICK_S <= at <= time.time() and not is_gits_own(step.path)
            running = [each for each in spans if not is_timed or each.start - _TICK_S <= at <= each.end]
            name = os.fsdecode(os.path.basename(step.path))
            naming = [each for each in running if name in each.code]
            if step.path.startswith(BRANCHES) and not _may_be_our_branch(step, running, head, checkouts()):
                continue
            suspects = naming or running
            if ours := [each for each in suspects if each.is_ours]:
                is_likely = naming or not step.before or not all(each.is_long for each in ours)
                is_sure = bool(is_likely) and len(ours) == len(suspects)
                groups.setdefault(ours[-1], []).append(step._replace(is_sure=is_sure))
            elif not suspects and (at if is_timed else since) >= open_since:
                groups.setdefault(None, []).append(step._replace(is_sure=False))
        in_order = sorted(groups.items(), key=lambda each: each[0].event if each[0] else 0)
        return [Batch(span, store.keep(steps), *patches.summary(store, steps)) for span, steps in in_order]


def _may_be_our_branch(step: Step, spans: Sequence[Span], head: Entry | None, checkouts: Checkouts) -> bool:
    """All checkouts of a repository share its branches, and a branch has no time of its own to go by."""
    ref = step.path.removeprefix(b".git/")
    # Git changes a branch that is checked out elsewhere only if it is given the whole name.
    is_elsewhere = step.before and ref in checkouts.others
    name = os.fsdecode(ref if is_elsewhere else os.path.basename(ref))
    if ref == checkouts.own or any(each.is_ours and name in each.code for each in spans):
        return True
    if is_elsewhere or _OF_A_WORKTREE.fullmatch(ref):
        return False
    is_moved_here = step.before is not None and is_same(step.after, head)
    return is_moved_here or step.after is None


def _changed_at(place: Place, path: bytes) -> float:
    """For what is gone, the time of the nearest folder that is not."""
    for each in (path, *reversed(folders_of(path)), b""):
        try:
            return os.lstat(os.path.join(bytes(place.folder), each)).st_ctime
        except OSError:
            continue
    return 0
