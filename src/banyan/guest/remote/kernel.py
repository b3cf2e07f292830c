"""This REPL's memory: see what fills it, set values aside on disk, and bring them back."""

from collections.abc import Iterable
from typing import Any

from .. import context as _context
from .. import variables
from .calling import ask
from .rlm import Child

__all__ = ["collect", "context", "drop", "restore", "usage"]


async def usage() -> dict[str, Any]:
    """`{"variables": [...], "children": [...]}`, with each one's size and last use."""
    return {"variables": variables.usage(), "children": await ask("kernel.children")}


async def collect() -> Child:
    """Start a background child that proposes what to drop. Its proposal reaches you as a message."""
    facts = await ask("kernel.collect", variables=variables.usage())
    return Child(facts["id"], facts)


async def drop(names: str | Iterable[str]) -> list[str]:
    """Save these variables to disk and delete them. Returns those dropped; `restore` undoes it."""
    return variables.drop([names] if isinstance(names, str) else list(names))


async def restore(names: str | Iterable[str]) -> list[str]:
    """Bring dropped variables back."""
    return variables.restore([names] if isinstance(names, str) else list(names))


def context() -> object:
    """The session's input, loaded afresh: `context = kernel.context()`."""
    return _context.original()
