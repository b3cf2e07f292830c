"""Forking a session, and rewinding one."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import BanyanError, UsageError
from banyan.core.results import Branched
from banyan.core.settings import CONFINING, LIMITS
from banyan.core.text import listing
from banyan.kernel.snapshots import Snapshot, copy_snapshot
from banyan.machines import transfer
from banyan.runtime.commands import changes
from banyan.runtime.commands.caller import Caller, require_settled
from banyan.runtime.lifecycle import settling
from banyan.runtime.setup import input_files, launching, names
from banyan.runtime.state.repl import BranchCells
from banyan.runtime.state.tree import Session
from banyan.runtime.work import recorded
from banyan.runtime.work.checkpointing import last_cell
from banyan.runtime.work.inbox import tell
from banyan.store.home import write_private

# The conversation. Spending, children, jobs and schedules stay with the original.
_COPIED: tuple[type[ev.Event], ...] = (
    ev.PromptFixed,
    ev.MessageQueued,
    ev.Delivered,
    ev.Replied,
    ev.CellStarted,
    ev.CellEnded,
    ev.Edited,
    ev.FilesChanged,
    ev.Interrupted,
    ev.Submitted,
    ev.Compacted,
    ev.Stripped,
    ev.GoalChanged,
    ev.Recalled,
    ev.Consulted,
    ev.Settled,
)


async def fork(caller: Caller, command: c.Fork) -> Branched:
    """A new root with the source's conversation and variables as they were just after event `at`."""
    scheduler, source, at, name = caller.scheduler, caller.session(command.session), command.at, command.name
    host, log, fork_id = source.host, source.host.log, names.new_id()
    at = _checked_event(source, at) if at is not None else log.last_id(source.tree.id)
    names.choose(host.tables, None, name, "")
    if source.is_auditor:
        raise UsageError(f"{source.row.name} is an auditor. Fork its root, {source.tree.id}.")
    if source.attempt:
        raise UsageError(
            f"{source.row.name} works in a copy. Pick its attempt with `banyan pick`, then fork the run."
        )
    await source.repl.save()
    snapshot, notes = await _snapshot_at(source, at)
    moved = _editor_files(source, fork_id)
    try:
        await _copy_files(source, fork_id, snapshot, moved)
        elsewhere = await recorded.logged_elsewhere(source, source.started.id, at)
        events = sorted([*_conversation(source, at), *elsewhere], key=lambda event: event.id)
        kept = {event.id for event in events}
        with log.transaction():
            chosen = names.choose(host.tables, None, name, f"fork {source.row.name}")
            for event in (_start_of_fork(source, chosen, moved), *events):
                if isinstance(event, ev.FilesChanged) and event.by == source.id:
                    event = replace(event, by=fork_id)
                cause = event.cause if event.cause in kept else None
                log.insert(fork_id, replace(event, session=fork_id, cause=cause))
    except BaseException:
        shutil.rmtree(host.home.tree_folder(fork_id), ignore_errors=True)
        for own in moved.values():
            Path(own).unlink(missing_ok=True)
        raise
    scheduler.supply(fork_id, source.tree.tools.functions)
    copy = scheduler.tree(fork_id).root
    with log.transaction():
        if copy.row.is_open:
            settling.settle(copy, "interrupted", "It was forked in the middle of its work.")
        _inherit(copy, source, moved)
        _brief_again(copy, source)
        copy.record(ev.Notice(f"Forked from {source.id} at event {at}."))
        if host.tables.children(source.id):
            text = "This session is now a copy. Earlier children and jobs stayed with the original."
            tell(copy, "Forked", text)
    copy.tree.environment = source.tree.environment  # Only now, so that the copy's stop notifies nobody.
    host.feed.changes.note(None)
    if source.access.is_isolated:
        notes.append(await _move_in(source, copy))
    return Branched(fork_id, tuple(notes))


async def _copy_files(
    source: Session, fork_id: str, snapshot: Snapshot | None, moved: dict[str, str]
) -> None:
    machine, there, home = source.machine, source.home, source.host.home
    for original, own in moved.items():
        write_private(Path(own), Path(original).read_bytes())
    if snapshot:
        await machine.work(copy_snapshot, snapshot, there.session_folder(fork_id, fork_id))
    await machine.once(input_files.copy, source.inputs_folder, there.inputs_folder(fork_id, fork_id))
    if source.started.machine:  # Home notes that there is input.
        input_files.copy(home.inputs_folder(source.tree.id, source.id), home.inputs_folder(fork_id, fork_id))


def _start_of_fork(source: Session, name: str, moved: dict[str, str]) -> ev.SessionStarted:
    """The copy of a child becomes a root, so it takes over what bound it through its tree."""
    root, access = source.tree.root, source.access.after_plan()
    of_tree = {each: getattr(root.settings, each) for each in (*CONFINING, "notify", "machines")}
    of_tree |= {each: _tightest(source, each) for each in LIMITS}
    of_tree["mcp_config"] = tuple(moved.get(each, each) for each in root.settings.mcp_config)
    if access.is_confined or access.mode == "off":
        of_tree["sandbox"] = access.mode
    started = replace(
        source.started,
        name=name,
        parent=None,
        cwd=str(source.cwd),
        settings=replace(source.settings, **of_tree),
        callables=root.started.callables,
        duty=None,
    )
    if access.checkout != access.root_checkout:
        return started
    # It shares the checkout and its branch.
    return replace(
        started, branch=root.started.branch, project=str(source.tree.folder), venv=root.started.venv
    )


