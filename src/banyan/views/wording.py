"""Events and usage, in words."""

import time
from collections import defaultdict

from banyan.core import events as ev
from banyan.core.display import table
from banyan.core.results import AgentView, UsageReport
from banyan.core.text import as_text, counted, one_line
from banyan.core.units import format_dollars, format_duration
from banyan.core.usage import Usage
from banyan.views import changes
from banyan.views.report import verdict

_CELL_ENDINGS = {
    "timeout": "timed out",
    "died": "kernel died",
    "unknown": "outcome unknown",
    "not_run": "not run",
    "waiting": "still waiting",
}


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def cell_ending(status: str) -> str:
    return _CELL_ENDINGS.get(status, status)


def state_of(agent: AgentView) -> str:
    """For a list of agents. The condition "failed" covers three endings, so it gives way to the real one."""
    return verdict(agent.status) if agent.condition == "failed" else agent.condition.replace("_", " ")


def headline(event: ev.Event) -> tuple[str, str] | None:
    """A heading and a body, or None for bookkeeping."""
    match event:
        case ev.SessionStarted():
            return "started", ""
        case ev.MessageQueued():
            return f"message from {event.source}", event.text
        case ev.Replied() if event.message.text.strip() or event.correction:
            return "reply", f"{event.message.text}\n{event.correction or ''}".strip()
        case ev.CellStarted():
            return "cell", event.code
        case ev.CellEnded():
            if event.status == "waiting":
                return "still waiting, in the background", event.output
            images = f", {counted(len(event.images), 'image')}" if event.images else ""
            return f"{cell_ending(event.status)} in {format_duration(event.duration_s)}{images}", event.output
        case ev.Edited(is_watched=False):
            return f"edited {one_line(event.path, 300)}", event.diff
        case ev.FilesChanged():
            return changes.headline(event)
        case ev.Submitted():
            return "submitted", as_text(event.value)
        case ev.Retrying():
            return f"retry {event.attempt} in {format_duration(event.delay_s)}: {event.reason}", ""
        case ev.Compacted(is_fresh_start=True):
            return "started afresh, with a note of what was tried", event.summary
        case ev.Compacted():
            how = "a mechanical digest" if event.mechanical else "a summary"
            how = "the provider's own summary" if event.recap else how
            return f"compacted {event.tokens_before:,} tokens into {how}", event.summary
        case ev.Stripped():
            age = "new" if event.scope == "new" else "earlier"
            return f"the provider refused {age} {event.what} content, which is now left out", ""
        case ev.JobStarted() if event.kind in ("job", "service"):
            return f"{event.kind} {event.job} started", event.command
        case ev.GateRan():
            return (
                f"gate {'passed' if event.passed else 'failed'}: {event.gate}",
                "" if event.passed else event.output,
            )
        case ev.GoalChanged():
            return f"goal {event.status.replace('_', ' ')}", event.objective
        case ev.ScheduleChanged():
            return f"schedule {event.schedule.id} ({event.schedule.when}) is {event.schedule.status}", ""
        case ev.Paused():
            until = f"until {moment(event.until)}" if event.until else "for a person"
            return f"paused {until}: {event.reason}", ""
        case ev.ToolCalled():
            refusal = f" refused: {event.refused}" if event.refused else ""
            return f"tool {event.name}{refusal}", as_text(event.arguments)
        case ev.ToolReturned():
            return "tool returned" if event.ok else "tool failed", event.text
        case ev.ApprovalAsked(kind="plan"):
            return "proposes a plan", event.arguments
        case ev.ApprovalAsked():
            return f"asks to call {event.tool}", event.arguments
        case ev.ApprovalAnswered():
            return "approved" if event.approved else "denied", event.reason or ""
        case ev.QuestionAsked():
            return "asks", event.with_options
        case ev.Planned():
            return f"plan: {event.done} of {len(event.steps)} done", event.checklist
        case ev.Integrity():
            return f"integrity event ({event.kind.replace('_', ' ')}): {event.text}", ""
        case ev.Refined() if event.changes or event.note:
            return f"refinement {event.refinement or 'failed'}: {'; '.join(event.changes) or event.note}", ""
        case ev.Resumed():
            return "resumed", ""
        case ev.Interrupted():
            return "interrupted", ""
        case ev.Chosen(is_taken_over=True):
            return f"chose {event.name}. {event.reason}", ""
        case ev.Rewound(attempt=None):
            return f"rewound to event {event.to}", ""
        case ev.Renamed():
            return f"renamed to {event.name}", ""
        case ev.ProgressNoted():
            return f"progress: {event.text}", ""
        case ev.Moved():
            return f"moved from {event.old} to {event.new}", ""
        case ev.Notice():
            return f"note: {event.text}", ""
        case ev.NotifyRan(error=str(error)):
            return f"note: {error}", ""
        case ev.Settled():
            said = verdict(event.status, event.gated or None, len(event.warnings or ()))
            return said + (f": {event.reason}" if event.reason else ""), ""
    return None


def needs_person(event: ev.Paused | ev.QuestionAsked | ev.ApprovalAsked) -> str:
    """What a tree waits for, and how to give it."""
    if isinstance(event, ev.Paused):
        return event.reason
    if isinstance(event, ev.QuestionAsked):
        return f"It asks: {event.with_options}\nAnswer with `banyan send {event.session} TEXT`."
    approve, deny = (f"banyan {verb} {event.session} {event.id}" for verb in ("approve", "deny"))
    if event.kind == "plan":
        return f"Its plan awaits your approval. Answer with `{approve}` or `{deny} --reason TEXT`."
    arguments = one_line(event.arguments, 1000)
    return f"It asks to call {event.tool} with {arguments}. Answer with `{approve}` or `{deny}`."


def usage_table(report: UsageReport, most_sessions: int | None = None) -> str:
    """A row for each session and purpose. Sessions past `most_sessions` are added together."""
    sessions = list(dict.fromkeys(row.session for row in report.rows))
    shown = set(sessions[:most_sessions])
    calls: defaultdict[tuple[str, str, str], int] = defaultdict(int)
    usage: defaultdict[tuple[str, str, str], Usage] = defaultdict(Usage)
    for row in report.rows:
        who = (
            (row.session, row.name) if row.session in shown else ("", f"{len(sessions) - len(shown):,} more")
        )
        key = (*who, f"{row.purpose} (estimated)" if row.estimated else row.purpose)
        calls[key] += row.calls
        usage[key] += row.usage

    def cells(name: str, purpose: str, count: int, used: Usage) -> list[str]:
        counts = (count, used.input_tokens, used.cached_tokens, used.output_tokens)
        return [name, purpose, *(f"{each:,}" for each in counts), format_dollars(used.cost_usd)]

    rows = [["session", "purpose", "calls", "input", "cached", "output", "cost"]]
    rows += [cells(key[1], key[2], calls[key], usage[key]) for key in calls]
    if len(calls) != 1:
        rows.append(cells("total", "", sum(calls.values()), report))
    return table(rows, right=range(2, 7))


def spending_cells(usage: Usage) -> tuple[str, str]:
    """For a table's columns of tokens and cost."""
    return f"{usage.tokens:,}", format_dollars(usage.cost_usd)
