"""A run's agents, report and timeline, as the page shows them."""

from collections.abc import Iterable
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from banyan.core.events import Planned, Status
from banyan.core.report import Report
from banyan.core.usage import Usage
from banyan.pages.markdown import Node, elements, plain
from banyan.views.report import Section, sections, tone_of, verdict
from banyan.views.timeline import Activity, Timeline, thinned


class Badge(Struct):
    state: str
    """running, waiting, needs_you, rewound, unfinished, or the status that it ended with."""
    text: str
    tone: str


class PageRequest(Struct):
    """What waits for a person."""

    id: int
    session: str
    kind: str
    """tool, plan or question."""
    title: str
    text: str
    markdown: list[Node] = []
    options: tuple[str, ...] = ()


class PageTree(Struct):
    project: str
    branch: str | None
    agents: int
    used: dict[str, float | None]
    limits: dict[str, float]
    plan: Planned | None
    requests: list[PageRequest] = []


class PageAgent(Struct, kw_only=True):
    id: str
    name: str
    parent: str | None
    task: str
    model: str
    badge: Badge
    activity: str = ""
    is_open: bool = False
    is_attempt: bool
    usage: Usage
    updated_at: float
    tree: PageTree | None = None
    """For a root."""
    chosen: str | None = None
    """For a root: the attempt that it goes on from."""


def ending_badge(status: Status, gated: bool | None, warnings: int) -> Badge:
    return Badge(status, verdict(status, gated, warnings), tone_of(status, gated, warnings))


def report_sections(report: Report) -> list[Section]:
    """Answers and the plan have places of their own, and a page has buttons instead of commands."""
    attempts = tuple(replace(each, answer="") for each in report.attempts)
    found = sections(replace(report, answer="", plan=None, attempts=attempts))
    return [each for each in found if each.form != "command"]


def page_report(found: Iterable[Section], task: str, answer: str, *, is_prose: bool = True) -> dict[str, Any]:
    return {
        "sections": [each._asdict() for each in found],
        "task": task,
        "answer": answer,
        "markdown": elements(answer) if is_prose else [],
    }


def page_attempts(report: Report | None) -> list[dict[str, Any]]:
    """Of a `best_of` run."""
    names = "session", "is_chosen", "reason", "gates", "gates_passed", "usage", "integrity_events"
    attempts = report.attempts if report else ()
    return [
        {name: getattr(each, name) for name in names} | {"answer": plain(each.answer)} for each in attempts
    ]


def page_timeline(timeline: Timeline, with_context: Iterable[str]) -> dict[str, Any]:
    def amounts(usage: Usage) -> tuple[int, float | None]:
        return usage.tokens, usage.cost_usd

    return {
        "seconds": timeline.now,
        "spending": [(at, amounts(root), amounts(whole)) for at, root, whole in thinned(timeline.spending)],
        "lanes": {
            session: {activity: timeline.spans(session, activity) for activity in get_args(Activity)}
            for session in timeline.parents
        },
        "context": {
            session: {
                "sizes": thinned(timeline.context[session]),
                "compactions": timeline.compactions[session],
            }
            for session in with_context
        },
    }
