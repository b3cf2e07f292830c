"""A report as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from msgspec.structs import asdict

from banyan.core.display import harmless
from banyan.core.text import shorten
from banyan.core.usage import Usage
from banyan.evals.reports.arms import ArmResults
from banyan.evals.reports.schema import ArmReport, EvaluationReport, MeanUsage
from banyan.evals.results import Attempt, Share
from banyan.measurement.statistics import Estimate

Cell = str | float | None

# Also the full-width signs, which some spreadsheets read as the usual ones.
_FORMULA = re.compile("\\s*[-=+@\uff1d\uff0b\uff0d\uff20]|\t")
_MOST_CELL_CHARS = 30_000


def figures(report: EvaluationReport) -> bytes:
    """A row for each figure."""
    rows = [[arm.name, *row] for arm in report.arms for row in _arm_rows(arm)]
    for each in report.differences:
        changes = {"score": each.score, "tokens": each.tokens, "cost_usd": each.cost_usd}
        rows += [
            [each.arm, *_row(f"{name}_difference", each.baseline, change)] for name, change in changes.items()
        ]
        rows.append([each.arm, *_row("sign_test_p", each.baseline, each.p_value)])
    return _csv([["arm", "measure", "detail", "value", "low", "high", "n"], *rows])


def attempts(arms: Sequence[ArmResults]) -> bytes:
    """A row for each attempt, whether it was scored, failed, was superseded or has not been run."""
    rows: list[dict[str, Cell]] = []
    for arm in arms:
        rows += [{"arm": arm.name, "outcome": line.outcome} | _fields(line.attempt) for line in arm.lines]
        rows += arm.not_run
    columns = list(
        dict.fromkeys(["arm", "task", "repeat", "outcome", "score", *(c for r in rows for c in r)])
    )
    return _csv([columns, *([row.get(column) for column in columns] for row in rows)])


def _row(measure: str, detail: Cell, value: Estimate | float | None) -> list[Cell]:
    if isinstance(value, Estimate):
        return [measure, detail, value.mean, value.low, value.high, value.n]
    return [measure, detail, value, None, None, None]


def _usage_rows(prefix: str, detail: str, usage: Usage | MeanUsage | None) -> list[list[Cell]]:
    return [_row(f"{prefix}_{name}", detail, value) for name, value in asdict(usage).items()] if usage else []


def _arm_rows(arm: ArmReport) -> Iterator[list[Cell]]:
    yield _row("score", None, arm.score)
    for outcome, tally in arm.outcomes.items():
        yield _row("attempts", outcome, tally.attempts)
        if tally.attempts > tally.unmetered and outcome != "not_run":
            yield from _usage_rows("spent", outcome, tally.spent)
        if tally.unmetered:
            yield _row("unmetered_attempts", outcome, tally.unmetered)
    yield _row("with_integrity_events", None, arm.with_integrity_events)
    yield from (_row("best_at", k, best) for k, best in arm.best_at.items())
    yield from (_row("metric", name, mean) for name, mean in arm.metrics.items())
    for tag, values in arm.tags.items():
        yield from (_row("score_by_tag", f"{tag}: {value}", score) for value, score in values.items())
    yield from (_row(f"learning_{stage.split}", stage.first, stage.value) for stage in arm.learning)
    for axis, progress in arm.progress.items():
        yield from (_row(f"score_at_{axis}", level.spend, level.value) for level in progress.fixed)
        measure = f"plateau_at_{axis}" if progress.plateau.reached else f"plateau_at_{axis}_not_reached"
        yield _row(measure, progress.plateau.spend, progress.plateau.value)
    for share, usage in (*arm.per_task.items(), ("total", arm.per_task_total)):
        yield from _usage_rows("per_task", share, usage)
    yield _row("per_task_seconds", None, arm.seconds)


def _fields(attempt: Attempt) -> dict[str, Cell]:
    plain = ("task", "repeat", "score", "seed", "seconds", "integrity_events", "reason", "trajectory")
    fields: dict[str, Cell] = {name: getattr(attempt, name) for name in (*plain, "response", "failed_calls")}
    if usage := attempt.own_usage:
        fields |= asdict(usage)
        for share in get_args(Share):
            spent = asdict(attempt.spent.get(share, Usage()))
            fields |= {f"{share}_{name}": value for name, value in spent.items()}
    fields |= {f"metric_{name}": value for name, value in attempt.metrics.items()}
    return fields | {f"tag_{name}": value for name, value in attempt.tags.items()}


def _csv(rows: Iterable[Sequence[Cell]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_inert(cell) for cell in row] for row in rows)
    # Excel needs the byte order mark to read UTF-8. Other readers are spared it where they can be.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _inert(cell: Cell) -> Cell:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    if not isinstance(cell, str):
        return cell
    text = shorten(harmless(cell), _MOST_CELL_CHARS)
    return f"'{text}" if _FORMULA.match(text) else text
