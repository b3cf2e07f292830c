"""Heartbeats and schedules: messages that fall due by interval, at a time, or by a cron line."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any, Literal

from banyan.core.errors import UsageError
from banyan.core.events import MessageQueued, MessageWithdrawn, Schedule, ScheduleChanged
from banyan.core.results import ScheduleView
from banyan.runtime.control.limits import ensure_limit
from banyan.runtime.control.timetable import catch_up, first_time
from banyan.runtime.state.tree import Session

BeatMode = Literal["steer", "follow_up"]

_MOST_PER_SESSION = 100
_SET_BY_AGENT = "The agent set itself a heartbeat, which goes on after this run."


def create(
    session: Session, instruction: str, when: str, timezone: str | None, label: str | None, mode: BeatMode
) -> Schedule:
    if not instruction.strip():
        raise UsageError("A schedule needs an instruction.")
    if sum(each.status == "active" for each in of(session)) >= _MOST_PER_SESSION:
        raise UsageError(f"A session can have {_MOST_PER_SESSION} active schedules. Cancel one first.")
    now = time.time()
    return Schedule(
        id=f"beat-{secrets.token_hex(4)}",
        instruction=instruction,
        when=when,
        timezone=timezone,
        label=label,
        mode=mode,
        created_at=now,
        next_at=first_time(when, timezone, now),
    )


def of(session: Session) -> list[ScheduleView]:
    return [each for each in session.host.tables.schedules() if each.session == session.id]


def _change(session: Session, view: Schedule, cause: int | None = None, **changes: Any) -> ScheduleChanged:
    schedule = Schedule(**{name: getattr(view, name) for name in Schedule.__struct_fields__} | changes)
    return session.record(ScheduleChanged(schedule, cause=cause))


def fire(session: Session, schedule: Schedule, now: float) -> None:
    """Queue one beat for all that have fallen due. The next keeps its place, so the schedule never drifts."""
    assert schedule.next_at is not None
    missed, next_at = catch_up(schedule.when, schedule.timezone, schedule.next_at, now)
    with session.host.log.transaction():
        missed += schedule.skipped + _take_back(session, schedule)
        status = "active" if next_at else "completed"
        changed = _change(
            session,
            schedule,
            next_at=next_at,
            last_at=now,
            runs=schedule.runs + 1,
            missed=missed,
            skipped=0,
            status=status,
        )
        note = f"; {missed} earlier {'beats' if missed > 1 else 'beat'} missed" if missed else ""
        label, text = f"Heartbeat {schedule.label or schedule.id}{note}", f"\n{schedule.instruction}"
        session.record(
            MessageQueued.labelled(label, text, "heartbeat", schedule.mode, schedule.id, cause=changed.id)
        )


def skip_unread(session: Session) -> None:
    """Leave unread beats to the next."""
    for schedule in of(session):
        if schedule.status == "active" and (count := _take_back(session, schedule)):
            _change(session, schedule, session.transcript.last_event, skipped=schedule.skipped + count)


def _take_back(session: Session, schedule: Schedule) -> int:
    """Withdraw the schedule's unread message, and return how many beats it stood for."""
    unread = list(session.host.tables.inbox(session.tree.id, session.id, sender=schedule.id))
    for message in unread:
        session.record(MessageWithdrawn(message.id, cause=message.id))
    return len(unread) * (schedule.missed + 1)


async def create_request(
    session: Session,
    instruction: str,
    when: str | float | None = None,
    label: str | None = None,
    mode: BeatMode | None = None,
) -> Any:
    schedule = create(session, instruction, str("5m" if when is None else when), None, label, mode or "steer")

    def record() -> None:
        session.record(ScheduleChanged(schedule, cause=session.cell))
        ensure_limit(session, _SET_BY_AGENT)

    await session.host.commit(record)
    return {"heartbeat": _describe(_own(session, schedule.id))}


async def update_request(
    session: Session,
    id: str,
    instruction: str | None = None,
    when: str | float | None = None,
    label: str | None = None,
    status: Literal["pause", "resume", "cancel"] | None = None,
    mode: BeatMode | None = None,
) -> Any:
    schedule = _own(session, id)
    new_status = {"pause": "paused", "resume": "active", "cancel": "cancelled", None: None}[status]
    given = {"instruction": instruction, "label": label, "mode": mode, "status": new_status}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if when is not None or (status == "resume" and schedule.status != "active"):
        changes["when"] = schedule.when if when is None else str(when)
        changes["next_at"] = first_time(changes["when"], schedule.timezone, time.time())

    def record() -> None:
        amend(session, _own(session, id), session.cell, changes)
        if "when" in changes:
            ensure_limit(session, _SET_BY_AGENT)

    await session.host.commit(record)
    return {"heartbeat": _describe(_own(session, id))}


def amend(session: Session, schedule: Schedule, cause: int | None, changes: dict[str, Any]) -> None:
    """Change a schedule. If that stops it, a beat that has not been read yet is taken back."""
    with session.host.log.transaction():
        changed = _change(session, schedule, cause, **changes)
        if changed.schedule.status in ("paused", "cancelled"):
            _take_back(session, schedule)


async def list_request(session: Session, include_inactive: bool = False) -> Any:
    shown = [each for each in of(session) if include_inactive or each.status in ("active", "paused")]
    return {"heartbeats": [_describe(each) for each in shown]}


def _own(session: Session, schedule_id: str) -> ScheduleView:
    for each in of(session):
        if each.id == schedule_id:
            return each
    raise UsageError(f"This session has no heartbeat {schedule_id!r}.")


def _describe(schedule: ScheduleView) -> dict[str, Any]:
    def iso(at: float | None) -> str | None:
        return None if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")

    return {
        "id": schedule.id,
        "status": schedule.status,
        "label": schedule.label,
        "delivery_mode": schedule.mode,
        "instruction": schedule.instruction,
        "schedule": schedule.when,
        "created_at": iso(schedule.created_at),
        "updated_at": iso(schedule.updated_at),
        "next_run_at": iso(schedule.next_at) if schedule.status == "active" else None,
        "last_run_at": iso(schedule.last_at),
        "last_error": None,
        "run_count": schedule.runs,
    }
