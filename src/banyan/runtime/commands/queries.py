"""Answers to a client's questions about sessions and their spending."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict

from banyan.core import commands as c
from banyan.core.errors import StillRunning
from banyan.core.events import SessionStarted, Settled, Status
from banyan.core.results import Hit, Result, SessionDetail, SessionView, TreeView, UsageReport, UsageRow
from banyan.core.settings import Settings
from banyan.core.units import format_duration, parse_duration
from banyan.core.usage import Usage
from banyan.runtime.agents import observing
from banyan.runtime.commands import going_on, intake
from banyan.runtime.commands.caller import Caller
from banyan.runtime.control import goals, notifying, plans
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.state.tree import Session
from banyan.runtime.work import answers
from banyan.store import search
from banyan.store.tables import SessionRow, Tables
from banyan.views.wording import needs_person


async def wait(caller: Caller, command: c.Wait) -> Result:
    session = caller.session(command.session)
    timeout_s = None if command.timeout is None else parse_duration(command.timeout)
    try:
        async with asyncio.timeout(timeout_s):
            await caller.host.feed.until_at_rest(session.row)
    except TimeoutError:
        raise StillRunning(
            f"{session.row.name} is still running after {format_duration(timeout_s or 0)}."
        ) from None
    return result(session)


async def list_sessions(caller: Caller, command: c.List) -> list[SessionView]:
    rows = caller.host.tables.everything(children=command.children)

    def is_wanted(row: SessionRow) -> bool:
        if command.cwd is None:
            return True
        if placement := next(caller.host.log.newest(row.id, SessionStarted)).machine:
            return placement.origin == command.cwd
        if command.cwd == row.cwd:
            return True
        may_have_worktree = not row.parent and caller.host.home.worktrees_holding(Path(row.cwd))
        return bool(may_have_worktree) and str(caller.scheduler.tree(row.id).folder) == command.cwd

    return sessions(caller.scheduler, list(filter(is_wanted, rows)))


async def show_spending(caller: Caller, command: c.Spending) -> UsageReport:
    return spending(caller.host.tables, caller.host.tables.find(command.session))


async def search_logs(caller: Caller, command: c.Search) -> list[Hit]:
    tree = command.tree and caller.host.tables.find(command.tree).tree
    return await search.search(caller.host.log, command.text, command.limit, tree=tree)


async def preview(caller: Caller, command: c.Preview) -> Settings:
    return intake.settings_for(caller.host, command.origin, command.options)[0]


def sessions(scheduler: Scheduler, rows: Sequence[SessionRow]) -> list[SessionView]:
    tables = scheduler.host.tables
    ids = [row.id for row in rows]
    queued = tables.inbox_sizes(ids)
    asking = {
        key: each
        for each in scheduler.host.approvals
        for key in (each.session, tables.session(each.session).tree)
    }
    usage: defaultdict[str, Usage] = defaultdict(Usage)
    for line in tables.ledger(ids):
        usage[line.session] += line.usage

    def view(row: SessionRow) -> SessionView:
        shared = {
            name: value for name, value in row._asdict().items() if name in SessionView.__struct_fields__
        }
        if row.is_open and scheduler.host.problem:
            shared |= {"status": "paused", "reason": scheduler.host.problem}
        elif row.id in asking:
            shared |= {"status": "paused", "reason": needs_person(asking[row.id])}
        elif row.parent is None and (asked := scheduler.host.feed.questions.get(row.id)):
            shared |= {"status": "paused", "reason": needs_person(asked)}
        if row.status == "done" and (settled := scheduler.host.log.latest(row.id, Settled)):
            shared |= {"gated": settled.gated, "warnings": settled.warnings or ()}
        state = observing.state(scheduler.trees.get(row.tree), row)
        return SessionView(**shared, state=state, usage=usage[row.id], queued=queued.get(row.id, 0))

    return [view(row) for row in rows]


async def list_trees(caller: Caller, command: c.ListTrees) -> list[TreeView]:
    scheduler, tables = caller.scheduler, caller.host.tables
    return [
        TreeView(**asdict(root), agents=tables.size(root.id), total_usage=tables.spent(root.id, root.id)[0])
        for root in sessions(scheduler, tables.everything(children=False))
    ]


async def show(caller: Caller, command: c.Show) -> SessionDetail:
    session = caller.session(command.session)
    tables, outcome = session.host.tables, result(session)
    mode = "read-only until a plan is approved" if session.tree.root.settings.plan else session.access.mode
    own, *children = sessions(caller.scheduler, [session.row, *tables.children(session.id)])
    return SessionDetail(
        **asdict(own),
        answer=outcome.answer,
        total_usage=outcome.usage,
        children=tuple(children),
        jobs=tuple(f"{job.id}: {job.command}" for job in tables.jobs(session.id)),
        goal=goals.describe(session),
        branch=session.started.branch,
        machine=session.machine.spec,
        last_event=session.host.log.last_id(session.tree.id),
        base_url=session.settings.base_url,
        sandbox=f"{mode}, no network" if session.tree.root.settings.no_network else mode,
        integrity_events=outcome.integrity_events,
        approvals=tuple(session.host.feed.approvals_for(session.id)),
        question=session.host.feed.questions.get(session.id),
        plan=plans.current(session),
        notify_failure=outcome.notify_failure,
    )


def result(session: Session) -> Result:
    """How the session last settled. For one that is paused, what it has so far."""
    row = session.row
    usage, _, _ = session.host.tables.spent(row.tree, row.id)
    settled = session.host.log.latest(session.id, Settled)
    status: Status
    by = None
    if row.is_open:
        status, answer, reason = "paused", answers.so_far(session, or_output=True), _why_paused(session)
    elif settled:
        status, answer, reason, by = settled.status, settled.answer, settled.reason, settled.stopped_by
    else:
        status, answer = "interrupted", answers.so_far(session, or_output=True)
        reason = "It was rewound to mid-turn."
    pending = session.host.lessons.awaiting_review(session.lead.id)
    return Result(
        row.id,
        status,
        answer,
        usage,
        reason,
        session.integrity_events,
        tuple(pending),
        by,
        going_on.command(session, status, reason, by),
        notifying.last_failure(session.tree),
        status == "done" and session.settings.schema is not None,
    )


def _why_paused(session: Session) -> str | None:
    feed = session.host.feed
    asked = next(iter(feed.approvals_for(session.id)), None) or feed.questions.get(session.id)
    return needs_person(asked) if asked else session.tree.root.row.reason


def spending(tables: Tables, session: SessionRow) -> UsageReport:
    """Of the session and its descendants, by session and purpose."""
    members = {row.id: (order, row.name) for order, row in enumerate(tables.subtree(session.id))}
    lines = tables.ledger(members)
    auditors = {row.id for row in tables.on_duty(session.tree, "audit")}
    rows = tuple(
        UsageRow(
            line.session,
            members[line.session][1],
            "audit" if line.session in auditors and line.purpose == "turn" else line.purpose,
            line.calls,
            line.usage,
            line.estimated,
        )
        for line in sorted(lines, key=lambda line: (members[line.session], line.purpose != "turn"))
    )
    return UsageReport(**asdict(sum((row.usage for row in rows), Usage())), rows=rows)
