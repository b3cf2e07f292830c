"""What every session is doing, for the Agents View."""

import asyncio

from msgspec.structs import asdict, replace

from banyan.core import events as ev
from banyan.core.commands import Survey
from banyan.core.results import AgentView, Changes, Condition, SessionView, TreeProgress
from banyan.core.tasks import give_way
from banyan.core.text import as_text, counted, one_line
from banyan.core.usage import Duty
from banyan.models.budget import Amount
from banyan.runtime.commands import queries
from banyan.runtime.commands.caller import Caller
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.state.tree import Session
from banyan.store.tables import SessionRow
from banyan.views.report import verdict

_LINE_CHARS = 200
_NOUNS: dict[Duty | None, tuple[str, str]] = {
    "attempt": ("attempt", "attempts"),
    "audit": ("auditor", "auditors"),
}
_PACE_S = 0.05  # Changes come in bursts, and a client asks again at once.


async def survey(caller: Caller, command: Survey) -> Changes:
    scheduler = caller.scheduler
    tables, changes, since = scheduler.host.tables, scheduler.host.feed.changes, command.since
    tree = command.tree and tables.find(command.tree).tree
    while True:
        if since is not None:
            await asyncio.sleep(_PACE_S)
        changed = await changes.since(since)
        if changed is None:
            rows = tables.members(tree) if tree else tables.everything(children=command.children)
        else:
            rows = [row for row in tables.with_ancestors(changed) if tree in (None, row.tree)]
        rows = [row for row in rows if command.children or row.parent is None]
        since = changes.revision
        if rows or changed is None:
            views = queries.sessions(scheduler, rows)
            agents = [_agent(scheduler, row, view) for row, view in zip(rows, views, strict=True)]
            if command.with_progress:
                await _add_progress(scheduler, agents)
            return Changes(since, changed is None, tuple(agents))


async def _add_progress(scheduler: Scheduler, agents: list[AgentView]) -> None:
    roots = [at for at, agent in enumerate(agents) if agent.parent is None]
    for count, at in enumerate(roots, 1):
        if scheduler.host.tables.exists(agents[at].id):
            agents[at] = replace(agents[at], progress=_progress(scheduler, agents[at].id))
        if count % 20 == 0:
            await give_way()


def _progress(scheduler: Scheduler, tree: str) -> TreeProgress:
    """From the store alone where it can be, so that a list of old trees does not load them."""
    host, row = scheduler.host, scheduler.host.tables.session(tree)
    started = next(host.log.newest(tree, ev.SessionStarted))
    settings = next(host.log.newest(tree, ev.Configured), started).settings
    usage, steps, turns = host.tables.spent(tree, tree)
    used = Amount.of(usage, steps, turns)._asdict() | {"cost": usage.cost_usd, "time": row.duration_s}
    plan = host.log.latest(tree, ev.Planned)
    return TreeProgress(
        project=str(scheduler.tree(tree).origin) if started.project or started.machine else row.cwd,
        branch=started.branch,
        agents=host.tables.size(tree),
        used=used,
        limits=settings.limits,
        plan=plan if plan and plan.steps else None,
        approvals=tuple(host.feed.approvals_for(tree)),
        question=host.feed.questions.get(tree),
    )


def _agent(scheduler: Scheduler, row: SessionRow, view: SessionView) -> AgentView:
    condition: Condition
    if not row.is_open:
        condition, activity = _ended(scheduler, row, view)
    elif view.status == "paused":
        resumes_by_itself = row.resume_at is not None
        condition, activity = "waiting" if resumes_by_itself else "needs_you", view.reason or ""
    else:
        session = scheduler.tree(row.tree).session(row.id)
        condition, activity = _at_work(session)
        if condition != "needs_you" and (note := next(session.since_settling(ev.ProgressNoted), None)):
            activity = (
                f"{activity[: _LINE_CHARS // 2]} · {note.text}" if condition == "waiting" else note.text
            )
    origin = scheduler.host.log.origin(row.id) if row.parent is None else row.id
    return AgentView(
        **asdict(view),
        condition=condition,
        activity=one_line(activity, _LINE_CHARS),
        chosen=None if origin == row.id else origin,
    )


def _ended(scheduler: Scheduler, row: SessionRow, view: SessionView) -> tuple[Condition, str]:
    at_rest: Condition = "idle" if view.state == "idle" else "inactive"
    if row.dismissed or row.hidden:
        return "inactive", "deleted by its parent" if row.dismissed else "left behind by a rewind"
    if row.status == "done":
        settled = scheduler.host.log.latest(row.id, ev.Settled)
        answer = as_text(settled.answer)[: 4 * _LINE_CHARS] if settled else ""
        is_plain = not (view.gated or view.warnings)
        return (
            at_rest,
            answer if is_plain else f"{verdict('done', view.gated, len(view.warnings))} · {answer}",
        )
    if row.status in ("failed", "limit", "gate"):
        return "failed", row.reason or ""
    return "needs_you" if row.status == "paused" else at_rest, row.reason or ""


def _at_work(session: Session) -> tuple[Condition, str]:
    tables, doing = session.host.tables, session.activity.doing
    if not session.tree.unpaused.is_set():
        return "waiting", "for its tree to resume"
    if asked := session.host.feed.questions.get(session.id):
        return "waiting", f"for its parent's answer: {asked.question}"
    jobs = tables.jobs(session.id)
    is_in_cell = isinstance(doing, ev.CellStarted)
    if not session.activity.driver or (is_in_cell and session.activity.requests):
        children = tables.count_open_children(session.id)
        awaited = [
            counted(count, *_NOUNS.get(duty, ("child", "children"))) for duty, count in children.items()
        ]
        awaited += [f"the {job.kind} {job.command}" for job in jobs if job.kind in ("job", "cell")]
        if awaited:
            return "waiting", f"for {', '.join(awaited)}"
    if check := next((job for job in jobs if job.kind == "command"), None):
        return "running", f"checking: {check.command}"
    match doing:
        case ev.CellStarted():
            lines = (line for line in doing.code[: 4 * _LINE_CHARS].splitlines() if line.strip())
            return "running", next(
                (line for line in lines if not line.startswith(("%%", "import ", "from "))), "a cell"
            )
        case ev.CallStarted(purpose="turn") if not session.transcript.in_turn:
            return "running", "between turns"
        case ev.CallStarted():
            return "running", "compacting" if doing.purpose == "compaction" else "thinking"
        case ev.Retrying():
            return "waiting", f"to retry: {doing.reason}"
    return "waiting", "for its turn to call the model"
