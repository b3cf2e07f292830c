"""What several scorers do with a reply."""

import math
from collections.abc import Iterable, Mapping, Sequence


def without_thinking(reply: str) -> str:
    """What follows the last `</think>`, or precedes a `<think>` that never closes."""
    _, closed, rest = reply.rpartition("</think>")
    return rest if closed else reply.partition("<think>")[0]


def f1(given: Iterable[object], gold: Iterable[object]) -> float:
    """F1 of two sets. Two empty sets agree."""
    ours, theirs = set(given), set(gold)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0


def ndcg(ranking: Sequence[str], gains: Mapping[str, float], depth: int) -> float:
    """With linear gain, for a ranking without repeats."""

    def discounted(values: Sequence[float]) -> float:
        return math.fsum(value / math.log2(rank + 1) for rank, value in enumerate(values[:depth], 1))

    ideal = discounted(sorted((gain for gain in gains.values() if gain > 0), reverse=True))
    return discounted([max(gains.get(each, 0), 0) for each in ranking]) / ideal if ideal else 0.0
