"""Finding what installed packages add to Banyan through entry points."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from banyan.core.errors import UsageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Group = Literal["tools", "providers", "benchmarks", "hooks"]
_log = logging.getLogger(__name__)


def names(group: Group) -> list[str]:
    """The entry points in `banyan.<group>`. Nothing is imported."""
    return sorted(_entries().get(f"banyan.{group}", ()))


def load(group: Group, name: str) -> Any:
    entry = _entries()[f"banyan.{group}"][name]
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        raise UsageError(f"The plug-in {name} ({entry.value}) cannot be loaded: {error!r}") from error


@cache
def _entries() -> dict[str, dict[str, "EntryPoint"]]:
    found: dict[str, dict[str, EntryPoint]] = {}
    for package in _packages():
        from importlib.metadata import PathDistribution

        for entry in PathDistribution(package).entry_points:
            if entry.group.startswith("banyan."):
                first = found.setdefault(entry.group, {}).setdefault(entry.name, entry)
                if first.value != entry.value:
                    _log.warning(
                        "The plug-in %s is left out: %s has the name %r too.",
                        entry.value,
                        first.value,
                        entry.name,
                    )
    return found


def _packages() -> Iterator[Path]:
    """The metadata of those that mention Banyan. Every run looks, and `importlib.metadata` takes far longer."""
    # The working folder, as "", is the agent's to write.
    for folder in dict.fromkeys(filter(os.path.isabs, sys.path)):
        with suppress(OSError):
            for name in sorted(
                each for each in os.listdir(folder) if each.endswith((".dist-info", ".egg-info"))
            ):
                with suppress(OSError), open(f"{folder}/{name}/entry_points.txt", "rb") as file:
                    if b"[banyan." in file.read():
                        yield Path(folder, name)
