"""Telling clients what happens. A watcher reads the log at its own pace, so it never slows a session."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from banyan.core.commands import Watch
from banyan.core.events import ApprovalAsked, Delta, Event, Paused, Rewound, SessionStarted, Settled
from banyan.runtime.changes import ChangeList
from banyan.store.log import Log
from banyan.store.tables import SessionRow, Tables

_BATCH = 200
_MOST_DELTAS = 500


class _Watcher:
    def __init__(self, live: bool, reads_events: bool) -> None:
        self.reads_events = reads_events
        self.changed = asyncio.Event()
        self.deltas: deque[Delta] = deque(maxlen=_MOST_DELTAS if live else 0)


class Feed:
    def __init__(self, log: Log, tables: Tables, approvals: Collection[ApprovalAsked]) -> None:
        self._log, self._tables, self._approvals = log, tables, approvals
        self._watchers: dict[str, list[_Watcher]] = {}
        self.changes = ChangeList()

    def poke(self, tree: str, event: Event | None = None) -> None:
        """Wake the tree's watchers. One that only waits for it to come to rest sleeps through most events."""
        self.changes.note(event.session if event and not isinstance(event, Rewound) else None)
        may_rest = event is None or isinstance(event, Settled | Paused | ApprovalAsked)
        for watcher in self._watchers.get(tree, ()):
            if may_rest or watcher.reads_events:
                watcher.changed.set()

    def announce(self, tree: str, delta: Delta) -> None:
        """A delta's cause is the last stored event, which places it among the others."""
        for watcher in self._watchers.get(tree, ()):
            if watcher.deltas.maxlen:
                watcher.deltas.append(replace(delta, cause=self._log.last_id(tree)))
                watcher.changed.set()

    def announce_everywhere(self, text: str) -> None:
        self.changes.note(None)
        for tree in self._watchers:
            self.announce(tree, Delta("status", text, session=tree))

    async def until_at_rest(self, session: SessionRow) -> None:
        with self._watching(session.tree, _Watcher(live=False, reads_events=False)) as watcher:
            while not self._at_rest(session):
                watcher.changed.clear()
                await watcher.changed.wait()

    async def watch(self, session: SessionRow, watch: Watch) -> AsyncIterator[list[Event]]:
        """Batches of the events of a session and its descendants, in order."""
        members = {row.id for row in (self._tables.subtree(session.id) if watch.descendants else [session])}
        cursor = watch.after
        if watch.tail is not None:
            cursor = max(cursor, self._log.before_last(session.tree, members, watch.tail))
        with self._watching(session.tree, _Watcher(watch.live, reads_events=True)) as watcher:
            while True:
                watcher.changed.clear()
                stored = self._log.after(session.tree, cursor, _BATCH)
                is_behind = len(stored) == _BATCH
                for event in stored:
                    cursor = event.id
                    if isinstance(event, SessionStarted) and event.parent in members and watch.descendants:
                        members.add(event.session)
                events = [*stored, *(() if is_behind else watcher.deltas)]
                watcher.deltas.clear()
                events.sort(key=lambda event: event.id or (event.cause or 0) + 0.5)
                if batch := [event for event in events if event.session in members]:
                    yield batch
                if watch.until == "now" and not is_behind:
                    return
                if is_behind or watcher.changed.is_set():
                    await asyncio.sleep(0)
                elif watch.until == "settled" and self._at_rest(session):
                    return
                else:
                    await watcher.changed.wait()
                    self._tables.session(session.id)  # raises if it has been deleted

    def approvals_for(self, session: str) -> list[ApprovalAsked]:
        """The requests of a session and its descendants that wait for a person."""
        below = {row.id for row in self._tables.subtree(session)} if self._approvals else set()
        return [each for each in self._approvals if each.session in below]

    def _at_rest(self, session: SessionRow) -> bool:
        """Settled, or waiting for a person."""
        root = self._tables.session(session.tree)
        needs_person = (root.is_paused and root.resume_at is None) or bool(self.approvals_for(session.id))
        return needs_person or not self._tables.session(session.id).is_open

    @contextmanager
    def _watching(self, tree: str, watcher: _Watcher) -> Iterator[_Watcher]:
        self._watchers.setdefault(tree, []).append(watcher)
        try:
            yield watcher
        finally:
            self._watchers[tree].remove(watcher)
            if not self._watchers[tree]:
                del self._watchers[tree]
