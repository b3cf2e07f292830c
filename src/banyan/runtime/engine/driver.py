"""Driving one session: steps while it has a turn or mail, then its next move. It only connects features."""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from banyan.agent.hints import hint
from banyan.agent.loop import Agent
from banyan.agent.profile import Profile
from banyan.agent.replies import Cell
from banyan.agent.speakers import as_quoted
from banyan.core import events as ev
from banyan.core.errors import BanyanError, LimitReached, ProviderError, Stuck, Unreachable
from banyan.core.text import listing
from banyan.core.units import format_bytes
from banyan.kernel.kernel import Outcome
from banyan.models.gateway import ModelAnswer, ModelCall
from banyan.models.pacing import PacedModel
from banyan.runtime.agents import asking, auditing, fresh_starts, messaging, task_text
from banyan.runtime.agents.attempts import race
from banyan.runtime.control import audits, cell_notes, gates, goals, limits, planning, plans, scrutiny
from banyan.runtime.control.ending import Ending
from banyan.runtime.lessons import refining, showing
from banyan.runtime.lifecycle import next_move, settling
from banyan.runtime.state.tree import Session
from banyan.runtime.tools import tool_calls
from banyan.runtime.work import (
    caching,
    checkpointing,
    inbox,
    masks,
    model_calls,
    reached_instructions,
    waiting_cells,
    worktrees,
)

_BLAME: dict[type[BanyanError], ev.StoppedBy] = {ProviderError: "provider", Stuck: "model"}
_log = logging.getLogger(__name__)


async def drive(session: Session) -> None:
    """Return when the session has settled, is being halted, or has to wait for something."""
    try:
        await _outlasting_links(session)
    except Unreachable as error:
        settling.halt(session, "paused", str(error), "harness")
    except LimitReached as limit:
        await session.host.commit(partial(_note_limit, session, limit))
        stop_at_limit(session, limit)
    except BanyanError as error:
        settling.halt(session, "failed", str(error), _BLAME.get(type(error), "harness"))
    except Exception as error:
        _log.exception("Session %s failed", session.id)
        settling.halt(session, "failed", f"Banyan failed: {error!r}", "harness")


async def _outlasting_links(session: Session) -> None:
    """Once a machine is back, the session goes on from its log, as after a restart."""
    while True:
        try:
            return await _Driver(session).run()
        except Unreachable as error:
            await session.tree.machines.in_use[error.spec].wait(session.settings.outage_wait)


def stop_at_limit(session: Session, limit: LimitReached) -> None:
    stop = _stop_for(session, limit)
    settling.halt(session, stop.status, stop.reason, stop.stopped_by)


def _stop_for(session: Session, limit: LimitReached) -> ev.Stopping:
    ending = gates.blame_failing_gate(session, Ending("limit", str(limit), limit.limit))
    return ev.Stopping(ending.status, ending.reason or "", ending.by, cause=session.transcript.last_event)


def _note_limit(session: Session, limit: LimitReached) -> None:
    """Record what the limit means for whoever owns it."""
    settling.note_stop(session, _stop_for(session, limit))
    owner = session.tree.session(limit.owner)
    owner = owner if owner.parent else session.lead  # One attempt's limit does not spoil another's success.
    goal_binds = (
        limit.owner == session.id
        and limit.limit == "tokens"
        and session.account.limit.tokens != session.settings.max_tokens
    )
    if owner is not session and not any(owner.since_settling(ev.CutShort)):
        owner.record(ev.CutShort(limit.limit, str(limit), cause=session.transcript.last_event))
    elif owner is session and goal_binds:
        goals.set_status(session, "budget_limited", session.transcript.last_event)


