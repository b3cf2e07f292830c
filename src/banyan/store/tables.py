"""Questions that the derived tables answer."""

import time
from collections.abc import Collection, Iterator
from typing import NamedTuple, cast

import msgspec

from banyan.core.errors import UsageError
from banyan.core.events import CallStarted, JobKind, MessageQueued, Schedule, Status
from banyan.core.results import ScheduleView
from banyan.core.text import listing
from banyan.core.usage import Duty, Purpose, Usage
from banyan.store.derive import integrity_count
from banyan.store.log import Log

_SUBTREE = """(WITH RECURSIVE below (id) AS (SELECT ? UNION ALL
    SELECT sessions.id FROM sessions JOIN below ON parent = below.id) SELECT id FROM below)"""
_LISTED = "(SELECT value FROM json_each(?))"


class SessionRow(NamedTuple):
    id: str
    tree: str
    parent: str | None
    depth: int
    name: str
    cwd: str
    model: str
    task: str
    created_at: float
    updated_at: float
    opened_at: float | None
    """When it last became unsettled; None while it is settled."""
    active_s: float
    """Time spent unsettled before that."""
    status: Status | None
    reason: str | None
    resume_at: float | None
    dismissed: bool
    hidden: bool
    duty: Duty | None

    @property
    def is_open(self) -> bool:
        return self.opened_at is not None

    @property
    def duration_s(self) -> float:
        """All the time that it has been unsettled."""
        return self.active_s + (time.time() - self.opened_at if self.opened_at else 0)

    @property
    def is_paused(self) -> bool:
        return self.is_open and self.status == "paused"


class LedgerRow(NamedTuple):
    session: str
    purpose: Purpose
    estimated: bool
    calls: int
    steps: int
    turns: int
    usage: Usage


class JobRow(NamedTuple):
    id: str
    tree: str
    session: str
    event: int
    kind: JobKind
    command: str


