"""Judging a trial from its pairs: the same task, run with a lesson and without it."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

_Z = statistics.NormalDist().inv_cdf(0.975)
# Student's t at 97.5%, where the expansion below is too low.
_T_FOR_FEW = {1: 12.706, 2: 4.303, 3: 3.182}
FALSE_PROMOTIONS = 0.05


class Attempt(NamedTuple):
    passed: bool
    tokens: int
    cost_usd: float | None


class Pair(NamedTuple):
    without: Attempt
    with_it: Attempt


class Change(Struct, frozen=True):
    """A mean change for one task, with its 95% interval. One pair gives none."""

    mean: float
    low: float | None
    high: float | None


class Verdict(Struct, frozen=True):
    pairs: int
    passed_without: int
    passed_with: int
    success: Change
    tokens: Change
    cost_usd: Change | None
    p_value: float
    needed_p: float
    promoted: bool


def judge(pairs: Sequence[Pair], earlier_trials: int = 0) -> Verdict:
    """An exact one-sided sign test on the pairs that differ.

    The first trial may spend half of the allowed error and each later one half of the rest, so that trying
    again and again cannot promote more than 5% of useless lessons.
    """
    helped = sum(pair.with_it.passed > pair.without.passed for pair in pairs)
    hurt = sum(pair.with_it.passed < pair.without.passed for pair in pairs)
    p_value = sum(math.comb(helped + hurt, k) for k in range(helped, helped + hurt + 1)) / 2 ** (
        helped + hurt
    )
    needed_p = FALSE_PROMOTIONS / 2 ** (earlier_trials + 1)
    costs = [a.cost_usd - b.cost_usd for b, a in pairs if a.cost_usd is not None and b.cost_usd is not None]
    return Verdict(
        pairs=len(pairs),
        passed_without=sum(pair.without.passed for pair in pairs),
        passed_with=sum(pair.with_it.passed for pair in pairs),
        success=_change_in_rate(helped, hurt, len(pairs)),
        tokens=_change([pair.with_it.tokens - pair.without.tokens for pair in pairs]),
        cost_usd=_change(costs) if len(costs) == len(pairs) else None,
        p_value=p_value,
        needed_p=needed_p,
        promoted=p_value <= needed_p,
    )


def _change_in_rate(helped: int, hurt: int, pairs: int) -> Change:
    """Bonett and Price's interval for paired proportions: Wald's, with one more pair going each way."""
    up, down = (helped + 1) / (pairs + 2), (hurt + 1) / (pairs + 2)
    margin = _Z * math.sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    return Change((helped - hurt) / max(pairs, 1), max(-1, up - down - margin), min(1, up - down + margin))


def _change(differences: Sequence[float]) -> Change:
    mean, freedom = statistics.fmean(differences or [0]), len(differences) - 1
    if freedom < 1:
        return Change(mean, None, None)
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    margin = _T_FOR_FEW.get(freedom, t) * statistics.stdev(differences) / math.sqrt(len(differences))
    return Change(mean, mean - margin, mean + margin)
