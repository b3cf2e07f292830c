"""What a person does with a run's branch: merging it, and removing it once nothing would be lost."""

import filecmp
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .git import Git, GitError, is_in, listing

_INSTALLED = re.compile(r"(^|/)(\.?venv|node_modules|\.tox)/")
START = "Uncommitted work at the start"


def unpack(top: str, checkout: str, branch: str, folder: str) -> Any:
    """Write the files that a merge would change, as they were and as they are, under `folder`."""
    git = Git(top)
    base, tip, shared = _unmerged(git, branch)
    sides = {"before": (base, "--diff-filter=a"), "after": (tip, "--diff-filter=d")}
    for side, (tree, only) in sides.items():
        Path(folder, side).mkdir(parents=True)
        with git.with_spare_index() as spare:
            spare("read-tree", tree)
            paths = git.changed(base, tip, only, "--ignore-submodules")
            spare("checkout-index", f"--prefix={folder}/{side}/", "-z", "--stdin", paths=paths)
    for name in git.changed(base, tip, "--diff-filter=A", "--ignore-submodules"):
        with suppress(OSError):  # Git does not know that a new file is private.
            if not (new := Path(folder, "after", name)).is_symlink():
                new.chmod(new.stat().st_mode & (Path(checkout, name).stat().st_mode | 0o700))
    submodules = git.changed(base, tip) - git.changed(base, tip, "--ignore-submodules")
    notes = (
        [f"Submodules are not merged. The run changed {listing(sorted(submodules))}."] if submodules else []
    )
    if git.maybe("merge-base", "HEAD", shared) not in (None, shared):
        notes.append("Your checkout is no longer on the line of commits that the run started from.")
    return {"tip": tip, "shared": shared, "notes": notes}


def mark_merged(top: str, branch: str, tip: str, shared: str) -> None:
    for name, commit in {"merged": tip, "shared": shared}.items():
        Git(top)("update-ref", f"refs/{branch}/{name}", commit)


def remove(top: str, checkout: str, branch: str, hidden: list[str], force: bool) -> str:
    """Remove a checkout and its branch. Without `force`, returns instead what would be lost, if anything would."""
    git = Git(top)
    if not force:
        if git.changed(*_unmerged(git, branch)[:2]):
            return "work that is not merged"
        if Path(checkout).exists() and (reason := _only_copy(Git(checkout), Path(top), hidden)):
            return reason
    git.maybe("worktree", "remove", "--force", checkout)
    if Path(checkout).exists():
        return "files that could not be removed"
    git.maybe("branch", "--delete", "--force", branch)
    for name in ("start", "merged", "shared"):
        git("update-ref", "-d", f"refs/{branch}/{name}")
    return ""


def _only_copy(git: Git, top: Path, hidden: list[str]) -> str:
    """What a checkout has that no commit does."""
    if any(
        os.path.exists(git.folder / each / ".git") for each in git.names("ls-files", "--cached", "--others")
    ):
        return "another repository or a submodule"

    def is_copy(name: str) -> bool:
        with suppress(OSError):
            return filecmp.cmp(git.folder / name, top / name, shallow=False)
        return False

    own = [
        each
        for each in git.ignored()
        if not (_INSTALLED.search(each) or is_in(each, hidden) or is_copy(each))
    ]
    return f"ignored files of its own ({listing(own)})" if own else ""


def _unmerged(git: Git, branch: str) -> tuple[str, str, str]:
    """The tree that the person has had, the branch's tip, and the last commit that both sides have."""
    if not (tip := git.find(f"refs/heads/{branch}")):
        raise GitError(f"The branch {branch} is gone.")
    start, merged, shared = (
        git("rev-parse", "--verify", f"refs/{branch}/{each}") for each in ("start", "merged", "shared")
    )
    with git.with_spare_index() as spare:
        spare("read-tree", merged)
        # A reset that dropped the start from the branch must not take the person's uncommitted work with it.
        if _has_start(git, merged, start) and not _has_start(git, tip, start) and git.find(f"{start}^"):
            spare.on(git.changed(f"{start}^", start), "reset", "--quiet", f"{start}^")
        # If either side has merged the other with git, what came over that way is no longer new.
        if (common := git.maybe("merge-base", "HEAD", tip)) and git.contains(common, shared):
            spare.on(git.changed(shared, common), "reset", "--quiet", common)
            shared = common
        return spare("write-tree"), tip, shared


def _has_start(git: Git, commit: str, start: str) -> bool:
    """Whether `commit` descends from the person's uncommitted work, even if that was rebased or amended."""
    mark = git("log", "-1", "--no-show-signature", "--format=%at %s", start)
    since = git.maybe("log", "--no-show-signature", "--format=%at %s", f"{start}^..{commit}") or ""
    return mark.endswith(START) and mark in since.splitlines()
