"""The proposer: what it is given, and how its work becomes a candidate. It runs as an attempt does."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from banyan.agent.prompts import render
from banyan.core.events import Event
from banyan.core.lessons import Lesson
from banyan.core.text import one_line, shorten
from banyan.evals.benchmark import Task
from banyan.evals.learn.edits import MOST_EDITS, gold_of
from banyan.evals.learn.judging import Attempts, score_of
from banyan.evals.learn.record import LessonSet, Study
from banyan.evals.results import Attempt
from banyan.learning.editing import slug
from banyan.views import items
from banyan.views.fold import transcript

EventsOf = Callable[[Attempt], Sequence[Event]]

_CHEATED = "This attempt had an integrity event, so it scores 0 and its trace is withheld."
_TRACED = (
    items.MailItem,
    items.ThoughtItem,
    items.ReplyItem,
    items.CellItem,
    items.GateItem,
    items.SubmissionItem,
)
_SMALL_TEXT_CHARS = 300


def agents_task(study: Study, tasks: Mapping[str, Task], training: Attempts, events_of: EventsOf) -> Task:
    """Of validation it gets only totals, and of the test nothing."""
    attempts = [
        {
            "prompt": tasks[name].prompt,
            "score": score_of(attempt),
            "note": _CHEATED if attempt.integrity_events else attempt.reason,
            "expected": gold_of(tasks[name]).get("answer"),
            "response": None if attempt.integrity_events else attempt.response,
            "usage": attempt.usage,
            "trace": "" if attempt.integrity_events else _trace(events_of(attempt)),
        }
        for name, attempt in training.items()
    ]
    context = {"attempts": attempts, "baseline": study.baseline, "earlier_rounds": study.rounds}
    prompt = render("learn", model=study.model, most_edits=str(MOST_EDITS))
    return Task(id="", prompt=prompt, context=msgspec.to_builtins(context))


def _trace(events: Sequence[Event]) -> str:
    parts = []
    for item in transcript(events):
        if isinstance(item, _TRACED):
            whose = "" if item.session == events[0].session else f" of the child {item.session}"
            parts.append(
                f"[{item.heading or type(item).__name__.removesuffix('Item')}{whose}]\n{_text(item)}"
            )
    return "\n\n".join(parts)


def _text(item: items.Item) -> str:
    if isinstance(item, items.MailItem):
        return "\n".join(letter.text for letter in item.letters)
    if isinstance(item, items.CellItem | items.GateItem):
        return f"{item.text}\n[Output]\n{item.output}"
    return item.text


def questions(
    number: int, tasks: Mapping[str, Task], failed: Sequence[Attempt], events_of: EventsOf
) -> list[Task]:
    """A small model cannot drive `rlm.harness`. It is asked for one rule for each common kind of failure.

    Each round shows it another example of the kind.
    """
    kinds: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in failed:
        if not attempt.integrity_events:
            kinds[re.sub(r"[\d.,]+|'.*?'|\".*?\"", "", attempt.note or tasks[attempt.task].prompt)].append(
                attempt
            )
    commonest = sorted(kinds.values(), key=len, reverse=True)[:MOST_EDITS]
    examples = [kind[(number - 1) % len(kind)] for kind in commonest]
    return [Task(id="", prompt=_question(tasks[each.task], each, events_of(each))) for each in examples]


def _question(task: Task, attempt: Attempt, events: Sequence[Event]) -> str:
    cells = [item for item in transcript(events) if isinstance(item, items.CellItem)]
    # With the task's own numbers in sight, it writes a rule for that one task.
    parts: dict[str, Any] = {"Task": re.sub(r"\d+", "N", task.prompt)}
    if not attempt.note:
        parts |= {"Its code": cells[-1].text, "The output": cells[-1].output} if cells else {}
        parts |= {"Its answer": attempt.response, "The right answer": gold_of(task).get("answer")}
    parts["Feedback"] = re.sub(r"^The check exited with \d+\. ", "", attempt.note)
    lines = (
        f"{name}: {shorten(str(text).strip(), _SMALL_TEXT_CHARS)}" for name, text in parts.items() if text
    )
    return render("small_learn", failure="\n".join(lines))


def with_rules(lessons: LessonSet, replies: Iterable[str]) -> LessonSet:
    """`lessons`, and the first line of each reply as a rule, unless it only repeats the prompt's example."""
    example = render("small_learn", failure="")
    found, now = {(each.kind, each.name): each for each in lessons}, time.time()
    for reply in replies:
        rule = one_line(
            re.sub(r"^\W*rule\W+", "", reply.strip(), flags=re.IGNORECASE).partition("\n")[0], 400
        )
        if rule not in example and (name := slug(title := " ".join(rule.split()[:8]))):
            lesson = Lesson(
                id=name,
                name=name,
                kind="prompt",
                title=title,
                content=rule,
                path="policy",
                scope="project",
                owner="",
                version=1,
                status="active",
                refinement="",
                author="agent",
                created_at=now,
                updated_at=now,
            )
            found.setdefault(("prompt", name), lesson)
    return tuple(found.values())
