"""The report on a session: the facts from its log and its checkpoints, beside its own claim."""

from itertools import islice

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.changes import Difference
from banyan.core.errors import Unreachable, UsageError
from banyan.core.report import Exchange, GateHistory, Report
from banyan.core.tasks import give_way
from banyan.core.text import as_text, shorten
from banyan.runtime.agents import asking
from banyan.runtime.commands import best_of, changes, queries
from banyan.runtime.commands.caller import Caller
from banyan.runtime.control import audits, plans, scrutiny
from banyan.runtime.control.gate_kinds import gates_for
from banyan.runtime.control.gates import PROTECTION_GATE
from banyan.runtime.state.tree import Session
from banyan.runtime.work import checkpointing, claims

_MOST_CHARS = 4000
_OUTPUT_CHARS = 500
_MOST_QUESTIONS = 100


async def report(caller: Caller, command: c.Review) -> Report:
    session = caller.session(command.session)
    try:
        found = await changes.difference(session)
        commits = await changes.commits(session) if found.git else []
    except (UsageError, Unreachable) as error:
        found, commits = Difference(notes=(str(error),)), []
    gates, warnings = await _gates(session), await _warnings(session, found)
    row, tables, result = session.row, session.host.tables, queries.result(session)
    [view], members = queries.sessions(caller.scheduler, [row]), [each.id for each in tables.subtree(row.id)]
    usage, steps, turns = tables.spent(row.tree, row.id)
    answer = as_text(result.answer) if result.status == "done" else _last_words(session)
    is_working = row.is_open and view.status is None
    return Report(
        session=row.id,
        name=row.name,
        status=None if is_working else result.status,
        gated=view.gated,
        reason=None if is_working else view.reason or result.reason,
        go_on=None if is_working else result.go_on,
        answer=str(shorten(answer, _MOST_CHARS)),
        duration_s=row.duration_s,
        usage=usage,
        is_estimated=any(each.estimated for each in tables.ledger(members)),
        steps=steps,
        turns=turns,
        agents=len(members),
        limits=session.settings.limits,
        branch=None if session.parent else session.started.branch,
        files=found.files,
        ignored=found.ignored,
        commits=tuple(commits),
        gates=tuple(gates),
        plan=plans.current(session),
        questions=tuple(
            Exchange(each.question, (text := asking.answer_to(session, each)) and shorten(text, _MOST_CHARS))
            for each in islice(session.host.log.newest(row.id, ev.QuestionAsked), _MOST_QUESTIONS)
        )[::-1],
        pending_lessons=result.pending_lessons,
        warnings=tuple(warnings),
        attempts=tuple(await best_of.standings(session)),
    )


def _last_words(session: Session) -> str:
    """A stopped run's answer may be a cell's output, which is no claim, and could be from any file."""
    replies = islice(session.host.log.branch(session.id, ev.Replied), 20)
    return next((text for each in replies if (text := each.message.text.strip())), "")


async def _warnings(session: Session, found: Difference) -> list[str]:
    """Those recorded with the ending outlast a prune, and hold until the files change again."""
    log, owner = session.host.log, claims.owner_of(session)
    settled = None if session.row.is_open else log.latest(session.id, ev.Settled)
    is_undone = settled and any(log.newest(owner.id, ev.FilesChanged, after=settled.id))
    if settled and settled.warnings is not None and not is_undone:
        texts = [*settled.warnings, *scrutiny.unrecorded(session)]
    else:
        texts = await scrutiny.warnings(session)
    if settled and settled.gated and is_undone and session is owner:
        texts.append("Changes were taken back or put back after the gates passed.")
    return list(dict.fromkeys([*texts, *(found.notes if log.first(session.id, ev.CellStarted) else ())]))


async def _gates(session: Session) -> list[GateHistory]:
    """Those that it has now, then any others that have run."""
    log, last_cell = session.host.log, checkpointing.last_cell(session)
    histories: dict[str, list[bool]] = {gate.name: [] for gate in gates_for(session)}
    histories |= {audits.GATE: []} if audits.is_wanted(session) else {}
    latest: dict[str, ev.GateRan] = {}
    for count, ran in enumerate(log.newest(session.id, ev.GateRan), 1):
        if ran.gate != PROTECTION_GATE:  # Its failures are integrity events.
            histories.setdefault(ran.gate, []).append(ran.passed)
            latest.setdefault(ran.gate, ran)
        if count % 100 == 0:
            await give_way()
    return [
        GateHistory(name, last.passed, tuple(runs[::-1]), last.id > last_cell, last.printed[-_OUTPUT_CHARS:])
        if (last := latest.get(name))
        else GateHistory(name, False)
        for name, runs in histories.items()
    ]
