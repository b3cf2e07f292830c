"""Making the folder that a session works in: a worktree, or a copy of the project."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from .git import Git, GitError, is_in, listing
from .merging import START, remove

_MOST_COPIED_BYTES = 100_000_000
_MOST_IGNORED_BYTES, _MOST_PROJECT_BYTES, _BLOCK_BYTES = 500_000_000, 4_000_000_000, 4096


def add_from_head(top: str, checkout: str, branch: str) -> Any:
    """Check out the last commit on a new branch. Returns what the checkout lacks."""
    git = Git(top)
    git("worktree", "add", "--quiet", "-b", branch, checkout, "HEAD")
    lines = git("status", "--porcelain", "--untracked-files=normal").splitlines()
    return {"uncommitted": listing([each[3:] for each in lines]), "ignored": listing(git.ignored())}


def add_from_files(
    top: str, checkout: str, branch: str, hidden: list[str], for_gates: list[str], venv: str | None
) -> Any:
    """Check out the working files as they are on a new branch. Returns what the checkout lacks.

    What is `hidden` stays off the branch. Of that, the checkout gets a copy of what is `for_gates`.
    """
    git, left_out = Git(top), [*hidden, venv] if venv else hidden
    head = git.find("HEAD")
    start = git.commit_files(START, [head] if head else [], left_out)
    git("worktree", "add", "--quiet", "-b", branch, checkout, start)
    try:
        for name, commit in {"start": start, "merged": start, "shared": head or start}.items():
            git("update-ref", f"refs/{branch}/{name}", commit)
        others = [each for each in git.ignored() + git.nested_repositories() if not is_in(each, left_out)]
        lacking = [each for each in others if not _copy(Path(top, each), Path(checkout, each))]
        for source, target in ((Path(top, each), Path(checkout, each)) for each in for_gates):
            if not _copy(source, target) and source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
        if venv and not Path(checkout, venv).exists():
            _link_entries(Path(top, venv), Path(checkout, venv))
    except (GitError, OSError):
        remove(top, checkout, branch, hidden, force=True)
        raise
    return {"uncommitted": "", "ignored": listing(lacking)}


def copy_project(
    top: str, checkout: str, inside: str, is_git: bool, left_out: list[str], venv: str | None
) -> Any:
    """Copy the working files, with a repository of their own if they are in one. Returns what the copy lacks.

    `inside` is the working folder's path from the top.
    """
    git = Git(top)
    ignored = [each[:-1] for each in git.ignored() if each[-1] == "/"] if is_git else []
    skipped = {*left_out, venv or ".git", ".git"}
    lacking = [
        each
        for each in ignored
        if not (each in skipped or is_in(inside, [each]) or _fits(top, each, skipped, _MOST_IGNORED_BYTES))
    ]
    skipped.update(lacking)
    if not _fits(top, "", skipped, _MOST_PROJECT_BYTES):
        raise GitError(f"{top} holds over {_MOST_PROJECT_BYTES // 10**9} GB.")
    Path(checkout).mkdir(parents=True)
    for name, status in _entries(top, "", skipped):
        try:
            if stat.S_ISDIR(status.st_mode):
                Path(checkout, name).mkdir(stat.S_IMODE(status.st_mode) | 0o700)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                shutil.copy2(Path(top, name), Path(checkout, name), follow_symlinks=False)
        except (PermissionError, FileNotFoundError):
            lacking.append(name)
    if venv:
        _link_entries(Path(top, venv), Path(checkout, venv))
    if is_git:
        git(
            "clone",
            "--quiet",
            "--mirror",
            "--shared",
            "--template=",
            "--origin=origin",
            ".",
            f"{checkout}/.git",
        )
        copy = Git(checkout)
        copy("config", "--file=.git/config", "core.bare", "false")
        copy("config", "--remove-section", "remote.origin")
        for name in ("user.name", "user.email"):
            if value := git.maybe("config", name):
                copy("config", name, value)
        _copy(git.path("info/exclude"), copy.path("info/exclude"))
        copy("reset", "--quiet")
    return {"uncommitted": "", "ignored": listing(lacking)}


def _link_entries(source: Path, target: Path) -> None:
    """A link in place of the folder itself would not match the usual rule, `.venv/`."""
    target.mkdir(parents=True)
    for name in set(os.listdir(source)) - {".gitignore"}:
        (target / name).symlink_to(source / name)
    (target / ".gitignore").write_text("*\n")


def _copy(source: Path, target: Path) -> bool:
    with suppress(OSError):
        if source.is_symlink() or (source.is_file() and source.stat().st_size <= _MOST_COPIED_BYTES):
            target.parent.mkdir(parents=True, exist_ok=True)
            return bool(shutil.copy2(source, target, follow_symlinks=False))
    return False


def _entries(top: str, folder: str, skipped: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Each folder comes before what is in it. A submodule's `.git` file would lead nowhere in a copy."""
    with suppress(PermissionError, FileNotFoundError):
        for entry in list(os.scandir(Path(top, folder))):
            name, is_folder = os.path.join(folder, entry.name), entry.is_dir(follow_symlinks=False)
            if name not in skipped and entry.name != ("__pycache__" if is_folder else ".git"):
                yield name, entry.stat(follow_symlinks=False)
                yield from _entries(top, name, skipped) if is_folder else ()


def _fits(top: str, folder: str, skipped: Collection[str], most_bytes: int) -> bool:
    sizes = (max(status.st_size, _BLOCK_BYTES) for _, status in _entries(top, folder, skipped))
    return all(total <= most_bytes for total in accumulate(sizes))
