"""Steps as a list of files and a patch. An ignored file gives only its name."""

import re
import stat
from collections.abc import Iterable, Sequence
from typing import Any

from banyan.changes.git import CheckpointError
from banyan.changes.steps import Step, shown
from banyan.changes.store import Entry, Store, is_gits_own
from banyan.core.changes import Difference, FileChange

MOST_PATCH_BYTES = 50_000_000
_SUMMARY_FILES = 50
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def describe(store: Store, steps: Iterable[Step], *options: str, is_brief: bool = False) -> Difference:
    """`options` are git's, and say whether there is a patch."""
    files, ignored, git, compared = {}, [], [], []
    for step in steps:
        if step.is_empty or (step.is_of_folder and step.is_saved):
            continue
        if is_gits_own(step.path):
            git.append(_change(step))
        elif step.is_ignored or step.is_of_folder:
            ignored.append(_change(step))
        else:
            step = step._replace(before=_file(step.before), after=_file(step.after))
            files[step.path] = _change(step)
            if step.is_saved:
                compared.append(step)
    counts, patch = _compare(store, compared, options, is_brief) if compared else ([], b"")
    for added, removed, old, path in counts:
        change = files[path]
        change.is_binary = added == b"-"
        change.added, change.removed = (0, 0) if change.is_binary else (int(added), int(removed))
        if old:
            change.status, change.old_path = "renamed", shown(old)
            change.is_sure &= files.pop(old).is_sure if files[old].status == "deleted" else True
    return Difference(tuple(files.values()), tuple(ignored), tuple(git), patch)


def summary(store: Store, steps: Sequence[Step]) -> tuple[int, Difference]:
    """How many files changed, and the start of the difference."""
    files = [each for each in steps if not (each.is_ignored or each.is_of_folder)]
    others = [each for each in steps if each.is_ignored]
    whole = describe(store, files[:_SUMMARY_FILES] + others[:_SUMMARY_FILES], "--patch", is_brief=True)
    return len(whole.files) + len(files[_SUMMARY_FILES:]), whole


def cut(patch: bytes, most_bytes: int) -> bytes:
    """Whole lines from the start of each file's part. The room is shared, so a long part hides no other."""
    if len(patch) <= most_bytes:
        return patch
    parts = [b"diff --git " + each + b"\n" for each in (b"\n" + patch[:-1]).split(b"\ndiff --git ")[1:]]
    for done, at in enumerate(sorted(range(len(parts)), key=lambda at: len(parts[at]))):
        parts[at] = parts[at][: parts[at].rfind(b"\n", 0, most_bytes // (len(parts) - done)) + 1]
        most_bytes -= len(parts[at])
    return b"".join(parts)


def without_hunk(store: Store, step: Step, header: str) -> Entry | None:
    """The step's result, without the hunk whose first line starts with `header`."""
    wanted = _HUNK.match(header.encode())
    hunks = _HUNK.finditer(describe(store, [step], "--patch").patch)
    if not (wanted and any(each[0] == wanted[0] for each in hunks)):
        raise CheckpointError(f"the diff of {shown(step.path)} has no hunk {header}")
    if not (step.before and step.after and stat.S_IFMT(step.before.mode) == stat.S_IFMT(step.after.mode)):
        return step.before
    old, new = (re.findall(rb".*\n|.+", store.read(each.content)) for each in step.sides)
    new[_lines(wanted[3], wanted[4])] = old[_lines(wanted[1], wanted[2])]
    return step.after._replace(content=store.save(b"".join(new)))


def _lines(first: bytes, count: bytes | None) -> slice:
    start = max(int(first) - 1, 0)
    return slice(start, start + int(count or 1))


def _file(entry: Entry | None) -> Entry | None:
    return None if entry and entry.is_folder else entry


def _change(step: Step) -> FileChange:
    before, after = step.before, step.after
    path = shown(step.path + b"/" if step.is_of_folder else step.path)
    change = FileChange(path, step.status, is_saved=step.is_saved, is_sure=step.is_sure)
    if before and after and before.mode != after.mode:
        change.modes = stat.filemode(before.mode), stat.filemode(after.mode)
    return change


def _compare(
    store: Store, steps: Sequence[Step], options: Sequence[str], is_brief: bool
) -> tuple[list[tuple[bytes, ...]], bytes]:
    old = _tree(store, {each.path: each.before for each in steps if each.before})
    new = _tree(store, {each.path: each.after for each in steps if each.after})
    flags = "-r", "-z", "--numstat", "--find-renames", *options
    settings = "-c", "core.quotePath=false", "-c", f"core.bigFileThreshold={'400k' if is_brief else '20m'}"
    with store.git.started(*settings, "diff-tree", *flags, old, new) as git:
        assert git.stdout and git.stderr
        output = git.stdout.read(MOST_PATCH_BYTES)
        if len(output) == MOST_PATCH_BYTES and not is_brief:
            raise CheckpointError("the patch is over 50 MB. Name the files, or ask only for the list")
        if len(output) < MOST_PATCH_BYTES and git.wait():
            raise CheckpointError(git.stderr.read().decode(errors="replace").strip())
    listed, _, patch = output.partition(b"\0\0")
    return re.findall(rb"([-\d]+)\t([-\d]+)\t(?:\0([^\0]+)\0)?([^\0]+)", listed), patch


def _tree(store: Store, files: dict[bytes, Entry]) -> str:
    top: dict[bytes, Any] = {}
    for path, entry in files.items():
        *folders, name = path.split(b"/")
        inside = top
        for folder in folders:
            inside = inside.setdefault(folder + b"/", {})  # Git sorts a folder as if it ended so.
        inside[name] = entry
    return _write_tree(store, top).decode()


def _write_tree(store: Store, folder: dict[bytes, Any]) -> bytes:
    lines = []
    for name, each in sorted(folder.items()):
        if isinstance(each, dict):
            mode, content = stat.S_IFDIR, _write_tree(store, each)
        else:
            usual = 0o100755 if each.mode & stat.S_IXUSR else 0o100644
            mode, content = stat.S_IFLNK if stat.S_ISLNK(each.mode) else usual, each.content
        lines.append(b"%o %s\0%s" % (mode, name.rstrip(b"/"), bytes.fromhex(content.decode())))
    return store.save(b"".join(lines), b"tree")
