"""Whom a session can see, and what it sees of them: its parent, its siblings and its children."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from banyan.agent.summary import spoken
from banyan.core.errors import UsageError
from banyan.core.events import Replied
from banyan.core.messages import AssistantMessage, ToolResult
from banyan.core.text import listing, one_line
from banyan.runtime.state.tree import Session, Tree
from banyan.store.tables import SessionRow

Relation = Literal["parent", "sibling", "child"]


def relatives(session: Session, name: str | None = None) -> list[tuple[Relation, SessionRow]]:
    """All of them, or those with this name or id."""
    tables = session.host.tables
    named = tables.session(name).name if name and tables.exists(name) else name
    found: list[tuple[Relation, SessionRow]] = [("child", row) for row in tables.delegates(session.id, named)]
    if (parent := session.parent) and not session.started.duty:
        found += [("sibling", row) for row in tables.delegates(parent.id, named) if row.id != session.id]
        found.insert(0, ("parent", parent.row))
    return [(role, row) for role, row in found if name in (None, row.name, row.id)]


def state(tree: Tree | None, row: SessionRow) -> Literal["running", "idle", "inactive"]:
    """An idle session still has its kernel. `tree` is None if it is not loaded."""
    loaded = tree.sessions.get(row.id) if tree else None
    return "running" if row.is_open else "idle" if loaded and loaded.repl.is_live else "inactive"


def unknown(session: Session, what: str, name: str) -> UsageError:
    known = listing(f"{row.name} ({role})" for role, row in relatives(session)) or "nobody"
    return UsageError(f"There is no {what} named {name!r}. You can reach: {known}.")


async def list_request(session: Session) -> Any:
    agents = [_describe(session, row) | {"relationship": role} for role, row in relatives(session)]
    return {"current": _describe(session, session.row), "agents": agents}


async def get_request(session: Session, target: str) -> Any:
    return {"agent": _describe(session, _find(session, target))}


async def recent_request(
    session: Session,
    target: str,
    limit: Annotated[int, Meta(ge=1)] = 8,
    max_chars: Annotated[int, Meta(ge=1)] = 800,
) -> Any:
    row = _find(session, target)
    entries = session.tree.session(row.id).transcript.entries
    messages = []
    for index, (_, message, _) in list(enumerate(entries))[-limit:]:
        role = "toolResult" if isinstance(message, ToolResult) else "user"
        text, calls = message.text, {}
        if isinstance(message, AssistantMessage):
            role, calls = "assistant", {"toolCalls": [call.name for call in message.calls]}
            text = spoken(message) if message.calls else text
        messages.append(
            {"index": index, "role": role, "text": text[:max_chars], "truncated": len(text) > max_chars}
            | calls
        )
    return {
        "agent": _describe(session, row),
        "messages": messages,
        "limit": limit,
        "maxChars": max_chars,
        "truncated": len(entries) > limit or any(message["truncated"] for message in messages),
    }


def _find(session: Session, target: str) -> SessionRow:
    if found := relatives(session, target):
        return found[-1][1]
    if target in (session.id, session.row.name, "self"):
        return session.row
    if target == "parent" and session.parent and not session.started.duty:
        return session.parent.row
    raise unknown(session, "agent", target)


def _describe(session: Session, row: SessionRow) -> dict[str, Any]:
    log, loaded = session.host.log, session.tree.sessions.get(row.id)
    latest = log.latest(row.id, Replied)
    return {
        "activeSessionId": row.id,
        "sessionId": row.id,
        "sessionName": row.name,
        "cwd": row.cwd,
        "status": state(session.tree, row),
        "isCurrent": row.id == session.id,
        "isStreaming": bool(loaded and loaded.activity.driver),
        "messageCount": log.count(row.id, "delivered", "replied", "cell_ended"),
        "queuedCount": sum(1 for _ in session.host.tables.inbox(row.tree, row.id)),
        "latestMessage": {"role": "assistant", "text": one_line(spoken(latest.message), 240)}
        if latest
        else None,
    }
