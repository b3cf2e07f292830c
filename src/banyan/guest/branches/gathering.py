"""Putting a checkout's work on its branch, wherever the agent left it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .git import Git, GitError, listing

_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class _Move(NamedTuple):
    """A line of a checkout's own reflog."""

    old: str
    new: str
    at: int
    text: str


def save(checkout: str, branch: str, message: str, hidden: list[str]) -> list[str]:
    """Commit the working files, unless the checkout is on another branch or in the middle of something."""
    git = _linked(checkout)
    is_on_branch = git.maybe("symbolic-ref", "HEAD") == f"refs/heads/{branch}"
    if is_on_branch and (head := git.find("HEAD")) and not _under_way(git):
        _move_branch(git, branch, git.commit_files(message, [head], hidden))
    return []


def gather(checkout: str, branch: str, message: str, hidden: list[str]) -> list[str]:
    """Put all the work that was done in the checkout on `branch`. Returns what its reader should know."""
    git = _linked(checkout)
    notes = _end_what_is_under_way(git, branch, hidden)
    moves, tip = _moves(git), git.find(f"refs/heads/{branch}")
    last = (
        git.find("HEAD") or tip or next((each.new for each in reversed(moves) if each.new.strip("0")), None)
    )
    parents = [each for each in (last, git.find("MERGE_HEAD")) if each]
    elsewhere = {**_left_behind(git, moves, branch), **({tip: f"its commits on {branch}"} if tip else {})}
    stashes = _stashes(git, moves, branch)
    _move_branch(git, branch, git.commit_files(message, parents, hidden))

    record = git.path("banyan-gathered")
    seen = record.read_text().split() if record.exists() else []
    for commit, what in (*reversed(elsewhere.items()), *stashes.items()):
        if commit in seen or git.contains("HEAD", commit):
            continue
        before = git("rev-parse", "HEAD")
        merge = "merge", "--ff", "--no-verify-signatures", "--allow-unrelated-histories", "-m", message
        if git.maybe(*(("stash", "apply") if commit in stashes else merge), commit) is None:
            git.stage(hidden)
            git("reset", "--quiet", "--hard", before)
            notes.append(
                f"Left out, for a conflict with its last files: {what}. {_set_aside(git, branch, commit)}"
            )
        else:
            _move_branch(git, branch, git.commit_files(message, [git("rev-parse", "HEAD")], hidden))
            notes += (
                [f"The branch also has {what}, which its last files lacked."]
                if git.changed(before, "HEAD")
                else []
            )
        with record.open("a") as file:
            print(commit, file=file)
    if nested := git.nested_repositories():
        notes.append(f"Other repositories inside {checkout} are not on the branch: {listing(nested)}.")
    return notes


def _linked(checkout: str) -> Git:
    """Without its `.git` file, git would take another repository for this checkout's."""
    git, link = Git(checkout), Path(checkout, ".git")
    with suppress(GitError, OSError):
        back = git.path("HEAD").with_name("gitdir")
        if link.is_file() and link.samefile(back.parent / back.read_text().strip()):
            return git
    raise GitError(
        f"{link} no longer leads to the repository. Move away whatever is there, "
        "and run `git worktree repair` in the project."
    )


def _move_branch(git: Git, branch: str, commit: str) -> None:
    """The working files stay as they are."""
    if (
        git.find(f"refs/heads/{branch}") != commit
        or git.maybe("symbolic-ref", "HEAD") != f"refs/heads/{branch}"
    ):
        git("update-ref", "-m", "banyan", f"refs/heads/{branch}", commit)
        git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    git("reset", "--quiet")


def _under_way(git: Git) -> str | None:
    folder = git.path("HEAD").parent
    return next((command for name, command in _UNDER_WAY.items() if (folder / name).exists()), None)


def _end_what_is_under_way(git: Git, branch: str, hidden: list[str]) -> list[str]:
    """A merge whose conflicts were resolved only lacks its commit. Anything else is called off."""
    if not (command := _under_way(git)):
        return []
    files = [git.folder / each for each in git.names("diff", "--name-only", "--diff-filter=U")]
    has_markers = any(each.is_file() and re.search(rb"(?m)^<{7} ", each.read_bytes()) for each in files)
    if command not in ("rebase", "am") and not has_markers:
        return []
    head = git("rev-parse", "HEAD")
    half_done = git.commit_files(f"An unfinished {command}", [head], hidden)
    other = git.find(f"{command.upper().replace('-', '_')}_HEAD")
    base = other and (git.maybe("merge-base", head, other) if command == "merge" else git.find(f"{other}^"))
    own = git.changed(head, half_done) - (git.changed(base, other) if base and other else set())
    note = f"Its unfinished {command} was called off. {_set_aside(git, branch, half_done)}"
    git("read-tree", half_done)
    git("update-index", "-q", "--refresh")
    git(command, "--abort")
    git.on(own & git.changed("HEAD", half_done), "restore", "--staged", "--worktree", f"--source={half_done}")
    return [note]


def _set_aside(git: Git, branch: str, commit: str) -> str:
    name = f"{branch}-{commit[:7]}"
    git("update-ref", f"refs/heads/{name}", commit)
    return f"The branch {name} keeps that."


def _moves(git: Git) -> list[_Move]:
    path = git.path("logs/HEAD")
    text = os.fsdecode(path.read_bytes()) if path.exists() else ""
    lines = re.findall(r"(?m)^(\w+) (\w+) .*?> (\d+) \S+\t?(.*)$", text)
    return [_Move(old, new, int(at), text) for old, new, at, text in lines]


def _left_behind(git: Git, moves: list[_Move], branch: str) -> dict[str, str]:
    """Where it committed and then went elsewhere. Another branch that it deleted was given up."""
    found: dict[str, tuple[str, str]] = {}
    has_committed = False
    for move in moves:
        if left := re.match(r"checkout: moving from (\S+) to ", move.text):
            name, is_detached = left[1], left[1] == move.old
            if has_committed and (
                is_detached or name == branch or git.contains(f"refs/heads/{name}", move.old)
            ):
                found[name] = move.old, f"its commits on {'a detached HEAD' if is_detached else name}"
            has_committed = False
        has_committed |= move.text.startswith(("commit", "cherry-pick", "revert", "am", "banyan"))
    if git.find(f"refs/heads/{branch}"):  # It may have been amended since.
        found.pop(branch, None)
    return dict(found.values())


def _stashes(git: Git, moves: list[_Move], branch: str) -> dict[str, str]:
    """All checkouts share one list. Oldest first, those that were made in this one."""
    visits = (re.match(r"checkout: moving from \S+ to (\S+)", each.text) for each in moves)
    visited, found, reset = {each[1] for each in visits if each}, {}, git.path("ORIG_HEAD")
    was_detached = any(not git.find(f"refs/heads/{each}") for each in visited)
    for line in reversed(git("stash", "list", "--format=%H %ct %P%x09%gs").splitlines()):
        facts, _, subject = line.partition("\t")
        commit, at, parent, *_ = facts.split()
        name = re.sub(r"^(WIP on|On) |:.*", "", subject)
        # One from a detached HEAD has no name. But making it wrote ORIG_HEAD in its checkout, unless that was right.
        is_unnamed = name == "(no branch)" and any(each.new == parent for each in moves[2:])
        was_written = reset.exists() and reset.stat().st_mtime >= int(at) - 1
        was_right = was_detached and git.find("ORIG_HEAD") == parent
        is_here = name in visited or (is_unnamed and (was_written or was_right))
        if name == branch or (is_here and int(at) >= moves[0].at):
            found[commit] = "what it stashed"
    return found
