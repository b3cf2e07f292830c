"""Events, folded into changes to a transcript. Stored and live events take the same path."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.messages import Reasoning
from banyan.views import items as it
from banyan.views import old_prose, patches
from banyan.views.changes import unshown
from banyan.views.items import Item, ItemChange, item_id
from banyan.views.wording import headline

MOST_LIVE_CHARS = 64_000
MAIL_EVENTS = ("message_queued", "message_withdrawn", "delivered")
_CODE_SO_FAR = re.compile(r'"code"\s*:\s*("(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u])*)')

Draft = it.ReplyItem | it.ThoughtItem | it.CellItem


class EventFold:
    """It keeps only the items that can still change, so it stays small however long a run lasts.

    The events may be of many sessions of one tree. Streamed text is followed for `focus` alone.
    """

    def __init__(self, focus: str = "") -> None:
        self.focus = focus
        self.names: dict[str, str] = {}
        self.at_work: set[str] = set()
        """Sessions that have called a model since they last settled."""
        self.tokens = 0
        self.unread: dict[int, it.MessageItem] = {}
        self.drafts: list[Draft] = []
        """The reply that is being written."""
        self._cells: dict[tuple[str, str], it.CellItem] = {}
        self._running: tuple[str, str] | None = None
        self._stray_end: ev.CellEnded | None = None
        self._arguments = ""
        self._spent_goals: set[str] = set()
        self._last_changes: it.ChangesItem | None = None

    @property
    def queued(self) -> list[it.MessageItem]:
        """A person's messages that have not been read, oldest first."""
        return [each for each in self.unread.values() if each.source == "person" and each.mode != "note"]

    def find_unread(self, mail: Iterable[ev.Event]) -> None:
        """An unread message may be older than all that was folded. `mail` is the latest of `MAIL_EVENTS`."""
        mailbox = EventFold()
        for event in mail:
            mailbox.apply(event)
        self.unread = mailbox.unread

    def apply(self, event: ev.Event) -> list[ItemChange]:
        if isinstance(event, ev.Delta):
            return list(self._stream(event))
        changes = [*self._track(event), *(ItemChange("added", item) for item in self._new_items(event))]
        if self.drafts and event.session == self.focus and _ends_draft(event):
            changes += [ItemChange("dropped", draft) for draft in self.drafts]
            self.drafts = []
        return changes

    def apply_earlier(self, events: Iterable[ev.Event]) -> list[ItemChange]:
        """Fold one session's page of history that ends where the events so far began. Its items go first."""
        page = EventFold(self.focus)
        changes = [
            change for event in (*events, *filter(None, [self._stray_end])) for change in page.apply(event)
        ]
        self._cells |= page._cells
        self._stray_end, self._running = page._stray_end, self._running or page._running
        return changes

    def _track(self, event: ev.Event) -> Iterator[ItemChange]:
        """Keep the figures, and bring earlier items up to date."""
        match event:
            case ev.SessionStarted() | ev.Renamed():
                self.names[event.session] = event.name
            case ev.CallStarted():
                self.at_work.add(event.session)
            case ev.CallEnded():
                self.tokens += event.usage.tokens
            case ev.Settled():
                self.at_work.discard(event.session)
            case ev.Chosen(is_taken_over=True) if changes := self._last_changes:
                # The same commit has just recorded the attempt's changes anew, as the project's.
                heading = f"the chosen attempt {changes.heading} in the project"
                yield ItemChange("updated", replace(changes, action="pick", heading=heading))
            case ev.GoalChanged(status="budget_limited"):
                self._spent_goals.add(event.session)
            case ev.GoalChanged():
                self._spent_goals.discard(event.session)
            case ev.Delivered():
                self._spent_goals.discard(event.session)
                for delivery in event.items:
                    if message := self.unread.pop(delivery.message, None):
                        yield ItemChange("updated", replace(message, state="read"))
            case ev.MessageWithdrawn() if message := self.unread.pop(event.message, None):
                yield ItemChange("updated", replace(message, state="withdrawn"))
            case ev.CellEnded():
                yield self._end_cell(event)

    def _new_items(self, event: ev.Event) -> Iterator[Item]:
        match event:
            case ev.MessageQueued():
                self.unread[event.id] = it.MessageItem(
                    event.source, event.mode, event.sender, event.images, **_common("message", event)
                )
                yield self.unread[event.id]
            case ev.CellStarted():
                key = event.session, event.call_id
                self._cells[key] = it.CellItem("running", **_common("cell", event))
                if event.session == self.focus:
                    self._running = key
                yield self._cells[key]
            case ev.Replied():
                yield from _reply_items(event)
            case ev.Settled():
                facts = event.status, event.answer, event.reason, event.stopped_by
                is_spent, checks = event.session in self._spent_goals, (event.gated, event.warnings or ())
                yield it.EndingItem(*facts, is_spent, *checks, **_common("ending", event))
            case ev.FilesChanged():
                self._last_changes = _changes_item(event) if headline(event) else None
                if self._last_changes:
                    yield self._last_changes
            case ev.CellEnded() | ev.CallStarted() | ev.CallEnded():
                pass
            case _ if item := _lone_item(event):
                yield item

    def _end_cell(self, event: ev.CellEnded) -> ItemChange:
        key, common = (event.session, event.call_id), _common("cell", event, text="")
        ending: dict[str, Any] = {
            "status": event.status,
            "output": event.output,
            "images": event.images,
            "duration_s": event.duration_s,
        }
        if key == self._running:
            self._running = None
        if cell := self._cells.pop(key, None):
            return ItemChange("updated", replace(cell, heading=common["heading"], **ending))
        if event.status != "not_run":
            self._stray_end = event
        return ItemChange("added", it.CellItem(has_start=False, **ending, **common))

    def _stream(self, delta: ev.Delta) -> Iterator[ItemChange]:
        if delta.kind == "status":
            yield ItemChange("added", it.StatusItem(**_common("status", delta, text=delta.text)))
        elif delta.session != self.focus:
            return
        elif delta.kind != "output":
            yield self._draft(delta)
        elif self._running:
            cell = self._cells[self._running]
            cell = replace(cell, output=(cell.output + delta.text)[-MOST_LIVE_CHARS:])
            self._cells[self._running] = cell
            yield ItemChange("updated", cell, delta.text)

    def _draft(self, delta: ev.Delta) -> ItemChange:
        kind = {"text": it.ReplyItem, "reasoning": it.ThoughtItem, "call": it.CellItem}[delta.kind]
        if is_new := not (self.drafts and isinstance(self.drafts[-1], kind)):
            state = {"status": "writing"} if kind is it.CellItem else {"is_draft": True}
            self.drafts.append(kind(**state, **_common("", delta, id=item_id("draft", len(self.drafts)))))
            self._arguments = ""
        text = self.drafts[-1].text
        if delta.kind == "call":
            self._arguments += delta.text
            text = _code_so_far(self._arguments) or text
        else:
            text += delta.text
        self.drafts[-1] = replace(self.drafts[-1], text=text)
        return ItemChange("added" if is_new else "updated", self.drafts[-1], delta.text)