def _inherit(copy: Session, source: Session, moved: dict[str, str]) -> None:
    """A fork is no way around pinned tools, protected files or integrity events."""
    log = source.host.log
    if pinned := next(log.newest(source.tree.id, ev.ToolsPinned), None):
        pins = {moved.get(path, path): digest for path, digest in pinned.mcp.items()}
        copy.record(replace(pinned, mcp=pins, cause=None))
    if protected := next(log.newest(source.id, ev.Protected), None):
        copy.record(replace(protected, cause=None))
    if count := source.host.tables.integrity_events(source.tree.id):
        copy.record(
            ev.Integrity("inherited", f"The tree that it was forked from had {count} integrity event(s).")
        )


async def _move_in(source: Session, copy: Session) -> str:
    """A fork has a container of its own, and its variables and input are still in the original's."""
    folder = copy.home.tree_folder(copy.id)
    try:
        if await source.machine.call(launching.is_folder, folder):
            await transfer.copy(source.machine, folder, copy.machine, folder)
    except (BanyanError, OSError) as error:
        return f"The fork has a new container, and its variables could not be copied there: {error}"
    return "The fork has a new container. It has the variables, but not what was installed in the original's."


def _editor_files(source: Session, fork_id: str) -> dict[str, str]:
    """The file of an editor's MCP servers is deleted with its tree, so a fork needs a copy under its own id."""
    folder = source.host.home.editor_servers(fork_id).parent.resolve()
    return {
        each: str(Path(each).with_stem(fork_id))
        for each in source.tree.root.settings.mcp_config
        if Path(each).parent.resolve() == folder and Path(each).is_file()
    }


def _tightest(session: Session, limit: str) -> float | None:
    """A child is bound by its ancestors' limits, and so is its copy."""
    return min(
        (value for each in session.lineage() if (value := getattr(each.settings, limit)) is not None),
        default=None,
    )


def _conversation(source: Session, at: int) -> list[ev.Event]:
    events = list(source.host.log.branch(source.id, *_COPIED, upto=at))[::-1]
    read = {item.message for event in events if isinstance(event, ev.Delivered) for item in event.items}
    return [event for event in events if not isinstance(event, ev.MessageQueued) or event.id in read]


async def rewind(caller: Caller, command: c.Rewind) -> Branched:
    """Return the session to just after event `to`. What came later is kept, as another branch."""
    session, log = caller.session(command.session), caller.host.log
    to = _checked_event(session, command.to, may_drop_task=command.may_drop_task)
    require_settled(session)
    with caller.scheduler.standstill(session.tree):
        await session.repl.leave_branch()
        _, notes = await _snapshot_at(session, to)
        undo = log.last_id(session.tree.id)
        if command.files:
            of_files, undo = await changes.rewind(session, to, force=command.force)
            notes += of_files
        on_branch = BranchCells(log, session.id, to)
        rows = session.host.tables.subtree(session.id)
        children = (row for row in rows if row.parent == session.id and not row.duty)
        hidden = tuple(
            row.id for row in children if session.tree.session(row.id).started.cause not in on_branch
        )
        later = [
            message for message in session.host.tables.inbox(session.tree.id, session.id) if message.id > to
        ]
        with log.transaction():
            rewound = session.record(ev.Rewound(to, hidden))
            for message in [*(each.id for each in later), *_sent_but_not_read(session, to)]:
                session.record(ev.MessageWithdrawn(message, cause=rewound.id))
            _brief_again(session, session)
        if unread := [str(message.id) for message in later if message.source == "person"]:
            notes.append(f"Your unread messages were withdrawn with the rest (events {listing(unread)}).")
    return Branched(session.id, tuple(notes), undo)


def _sent_but_not_read(session: Session, to: int) -> list[int]:
    """A person's messages that the branch ending at this event would show as waiting for ever."""
    following = session.host.log.first(session.id, ev.Delivered, after=to)
    items = following.items if following else ()
    return [each.message for each in items if each.source == "person" and each.message <= to]


def _checked_event(session: Session, event: int, *, may_drop_task: bool = False) -> int:
    last = session.host.log.last_id(session.tree.id)
    if not session.started.id <= event <= last:
        raise UsageError(f"There is no event {event} here. `banyan log {session.id}` numbers them.")
    first = session.host.log.first(session.id, ev.Delivered)
    return max(event, first.id - (1 if may_drop_task else 0)) if first else event


def _brief_again(session: Session, source: Session) -> None:
    """A conversation that was taken back to before its first message has lost its briefing with it."""
    log = session.host.log
    first = log.first(source.id, ev.Delivered)
    if not first or log.latest(session.id, ev.Delivered):
        return
    waiting = {each.text for each in session.host.tables.inbox(session.tree.id, session.id)}
    for item in first.items:
        message = log.get(source.tree.id, item.message)
        is_briefing = item.source in ("briefing", "lessons")
        if isinstance(message, ev.MessageQueued) and is_briefing and message.text not in waiting:
            session.record(replace(message, cause=None))


async def _snapshot_at(session: Session, event: int) -> tuple[Snapshot | None, list[str]]:
    snapshot = await session.repl.snapshot_at(event)
    cell = last_cell(session, event)
    if not cell or (snapshot and snapshot.cell == cell):
        return snapshot, []
    if snapshot:
        return snapshot, [
            f"The nearest snapshot is older: variables are as after the cell at event {snapshot.cell}."
        ]
    return None, ["No snapshot is that old, so the session starts without its variables."]
