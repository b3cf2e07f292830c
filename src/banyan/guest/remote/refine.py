"""Refinement: a model reads your recent work in the background and proposes small edits to your lessons."""

from typing import Any

from .calling import ask

__all__ = ["run", "status"]


async def run(instructions: str | None = None, global_: bool = False) -> Any:
    """Start one after this step. `instructions` say what to look at. The run does not end before it does."""
    return await ask("refine.run", instructions=instructions, is_global=global_)


async def status() -> Any:
    """`{"pending", "in_flight"}`."""
    return await ask("refine.status")
