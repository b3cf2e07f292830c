"""A goal keeps you working, turn after turn, until you call `complete()`. It survives restarts.

Each call returns `{"goal", "remaining_tokens", "completion_budget_report"}`.
"""

from typing import Any

from .calling import ask

__all__ = ["complete", "create", "get", "pause", "resume"]


async def get() -> Any:
    """The current goal; `"goal"` is None if there is none."""
    return await ask("goal.get")


async def create(objective: str, token_budget: int | None = None) -> Any:
    """Set a goal. Fails while an earlier one is unfinished."""
    return await ask("goal.create", objective=objective, token_budget=token_budget)


async def complete() -> Any:
    """Declare the goal met. Verify it first."""
    return await ask("goal.set_status", status="complete")


async def pause() -> Any:
    """Stop being prompted to go on, for example when you need a person."""
    return await ask("goal.set_status", status="paused")


async def resume() -> Any:
    """Take up a paused goal again."""
    return await ask("goal.set_status", status="active")
