"""Working out a report. Repeats are averaged within their task first, so every task counts once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import get_args

from banyan.core.settings import LIMITS
from banyan.core.text import counted, listing
from banyan.core.usage import Usage
from banyan.evals.config import unequal_budgets
from banyan.evals.reports.arms import ArmResults, OutcomeName, cost_of, tokens_of
from banyan.evals.reports.curves import SPEND, progress, usual_spends
from banyan.evals.reports.learning import learning_curve
from banyan.evals.reports.schema import ArmReport, Axis, Difference, EvaluationReport, MeanUsage, Tally
from banyan.evals.results import Attempt, Share, usage_of
from banyan.measurement.statistics import Bounds, Estimate, best_of, bounds_of, compare, estimate, sign_test

_USUAL_K = (1, 2, 3, 5, 10, 20, 50, 100)
_COMPARED = {"benchmark": "benchmarks", "data_hash": "data", "version": "releases of Banyan"}


def analyse(
    arms: Sequence[ArmResults],
    baseline: ArmResults | None = None,
    spends: Mapping[Axis, Sequence[float]] | None = None,
    *,
    curves: bool = False,
) -> EvaluationReport:
    """The baseline is the first arm unless given. `spends` replaces the usual fixed spends."""
    attempts = [attempt for arm in arms for attempt in arm.scored]
    scores = [value for each in attempts for value in (_score(each), *(p.score for p in each.curve))]
    tops = {arm.manifest.top_score for arm in arms}
    bounds = bounds_of(scores, tops.pop() if len(tops) == 1 else None)
    fixed = {axis: sorted((spends or {}).get(axis) or usual_spends(arms, axis)) for axis in SPEND}
    others = [arm for arm in arms if arm is not (baseline or arms[0])]
    return EvaluationReport(
        [_arm_report(arm, bounds, fixed, curves) for arm in arms],
        [_difference(arm, baseline or arms[0], bounds) for arm in others],
        list(_notes(arms, bounds)),
    )


def _score(attempt: Attempt) -> float:
    assert attempt.score is not None
    return attempt.score


def _arm_report(
    arm: ArmResults, bounds: Bounds, fixed: Mapping[Axis, Sequence[float]], curves: bool
) -> ArmReport:
    outcomes = {
        outcome: _tally([line.attempt for line in arm.lines if line.outcome == outcome])
        for outcome in get_args(OutcomeName)
    }
    shares = {share: _mean_usage(arm, partial(_share, share)) for share in get_args(Share)}
    by_axis = {axis: progress(arm, axis, spends, bounds, curves) for axis, spends in fixed.items()}
    return ArmReport(
        name=arm.name,
        folder=str(arm.folder),
        benchmark=arm.manifest.benchmark,
        version=arm.manifest.version,
        data_hash=arm.manifest.data_hash,
        tasks=len(arm.manifest.tasks),
        repeats=arm.manifest.repeats,
        score=estimate(arm.means(_score).values(), bounds) if arm.scored else None,
        outcomes=outcomes | {"not_run": Tally(len(arm.not_run), 0, Usage())},
        with_integrity_events=sum(attempt.integrity_events > 0 for attempt in arm.standing),
        spent=sum((tally.spent for tally in outcomes.values()), Usage()),
        best_at=dict(_best_at(arm, bounds)),
        metrics={name: _metric(arm, name) for name in sorted({n for a in arm.scored for n in a.metrics})},
        tags=_by_tag(arm, bounds),
        per_task={share: usage for share, usage in shares.items() if usage},
        per_task_total=_mean_usage(arm, lambda attempt: attempt.own_usage),
        seconds=fmean(arm.means(lambda attempt: attempt.seconds).values()) if arm.scored else None,
        progress={axis: found for axis, found in by_axis.items() if found},
        learning=learning_curve(arm, bounds),
    )


def _tally(attempts: Sequence[Attempt]) -> Tally:
    return Tally(len(attempts), sum(attempt.own_usage is None for attempt in attempts), usage_of(attempts))


def _best_at(arm: ArmResults, bounds: Bounds) -> Iterator[tuple[int, Estimate]]:
    tasks = [list(map(_score, attempts)) for attempts in arm.units(arm.scored, by_task=True).values()]
    most = max(map(len, tasks), default=0)
    for k in sorted(k for k in {*_USUAL_K, most} if 0 < k <= most):
        bests = [best_of(scores, k) for scores in tasks if len(scores) >= k]
        yield k, estimate(bests, None if arm.by_repeat else bounds)


def _metric(arm: ArmResults, name: str) -> Estimate:
    """A metric that never varies may be a count as well as a share, so its range is not assumed."""
    values = {attempt.metrics[name] for attempt in arm.scored if name in attempt.metrics}
    means = arm.means(lambda attempt: attempt.metrics.get(name))
    return estimate(means.values(), bounds_of(values, 1) if len(values) > 1 else None)


def _by_tag(arm: ArmResults, bounds: Bounds) -> dict[str, dict[str, Estimate]]:
    groups: defaultdict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in arm.scored:
        for tag in attempt.tags.items():
            groups[tag].append(attempt)
    tags: dict[str, dict[str, Estimate]] = {}
    for name, value in sorted(groups):
        means = [fmean(map(_score, each)) for each in arm.units(groups[name, value]).values()]
        tags.setdefault(name, {})[value] = estimate(means, bounds)
    return tags


def _share(share: Share, attempt: Attempt) -> Usage | None:
    return attempt.spent.get(share, None if attempt.own_usage is None else Usage())


def _mean_usage(arm: ArmResults, share_of: Callable[[Attempt], Usage | None]) -> MeanUsage | None:
    """Over the scored attempts that were metered."""
    known = [usage for usage in map(share_of, arm.scored) if usage]
    if not known:
        return None

    def mean(name: str) -> float:
        return fmean(arm.means(lambda attempt: getattr(share_of(attempt), name, None)).values())

    cost_usd = None if any(usage.cost_usd is None for usage in known) else mean("cost_usd")
    return MeanUsage(mean("input_tokens"), mean("cached_tokens"), mean("output_tokens"), cost_usd)


def _difference(arm: ArmResults, baseline: ArmResults, bounds: Bounds) -> Difference:
    by_task = not (arm.by_repeat and arm.manifest.tasks == baseline.manifest.tasks)

    def changes(value: Callable[[Attempt], float | None]) -> list[float]:
        ours, theirs = (each.means(value, by_task=by_task) for each in (arm, baseline))
        return [round(ours[unit] - theirs[unit], 12) for unit in ours if unit in theirs]

    scores = compare(changes(_score), bounds)
    units = {unit for each in (arm, baseline) for unit in each.means(_score, by_task=by_task)}
    return Difference(
        arm=arm.name,
        baseline=baseline.name,
        score=scores.change,
        better=scores.better,
        worse=scores.worse,
        tied=scores.tied,
        unpaired=len(units) - scores.better - scores.worse - scores.tied,
        p_value=min(1, 2 * sign_test(max(scores.better, scores.worse), min(scores.better, scores.worse))),
        tokens=compare(changes(tokens_of)).change,
        cost_usd=compare(changes(cost_of)).change,
    )


def _dependence(arm: ArmResults) -> Iterator[str]:
    """Intervals over tasks take each as a separate piece of evidence."""
    caution = "so its attempts were not independent, and intervals over its tasks are too narrow."
    is_released_continual = not arm.manifest.tells_scores and arm.manifest.config.get("continual")
    if is_released_continual or any(attempt.position is not None for attempt in arm.scored):
        yield f"{arm.name}: it passed lessons from task to task, {caution}"
    groups = Counter({each.task: each.tags["group"] for each in arm.scored if "group" in each.tags}.values())
    if groups.total() > len(groups):
        yield f"{arm.name}: {groups.total():,} of its tasks come from {counted(len(groups), 'group')}, {caution}"


def _notes(arms: Sequence[ArmResults], bounds: Bounds) -> Iterator[str]:
    """What could mislead someone who reads only the means."""
    for arm in arms:
        failed = sum(line.outcome.endswith("failure") for line in arm.lines)
        counts = {"failed": failed, "not run": len(arm.not_run)}
        missing = [f"{count:,} {what}" for what, count in counts.items() if count]
        if missing:
            planned = len(arm.standing) + len(arm.not_run)
            yield f"{arm.name}: of {planned:,} attempts, {' and '.join(missing)}. Its score leaves them out."
        if suspect := sum(attempt.integrity_events > 0 for attempt in arm.scored):
            attempts = counted(suspect, "scored attempt")
            yield f"{arm.name}: {attempts} had integrity events. Read them before trusting it."
        if harmed := sum(attempt.failed_calls > 0 for attempt in arm.scored):
            yield f"{arm.name}: in {counted(harmed, 'scored attempt')} the provider failed a child or an llm call."
        if unmetered := sum(attempt.own_usage is None for attempt in arm.scored):
            yield f"{arm.name}: the spending of {counted(unmetered, 'scored attempt')} is unknown, and in no figure."
        yield from _dependence(arm)
    limits = {arm.name: {key: each for key, each in arm.settings.items() if key in LIMITS} for arm in arms}
    if budgets := unequal_budgets(limits):
        yield budgets
    for field, label in _COMPARED.items():
        if len(found := {getattr(arm.manifest, field) for arm in arms}) > 1:
            names = sorted(each[:12] if field == "data_hash" else each for each in found)
            yield f"The folders differ in their {label} ({listing(names)}). Tasks are paired by id."
    if any(arm.by_repeat for arm in arms):
        yield "With one task, intervals are over its repeats and say nothing of other tasks."
    if not bounds:
        yield "Scores have no known range, so intervals are Student's: too narrow for few, skewed scores."
    if len(arms) > 2:
        yield "Each interval stands alone. Among many differences, 1 in 20 may exclude zero by chance."
