"""What a study has decided so far, as `learn.json` stores it. Fields are only ever added."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from banyan.core.lessons import Kind, Lesson
from banyan.core.usage import Usage
from banyan.evals.folder import read_record, write_record
from banyan.evals.results import STUDY
from banyan.measurement.statistics import Estimate

LEARN_FORMAT = 1

LessonSet = tuple[Lesson, ...]


class Split(Struct, frozen=True):
    """Task ids. The test's are in their groups, each of which counts as one independent result."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test_groups: tuple[tuple[str, ...], ...]

    @property
    def test(self) -> tuple[str, ...]:
        return tuple(task for group in self.test_groups for task in group)


class LessonEdit(Struct, frozen=True):
    action: Literal["add", "change", "delete"]
    kind: Kind
    name: str
    content: str
    code: str | None = None


class Round(Struct, frozen=True, kw_only=True):
    """One candidate, or one try at doing without a lesson."""

    number: int | None
    """None for a try at doing without."""
    edits: tuple[LessonEdit, ...]
    verdict: Literal["kept", "dropped", "screened out", "quarantined", "no edits"]
    reason: str
    validation: float | None = None
    """Its mean score, if it ran on every validation task."""
    spent: Usage = Usage()
    """By the whole study, when the round ended."""


class Baseline(Struct, frozen=True):
    train: float
    validation: float
    noise: float
    """The mean squared difference between two runs of one task. For passes and failures, how often they differ."""
    spent: Usage


class BestOf(Struct, frozen=True):
    """The starting lessons on the test, with up to `n` attempts at a task and the scorer choosing."""

    n: int
    score: Estimate
    spent: Usage
    allowance: Usage
    """What learning cost, with the learned set's own attempts at the test."""


class FinalTest(Struct, frozen=True, kw_only=True):
    before: float
    after: float
    change: Estimate
    better: int
    worse: int
    p_value: float
    needed_p: float
    saving: float
    """The share of the spending that the learned set saves. It is negative if that set costs more."""
    is_shown: bool
    reason: str


class Study(Struct, kw_only=True):
    format: int = LEARN_FORMAT
    id: str
    project: str
    tasks_name: str
    model: str
    teacher: str
    split: Split
    start: LessonSet
    best: LessonSet
    notes: list[str] = []
    baseline: Baseline | None = None
    rounds: list[Round] = []
    stopped: str | None = None
    """Why the search ended."""
    earlier_tests: int | None = None
    """How often these test tasks had been used. It is set as the test opens, and `best` is final from then on."""
    test: FinalTest | None = None
    best_of: BestOf | None = None
    is_adopted: bool = False
    refinement: str | None = None
    spent: Usage = Usage()

    @property
    def verdict(self) -> Literal["shown", "not shown"]:
        return "shown" if self.test and self.test.is_shown else "not shown"

    @property
    def interval(self) -> tuple[float, float] | None:
        """Of the test's change."""
        change = self.test.change if self.test else None
        return None if not change or change.low is None or change.high is None else (change.low, change.high)


def read_study(folder: Path) -> Study:
    return read_record(folder / STUDY, Study, LEARN_FORMAT)


def write_study(study: Study, folder: Path) -> None:
    write_record(folder / STUDY, study)
