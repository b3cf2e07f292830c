"""The blocks on one session's screen: one or more for each item of its transcript, and this client's own."""

from collections.abc import Iterable, Iterator
from typing import get_args

from banyan.core.errors import Limit
from banyan.core.events import Event
from banyan.core.text import counted
from banyan.tui import look
from banyan.tui.blocks import (
    Card,
    CellBlock,
    Diff,
    GateBlock,
    Note,
    PromptBlock,
    ReplyBlock,
    ScreenBlock,
    Thought,
)
from banyan.views import items as it
from banyan.views.changes import summary
from banyan.views.fold import EventFold
from banyan.views.report import tone_of, verdict

_MOST_SINGLE_MESSAGES = 4
_MOST_BLOCKS_BACK = 12
_AFTER_LIMIT = "Raise it with /set {} VALUE, then send a message."
_AFTER_GOAL = "That was the goal's budget. Set a new one with /goal, or send a message to go on without it."


class Story:
    def __init__(self, session: str = "", cwd: str = "") -> None:
        self.fold = EventFold(session)
        self.blocks: list[ScreenBlock] = []
        self.running: CellBlock | None = None
        self.last_reply = ""
        self.progress = ""
        """The latest line of progress, until something else happens."""
        self.last_change = 0
        """The latest event that told of a change to files."""
        self._cwd, self._has_changes = cwd, False
        self._warned: set[str] = set()
        self._unfinished: dict[str, CellBlock | ReplyBlock | Thought] = {}

    @property
    def is_writing(self) -> bool:
        return bool(self.fold.drafts) and not isinstance(self.fold.drafts[-1], it.ThoughtItem)

    def apply(self, event: Event) -> None:
        if event.id:
            self.progress = ""
        self._take(self.fold.apply(event))

    def put_after(self, earlier: list[Event]) -> int:
        """Add the page before this one. Returns by how many blocks the others have moved."""
        page = Story(self.fold.focus, self._cwd)
        page._take(self.fold.apply_earlier(earlier))
        self._unfinished |= page._unfinished
        self.running = self.running or page.running
        self.blocks[:0] = page.blocks
        return len(page.blocks)

    def _take(self, changes: Iterable[it.ItemChange]) -> None:
        for change in changes:
            if isinstance(change.item, it.ChangesItem):
                self._add_changes(change.item)
            elif change.action == "added":
                for added in self._blocks_of(change.item):
                    added.event = change.item.event
                    self.blocks.append(added)
            elif change.action == "dropped":
                self.blocks.remove(self._unfinished.pop(change.item.id))
            elif block := self._unfinished.get(change.item.id):
                self._update(block, change.item, change.piece)

    def _update(self, block: CellBlock | ReplyBlock | Thought, item: it.Item, piece: str) -> None:
        if not (isinstance(block, CellBlock) and isinstance(item, it.CellItem)) or item.status == "writing":
            block.rewrite(item.text)
        elif item.status == "running":
            block.add(piece)
        else:
            block.end(item.status, item.output, item.duration_s, len(item.images))
            del self._unfinished[item.id]
            if block is self.running:
                self.running = None

    def _blocks_of(self, item: it.Item) -> Iterator[ScreenBlock]:
        match item:
            case it.ReplyItem(is_draft=True) | it.ThoughtItem(is_draft=True):
                kind = ReplyBlock if isinstance(item, it.ReplyItem) else Thought
                self._unfinished[item.id] = kind(item.text, is_live=True)
                yield self._unfinished[item.id]
            case it.ThoughtItem():
                yield Thought(item.text)
            case it.ReplyItem():
                if item.text.strip():
                    self.last_reply = item.text
                    yield ReplyBlock(item.text)
                if item.correction:
                    yield Note("The reply was unusable", item.correction, "!", look.WARNING)
            case it.CellItem(has_start=True):
                cell = self._unfinished[item.id] = CellBlock(item.text, item.status, item.at)
                if item.status == "running":
                    self.running = cell
                yield cell
            case it.CellItem(status="not_run"):
                yield Note("A cell was not run", item.output, "✗", look.BAD)
            case it.MailItem():
                yield from _mail(item)
            case it.SubmissionItem():
                self.last_reply = item.text
                yield Note("Submitted", item.text, "✓", look.GOOD)
            case it.QuestionItem():
                yield Card("The agent asks", item.text.splitlines(), look.WARNING)
            case it.PlanItem():
                yield Card(_capital(item.heading), item.text.splitlines(), look.INFO)
            case it.GateItem():
                yield GateBlock(item)
            case it.EndingItem(status="done"):
                yield from self._success(item)
            case it.EndingItem():
                yield from _ending(item)
            case it.StatusItem():
                self.progress = item.text
            case it.AlarmItem():
                heading = item.reason if item.topic == "notice" else item.heading
                yield Note(_capital(heading), item.text, "!", look.WARNING)
            case it.StartItem() | it.MessageItem() | it.CellItem() | it.ApprovalItem() | it.DetailItem():
                pass
            case it.NoteItem(topic="interrupted") | it.NoteItem(is_routine=True):
                pass
            case _:
                yield Note(_capital(item.heading), item.text)

    def _add_changes(self, item: it.ChangesItem) -> None:
        self.last_change = item.event
        if item.action == "work":
            self._has_changes, author = True, "" if item.session == self.fold.focus else item.name
            self._insert(Diff(item.files, item.remarks, author, self._cwd), item.cause or item.event)
            return
        if item.action == "pick":  # The attempt's own cells have this diff under them.
            self.blocks = [
                each for each in self.blocks if not (isinstance(each, Diff) and each.event == item.cause)
            ]
        names = [*(summary(each.change) for each in item.files), *item.remarks]
        mark = "·" if item.action == "pick" else "↶"
        self.blocks.append(Note(_capital(item.heading), "\n".join(names), mark, look.INFO))

    def _success(self, ending: it.EndingItem) -> Iterator[ScreenBlock]:
        """A turn that only talked needs no verdict. Each warning is spelled out once."""
        has_changes, self._has_changes = self._has_changes, False
        facts = ending.status, ending.gated, len(ending.warnings)
        heading, style = _capital(verdict(*facts)), look.TONES[tone_of(*facts)]
        if new := [each for each in ending.warnings if each not in self._warned]:
            self._warned.update(new)
            yield Card(heading, new, style)
        elif ending.gated or has_changes:
            advice = "/diff shows the changes" if has_changes else ""
            advice = "/report repeats them" if ending.warnings else advice
            yield Note(heading, advice, "✓" if ending.gated else "·", style or look.MUTED)

    def _insert(self, block: ScreenBlock, event: int) -> None:
        """Beside the cell that did it. The record of a change may come when later steps are already shown."""
        recent = reversed(range(len(self.blocks))[-_MOST_BLOCKS_BACK:])
        places = (at + 1 for at in recent if 0 < self.blocks[at].event <= event)
        block.event = event
        self.blocks.insert(next(places, len(self.blocks)), block)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _mail(mail: it.MailItem) -> Iterator[ScreenBlock]:
    news = [letter for letter in mail.letters if letter.source in ("child", "agent", "job")]
    if is_crowd := len(news) > _MOST_SINGLE_MESSAGES:
        yield Note(f"{len(news)} messages", "\n\n".join(letter.text for letter in news), "←", look.INFO)
    for letter in mail.letters:
        if letter.source in ("person", "parent"):
            yield PromptBlock(letter.body if letter.source == "person" else letter.text)
        elif letter.source != "briefing" and not (is_crowd and letter in news):
            style = look.INFO if letter in news else look.MUTED
            yield Note(letter.label or letter.source.capitalize(), letter.body, "←", style)
    if mail.image_count:
        yield Note(f"{counted(mail.image_count, 'image')} attached")


def _ending(ending: it.EndingItem) -> Iterator[ScreenBlock]:
    if ending.status == "interrupted":
        yield Note(ending.reason or "Interrupted.", "", "■", look.WARNING)
    else:
        rows = [ending.reason or ""]
        if ending.status == "limit":
            setting = f"max-{ending.stopped_by}" if ending.stopped_by in get_args(Limit) else "NAME"
            rows.append(_AFTER_GOAL if ending.is_goal_spent else _AFTER_LIMIT.format(setting))
        style = look.BAD if ending.status == "failed" else look.WARNING
        yield Card(_capital(verdict(ending.status)), rows, style)
