"""A run's attempts: setting them up, saying how each stands, and picking one by hand."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from banyan.agent.profile import Profile
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.changes import Difference
from banyan.core.errors import UsageError
from banyan.core.report import Standing
from banyan.core.text import as_text, listing, one_line
from banyan.runtime.agents.attempts import race, taking_over
from banyan.runtime.commands import intake
from banyan.runtime.commands.caller import Caller, Notify, require_settled
from banyan.runtime.control import protection
from banyan.runtime.control.gate_kinds import gates_for
from banyan.runtime.lifecycle.preflight import Preflight
from banyan.runtime.setup import names
from banyan.runtime.state.models import require_price
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work import recorded, worktrees

_LINE_CHARS = 500


async def prepare(
    tree: Tree, checks: Preflight, command: c.Start, described: list[str], notify: Notify
) -> list[tuple[str, ev.Event]]:
    """Copy the project for each attempt of a new tree. Returns their first events, each with its session."""
    root, events = checks.settings, list[tuple[str, ev.Event]]()
    if root.best_of == 1:
        return []
    if command.goal_budget is not None:
        raise UsageError("--best-of cannot be used with --goal.")
    if checks.placement and checks.placement.is_mounted:
        raise UsageError("--best-of cannot be used with a container that has your folder mounted.")
    for place in range(root.best_of):
        settings, access = race.settings_for(root, place), checks.access.of_attempt(names.new_id())
        model = await tree.models.open(settings, tree.environment.variables, notify)
        if root.max_cost is not None:
            require_price(model)
        copy, profile = await worktrees.copy(checks.access, access), Profile.of(settings, model)
        paragraphs = await intake.brief_in(
            tree, copy.cwd, access, checks.home_access, settings, profile, lambda warning: None
        )
        paragraphs += [] if profile.small or profile.kind == "plain" else [copy.briefing]
        own: list[ev.Event] = [
            ev.SessionStarted(
                f"attempt-{place + 1}",
                tree.id,
                str(copy.cwd),
                settings,
                duty="attempt",
                machine=checks.placement,
            )
        ]
        if settings.protect:
            own.append(await access.machine.work(protection.baseline, copy.cwd, settings.protect))
        if text := "\n\n".join([*paragraphs, *described]):
            own.append(ev.MessageQueued(text, "briefing", "note"))
        events += [(access.session, each) for each in own]
    if copy.lacking:
        checks.warn(f"The attempts' copies of the project lack {copy.lacking}.")
    return events


async def standings(root: Session) -> list[Standing]:
    return [await _standing(root, each) for each in race.attempts_of(root)]


async def _standing(root: Session, attempt: Session) -> Standing:
    log, row, found = root.host.log, attempt.row, Difference()
    settled = None if row.is_open else next(log.newest(row.id, ev.Settled), None)
    with suppress(UsageError):
        found = await recorded.difference(attempt, has_patch=False)
    last = next(log.newest(row.id, ev.GateRan), None)
    runs = log.newest(row.id, ev.GateRan, after=(last and last.cause) or 0)
    why = (settled and settled.reason) or ""
    if last and not last.passed:
        lines = (last.printed or last.output).splitlines()
        why = f"{lines[-1].strip('= ')}, from {last.gate}" if lines else last.gate
    chosen = next(log.newest(root.id, ev.Chosen), None)
    is_chosen = log.origin(root.id) == row.id
    return Standing(
        session=row.id,
        name=row.name,
        model=row.model,
        status=settled.status if settled else None,
        is_chosen=is_chosen,
        reason=one_line(chosen.reason if chosen and chosen.attempt == row.id else why, _LINE_CHARS),
        gates=len(gates_for(attempt)),
        gates_passed=len({each.gate for each in runs if each.passed}),
        answer=one_line(str(as_text(settled.answer)), _LINE_CHARS) if settled else "",
        files=found.files,
        usage=root.host.tables.spent(root.id, row.id)[0],
        integrity_events=attempt.integrity_events,
    )


async def pick(caller: Caller, command: c.Pick) -> Difference:
    session = caller.session(command.session)
    root, log = session.tree.root, caller.host.log
    attempt = _find(root, command.attempt or session.id)
    require_settled(root)
    if log.origin(root.id) == attempt.id:
        raise UsageError(f"{attempt.row.name} is the chosen one already.")
    if not (settled := next(log.newest(attempt.id, ev.Settled), None)):
        raise UsageError(f"{attempt.row.name} never started.")
    if root.settings.audit and settled.status == "done":
        settled = replace(
            settled, warnings=(*(settled.warnings or ()), "The picked attempt was not audited.")
        )
    chosen = ev.Chosen(attempt.id, attempt.row.name, "You picked it.")
    settle = partial(root.record, replace(settled, cause=None))
    with caller.scheduler.standstill(root.tree):
        carried = await taking_over.take_over(root, chosen, force=command.force, then=settle)
    notes = taking_over.notes(attempt, carried)
    if settled.status != "done":
        notes.append(f"{attempt.row.name} did not end as done, but as `{settled.status}`.")
    return replace(carried.start, patch=b"", notes=(*notes, *(settled.warnings or ())))


def _find(root: Session, key: str) -> Session:
    if not (attempts := race.attempts_of(root)):
        raise UsageError(f"{root.row.name} was not run with --best-of.")
    for number, attempt in enumerate(attempts, 1):
        if key in (str(number), attempt.id, attempt.row.name):
            return attempt
    raise UsageError(f"Name one of its attempts: {listing(each.row.name for each in attempts)}.")
