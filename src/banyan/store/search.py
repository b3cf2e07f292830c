"""Full-text search over the log. The index trails the log, so that appending never waits for it.

Indexing takes over a second a megabyte, so a long text is only listed, and a search reads it directly.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

from banyan.core import bulk
from banyan.core import events as ev
from banyan.core.errors import StoreError, UsageError
from banyan.core.offload import offload
from banyan.core.results import Hit
from banyan.core.text import as_text
from banyan.store.log import Log, connect_to_read, decode_event, read_event

_EXCERPT_CHARS = 300
# Removing a row from the index needs the very text that it was given, so a change here needs a migration.
_LONGEST_INDEXED = 32_000
_EVENTS_AT_ONCE = 100
_MOST_TRIGRAMS = 200


def text_of(event: ev.Event) -> str:
    """What search sees of an event. Removing a row from the index needs the very text it was given."""
    match event:
        case ev.MessageQueued() | ev.Notice() | ev.Integrity():
            return event.text
        case ev.Replied():
            return event.message.text
        case ev.CellStarted():
            return event.code
        case ev.CellEnded() | ev.GateRan():
            return event.output
        case ev.LlmReplied():
            return f"{event.prompt}\n\n{event.text}"
        case ev.Submitted():
            return as_text(event.value)
        case ev.Compacted():
            return event.summary
        case _:
            return ""


def index_some(log: Log) -> bool:
    """Index the next few events. Returns whether there were any."""
    rows = batch_of_texts(log.db, "seq > (SELECT seq FROM indexed) ORDER BY seq")
    if rows:
        with log.transaction():
            for seq, text in rows:
                if text is None:
                    log.db.execute("INSERT INTO unindexed VALUES (?)", (seq,))
                elif text:
                    log.db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (seq, text))
            log.db.execute("UPDATE indexed SET seq = ?", (rows[-1][0],))
    return bool(rows)


def batch_of_texts(db: sqlite3.Connection, condition: str, *values: object) -> list[tuple[int, str | None]]:
    """As many events as can be indexed in a moment: the `seq` and text of each, or None for a long text."""
    found: list[tuple[int, str | None]] = []
    work = 0
    query = f"SELECT seq, CAST(body AS BLOB) FROM events WHERE {condition} LIMIT {_EVENTS_AT_ONCE}"
    with closing(db.execute(query, values)) as rows:
        for seq, body in rows:
            text = None if len(body) > bulk.PIECE_BYTES else text_of(decode_event(body))
            text = None if text is None or len(text) > _LONGEST_INDEXED else text.replace("\0", " ")
            found.append((seq, text))
            work += len(text or "") + len(body) // 100  # Reading is about a hundred times as fast.
            if work > _LONGEST_INDEXED // 4:
                break
    return found


def unindex(log: Log, rows: Iterable[tuple[int, str | None]]) -> None:
    """`rows` are from `batch_of_texts`, of events that are about to be deleted."""
    (last,) = log.db.execute("SELECT seq FROM indexed").fetchone()
    for seq, text in rows:
        if text is None:
            log.db.execute("DELETE FROM unindexed WHERE seq = ?", (seq,))
        elif text and seq <= last:
            log.db.execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (seq, text))


async def search(
    log: Log, query: str, limit: int, session: str | None = None, skip: int = 0, tree: str | None = None
) -> list[Hit]:
    """Events that hold every word of `query`, in any case, newest first. No character is an operator."""
    if not query or query.isspace():
        raise UsageError("There is nothing to search for.")
    try:
        return await offload(_search, log.path.absolute(), query, limit, session, skip, tree)
    except sqlite3.Error as error:
        raise StoreError(f"The store {log.path} cannot be searched: {error}.") from error


def _search(
    path: Path, query: str, limit: int, session: str | None, skip: int, tree: str | None
) -> list[Hit]:
    words = query.lower().split()
    # The index knows only which trigrams a text has. Their order, and shorter words, are checked below.
    trigrams = {word[at : at + 3]: None for word in words if "\0" not in word for at in range(len(word) - 2)}
    phrases = " ".join('"' + each.replace('"', '""') + '"' for each in islice(trigrams, _MOST_TRIGRAMS))
    conditions = ["session = :session"] if session else ["tree = :tree"] if tree else ["1"]
    if phrases:
        conditions.append(
            """seq IN (SELECT rowid FROM words WHERE words MATCH :phrases UNION ALL SELECT seq FROM unindexed
            UNION ALL SELECT seq FROM events WHERE seq > (SELECT seq FROM indexed))"""
        )
    hits: list[Hit] = []
    with connect_to_read(path) as db:
        for row in db.execute(
            f"SELECT body, bulk FROM events WHERE {' AND '.join(conditions)} ORDER BY seq DESC",
            {"session": session, "tree": tree, "phrases": phrases},
        ):
            if len(hits) >= limit:
                break
            event = read_event(db, path, *row)
            text = text_of(event) and text_of(bulk.unpacked(event))
            lowered = text.lower()
            if event.id != skip and all(word in lowered for word in words):
                start = max(0, lowered.find(words[0]) - _EXCERPT_CHARS // 3)
                hits.append(Hit(event.session, event.id, event.type, text[start : start + _EXCERPT_CHARS]))
    return hits
