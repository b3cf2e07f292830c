"""A session's transcript, as the page shows it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from banyan.api.describe import headline
from banyan.core import events as ev
from banyan.core.messages import Image
from banyan.core.text import as_text, shorten
from banyan.exports.members import Member, reasoning_of

_MOST_CHARS = 100_000
_MOST_PROMPT_CHARS = 4_000
_MOST_IMAGE_CHARS = 20_000_000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_FOLDED_SOURCES = ("briefing", "lessons")


class Entry(Struct, omit_defaults=True):
    id: int
    at: float
    kind: str
    head: str
    text: str = ""
    output: str = ""
    images: list[str] = []
    bad: bool = False
    folded: bool = False
    abandoned: bool = False
    children: list[str] = []


class Transcriber:
    """One for a page, since its sessions share an allowance of images."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        self._members = members
        self._image_room = _MOST_IMAGE_CHARS

    def entries(self, member: Member) -> list[Entry]:
        entries: dict[tuple[int, str], Entry] = {}
        cells: dict[str, Entry] = {}
        withdrawn = {event.message for event in member.events if isinstance(event, ev.MessageWithdrawn)}

        def add(kind: str, head: str, text: str = "", *, folded: bool = False) -> Entry:
            entry = Entry(event.id, round(event.at, 1), kind, _shown(head), _shown(text), folded=folded)
            entry.abandoned = event.id not in member.current and not isinstance(event, ev.Rewound)
            entries[event.id, kind] = entry
            return entry

        for event in member.events:
            head, text = headline(event) or ("", "")
            match event:
                case ev.PromptFixed() if event.system and not member.parent:
                    add("note", "system prompt", event.system, folded=True)
                case ev.MessageQueued() if event.id in withdrawn:
                    if event.source == "person":
                        add("note", f"{head} (withdrawn unread)", text, folded=True)
                case ev.MessageQueued():
                    sender = self._members.get(event.sender or "")
                    head += f" {sender.name}" if sender else ""
                    is_folded = event.source in _FOLDED_SOURCES
                    entry = add("note" if is_folded else "message", head, text, folded=is_folded)
                    self._attach(entry, event.images)
                case ev.Replied():
                    if reasoning := reasoning_of(event.message):
                        add("note", "reasoning", reasoning, folded=True)
                    if text:
                        add("reply", head, text)
                case ev.CellStarted():
                    cells[event.call_id] = add("cell", head, text)
                case ev.CellEnded():
                    cell = cells.pop(event.call_id, None) or add("cell", "cell")
                    cell.head, cell.output, cell.bad = f"cell · {head}", _shown(text), event.status != "ok"
                    self._attach(cell, event.images)
                case ev.Edited():
                    add("edit", f"edited {event.path}", event.diff, folded=True)
                case ev.LlmReplied():
                    prompt = shorten(event.prompt, _MOST_PROMPT_CHARS)
                    add("note", "llm call", prompt, folded=True).output = _shown(event.text)
                case ev.Settled():
                    answer = "" if isinstance(event.answer, str) else as_text(event.answer)
                    add("note", head, answer).bad = event.status != "done"
                case _ if head:
                    is_bad = isinstance(event, ev.Integrity) or (
                        isinstance(event, ev.GateRan) and not event.passed
                    )
                    add("note", head, text, folded=isinstance(event, ev.Compacted)).bad = is_bad
        for child in member.children:
            if origin := entries.get((child.started.cause or 0, "cell")):
                origin.children.append(child.id)
        return list(entries.values())

    def _attach(self, entry: Entry, images: Sequence[Image]) -> None:
        for image in images:
            if image.media_type in _IMAGE_TYPES and len(image.base64) <= self._image_room:
                self._image_room -= len(image.base64)
                entry.images.append(f"data:{image.media_type};base64,{image.base64}")
            else:
                entry.output += "\n[An image is left out of this page.]"


def _shown(text: str) -> str:
    return shorten(text, _MOST_CHARS)
