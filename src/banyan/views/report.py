"""A report in words: whole for a page, or cut down to one screen."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from banyan.core.display import harmless
from banyan.core.events import Status
from banyan.core.report import GateHistory, Report, Standing
from banyan.core.text import counted, listing, one_line
from banyan.core.units import format_dollars, format_duration
from banyan.views.changes import name_of, size_of

Tone = Literal["plain", "good", "warning", "bad"]

LABEL_WIDTH = 9
_MOST_MARKS = 12
_MOST_ITEMS = 200
_MOST_PROSE_LINES = 5
_ENDINGS: dict[Status | None, str] = {None: "running", "limit": "at a limit", "gate": "gate fails"}
"""Any other status is a word by itself."""


class Section(NamedTuple):
    label: str
    items: Sequence[str]
    tone: Tone = "plain"
    form: Literal["list", "prose", "command"] = "list"
    """A list has a line for each item. Prose is wrapped. A command is never cut, so that it can be pasted."""
    unlisted: int = 0


class Line(NamedTuple):
    label: str
    text: str
    tone: Tone

    def __str__(self) -> str:
        return f"{self.label:<{LABEL_WIDTH}}{self.text}"


def verdict(status: Status | None, gated: bool | None = None, warnings: int = 0) -> str:
    """A status as every front end words it, and how far a success was checked."""
    checked = {True: "gates passed", False: "unchecked", None: ""}[gated] if status == "done" else ""
    warned = counted(warnings, "warning") if warnings else ""
    return ", ".join(filter(None, [_ENDINGS.get(status, status), checked, warned]))


def tone_of(status: Status | None, gated: bool | None, warnings: int) -> Tone:
    if status in ("failed", "limit", "gate"):
        return "bad"
    return "warning" if warnings or status in ("paused", "interrupted") else "good" if gated else "plain"


def is_slight(report: Report) -> bool:
    """Whether `summary` says all that there is to say."""
    news = report.files, report.ignored, report.commits, report.gates, report.pending_lessons, report.warnings
    return report.status == "done" and not (any(news) or report.attempts or report.plan or report.questions)


def summary(report: Report) -> str:
    spent = _used(report)[: 2 if report.usage.cost_usd is None else 3]
    return " · ".join([f"{report.name}: {verdict(report.status, report.gated)}", "no files changed", *spent])


def opening(
    status: Status | None, gated: bool | None, reason: str | None, warnings: Sequence[str]
) -> Iterator[Section]:
    ending = verdict(status, gated, len(warnings))
    yield Section("Result", [ending], tone_of(status, gated, len(warnings)))
    if reason:
        yield Section("Why", [reason], form="prose")
    yield from (Section("Warning", [each], "warning", "prose") for each in warnings)


def sections(report: Report, *, has_ending: bool = True) -> Iterator[Section]:
    """Without `has_ending`, the caller shows the reason, the way to go on and the answer."""
    yield from opening(report.status, report.gated, report.reason if has_ending else None, report.warnings)
    if has_ending and report.answer:
        yield Section("It says", [report.answer], form="prose")
    if gates := sorted(report.gates, key=lambda each: each.passed):
        tone: Tone = "bad" if any(each.history and not each.passed for each in gates) else "plain"
        yield Section("Gates", [_gate(each) for each in gates], tone)
    if report.attempts:
        yield Section("Attempts", [_attempt(each) for each in report.attempts])
        yield from (
            Section("Chosen", [each.reason], form="prose") for each in report.attempts if each.is_chosen
        )
    yield _files(report)
    if report.commits:
        yield _list("Commits", [f"{each.id[:8]} {each.subject}" for each in reversed(report.commits)])
    if plan := report.plan:
        steps = plan.checklist.split("\n")[plan.done - 1 if 0 < plan.done < len(plan.steps) else 0 :]
        yield Section("Plan", [f"{plan.done} of {len(plan.steps)} done, by its own account", *steps])
    if asked := report.questions[::-1]:
        yield _list("Asked", [_exchange(each.question, each.answer) for each in asked])
    if lessons := report.pending_lessons:
        text = f"These await your review or a trial: {listing(lessons)}"
        yield Section("Lessons", [text], form="prose")
    yield Section("Used", [" · ".join(each.replace(" ", "\xa0") for each in _used(report))], form="prose")
    if has_ending and report.go_on:
        yield Section("Go on", [report.go_on], form="command")
    elif report.files:
        verbs = ["diff", "merge"] if report.branch and report.status == "done" else ["diff"]
        yield from (Section("Next", [f"banyan {verb} {report.session}"], form="command") for verb in verbs)
    if report.pending_lessons:
        yield Section("Next", ["banyan lessons list"], form="command")


def screen(report: Report, width: int = 80, height: int = 23, *, has_ending: bool = True) -> list[Line]:
    """Every section gets a line. They share what is left in turn, and a warning gets two shares."""
    room, parts = max(width - LABEL_WIDTH, 20), list(sections(report, has_ending=has_ending))
    parts[0] = parts[0]._replace(items=[f"{one_line(report.name, 26)}: {parts[0].items[0]}"])
    wholes = [_lines(each, room) for each in parts]
    shares, spare = [1] * len(parts), height - len(parts)
    turns = [*(at for at, each in enumerate(parts) if each.label in ("Used", "Warning")), *range(len(parts))]
    for at in turns * height:
        if spare > 0 and shares[at] < min(
            len(wholes[at]), _MOST_PROSE_LINES if parts[at].form == "prose" else height
        ):
            shares[at], spare = shares[at] + 1, spare - 1
    return [
        Line("" if number else part.label, text.replace("\xa0", " "), part.tone)
        for part, whole, share in zip(parts, wholes, shares, strict=True)
        for number, text in enumerate(_cut(part, whole, share, room))
    ]


def _lines(section: Section, room: int) -> list[str]:
    if section.form == "command":
        return [harmless(each) for each in section.items]
    texts = [harmless(re.sub(r"[^\S\xa0]+", " ", each[:5000]).strip()) for each in section.items]
    if section.form == "list":
        return [_fitted(each, room) for each in texts]
    room //= 2 if _cells(texts[0]) > len(texts[0]) else 1
    return textwrap.wrap(texts[0], room, break_on_hyphens=False) or [""]


def _cut(section: Section, lines: list[str], share: int, room: int) -> list[str]:
    if share == len(lines) and not section.unlisted:
        return lines
    *kept, last = lines[:share]
    if section.form != "list":
        return [*kept, _fitted(last, room - 2, mark="") + " …"]
    more = f" (and {len(lines) - share + section.unlisted:,} more)"
    return [*kept, _fitted(last, room - len(more)) + more]


def _fitted(text: str, room: int, mark: str = "…") -> str:
    if _cells(text) <= room:
        return text
    text = text[:room]
    while _cells(text) > room - len(mark):
        text = text[:-1]
    return text + mark


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


def _list(label: str, items: list[str]) -> Section:
    return Section(label, items[:_MOST_ITEMS], unlisted=len(items[_MOST_ITEMS:]))


def _exchange(question: str, answer: str | None) -> str:
    answer = "no answer" if answer is None else one_line(answer, 200)
    return f"{one_line(question, max(40, 68 - len(answer)))} → {answer}"


def _gate(gate: GateHistory) -> str:
    command = one_line(gate.command, 40)
    if not gate.history:
        return f"not run: {command}"
    state = "failed" if not gate.passed else "passed" if gate.is_current else "passed before later work"
    marks = "".join("✓" if each else "✗" for each in gate.history[-_MOST_MARKS:])
    runs = f"…{marks} in {len(gate.history):,} runs" if len(gate.history) > _MOST_MARKS else marks
    last_line = one_line(gate.output.rpartition("\n")[2].strip("= "), 200)
    return " · ".join(filter(None, [f"{state}: {command}", runs, last_line]))


def _attempt(attempt: Standing) -> str:
    state = "chosen" if attempt.is_chosen else verdict(attempt.status)
    added, removed = sum(each.added for each in attempt.files), sum(each.removed for each in attempt.files)
    facts = [
        f"{attempt.name} {attempt.session} {'integrity event' if attempt.integrity_events else state}",
        f"gates {attempt.gates_passed}/{attempt.gates}" if attempt.gates else "",
        f"+{added:,} -{removed:,}" if attempt.files else "",
        attempt.answer if attempt.status == "done" else attempt.reason,
    ]
    return " · ".join(filter(None, facts))


def _files(report: Report) -> Section:
    """The largest changes come first."""
    files = sorted(report.files, key=lambda each: -each.added - each.removed)
    added, removed = sum(each.added for each in files), sum(each.removed for each in files)
    total = f"{len(files):,} changed, +{added:,} -{removed:,}" if files else "no changes on record"
    if report.ignored:
        total = f"{total if files else 'none in git'}, and {len(report.ignored):,} that git ignores"
    total += f", on the branch {report.branch}" if report.branch else ""
    notes = [*((each, size_of(each)) for each in files), *((each, "ignored") for each in report.ignored)]
    lines = [f"{each.status} {_tail(name_of(each))} {note}".rstrip() for each, note in notes[:_MOST_ITEMS]]
    return Section("Files", [total, *lines], unlisted=len(notes[_MOST_ITEMS:]))


def _tail(path: str) -> str:
    return path if len(path) <= 48 else f"…{path[-47:]}"


def _used(report: Report) -> list[str]:
    usage, limits = report.usage, report.limits

    def count(number: int, noun: str) -> str:
        limit = limits.get(f"{noun}s")
        return counted(number, noun) if limit is None else f"{number:,} of {counted(limit, noun)}"

    time = format_duration(report.duration_s) + (
        f" of {format_duration(limits['time'])}" if "time" in limits else ""
    )
    cost = "cost unknown" if usage.cost_usd is None else format_dollars(usage.cost_usd)
    return [
        time,
        count(usage.tokens, "token") + (" (partly estimated)" if report.is_estimated else ""),
        cost + (f" of {format_dollars(limits['cost'])}" if "cost" in limits else ""),
        count(report.steps, "step"),
        *([count(report.turns, "turn")] if report.turns > 1 or "turns" in limits else []),
        *([counted(report.agents, "agent")] if report.agents > 1 else []),
    ]
