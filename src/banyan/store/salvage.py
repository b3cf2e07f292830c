"""Rebuilding a damaged store from the events and lessons that can still be read.

Any beginning of a session's log is a state that it was really in. So a session with a hole is rewound to just
before it, and its later events stay as another branch, where they are still searched and counted as spending.
"""

import os
import shutil
import sqlite3
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from banyan.core import events as ev
from banyan.core.errors import StoreError
from banyan.core.lessons import Lesson
from banyan.core.text import listing
from banyan.store import damage, schema
from banyan.store.home import Home
from banyan.store.lessons import Lessons
from banyan.store.log import Log, decode_event, read_event
from banyan.store.pages import PAGE_BYTES, rebuilt_inner_pages
from banyan.store.tables import Tables

_UNREADABLE = (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeError, TypeError)
_NO_PART_OF_A_CONVERSATION = (
    "call_started",
    "checkpointed",
    "files_changed",
    "notice",
    "llm_replied",
    "retrying",
)
_SOURCES = ("events", "bulks", "pieces", "counts", "lessons", "lesson_uses")
_Holes = dict[str, dict[int, str]]
"""By session, the id and type of each lost event."""


def repair(home: Home) -> list[str]:
    """Returns a report. A sound store is left alone, and a damaged one is kept beside the new one."""
    path, draft = home.database, home.path / "repaired.db"
    if (lock := home.try_lock()) is None:
        raise StoreError(f"Another program has {home.path}. Close what is attached to it, and try again.")
    try:
        if _is_sound(path):
            return [f"The store {path} is sound. Nothing was changed."]
        with closing(Log(draft)) as new, new.transaction():
            mended = _mended_copy(path, new)
            with closing(_open(f"{(mended or path).as_uri()}?mode=ro")) as old:
                report = [*_copy_trees(old, new, is_mended=bool(mended)), *_copy_lessons(old, new)]
        kept = home.path / f"damaged-{time.strftime('%Y%m%d-%H%M%S')}.db"
        for suffix in ("-shm", "-wal", ""):
            with suppress(FileNotFoundError):
                os.rename(f"{path}{suffix}", f"{kept}{suffix}")
        draft.rename(path)
        return [*report, f"The damaged file is kept as {kept}."]
    finally:
        for leftover in home.path.glob(f"{draft.name}*"):
            leftover.unlink()
        os.close(lock)


def _mended_copy(path: Path, new: Log) -> Path | None:
    """None unless a page is lost that can be made again."""
    with closing(_open(f"{path.as_uri()}?mode=ro")) as db:
        queries = "SELECT * FROM sqlite_master", "SELECT 1 FROM events LIMIT 0"
        has_tables = all(_is_readable(db, each) for each in queries)
    if has_tables and not rebuilt_inner_pages(path):
        return None
    copy = Path(f"{new.path}.old")
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copy(f"{path}{suffix}", f"{copy}{suffix}")
    with suppress(sqlite3.DatabaseError), closing(_open(copy.as_uri())) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    pages = rebuilt_inner_pages(copy) | ({} if has_tables else {0: _first_page(new)})
    with open(copy, "r+b") as file:
        for offset, page in pages.items():
            file.seek(offset)
            file.write(page)
    return copy


def _open(uri: str) -> sqlite3.Connection:
    db = sqlite3.connect(uri, uri=True)
    db.execute("PRAGMA writable_schema = ON")  # It lets a file that was cut short be read.
    return db


def _first_page(new: Log) -> bytes:
    """The header and the list of tables. With auto-vacuum, a table starts on the same page in every store."""
    path = Path(f"{new.path}.first")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA writable_schema = ON")
        for row in new.db.execute("SELECT * FROM sqlite_master"):
            if row[2] in _SOURCES:
                db.execute("INSERT INTO sqlite_master VALUES (?, ?, ?, ?, ?)", tuple(row))
    page = bytearray(path.read_bytes()[:PAGE_BYTES])
    page[28:32] = bytes(4)  # The count of pages. Without one, SQLite goes by the file's size.
    return bytes(page)


