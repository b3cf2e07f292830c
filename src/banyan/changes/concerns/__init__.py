"""What a reviewer would want to know of a run's changes. These are signs to look at, and prove nothing."""

import re
from collections.abc import Iterator, Sequence

from banyan.changes import history
from banyan.changes.concerns import runners, tests
from banyan.changes.concerns.versions import Versions
from banyan.changes.history import Part
from banyan.changes.steps import Step, shown
from banyan.changes.store import BRANCHES, Place, Store, is_gits_own
from banyan.core.text import listing

_HOOKS = re.compile(
    r"\.git/(hooks/.*|config|info/.*)|\.(husky|githooks)/.*|\.pre-commit-config\.yaml|\.?lefthook\.ya?ml"
)
_TITLES = {
    "deleted": "Tests deleted",
    "skipped": "Tests skipped",
    "edited": "Tests edited",
    "runner": "Changed what steers the test runner",
    "script": "Changed a program that a gate runs",
    "git": "Git hooks or configuration changed",
    "branch": "Branches deleted",
    "unsaved": "Changed, with no copy on record",
}


def warnings(place: Place, parts: Sequence[Part], gates: Sequence[str]) -> list[str]:
    """One for each kind of thing that is found in any of the parts."""
    found: dict[str, dict[str, str]] = {kind: {} for kind in _TITLES}
    with place.opened() as store:
        for part in parts:
            for kind, path, detail in _findings(store, history.net_steps(store, part), gates):
                found[kind][path] = f"{path} ({detail})" if detail else path
    return [_worded(_TITLES[kind], list(paths.values())) for kind, paths in found.items() if paths]


def _worded(title: str, names: list[str]) -> str:
    """A screen may cut the list, so a count comes first."""
    count = f" ({len(names):,})" if len(names) > 2 else ""
    return f"{title}{count}: {listing(names)}."


def _findings(store: Store, steps: list[Step], gates: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    steps = [each for each in steps if not (each.is_empty or each.is_of_folder)]
    files = [Versions(store, each) for each in steps if not is_gits_own(each.path)]
    yield from tests.findings(files)
    yield from runners.findings(files, gates)
    for step in steps:
        path = shown(step.path)
        if _HOOKS.fullmatch(path):
            if step.before or path not in (".git/config", ".git/info/exclude"):  # As `git init` adds them.
                yield "git", path, ""
        elif step.path.startswith(BRANCHES) and not step.after:
            yield "branch", shown(step.path.removeprefix(BRANCHES)), ""
        elif step.before and not (step.before.is_saved or step.is_ignored):
            yield "unsaved", path, ""
