"""A tree as a page to share: the page of `banyan web`, with its data frozen in."""

from collections.abc import Sequence
from typing import Any

from banyan.core import events as ev
from banyan.core.report import Report
from banyan.core.text import as_text, one_line, shorten
from banyan.pages.document import document
from banyan.pages.entries import GONE, ImageAllowance, PageEntry, Transcriber
from banyan.pages.runs import (
    Badge,
    PageAgent,
    PageTree,
    ending_badge,
    page_attempts,
    page_report,
    page_timeline,
    report_sections,
)
from banyan.views.items import item_id
from banyan.views.members import Member, count_integrity_events, root_of
from banyan.views.report import Section, opening
from banyan.views.timeline import Timeline

_MOST_OPENING_CHARS = 4_000


def page(events: Sequence[ev.Event], report: Report | None = None) -> bytes:
    data = frozen(events, report)
    return document(data["agents"][0].name, "exported_run.js", data)


def frozen(events: Sequence[ev.Event], report: Report | None = None) -> dict[str, Any]:
    """All that `pages/assets/sources/frozen.js` answers from."""
    root, timeline, images = root_of(events), Timeline(), ImageAllowance()
    for event in events:
        timeline.apply(event)
    members = list(root.subtree())
    agents = [_agent(member, _ending(member, timeline)) for member in members]
    agents[0].tree = _tree(root, timeline, report)
    rewinds = (each for each in reversed(root.events) if isinstance(each, ev.Rewound))
    agents[0].chosen = next(
        (each.attempt for each in rewinds if each.attempt and each.id in root.current), None
    )
    return {
        "agents": agents,
        "report": _report(root, _ending(root, timeline), report, events),
        "attempts": page_attempts(report),
        "timeline": page_timeline(timeline, timeline.parents),
        "transcripts": {member.id: _entries(member, images) for member in members},
        "lessons": [
            {"session": event.session, "event": event.id, "change": change, "why": event.trigger}
            for event in events
            if isinstance(event, ev.Refined)
            for change in event.changes
        ],
    }


def _agent(member: Member, ending: ev.Settled | None) -> PageAgent:
    if member.is_abandoned:
        badge = Badge("rewound", "rewound", "plain")
    elif ending:
        badge = ending_badge(ending.status, ending.gated, len(ending.warnings or ()))
    else:
        badge = Badge("unfinished", "unfinished", "warning")
    return PageAgent(
        id=member.id,
        name=member.name,
        parent=member.parent.id if member.parent else None,
        task=one_line(_task(member), 200),
        model=member.model or "",
        badge=badge,
        is_attempt=member.started.duty == "attempt",
        usage=member.usage,
        updated_at=member.events[-1].at,
    )


def _tree(root: Member, timeline: Timeline, report: Report | None) -> PageTree:
    usage = root.total_usage
    used = {"time": timeline.now, "cost": usage.cost_usd, "tokens": usage.tokens}
    if report:
        used |= {"steps": report.steps, "turns": report.turns}
    limits, plan = (report.limits, report.plan) if report else ({}, None)
    return PageTree("", root.started.branch, len(timeline.parents), used, limits, plan)


def _report(
    root: Member, ending: ev.Settled | None, report: Report | None, events: Sequence[ev.Event]
) -> dict[str, Any]:
    found = report_sections(report) if report else []
    if ending and not report:
        found = list(opening(ending.status, ending.gated, ending.reason, ending.warnings or ()))
        if count := count_integrity_events(events):
            text = f"{count:,} in all. Search for “integrity event” to read them."
            found.append(Section("Integrity", [text], "bad"))
        if any(isinstance(event, ev.CallEnded) and event.estimated for event in events):
            found.append(Section("Used", ["Partly estimated, since some calls came without a usage report."]))
    answer = ending.answer if ending else ""
    task, text = (shorten(each, _MOST_OPENING_CHARS) for each in (_task(root), as_text(answer)))
    return page_report(found, task, text, is_prose=isinstance(answer, str))


def _entries(member: Member, images: ImageAllowance) -> list[PageEntry]:
    """On every branch. A child's system prompt is left out, since it repeats the root's."""
    transcriber = Transcriber(member.id)
    transcriber.apply(
        each for each in member.events if not (member.parent and isinstance(each, ev.PromptFixed))
    )
    entries = {entry.id: entry for entry in transcriber.take(images) if entry.kind != GONE}
    for child in member.children:
        if origin := entries.get(item_id("cell", child.started.cause)):
            origin.sessions.append(child.id)
    rewinds = {event.id for event in member.events if isinstance(event, ev.Rewound)}
    for entry in entries.values():
        entry.abandoned = not (entry.events[0] in member.current or entry.events[0] in rewinds)
    return sorted(entries.values(), key=lambda entry: entry.place)


def _task(member: Member) -> str:
    messages = (event for event in member.events if isinstance(event, ev.MessageQueued))
    return next((each.text for each in messages if each.source in ("person", "parent", "goal")), "")


def _ending(member: Member, timeline: Timeline) -> ev.Settled | None:
    endings = (event for event in reversed(member.events) if isinstance(event, ev.Settled))
    return None if timeline.is_unsettled(member.id) else next(endings, None)
