"""A session's transcript, as the updates that an editor draws."""

import os
import re
from collections.abc import Iterator
from typing import Any

from acp import schema

from banyan.core import events as ev
from banyan.core.messages import Image
from banyan.core.text import as_text, backticks, one_line, shorten
from banyan.views import items as it
from banyan.views.changes import name_of, summary
from banyan.views.fold import EventFold
from banyan.views.patches import first_line, without_echoes

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.AgentPlanUpdate
    | schema.ToolCallStart
    | schema.ToolCallProgress
)

REPLAYED = (
    *("message_queued", "replied", "cell_started", "cell_ended", "edited", "tool_called", "tool_returned"),
    *("gate_ran", "submitted", "compacted", "integrity", "notice", "question_asked", "planned", "settled"),
    "files_changed",
)
_LIVE_OUTPUT_CHARS = 8000
_TITLE_CHARS = 100
_MARKDOWN = re.compile(r"[^A-Za-z0-9 -]")


class Updates:
    """Of descendants, only their starts and ends, edits and requests for approval are shown."""

    def __init__(self, session: str, editor_name: str) -> None:
        self._session = session
        # Zed draws only the title of an `execute` call that has no terminal, and other titles as Markdown.
        self._for_zed = editor_name.lower() == "zed"
        self._reply_is_last = False
        self._fold = EventFold(session)
        self._streamed = {"text": "", "reasoning": ""}
        self._open: set[str] = set()
        self._warned: set[str] = set()

    def of(self, event: ev.Event, *, replay: bool = False) -> Iterator[Update]:
        """Editors join neighbouring chunks, so a reply that follows another starts with a blank line."""
        for change in self._fold.apply(event):
            for update in self._any(change, replay):
                if self._reply_is_last and isinstance(update, schema.AgentMessageChunk):
                    yield _said("text", "\n\n")
                if not isinstance(update, schema.ToolCallProgress):
                    self._reply_is_last = False
                yield update
            match change.item:
                case it.ReplyItem(is_draft=False, session=self._session) if change.item.text:
                    self._reply_is_last = True

    def prompted(self) -> None:
        """The editor has drawn a prompt of its own."""
        self._reply_is_last = False

    def _any(self, change: it.ItemChange, replay: bool) -> Iterator[Update]:
        match item := change.item:
            case it.ChangesItem() if change.action == "added":
                yield self._changes(item)
            case it.ApprovalItem():
                yield self._begin(item.id, item.name, item.text, status="pending")
            case it.OutcomeItem():
                yield from self._end(item.of, item.ok, item.text)
            case it.AlarmItem(topic="integrity"):
                yield note(f"Integrity event: {item.reason}")
            case it.AlarmItem(topic="paused", needs_person=False):
                yield note(f"Paused, and will try again: {item.reason}")
            case _ if item.session == self._session:
                yield from self._own(change, replay)
            case it.StartItem():
                yield self._begin(f"child-{item.session}", f"Child {item.name}", "")
            case it.EndingItem():
                outcome = item.reason or shorten(as_text(item.answer), _LIVE_OUTPUT_CHARS)
                yield from self._end(f"child-{item.session}", item.status == "done", outcome)

    def _own(self, change: it.ItemChange, replay: bool) -> Iterator[Update]:
        match item := change.item:
            case it.MessageItem(source="person", state="unread") if replay:
                blocks: list[Any] = [schema.TextContentBlock(text=item.text), *map(_image, item.images)]
                for block in blocks:
                    yield schema.UserMessageChunk(content=block, message_id=item.id)
            case it.ReplyItem() | it.ThoughtItem():
                yield from self._words(item, change)
            case it.CellItem(has_start=True) if item.status != "writing":
                yield self._cell_start(item) if change.action == "added" else _cell_progress(item)
            case it.ToolItem(is_refused=False):
                yield self._begin(item.id, f"{item.name}()", shorten(item.text, _LIVE_OUTPUT_CHARS))
            case it.GateItem():
                yield self._begin(item.id, f"Gate: {item.name}", "")
                yield from self._end(item.id, item.passed, item.output)
            case it.PlanItem():
                yield _plan(item)
            case it.SubmissionItem() | it.QuestionItem():
                yield _said("text", f"\n\n{item.text}\n\n")
            case it.StatusItem(text=text) | it.AlarmItem(topic="notice", reason=text) if text:
                yield note(text)
            case it.AlarmItem(topic="retrying"):
                yield note(f"Trying again: {item.reason}")
            case it.CompactionItem():
                yield note(f"Compacted {item.tokens_before:,} tokens of history.")
            case it.EndingItem():
                for key in sorted(self._open):
                    yield from self._end(key, False, "")
                if item.status in ("limit", "gate") and item.reason:
                    yield note(item.reason)
                if new := [each for each in item.warnings if each not in self._warned]:
                    self._warned.update(new)
                    yield note("\n".join(f"Warning: {each}" for each in new))

    def _words(self, item: it.ReplyItem | it.ThoughtItem, change: it.ItemChange) -> Iterator[Update]:
        """Pieces can be missed. What was sent cannot be taken back, so after a gap all is sent again."""
        kind = "text" if isinstance(item, it.ReplyItem) else "reasoning"
        whole, sent = item.text, self._streamed[kind]
        if change.action == "dropped":
            self._streamed[kind] = ""
        elif item.is_draft:
            self._streamed[kind] += change.piece
            yield _said(kind, change.piece)
        elif "".join(whole.split()) not in "".join(sent.split()):  # A stream has no breaks between parts.
            yield _said(kind, whole[len(sent) :] if whole.startswith(sent) else f"\n\n{whole}")

    def _cell_start(self, cell: it.CellItem) -> schema.ToolCallStart:
        return schema.ToolCallStart(
            tool_call_id=cell.id,
            title=self._title(cell.text.strip().partition("\n")[0] or "Cell"),
            kind="other" if self._for_zed else "execute",
            status="in_progress",
            content=_fenced(cell.text, "python"),
            raw_input=None if self._for_zed else {"code": cell.text},
        )

    def _changes(self, changes: it.ChangesItem) -> schema.ToolCallStart:
        files = {os.path.join(changes.folder, each.change.path): each for each in changes.files}
        author = (
            "" if changes.session == self._session else self._fold.names.get(changes.session, changes.name)
        )
        what = name_of(changes.files[0].change) if len(files) == 1 else ""
        title = f"Edit {what}" if what and changes.action == "work" else changes.heading.capitalize()
        return schema.ToolCallStart(
            tool_call_id=changes.id,
            title=self._title(f"{author}: {title}" if author else title),
            kind="edit",
            status="completed",
            locations=[
                schema.ToolCallLocation(path=path, line=first_line(each.hunks[0]) if each.hunks else None)
                for path, each in files.items()
                if each.change.status != "deleted"
            ],
            content=[
                *(part for path, each in files.items() for part in _file_content(path, each)),
                *_fenced("\n".join(changes.remarks)),
            ],
        )

    def _title(self, text: str) -> str:
        line = one_line(text, _TITLE_CHARS)
        marks = backticks(line, least=1)
        return f"{marks} {line} {marks}" if self._for_zed and _MARKDOWN.search(line) else line

    def _begin(
        self, key: str, title: str, text: str, status: schema.ToolCallStatus = "in_progress"
    ) -> schema.ToolCallStart:
        self._open.add(key)
        return schema.ToolCallStart(
            tool_call_id=key,
            title=self._title(title),
            kind="other",
            status=status,
            content=_fenced(text),
        )

    def _end(self, key: str, ok: bool, text: str) -> Iterator[Update]:
        if key in self._open:
            self._open.remove(key)
            yield schema.ToolCallProgress(
                tool_call_id=key, status="completed" if ok else "failed", content=_fenced(text) or None
            )


