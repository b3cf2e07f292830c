"""Telling clients what happens. A watcher reads the log at its own pace, so it never slows a session."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from banyan.core.commands import Watch
from banyan.core.events import Delta, Event, SessionStarted
from banyan.store.log import Log
from banyan.store.tables import SessionRow, Tables

_BATCH = 200
_MOST_DELTAS = 500


class _Watcher:
    def __init__(self, live: bool) -> None:
        self.changed = asyncio.Event()
        self.deltas: deque[Delta] = deque(maxlen=_MOST_DELTAS if live else 0)


class Feed:
    def __init__(self, log: Log, tables: Tables) -> None:
        self._log, self._tables = log, tables
        self._watchers: dict[str, list[_Watcher]] = {}

    def poke(self, tree: str) -> None:
        for watcher in self._watchers.get(tree, ()):
            watcher.changed.set()

    def announce(self, tree: str, delta: Delta) -> None:
        """A delta's cause is the last stored event, which places it among the others."""
        for watcher in self._watchers.get(tree, ()):
            if watcher.deltas.maxlen:
                watcher.deltas.append(replace(delta, cause=self._log.last_id(tree)))
                watcher.changed.set()

    def announce_everywhere(self, text: str) -> None:
        for tree in self._watchers:
            self.announce(tree, Delta("status", text, session=tree))

    async def until_at_rest(self, session: SessionRow) -> None:
        with self._watching(session.tree, live=False) as watcher:
            while not self._at_rest(session):
                watcher.changed.clear()
                await watcher.changed.wait()

    async def watch(self, session: SessionRow, watch: Watch) -> AsyncIterator[list[Event]]:
        """Batches of the events of a session and its descendants, in order."""
        members = {row.id for row in self._tables.subtree(session.id)}
        cursor = watch.after
        if watch.tail is not None:
            cursor = max(cursor, self._log.before_last(session.tree, members, watch.tail))
        with self._watching(session.tree, watch.live) as watcher:
            while True:
                watcher.changed.clear()
                stored = self._log.after(session.tree, cursor, _BATCH)
                is_behind = len(stored) == _BATCH
                is_over = watch.until == "now" or (watch.until == "settled" and self._at_rest(session))
                for event in stored:
                    cursor = event.id
                    if isinstance(event, SessionStarted) and event.parent in members:
                        members.add(event.session)
                events = [*stored, *(() if is_behind else watcher.deltas)]
                watcher.deltas.clear()
                events.sort(key=lambda event: event.id or (event.cause or 0) + 0.5)
                if batch := [event for event in events if event.session in members]:
                    yield batch
                if is_behind:
                    await asyncio.sleep(0)
                elif is_over:
                    return
                else:
                    await watcher.changed.wait()
                    self._tables.session(session.id)  # raises if it has been deleted

    def _at_rest(self, session: SessionRow) -> bool:
        """Settled, or paused until a person comes."""
        root = self._tables.session(session.tree)
        return not self._tables.session(session.id).is_open or (root.is_paused and root.resume_at is None)

    @contextmanager
    def _watching(self, tree: str, live: bool) -> Iterator[_Watcher]:
        self._watchers.setdefault(tree, []).append(watcher := _Watcher(live))
        try:
            yield watcher
        finally:
            self._watchers[tree].remove(watcher)
            if not self._watchers[tree]:
                del self._watchers[tree]
