"""A step is one change to one path. Diffs, undo and rewind are all made by reversing steps."""

import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from banyan.changes.store import Entry, Store
from banyan.core.changes import FileStatus

_MOST_COUNTED_CONFLICTS = 127  # Any higher exit code of `git merge-file` is a failure.


class Step(NamedTuple):
    path: bytes
    before: Entry | None
    after: Entry | None
    """A saved folder's content is empty here. Its files have steps of their own."""
    is_sure: bool = True
    """False if someone else may have made the change."""
    flips: frozenset[int] = frozenset()
    """For a restore: the turns whose change to this path it took back, or put back."""

    @property
    def sides(self) -> list[Entry]:
        return [each for each in (self.before, self.after) if each]

    @property
    def is_ignored(self) -> bool:
        return any(each.is_ignored for each in self.sides)

    @property
    def is_of_folder(self) -> bool:
        return all(each.is_folder for each in self.sides)

    @property
    def status(self) -> FileStatus:
        return "modified" if self.before and self.after else "added" if self.after else "deleted"

    @property
    def is_saved(self) -> bool:
        return all(each.is_saved for each in self.sides)

    @property
    def is_empty(self) -> bool:
        return is_same(self.before, self.after)


class Conflict(Exception):
    """A step cannot be reversed without losing someone else's later change."""


def is_same(one: Entry | None, other: Entry | None) -> bool:
    return (one and one[:2]) == (other and other[:2])


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def folders_of(path: bytes) -> list[bytes]:
    """Outermost first."""
    parts = path.split(b"/")
    return [b"/".join(parts[:length]) for length in range(1, len(parts))]


def plain(store: Store, entry: Entry | None) -> Entry | None:
    """An entry as a step has it."""
    if entry and not entry.is_saved:
        return entry._replace(content=store.saved_later.get(entry.content, entry.content))
    return entry._replace(content=b"") if entry and entry.is_folder else entry


def with_plain_sides(store: Store, step: Step) -> Step:
    return step._replace(before=plain(store, step.before), after=plain(store, step.after))


def between(store: Store, old: bytes | None, new: bytes) -> Iterator[Step]:
    """A folder's step comes before those of what is in it."""
    return _compare(store, b"", store.listing(old) if old else {}, store.listing(new))


def _compare(store: Store, folder: bytes, old: dict[bytes, Entry], new: dict[bytes, Entry]) -> Iterator[Step]:
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        before, after = old.get(name), new.get(name)
        if before and after and before.is_folder and after.is_folder and before.is_saved != after.is_saved:
            continue  # It is still there, and one side says nothing of what is in it.
        step = Step(folder + name, plain(store, before), plain(store, after))
        if not step.is_empty:
            yield step
        yield from _compare(store, step.path + b"/", store.inside(before), store.inside(after))


def load(store: Store, key: bytes) -> list[Step]:
    steps = msgspec.msgpack.decode(store.record(key), type=list[Step])
    return [with_plain_sides(store, each) for each in steps]


def by_path(steps: Iterable[Step]) -> dict[bytes, list[Step]]:
    found: dict[bytes, list[Step]] = {}
    for step in steps:
        found.setdefault(step.path, []).append(step)
    return dict(sorted(found.items()))


def reverse(store: Store, steps: Sequence[Step], now: Entry | None) -> Entry | None:
    """What a path would be without these steps, and with whatever else was done to it."""
    joined: list[Step] = []
    for step in steps:
        if joined and is_same(joined[-1].after, step.before):
            step = step._replace(before=joined.pop().before)
        if not step.is_empty:
            joined.append(step)
    for step in reversed(joined):
        if is_same(now, step.after):
            now = step.before
        elif not is_same(now, step.before):
            now = merge(store, now, step.after, step.before)
    return now


def merge(store: Store, ours: Entry | None, base: Entry | None, theirs: Entry | None) -> Entry:
    """`ours`, with the change that leads from `base` to `theirs`."""
    if not (ours and base and theirs and all(stat.S_ISREG(each.mode) for each in (ours, base, theirs))):
        raise Conflict
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if base.content == ours.content:
        return ours._replace(mode=mode, content=theirs.content)
    if theirs.content in (base.content, ours.content):
        return ours._replace(mode=mode)
    if not (ours.is_saved and base.is_saved and theirs.is_saved):
        raise Conflict
    return ours._replace(mode=mode, content=merge_text(store, ours.content, base.content, theirs.content))


def merge_text(store: Store, ours: bytes, base: bytes, theirs: bytes, *, with_markers: bool = False) -> bytes:
    """Of three saved contents. Binary ones conflict even `with_markers`."""
    with tempfile.TemporaryDirectory(dir=store.place.store) as folder:
        files = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, content in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(store.read(content))
        with store.git.started(
            "merge-file", "--quiet", "-Lyours", "-Lbase", "-Lthe run's", *files
        ) as merging:
            if not 0 <= merging.wait() <= (_MOST_COUNTED_CONFLICTS if with_markers else 0):
                raise Conflict
        return store.save(files[0].read_bytes())


def net(store: Store, steps: Sequence[Step]) -> Step:
    """One path's steps as one. Others' changes in between are left out of it, if they can be told apart."""
    after, is_sure = steps[-1].after, all(each.is_sure for each in steps)
    try:
        before = reverse(store, steps, after)
    except Conflict:
        before, is_sure = steps[0].before, False
    if any(each.is_ignored for each in steps):
        before, after = (each and each._replace(is_ignored=True) for each in (before, after))
    return Step(steps[0].path, before, after, is_sure)
