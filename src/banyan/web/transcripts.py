"""A session's transcript: a page of it at a time, and then its live end."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.results import SessionDetail
from banyan.core.text import shorten
from banyan.pages.entries import Transcriber
from banyan.views.fold import MAIL_EVENTS
from banyan.web.pacing import paced
from banyan.web.visit import Visit

_PAGE = 200
_MOST_TO_CATCH_UP = 5000
"""A page that has missed more events than this starts again from the end, and can page back."""
_PAUSE_S = 0.2


async def page(visit: Visit, session: str, before: c.Count = 0, after: c.Count = 0) -> dict[str, Any]:
    """The page that ends before one event, or else the one that has what follows another."""
    last, is_end = (before - 1, False) if before else await _end_of_page(visit, session, after)
    transcriber, earlier = await _folded(visit, session, last)
    # A message may have been taken back long after this page.
    transcriber.apply(await visit.look(c.History(session, types=("message_withdrawn",)), list[ev.Event]))
    return {"entries": transcriber.take(), "earlier": earlier, "last": last, "is_end": is_end}


async def watch(visit: Visit, session: str, after: c.Count = 0) -> AsyncIterator[object]:
    """What follows event `after`. A message with `is_fresh` replaces all that the page has."""
    while True:
        detail = await visit.look(c.Show(session), SessionDetail)
        is_fresh = not after or not 0 <= detail.last_event - after <= _MOST_TO_CATCH_UP
        after = detail.last_event if is_fresh else after
        transcriber, earlier = await _folded(visit, detail.id, after)
        if detail.queued or not is_fresh:
            mail = c.History(detail.id, after + 1, _PAGE, MAIL_EVENTS)
            transcriber.fold.find_unread(await visit.look(mail, list[ev.Event]))
        if not is_fresh:
            transcriber.forget()
        yield _news(transcriber, after) | {"is_fresh": is_fresh, "earlier": earlier}
        async with aclosing(_until_rewound(visit, detail.id, transcriber, after)) as messages:
            async for message in messages:
                yield message
        after = 0


async def _until_rewound(
    visit: Visit, session: str, transcriber: Transcriber, last: int
) -> AsyncGenerator[object, None]:
    is_rewound = False

    def take(events: list[ev.Event]) -> None:
        nonlocal last, is_rewound
        transcriber.apply(events)
        last = max(last, *(each.id for each in events))
        is_rewound |= any(isinstance(each, ev.Rewound) for each in events)

    command = c.Watch(
        session,
        last,
        until="never",
        live=True,
        descendants=False,
        with_printed=True,
        with_changes=True,
        pause_s=_PAUSE_S,
    )
    async with aclosing(paced(visit.site.link.watch(command), take, _PAUSE_S)) as ticks:
        async for _ in ticks:
            if is_rewound:
                return
            yield _news(transcriber, last)


def _news(transcriber: Transcriber, last: int) -> dict[str, Any]:
    queued = [
        {"event": each.event, "entry": each.id, "text": shorten(each.text, 300), "mode": each.mode}
        for each in transcriber.fold.queued
    ]
    return {"entries": transcriber.take(), "drafts": transcriber.drafts(), "queued": queued, "last": last}


async def _folded(visit: Visit, session: str, last: int) -> tuple[Transcriber, int | None]:
    """The page that ends with event `last`, and the `before` of the page before it, if there is one."""
    events = await visit.look(c.History(session, last + 1, _PAGE, with_changes=True), list[ev.Event])
    earlier, start = events[0].id if len(events) >= _PAGE else None, []
    first = next((each for each in events if isinstance(each, ev.CellStarted | ev.CellEnded)), None)
    if earlier and not isinstance(first, ev.CellStarted):  # The page may begin in the middle of a cell.
        ends = await visit.look(
            c.History(session, earlier, 1, ("cell_started", "cell_ended")), list[ev.Event]
        )
        start = [each for each in ends if isinstance(each, ev.CellStarted)]
    transcriber = Transcriber(session)
    transcriber.apply([*start, *events])
    return transcriber, earlier


async def _end_of_page(visit: Visit, session: str, after: int) -> tuple[int, bool]:
    """An event that is less than a page later, outside a cell if possible, and whether it is the very last."""
    count, last = 0, after
    async with aclosing(
        visit.site.link.watch(c.Watch(session, after, until="now", descendants=False))
    ) as batches:
        async for events in batches:
            for event in events:
                count, last = count + 1, event.id
                if count >= (_PAGE // 2 if isinstance(event, ev.CellEnded) else _PAGE - 1):
                    return last, False
    return last, True
