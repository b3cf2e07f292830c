"""Helping an agent free memory: what its children hold, and a child that proposes what to drop."""

import time
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from banyan.agent.prompts import render
from banyan.core.events import CellStarted
from banyan.core.text import shorten
from banyan.core.units import format_bytes
from banyan.runtime.agents import children, observing
from banyan.runtime.state.tree import Session
from banyan.runtime.work.inbox import tell

_LARGE_BYTES = 1_000_000_000


@dataclass
class _Suggested:
    doublings: set[int] = field(default_factory=set)


async def children_request(session: Session) -> Any:
    rows = []
    for row in session.host.tables.children(session.id):
        child = session.tree.sessions.get(row.id)
        size = child.repl.kernel.memory_bytes() if child and child.repl.kernel else 0
        idle_s = 0 if row.is_open else round(time.time() - row.updated_at)
        rows.append(
            {
                "name": row.name,
                "status": observing.state(session.tree, row),
                "size_bytes": size,
                "idle_s": idle_s,
            }
        )
    return sorted(rows, key=lambda row: -row["size_bytes"])


async def collect_request(session: Session, variables: list[dict[str, Any]]) -> Any:
    cells = islice(session.host.log.branch(session.id, CellStarted), 30)
    facts = {
        "variables": variables,
        "children": await children_request(session),
        "recent_cells": [{"cell": cell.id, "code": shorten(cell.code, 1000)} for cell in cells],
    }
    return await children.run_request(session, render("collect"), data=facts)


def suggest(session: Session, budget_bytes: int) -> None:
    """Tell the agent when its kernel has grown large, and again each time that it doubles."""
    doublings = (session.repl.memory_bytes // max(1, min(_LARGE_BYTES, budget_bytes // 2))).bit_length()
    if doublings and doublings not in (told := session.state(_Suggested).doublings):
        text = (
            f"Your REPL holds {format_bytes(session.repl.memory_bytes)}. `await kernel.usage()` shows "
            "why, and `await kernel.collect()` has a child propose what to drop."
        )
        tell(session, "Memory", text, session.cell)
        told.add(doublings)
