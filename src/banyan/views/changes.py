"""Words for changes to files."""

import re
from collections.abc import Sequence

from banyan.core.changes import Difference, FileChange, Merged
from banyan.core.events import FilesChanged
from banyan.core.text import counted, listing, one_line
from banyan.views.patches import by_file

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MOST_PATH_CHARS = 300
_MOST_NAMED_IN_PASSING = 4
_OURS = ".git/refs/heads/banyan/"
"""A worktree's branch, which moves whenever its session ends."""
_VERBS = {"work": "changed", "undo": "an undo changed", "rewind": "a rewind changed"}


def name_of(change: FileChange) -> str:
    name = f"{change.old_path} → {change.path}" if change.old_path else change.path
    return one_line(re.sub("^.git/refs/heads/", "the branch ", name), _MOST_PATH_CHARS)


def size_of(change: FileChange) -> str:
    lines = f"+{change.added} -{change.removed}" if change.added or change.removed else ""
    parts = [
        "binary" if change.is_binary else lines,
        " → ".join(change.modes or ()),
        "" if change.is_saved else "no copy",
        "" if change.is_sure else "in doubt",
    ]
    return ", ".join(filter(None, parts))


def file_lines(changes: Sequence[FileChange]) -> list[str]:
    width = min(max((len(name_of(each)) for each in changes), default=0), 50)
    return [f"{each.status:<9} {name_of(each):<{width}}  {size_of(each)}".rstrip() for each in changes]


def merge_summary(merged: Merged, command: str, *, is_dry_run: bool) -> list[str]:
    """`command` is the one that asked for it, as the person would type it again."""
    if merged.conflicts:
        return [
            f"Nothing was merged. You and the run both changed {_names(merged.conflicts)}.",
            "A file and a folder have the same name there. Move yours away, and merge again."
            if command.endswith("--markers")
            else f"To merge the rest and resolve that by hand: {command} --markers",
        ]
    if not (merged.files or merged.marked):
        return [f"There is nothing new to merge from {merged.branch}."]
    lines = [
        f"{'This would merge' if is_dry_run else 'Merged'} {merged.branch} into {merged.folder}, uncommitted:",
        *file_lines(merged.files),
    ]
    return [*lines, f"Conflicts for you to resolve: {_names(merged.marked)}."] if merged.marked else lines


def _names(paths: Sequence[str]) -> str:
    return listing((one_line(each, _MOST_PATH_CHARS) for each in paths), 50)


def remarks(found: Difference, most_named: int = 20) -> list[str]:
    """All that a patch does not show."""
    groups = {
        "Too large or unreadable, so not in the patch": [each for each in found.files if not each.is_saved],
        "Changed while it ran, but perhaps by someone else": [
            each for each in found.files if not each.is_sure
        ],
        "Permissions changed": [each for each in found.files if each.modes],
        "Ignored by git, so not shown": found.ignored,
        "In the repository itself": [each for each in found.git if not _goes_without_saying(each)],
    }
    lines = [
        f"{title}: {listing((f'{name_of(each)} ({each.status})' for each in changes), most_named)}."
        for title, changes in groups.items()
        if changes
    ]
    return [*lines, *found.notes]


def _goes_without_saying(change: FileChange) -> bool:
    """A commit moves HEAD along with its branch, and Banyan commits a worktree's work on a branch of its own."""
    return change.path == ".git/HEAD" or (change.status == "modified" and change.path.startswith(_OURS))


def summary(change: FileChange) -> str:
    """Such as `app.py +3 -1`, or `notes.md added, +20 -0`."""
    status = change.status if change.status in ("added", "deleted") else ""
    return f"{name_of(change)} {', '.join(filter(None, [status, size_of(change)]))}".rstrip()


def unshown(event: FilesChanged) -> list[str]:
    """What the event's own files and hunks leave out."""
    in_all = f" {event.count:,} files changed in all." if event.count > len(event.files) else ""
    cut = [f"This diff is cut short.{in_all}"] if event.is_cut else []
    return [*cut, *remarks(Difference(ignored=event.ignored, git=event.git), _MOST_NAMED_IN_PASSING)]


def headline(event: FilesChanged) -> tuple[str, str] | None:
    """None if there is nothing to tell, as when only an empty folder was made."""
    rows = [
        row for each in by_file(event.files, event.patch) for row in (summary(each.change), *each.hunks)
    ] + unshown(event)
    what = counted(event.count, "file") if event.count else "other files"
    return (f"{_VERBS[event.kind]} {what}", "\n".join(rows)) if rows else None
