"""Watching runs: their agents, their reports and their timelines."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.report import Report
from banyan.core.results import AgentView, Changes, SessionDetail, TreeProgress
from banyan.core.text import one_line
from banyan.pages.markdown import elements, plain
from banyan.pages.runs import (
    Badge,
    PageAgent,
    PageRequest,
    PageTree,
    ending_badge,
    page_attempts,
    page_report,
    page_timeline,
    report_sections,
)
from banyan.views.report import verdict
from banyan.views.timeline import Timeline
from banyan.views.wording import state_of
from banyan.web.pacing import paced
from banyan.web.visit import Visit

_SURVEY_PAUSE_S = 0.5
_TIMELINE_PAUSE_S, _TIMELINE_IDLE_S = 1, 5


async def watch_roots(visit: Visit) -> AsyncIterator[object]:
    async for changes in _surveys(visit, c.Survey(children=False, with_progress=True)):
        yield changes


async def watch_tree(visit: Visit, session: str) -> AsyncIterator[object]:
    async for changes in _surveys(visit, c.Survey(tree=session, with_progress=True)):
        yield changes


async def _surveys(visit: Visit, survey: c.Survey) -> AsyncIterator[object]:
    while True:
        changes = await visit.look(survey, Changes)
        yield {"is_whole": changes.is_whole, "agents": [_agent(each) for each in changes.agents]}
        survey = replace(survey, since=changes.revision)
        await asyncio.sleep(_SURVEY_PAUSE_S)


async def report(visit: Visit, session: str) -> dict[str, Any]:
    found = await visit.look(c.Review(session), Report)
    task = (await visit.look(c.Show(session), SessionDetail)).task
    return page_report(report_sections(found), task, found.answer)


async def attempts(visit: Visit, session: str) -> list[dict[str, Any]]:
    return page_attempts(await visit.look(c.Review(session), Report))


async def watch_timeline(visit: Visit, session: str) -> AsyncIterator[object]:
    detail, timeline = await visit.look(c.Show(session), SessionDetail), Timeline()
    seen, sent = 0, None

    def take(events: list[ev.Event]) -> None:
        nonlocal seen
        for event in events:
            timeline.apply(event)
        seen = events[-1].id

    events = visit.site.link.watch(c.Watch(detail.tree, until="never", pause_s=_TIMELINE_PAUSE_S))
    async with aclosing(paced(events, take, _TIMELINE_PAUSE_S, _TIMELINE_IDLE_S)) as ticks:
        async for _ in ticks:
            if seen >= detail.last_event and (seen != sent or timeline.is_unsettled(detail.tree)):
                if sent in (None, seen):  # A long cell has no events, and its bar still grows.
                    timeline.advance(time.time())
                sent = seen
                yield page_timeline(timeline, [detail.id])


def _agent(view: AgentView) -> PageAgent:
    tree, activity = _tree(view.progress) if view.progress else None, view.activity
    if view.condition == "needs_you":
        badge = Badge("needs_you", state_of(view), "warning")
        if tree and tree.requests:
            first = tree.requests[0]
            activity = first.title if first.kind == "plan" else one_line(f"{first.title}: {first.text}", 200)
    elif view.state == "running" or not view.status:
        badge = Badge(view.condition, state_of(view), "busy")
    else:
        badge = ending_badge(view.status, view.gated, len(view.warnings))
        activity = activity.removeprefix(f"{verdict(view.status, view.gated, len(view.warnings))} · ")
        activity = plain(activity) if tree else activity
    if tree and view.reason and not tree.requests:
        activity = view.reason  # Whole, since it says what to do.
    return PageAgent(
        id=view.id,
        name=view.name,
        parent=view.parent,
        task=one_line(view.task, 200),
        model=view.model,
        badge=badge,
        is_attempt=view.duty == "attempt",
        activity=activity,
        is_open=view.state == "running",
        usage=view.usage,
        updated_at=view.updated_at,
        tree=tree,
        chosen=view.chosen,
    )


def _tree(progress: TreeProgress) -> PageTree:
    requests = [
        PageRequest(
            each.id, each.session, "plan", "It proposes a plan", each.arguments, elements(each.arguments)
        )
        if each.kind == "plan"
        else PageRequest(each.id, each.session, "tool", f"It asks to call {each.tool}", each.arguments)
        for each in progress.approvals
    ]
    if asked := progress.question:
        text = asked.question
        requests.append(
            PageRequest(asked.id, asked.session, "question", "It asks", text, elements(text), asked.options)
        )
    facts = progress.project, progress.branch, progress.agents, progress.used, progress.limits, progress.plan
    return PageTree(*facts, requests)