def transcript(events: Iterable[ev.Event]) -> list[Item]:
    """The items of these stored events, each in its last state."""
    fold = EventFold()
    return list({change.item.id: change.item for event in events for change in fold.apply(event)}.values())


def _common(kind: str, event: ev.Event, **instead: str) -> dict[str, Any]:
    """The fields that every item has."""
    heading, text = headline(event) or ("", "")
    place = {"id": item_id(kind, event.id), "event": event.id, "session": event.session, "at": event.at}
    return place | {"heading": heading, "text": text} | instead


def _reply_items(event: ev.Replied) -> Iterator[Item]:
    message = event.message
    thought = "\n\n".join(part.text for part in message.parts if isinstance(part, Reasoning))
    if thought.strip():
        yield it.ThoughtItem(**_common("thought", event, heading="reasoning", text=thought))
    if message.text.strip() or event.correction:
        yield it.ReplyItem(
            ends_turn=not (message.calls or event.correction),
            correction=event.correction,
            **_common("reply", event, text=message.text),
        )


def _changes_item(event: ev.FilesChanged) -> it.ChangesItem:
    source = event.kind, event.cause, event.by_name, event.folder
    files, common = patches.by_file(event.files, event.patch), _common("changes", event, session=event.by)
    return it.ChangesItem(*source, files, tuple(unshown(event)), event.turn, **common)


