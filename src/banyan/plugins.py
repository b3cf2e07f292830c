"""Finding what installed packages add to Banyan through entry points."""

from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from banyan.core.errors import UsageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Group = Literal["tools", "providers", "benchmarks", "hooks"]


def names(group: Group) -> list[str]:
    """The entry points in `banyan.<group>`. Nothing is imported."""
    return sorted(_entries().get(f"banyan.{group}", ()))


def load(group: Group, name: str) -> Any:
    entry = _entries()[f"banyan.{group}"][name]
    try:
        return entry.load()
    except Exception as error:
        raise UsageError(f"The plug-in {name} ({entry.value}) cannot be loaded: {error!r}") from error


@cache
def _entries() -> dict[str, dict[str, "EntryPoint"]]:
    from importlib.metadata import distributions

    found: dict[str, dict[str, EntryPoint]] = {}
    for package in distributions():
        for entry in package.entry_points:
            if entry.group.startswith("banyan."):
                found.setdefault(entry.group, {}).setdefault(entry.name, entry)
    return found
