"""Heartbeats: instructions that come back to you on a schedule. Beats that you miss collapse into one."""

from typing import Any

from .calling import ask

__all__ = ["create", "delete", "list", "update"]


async def create(
    instruction: str,
    interval: str | float | None = None,
    label: str | None = None,
    delivery_mode: str | None = None,
) -> Any:
    """Schedule `instruction`. `interval` is "5m" (the default), "2h", a cron line or an ISO time.

    `delivery_mode` is "steer" (at your next step; the default) or "follow_up" (after your turn).
    """
    return await ask(
        "heartbeat.create", instruction=instruction, when=interval, label=label, mode=delivery_mode
    )


async def update(
    id: str,
    instruction: str | None = None,
    interval: str | float | None = None,
    label: str | None = None,
    status: str | None = None,
    delivery_mode: str | None = None,
) -> Any:
    """Change the fields given. `status` is "pause" or "resume"."""
    return await ask(
        "heartbeat.update",
        id=id,
        instruction=instruction,
        when=interval,
        label=label,
        status=status,
        mode=delivery_mode,
    )


async def delete(id: str) -> Any:
    """Cancel a heartbeat."""
    return await ask("heartbeat.update", id=id, status="cancel")


async def list(include_inactive: bool = False) -> Any:
    """Your heartbeats, under `"heartbeats"`."""
    return await ask("heartbeat.list", include_inactive=include_inactive)
