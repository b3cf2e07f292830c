"""A checkout of its own for a run or a child, and the way back for its work.

Git runs as a job in the sandbox, never in the host. `guest/branches/` is that job.
"""

import dataclasses
import json
import os
import secrets
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from banyan.changes.git import CheckpointError
from banyan.changes.merging import bring_in
from banyan.core.changes import Merged
from banyan.core.errors import Unreachable, UsageError
from banyan.core.events import Notice
from banyan.kernel.spec import guest_command
from banyan.runtime.setup import launching
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.config import repository_top
from banyan.runtime.setup.git_folders import git_folders
from banyan.runtime.state.tree import Session
from banyan.runtime.work import claims, inbox, jobs

T = TypeVar("T")
Runner = Callable[[list[str]], Awaitable[launching.Finished]]
"""Runs our program with these arguments."""

_TIMEOUT_S = 600
_NEEDS = "needs a git repository that you can write to"


class Worktree(NamedTuple):
    cwd: Path
    """The folder that matches the one it was made from."""
    branch: str
    briefing: str
    lacking: str
    """The names of the ignored things that it does not have."""


class _Lacking(msgspec.Struct):
    uncommitted: str
    ignored: str


class _Unpacked(msgspec.Struct):
    tip: str
    shared: str
    notes: list[str]


class _GitFailed(UsageError):
    pass


async def add(parent: Session, child: Access, cwd: Path) -> Worktree:
    """For a child: check out HEAD on a new branch."""
    run = _in_log(parent, cwd, parent.cell)
    top = await child.machine.call(repository_top, cwd) or cwd
    checkout, branch = child.checkout, f"banyan/{child.session}"
    try:
        lacking = await _git(run, _Lacking, "add_from_head", top=top, checkout=checkout, branch=branch)
    except _GitFailed as error:
        raise UsageError(f"worktree=True {_NEEDS}, with a commit: {error}") from None
    inside = checkout / cwd.relative_to(top)
    briefing = await child.machine.call(_briefing, child, top, branch, lacking)
    is_there = await child.machine.call(launching.is_folder, inside)
    return Worktree(inside if is_there else checkout, branch, briefing, lacking.ignored)


async def check_out(access: Access) -> Worktree:
    """For a root: check out the project's working files as they are, on a new branch."""
    return await access.machine.call(_check_out, access)


async def _check_out(access: Access) -> Worktree:
    top, checkout, branch = access.top, access.checkout, f"banyan/{access.session}"
    if not git_folders(access.project):
        raise UsageError(f"--worktree {_NEEDS}, and {access.project} is not in one. `git init` makes one.")
    if checkout.exists():
        raise UsageError(f"An earlier session with this id left its checkout in {checkout}.")
    hidden, for_gates = _hidden(access), _from_top(access, access.settings.hide)
    extras = {"hidden": hidden, "for_gates": for_gates, "venv": _venv_in_project(access)}
    try:
        run = _apart(access)
        lacking = await _git(
            run, _Lacking, "add_from_files", top=top, checkout=checkout, branch=branch, **extras
        )
    except _GitFailed as error:
        raise UsageError(f"--worktree could not make a checkout: {error}") from None
    inside = checkout / access.project.relative_to(top)
    inside.mkdir(parents=True, exist_ok=True)  # Git has no empty folders.
    return Worktree(inside, branch, _briefing(access, top, branch, lacking), lacking.ignored)


async def copy(root: Access, attempt: Access) -> Worktree:
    """For an attempt: copy the root's working files as they are. The project's repository is not touched."""
    return await root.machine.call(_copy, root, attempt)


async def _copy(root: Access, attempt: Access) -> Worktree:
    top, inside = attempt.top, attempt.project.relative_to(attempt.top)
    source = root.root_checkout or top
    what = {
        "is_git": bool(git_folders(root.project)),
        "left_out": _from_top(attempt, root.secrets),
        "venv": _venv_in_project(attempt),
    }
    attempt.worktrees.mkdir(mode=0o700, parents=True)
    try:
        run = _apart(attempt)
        lacking = await _git(
            run, _Lacking, "copy_project", top=source, checkout=attempt.checkout, inside=inside, **what
        )
    except _GitFailed as error:
        raise UsageError(f"--best-of could not copy the project: {error}") from None
    cwd = attempt.checkout / inside
    sentences = [
        f"[Your copy] You work in a copy of {source / inside}. Edit and test here, never there.",
        f"Only your changes to files in {cwd} are kept, and no commit is.",
        *_lacks(attempt, lacking),
    ]
    return Worktree(cwd, "", " ".join(sentences), lacking.ignored)