def _is_readable(db: sqlite3.Connection, query: str) -> bool:
    with suppress(*_UNREADABLE):
        deque(db.execute(query), maxlen=0)
        return True
    return False


def _is_sound(path: Path) -> bool:
    """Raises StoreError if the trouble is not damage, as with the store of a newer release."""
    try:
        with closing(schema.connect(path)) as db:
            for (body,) in db.execute("SELECT body FROM events"):
                decode_event(body)
            for (body,) in db.execute("SELECT body FROM lessons"):
                msgspec.json.decode(body, type=Lesson)
            db.execute("INSERT INTO words (words) VALUES ('integrity-check')")
            return bool(db.execute("PRAGMA integrity_check").fetchone()[0] == "ok")
    except StoreError as error:
        if damage.ADVICE not in str(error):
            raise
    except _UNREADABLE as error:
        if isinstance(error, sqlite3.Error) and not damage.explain(error, path):
            raise StoreError(f"The store {path} cannot be checked: {error}.") from error
    return False


def _rows(db: sqlite3.Connection, query: str, *values: object) -> Iterator[Any]:
    """As many as can be read."""
    with suppress(*_UNREADABLE):
        yield from db.execute(query, values)


def _numbers(db: sqlite3.Connection, table: str, indexed: dict[int, Any]) -> range:
    """Every number that a row may have. Rows are then read one at a time, since a scan ends at a bad page."""
    return range(
        1, max([0, *indexed, *(last or 0 for (last,) in _rows(db, f"SELECT max(seq) FROM {table}"))]) + 1
    )


def _read(db: sqlite3.Connection, seq: int, to: Path) -> tuple[str, ev.Event, list[tuple[str, Any]]] | None:
    """An event's tree, the event, and the rows of its large value, which must be put in the store `to`."""
    cursor = db.execute("SELECT * FROM events WHERE seq = ?", (seq,))
    if not (values := cursor.fetchone()):
        return None
    row = {column[0]: value for column, value in zip(cursor.description, values, strict=True)}
    large_value = []
    if key := row.get("bulk"):  # Damage may have kept an older store from gaining the column.
        _, chars, count = db.execute("SELECT * FROM bulks WHERE key = ?", (key,)).fetchone()
        large_value.append(("bulks", (key, chars, count)))
        for number in range(count):
            query = "SELECT data FROM pieces WHERE key = ? AND number = ?"
            large_value.append(("pieces", (key, number, db.execute(query, (key, number)).fetchone()[0])))
    return row["tree"], read_event(db, to, row["body"], key), large_value


def _copy_trees(old: sqlite3.Connection, new: Log, *, is_mended: bool) -> list[str]:
    tables = Tables(new)
    # An index is on pages of its own, so it still knows what a lost row was.
    listed = "SELECT seq, session, id, type FROM events INDEXED BY events_by_type"
    indexed = {seq: rest for seq, *rest in _rows(old, listed)}
    deleted = {tree for (tree,) in _rows(old, "SELECT tree FROM counts WHERE name = 'removed'")}
    holes: _Holes = defaultdict(dict)
    unknown: list[int] = []
    early: dict[str, dict[int, tuple[str, int, str]]] = defaultdict(dict)  # By tree, rows as in `indexed`.

    def copy(seq: int) -> None:
        try:
            found = _read(old, seq, new.path)
        except _UNREADABLE:
            found = None
            if seq not in indexed:
                unknown.append(seq)
        if not found:
            if seq in indexed:
                session, event_id, kind = indexed[seq]
                holes[session][event_id] = kind
            return
        tree, event, large_value = found
        needs = event.parent if isinstance(event, ev.SessionStarted) else event.session
        if tree in deleted:
            holes.pop(event.session, None)
        elif needs is None or tables.exists(needs):
            for table, row in large_value:
                new.db.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)", row)
            new.insert(tree, event)
            if needs is None:  # An import stores its root's start last.
                for earlier in early.pop(tree, ()):
                    copy(earlier)
        else:
            early[tree][seq] = event.session, event.id, event.type

    for seq in _numbers(old, "events", indexed):
        copy(seq)
    for rows in early.values():
        for session, event_id, kind in rows.values():
            holes[session][event_id] = kind
    report = [_mend(new, session, lost) for session, lost in holes.items()]
    if unknown:
        report.append(
            f"Up to {len(unknown):,} other events cannot be read, and whose they were is not known."
        )
    has_all_pages = not is_mended and _is_readable(old, "SELECT seq FROM events NOT INDEXED")
    if not (has_all_pages or _is_readable(old, listed)):
        report.append("The list of events is damaged too, so more may be lost than this report names.")
    whole = [row for row in tables.everything(children=True) if row.id not in holes]
    return [f"Sessions saved whole: {len(whole):,}.", *report]


