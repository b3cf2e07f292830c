"""Patterns of paths, written as in a `.gitignore` file."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def compiled(patterns: Iterable[str]) -> "GitIgnoreSpec":
    """Raises ValueError for a malformed one."""
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns)
