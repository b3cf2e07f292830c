"""Deleting a tree and giving its space back, in steps short enough for other work to go on between them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from banyan.core.tasks import give_way
from banyan.store import schema
from banyan.store.lessons import Lessons
from banyan.store.log import Log
from banyan.store.search import batch_of_texts, unindex

_PAGES_AT_ONCE, _MERGED_AT_ONCE = 500, 100
_FEW_EVENTS = 2000


def remove(log: Log, tree: str) -> None:
    """From this commit the tree is gone. Its events wait for `sweep`, after a crash too."""
    with log.transaction():
        Lessons(log.db).forget_tree(tree)
        _drop_derived(log, tree)
        log.db.execute("INSERT INTO counts VALUES (?, 'removed', 1)", (tree,))


@contextmanager
def arriving(log: Log, tree: str) -> Iterator[None]:
    """A tree that takes many commits to write counts as removed, after a crash too, until `arrive`."""
    remove(log, tree)
    log.arriving.add(tree)
    try:
        yield
    finally:
        log.arriving.discard(tree)


def arrive(log: Log, tree: str) -> None:
    """Call it in the tree's last transaction."""
    log.db.execute("DELETE FROM counts WHERE tree = ? AND name = 'removed'", (tree,))


async def sweep(log: Log) -> None:
    db = log.db
    trees = db.execute("SELECT tree FROM counts WHERE name = 'removed'").fetchall()
    for (tree,) in trees:
        left = left_at_merge = log.last_id(tree)
        while tree not in log.arriving and _is_removed(log, tree) and (dropped := _drop_some(log, tree)):
            await give_way()
            # A step of a merge is bounded by what it writes, so one that finds nothing left to keep is long.
            if _FEW_EVENTS < (left := left - dropped) < left_at_merge // 2:
                left_at_merge = left
                await _merge_index(log)
    if not await _drop_unused_bulks(log) and not trees:
        return
    await _merge_index(log)
    for step in range(0, db.execute("PRAGMA freelist_count").fetchone()[0], _PAGES_AT_ONCE):
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
        await log.rest(step // _PAGES_AT_ONCE)
    await asyncio.to_thread(log.checkpoint)
    # This would otherwise wait for a search that is still reading.
    (patience_ms,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.executescript(
        f"PRAGMA busy_timeout = 50; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = {patience_ms}"
    )


async def _merge_index(log: Log) -> None:
    """The index only marks words as deleted until its segments are merged."""
    pages = -_MERGED_AT_ONCE
    for step in count(1):
        with log.transaction():
            before = log.db.total_changes
            log.db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (pages,))
        if log.db.total_changes - before < 2:
            return
        pages = _MERGED_AT_ONCE
        await log.rest(step)


def _is_removed(log: Log, tree: str) -> bool:
    """It may have arrived while a sweep was at another tree."""
    return bool(
        log.db.execute("SELECT 1 FROM counts WHERE tree = ? AND name = 'removed'", (tree,)).fetchone()
    )


async def _drop_unused_bulks(log: Log) -> bool:
    """A fork shares its source's large values, so each stays until no event has it."""
    unused = "SELECT key, pieces FROM bulks WHERE NOT EXISTS (SELECT 1 FROM events WHERE bulk = key)"
    doomed = [(key, pieces) for key, pieces in log.db.execute(unused) if key not in log.arriving]
    for key, pieces in doomed:
        for number in range(pieces):
            with log.transaction():
                log.db.execute("DELETE FROM pieces WHERE key = ? AND number = ?", (key, number))
            await log.rest(number)
        with log.transaction():
            log.db.execute("DELETE FROM bulks WHERE key = ?", (key,))
    return bool(doomed)


def _drop_some(log: Log, tree: str) -> int:
    db = log.db
    with log.transaction():
        rows = batch_of_texts(db, "tree = ? ORDER BY id", tree)
        unindex(log, rows)
        db.executemany("DELETE FROM events WHERE seq = ?", [row[:1] for row in rows])
        # SQLite uses the highest row numbers again.
        db.execute("UPDATE indexed SET seq = min(seq, (SELECT coalesce(max(seq), 0) FROM events))")
        if not rows:
            _drop_derived(log, tree)  # The mark, and what an unfinished import had derived.
    return len(rows)


def _drop_derived(log: Log, tree: str) -> None:
    for table in set(schema.TREE_TABLES) - {"events"}:
        log.db.execute(f"DELETE FROM {table} WHERE tree = ?", (tree,))