async def commit(session: Session) -> None:
    """As a session ends. A root's stash or half-done rebase is left for its next turn, until it is merged."""
    if session.access.mode == "read-only" or not await session.has_folder():
        return
    cause, branch = session.transcript.last_event, session.started.branch
    run = _in_log(session, session.cwd, cause)
    try:
        notes = await _hand_back(run, session, "gather" if session.parent else "save")
    except _GitFailed as error:
        notes = [f"The work in {session.cwd} could not be committed to its branch: {error}"]

    def record() -> None:
        session.record(Notice(" ".join(notes), cause=cause))
        if session.parent:
            inbox.tell(session.parent, f"The branch of {session.row.name}, {branch}", " ".join(notes))

    if notes:
        await session.commit(record)


async def bring_back(
    root: Session, env: Mapping[str, str], *, with_markers: bool = False, dry_run: bool = False
) -> Merged:
    """Merge what a settled root has done since it was last merged into the project's working files."""
    access, branch = _with_environment(root, env), root.started.branch
    machine = access.machine
    run, top, sides = _apart(access), await machine.call(top_of, access), f"merging-{secrets.token_hex(4)}"
    try:
        store = claims.store_of(root)
        place = machine.value(claims.place_in, access, store, top, root.settings.checkpoint_limit)
        async with claims.lock_of(store):
            is_there = await machine.call(launching.is_folder, access.checkout)
            notes = await _hand_back(run, root, "gather") if is_there else []
            where = {"checkout": access.checkout, "folder": access.worktrees / sides}
            work = await _git(run, _Unpacked, "unpack", top=top, branch=branch, **where)
            merged = await machine.once(
                bring_in, place, access.worktrees, sides.encode(), with_markers, dry_run
            )
            if not (dry_run or merged.conflicts):
                notes += await _mark_merged(run, top, branch, work)
    except (CheckpointError, _GitFailed) as error:
        raise UsageError(f"Nothing was merged: {error}") from None
    finally:
        await machine.work(launching.erase, [access.worktrees / sides])
    return replace(merged, notes=(*notes, *work.notes, *merged.notes), branch=branch or "", folder=str(top))


async def _mark_merged(run: Runner, top: Path, branch: str | None, work: _Unpacked) -> list[str]:
    try:
        await _git(run, NoneType, "mark_merged", top=top, branch=branch, tip=work.tip, shared=work.shared)
    except _GitFailed as error:
        return [f"The merge could not be noted, so the next one starts where this did: {error}"]
    return []


async def leave(root: Session) -> str:
    """As a root is deleted, its checkout and branch go too if nothing is lost by that. Says which it was."""
    access, branch, host = _with_environment(root, os.environ), root.started.branch or "", root.host
    others = (row for row in host.tables.everything(children=False) if row.id != root.id)
    if user := next((row for row in others if Path(row.cwd).is_relative_to(access.worktrees)), None):
        return f"The checkout {access.checkout} stays, since {user.name} works there."
    if not (reason := await discard(access, branch, force=False)):
        return f"The branch {branch} and its checkout were removed too. They held nothing unmerged."
    return (
        f"The branch {branch} and its checkout stay, since they hold {reason}. To remove them: "
        f"git worktree remove --force {shlex.quote(str(access.checkout))} && git branch -D {branch}"
    )


async def discard(access: Access, branch: str, *, force: bool) -> str:
    """Remove a root's checkout and branch. If they stay, returns what they hold."""
    try:
        return await access.machine.call(_discard, access, branch, force)
    except Unreachable as error:
        return f"what could not be checked ({error})"


