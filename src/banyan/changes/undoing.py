"""Taking back a part of a tree's recorded changes, and writing out the files of a checkpoint."""

import shutil
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from banyan.changes import older, patches
from banyan.changes.git import CheckpointError
from banyan.changes.history import Part, described
from banyan.changes.restoring import Plan
from banyan.changes.steps import Step, between, by_path, net, shown
from banyan.changes.store import COMMIT, Place, Store, is_gits_own
from banyan.core.changes import Difference
from banyan.core.text import listing

_IN_DOUBT = "Left, as someone else may have changed it (name it, or use --force)"


@dataclass
class TakenBack:
    difference: Difference = field(default_factory=Difference)
    turn: int | None = None
    """The one that was taken back, if the part was of one."""
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    branches: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """To bring back: each one's commit, and a pack of what the repository may have lost of it."""
    steps: bytes | None = None
    """The id of what was done, if anything was."""


def take_back(
    place: Place, part: Part, now: tuple[bytes, int], hunk: str | None, force: bool, dry_run: bool
) -> TakenBack:
    """`now` is a fresh checkpoint, and the time at which it was begun. Nothing is changed if there is a conflict."""
    checkpoint, seen_ns = now
    only_sure = not (force or part.paths)
    with place.opened() as store:
        all_steps = part.steps(store)
        chosen = [(turn, step) for turn, step in all_steps if step.is_sure or not only_sure]
        steps = [step for _, step in chosen]
        if hunk:
            steps, chosen = [_of_hunk(store, steps, hunk)], []
        plan = Plan(store, checkpoint, steps, force=force)
        if doubtful := [step.path for _, step in all_steps if only_sure and not step.is_sure]:
            plan.left[_IN_DOUBT] = sorted(set(map(shown, doubtful)))
        planned = plan.steps
        done = TakenBack(
            described(store, planned, dry_run),
            (all_steps[0][0] if all_steps else None) if part.turn == "last" else part.turn,
            plan.conflicts,
            [f"{reason}: {listing(paths, 200)}." for reason, paths in plan.left.items()],
        )
        if plan.conflicts:
            return done
        for name, commit in plan.branches.items():
            done.branches[name] = commit, b"" if dry_run else _pack(store, checkpoint, commit)
        if not dry_run and (planned or plan.branches):
            flips = _flips(chosen)
            gits = [Step(path, None, None) for path in flips if is_gits_own(path)]
            done.steps = store.keep(
                [each._replace(flips=flips.get(each.path, frozenset())) for each in planned + gits]
            )
            done.notes += plan.carry_out(seen_ns)
        return done


def copy_out(place: Place, checkpoint: str, folder: Path, older_store: Path) -> None:
    """Write a checkpoint's files into a new folder, without the ignored ones."""
    folder.mkdir(parents=True)
    try:
        with replace(place, folder=folder).opened() as store:
            if older.is_older(checkpoint):
                older.take_over(store, older_store)
                steps = list(older.steps_between(store, older_store, older.EMPTY, checkpoint))
            else:
                steps = [each for each in between(store, None, checkpoint.encode()) if not each.is_ignored]
            deletions = (Step(each.path, each.after, None) for each in steps)  # A plan reverses them.
            Plan(store, store.keep({}), deletions, force=False).carry_out(time.time_ns())
    except CheckpointError:
        shutil.rmtree(folder)
        raise


def _of_hunk(store: Store, steps: list[Step], header: str) -> Step:
    files = by_path(each for each in steps if not each.is_of_folder)
    if len(files) != 1:
        raise CheckpointError("a hunk needs the name of one changed file")
    step = net(store, *files.values())
    return step._replace(before=patches.without_hunk(store, step, header))


def _flips(steps: list[tuple[int | None, Step]]) -> dict[bytes, frozenset[int]]:
    turns: dict[bytes, set[int]] = {}
    for turn, step in steps:
        turns.setdefault(step.path, set()).update(() if turn is None else [turn])
    for _, step in steps:
        turns[step.path] ^= step.flips
    return {path: frozenset(each) for path, each in turns.items()}


def _pack(store: Store, checkpoint: bytes, commit: str) -> bytes:
    own = store.inside(store.find(checkpoint, b".git"))
    tips = [b"^" + each.content for each in own.values() if stat.S_IFMT(each.mode) == COMMIT]
    with suppress(CheckpointError):  # The repository probably has them still.
        listed = store.git(
            "rev-list", "--objects", "--ignore-missing", "--stdin", input=b"\n".join([commit.encode(), *tips])
        )
        return store.git("pack-objects", "--stdout", "--quiet", input=listed)
    return b""
