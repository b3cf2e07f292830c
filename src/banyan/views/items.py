"""What a transcript is made of. Every item can be sent as JSON, where `kind` names its class."""

from typing import Any, Literal

from msgspec import Struct

from banyan.core.changes import FileChange
from banyan.core.events import CellStatus, Mode, Source, Status, StoppedBy
from banyan.core.messages import Image


def _kind(class_name: str) -> str:
    return class_name.removesuffix("Item").lower()


class _Item(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=_kind):
    """A front end that has no drawing of its own for some kind of item shows `heading` and `text`."""

    id: str
    """Unique in the tree, and the same whether the event was seen live or read back later."""
    event: int
    """The event that added it; 0 for what is not stored."""
    session: str
    at: float
    heading: str = ""
    text: str = ""


class StartItem(_Item, frozen=True):
    name: str


class EndingItem(_Item, frozen=True):
    status: Status
    answer: Any
    reason: str | None
    stopped_by: StoppedBy | None
    is_goal_spent: bool
    """The limit that it reached was its goal's budget."""
    gated: bool | None = None
    warnings: tuple[str, ...] = ()


class MessageItem(_Item, frozen=True):
    """A message, at the place where it was sent."""

    source: Source
    mode: Mode
    sender: str | None
    images: tuple[Image, ...]
    state: Literal["unread", "read", "withdrawn"] = "unread"


class Letter(Struct, frozen=True):
    source: Source
    sender: str | None
    text: str
    """All that the model read."""
    label: str
    body: str


class MailItem(_Item, frozen=True):
    """Messages, at the place where the model read them."""

    letters: tuple[Letter, ...]
    image_count: int


class ThoughtItem(_Item, frozen=True):
    is_draft: bool = False


class ReplyItem(_Item, frozen=True):
    is_draft: bool = False
    ends_turn: bool = False
    correction: str | None = None
    """What the model was told because the reply was cut off or empty."""


class CellItem(_Item, frozen=True):
    """`text` is the code. While the cell runs, `output` is only the end of what it has printed."""

    status: Literal["writing", "running", CellStatus]
    output: str = ""
    images: tuple[Image, ...] = ()
    duration_s: float = 0.0
    has_start: bool = True
    """False if the cell never ran, or started before the first event that was folded."""


class FileDiff(Struct, frozen=True):
    change: FileChange
    hunks: tuple[str, ...] = ()
    """Each begins with its `@@` line. A binary file has none, nor has one past the end of a cut patch."""


class ChangesItem(_Item, frozen=True):
    """What one cell, job, undo, rewind or pick did to files. `text` has all of it, as a plain diff.

    `session` is the one that did it, whichever log has the event.
    """

    action: Literal["work", "undo", "rewind", "pick"]
    """Work is updated to a pick if it turns out to be an attempt's changes, brought into the project."""
    cause: int | None
    """The event that started the cell or job."""
    name: str
    """Of the session. It is empty where only `edit` told of the change."""
    folder: str
    """Where the paths start. If it is empty, they are absolute."""
    files: tuple[FileDiff, ...]
    remarks: tuple[str, ...] = ()
    """Sentences on what the hunks do not show, such as ignored files."""
    turn: int | None = None


class ToolItem(_Item, frozen=True):
    """A call of a host-side tool. `text` is the arguments."""

    name: str
    is_refused: bool


class ApprovalItem(_Item, frozen=True):
    """A request to call a tool. `text` is the arguments."""

    name: str


class QuestionItem(_Item, frozen=True):
    """`text` is the question with its numbered options."""


class PlanItem(_Item, frozen=True):
    """`text` is the plan as a checklist."""

    steps: tuple[str, ...]
    done: int


class OutcomeItem(_Item, frozen=True):
    """How a tool call ended, or how a request for approval was answered."""

    answers: Literal["tool", "approval"]
    of: str
    """The id of that item."""
    ok: bool


class GateItem(_Item, frozen=True):
    name: str
    passed: bool
    exit_code: int | None
    output: str
    printed: str
    """The output without its line about the exit code."""


class SubmissionItem(_Item, frozen=True):
    pass


class CompactionItem(_Item, frozen=True):
    tokens_before: int


class AlarmItem(_Item, frozen=True):
    topic: Literal["retrying", "paused", "integrity", "notice", "stripped"]
    reason: str = ""
    needs_person: bool = False


class NoteItem(_Item, frozen=True):
    topic: str
    """The type of its event."""
    is_routine: bool = False
    """It adds nothing to the items around it."""


class DetailItem(_Item, frozen=True):
    """Bulk that only a full record shows: the system prompt, or a cell's call of `llm`."""

    topic: Literal["prompt", "llm"]
    output: str = ""


class StatusItem(_Item, frozen=True):
    """A passing line of progress."""


Item = (
    StartItem
    | EndingItem
    | MessageItem
    | MailItem
    | ThoughtItem
    | ReplyItem
    | CellItem
    | ChangesItem
    | ToolItem
    | ApprovalItem
    | QuestionItem
    | PlanItem
    | OutcomeItem
    | GateItem
    | SubmissionItem
    | CompactionItem
    | AlarmItem
    | NoteItem
    | DetailItem
    | StatusItem
)


class ItemChange(Struct, frozen=True, omit_defaults=True):
    """A new item goes at the end. Only drafts are dropped: the stored reply takes their place."""

    action: Literal["added", "updated", "dropped"]
    item: Item
    """As it now stands."""
    piece: str = ""
    """The streamed text that brought this change, if any did."""


def item_id(kind: str, event: int | None) -> str:
    return f"{kind}-{event}"
