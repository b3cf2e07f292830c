"""Every session and what it is doing, kept current by long polls."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator

from banyan.core.commands import Survey
from banyan.core.errors import BanyanError
from banyan.core.results import AgentView, Changes
from banyan.core.usage import Usage
from banyan.tui.link import Link

_PAUSE_S = 0.1
"""Between surveys, so that a busy tree's changes come in batches."""


def is_at_work(agent: AgentView) -> bool:
    return agent.condition in ("running", "waiting")


class Roster:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.agents: dict[str, AgentView] = {}
        self.children: defaultdict[str | None, list[str]] = defaultdict(list)
        self.problem = ""
        """Why the daemon cannot be reached."""
        self.is_loaded = asyncio.Event()
        self._totals: dict[str, Usage] = {}

    @property
    def roots(self) -> list[AgentView]:
        return [self.agents[each] for each in self.children[None]]

    async def follow(self, changed: Callable[[list[tuple[AgentView, AgentView]]], None]) -> None:
        """`changed` gets the agents whose condition is new, as they were and as they are."""
        since = None
        while True:
            try:
                changes = await self._link.look(Survey(since), Changes)
            except BanyanError as error:
                since, self.problem = None, str(error)
                changed([])
                await self._link.until_back()
                continue
            since, self.problem = changes.revision, ""
            changed(self._take(changes))
            self.is_loaded.set()
            await asyncio.sleep(_PAUSE_S)

    def _take(self, changes: Changes) -> list[tuple[AgentView, AgentView]]:
        pairs = [(self.agents.get(agent.id), agent) for agent in changes.agents]
        if changes.is_whole:
            self.agents.clear()
            self.children.clear()
        for agent in changes.agents:
            if agent.id not in self.agents:
                self.children[agent.parent].append(agent.id)
            self.agents[agent.id] = agent
        self._totals.clear()
        return [(old, new) for old, new in pairs if old and old.condition != new.condition]

    def below(self, session: str) -> Iterator[AgentView]:
        for child in self.children.get(session, ()):
            yield self.agents[child]
            yield from self.below(child)

    def lineage(self, session: str) -> list[AgentView]:
        """From the root down to the session; empty until it is known."""
        agent = self.agents.get(session)
        return [*self.lineage(agent.parent or ""), agent] if agent else []

    def total(self, session: str) -> Usage:
        """Of the session with its descendants."""
        if session not in self._totals:
            own = self.agents[session].usage if session in self.agents else Usage()
            self._totals[session] = sum(map(self.total, self.children.get(session, ())), own)
        return self._totals[session]
