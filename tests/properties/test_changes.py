"""Random edits diff, undo and redo exactly, and a restore that breaks at any point changes nothing."""

import itertools
import math
import os
import random
import shutil
import stat
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import pytest

from banyan.changes import authors, history, scanning, survey, swapping, undoing
from banyan.changes.git import CheckpointError
from banyan.changes.history import Part, Record
from banyan.changes.repository import Repository
from banyan.changes.store import Place
from banyan.core.files import FILE_TICK_NS
from banyan.runtime.setup.git_folders import git_folders
from support.folders import contents, git, repository, write
from support.waiting import wait_until

NAMES = ["a", "a.b", "b c", "-d", ":e", "é東", "f\ng", 'h"\\', "*", "t\tab", os.fsdecode(b"\xff"), "x" * 200]
ALWAYS = authors.Span(True, "s", 1, 0, math.inf, "")


def edit(rng, root):
    paths = [root / each for each in sorted(contents(root))]
    folders = [root, *(each for each in paths if each.is_dir() and not each.is_symlink())]
    files = [each for each in paths if each.is_file() and not each.is_symlink()]
    new = rng.choice(folders) / rng.choice(NAMES)
    action = rng.choice(
        ["write", "write", "write", "line", "line", "folder", "link", "mode", "move", "remove"]
    )
    if action == "line" and files:
        lines = (path := rng.choice(files)).read_bytes().splitlines(True)
        lines.insert(rng.randint(0, len(lines)), b"%d\n" % rng.getrandbits(20))
        path.write_bytes(b"".join(lines))
    elif action == "mode" and files + folders[1:]:
        path = rng.choice(files + folders[1:])
        path.chmod(rng.choice([0o700, 0o755, 0o750] + [0o600, 0o644, 0o664] * path.is_file()))
    elif action == "move" and paths:
        if not new.is_relative_to(path := rng.choice(paths)) and not os.path.lexists(new):
            path.rename(new)
    elif action == "remove" and paths:
        remove(rng.choice(paths))
    else:
        remove(new)
        if action == "folder":
            new.mkdir()
        elif action == "link":
            new.symlink_to(rng.choice([*(each for each in NAMES if each != new.name), "..", "/etc"]))
        else:
            text = b"".join(b"%d\n" % rng.getrandbits(20) for _ in range(12))
            new.write_bytes(
                rng.choice([b"", text, text[:-1], text.replace(b"\n", b"\xe9\r\n"), rng.randbytes(300)])
            )


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def as_git_sees(folder):
    return {
        path: (stat.S_IFMT(mode), mode & stat.S_IXUSR, data)
        for path, (mode, data) in contents(folder).items()
        if not stat.S_ISDIR(mode)
    }


class Work:
    def __init__(self, tmp_path, seed):
        self.rng, self.root, self.records = random.Random(seed), tmp_path / "project", []
        self.root.mkdir()
        self.edit(20)
        if seed % 2:
            repository(self.root, {})
        self.place = Place(tmp_path / "store", self.root, 10**9, (), git_folders)
        self.states = [contents(self.root)]

    def edit(self, count):
        for _ in range(count):
            edit(self.rng, self.root)

    def turn(self):
        for _ in range(2):
            old = scanning.checkpoint(self.place).id
            self.edit(5)
            for batch in authors.attribute(
                self.place, old, scanning.checkpoint(self.place).id, [ALWAYS], 0, 0
            ):
                self.records.append(Record(batch.steps, len(self.states), 0))
        self.states.append(contents(self.root))

    def take_back(self, part):
        done = undoing.take_back(
            self.place, part, (scanning.checkpoint(self.place).id, 2**62), None, False, False
        )
        assert (done.conflicts, done.notes) == ([], [])
        self.records += [Record(done.steps, None, 0)] if done.steps else []
        return contents(self.root)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
def test_random_edits_diff_undo_and_redo_exactly(tmp_path, seed):
    work = Work(tmp_path, seed)
    shutil.copytree(work.root, copy := tmp_path / "copy", symlinks=True)
    subprocess.run(
        ["find", copy, "-mindepth", "1", "-type", "d", "-empty", "-not", "-path", "*/.git/*", "-delete"]
    )
    for _ in range(3):
        work.turn()
    git(copy, "apply", "--allow-empty", input=history.difference(work.place, Part(work.records), True).patch)
    assert as_git_sees(copy) == as_git_sees(work.root)

    for turn in (3, 2):
        assert work.take_back(Part(work.records, turn=turn)) == work.states[turn - 1]
    last, now = Part(work.records, turn="last"), (scanning.checkpoint(work.place).id, 0)
    assert undoing.take_back(work.place, last, now, None, False, True).turn in (1, None)
    assert work.take_back(Part([each for each in work.records if each.turn is None])) == work.states[3]
    assert work.take_back(Part(work.records)) == work.states[0]
    assert not history.difference(work.place, Part(work.records), True).files
    assert work.take_back(Part(work.records[-1:])) == work.states[3]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restore_that_breaks_at_any_move_changes_nothing(tmp_path, monkeypatch, is_killed):
    work, rename = Work(tmp_path, 2), os.rename
    work.turn()
    for fails_at in itertools.count():
        moves = itertools.count()

        def failing(*arguments, moves=moves, fails_at=fails_at, **options):
            if next(moves) == fails_at:
                raise OSError(28, "No space left on device")
            rename(*arguments, **options)

        now = scanning.checkpoint(work.place).id, 2**62
        assert contents(work.root) == work.states[1]
        with monkeypatch.context() as broken:
            broken.setattr(os, "rename", failing)
            if is_killed:
                broken.setattr(swapping, "roll_back", lambda store: None)
            try:
                undoing.take_back(work.place, Part(work.records), now, None, False, False)
                break
            except CheckpointError as error:
                assert "No space left" in str(error)
    assert fails_at > 3 and contents(work.root) == work.states[0]


