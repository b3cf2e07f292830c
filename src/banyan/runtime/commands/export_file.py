"""Reading and checking an export: one header line, then a tree's events as JSON Lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import msgspec
from msgspec.structs import replace

from banyan.core import bulk
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.results import EXPORT_FORMAT, ExportHeader
from banyan.guest.text import NotTextError, read_text
from banyan.runtime.setup import names
from banyan.store.log import BULK_FIELDS, decode_event

_LATEST_TIME = 1e11  # In the year 5138. Much later ones cannot be shown as dates.
_BATCH_BYTES = 50_000


def read_packed(path: Path, with_new_ids: bool) -> tuple[list[str], list[bytes | ev.Event]]:
    """The ids of an export's sessions, and its events: the first, then batches of JSON or one with a `Bulk`."""
    lines = _lines(path)
    events = list(_events(path, lines))
    if with_new_ids:
        events = list(_events(path, _with_new_ids(lines, events)))
    # A machine is a command that would be run here.
    events = [replace(each, machine=None) if isinstance(each, ev.SessionStarted) else each for each in events]
    batches: list[bytes | ev.Event] = [events[0]]
    batch = bytearray()
    for event in events[1:]:
        field = BULK_FIELDS.get(event.type)
        if field and bulk.is_large(value := getattr(event, field)):
            batches += [bytes(batch), replace(event, **{field: bulk.Bulk.of(value)})]
            batch.clear()
            continue
        batch += msgspec.json.encode(event) + b"\n"
        if len(batch) > _BATCH_BYTES:
            batches.append(bytes(batch))
            batch.clear()
    members = [event.session for event in events if isinstance(event, ev.SessionStarted)]
    return members, [*batches, bytes(batch)]


def read_export(path: Path) -> list[ev.Event]:
    """The checked events of an export. Raises UsageError."""
    return list(_events(path, _lines(path)))


def _lines(path: Path) -> list[str]:
    try:
        first, *lines = read_text(path).lstrip().split("\n")
        header = msgspec.json.decode(first, type=ExportHeader)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (NotTextError, msgspec.DecodeError, RecursionError):
        raise UsageError(
            f"{path} is not a file from `banyan export --format jsonl`, nor a session of Prime Agent."
        ) from None
    if header.format > EXPORT_FORMAT:
        raise UsageError(f"{path} was exported by a newer Banyan ({header.version}). Upgrade to import it.")
    if (found := sum(bool(line.strip()) for line in lines)) != header.events or not found:
        raise UsageError(f"{path} should have {header.events:,} events and has {found:,}. Was it cut short?")
    return lines


def _events(path: Path, lines: list[str]) -> Iterator[ev.Event]:
    sessions: set[str] = set()
    last_id = 0
    for number, line in enumerate(lines, 2):
        if not line.strip():
            continue
        try:
            event = decode_event(line)
            _check(event, last_id, sessions)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}: {error}.") from None
        sessions.add(event.session)
        last_id = event.id
        yield event


def _check(event: ev.Event, last_id: int, sessions: set[str]) -> None:
    """Raises ValueError if the event cannot follow `last_id` in a tree that has these sessions."""
    if not (0 < event.id < 2**53 and 0 <= event.at < _LATEST_TIME):
        raise ValueError("the event's id or time is out of range")
    if event.id <= last_id:
        raise ValueError("the event repeats another, or is out of order")
    if isinstance(event, ev.SessionStarted):
        if event.session in sessions:
            raise ValueError("the event repeats the start of a session")
        belongs = event.parent in sessions if sessions else not event.parent
    elif isinstance(event, ev.Rewound | ev.Chosen | ev.Integrity) and event.attempt:
        belongs = {event.session, event.attempt} <= sessions
    else:
        belongs = event.session in sessions
    if not belongs:
        raise ValueError("the event belongs to no session of the tree")
    if not all(re.fullmatch(r"[\w-]{8,40}", each) for each in _ids(event)):  # Ids become folder names.
        raise ValueError("the event has a bad id")


def _ids(event: ev.Event) -> list[str]:
    match event:
        case ev.SessionStarted():
            return [event.session]
        case ev.JobStarted():
            return [event.job]
        case ev.ScheduleChanged():
            return [event.schedule.id]
    return []


def _with_new_ids(lines: list[str], events: list[ev.Event]) -> list[str]:
    """Ids are long and random, so wherever one occurs, even in a message, it means that id."""
    new = {old: "".join(old.rpartition("-")[:2]) + names.new_id() for event in events for old in _ids(event)}
    pattern = re.compile(_any_of(new))
    return [pattern.sub(lambda match: new[match[0]], line) for line in lines]


def _any_of(words: Iterable[str]) -> str:
    """A pattern that branches letter by letter. A plain list would try every word at every place."""
    branches = [
        re.escape(first) + _any_of(word[1:] for word in group) if first else ""
        for first, group in groupby(sorted(words, reverse=True), key=lambda word: word[:1])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
