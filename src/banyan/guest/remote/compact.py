"""Compaction replaces the older part of your conversation with a summary. Variables are untouched."""

from typing import Any

from .calling import ask

__all__ = ["run", "status"]


async def run(instructions: str | None = None) -> Any:
    """Compact before your next step. `instructions` say what the summary must keep."""
    return await ask("compact.run", instructions=instructions)


async def status() -> Any:
    """`{"tokens", "context_window", "percent", "scheduled"}`."""
    return await ask("compact.status")
