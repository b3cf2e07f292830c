"""When a schedule falls due: `when` is an interval, an ISO time or a cron line."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from banyan.core.errors import UsageError
from banyan.core.units import parse_duration

_LEAST_INTERVAL_S = 1
_CRON_WORDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def catch_up(when: str, timezone: str | None, due_at: float, now: float) -> tuple[int, float | None]:
    """How many beats after the one at `due_at` are also past, and when the next is."""
    if interval_s := _interval_s(when):
        missed = math.floor((now - due_at) / interval_s)
        return missed, due_at + (missed + 1) * interval_s
    times = _times(when, timezone, due_at)
    missed = 0
    while (next_at := next(times, None)) is not None and next_at <= now:
        missed += 1
    return missed, next_at


def is_cron(when: str) -> bool:
    return when.startswith("@") or len(when.split()) >= 5


def parse_interval(when: str) -> float:
    return parse_duration(when.removeprefix("every "))


def _interval_s(when: str) -> float | None:
    try:
        return None if is_cron(when) else parse_interval(when)
    except UsageError:
        return None


def first_time(when: str, timezone: str | None, now: float) -> float:
    if (interval_s := _interval_s(when)) is not None:
        if not _LEAST_INTERVAL_S <= interval_s <= 3660 * 86400:
            raise UsageError(f"The shortest interval is {_LEAST_INTERVAL_S} s, and the longest ten years.")
        return now + interval_s
    if (first := next(_times(when, timezone, now), None)) is None:
        raise UsageError(f"{when!r} is in the past, or never comes.")
    return first


def _times(when: str, timezone: str | None, after: float) -> Iterator[float]:
    from cronsim import CronSim, CronSimError

    zone = _zone(timezone)
    line = _CRON_WORDS.get(when, when)
    try:
        if is_cron(line):
            return (each.timestamp() for each in CronSim(line, datetime.fromtimestamp(after, zone)))
        moment = datetime.fromisoformat(when)
    except (CronSimError, ValueError) as error:
        raise UsageError(
            f"{when!r} is not an interval (30m), a time (2027-01-31T09:00) or a cron line (0 9 * * 1-5): {error}."
        ) from None
    at = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    return iter([at] if at > after else [])


def _zone(name: str | None) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        if name:
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(f"{name!r} is not a time zone. Use a name such as Europe/Paris or UTC.") from None
    try:
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return UTC
