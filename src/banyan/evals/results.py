"""An evaluation's results, as they are stored in its folder. Fields are only ever added."""

from typing import Any, Literal

from msgspec import Struct

from banyan.core.usage import Usage

RESULTS_FORMAT = 1
MANIFEST, ATTEMPTS, TRAJECTORIES = "manifest.json", "attempts.jsonl", "trajectories"
SPENDING = "spending.jsonl"

Ending = Literal["scored", "limit", "provider_failure", "harness_failure"]
Share = Literal["root", "children", "llm", "compaction", "refinement", "retries", "judge"]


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
