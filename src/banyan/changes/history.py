"""A tree's recorded changes: choosing a part of them, and showing it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from banyan.changes import older, patches
from banyan.changes.steps import Step, by_path, folders_of, load, net, shown
from banyan.changes.store import COMMIT, Place, Store, is_gits_own
from banyan.core.changes import Commit, Difference

_MOST_COMMITS = 200


class Record(NamedTuple):
    """A batch of steps."""

    steps: bytes | tuple[Path, str, str]
    """Their id, or a store of release 0.2.0 and two of its checkpoints."""
    turn: int | None
    """None for a restore."""
    event: int
    """Where it belongs in the log."""


@dataclass(frozen=True)
class Part:
    records: Sequence[Record]
    paths: Sequence[str] = ()
    """Files or folders. None means all."""
    turn: int | Literal["last"] | None = None

    def steps(self, store: Store) -> list[tuple[int | None, Step]]:
        """Each with its turn, oldest first."""
        wanted = tuple(f"{each}/" for each in self.paths)
        above = {folder for each in self.paths for folder in folders_of(os.fsencode(each))}

        def is_wanted(step: Step) -> bool:
            is_made_or_gone = step.path in above and step.is_of_folder and len(step.sides) == 1
            return not wanted or f"{shown(step.path)}/".startswith(wanted) or is_made_or_gone

        records = [each for each in self.records if self.turn in (None, "last", each.turn)]
        for folder in {each.steps[0] for each in records if isinstance(each.steps, tuple)}:
            older.take_over(store, folder)
        steps = [(each.turn, step) for each in records for step in _load(store, each) if is_wanted(step)]
        if self.turn != "last":
            return steps
        last = _last_turn(store, steps, bool(self.paths))
        return [each for each in steps if last is not None and each[0] == last]


def difference(place: Place, part: Part, has_patch: bool) -> Difference:
    with place.opened() as store:
        return described(store, net_steps(store, part), has_patch)


def commits(place: Place, part: Part, since: float) -> list[Commit]:
    """Those made after `since`, on the branches that these steps moved. Oldest first."""
    with place.opened() as store:
        moves = [each for each in net_steps(store, part) if each.sides and each.sides[0].mode == COMMIT]
        found = place.git_folders(place.folder)
        if not (found and any(each.after for each in moves)):
            return []
        ends = [each.after.content for each in moves if each.after]
        ends += [b"^" + each.before.content for each in moves if each.before]
        flags = "--reverse", "--ignore-missing", f"--max-age={int(since)}", f"--max-count={_MOST_COMMITS}"
        output = store.git(
            *("log", "-z", "--format=%H %s", *flags, "--stdin"),
            input=b"\n".join(ends),
            GIT_OBJECT_DIRECTORY=str(found[2] / "objects"),
            GIT_SHALLOW_FILE=str(found[2] / "shallow"),
        )
        return [Commit(*each.split(" ", 1)) for each in output.decode(errors="replace").split("\0")[:-1]]


def _last_turn(store: Store, steps: list[tuple[int | None, Step]], are_named: bool) -> int | None:
    """The last that has changes which were not taken back. Ignored files count last, unless they were deleted."""
    by_turn: dict[int, list[Step]] = {}
    undone: set[tuple[int, bytes]] = set()
    for turn, step in steps:
        undone ^= {(each, step.path) for each in step.flips}
        if turn is not None and not step.is_of_folder and (step.is_sure or are_named):
            by_turn.setdefault(turn, []).append(step)
    lesser = None
    for turn, made in sorted(by_turn.items(), reverse=True):
        standing = (net(store, own) for path, own in by_path(made).items() if (turn, path) not in undone)
        for step in (each for each in standing if not each.is_empty):
            is_restorable = step.before and step.before.is_saved and not step.after
            if not step.is_ignored or is_restorable:
                return turn
            lesser = lesser or (None if is_gits_own(step.path) else turn)
    return lesser


def _load(store: Store, record: Record) -> list[Step]:
    if isinstance(record.steps, bytes):
        return load(store, record.steps)
    return list(older.steps_between(store, *record.steps))


def net_steps(store: Store, part: Part) -> list[Step]:
    steps = (step for _, step in part.steps(store) if step.sides)
    return [net(store, own) for own in by_path(steps).values()]


def described(store: Store, steps: list[Step], has_patch: bool) -> Difference:
    """In a subfolder of a repository, `git apply` takes a patch's paths from the top."""
    folder, found = store.place.folder, store.place.git_folders(store.place.folder)
    inside = f"{folder.relative_to(found[0])}/" if found and found[0] != folder else ""
    options = ("--patch", "--binary", f"--src-prefix=a/{inside}", f"--dst-prefix=b/{inside}")
    renames = ("--no-renames",) if inside else ()  # Their lines take no prefix.
    return patches.describe(store, steps, *(options + renames if has_patch else ()))