def _mend(log: Log, session: str, lost: dict[int, str]) -> str:
    tables = Tables(log)
    if not tables.exists(session):
        return f"The session {session} is left out, since the record of its start is lost."
    row, kinds = tables.session(session), listing(sorted(set(lost.values())))
    said = f"{row.name} lost {len(lost)} event(s) to damage in the store: {kinds}."
    # The ids of the lost events are not used again, since snapshots and other events may name them.
    last = max(log.last_id(row.tree), *lost)
    log.insert(row.tree, ev.Notice(said, id=last + 1, session=session, at=time.time()))
    if needed := [event_id for event_id, kind in lost.items() if kind not in _NO_PART_OF_A_CONVERSATION]:
        to = min(needed) - 1
        hidden = tuple(each.id for each in tables.subtree(session) if each.parent == session and each.hidden)
        log.append(row.tree, session, ev.Rewound(to, hidden))
        said += f" Its conversation and variables go back to event {to}. Files are as it left them."
        log.append(row.tree, session, ev.MessageQueued.labelled("Repaired", said, "harness", "note"))
        if row.is_open or row.parent is None:
            for each in reversed(tables.subtree(session)):
                if each.is_open or each.id == session:
                    log.append(row.tree, each.id, ev.Settled("interrupted", "", said))
    return f"{said} Go on with: banyan run --session {session}"


def _copy_lessons(old: sqlite3.Connection, new: Log) -> list[str]:
    lessons, lost = Lessons(new.db), set()
    listed = "SELECT seq, id FROM lessons INDEXED BY sqlite_autoindex_lessons_1"
    indexed = dict(_rows(old, listed))
    for seq in _numbers(old, "lessons", indexed):
        try:
            row = old.execute("SELECT body FROM lessons WHERE seq = ?", (seq,)).fetchone()
            lesson = row and msgspec.json.decode(row[0], type=Lesson)
        except _UNREADABLE:
            lost.add(indexed.get(seq, "an unknown one"))
        else:
            if lesson:
                lessons.add(lesson)
    new.db.executemany(
        "REPLACE INTO lesson_uses VALUES (?, ?, ?, ?, ?, ?, ?)", _rows(old, "SELECT * FROM lesson_uses")
    )
    # The lost version may be the one that took a bad lesson back.
    for version in [each for lesson_id in lost for each in lessons.versions(lesson_id)]:
        if version.status in ("active", "pending"):
            lessons.decide(version, "quarantined: another version was lost to damage", status="quarantined")
    if lost:
        return [f"Lessons that lost a version, and are now quarantined: {listing(sorted(lost))}."]
    is_known = _is_readable(old, listed) or _is_readable(old, "SELECT seq FROM lessons NOT INDEXED")
    return [] if is_known else ["The list of lessons cannot be read, so any that there were are lost."]
