"""Lessons, in words for the person who reviews them."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from banyan.api.link import DaemonLink
from banyan.core import events as ev
from banyan.core.commands import History
from banyan.core.errors import UsageError
from banyan.core.lessons import Lesson, LessonView, Proof, latest
from banyan.core.text import counted, one_line, shorten
from banyan.learning import markdown
from banyan.views.wording import headline, moment

_MOST_CITED_EVENTS = 8
_MOST_CITED_CHARS = 1500


def status(lesson: Lesson) -> str:
    return "deleted" if lesson.deleted and lesson.status == "active" else lesson.status


def changes(versions: Sequence[Lesson], old: int | None = None, new: int | None = None) -> str:
    """A unified diff. By default, from the version that other runs see to the latest."""
    new = latest(versions).version if new is None else new
    if old is None:
        old = max(
            (each.version for each in versions if each.status == "active" and each.version < new), default=0
        )
    texts = ["", *("" if each.deleted else markdown.as_text(each) for each in versions)]
    if not (0 <= old < len(texts) and 0 <= new < len(texts)):
        raise UsageError(f"{versions[0].id} has versions 1 to {len(versions)}.")
    return "\n".join(
        difflib.unified_diff(
            texts[old].splitlines(), texts[new].splitlines(), f"v{old}", f"v{new}", lineterm=""
        )
    )


def track_record(lesson: LessonView) -> str:
    used = lesson.record
    seen = f"Seen by {counted(used.sessions, 'session')}: {used.done} ended done, {used.not_done} fell short."
    if lesson.kind != "skill":
        return seen
    return f"{seen} Called in {counted(used.calls, 'cell')}, and raised in {used.failures}."


def measured(proof: Proof) -> str:
    """A test's outcome, in a sentence or two."""
    form = ".0%" if 0 <= proof.before <= 1 and 0 <= proof.after <= 1 else ".3g"
    change = f"{proof.before:{form}} to {proof.after:{form}}"
    if proof.interval:
        change += " (95% interval of the change: {:+{form}} to {:+{form}})".format(*proof.interval, form=form)
    tasks = f"{proof.tasks:,} test tasks{proof.tasks_name and f' of {proof.tasks_name}'}"
    source = "claimed by the folder that it came from" if proof.claimed else "measured"
    when = proof.date and f", {proof.date}"
    return one_line(f"{source}{when}: {change} on {tasks}, with the model {proof.model} only", 500)


def provenance(version: Lesson) -> tuple[str, list[str]]:
    """Who wrote a version; then why, what was decided about it, and its flags."""
    events = ", ".join(map(str, version.evidence))
    facts = {
        "trigger": version.trigger,
        "evidence": events and f"events {events} in `banyan log {version.tree}`",
        "expected": version.expected,
        "test": version.proof and measured(version.proof),
        "results": version.proof and version.proof.results,
    }
    by = f"{version.author} {version.session or ''}".strip()
    return (
        f"v{version.version} {status(version)}, {moment(version.updated_at)}, by {by}, refinement {version.refinement}",
        [
            *(f"{name}: {text}" for name, text in facts.items() if text),
            *version.history,
            *(f"! {flag}" for flag in version.flags),
        ],
    )


class Citation(NamedTuple):
    event: int
    heading: str
    text: str


async def evidence(link: DaemonLink, lesson: Lesson) -> list[Citation]:
    """The events that it cites."""
    cited = []
    for number in lesson.evidence[:_MOST_CITED_EVENTS] if lesson.session else ():
        try:
            found = await link.look(History(lesson.session or "", number + 1, 1), list[ev.Event])
        except UsageError:  # Lessons outlive their trees.
            break
        if found and found[0].id == number and (said := _gist(found[0])):
            cited.append(Citation(number, said[0], shorten(said[1].strip(), _MOST_CITED_CHARS)))
    return cited


def _gist(event: ev.Event) -> tuple[str, str] | None:
    if isinstance(event, ev.Delivered):
        return "messages", "\n".join(item.text for item in event.items if item.source != "briefing")
    return headline(event)