def test_putting_back_a_restore_that_was_killed_keeps_what_was_written_since(tmp_path, monkeypatch):
    write(root := tmp_path / "project", {"d/old": "1", "edited": "1", "same": "1", "written": "1"})
    place, rename = Place(tmp_path / "store", root, 10**9), os.rename
    old = scanning.checkpoint(place).id
    shutil.rmtree(root / "d")
    write(root, {"edited": "2", "same": "2", "written": "2"})
    new = scanning.checkpoint(place).id
    [batch] = authors.attribute(place, old, new, [ALWAYS], 0, 0)

    def killed_before_the_last(source, target, **options):
        if target == b"written":
            raise KeyboardInterrupt
        rename(source, target, **options)

    with monkeypatch.context() as broken, pytest.raises(KeyboardInterrupt):
        broken.setattr(os, "rename", killed_before_the_last)
        broken.setattr(swapping, "roll_back", lambda store: None)
        undoing.take_back(place, Part([Record(batch.steps, 1, 0)]), (new, 2**62), None, False, False)
    killed_ns = time.time_ns()
    wait_until(lambda: time.time_ns() > killed_ns + FILE_TICK_NS)
    write(root, mine := {"d/new": b"mine", "edited": b"mine", "written": b"mine"})
    scanning.checkpoint(place)
    files = {path: data for path, (mode, data) in contents(root).items() if stat.S_ISREG(mode)}
    assert files == mine | {"same": b"2"}


@pytest.mark.parametrize("inside", ["", "top/"])
def test_passing_over_unchanged_folders_misses_nothing(tmp_path, monkeypatch, inside):
    monkeypatch.setattr(survey, "LEAST_INDEX_BYTES", 0)
    monkeypatch.setattr(survey, "_LEAST_SHARE", 0.5)
    files = {f"{inside}d{a}/e{b}/f{c}": "text" for a in range(6) for b in range(6) for c in range(2)}
    (project := tmp_path / "project").mkdir()
    repository(project, files | {".gitignore": "*.log"})
    write(project / inside, {"d5/e5/tracked.log": "t"})
    git(project, "add", "--force", f"{inside}d5/e5/tracked.log")
    git(project, "update-index", "--assume-unchanged", f"{inside}d0/e0/f0")
    write(root := project / inside, {"d1/e1/untracked": "u", "d2/e2/a.log": "l", "d3/e3/big.log/x/y/z": "z"})
    written_at = time.time()
    wait_until(lambda: time.time() > written_at + 1.1)  # Git vouches only for what is a whole second old.
    place, rng = Place(tmp_path / "store", root, 10**9, (), git_folders), random.Random(0)
    walked, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: walked.append(os.fsdecode(path)) or listdir(path))
    scanning.checkpoint(place, True)
    assert f"{root}/d3/e3/big.log/" in walked and f"{root}/d5/e4/" not in walked  # The scout read that.
    with place.opened() as store:
        assert len(survey.unchanged(store, Repository(store, project), inside.encode(), None)[0]) > 30
    git(project, "rm", "--cached", f"{inside}d5/e5/tracked.log")
    git(project, "commit", "--allow-empty", "-m", "Ignore the log")
    walked.clear()
    after_commit = scanning.checkpoint(place, True).id
    assert f"{root}/d5/e5/" in walked and f"{root}/d5/e4/" not in walked
    with monkeypatch.context() as broken:
        broken.setattr(sys, "executable", shutil.which("false"))
        assert after_commit == scanning.checkpoint(replace(place, store=tmp_path / "alone"), True).id
    by_hand = [
        *(
            partial(write, root, {name: "TEXT"})
            for name in ("d0/e0/f0", "d1/e1/untracked", "d2/e2/a.log", "d4/e0/f0")
        ),
        *(partial((root / name).chmod, 0o700) for name in ("d5/e1", "d3/e3/big.log")),
        partial((root / "d4/e1/f0").chmod, 0o600),
    ]
    for number, change in enumerate([*by_hand, *[partial(edit, rng, root)] * 15]):
        change()
        afresh = replace(place, store=tmp_path / f"afresh{number}")
        assert scanning.checkpoint(place, number % 2).id == scanning.checkpoint(afresh, True).id, number
