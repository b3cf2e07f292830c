"""A session's events as what an editor draws. Live events and a replay take the same path."""

import re
from collections.abc import Iterator
from typing import Any

from acp import schema

from banyan.core import events as ev
from banyan.core.messages import Image, Reasoning
from banyan.core.text import as_text, backticks, one_line, shorten

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
)

REPLAYED = (
    *("message_queued", "replied", "cell_started", "cell_ended", "edited", "tool_called", "tool_returned"),
    *("gate_ran", "submitted", "compacted", "integrity", "notice", "settled"),
)
_LIVE_OUTPUT_CHARS = 8000
_TITLE_CHARS = 100
_MARKDOWN = re.compile(r"[^A-Za-z0-9 -]")
_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+).*\n", re.MULTILINE)


class Updates:
    """Of descendants, only their starts and ends, edits and requests for approval are shown."""

    def __init__(self, session: str, editor_name: str) -> None:
        self._session = session
        # Zed draws only the title of an `execute` call that has no terminal, and other titles as Markdown.
        self._for_zed = editor_name.lower() == "zed"
        self._reply_is_last = False
        self._streamed = {"text": "", "reasoning": ""}
        self._cell: ev.CellStarted | None = None
        self._output = ""
        self._open: set[str] = set()

    def of(self, event: ev.Event, *, replay: bool = False) -> Iterator[Update]:
        """Editors join neighbouring chunks, so a reply that follows another starts with a blank line."""
        for update in self._any(event, replay):
            if self._reply_is_last and isinstance(update, schema.AgentMessageChunk):
                yield _said("text", "\n\n")
            if not isinstance(update, schema.ToolCallProgress):
                self._reply_is_last = False
            yield update
        if isinstance(event, ev.Replied) and event.session == self._session and event.message.text:
            self._reply_is_last = True

    def prompted(self) -> None:
        """The editor has drawn a prompt of its own."""
        self._reply_is_last = False

    def _any(self, event: ev.Event, replay: bool) -> Iterator[Update]:
        match event:
            case ev.Edited():
                yield _edit(event)
            case ev.ApprovalAsked():
                yield self._begin(approval_id(event.id), event.tool, event.arguments, status="pending")
            case ev.ApprovalAnswered():
                yield from self._end(approval_id(event.cause), event.approved, event.reason or "")
            case ev.Integrity():
                yield from _aside(f"Integrity event: {event.text}")
            case ev.Paused(until=float()):
                yield from _aside(f"Paused, and will try again: {event.reason}")
            case _ if event.session == self._session:
                yield from self._own(event, replay)
            case ev.SessionStarted():
                yield self._begin(f"child-{event.session}", f"Child {event.name}", "")
            case ev.Settled():
                outcome = event.reason or shorten(as_text(event.answer), _LIVE_OUTPUT_CHARS)
                yield from self._end(f"child-{event.session}", event.status == "done", outcome)

    def _own(self, event: ev.Event, replay: bool) -> Iterator[Update]:
        match event:
            case ev.MessageQueued(source="person") if replay:
                blocks: list[Any] = [schema.TextContentBlock(text=event.text), *map(_image, event.images)]
                for block in blocks:
                    yield schema.UserMessageChunk(content=block, message_id=f"message-{event.id}")
            case ev.Delta(kind="text" | "reasoning"):
                self._streamed[event.kind] += event.text
                yield _said(event.kind, event.text)
            case ev.Delta(kind="output") if self._cell:
                self._output = (self._output + event.text)[-_LIVE_OUTPUT_CHARS:]
                content = [*_fenced(self._cell.code, "python"), *_fenced(self._output)]
                yield schema.ToolCallProgress(tool_call_id=f"cell-{self._cell.id}", content=content)
            case ev.CallStarted(purpose="turn"):
                self._streamed = dict.fromkeys(self._streamed, "")
            case ev.Replied():
                thought = "".join(part.text for part in event.message.parts if isinstance(part, Reasoning))
                yield from self._rest_of("reasoning", thought)
                yield from self._rest_of("text", event.message.text)
            case ev.CellStarted():
                self._cell, self._output = event, ""
                yield schema.ToolCallStart(
                    tool_call_id=f"cell-{event.id}",
                    title=self._title(event.code.strip().partition("\n")[0] or "Cell"),
                    kind="other" if self._for_zed else "execute",
                    status="in_progress",
                    content=_fenced(event.code, "python"),
                    raw_input=None if self._for_zed else {"code": event.code},
                )
            case ev.CellEnded() if self._cell and self._cell.call_id == event.call_id:
                cell, self._cell = self._cell, None
                shown = [schema.ContentToolCallContent(content=_image(each)) for each in event.images]
                yield schema.ToolCallProgress(
                    tool_call_id=f"cell-{cell.id}",
                    status="completed" if event.status == "ok" else "failed",
                    content=[*_fenced(cell.code, "python"), *_fenced(event.output), *shown],
                )
            case ev.ToolCalled(refused=None):
                arguments = shorten(as_text(event.arguments), _LIVE_OUTPUT_CHARS)
                yield self._begin(f"tool-{event.id}", f"{event.name}()", arguments)
            case ev.ToolReturned():
                yield from self._end(f"tool-{event.cause}", event.ok, event.text)
            case ev.GateRan():
                yield self._begin(f"gate-{event.id}", f"Gate: {event.gate}", "")
                yield from self._end(f"gate-{event.id}", event.passed, event.output)
            case ev.Submitted():
                yield _said("text", f"\n\n{as_text(event.value)}\n\n")
            case ev.Delta(kind="status") | ev.Notice():
                yield from _aside(event.text)
            case ev.Retrying():
                yield from _aside(f"Trying again: {event.reason}")
            case ev.Compacted():
                yield from _aside(f"Compacted {event.tokens_before:,} tokens of history.")
            case ev.Settled():
                for key in sorted(self._open):
                    yield from self._end(key, False, "")
                if event.status in ("limit", "gate"):
                    yield from _aside(event.reason or "")

    def _rest_of(self, kind: str, whole: str) -> Iterator[Update]:
        """Deltas can be missed. What was sent cannot be taken back, so after a gap all is sent again."""
        streamed, self._streamed[kind] = self._streamed[kind], ""
        if whole.strip() not in streamed:
            yield _said(kind, whole[len(streamed) :] if whole.startswith(streamed) else f"\n\n{whole}")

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


