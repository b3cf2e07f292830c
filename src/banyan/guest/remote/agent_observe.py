"""Look at yourself, your parent, siblings and children without disturbing them."""

from typing import Any

from .calling import ask

__all__ = ["get_agent", "list_agents", "recent_messages"]


async def list_agents() -> Any:
    """`{"current": ..., "agents": [...]}`, each with its status and latest message."""
    return await ask("agent_observe.list_agents")


async def get_agent(target: Any) -> Any:
    """`{"agent": ...}` for a name, an id or a handle."""
    return await ask("agent_observe.get_agent", target=getattr(target, "id", target))


async def recent_messages(target: Any, limit: int = 8, max_chars: int = 800) -> Any:
    """The end of an agent's conversation, under `"messages"`."""
    target = getattr(target, "id", target)
    return await ask("agent_observe.recent_messages", target=target, limit=limit, max_chars=max_chars)
