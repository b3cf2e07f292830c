"""LongCoT-Mini: short problems with long chains of reasoning."""

from banyan.evals.benchmarks.longcot.mini import LongCoTMini

__all__ = ["LongCoTMini"]
