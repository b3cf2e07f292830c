"""A study as tables, for the terminal and for its page."""

from collections.abc import Iterator
from typing import Any

from banyan.core.display import harmless
from banyan.core.text import one_line
from banyan.core.usage import Usage
from banyan.evals.learn.edits import edits_between
from banyan.evals.learn.judging import size_of
from banyan.evals.learn.record import LessonEdit, Round, Study
from banyan.evals.reports.tables import Table, drawn
from banyan.pages.document import document
from banyan.views.wording import spending_cells


def headline(study: Study) -> str:
    if study.test:
        return f"{study.verdict.capitalize()}. {study.test.reason}"
    if study.stopped and not edits_between(study.start, study.best):
        return f"Not shown. No candidate was kept, so the test is still sealed. {study.stopped}"
    return "The study is not finished."


def round_line(ended: Round) -> str:
    edits = "".join(f"\n  {_edit_title(ended, edit)}: {one_line(edit.content, 200)}" for edit in ended.edits)
    return f"{_round_title(ended)}. {ended.reason}{edits}"


def _round_title(ended: Round) -> str:
    if ended.number:
        return f"Round {ended.number}: {ended.verdict}"
    return f"Pruning: {'not needed' if ended.verdict == 'kept' else 'needed'}"


def _edit_title(ended: Round, edit: LessonEdit) -> str:
    return f"{edit.action} {edit.kind} {edit.name}" if ended.number else f"{edit.kind} {edit.name}"


def in_terminal(study: Study) -> str:
    found = [drawn(each) for each in tables(study)]
    edits = "\n".join(map(round_line, study.rounds))
    notes = "\n".join(f"Note: {one_line(note, 400)}" for note in study.notes)
    return harmless("\n\n".join(filter(None, (_about(study), edits, *found, notes, headline(study)))))


def summary(study: Study) -> dict[str, Any]:
    """For --json."""
    test, details = study.test, ("refinement", "test", "best_of", "rounds", "notes", "spent")
    scores = {"before": test and test.before, "after": test and test.after, "interval": study.interval}
    facts = {name: getattr(study, name) for name in details}
    return {"verdict": study.verdict, **scores, "reason": headline(study), **facts}


def page_data(study: Study) -> dict[str, Any]:
    """What the page draws. The curve is the validation score of the best set, after each amount spent."""
    is_priced = bool(study.spent.cost_usd)
    curve = [(spent.cost_usd if is_priced else spent.tokens, score) for _, spent, score in _curve(study)]
    return {
        "title": f"Learning on {study.tasks_name}",
        "about": _about(study),
        "headline": headline(study),
        "notes": study.notes,
        "tables": tables(study),
        "rounds": [
            {
                "title": _round_title(each),
                "reason": each.reason,
                "edits": [(_edit_title(each, edit), edit.content, edit.code) for edit in each.edits],
            }
            for each in study.rounds
        ],
        "axis": "cost_usd" if is_priced else "tokens",
        "curve": curve,
    }


def page(study: Study) -> bytes:
    data = page_data(study)
    return document(data["title"], "exported_study.js", data)


def tables(study: Study) -> list[Table]:
    noise = study.baseline.noise if study.baseline else 0
    curve = Table(
        "Learning curve",
        ("after", "validation", "tokens", "cost"),
        [[name, f"{score:.3f}", *spending_cells(spent)] for name, spent, score in _curve(study)],
        caption=f"The best set's score. Validation chose it, so the score flatters it. The noise is {noise:.2f}.",
    )
    test = Table(
        "Sealed test",
        ("lessons", "score", "change", "95% interval", "better", "worse", "p"),
        list(_test_rows(study)),
        caption=_test_caption(study),
    )
    return [each for each in (curve, test) if each.rows]


def _about(study: Study) -> str:
    split = study.split
    teacher = "" if study.teacher == study.model else f", taught by {study.teacher}"
    sizes = (
        f"{len(split.train)} training, {len(split.validation)} validation and {len(split.test)} test tasks"
    )
    return one_line(f"{study.tasks_name} with {study.model}{teacher}: {sizes}", 300)


def _curve(study: Study) -> Iterator[tuple[str, Usage, float]]:
    if study.baseline:
        yield "baseline", study.baseline.spent, (score := study.baseline.validation)
        for each in study.rounds:
            if each.verdict == "kept" and each.validation is not None:
                score = each.validation
            yield f"round {each.number}" if each.number else "pruning", each.spent, score


def _test_rows(study: Study) -> Iterator[list[str]]:
    if test := study.test:
        change = test.change
        interval = "-" if change.low is None else f"{change.low:+.3f} to {change.high:+.3f}"
        counts = [str(test.better), str(test.worse), f"{test.p_value:.2g}"]
        yield ["at the start", f"{test.before:.3f}", "-", "-", "-", "-", "-"]
        yield ["learned", f"{test.after:.3f}", f"{change.mean:+.3f}", interval, *counts]
        if sampled := study.best_of:
            score = sampled.score.mean
            yield [
                f"start, best of {sampled.n}",
                f"{score:.3f}",
                f"{score - test.before:+.3f}",
                "-",
                "-",
                "-",
                "-",
            ]


def _test_caption(study: Study) -> str:
    if not (test := study.test):
        return ""
    cost = f"{abs(test.saving):.0%} {'less' if test.saving > 0 else 'more'}"
    caption = f"n = {test.change.n}, and p must be at most {test.needed_p:.2g}. With the lessons, a task costs {cost}."
    if sampled := study.best_of:
        share = size_of(sampled.spent) / (size_of(sampled.allowance) or 1)
        caption += f"\nBest of {sampled.n} lets the scorer choose, and cost {share:.0%} of what learning did."
    return caption
