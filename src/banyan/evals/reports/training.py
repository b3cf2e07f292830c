"""Choosing the attempts of an evaluation that are fit to train on."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from banyan.core.errors import UsageError
from banyan.core.events import CellStarted, Event, PromptFixed
from banyan.core.text import counted
from banyan.evals.reports.arms import ArmResults, AttemptLine
from banyan.evals.reports.page import file_stem
from banyan.evals.running.overheard import PROFILE
from banyan.views.members import count_integrity_events, count_unrecorded_calls, has_tokens


class Example(NamedTuple):
    name: str
    events: list[Event]
    reward: float | None
    labels: dict[str, Any]


@dataclass
class Selection:
    min_score: float | None
    with_integrity_events: bool
    warn: Callable[[str], None]
    needs_tokens: bool = False
    needs_tools: bool = False
    """The format holds each request whole."""
    chosen: int = 0
    has_tokens: bool = False
    passed_over: Counter[str] = field(default_factory=Counter)

    def examples(self, arms: Sequence[ArmResults]) -> Iterator[Example]:
        """One tree at a time, counting as it goes."""
        for arm in arms:
            for line in arm.lines:
                found = self._example(arm, line)
                if isinstance(found, str):
                    self.passed_over[found] += 1
                else:
                    self.chosen += 1
                    self.has_tokens |= has_tokens(found.events)
                    yield found

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {why}" for why, count in self.passed_over.items())
        return f"Exported {counted(self.chosen, 'tree')}." + (f" Passed over: {reasons}." if reasons else "")

    def _example(self, arm: ArmResults, line: AttemptLine) -> Example | str:
        """The attempt's tree, or why it is passed over."""
        attempt = line.attempt
        if line.outcome == "superseded":
            return "superseded"
        if line.outcome not in ("scored", "limit") or attempt.score is None:
            return "without a score"
        if self.min_score is not None and attempt.score < self.min_score:
            return f"scored below {self.min_score:g}"
        if not attempt.trajectory:
            return "without a trajectory"
        try:
            events = arm.events(attempt)
        except UsageError as error:
            self.warn(str(error))
            return "unreadable"
        if (attempt.integrity_events or count_integrity_events(events)) and not self.with_integrity_events:
            return "with integrity events"
        if self.needs_tokens and not has_tokens(events):
            return "without tokens (see --record-tokens)"
        if self.needs_tokens and (count := count_unrecorded_calls(events)):
            self.warn(
                f"{file_stem(arm, attempt)} lacks {counted(count, 'call')} whose tokens were not recorded."
            )
        if self.needs_tools and _uses_unknown_tools(events):
            return "with another harness's tools, whose definitions are not kept"
        fields = ("task", "repeat", "seed", "ending", "metrics", "tags")
        labels = {name: getattr(attempt, name) for name in fields}
        labels |= {"benchmark": arm.manifest.benchmark, "arm": arm.name}
        return Example(file_stem(arm, attempt), events, attempt.score, labels)


def _uses_unknown_tools(events: Sequence[Event]) -> bool:
    is_overheard = any(isinstance(each, PromptFixed) and each.profile == PROFILE for each in events)
    return is_overheard and any(isinstance(each, CellStarted) for each in events)
