"""A report as tables of text, which the terminal and the page both show."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from banyan.core.display import harmless, table
from banyan.core.text import listing, one_line
from banyan.core.units import format_dollars, format_duration
from banyan.core.usage import Usage
from banyan.evals.reports.schema import ArmReport, Axis, Difference, EvaluationReport, MeanUsage, Stage
from banyan.measurement.statistics import Estimate

_USAGE = ("input", "cached", "output", "cost")
_MOST_TAG_VALUES = 30
_MOST_PLACES = 10
_NONE = "-"


class Table(Struct, frozen=True):
    title: str
    header: Sequence[str]
    rows: list[list[str]]
    labels: int = 1
    """How many columns, from the left, hold words. The rest hold numbers."""
    caption: str = ""
    is_brief: bool = False
    """It is part of the summary too."""


def title(report: EvaluationReport) -> str:
    return listing(dict.fromkeys(arm.benchmark for arm in report.arms))


def in_terminal(report: EvaluationReport, *, brief: bool = False) -> str:
    parts = [drawn(each, brief=brief) for each in tables(report) if each.is_brief or not brief]
    notes = "\n".join(f"Note: {one_line(note, 400)}" for note in report.notes)
    return harmless("\n\n".join(filter(None, (one_line(title(report), 200), *parts, notes))))


def format_usage(usage: Usage) -> str:
    cost = f" and {format_dollars(usage.cost_usd)}" if usage.cost_usd else ""
    return f"{usage.tokens:,} tokens{cost}"


def drawn(each: Table, *, brief: bool = False) -> str:
    rows = [[one_line(harmless(cell), 60) for cell in row] for row in (each.header, *each.rows)]
    body = table(rows, right=range(each.labels, len(each.header)))
    return "\n".join(filter(None, (each.title, body, "" if brief else each.caption)))


def tables(report: EvaluationReport) -> list[Table]:
    arms = report.arms
    scores = Table(
        "Scores",
        ("arm", "score", "95% interval", "n", "tokens/task", "cost/task", "time/task"),
        [[arm.name, *_figure(arm.score), *_per_task(arm)] for arm in arms],
        caption="n counts tasks; repeats are averaged first. Tokens are uncached input plus output.",
        is_brief=True,
    )
    outcomes = Table(
        "Attempts and all spending",
        ("arm", "outcome", "attempts", *_USAGE),
        [row for arm in arms for row in _outcomes(arm)],
        labels=2,
        caption="Only attempts that were scored or ended at a limit enter the score.",
        is_brief=True,
    )
    costs = Table(
        "Cost per task",
        ("arm", "share", *_USAGE),
        [row for arm in arms for row in _shares(arm)],
        labels=2,
        caption="The mean for one scored attempt. Input is uncached.",
    )
    every = [
        scores,
        *_differences(report.differences),
        _learning(arms),
        outcomes,
        *_details(arms),
        *_by_spend(arms),
        costs,
    ]
    return [each for each in every if each.rows]


def _learning(arms: Sequence[ArmReport]) -> Table:
    def after(stage: Stage) -> str:
        return f"{stage.first:,}" if stage.first == stage.last else f"{stage.first:,} to {stage.last:,}"

    return Table(
        "Learning curve",
        ("arm", "split", "tasks learned from", "mean", "95% interval", "n"),
        [[arm.name, each.split, after(each), *_figure(each.value)] for arm in arms for each in arm.learning],
        labels=2,
        caption="n counts repeats, since the attempts of one repeat share their lessons.",
        is_brief=True,
    )


def _details(arms: Sequence[ArmReport]) -> Iterator[Table]:
    repeated = (arm for arm in arms if len(arm.best_at) > 1)
    yield _breakdown(
        "Best@k",
        "k",
        [(arm, str(k), best) for arm in repeated for k, best in arm.best_at.items()],
        "The expected best of k attempts, over the tasks that have k scores.",
    )
    yield _breakdown("Metrics", "metric", [(arm, *each) for arm in arms for each in arm.metrics.items()])
    by_tag = [
        (arm, f"{tag}: {value}", score)
        for arm in arms
        for tag, values in arm.tags.items()
        if len(values) <= _MOST_TAG_VALUES
        for value, score in values.items()
    ]
    yield _breakdown("Score by tag", "tag", by_tag)


def _by_spend(arms: Sequence[ArmReport]) -> Iterator[Table]:
    fixed, plateaus = [], []
    for arm in arms:
        for axis, progress in arm.progress.items():
            fixed += [(arm, _spend(axis, level.spend), level.value) for level in progress.fixed]
            start, plateau = _spend(axis, progress.plateau.spend), progress.plateau
            plateaus.append((arm, start if plateau.reached else f"{start} (not reached)", plateau.value))
    caption = "Each attempt counts with the score that it had by then, or 0 if it had none."
    yield _breakdown("Score at a fixed spend", "spend/attempt", fixed, caption)
    caption = "From this spend on, the score stays within 5% of its final value."
    yield _breakdown("Plateau", "from", plateaus, caption)


def _figure(figure: Estimate | None, sign: str = "", places: int | None = None) -> list[str]:
    if figure is None:
        return [_NONE, _NONE, "0"]
    if places is None:
        places = 0 if abs(figure.mean) >= 1000 else 1 if abs(figure.mean) >= 10 else 3
    numbers = [each for each in (figure.mean, figure.low, figure.high) if each is not None]
    if places and (largest := round(max(map(abs, numbers)), _MOST_PLACES)):
        places = max(places, 1 - math.floor(math.log10(largest)))  # Two digits, however small it is.
    mean, *ends = (f"{each:{sign}z,.{min(places, _MOST_PLACES)}f}" for each in numbers)
    return [mean, " to ".join(ends) or _NONE, f"{figure.n:,}"]


def _spend(axis: Axis, amount: float) -> str:
    return f"{amount:,.0f} tokens" if axis == "tokens" else format_dollars(amount)


def _usage(usage: Usage | MeanUsage) -> list[str]:
    counts = (usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    return [*(f"{count:,.0f}" for count in counts), format_dollars(usage.cost_usd)]


def _per_task(arm: ArmReport) -> list[str]:
    if arm.seconds is None:
        return [_NONE] * 3
    usage = arm.per_task_total
    tokens = f"{usage.input_tokens + usage.output_tokens:,.0f}" if usage else "unknown"
    return [tokens, format_dollars(usage.cost_usd if usage else None), format_duration(arm.seconds)]


def _breakdown(
    name: str, column: str, found: Sequence[tuple[ArmReport, str, Estimate]], caption: str = ""
) -> Table:
    """Rows with the same label stand together, so that arms can be compared."""
    groups: dict[str, list[list[str]]] = {}
    for arm, label, figure in found:
        groups.setdefault(label, []).append([label, arm.name, *_figure(figure)])
    rows = [row for group in groups.values() for row in group]
    return Table(name, (column, "arm", "mean", "95% interval", "n"), rows, 2, caption)


def _differences(differences: Sequence[Difference]) -> Iterator[Table]:
    def verdict(score: Estimate | None) -> str:
        if score is None:
            return "no task in common"
        return "better" if (score.low or 0) > 0 else "worse" if (score.high or 0) < 0 else "not shown"

    if not differences:
        return
    baseline = one_line(differences[0].baseline, 60)
    yield Table(
        f"Paired difference from {baseline}",
        ("arm", "verdict", "score", "95% interval", "n", "up/tied/down", "sign p"),
        [
            [
                *(each.arm, verdict(each.score), *_figure(each.score, "+")),
                *(f"{each.better}/{each.tied}/{each.worse}", f"{each.p_value:.2g}"),
            ]
            for each in differences
        ],
        labels=2,
        caption='On tasks that both arms scored. "Not shown" means that the interval does not exclude 0.',
        is_brief=True,
    )
    yield Table(
        f"Paired spending per task, against {baseline}",
        ("arm", "measure", "change", "95% interval", "n"),
        [
            [each.arm, name, *_figure(change, "+", places)]
            for each in differences
            for name, change, places in (("tokens", each.tokens, 0), ("US dollars", each.cost_usd, 4))
            if change
        ],
        labels=2,
    )


def _outcomes(arm: ArmReport) -> Iterator[list[str]]:
    tallies = {name: tally for name, tally in arm.outcomes.items() if tally.attempts}
    for name, tally in tallies.items():
        is_unknown = tally.unmetered == tally.attempts
        spent = [_NONE] * 4 if name == "not_run" else ["unknown"] * 4 if is_unknown else _usage(tally.spent)
        yield [arm.name, name.replace("_", " "), f"{tally.attempts:,}", *spent]
    if sum(tally.spent != Usage() for tally in tallies.values()) > 1:
        attempts = sum(tally.attempts for tally in tallies.values())
        yield [arm.name, "total", f"{attempts:,}", *_usage(arm.spent)]


def _shares(arm: ArmReport) -> Iterator[list[str]]:
    own = [(name, usage) for name, usage in arm.per_task.items() if name != "judge"]
    for name, usage in (*own, ("total", arm.per_task_total), ("judge (apart)", arm.per_task.get("judge"))):
        if usage and usage != MeanUsage(0, 0, 0, 0):
            yield [arm.name, name, *_usage(usage)]
