"""One session's events, folded into blocks. History and live events take the same path."""

import json
import re
from contextlib import suppress
from pathlib import PurePath
from typing import get_args

from banyan.api.describe import headline
from banyan.core import events as ev
from banyan.core.errors import Limit
from banyan.core.messages import Reasoning
from banyan.core.text import as_text
from banyan.tui import look
from banyan.tui.blocks import Block, Card, Cell, Diff, Gate, Note, Prompt, Reply, Said, Thought

_MOST_SINGLE_MESSAGES = 4
_AFTER_LIMIT = "Raise it with /set {} VALUE, then send a message."
_AFTER_GOAL = "That was the goal's budget. Set a new one with /goal, or send a message to go on without it."
_ALARMS = (ev.Retrying, ev.Paused, ev.Integrity, ev.Notice, ev.Stripped)
_LABELLED = re.compile(r"\[((?:[^\[\]\n]|\[[^\[\]\n]*\]){1,120})\]\s*(.*)", re.DOTALL)
_CODE_SO_FAR = re.compile(r'"code"\s*:\s*("(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u])*)')


class Story:
    def __init__(self, cwd: str = "") -> None:
        self.blocks: list[Block] = []
        self.running: Cell | None = None
        self.last_reply = ""
        self.progress = ""
        """The latest line of progress, until something else happens."""
        self._cwd = cwd
        self._live: list[Block] = []
        self._arguments = ""
        self._is_goal_spent = False
        self._stray: ev.CellEnded | None = None
        """The end of a cell that started on an earlier page."""

    @property
    def is_writing(self) -> bool:
        return bool(self._live) and not isinstance(self._live[-1], Thought)

    def put_after(self, earlier: list[ev.Event]) -> int:
        """Add the page before this one. Returns by how many blocks the others have moved."""
        page = Story(self._cwd)
        for event in (*earlier, *filter(None, [self._stray])):
            page.apply(event)
        self._stray, self.running = page._stray, self.running or page.running
        self.blocks[:0] = page.blocks
        return len(page.blocks)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Delta):
            return self._stream(event)
        self.progress = ""
        if isinstance(event, ev.GoalChanged | ev.Delivered):
            self._is_goal_spent = isinstance(event, ev.GoalChanged) and event.status == "budget_limited"
        is_cut = isinstance(event, ev.CallEnded) and (event.purpose, event.outcome) == ("turn", "cut")
        if is_cut or isinstance(event, ev.Replied | ev.Retrying | ev.Interrupted | ev.Settled | ev.Paused):
            while self._live:
                self.blocks.remove(self._live.pop())
        match event:
            case ev.Delivered():
                self._delivered(event)
            case ev.Replied():
                self._replied(event)
            case ev.CellStarted():
                self.running = Cell(event.code, started_at=event.at)
                self.blocks.append(self.running)
            case ev.CellEnded():
                self._ended(event)
            case ev.Edited():
                path = PurePath(event.path)
                shown = path.relative_to(self._cwd) if path.is_relative_to(self._cwd) else path
                self.blocks.append(Diff(str(shown), event.diff))
            case ev.Submitted():
                self.last_reply = as_text(event.value)
                self.blocks.append(Note("Submitted", self.last_reply, "✓", look.GOOD))
            case ev.GateRan():
                self.blocks.append(Gate(event.gate, event.passed, event.output))
            case ev.Settled():
                self._settled(event)
            case ev.SessionStarted() | ev.MessageQueued() | ev.ApprovalAsked() | ev.Interrupted():
                pass
            case ev.ScheduleChanged() if event.schedule.status == "active" and event.schedule.runs:
                pass  # Every beat moves the schedule on, and the beat itself is shown.
            case _:
                if said := headline(event):
                    heading = said[0].removeprefix("note: ")
                    look_of = ("!", look.WARNING) if isinstance(event, _ALARMS) else ()
                    self.blocks.append(Note(heading[:1].upper() + heading[1:], said[1], *look_of))

    def _stream(self, delta: ev.Delta) -> None:
        last = self._live[-1] if self._live else None
        if delta.kind == "status":
            self.progress = delta.text
        elif delta.kind == "output":
            if self.running:
                self.running.add(delta.text)
        elif delta.kind == "call":
            if not isinstance(last, Cell):
                self._arguments, last = "", Cell("", "writing")
                self._begin(last)
            self._arguments += delta.text
            if found := _CODE_SO_FAR.search(self._arguments):
                with suppress(ValueError):
                    last.code = json.loads(f'{found[1]}"', strict=False).encode(errors="replace").decode()
                    last.touch()
        else:
            kind: type[Reply | Thought] = Reply if delta.kind == "text" else Thought
            if isinstance(last, Said) and isinstance(last, kind):
                last.add(delta.text)
            else:
                self._begin(kind(delta.text, is_live=True))

    def _begin(self, block: Block) -> None:
        self._live.append(block)
        self.blocks.append(block)

    def _delivered(self, event: ev.Delivered) -> None:
        news = [item for item in event.items if item.source in ("child", "agent", "job")]
        if is_crowd := len(news) > _MOST_SINGLE_MESSAGES:
            self.blocks.append(
                Note(f"{len(news)} messages", "\n\n".join(each.text for each in news), "←", look.INFO)
            )
        for item in event.items:
            if item.source in ("person", "parent"):
                self.blocks.append(Prompt(item.text))
            elif item.source != "briefing" and not (is_crowd and item in news):
                labelled = _LABELLED.match(item.text)
                heading, body = labelled.groups() if labelled else (item.source.capitalize(), item.text)
                self.blocks.append(Note(heading, body, "←", look.INFO if item in news else look.MUTED))
        if event.images:
            self.blocks.append(Note(f"{look.counted(len(event.images), 'image')} attached"))

    def _replied(self, event: ev.Replied) -> None:
        thought = "\n\n".join(part.text for part in event.message.parts if isinstance(part, Reasoning))
        if thought.strip():
            self.blocks.append(Thought(thought))
        if event.message.text.strip():
            self.last_reply = event.message.text
            self.blocks.append(Reply(self.last_reply))
        if event.correction:
            self.blocks.append(Note("The reply was unusable", event.correction, "!", look.WARNING))

    def _ended(self, event: ev.CellEnded) -> None:
        if self.running:
            self.running.end(event.status, event.output, event.duration_s, len(event.images))
            self.running = None
        elif event.status == "not_run":
            self.blocks.append(Note("A cell was not run", event.output, "✗", look.BAD))
        else:
            self._stray = event

    def _settled(self, event: ev.Settled) -> None:
        if event.status == "interrupted":
            self.blocks.append(Note(event.reason or "Interrupted.", "", "■", look.WARNING))
        elif event.status != "done":
            titles = {"limit": "A limit was reached", "gate": "The gate still fails", "paused": "Paused"}
            setting = f"max-{event.stopped_by}" if event.stopped_by in get_args(Limit) else "NAME"
            remedy = _AFTER_GOAL if self._is_goal_spent else _AFTER_LIMIT.format(setting)
            advice = [remedy] * (event.status == "limit")
            style = look.BAD if event.status == "failed" else look.WARNING
            self.blocks.append(Card(titles.get(event.status, "Failed"), [event.reason or "", *advice], style))