class _Driver:
    def __init__(self, session: Session) -> None:
        self._session, self._tables = session, session.host.tables
        self._set_aside_for = 0
        """The latest reply of which a cell was set aside."""

    async def run(self) -> None:
        session = self._session
        if session.transcript.unanswered:
            await session.host.commit(lambda: settling.close_calls(session))
        while session.row.is_open:
            session.activity.woken.clear()
            if race.is_on(session):
                if not await race.advance(session):
                    return
                continue
            if asking.waits_without_cell(session) or planning.waiting(session) or audits.is_running(session):
                return
            if session.transcript.in_turn or self._tables.has_mail(session.id):
                await self._turn()
            elif self._tables.is_waiting(session.id):
                return await asking.answer_with_last_words(session)
            elif not await self._move_on():
                return

    async def _turn(self) -> None:
        session, agent = self._session, Agent(self._session, self)
        checkpointing.begin_turn(session)
        while True:
            await model_calls.with_current_model(session, agent.step)
            if not session.transcript.in_turn:
                break
        if session.parent is None:
            session.repl.keep_turn()
        await checkpointing.catch_up(session)

    async def _move_on(self) -> bool:
        """Settle or go on. Returns False to sleep."""
        session = self._session
        await session.tree.unpaused.wait()
        await refining.finish_asked(session)
        move = await next_move.decide(session)
        if move == Ending("done") and audits.is_due(session):
            await session.commit(partial(gates.before_ending, session))
            if not self._tables.has_mail(session.id):
                await auditing.start(session)
            return True
        if isinstance(move, ev.MessageQueued) and fresh_starts.is_due(session, move):
            await fresh_starts.make(session, await live_state(session))
        if isinstance(move, Ending) and session.started.branch:
            await worktrees.commit(session)
        await checkpointing.catch_up(session)
        is_reviewed = isinstance(move, Ending) and move.status == "done" and session.lead is session
        warnings = tuple(await scrutiny.warnings(session)) if is_reviewed else None

        def record() -> None:
            if isinstance(move, Ending):
                gates.before_ending(session)
            if self._tables.has_mail(session.id) or self._tables.is_waiting(session.id):
                return
            if isinstance(move, Ending):
                settling.settle(session, *move, warnings=warnings)
            elif move:
                session.record(move)

        if move:
            await session.host.commit(record)
        return move is not None

    def has_input(self) -> bool:
        return self._session.has_input

    async def read_inbox(self, model: PacedModel, profile: Profile) -> None:
        session, news = self._session, None
        await tool_calls.load(session.tree)
        if not (tree := session.tree).has_team:
            await tree.load_team(tree.root.access, tree.home_access, lambda warning: None)
        needs_kernel = not session.repl.is_live or session.repl.is_outdated
        if needs_kernel and session.host.log.latest(session.id, ev.CellStarted):
            _, news = await session.repl.ready()

        def record() -> None:
            if news:
                session.record(replace(news, cause=session.transcript.last_event))
            limits.warn(session, model)
            showing.show(session, profile)
            masks.explain(session)
            inbox.deliver(session, profile)

        await session.host.commit(record)
        refining.start_if_due(session, model)

    async def call(self, model: PacedModel, call: ModelCall) -> ModelAnswer:
        call = race.sampled(self._session, call)
        return await model_calls.call(self._session, model, caching.suited(self._session, call))

    async def run_cell(self, call_id: str, cell: Cell, profile: Profile, cause: int | None) -> None:
        session = self._session
        refusal = waiting_cells.NOT_RUN if cause == self._set_aside_for else masks.refusal(session, cell.code)
        if refusal:
            await session.persist(ev.CellEnded(call_id, "not_run", refusal, cause=cause))
            return
        await session.machine.wait(session.settings.outage_wait)
        kernel, restart = await session.repl.ready()
        await reached_instructions.survey(session, kernel)
        news = restart.text if restart else ""
        await checkpointing.before_cell(session)
        started = await session.persist(ev.CellStarted(call_id, cell.code, cause=cause))
        kernel.set_task(task_text.of(session))
        messaging.note_cell(session, cell.code)
        timeout_s = cell.timeout_s or session.settings.cell_timeout
        running = asyncio.ensure_future(
            kernel.run(cell.code, cell=started.id, timeout_s=timeout_s, max_chars=profile.output_chars)
        )
        notes = ""
        listening = session.host.spawn(waiting_cells.listen(session, kernel))
        try:
            await asyncio.wait([running])
            listening.cancel()
            notes = await cell_notes.after(session, cell.code, running.result().output)
        finally:
            listening.cancel()
            if not running.done():
                kernel.interrupt()
            outcome = await running
            await session.host.commit(lambda: self._end_cell(started, outcome, news, notes, profile))
            inbox.forget_taken(session)
        await reached_instructions.after_cell(session, started, outcome.output, profile)

    def _end_cell(
        self, started: ev.CellStarted, outcome: Outcome, news: str, notes: str, profile: Profile
    ) -> None:
        session = self._session
        advice = (
            hint(outcome.status, outcome.output, not profile.hides_context) if profile.kind == "small" else ""
        )
        if outcome.rest:
            advice, self._set_aside_for = waiting_cells.NOTICE, started.cause or 0
            waiting_cells.go_on_as_job(session, started, outcome.rest)
        output = as_quoted("\n".join(filter(None, (news, outcome.output, notes, advice))))
        ended = session.record(
            ev.CellEnded(
                started.call_id, outcome.status, output, outcome.images, outcome.duration_s, cause=started.id
            )
        )
        if outcome.status in ("ok", "error"):
            inbox.withdraw_taken(session, ended.id)

    async def live_state(self) -> str:
        return await live_state(self._session)


async def live_state(session: Session) -> str:
    """What a summary of the history would not tell."""
    tables = session.host.tables
    variables = await session.repl.variables()
    children = sorted(tables.delegates(session.id), key=lambda row: not row.is_open)
    parts = {
        "Variables": (f"{each.name} ({each.type}, {format_bytes(each.size_bytes)})" for each in variables),
        "Children": (f"{row.name} ({'running' if row.is_open else row.status})" for row in children),
        "Running jobs": (f"{job.id} ({job.command[:60]})" for job in tables.jobs(session.id)),
        "Active goal": [session.goal.objective] if session.goal and goals.is_active(session) else [],
    }
    lines = [f"Your plan:\n{plan.checklist}"] if (plan := plans.current(session)) else []
    lines += [f"{title}: {text}" for title, items in parts.items() if (text := listing(items, 60))]
    return "\n".join(lines) or "None."
