"""Deleting a tree and giving its space back, in steps short enough for other work to go on between them."""

import asyncio

from banyan.store import schema
from banyan.store.lessons import Lessons
from banyan.store.log import Log
from banyan.store.search import unindex

_EVENTS_AT_ONCE = 200
_PAGES_AT_ONCE = 500


def remove(log: Log, tree: str) -> None:
    """From this commit the tree is gone. Its events wait for `sweep`, after a crash too."""
    with log.transaction():
        Lessons(log.db).forget_tree(tree)
        for table in set(schema.TREE_TABLES) - {"events"}:
            log.db.execute(f"DELETE FROM {table} WHERE tree = ?", (tree,))
        log.db.execute("INSERT INTO counts VALUES (?, 'removed', 1)", (tree,))


async def sweep(log: Log) -> None:
    db = log.db
    if not (trees := db.execute("SELECT tree FROM counts WHERE name = 'removed'").fetchall()):
        return
    for (tree,) in trees:
        while _drop_some(log, tree):
            await asyncio.sleep(0)
    # The index only marks words as deleted until its segments are merged.
    pages = -_PAGES_AT_ONCE
    while True:
        with log.transaction():
            before = db.total_changes
            db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (pages,))
        if db.total_changes - before < 2:
            break
        pages = _PAGES_AT_ONCE
        await asyncio.sleep(0)
    for _ in range(0, db.execute("PRAGMA freelist_count").fetchone()[0], _PAGES_AT_ONCE):
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
        await asyncio.sleep(0)
    db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")


def _drop_some(log: Log, tree: str) -> bool:
    db = log.db
    with log.transaction():
        rows = db.execute(
            "SELECT seq, body FROM events WHERE tree = ? ORDER BY id LIMIT ?", (tree, _EVENTS_AT_ONCE)
        ).fetchall()
        unindex(log, rows)
        db.executemany("DELETE FROM events WHERE seq = ?", [row[:1] for row in rows])
        # SQLite uses the highest row numbers again.
        db.execute("UPDATE indexed SET seq = min(seq, (SELECT coalesce(max(seq), 0) FROM events))")
        if not rows:
            db.execute("DELETE FROM counts WHERE tree = ?", (tree,))
    return bool(rows)