class Tables:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._db = log.db

    def session(self, session: str) -> SessionRow:
        if rows := self._sessions("id = ?", session):
            return rows[0]
        raise UsageError(f"There is no session {session!r}. `banyan list` shows them.")

    def find(self, key: str) -> SessionRow:
        """The session with this id, this name, or an id that starts so. A root's name beats a child's."""
        rows = (
            self._sessions("id = ?", key)
            or self._sessions("parent IS NULL AND name = ?", key)
            or self._sessions("name = ? AND NOT dismissed", key)
            or (self._sessions("id >= ? AND id < ?", key, f"{key}~") if key else [])
        )
        if len(rows) > 1:
            raise UsageError(f"{key!r} could mean {listing((row.id for row in rows), 5)}. Use an id.")
        return rows[0] if rows else self.session(key)

    def exists(self, session: str) -> bool:
        return self._any("sessions WHERE id = ?", session)

    def everything(self, *, children: bool) -> list[SessionRow]:
        return self._sessions("1" if children else "parent IS NULL")

    def members(self, tree: str) -> list[SessionRow]:
        """Every session of the tree, parents before their children."""
        return self._sessions("tree = ?", tree)

    def with_ancestors(self, sessions: Collection[str]) -> list[SessionRow]:
        return self._sessions(
            f"""id IN (WITH RECURSIVE above (id) AS (SELECT * FROM {_LISTED} UNION
            SELECT parent FROM sessions JOIN above USING (id)) SELECT id FROM above)""",
            _listed(sessions),
        )

    def count_open_children(self, parent: str) -> dict[Duty | None, int]:
        query = "SELECT duty, count(*) FROM sessions WHERE parent = ? AND opened_at IS NOT NULL GROUP BY duty"
        return dict(self._db.execute(query, (parent,)).fetchall())

    def subtree(self, session: str) -> list[SessionRow]:
        return self._sessions(f"id IN {_SUBTREE}", session)

    def is_within(self, session: str, top: str) -> bool:
        """Whether `session` is `top` or one of its descendants."""
        return any(row.id == top for row in self.with_ancestors([session]))

    def children(self, parent: str | None, name: str | None = None) -> list[SessionRow]:
        """The children that their parent can see, or for None the roots."""
        visible = "parent IS ? AND NOT dismissed AND NOT hidden"
        if name is None:
            return self._sessions(visible, parent)
        return self._sessions(f"{visible} AND name = ?", parent, name)

    def delegates(self, parent: str, name: str | None = None) -> list[SessionRow]:
        """The children that their parent started itself."""
        return [row for row in self.children(parent, name) if not row.duty]

    def on_duty(self, parent: str, duty: Duty) -> list[SessionRow]:
        return self._sessions("parent = ? AND duty = ?", parent, duty)

    def has_children(self, parent: str) -> bool:
        return self._any("sessions WHERE parent = ?", parent)

    def has_name(self, parent: str | None, name: str) -> bool:
        return self._any("sessions WHERE parent IS ? AND name = ?", parent, name)

    def unsettled(self) -> list[SessionRow]:
        """Parents before their children."""
        return self._sessions(
            "rowid IN (SELECT rowid FROM sessions INDEXED BY open_sessions WHERE opened_at IS NOT NULL)"
        )

    def at_work_since(self, moment: float) -> list[SessionRow]:
        return self._sessions("opened_at IS NOT NULL OR updated_at > ?", moment)

    def size(self, tree: str) -> int:
        row = self._db.execute("SELECT agents FROM totals WHERE tree = ?", (tree,)).fetchone()
        return row[0] if row else 0

    def open_children(self, parent: str | None) -> list[SessionRow]:
        return self._sessions("parent IS ? AND opened_at IS NOT NULL", parent)

    def is_waiting(self, session: str) -> bool:
        """Whether a child or a job of the session is unfinished."""
        return self._any("sessions WHERE parent = ? AND opened_at IS NOT NULL", session) or self._any(
            "jobs WHERE session = ? AND kind IN ('job', 'cell')", session
        )

    def has_mail(self, session: str) -> bool:
        """Whether a message that starts a turn is waiting."""
        return self._any("inbox WHERE session = ? AND mode != 'note'", session)

    def inbox(self, tree: str, session: str, sender: str | None = None) -> Iterator[MessageQueued]:
        """The undelivered messages, oldest first."""
        rows = self._db.execute(
            "SELECT message FROM inbox WHERE session = ? AND (? OR sender = ?) ORDER BY message",
            (session, sender is None, sender),
        )
        for (message,) in rows.fetchall():
            yield cast(MessageQueued, self._log.get(tree, message))

    def inbox_sizes(self, sessions: Collection[str]) -> dict[str, int]:
        query = f"SELECT session, count(*) FROM inbox WHERE session IN {_LISTED} GROUP BY session"
        return dict(self._db.execute(query, [_listed(sessions)]))

    def open_calls(self) -> list[tuple[str, CallStarted]]:
        rows = self._db.execute("SELECT tree, call FROM open_calls").fetchall()
        return [(tree, cast(CallStarted, self._log.get(tree, call))) for tree, call in rows]

    def ledger(self, sessions: Collection[str]) -> list[LedgerRow]:
        rows = self._db.execute(
            "SELECT session, purpose, estimated, calls, steps, turns, input, cached, output, cost FROM ledger"
            f" WHERE session IN {_LISTED}",
            [_listed(sessions)],
        )
        return [
            LedgerRow(session, purpose, bool(estimated), calls, steps, turns, Usage(*usage))
            for session, purpose, estimated, calls, steps, turns, *usage in rows
        ]

    def turns(self, session: str) -> int:
        """Its own, without its descendants'. The work of its attempts is its first."""
        return sum(row.turns for row in self.ledger([session])) + bool(self.on_duty(session, "attempt"))

    def spent(self, tree: str, session: str) -> tuple[Usage, int, int]:
        """The usage, steps and turns of a session with its descendants."""
        source = "totals WHERE tree = ?" if session == tree else f"ledger WHERE session IN {_SUBTREE}"
        *tokens, cost, unpriced, steps, turns = self._db.execute(
            f"""SELECT total(input), total(cached), total(output), total(cost), total(cost IS NULL),
            total(steps), total(turns) FROM {source}""",
            (session,),
        ).fetchone()
        input_tokens, cached, output = map(int, tokens)
        return Usage(input_tokens, cached, output, None if unpriced else cost), int(steps), int(turns)

    def jobs(self, session: str | None = None) -> list[JobRow]:
        """The jobs that have not been seen to end."""
        rows = self._db.execute(
            "SELECT * FROM jobs" + (" WHERE session = ?" if session else ""), [session] if session else []
        )
        return [JobRow(*row) for row in rows]

    def schedules(self) -> list[ScheduleView]:
        rows = self._db.execute(
            """SELECT schedules.tree, schedules.session, schedules.updated_at, body,
                own.dismissed OR own.hidden OR coalesce(own.status, '') = 'interrupted'
                OR coalesce(root.status, '') IN ('paused', 'interrupted', 'limit', 'gate')
            FROM schedules JOIN sessions own ON own.id = schedules.session
            JOIN sessions root ON root.id = schedules.tree"""
        )
        views = [
            ScheduleView(
                tree=tree,
                session=session,
                updated_at=updated_at,
                held=bool(held),
                **msgspec.structs.asdict(msgspec.json.decode(body, type=Schedule)),
            )
            for tree, session, updated_at, body, held in rows
        ]
        return sorted(views, key=lambda view: view.created_at)

    def live_schedules(self) -> list[ScheduleView]:
        return [each for each in self.schedules() if each.status in ("active", "paused")]

    def tool_calls(self, tree: str, tool: str) -> int:
        return self._count(tree, f"tool {tool}")

    def integrity_events(self, tree: str, attempt: str | None = None) -> int:
        """Those of an attempt count against it alone."""
        return self._count(tree, integrity_count(attempt))

    def _sessions(self, condition: str, *values: object) -> list[SessionRow]:
        rows = self._db.execute(f"SELECT * FROM sessions WHERE {condition} ORDER BY rowid", values)
        return [SessionRow(*row) for row in rows]

    def _count(self, tree: str, name: str) -> int:
        row = self._db.execute(
            "SELECT count FROM counts WHERE tree = ? AND name = ?", (tree, name)
        ).fetchone()
        return row[0] if row else 0

    def _any(self, source: str, *values: object) -> bool:
        return self._db.execute(f"SELECT 1 FROM {source} LIMIT 1", values).fetchone() is not None


def _listed(sessions: Collection[str]) -> str:
    return msgspec.json.encode(list(sessions)).decode()
