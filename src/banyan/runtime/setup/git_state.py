"""A checkout's branch and state, in a few words.

Git is given a folder of ours that links to the repository's data. So it sees none of the repository's hooks or
settings, and nothing in the project can make it run a program.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from banyan.changes.git import CheckpointError, Git
from banyan.core.text import one_line
from banyan.runtime.setup.git_folders import GitFolders, small_text
from banyan.store.home import private_folder, user_folder

_PATIENCE_S = 0.5
_LARGEST_INDEX_BYTES = 2_000_000  # About 20,000 files.
_SHARED = ("objects", "refs", "packed-refs", "reftable", "shallow", "info")
_HARMLESS_SETTING = re.compile(
    r"(core\.(?:repositoryformatversion|filemode|symlinks|ignorecase|autocrlf|eol|excludesfile)"
    r"|extensions\.(?:objectformat|refstorage))\n([\w./~ -]+)"
)
_UNDER_WAY = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}


def describe(folders: GitFolders, env: Mapping[str, str]) -> str:
    """It leaves out the state where that would hold up a start."""
    parts = []
    with suppress(OSError):
        head = small_text(folders.own / "HEAD").strip()
        if branch := re.fullmatch(r"ref: refs/heads/([^.\s]\S*)", head):
            parts.append(f"branch {one_line(branch[1], 60)}")
        elif re.fullmatch(r"[0-9a-f]{40,64}", head):
            parts.append(f"detached at {head[:8]}")
    parts += [f"in {what}" for name, what in _UNDER_WAY.items() if os.path.exists(folders.own / name)]
    try:
        states = [line[:2] for line in _status(folders, env).splitlines()]
    except (OSError, CheckpointError):
        return ", ".join([*parts, "state not checked"])
    counts = {"changed": len(states) - states.count(b"??"), "untracked": states.count(b"??")}
    parts += [f"{count:,} {kind}" for kind, count in counts.items() if count] or ["clean"]
    return ", ".join(parts)


def _status(folders: GitFolders, env: Mapping[str, str]) -> bytes:
    index = folders.own / "index"
    if index.exists() and index.stat().st_size > _LARGEST_INDEX_BYTES:
        raise OSError("the repository is too large")
    user = {name: env[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in env}
    with tempfile.TemporaryDirectory(dir=private_folder()) as name:
        ours = Path(name)
        (ours / "HEAD").write_bytes(os.fsencode(small_text(folders.own / "HEAD")))
        git = Git(
            ours, folders.top, _PATIENCE_S, GIT_CONFIG_GLOBAL=os.devnull, GIT_OPTIONAL_LOCKS="0", **user
        )
        (ours / "config").write_text("".join(_harmless_settings(git, folders, env)))
        shared = (folders.common / each for each in _SHARED)
        for source in (index, *folders.own.glob("sharedindex.*"), *shared):
            if source.exists():
                (ours / source.name).symlink_to(source)
        # In a submodule, git would read that one's settings.
        return git("status", "--porcelain", "--ignore-submodules=all", GIT_WORK_TREE=str(folders.top))


def _harmless_settings(git: Git, folders: GitFolders, env: Mapping[str, str]) -> Iterator[str]:
    """The user's and the repository's, as a file of settings has them."""
    home = user_folder(env)
    users = [Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git/config"), home / ".gitconfig"]
    for file in filter(os.path.isfile, [*users, folders.common / "config"]):
        for setting in os.fsdecode(git("config", "-z", "--list", "--file", file)).split("\0"):
            if found := _HARMLESS_SETTING.fullmatch(setting):
                section, _, key = found[1].partition(".")
                yield f"[{section}]\n{key} = {found[2]}\n"
