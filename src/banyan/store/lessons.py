"""The lessons' tables. A version is never altered or removed; only what is decided about it changes.

Lessons outlive the trees that wrote them, so these tables are not derived from the log.
"""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple, get_args

import msgspec

from banyan.core.lessons import Kind, Lesson, Record
from banyan.store.schema import BY_A_PERSON
from banyan.store.terms import terms

_decode = msgspec.json.Decoder(Lesson).decode
_MOST_TERMS_COUNTED = 64
_MOST_TERMS_RANKED = 16


class Viewer(NamedTuple):
    """Whose lessons someone sees."""

    owners: tuple[str, ...]
    """Narrowest scope first: the session, its ancestors, the project, and "" for global."""
    tree: str | None
    without: tuple[str, ...] = ()
    """Kinds that an ablation has switched off."""


class Lessons:
    """Methods that write must be called inside a transaction of the log."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, lesson: Lesson) -> None:
        row = self._db.execute(
            "INSERT INTO lessons VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?)",
            (
                *(lesson.id, lesson.version, lesson.kind, lesson.owner, lesson.name, lesson.refinement),
                *(lesson.tree, lesson.session, lesson.deleted, lesson.status, msgspec.json.encode(lesson)),
            ),
        ).lastrowid
        text = " ".join(terms(f"{lesson.title} {lesson.content}"))
        self._db.execute("INSERT INTO lesson_words (rowid, text) VALUES (?, ?)", (row, text))
        self._share(lesson.id)

    def decide(self, lesson: Lesson, why: str, **changes: Any) -> Lesson:
        """Change a version's status, flags, tree or owner, and note why."""
        line = f"{time.strftime('%Y-%m-%d %H:%M')} {why}"
        decided = msgspec.structs.replace(lesson, history=(*lesson.history, line), **changes)
        self._db.execute(
            "UPDATE lessons SET status = ?, tree = ?, owner = ?, body = ? WHERE id = ? AND version = ?",
            (
                decided.status,
                decided.tree,
                decided.owner,
                msgspec.json.encode(decided),
                lesson.id,
                lesson.version,
            ),
        )
        self._share(lesson.id)
        return decided

    def quarantine(self, tree: str) -> None:
        for lesson in self.with_heirs(self.of_tree(tree)):
            if lesson.status in ("active", "pending"):
                self.decide(
                    lesson, f"quarantined: the tree {tree} had an integrity event", status="quarantined"
                )

    def with_heirs(self, versions: Iterable[Lesson]) -> list[Lesson]:
        """These versions, and those that agents edited from them while keeping their code or content."""
        found = list(versions)
        for source in found:
            for later in self.versions(source.id):
                keeps = later.content == source.content or (source.code and later.code == source.code)
                if (
                    later.based_on == source.version
                    and later.author != "person"
                    and keeps
                    and later not in found
                ):
                    found.append(later)
        return found

    def note_use(self, lesson: str, session: str, at: float, *, calls: int = 0, failures: int = 0) -> None:
        self._db.execute(
            """INSERT INTO lesson_uses VALUES (?, ?, ?, ?, ?, ?, NULL) ON CONFLICT (lesson, session)
            DO UPDATE SET last_at = excluded.last_at, calls = calls + excluded.calls,
                failures = failures + excluded.failures""",
            (lesson, session, at, at, calls, failures),
        )

    def note_outcome(self, session: str, status: str) -> None:
        self._db.execute("UPDATE lesson_uses SET outcome = ? WHERE session = ?", (status, session))

    def forget_tree(self, tree: str) -> None:
        """Lessons of a deleted tree's own sessions go out of use with it."""
        for lesson in self._where("tree = ? AND status = 'active'", tree):
            if lesson.scope == "session":
                self.decide(lesson, "its tree was deleted", status="rejected")

    def move_project(self, old: str, new: str) -> None:
        """The project's folder was renamed, and its lessons go with it."""
        for lesson in self._where("owner = ?", old):
            self.decide(lesson, f"its project moved from {old}", owner=new)

    def revision(self) -> int:
        """Grows with every change. It is 0 while there has never been a lesson."""
        row = self._db.execute("SELECT count FROM counts WHERE tree = '' AND name = 'lessons'").fetchone()
        return row[0] if row else 0

    def visible(self, viewer: Viewer, kind: Kind, name: str | None = None) -> list[Lesson]:
        """Narrowest scope first, then newest first."""
        if kind in viewer.without:
            return []
        own, named = self._pending(viewer, kind, name), "" if name is None else " AND name = ?"
        shared = self._where(_shared(viewer) + named, kind, *viewer.owners, *([] if name is None else [name]))
        found = [each for each in shared if each.id not in own]
        found += [each for each in own.values() if not each.deleted]
        # Skills and specs are used by name, and no agent's may take the place of a person's.
        by_name = kind in ("skill", "subagent")
        return sorted(
            found,
            key=lambda e: (by_name and e.author != "person", viewer.owners.index(e.owner), -e.updated_at),
        )

    def count(self, viewer: Viewer, kind: Kind) -> int:
        if kind in viewer.without:
            return 0
        own = self._pending(viewer, kind)
        query = f"SELECT count(*) FROM lessons WHERE {_shared(viewer)}"
        (shared,) = self._db.execute(query, (kind, *viewer.owners)).fetchone()
        replaced = sum(bool(self._where("id = ? AND shared", each)) for each in own)
        return int(shared) - replaced + sum(not each.deleted for each in own.values())

    def current(self, viewer: Viewer, lesson: str) -> Lesson | None:
        """The version of a lesson that this viewer sees."""
        for each in reversed(self.versions(lesson)):
            if each.status == "active" or (each.status == "pending" and each.tree == viewer.tree):
                is_seen = each.owner in viewer.owners and each.kind not in viewer.without
                return each if is_seen and not each.deleted else None
        return None

    def search(self, viewer: Viewer, text: str, limit: int, kind: Kind | None = None) -> list[Lesson]:
        """The most relevant first. Ranking costs time for each word, so it uses only the rarest that occur."""
        longest = sorted(dict.fromkeys(terms(text[:20_000])), key=len, reverse=True)[:_MOST_TERMS_COUNTED]
        counting = "SELECT count(*) FROM lesson_words WHERE lesson_words MATCH ?"
        counts = {word: self._db.execute(counting, (f'"{word}"',)).fetchone()[0] for word in longest}
        if not (words := sorted(filter(counts.get, counts), key=counts.__getitem__)[:_MOST_TERMS_RANKED]):
            return []
        rows = self._db.execute(
            "SELECT rowid FROM lesson_words WHERE lesson_words MATCH ? ORDER BY rank",
            (" OR ".join(f'"{word}"' for word in words),),
        )
        marks = ", ".join("?" * len(viewer.owners))
        condition = f"seq = ? AND coalesce(?, kind) = kind AND owner IN ({marks}) AND (shared OR tree = ?)"
        with closing(rows):
            found = chain.from_iterable(
                self._where(condition, row, kind, *viewer.owners, viewer.tree) for (row,) in rows
            )
            return list(islice((each for each in found if each == self.current(viewer, each.id)), limit))

    def versions(self, lesson: str) -> list[Lesson]:
        return self._where("id = ? ORDER BY version", lesson)

    def last(self, lesson: str) -> Lesson | None:
        return next(iter(self._where("id = ? ORDER BY version DESC LIMIT 1", lesson)), None)

    def next_version(self, lesson: str) -> int:
        return last.version + 1 if (last := self.last(lesson)) else 1

    def of_persons(self, viewer: Viewer, kind: Kind) -> list[Lesson]:
        """Those that the viewer sees and a person wrote."""
        query = (
            f"SELECT body FROM lessons INDEXED BY persons_lessons WHERE {BY_A_PERSON} AND {_shared(viewer)}"
        )
        return [_decode(body) for (body,) in self._db.execute(query, (kind, *viewer.owners))]

    def mentioning(self, viewer: Viewer, text: str) -> list[Lesson]:
        """The shared ones whose JSON holds `text`. It finds a few among many without decoding the rest."""
        condition = f"{_shared(viewer)} AND instr(body, ?)"
        kinds = (kind for kind in get_args(Kind) if kind not in viewer.without)
        return [
            each for kind in kinds for each in self._where(condition, kind, *viewer.owners, text.encode())
        ]

    def size(self) -> int:
        """How many versions there are."""
        return int(self._db.execute("SELECT coalesce(max(seq), 0) FROM lessons").fetchone()[0])

    def named(self, owner: str, kind: Kind, name: str) -> list[Lesson]:
        """Every version under this name, whoever can see it."""
        return self._where("owner = ? AND kind = ? AND name = ? ORDER BY version", owner, kind, name)

    def everything(self) -> list[Lesson]:
        return self._where("1 ORDER BY seq")

    def of_refinement(self, refinement: str) -> list[Lesson]:
        return self._where("refinement = ?", refinement)

    def of_tree(self, tree: str) -> list[Lesson]:
        return self._where("tree = ? ORDER BY seq", tree)

    def awaiting_review(self, tree: str) -> list[str]:
        return [lesson for kind in get_args(Kind) for lesson in self._own_pending(tree, kind)]

    def of_sessions(self, sessions: Iterable[str]) -> list[Lesson]:
        return [each for session in sessions for each in self._where("session = ? ORDER BY seq", session)]

    def users(self, lesson: str) -> dict[str, tuple[float, float]]:
        """Each session that saw or called it, with the first and last time."""
        rows = self._db.execute(
            "SELECT session, first_at, last_at FROM lesson_uses WHERE lesson = ?", (lesson,)
        )
        return {session: (first, last) for session, first, last in rows}

    def records(self) -> dict[str, Record]:
        rows = self._db.execute(
            """SELECT lesson, count(*), total(outcome = 'done'), total(outcome IN ('gate', 'limit')),
            sum(calls), sum(failures), max(last_at) FROM lesson_uses GROUP BY lesson"""
        )
        return {lesson: Record(n, int(done), int(undone), *rest) for lesson, n, done, undone, *rest in rows}

    def _pending(self, viewer: Viewer, kind: Kind, name: str | None = None) -> dict[str, Lesson]:
        return {
            lesson: each
            for lesson, each in self._own_pending(viewer.tree, kind, name).items()
            if each.owner in viewer.owners
        }

    def _own_pending(self, tree: str | None, kind: Kind, name: str | None = None) -> dict[str, Lesson]:
        """The tree's own unreviewed versions that are newer than what everyone sees."""
        pending = self._where(
            f"""tree = ? AND kind = ? AND status = 'pending' {"" if name is None else "AND name = ?"}
            AND NOT EXISTS (SELECT 1 FROM lessons later
            WHERE later.id = lessons.id AND later.version > lessons.version AND later.status = 'active')
            ORDER BY version""",
            tree,
            kind,
            *([] if name is None else [name]),
        )
        return {each.id: each for each in pending}

    def _share(self, lesson: str) -> None:
        self._db.execute(
            "INSERT INTO counts VALUES ('', 'lessons', 1) ON CONFLICT (tree, name) DO UPDATE SET count = count + 1"
        )
        self._db.execute(
            """UPDATE lessons SET shared = NOT deleted AND version =
            (SELECT coalesce(max(version), 0) FROM lessons WHERE id = :id AND status = 'active') WHERE id = :id""",
            {"id": lesson},
        )

    def _where(self, condition: str, *values: object) -> list[Lesson]:
        return [
            _decode(body)
            for (body,) in self._db.execute(f"SELECT body FROM lessons WHERE {condition}", values)
        ]


def _shared(viewer: Viewer) -> str:
    return f"shared = 1 AND kind = ? AND owner IN ({', '.join('?' * len(viewer.owners))})"
