"""Reports on results folders. The names in `__all__` are public."""

from pathlib import Path

from banyan.evals.reports.analysis import analyse
from banyan.evals.reports.arms import load
from banyan.evals.reports.tables import in_terminal

__all__ = ["summary"]


def summary(folder: Path) -> str:
    """Scores, paired differences, failures and spending, as text that is safe for a terminal."""
    return in_terminal(analyse(load([folder])), brief=True)
