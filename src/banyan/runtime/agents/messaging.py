"""Messages between agents, and the damping of exchanges that are only talk."""

import ast
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from banyan.core.errors import UsageError
from banyan.core.events import MessageQueued, Notice
from banyan.runtime.agents import observing
from banyan.runtime.agents.observing import Relation
from banyan.runtime.state.tree import Session
from banyan.runtime.work import large_values
from banyan.store.tables import SessionRow

_MOST_IDLE_EXCHANGES = 16
_LONGEST_TALK = 20_000  # A longer cell counts as work, since parsing it would hold up the host.
_DAMPED = (
    f"You have exchanged over {_MOST_IDLE_EXCHANGES} messages with no other work. This one is kept, but does not "
    "wake its receiver. Do some work, or finish."
)


class _Exchange(NamedTuple):
    """A run of messages between two agents."""

    cells: int
    work: int
    cell: int | None


@dataclass
class _Talk:
    work: int = 0
    """Counts cells that did more than send messages."""
    exchanges: WeakKeyDictionary[Session, _Exchange] = field(default_factory=WeakKeyDictionary)


def note_cell(session: Session, code: str) -> None:
    session.state(_Talk).work += _does_work(code)


def _does_work(code: str) -> bool:
    """Whether a cell does anything besides sending messages."""
    if len(code) > _LONGEST_TALK or "agent_message" not in code:
        return True
    try:
        calls = [node.func for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    return any(_first_name(call) not in ("agent_message", "print") for call in calls)


def _first_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Call):
        node = node.value if isinstance(node, ast.Attribute) else node.func
    return node.id if isinstance(node, ast.Name) else None


async def send_request(
    session: Session, message: str, role: Relation | None = None, name: str | None = None
) -> Any:
    if role == "parent" or (role is None and name is None):
        if not session.parent or session.started.duty:
            raise UsageError("You have no parent. To answer the user, end your turn.")
        found: list[tuple[Relation, SessionRow]] = [("parent", session.parent.row)]
    elif name is None:
        raise UsageError(f"Say which {role} with receiver_name=.")
    else:
        found = [each for each in observing.relatives(session, name) if role in (None, each[0])]
        if not found and name in (session.id, session.row.name):
            raise UsageError("An agent cannot message itself. Keep notes in a variable.")
        if not found:
            raise observing.unknown(session, role or "agent", name)
        if len(found) > 1:
            raise UsageError(f"More than one agent is named {name!r}. Pass receiver_role= too.")
    return (await _send(session, message, found))[0]


async def broadcast_request(session: Session, message: str) -> Any:
    return {"receipts": await _send(session, message, observing.relatives(session))}


async def list_request(session: Session) -> Any:
    def entry(row: SessionRow) -> dict[str, Any]:
        return {"name": row.name, "id": row.id, "depth": row.depth}

    entries = [
        entry(row) | {"relationship": role, "status": observing.state(session.tree, row)}
        for role, row in observing.relatives(session)
    ]
    return {"current": entry(session.row), "entries": entries}


async def _send(
    session: Session, text: str, receivers: list[tuple[Relation, SessionRow]]
) -> list[dict[str, Any]]:
    if not text or text.isspace():
        raise UsageError("The message is empty.")
    exchanges = [_count_exchange(session, session.tree.session(row.id)) for _, row in receivers]

    def queue(kept: str, role: Relation, row: SessionRow, exchange: int) -> dict[str, Any]:
        damped = exchange > _MOST_IDLE_EXCHANGES
        message = MessageQueued(
            kept,
            "parent" if role == "child" else "agent",
            "note" if damped else "steer",
            session.id,
            cause=session.cell,
        )
        queued = session.tree.record(row.id, message)
        if damped:
            notice = (
                f"{session.row.name} and {row.name} only exchange messages, so those no longer wake them."
            )
            session.record(Notice(notice, cause=queued.id))
        return {
            "id": str(queued.id),
            "source": "agent_message",
            "from": session.row.name,
            "target": row.name,
            "message": text,
            "deliveryStatus": "queued",
            "deliveryMode": queued.mode,
            "queuedAt": datetime.fromtimestamp(queued.at, UTC).isoformat(timespec="seconds"),
        } | ({"warning": _DAMPED} if damped else {})

    async with large_values.stored(session, text) as kept:
        return await session.host.commit(
            lambda: [queue(kept, *each, count) for each, count in zip(receivers, exchanges, strict=True)]
        )


def _count_exchange(sender: Session, receiver: Session) -> int:
    """How many cells these two have spent messaging each other since either did anything else."""
    ours, theirs = sender.state(_Talk), receiver.state(_Talk)
    last, work = ours.exchanges.get(receiver), ours.work + theirs.work
    count = last.cells + (last.cell != sender.cell) if last and last.work == work else 1
    ours.exchanges[receiver] = theirs.exchanges[sender] = _Exchange(count, work, sender.cell)
    return count