def _cell_progress(cell: it.CellItem) -> schema.ToolCallProgress:
    code = _fenced(cell.text, "python")
    if cell.status == "running":
        printed = _fenced(without_echoes(cell.output)[-_LIVE_OUTPUT_CHARS:])
        return schema.ToolCallProgress(tool_call_id=cell.id, content=[*code, *printed])
    images = [schema.ContentToolCallContent(content=_image(each)) for each in cell.images]
    return schema.ToolCallProgress(
        tool_call_id=cell.id,
        status="completed" if cell.status in ("ok", "waiting") else "failed",
        content=[*code, *_fenced(without_echoes(cell.output)), *images],
    )


def _plan(plan: it.PlanItem) -> schema.AgentPlanUpdate:
    entries = [
        schema.PlanEntry(
            content=step,
            priority="medium",
            status="completed" if at < plan.done else "in_progress" if at == plan.done else "pending",
        )
        for at, step in enumerate(plan.steps)
    ]
    return schema.AgentPlanUpdate(entries=entries)


def permission(request: ev.ApprovalAsked) -> schema.ToolCallUpdate:
    is_plan = request.kind == "plan"
    return schema.ToolCallUpdate(
        tool_call_id=it.item_id("approval", request.id),
        title="Carry out this plan" if is_plan else f"Call {request.tool}()",
        kind="switch_mode" if is_plan else None,
        content=_fenced(request.arguments, "markdown" if is_plan else "json"),
    )


def note(text: str) -> schema.AgentMessageChunk:
    """A word from the harness, set apart from the model's."""
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=f"\n\n{_fence(text)}\n\n"))


def _said(kind: str, text: str) -> Update:
    chunk = schema.AgentMessageChunk if kind == "text" else schema.AgentThoughtChunk
    return chunk(content=schema.TextContentBlock(text=text))


def _fence(text: str, language: str = "") -> str:
    """Editors draw text as Markdown, so the fence must be one that the text cannot close."""
    fence = backticks(text)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _fenced(text: str, language: str = "") -> list[Any]:
    block = schema.TextContentBlock(text=_fence(text, language))
    return [schema.ContentToolCallContent(content=block)] if text.strip() else []


def _image(image: Image) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(data=image.base64, mime_type=image.media_type)


def _file_content(path: str, file: it.FileDiff) -> list[Any]:
    def side(hunk: str, sign: str) -> str:
        return "".join(f"{line[1:]}\n" for line in hunk.split("\n") if line.startswith((" ", sign)))

    change = file.change
    is_plain = (
        file.hunks and change.is_sure and not (change.modes or change.old_path or change.status == "deleted")
    )
    return ([] if is_plain else _fenced(summary(change))) + [
        schema.FileEditToolCallContent(
            path=path,
            old_text=None if change.status == "added" else side(hunk, "-"),
            new_text=side(hunk, "+"),
        )
        for hunk in file.hunks
    ]