async def _discard(access: Access, branch: str, force: bool) -> str:
    run = _apart(access)
    where = {"checkout": access.checkout, "branch": branch, "hidden": _hidden(access)}
    try:
        if not force and access.checkout.is_dir():
            await _git(run, list[str], "gather", **where, message="Work left in the checkout")
        reason = await _git(run, str, "remove", **where, top=access.top, force=force)
    except _GitFailed as error:
        return f"what could not be checked ({error})"
    with suppress(OSError):  # Its children's checkouts may be there.
        access.worktrees.rmdir()
    return reason


def _briefing(access: Access, top: Path, branch: str, lacking: _Lacking) -> str:
    is_root = access.session == access.tree
    source, whose = ("working files", "the user's") if is_root else ("last commit", "your parent's")
    sentences = [f"[Worktree] You have your own checkout of the {source} in {top}, on the branch {branch}."]
    if (access.checkout / ".gitmodules").exists():
        sentences.append("Its submodules are empty until `git submodule update --init`.")
    return " ".join([*sentences, *_lacks(access, lacking, whose), f"Edit and test here, never in {top}."])


def _lacks(access: Access, lacking: _Lacking, whose: str = "the user's") -> list[str]:
    sentences = []
    if lacking.uncommitted:
        sentences.append(f"It lacks the uncommitted work there: {lacking.uncommitted}.")
    if lacking.ignored:
        sentences.append(f"It lacks what git ignores: {lacking.ignored}.")
    if access.venv:
        sentences.append(
            f"The Python environment is {whose}: to add packages, use %pip or make your own. PYTHONPATH "
            "makes its editable installs import your code, so keep that variable's entries."
        )
    if "node_modules" in lacking.ignored:
        sentences.append(f"Install node_modules here: {whose} may link to the other checkout's code.")
    return sentences


async def _hand_back(run: Runner, session: Session, how: str) -> list[str]:
    access, machine = session.access, session.machine
    checkout = access.checkout if access.in_worktree else await machine.call(repository_top, session.cwd)
    where = {
        "checkout": checkout,
        "branch": session.started.branch,
        "hidden": await machine.call(_hidden, access),
    }
    return await _git(run, list[str], how, **where, message=f"Work of {session.row.name}")


def _hidden(access: Access) -> list[str]:
    return _from_top(access, [*access.settings.hide, *access.secrets])


def _venv_in_project(access: Access) -> str | None:
    return next(iter(_from_top(access, [access.venv.path])), None) if access.venv else None


def _from_top(access: Access, paths: Iterable[str | Path]) -> list[str]:
    """Those that are in the project."""
    top = access.top
    return [str(each.relative_to(top)) for each in map(Path, paths) if top in each.parents]


async def _git(run: Runner, result: type[T], function: str, **arguments: Any) -> T:
    end = await run([function, json.dumps(arguments, default=str)])
    if end.returncode != 0:
        raise _GitFailed(end.output.strip() or "git was stopped.")
    return msgspec.json.decode(end.output.strip().rpartition("\n")[2], type=result)


def _with_environment(root: Session, env: Mapping[str, str]) -> Access:
    """A settled tree keeps none of its own."""
    tree = root.tree
    return tree.access_in(
        root.settings, root.started.machine, tree.folder, root.started.venv, tree.worktrees, env
    )


def top_of(access: Access) -> Path:
    return access.top


def _command(arguments: list[str]) -> str:
    return shlex.join(guest_command("branches.job", *arguments))


def _in_log(session: Session, cwd: Path, cause: int | None) -> Runner:
    async def run(arguments: list[str]) -> launching.Finished:
        command = await session.machine.call(_command, arguments)
        return await jobs.run(session, command, cwd=cwd, timeout_s=_TIMEOUT_S, cause=cause)

    return run


def _apart(access: Access) -> Runner:
    """For a person's command, when no session is at work. It reads what gates do, and writes only the checkout."""
    access = dataclasses.replace(access, mode="off" if access.mode == "off" else "workspace")
    machine = access.machine
    return lambda arguments: machine.call(
        launching.run_apart, access, machine.value(_command, arguments), _TIMEOUT_S
    )
