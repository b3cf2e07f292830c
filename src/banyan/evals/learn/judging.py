"""Whether one set of lessons did better than another, from their attempts at the same tasks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from banyan.core.usage import Usage
from banyan.evals.learn.record import FinalTest
from banyan.evals.results import Attempt, usage_of
from banyan.measurement.statistics import bounds_of, compare, sign_test

Attempts = Mapping[str, Attempt]
"""By task. A task whose attempt has no score is left out."""

_CLEAR_SAVING = 0.2
_TOLERATED_LOSS = 0.2
_SAVING_P = 0.05


def score_of(attempt: Attempt) -> float:
    """Cheating is no success."""
    score = attempt.score or 0.0
    return min(score, 0.0) if attempt.integrity_events else score


def mean_score(attempts: Iterable[Attempt]) -> float:
    return fmean([*map(score_of, attempts)] or [0.0])


def size_of(usage: Usage) -> float:
    """Dollars if there is a price. Otherwise all tokens, since the attempt that comes second finds more cached."""
    return usage.cost_usd or usage.tokens + usage.cached_tokens


class Pairs:
    """The tasks at which both sets have a score. The tasks of one of `groups` are averaged into one pair."""

    def __init__(self, old: Attempts, new: Attempts, groups: Sequence[Sequence[str]] = ()) -> None:
        shared = ([task for task in group if task in old and task in new] for group in groups or zip(new))
        both = [([old[task] for task in tasks], [new[task] for task in tasks]) for tasks in shared if tasks]
        self.before, self.after = ([mean_score(pair[side]) for pair in both] for side in (0, 1))
        self.gains = [after - before for before, after in zip(self.before, self.after, strict=True)]
        self._spent = [(size_of(usage_of(before)), size_of(usage_of(after))) for before, after in both]
        self.has_new_cheating = any(
            each.integrity_events and not (task in old and old[task].integrity_events)
            for task, each in new.items()
        )

    @property
    def lead(self) -> float:
        return round(math.fsum(self.gains), 9)

    @property
    def saving(self) -> float:
        before, after = (sum(pair[side] for pair in self._spent) for side in (0, 1))
        return 1 - after / before if before else 0.0

    @property
    def looks_cheaper(self) -> bool:
        """To fail sooner is no saving."""
        return self.saving >= _CLEAR_SAVING and any(self.after)

    def is_cheaper(self, needed_p: float = _SAVING_P) -> bool:
        savings = compare([before - after for before, after in self._spent])
        return self.looks_cheaper and sign_test(savings.better, savings.worse) <= needed_p

    def noise_floor(self, noise: float) -> float:
        """The standard deviation that the lead has when the two sets are alike.

        A greedy model has no noise, and yet any change to its prompt wins some tasks and loses as many.
        """
        churn = 2 * sum(gain**2 for gain in self.gains if gain < 0)
        return math.sqrt(max(len(self.gains) * noise, churn))

    def is_better(self, noise: float) -> bool:
        return self.lead > self.noise_floor(noise) or (self.lead >= 0 and self.is_cheaper())

    def __str__(self) -> str:
        counts = compare(self.gains)
        cheaper = f", for {self.saving:.0%} less" if self.looks_cheaper else ""
        return f"{counts.better} better and {counts.worse} worse of {len(self.gains)}{cheaper}"


def final_test(pairs: Pairs, top_score: float | None, needed_p: float) -> FinalTest:
    """There are two ways to be shown, and each may err with `needed_p`."""
    bounds = bounds_of([*pairs.before, *pairs.after], top_score)
    counts = compare(pairs.gains, bounds)
    change, p_value = counts.change, sign_test(counts.better, counts.worse)
    assert change is not None
    scale = bounds[1] if bounds else max(map(abs, pairs.before))
    is_no_worse = pairs.lead >= 0 and (change.low or 0) >= -_TOLERATED_LOSS * scale
    if pairs.has_new_cheating:
        is_shown, reason = False, "The learned set had an integrity event on the test."
    elif p_value <= needed_p and pairs.lead > 0:
        is_shown, reason = True, "The learned set did better on tasks that it never saw."
    elif is_no_worse and pairs.is_cheaper(needed_p):
        is_shown, reason = (
            True,
            "The learned set did no worse on tasks that it never saw, and is clearly cheaper.",
        )
    elif pairs.lead > 0:
        is_shown, reason = (
            False,
            "The learned set was ahead on the test, but by no more than chance could give.",
        )
    else:
        is_shown, reason = False, "The learned set did no better on the test."
    return FinalTest(
        before=fmean(pairs.before),
        after=fmean(pairs.after),
        change=change,
        better=counts.better,
        worse=counts.worse,
        p_value=p_value,
        needed_p=needed_p,
        saving=pairs.saving,
        is_shown=is_shown,
        reason=reason,
    )
