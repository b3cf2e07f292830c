"""What a client gets back when it asks about sessions."""

from typing import Any, Literal

from msgspec import Struct

from banyan.core.events import ApprovalAsked, Planned, QuestionAsked, Schedule, Status, StoppedBy
from banyan.core.settings import Settings
from banyan.core.usage import Duty, Purpose, Usage

EXPORT_FORMAT = 1


class ExportHeader(Struct, frozen=True, tag_field="type", tag="banyan_export"):
    format: int
    version: str
    events: int


class Result(Struct, frozen=True, tag_field="type", tag="result"):
    session: str
    status: Status
    answer: Any
    """What the session submitted, else its last text. A stopped run gives what it had."""
    usage: Usage
    """Of the session with its descendants, over its whole life."""
    reason: str | None = None
    """Why the status is not "done"."""
    integrity_events: int = 0
    """Changes to protected files and denied requests, in the whole tree."""
    pending_lessons: tuple[str, ...] = ()
    """What the tree has learned that awaits review or a trial."""
    stopped_by: StoppedBy | None = None
    go_on: str | None = None
    """A command that goes on with a session that is not done, with a higher limit if it needs one."""
    notify_failure: str | None = None
    """What went wrong when the `notify` command last ran."""
    fits_schema: bool = False
    """The answer is data that was checked against the session's `schema`."""


class SessionView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    parent: str | None
    tree: str
    state: Literal["running", "idle", "inactive"]
    """Unsettled; settled, with a live kernel; or settled and unloaded."""
    status: Status | None
    """How it last settled, or "paused"; None while it works."""
    reason: str | None
    task: str
    cwd: str
    model: str
    depth: int
    created_at: float
    updated_at: float
    usage: Usage
    """Of this session alone."""
    queued: int
    """Messages that it has not read yet."""
    gated: bool | None = None
    """For "done": whether gates checked the work."""
    warnings: tuple[str, ...] = ()
    """For a root that is done: those of its report, when it ended."""
    duty: Duty | None = None


class SessionDetail(SessionView, frozen=True, kw_only=True):
    answer: Any
    total_usage: Usage
    children: tuple[SessionView, ...]
    jobs: tuple[str, ...]
    goal: dict[str, Any] | None
    branch: str | None
    last_event: int
    base_url: str | None
    sandbox: str
    integrity_events: int
    approvals: tuple[ApprovalAsked, ...]
    """Requests of the session and its descendants that wait for a person."""
    question: QuestionAsked | None = None
    """What the session waits to have answered."""
    plan: Planned | None = None
    notify_failure: str | None = None
    machine: str | None = None
    """The spec of the machine that has its folder, if that is another."""


class TreeView(SessionView, frozen=True, kw_only=True):
    agents: int
    total_usage: Usage


class Pruned(Struct, frozen=True):
    id: str
    name: str
    updated_at: float
    size_bytes: int


Condition = Literal["running", "waiting", "needs_you", "idle", "inactive", "failed"]


class TreeProgress(Struct, frozen=True, kw_only=True):
    """How far a whole tree has come, and what it waits for."""

    project: str
    """The person's folder, also for a tree that works in a worktree or on another machine."""
    branch: str | None
    agents: int
    used: dict[str, float | None]
    """Of time, cost, tokens, steps and turns. The cost is None if it is not known."""
    limits: dict[str, float]
    """Those that are set."""
    plan: Planned | None
    approvals: tuple[ApprovalAsked, ...]
    question: QuestionAsked | None


class AgentView(SessionView, frozen=True, kw_only=True):
    condition: Condition
    activity: str
    """One line on what it does, what it waits for, or how it ended."""
    progress: TreeProgress | None = None
    chosen: str | None = None
    """For a root: the attempt that it goes on from."""


class Changes(Struct, frozen=True):
    revision: str
    """Pass it to the next `Survey`."""
    is_whole: bool
    """`agents` is every session, parents first. Otherwise it is those that changed."""
    agents: tuple[AgentView, ...]


class ContextView(Struct, frozen=True, kw_only=True):
    settings: Settings
    model: str
    window: int | None
    """None if the model has not been opened since the tree was loaded, and cannot be opened cheaply."""
    tokens: int
    parts: dict[str, int]
    """What the tokens are, by our estimate: prompt, summary, instructions, code, cell output and so on."""


class VariableView(Struct, frozen=True):
    name: str
    type: str
    size_bytes: int


class UsageRow(Struct, frozen=True):
    session: str
    name: str
    purpose: Purpose | Duty
    """An auditor's steps are "audit"."""
    calls: int
    usage: Usage
    estimated: bool
    """These calls were cut off or came without a usage report, so their figures are our own estimate."""


class UsageReport(Usage, frozen=True):
    rows: tuple[UsageRow, ...] = ()


class Hit(Struct, frozen=True):
    session: str
    event: int
    type: str
    text: str


class ScheduleView(Schedule, frozen=True, kw_only=True):
    tree: str
    session: str
    updated_at: float
    held: bool
    """Its beats wait, because its session was stopped or its tree is paused."""


class Branched(Struct, frozen=True):
    """The outcome of a fork or a rewind."""

    id: str
    notes: tuple[str, ...]
    undo: int | None = None
    """Rewind to this event to undo the rewind."""


class Migrated(Struct, frozen=True):
    sessions: tuple[str, ...]
    """The roots' ids, with those that were imported earlier."""
    lessons: tuple[str, ...]
    """New ones, which await review."""
    notes: tuple[str, ...]


class HostStatus(Struct, frozen=True):
    pid: int
    version: str
    home: str
    running_trees: int
    kernels: int
    kernel_bytes: int
    schedules: int
    problem: str | None


class Finding(Struct, frozen=True):
    check: str
    ok: bool
    text: str
