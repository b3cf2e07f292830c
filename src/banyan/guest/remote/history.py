"""This session's whole log, including what compaction removed from your context."""

from typing import Any

from .calling import ask

__all__ = ["get", "search"]


async def search(query: str, limit: int = 20) -> Any:
    """Events whose text has every word of `query`, newest first: `[{"event", "type", "text"}, ...]`.

    `text` is an excerpt; `await history.get(hit["event"])` gives all of it.
    """
    return await ask("history.search", query=query, limit=limit)


async def get(event: int) -> Any:
    """The full text of one event."""
    return await ask("history.get", event=event)
