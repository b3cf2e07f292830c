"""Commands that read: `list`, `show`, `log`, `usage` and `search`."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import click

from banyan.cli import base
from banyan.cli.base import (
    ValidText,
    ask,
    command,
    json_option,
    session_argument,
    show,
    show_json,
    table,
    with_home,
)
from banyan.core import commands
from banyan.core.events import CellEnded, Event, FilesChanged, SessionStarted
from banyan.core.results import Hit, SessionDetail, SessionView, TreeView, UsageReport
from banyan.core.text import as_text, counted, one_line, shorten
from banyan.core.units import format_dollars
from banyan.core.usage import Usage
from banyan.views.patches import without_echoes
from banyan.views.report import verdict
from banyan.views.wording import headline, moment, spending_cells, usage_table

V = TypeVar("V", bound=SessionView)

NO_SESSIONS = 'There are no sessions yet. Start one with: banyan run "TASK"'


@command("list")
@click.option("--all", "everyone", is_flag=True, help="A row for each child too. JSON always has them.")
@json_option
async def list_sessions(everyone: bool, as_json: bool) -> None:
    """List sessions."""
    if as_json:
        return show_json(await ask(commands.List(), list[SessionView]))
    if everyone:
        trees = with_totals(await ask(commands.List(), list[SessionView]))
    else:
        trees = [
            (each, each.agents, each.total_usage) for each in await ask(commands.ListTrees(), list[TreeView])
        ]
    rows = [
        [*naming_cells(view), _state(view), str(agents), *spending_cells(total), moment(view.updated_at)]
        for view, agents, total in trees
    ]
    header = ["id", "name", "state", "agents", "tokens", "cost", "updated"]
    show(table([header, *rows], right=(3, 4, 5)) if rows else with_home(NO_SESSIONS))


def with_totals(views: Sequence[V]) -> list[tuple[V, int, Usage]]:
    """Each session with its subtree's size and usage, followed by its descendants."""
    children: defaultdict[str | None, list[V]] = defaultdict(list)
    for view in views:
        children[view.parent].append(view)

    def subtree(view: V) -> list[tuple[V, int, Usage]]:
        below = [row for child in children[view.id] for row in subtree(child)]
        return [(view, len(below) + 1, sum((each.usage for each, _, _ in below), view.usage)), *below]

    return [row for root in children[None] for row in subtree(root)]


def naming_cells(view: SessionView) -> tuple[str, str]:
    return view.id, "  " * view.depth + view.name


@command("show")
@session_argument
@json_option
async def show_session(session: str, as_json: bool) -> None:
    """Show one session: its state, children, jobs, goal and answer."""
    view = await ask(commands.Show(session), SessionDetail)
    if as_json:
        return show_json(view)
    used = view.total_usage
    log_command, wait_command = (with_home(f"`banyan {verb} {view.id}`") for verb in ("log", "wait"))
    facts = {
        "id": view.id,
        "name": view.name,
        "parent": view.parent,
        "state": _state(view),
        "reason": view.reason,
        "task": view.task,
        "machine": view.machine,
        "folder": view.cwd,
        "branch": view.branch,
        "model": view.model,
        "sandbox": view.sandbox,
        "warning": "\n".join(view.warnings)
        or (
            view.integrity_events
            and f"{counted(view.integrity_events, 'integrity event')}; see {log_command}"
        ),
        "asks": "\n".join(
            f"{each.id}: {each.tool} {one_line(each.arguments, 300)}"
            for each in view.approvals
            if each.kind == "tool"
        ),
        "notify": view.notify_failure,
        "plan": view.plan and view.plan.checklist,
        "used": f"{used.tokens:,} tokens, cost {format_dollars(used.cost_usd)}",
        "unread": view.queued and counted(view.queued, "message"),
        "goal": view.goal and f"{view.goal['status']}: {one_line(view.goal['objective'], 200)}",
        "jobs": "\n".join(one_line(job, 200) for job in view.jobs),
        "children": shorten(
            "\n".join(f"{each.id}  {each.name}  {_state(each)}" for each in view.children), 3000
        ),
        "answer": shorten(as_text(view.answer), 3000, f"{wait_command} prints it whole"),
    }
    for name, value in facts.items():
        if value:
            show(f"{name:<9}" + textwrap.indent(str(value), " " * 9).lstrip())


@command()
@session_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the session settles.")
@click.option(
    "--after", type=click.IntRange(0, 2**62), default=0, metavar="EVENT", help="Start after this event."
)
@click.option("--tail", type=click.IntRange(0, 2**62), metavar="N", help="Start N events from the end.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array; with --follow, JSON Lines.")
async def log(session: str, follow: bool, after: int, tail: int | None, as_json: bool) -> None:
    """Print the events of a session and its descendants."""
    names: dict[str, str] = {}
    collected: list[Event] = []
    watch = commands.Watch(session, after, tail, "settled" if follow else "now", with_changes=not as_json)
    async for events in base.link().watch(watch, starts=True):
        for event in events:
            if isinstance(event, SessionStarted):
                names[event.session] = event.name
            if as_json and follow:
                show_json(event)
            elif as_json:
                collected.append(event)
            elif said := headline(event):
                name = event.by_name if isinstance(event, FilesChanged) else names.get(event.session)
                heading = f"{event.id:>5}  {moment(event.at)}  {name or event.session}  {said[0]}"
                body = without_echoes(said[1]) if isinstance(event, CellEnded) else said[1]
                show(f"{heading}\n{textwrap.indent(body, ' ' * 7)}".rstrip())
    if as_json and not follow:
        show_json(collected)


@command()
@session_argument
@json_option
async def usage(session: str, as_json: bool) -> None:
    """Show tokens and cost, by session and purpose."""
    report = await ask(commands.Spending(session), UsageReport)
    if as_json:
        show_json(report)
    else:
        show(usage_table(report))


@command()
@click.argument("text", nargs=-1, required=True, type=ValidText())
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="The most to list.")
@json_option
async def search(text: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find events with every word of TEXT, in all history, newest first."""
    hits = await ask(commands.Search(" ".join(text), limit), list[Hit])
    if as_json:
        return show_json(hits)
    rows = [[hit.session, str(hit.event), hit.type, one_line(hit.text, 160)] for hit in hits]
    show(table([["session", "event", "type", "text"], *rows], right=(1,)) if hits else "Nothing matches.")


def _state(view: SessionView) -> str:
    return (
        view.state
        if view.status is None
        else f"{view.state} ({verdict(view.status, view.gated, len(view.warnings))})"
    )
