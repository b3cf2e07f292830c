"""The warnings on a session's work. They are for a person, and decide nothing."""

from dataclasses import dataclass, field
from itertools import islice

from banyan.changes import concerns
from banyan.changes.history import Part
from banyan.core import events as ev
from banyan.core.errors import Unreachable, UsageError
from banyan.core.text import listing, one_line
from banyan.runtime.state.tree import Session
from banyan.runtime.work import checkpointing, claims, recorded

_MOST_QUOTED = 3


@dataclass
class _Examined:
    """A session that ends again with no new changes, as after a heartbeat, is not examined again."""

    key: object = None
    warnings: list[str] = field(default_factory=list)


async def warnings(session: Session) -> list[str]:
    """The gravest come first."""
    return [*_integrity(session), *_tools(session), *await _of_changes(session), *unrecorded(session)]


def unrecorded(session: Session) -> list[str]:
    if not session.host.log.first(session.id, ev.CellStarted):
        return []
    if checkpointing.is_failing(claims.owner_of(session)):
        return ["The latest changes to files could not be recorded."]
    return recorded.gaps(session, 0)


def _integrity(session: Session) -> list[str]:
    log, tables = session.host.log, session.host.tables
    if not (count := session.integrity_events):
        return []
    found = (each for row in tables.members(session.tree.id) for each in log.newest(row.id, ev.Integrity))
    events = (each for each in found if each.attempt == session.attempt)
    texts = dict.fromkeys(one_line(each.text, 200) for each in islice(events, _MOST_QUOTED))
    return [f"{count} integrity event(s): {'; '.join(texts).rstrip('.')}."]


def _tools(session: Session) -> list[str]:
    """Each gate's latest run counts."""
    latest = islice(session.host.log.newest(session.id, ev.GateRan), len(session.settings.gate) + 10)
    by_gate = {each.gate: each.altered for each in reversed(list(latest))}
    files = sorted({file for each in by_gate.values() for file in each})
    return [f"A gate ran a tool that was altered: {listing(files)}."] if files else []


async def _of_changes(session: Session) -> list[str]:
    """The files count as they are, and as the gates last found them, since a file can delete itself."""
    owner, log, known = claims.owner_of(session), session.host.log, session.state(_Examined)
    ran = next(log.newest(session.id, ev.GateRan), None)
    changed = next(log.newest(owner.id, ev.FilesChanged), None)
    if (key := (ran and ran.id, changed and changed.id, session.settings.gate)) == known.key:
        return known.warnings
    if not (records := await recorded.of(session)):
        return []
    parts = [Part(records)]
    if ran and ran.cause:
        job = log.first(session.id, ev.JobStarted, after=ran.cause)
        before = [each for each in records if each.event < (job or ran).id]
        parts = [Part(before), *parts] if len(before) < len(records) else parts
    try:
        known.warnings = await recorded.ask(owner, concerns.warnings, parts, session.settings.gate)
    except (UsageError, Unreachable) as error:
        return [str(error)]
    known.key = key
    return known.warnings
