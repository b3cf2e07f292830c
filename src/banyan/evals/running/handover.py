"""What passes between the driver and the place where an attempt runs. All of it can be pickled."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from banyan.core.errors import BanyanError
from banyan.core.events import Event, Integrity, Status
from banyan.core.lessons import Lesson
from banyan.core.settings import Settings
from banyan.core.usage import Usage
from banyan.evals.benchmark import Task
from banyan.evals.results import Attempt, Ending, Share, Slot, is_failure


@dataclass(frozen=True, kw_only=True)
class AttemptSpec:
    """All that is needed to make one attempt."""

    slot: Slot
    task: Task
    settings: Mapping[str, Any]
    secrets: tuple[Path, ...]
    """Neither readable nor copied."""
    id: str = ""
    """New for each try."""
    seed: int = 0
    game_turns: int | None = None
    """The limit on turns, if the agent will be told to go on and has no limit of a person's."""
    command: str | None = None
    metered: bool = True
    is_reference: bool = False
    """The task's own solution runs in place of an agent."""
    chosen_no_network: bool | None = None
    """What the person chose, if anything. In `settings` it cannot be told from what the task asks for."""
    judge: Settings | None = None
    not_copied: tuple[str, ...] = ()
    """Names that the copies of the task's files leave out, at any depth."""
    left_out: tuple[Path, ...] = ()
    """Paths that they leave out too. Unlike `secrets`, these are not kept from the scorer's commands."""
    lessons: tuple[Lesson, ...] = ()
    passes_lessons: bool = False
    is_told_its_score: bool = False
    """It then refines its lessons, before it passes them on."""
    position: int | None = None
    """For a continual learner, how many training tasks come before."""
    proposes: bool = False
    """It writes lessons for `banyan learn`, and is not scored."""
    keeps_workspace: bool = False
    reply: "AttemptOutcome | None" = None
    """Of an earlier try whose scoring failed or is outdated. It is scored again, and no agent runs."""

    @property
    def name(self) -> str:
        """Of its root session."""
        return re.sub(r"[^\w-]+", "_", f"{self.slot.arm}-{self.slot.task}")[:40] + f"-{self.id[:6]}"


@dataclass
class Played:
    """What an agent or another harness did, filled in as it goes."""

    ending: Ending = "harness_failure"
    reason: str | None = None
    response: str = ""
    spent: dict[Share, Usage] = field(default_factory=dict)
    status: Status | None = None
    session: str | None = None
    events: list[Event] = field(default_factory=list)
    integrity: list[Integrity] = field(default_factory=list)
    failed_calls: int = 0
    lessons: tuple[Lesson, ...] = ()
    log: str = ""

    def book(self, share: Share, usage: Usage) -> None:
        self.spent[share] = self.spent.get(share, Usage()) + usage


class AttemptOutcome(NamedTuple):
    attempt: Attempt
    status: Status | None = None
    trajectory: bytes = b""
    log: str = ""
    """Another harness's standard error, or the output of the solution and the checks in a container."""
    lessons: tuple[Lesson, ...] = ()
    workspace: bytes = b""
    """A tar archive."""
    is_cut_short: bool = False
    """By the overall budget."""
    was_lost: bool = False
    patch: bytes | None = None
    """What changed in the repository of the task's container."""

    @property
    def has_failed(self) -> bool:
        return is_failure(self.attempt.ending)


class Bid(NamedTuple):
    """What one call may need. Prices are US dollars a token, and None if unknown."""

    input_tokens: int
    guessed_tokens: int
    output_tokens: int
    input_price: float | None
    output_price: float | None


class Hold(NamedTuple):
    call: int
    output_tokens: int


class DriverLink(Protocol):
    """How an attempt reaches the overall budget and the results."""

    async def hold(self, bid: Bid) -> Hold | str:
        """Set a call's share aside, or say why it cannot be made."""
        ...

    def settle(self, call: int, usage: Usage) -> None: ...

    def keep_reply(self, outcome: AttemptOutcome) -> None:
        """Secure what has been paid for, before it is scored. All later calls are the judge's."""
        ...


class NodeLost(BanyanError):
    """The machine or process that ran an attempt is gone."""


class Place(Protocol):
    @property
    def concurrency(self) -> int:
        """How many attempts to run at once, unless a person says."""
        ...

    async def run(self, spec: AttemptSpec, link: DriverLink) -> AttemptOutcome:
        """A failure is an outcome. Raises NodeLost."""
        ...