def approval_id(request: int | None) -> str:
    return f"approval-{request}"


def permission(request: ev.ApprovalAsked) -> schema.ToolCallUpdate:
    return schema.ToolCallUpdate(
        tool_call_id=approval_id(request.id),
        title=f"Call {request.tool}()",
        content=_fenced(request.arguments, "json"),
    )


def note(text: str) -> schema.AgentMessageChunk:
    """A word from the harness, set apart from the model's."""
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=f"\n\n{_fence(text)}\n\n"))


def _aside(text: str) -> Iterator[Update]:
    if text:
        yield note(text)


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


def _edit(event: ev.Edited) -> schema.ToolCallStart:
    def side(hunk: str, sign: str) -> str:
        return "".join(f"{line[1:]}\n" for line in hunk.split("\n") if line.startswith((" ", sign)))

    _, *pieces = _HUNK.split(event.diff)
    return schema.ToolCallStart(
        tool_call_id=f"edit-{event.id}",
        title=one_line(f"Edit {event.path}", _TITLE_CHARS * 3),
        kind="edit",
        status="completed",
        locations=[schema.ToolCallLocation(path=event.path, line=int(line)) for line in pieces[:1]],
        content=[
            schema.FileEditToolCallContent(
                path=event.path, old_text=side(hunk, "-"), new_text=side(hunk, "+")
            )
            for hunk in pieces[1::2]
        ],
    )
