"""A session's transcript, cut down to what the page shows."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from banyan.core import events as ev
from banyan.core.messages import Image
from banyan.core.text import as_text, shorten
from banyan.pages.files import PageFile, page_file
from banyan.pages.markdown import Node, elements
from banyan.views import items as it
from banyan.views.fold import EventFold
from banyan.views.patches import without_echoes
from banyan.views.report import Tone, tone_of, verdict

GONE = "gone"
"""The kind of an entry that is to be taken off the page."""
_MOST_CHARS = 100_000
_MOST_PROMPT_CHARS = 4_000
_MOST_IMAGE_CHARS = 20_000_000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SPEAKERS = ("person", "parent")


class PageEntry(Struct, omit_defaults=True):
    id: str
    place: int
    """The event at which it is shown. A draft has 0, and goes last."""
    at: float
    kind: str
    head: str
    text: str = ""
    markdown: list[Node] = []
    output: str = ""
    images: list[str] = []
    files: list[PageFile] = []
    turn: int | None = None
    tone: Tone = "plain"
    folded: bool = False
    running: bool = False
    abandoned: bool = False
    events: list[int] = []
    """Those that it shows. A link to any of them leads here."""
    sessions: list[str] = []
    """The agent that sent it, or those that it started."""


class Transcriber:
    """Folds one session's events, and holds the entries that have changed until they are taken."""

    def __init__(self, session: str) -> None:
        self.fold = EventFold(session)
        self._changed: dict[str, tuple[it.Item, int]] = {}

    def apply(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            for change in self.fold.apply(event):
                if change.item.event:
                    self._changed[change.item.id] = change.item, event.id

    def forget(self) -> None:
        self._changed.clear()

    def take(self, images: "ImageAllowance | None" = None) -> list[PageEntry]:
        changed, self._changed = self._changed, {}
        return list(_entries(changed.values(), images or ImageAllowance()))

    def drafts(self) -> list[PageEntry]:
        return list(_entries(((each, 0) for each in self.fold.drafts), ImageAllowance()))


class ImageAllowance:
    def __init__(self) -> None:
        self._room = _MOST_IMAGE_CHARS

    def attach(self, entry: PageEntry, images: Sequence[Image]) -> None:
        for image in images:
            if image.media_type in _IMAGE_TYPES and len(image.base64) <= self._room:
                self._room -= len(image.base64)
                entry.images.append(f"data:{image.media_type};base64,{image.base64}")
            else:
                entry.output += "\n[An image is left out of this page.]"


def _entries(items: Iterable[tuple[it.Item, int]], allowance: ImageAllowance) -> Iterator[PageEntry]:
    for item, last_event in items:
        if entry := _entry(item, last_event):
            entry.head, entry.text, entry.output = (
                shorten(each, _MOST_CHARS) for each in (entry.head, entry.text, entry.output)
            )
            if entry.kind in ("reply", "request"):
                entry.markdown = elements(entry.text)
            if isinstance(item, it.MessageItem | it.CellItem):
                allowance.attach(entry, item.images)
            yield entry


def _entry(item: it.Item, last_event: int) -> PageEntry | None:
    entry = PageEntry(item.id, item.event, round(item.at, 1), "note", item.heading, item.text)
    entry.events = sorted({item.event, last_event} - {0})
    match item:
        case it.MailItem() | it.StartItem() | it.NoteItem(is_routine=True):
            return None
        case it.MessageItem(state="withdrawn") if item.source != "person":
            entry.kind, entry.text = GONE, ""
        case it.MessageItem(state="withdrawn"):
            entry.head, entry.folded = f"{item.heading} (withdrawn unread)", True
        case it.MessageItem() if item.source in _SPEAKERS:
            entry.kind, entry.head = "message", "you" if item.source == "person" else "its parent"
            entry.place = last_event or item.event  # Where it was read, which for a queued one is much later.
        case it.MessageItem():
            entry.folded, entry.sessions = True, [item.sender] if item.sender else []
            entry.head = item.source if item.source in ("briefing", "lessons") else item.heading
        case it.ReplyItem():
            entry.kind, entry.text = "reply", f"{item.text}\n{item.correction or ''}".strip()
        case it.ThoughtItem():
            entry.head, entry.folded = "reasoning", True
        case it.CellItem():
            entry.kind, entry.output = "cell", without_echoes(item.output)
            entry.running = item.status in ("writing", "running")
            entry.head = item.status if entry.running else item.heading
            entry.tone = "plain" if entry.running or item.status in ("ok", "waiting") else "bad"
        case it.ChangesItem(files=()):
            entry.folded = True
        case it.ChangesItem():
            # A cell's changes are recorded later than the cell, and are shown with it.
            entry.kind, entry.place, entry.turn = "changes", item.cause or item.event, item.turn
            entry.files = [page_file(each.change, each.hunks) for each in item.files]
            entry.text, entry.sessions = "\n".join(item.remarks), [item.session]
            entry.folded = item.action == "pick"
        case it.ApprovalItem(name="plan") | it.QuestionItem():
            entry.kind = "request"
        case it.DetailItem(topic="llm"):
            entry.text, entry.output, entry.folded = shorten(item.text, _MOST_PROMPT_CHARS), item.output, True
        case (
            it.DetailItem()
            | it.CompactionItem()
            | it.PlanItem()
            | it.ToolItem()
            | it.OutcomeItem(answers="tool")
        ):
            entry.folded = True
        case it.EndingItem():
            facts = item.status, item.gated, len(item.warnings)
            answer = "" if isinstance(item.answer, str) else as_text(item.answer)
            entry.kind, entry.head, entry.tone = "ending", verdict(*facts), tone_of(*facts)
            entry.text = "\n".join(filter(None, [item.reason, *item.warnings, answer]))
        case it.GateItem():
            entry.tone, entry.folded = "good" if item.passed else "bad", True
            entry.text, entry.output = "", item.output
        case it.AlarmItem():
            entry.tone = "bad" if item.topic == "integrity" else "warning"
    return entry
