"""Following one session: the end of its history, then its live events, and earlier pages on demand."""

import asyncio
import time
from collections.abc import Callable

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import BanyanError, UsageError
from banyan.core.results import SessionDetail
from banyan.tui.link import Link
from banyan.tui.story import Story
from banyan.views.fold import MAIL_EVENTS

_PAGE = 200
_MOST_STEPS_KEPT = 3000
"""Then the story starts again from its last page, so that days of watching do not fill memory."""


class FollowedSession:
    def __init__(self, link: Link, session: str, changed: Callable[[list[ev.Event]], None]) -> None:
        """`changed` gets each batch of live events, and an empty one when the story has been replaced."""
        self._link, self.session, self._changed = link, session, changed
        self.story = Story()
        self.is_loaded = asyncio.Event()
        self._cursor = 0
        self._earlier_than: int | None = None

    async def follow(self) -> None:
        """Ends only by raising UsageError, when the session is gone."""
        while True:
            try:
                if not self.is_loaded.is_set():
                    await self._load()
                await self._watch()
            except UsageError:
                raise
            except BanyanError:
                await self._link.until_back()

    async def page_back(self) -> int:
        """Returns how many blocks were put in front of the story."""
        story, added = self.story, 0
        while self._earlier_than and not added:
            page = await self._page(self._earlier_than)
            if story is not self.story:
                break
            self._earlier_than = page[0].id if len(page) >= _PAGE else None
            added = story.put_after(page)
        return added

    async def _load(self) -> None:
        detail = await self._link.look(c.Show(self.session), SessionDetail)
        page = await self._page(detail.last_event + 1)
        mail = await self._page(detail.last_event + 1, MAIL_EVENTS) if detail.queued else []
        shown_meanwhile = [] if self._cursor else self.story.blocks
        self.story, self._cursor = Story(detail.id, detail.cwd), detail.last_event
        self._earlier_than = page[0].id if len(page) >= _PAGE else None
        for event in page:
            self.story.apply(event)
        if self.story.running:  # When it last printed is not in the log.
            self.story.running.heard_at = time.time()
        self.story.blocks += shown_meanwhile
        self.story.fold.find_unread(mail)
        self.is_loaded.set()
        self._changed([])

    async def _page(self, before: int, types: tuple[str, ...] = ()) -> list[ev.Event]:
        history = c.History(self.session, before, _PAGE, types, with_changes=not types)
        return await self._link.look(history, list[ev.Event])

    async def _watch(self) -> None:
        watch = c.Watch(
            self.session,
            self._cursor,
            until="never",
            live=True,
            descendants=False,
            with_printed=True,
            with_changes=True,
        )
        heard = 0
        async for events in self._link.watch(watch):
            if any(isinstance(event, ev.Rewound) for event in events):
                return self.is_loaded.clear()
            for event in events:
                self._cursor = max(self._cursor, event.id)
                self.story.apply(event)
            self._changed(events)
            heard += sum(isinstance(event, ev.Replied) for event in events)
            if heard > _MOST_STEPS_KEPT:
                return self.is_loaded.clear()
