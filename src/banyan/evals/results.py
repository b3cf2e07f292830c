"""An evaluation's results, as they are stored in its folder. Fields are only ever added."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from banyan.core.usage import Usage

RESULTS_FORMAT = 1
MANIFEST, ATTEMPTS, TRAJECTORIES = "manifest.json", "attempts.jsonl", "trajectories"
SPENDING, PATCHES = "spending.jsonl", "patches"
STUDY = "learn.json"

CHANGED_PROTECTED_FILES = "It changed protected files."

Ending = Literal["scored", "limit", "provider_failure", "harness_failure"]
Share = Literal[
    "root",
    "children",
    "llm",
    "compaction",
    "refinement",
    "retries",
    "judge",
    "attempts",
    "choosing",
    "audit",
    "fresh_start",
]


def is_failure(ending: Ending) -> bool:
    return ending in ("provider_failure", "harness_failure")


class Slot(NamedTuple):
    """What is attempted. Of the attempts at one slot, only the last counts."""

    arm: str
    task: str
    repeat: int


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = RESULTS_FORMAT
    version: str
    benchmark: str
    data_hash: str
    config: dict[str, Any]
    arms: tuple[str, ...]
    tasks: tuple[str, ...]
    repeats: int
    created_at: float
    top_score: float | None = 1
    lessons: dict[str, str] = {}
    """A hash of what each arm starts from, for those that start with lessons."""
    shown_hash: str | None = None
    """Like `data_hash`, but without what only the scorer sees."""
    tells_scores: bool = False
    """Release 0.2.0 told a continual learner no score, and ran all tasks in one order. Its results go on so."""
    rescored_upto: int = 0
    """The scores on this many first lines of `attempts.jsonl` are those of an earlier scorer."""


class Point(Struct, frozen=True):
    """The score after this much was spent. Tokens are uncached input plus output."""

    tokens: int
    cost_usd: float | None
    seconds: float
    score: float
    metrics: dict[str, float] = {}


class Unscored(Struct, frozen=True):
    """How the agent ended, on a line whose reply still awaits its score."""

    ending: Ending
    reason: str | None
    tokens: int
    cost_usd: float | None


class Attempt(Struct, frozen=True, kw_only=True):
    """A line of `attempts.jsonl`. The last line for an arm, task and repeat stands; all were paid for."""

    arm: str
    task: str
    repeat: int
    seed: int
    ending: Ending
    score: float | None
    """None after a failure, or if the benchmark's rule leaves the item out."""
    metrics: dict[str, float] = {}
    tags: dict[str, str] = {}
    response: str = ""
    reason: str | None = None
    spent: dict[Share, Usage] = {}
    """Empty if it is unknown, as for another harness that is not metered."""
    seconds: float = 0
    curve: tuple[Point, ...] = ()
    integrity_events: int = 0
    session: str | None = None
    trajectory: str | None = None
    """The exported tree, relative to the results' folder."""
    id: str = ""
    """Names this try's files, and its calls in `spending.jsonl`."""
    unscored: Unscored | None = None
    """Set if only the scoring failed, and the next try needs nothing but `response`."""
    reply_of: str | None = None
    """The try whose reply this one scored again. That one's id names the files, and its line has the agent's bill."""
    failed_calls: int = 0
    """`llm` calls and children that the provider failed for good, while the attempt went on."""
    note: str = ""
    """The scorer's. `reason` ends with it."""
    position: int | None = None
    """For a continual learner, how many training tasks came before."""
    learned: str | None = None
    """What a continual learner changed when it was told this score."""

    @property
    def slot(self) -> Slot:
        return Slot(self.arm, self.task, self.repeat)

    @property
    def usage(self) -> Usage:
        """All that it spent, with the judge."""
        return sum(self.spent.values(), Usage())

    @property
    def own_usage(self) -> Usage | None:
        """What the agent spent, which leaves out the judge. None if it was not metered."""
        own = [usage for share, usage in self.spent.items() if share != "judge"]
        return sum(own, Usage()) if own else None


class SpendingLine(Struct, frozen=True):
    """A line of `spending.jsonl`: a call's most, written before it is made, or its bill. The last one stands."""

    attempt: str
    slot: Slot
    call: int
    usage: Usage
    scores_reply: bool = False


def usage_of(attempts: Iterable[Attempt]) -> Usage:
    return sum((each.usage for each in attempts), Usage())


def scoring_again(earlier: Attempt, attempt: str) -> Attempt:
    """The line with which a try at an earlier one's reply begins."""
    return replace(earlier, id=attempt, reply_of=earlier.reply_of or earlier.id, spent={})


def without_score(attempt: Attempt) -> Attempt:
    """A finished attempt, as one that awaits a new scorer. A score that no scorer gave stands."""
    reason = attempt.reason or ""
    if is_failure(attempt.ending) or reason.endswith(CHANGED_PROTECTED_FILES):
        return attempt
    # Release 0.2.0 did not keep the scorer's note apart from the reason.
    reason = reason.removesuffix(attempt.note).strip() if attempt.note or attempt.ending == "limit" else ""
    own = attempt.own_usage or Usage()
    last = attempt.curve[-1] if attempt.curve else Point(own.tokens, own.cost_usd, 0, 0)
    return replace(
        attempt,
        unscored=Unscored(attempt.ending, reason or None, last.tokens, last.cost_usd),
        ending="harness_failure",
        reason="It awaits its new score.",
        score=None,
        note="",
        metrics={},
        curve=(),
    )


def not_scored(reply: Attempt, judged: Usage, reason: str | None) -> Attempt:
    spent = reply.spent if judged == Usage() else reply.spent | {"judge": judged}
    return replace(reply, ending="harness_failure", reason=reason, spent=spent)


def unfinished(attempt: str, slot: Slot, seed: int, spent: Usage, reason: str) -> Attempt:
    """The line for a try of which only the spending is known."""
    return Attempt(
        id=attempt,
        **slot._asdict(),
        seed=seed,
        ending="harness_failure",
        score=None,
        reason=reason,
        spent={"retries": spent},
    )