def _lone_item(event: ev.Event) -> Item | None:
    """For an event that says all by itself. Any other that has a headline becomes a note."""
    match event:
        case ev.SessionStarted():
            return it.StartItem(event.name, **_common("start", event))
        case ev.Delivered():
            letters = (
                it.Letter(each.source, each.sender, each.text, *old_prose.label_and_body(each))
                for each in event.items
            )
            return it.MailItem(tuple(letters), len(event.images), **_common("mail", event))
        case ev.Edited(is_watched=False):
            edit = patches.of_edit(event.path, event.diff)
            return it.ChangesItem("work", event.cause, "", "", (edit,), **_common("changes", event))
        case ev.ToolCalled():
            return it.ToolItem(event.name, event.refused is not None, **_common("tool", event))
        case ev.ToolReturned():
            return it.OutcomeItem("tool", item_id("tool", event.cause), event.ok, **_common("outcome", event))
        case ev.ApprovalAsked():
            return it.ApprovalItem(event.tool, **_common("approval", event))
        case ev.ApprovalAnswered():
            request = item_id("approval", event.cause)
            return it.OutcomeItem("approval", request, event.approved, **_common("outcome", event))
        case ev.QuestionAsked():
            return it.QuestionItem(**_common("question", event))
        case ev.Planned():
            return it.PlanItem(event.steps, event.done, **_common("plan", event))
        case ev.GateRan():
            facts = event.gate, event.passed, event.exit_code, event.output, old_prose.printed(event)
            return it.GateItem(*facts, **_common("gate", event))
        case ev.Submitted():
            return it.SubmissionItem(**_common("submission", event))
        case ev.Compacted():
            return it.CompactionItem(event.tokens_before, **_common("compaction", event))
        case ev.Retrying():
            return it.AlarmItem("retrying", event.reason, **_common("alarm", event))
        case ev.Paused():
            return it.AlarmItem("paused", event.reason, event.until is None, **_common("alarm", event))
        case ev.Integrity():
            return it.AlarmItem("integrity", event.text, **_common("alarm", event))
        case ev.Notice():
            return it.AlarmItem("notice", event.text, **_common("alarm", event))
        case ev.NotifyRan(error=str(error)):
            return it.AlarmItem("notice", error, **_common("alarm", event))
        case ev.Stripped():
            return it.AlarmItem("stripped", **_common("alarm", event))
        case ev.PromptFixed() if event.system:
            common = _common("detail", event, heading="system prompt", text=event.system)
            return it.DetailItem("prompt", **common)
        case ev.LlmReplied():
            common = _common("detail", event, heading="llm call", text=event.prompt)
            return it.DetailItem("llm", event.text, **common)
        case ev.ScheduleChanged(schedule=schedule) if schedule.status == "active" and schedule.runs:
            # Every beat moves the schedule on, and the beat's own message is an item.
            return it.NoteItem(event.type, is_routine=True, **_common("note", event))
    return it.NoteItem(event.type, **_common("note", event)) if headline(event) else None


def _ends_draft(event: ev.Event) -> bool:
    match event:
        case ev.CallStarted(purpose="turn") | ev.CallEnded(purpose="turn", outcome="cut"):
            return True
    return isinstance(event, ev.Replied | ev.Retrying | ev.Interrupted | ev.Settled | ev.Paused)


def _code_so_far(arguments: str) -> str:
    """The code in a tool call's unfinished JSON, or "" if it cannot be read yet."""
    if found := _CODE_SO_FAR.search(arguments):
        with suppress(ValueError):
            return str(json.loads(f'{found[1]}"', strict=False)).encode(errors="replace").decode()
    return ""
