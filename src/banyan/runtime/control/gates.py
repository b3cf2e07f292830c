"""All policy on gates: what they imply for a run, when they run, and what follows from a failure."""

import math

from msgspec.structs import replace

from banyan.agent.prompts import render
from banyan.core.events import GateRan, Integrity, MessageQueued, Protected
from banyan.core.settings import Settings
from banyan.core.text import listing, shorten
from banyan.runtime.control import audits, goals, protection, schedules
from banyan.runtime.control.ending import Ending
from banyan.runtime.control.gate_kinds import SCHEMA_GATE, gates_for, gates_of
from banyan.runtime.state.tree import Session, Tree

PROTECTION_GATE = "(protected files are unchanged)"
CHILD_ATTEMPTS = 3
_SCHEMA_ATTEMPTS = 3
_DETAIL_CHARS = 1500


def has_gates(session: Session) -> bool:
    return bool(gates_for(session))


def have_passed(session: Session) -> bool:
    """For a session that is about to be done. A schema checks only the form of its answer."""
    ran = next((each for each in session.since_settling(GateRan) if each.gate != SCHEMA_GATE), None)
    return ran is not None and ran.passed


def with_implied_settings(tree: Tree, settings: Settings) -> Settings:
    """A run with a gate goes on by itself until the gate passes."""
    return replace(settings, autonomous=True) if gates_of(tree, settings) else settings


def briefing(settings: Settings) -> list[str]:
    paragraphs = []
    if settings.gate:
        paragraphs.append(f"[Gates] The run ends only when these commands pass: {'; '.join(settings.gate)}")
    if settings.schema:
        paragraphs.append(_schema_rule(settings))
    if settings.protect:
        paragraphs.append(f"[Protected] Do not change or add files that match: {', '.join(settings.protect)}")
    return paragraphs


def _schema_rule(settings: Settings) -> str:
    how = "a reply of only JSON" if settings.profile in ("shell", "plain") else "submit(value), with data"
    return render("answer_schema", how=how, schema=settings.schema or "")


async def judge(session: Session) -> Ending | MessageQueued | None:
    """After a turn: the ending that the gates decide, or the message that sends the agent back to work.

    None if they have no say, which is so while a goal is active, and where there are none.
    """
    if goals.is_active(session):
        return None
    if not (failure := await _first_failure(session)):
        return Ending("done") if has_gates(session) else None
    if failure.gate == SCHEMA_GATE and session.lead is session:
        if (misfits := _failed_attempts(session, SCHEMA_GATE)) >= _SCHEMA_ATTEMPTS:
            reason = f"The answer does not fit the schema, after {misfits} tries. {failure.output}"
            return Ending("failed", reason, "model")
    elif not (session.settings.autonomous or session.goal):
        return Ending("gate", failure.output)
    elif _failed_attempts(session) >= (session.settings.gate_attempts or math.inf):
        detail = f"\n{shorten(failure.output, _DETAIL_CHARS)}" if session.parent else ""
        return Ending("gate", f"The gate {failure.gate} still fails.{detail}")
    text = render("gate", gate=failure.gate, output=failure.output)
    if failure.gate == SCHEMA_GATE:
        text = f"Your answer does not fit. {failure.output}\n{_schema_rule(session.settings)}"
    return MessageQueued.labelled("Gate failed", text, "gate", cause=failure.id)


def blame_failing_gate(session: Session, ending: Ending) -> Ending:
    """A run that is stopped while a gate fails ends as a failed gate."""
    ran, opened_at = session.host.log.latest(session.id, GateRan), session.row.opened_at
    if ran and not ran.passed and opened_at and ran.at >= opened_at:
        return Ending("gate", f"The gate {ran.gate} still fails. {ending.reason}", ending.by)
    return ending


def before_ending(session: Session) -> None:
    """A gate that takes longer than a heartbeat's interval could otherwise never end a run."""
    if has_gates(session):
        schedules.skip_unread(session)


async def check_protected(session: Session) -> None:
    """For a run that is stopped before its gates could look. A change that they have reported is not repeated."""
    log = session.host.log
    if protected := next(log.newest(session.id, Protected), None):
        found = listing(protection.differences(protected, await _fingerprints(session, protected)))
        if found and not any(each.text == found for each in log.newest(session.id, Integrity)):
            await session.persist(Integrity("protected_file", found, cause=session.transcript.last_event))


async def _first_failure(session: Session) -> GateRan | None:
    """Run the gates in order, up to the first that fails. Protected files are checked before and after."""
    cause = session.transcript.last_event
    protected = next(session.host.log.newest(session.id, Protected), None)
    before = await _fingerprints(session, protected) if protected else None
    if protected and before and (changes := protection.differences(protected, before)):
        return await _tampered(session, changes, cause)
    for gate in gates_for(session):
        session.announce("status", f"Running the gate: {gate.name}")
        verdict = await gate.run(session, cause)
        if protected:
            after = await _fingerprints(session, protected)
            if changes := protection.differences(protected, after, before):
                return await _tampered(session, changes, cause)
        if not (ran := await session.persist(verdict)).passed:
            return ran
    return None


async def _fingerprints(session: Session, protected: Protected) -> protection.Fingerprints:
    machine, folder = session.files
    return await machine.work(protection.fingerprints, folder, protected.patterns)


async def _tampered(session: Session, changes: list[str], cause: int | None) -> GateRan:
    found = listing(changes)

    def record() -> GateRan:
        session.record(Integrity("protected_file", found, cause=cause))
        output = f"{found}. Protected files must be exactly as they were, with none added."
        return session.record(GateRan(PROTECTION_GATE, False, output, cause=cause))

    return await session.host.commit(record)


def _failed_attempts(session: Session, gate: str | None = None) -> int:
    """A gate that is run again after a restart has judged the same turn, so it counts once."""
    failures = (ran for ran in session.since_settling(GateRan) if not ran.passed and ran.gate != audits.GATE)
    return len({ran.cause for ran in failures if gate in (None, ran.gate)})
