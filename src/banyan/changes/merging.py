"""Bringing work that was done elsewhere into a folder, wholly or not at all: a worktree's, or an attempt's."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from banyan.changes import patches, scanning
from banyan.changes.history import Part, net_steps
from banyan.changes.restoring import Plan, rescue
from banyan.changes.steps import Conflict, Step, between, merge_text, plain, shown
from banyan.changes.store import (
    BRANCHES,
    GIT_FOLDER,
    Entry,
    Place,
    Store,
    is_gits_own,
    open_folder,
    read_file,
)
from banyan.changes.swapping import roll_back
from banyan.core.changes import Difference, Merged

_BESIDE = b".theirs"
_RUNS = 0o111


class Carried(NamedTuple):
    conflicts: list[str]
    """If there are any, nothing was changed."""
    left: list[str]
    has_commits: bool
    steps: bytes
    files: int
    start: Difference
    checkpoint: bytes
    """Of the folder afterwards."""


def carry_over(place: Place, copy: Path, changes: Part, instead_of: Part, force: bool) -> Carried:
    """Make the changes that were recorded in a copy of the folder. To do it twice is harmless.

    The folder's own changes, `instead_of`, are taken back first.
    """
    seen_ns, now = time.time_ns(), scanning.checkpoint(place).id
    with place.opened() as store:
        made = net_steps(store, changes)
        for step in made:
            rescue(store, copy, step.path, step.after)
        wanted = [
            Step(each.path, each.before, plain(store, each.after))
            for each in made
            if not (each.is_empty or is_gits_own(each.path))
        ]
        own = [step for _, step in instead_of.steps(store) if step.is_sure and not is_gits_own(step.path)]
        # A plan reverses steps, the last one first.
        backwards = [Step(each.path, each.after, each.before) for each in wanted]
        plan = Plan(store, now, [*backwards, *own], force=force)
        left = sorted({path for paths in plan.left.values() for path in paths})
        # What is in place already was put there just before a kill, and is not on record yet.
        planned = plan.steps
        known = {each.path for each in (*planned, *own)}
        done = planned + [each for each in wanted if each.path not in known and shown(each.path) not in left]
        steps, (count, start) = store.keep(done), patches.summary(store, done)
        if not plan.conflicts:
            plan.carry_out(seen_ns)
    has_commits = any(each.path.startswith(BRANCHES) and not each.is_empty for each in made)
    return Carried(plan.conflicts, left, has_commits, steps, count, start, scanning.checkpoint(place).id)


def bring_in(place: Place, root: Path, sides: bytes, with_markers: bool, dry_run: bool) -> Merged:
    """Make the change that leads from the folder `before` to the folder `after`. Both are in `sides`, under `root`.

    They need only hold the files that differ. A conflict changes nothing, unless it can be marked and may be.
    """
    with place.opened() as store:
        roll_back(store)
        old, new = sides + b"/before", sides + b"/after"
        paths = {*_walk(root, old), *_walk(root, new)}
        seen_ns = time.time_ns()
        now = _save(store, place.folder, b"", [*paths, *(each + _BESIDE for each in paths)])

        def as_here(path: bytes, entry: Entry | None) -> Entry | None:
            return _with_mode_of(store.find(now, path), entry)

        # A plan reverses steps, so these lead from the new to the old.
        backwards = between(store, _save(store, root, new, paths), _save(store, root, old, paths))
        steps = {path: Step(path, as_here(path, a), as_here(path, b)) for path, a, b, *_ in backwards}
        plan, marked, notes = Plan(store, now, steps.values(), force=False), [], list[str]()
        if with_markers and plan.conflicts:
            for path in sorted(steps.keys() & plan.conflicting):
                with suppress(Conflict):
                    step, note = _marked(store, now, steps[path])
                    del steps[path]
                    steps[step.path] = step
                    marked.append(shown(path))
                    notes += [note] if note else []
            plan = Plan(store, now, steps.values(), force=False)
        files = patches.describe(store, plan.steps).files
        if not (plan.conflicts or dry_run):
            plan.carry_out(seen_ns)
        return Merged(files, tuple(plan.conflicts), tuple(marked), tuple(notes))


def _marked(store: Store, now: bytes, step: Step) -> tuple[Step, str]:
    """A step that keeps both sides of a conflict, and a note if the file cannot show it."""
    path, theirs, base, ours = step.path, step.before, step.after, store.find(now, step.path)
    if any(each and each.is_folder for each in (ours, base, theirs)):
        raise Conflict
    if not theirs:
        return Step(path, ours, ours), f"The run deleted {shown(path)}. Yours is kept, since you changed it."
    if not ours:
        return Step(path, theirs, None), f"You deleted {shown(path)}. It is back, since the run changed it."
    with suppress(Conflict):
        if stat.S_ISREG(ours.mode) and stat.S_ISREG(theirs.mode):
            contents = ours.content, base.content if base else store.save(b""), theirs.content
            merged = ours._replace(content=merge_text(store, *contents, with_markers=True))
            return Step(path, merged, ours), ""
    if store.find(now, path + _BESIDE):
        raise Conflict
    return Step(path + _BESIDE, theirs, None), f"The run's {shown(path)} is in {shown(path + _BESIDE)}."


def _with_mode_of(here: Entry | None, entry: Entry | None) -> Entry | None:
    """Git knows only whether a file runs. The rest of its mode is the person's."""
    if not (here and entry and stat.S_IFMT(here.mode) == stat.S_IFMT(entry.mode)):
        return entry
    if not stat.S_ISREG(entry.mode) or (here.mode ^ entry.mode) & stat.S_IXUSR == 0:
        return entry._replace(mode=here.mode)
    readers = (here.mode >> 2) & _RUNS
    return entry._replace(mode=here.mode | readers if entry.mode & stat.S_IXUSR else here.mode & ~_RUNS)


def _walk(root: Path, folder: bytes, above: bytes = b"") -> Iterator[bytes]:
    with open_folder(root, b"%s/%s" % (folder, above)) as descriptor, os.scandir(descriptor) as entries:
        found = [(os.fsencode(each.name), each.is_dir(follow_symlinks=False)) for each in entries]
    for name, is_folder in found:
        if name.lower() != GIT_FOLDER:
            yield from _walk(root, folder, above + name + b"/") if is_folder else [above + name]


def _save(store: Store, root: Path, folder: bytes, paths: Iterable[bytes]) -> bytes:
    """A checkpoint of only these paths in `folder`, and of the folders that lead to them."""
    inside: dict[bytes, list[bytes]] = {}
    for name, _, rest in (each.partition(b"/") for each in paths if each):
        inside.setdefault(name, []).append(rest)
    listing = {}
    with open_folder(root, folder) as descriptor:
        for name in sorted(inside.keys() & map(os.fsencode, os.listdir(descriptor))):
            status = os.lstat(name, dir_fd=descriptor)
            if stat.S_ISDIR(status.st_mode):
                content = _save(store, root, b"%s/%s" % (folder, name), inside[name])
            else:
                content = store.save(read_file(descriptor, name, status))
            listing[name] = Entry(status.st_mode, content)
    return store.keep(listing)
