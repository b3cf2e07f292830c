"""A run's progress on standard error: the root's cells in brief, and one line for news of its children."""

import os
import shutil
import sys

import click

from banyan.cli.base import with_home
from banyan.core.display import harmless
from banyan.core.events import Event
from banyan.core.text import counted, one_line
from banyan.views import items as it
from banyan.views.changes import DIFF_COLOURS, summary
from banyan.views.fold import EventFold
from banyan.views.patches import without_echoes

_MOST_LINES = 10
_MOST_DIFFS = 3
_MOST_LINE_CHARS = 200
_QUIET_SOURCES = ("person", "briefing", "child", "gate", "goal")


class RunProgress:
    def __init__(self, session: str) -> None:
        self._session, self._fold = session, EventFold(session)
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._is_coloured = self._is_terminal and not os.environ.get("NO_COLOR")
        self._streaming = ""
        self._partial_line = ""
        self._live_lines = 0
        self._last_words = ""
        """What ended the turn. It is the answer, unless the run goes on."""

    def show(self, events: list[Event]) -> None:
        self.clear()
        for event in events:
            for change in self._fold.apply(event):
                item = change.item
                if isinstance(item, it.StatusItem):
                    self._line(with_home(item.text), "yellow")
                elif isinstance(item, it.ChangesItem) and change.action == "added":
                    self._changes(item)
                elif item.session == self._session:
                    self._streaming = (self._streaming + change.piece)[-500:] if change.piece else ""
                    self._own(change)
                elif _is_news(item):
                    name = self._fold.names.get(item.session, item.session)
                    self._line(f"  {name}: {one_line(item.heading, 300)}", "cyan")
        self._status()
        sys.stderr.flush()

    def clear(self) -> None:
        if self._is_terminal:
            sys.stderr.write("\r\x1b[K")

    def _own(self, change: it.ItemChange) -> None:
        match item := change.item:
            case it.CellItem(status="writing") | it.ReplyItem(is_draft=True) | it.ThoughtItem():
                pass
            case it.CellItem(status="running") if change.action == "added":
                self._live_lines, self._partial_line = 0, ""
                self._block(item.text, ">>> ", "green")
            case it.CellItem(status="running"):
                self._live_output(without_echoes(change.piece))
            case it.CellItem():
                lines = without_echoes(item.output).splitlines()
                shown = min(self._live_lines, _MOST_LINES)
                if shown == _MOST_LINES and len(lines) > shown + 3:
                    lines = [*lines[:shown], "...", *lines[-3:]]
                self._block("\n".join(lines[shown:]), "    ")
            case it.ReplyItem(ends_turn=True):
                self._last_words = item.text.strip()
            case it.ReplyItem():
                self._block(f"{item.text}\n{item.correction or ''}".strip(), "")
            case it.MailItem():
                self._go_on()
            case it.MessageItem(state="unread") if item.source not in _QUIET_SOURCES:
                name = self._fold.names.get(item.sender or "")
                sender = f"{name}: " if name else ""
                self._line(f"  {sender}{one_line(item.text, _MOST_LINE_CHARS)}", "cyan")
            case it.GateItem(passed=False):
                self._go_on()
                self._line(item.heading, "yellow")
                self._block(item.output, "    ")
            case it.GateItem() | it.CompactionItem() | it.NoteItem() | it.AlarmItem(needs_person=False):
                self._line(with_home(item.heading), "yellow")
            case it.PlanItem():
                self._line(item.heading, "yellow")
                self._block(item.text, "    ")
            case it.ApprovalItem():
                self._last_words = ""  # They were a plan, which is shown with the question.
            case it.OutcomeItem(answers="approval"):
                self._line(item.heading, "yellow")

    def _changes(self, item: it.ChangesItem) -> None:
        name = self._fold.names.get(item.session, item.name)
        author = "" if item.session == self._session else f"{name}: "
        for number, file in enumerate(item.files[:_MOST_LINES]):
            self._line(f"  {author}{summary(file.change)}", "cyan")
            if number < _MOST_DIFFS and file.change.status != "deleted":
                rows = [row for hunk in file.hunks for row in hunk.split("\n") if not row.startswith(" ")]
                for row in _brief(rows):
                    self._line(f"    {row}", DIFF_COLOURS.get(row[:1]))
        more = [f"... {len(item.files) - _MOST_LINES} more files"] if item.files[_MOST_LINES:] else []
        for line in (*more, *item.remarks):
            self._line(f"  {author}{line}", "cyan")

    def _go_on(self) -> None:
        """The last words were not the answer after all."""
        self._block(self._last_words, "")
        self._last_words = ""

    def _live_output(self, piece: str) -> None:
        if self._live_lines < _MOST_LINES:
            *lines, rest = (self._partial_line + piece).split("\n")
            self._partial_line = rest[:_MOST_LINE_CHARS]
            for line in lines[: _MOST_LINES - self._live_lines]:
                self._block(line.rpartition("\r")[2] or " ", "    ")
            self._live_lines += len(lines)

    def _status(self) -> None:
        if self._is_terminal:
            at_work = len(self._fold.at_work - {self._session})
            children = f", {counted(at_work, 'child', 'children')} at work" if at_work else ""
            start = f"[{self._fold.tokens:,} tokens{children}] "
            # Halve the room if some characters may be two columns wide: a line that wraps cannot be erased.
            room = (shutil.get_terminal_size().columns - len(start) - 1) // (
                1 if self._streaming.isascii() else 2
            )
            tail = harmless(" ".join(self._streaming.split()))[-room:] if room > 0 else ""
            sys.stderr.write(click.style(start + tail, dim=True) if self._is_coloured else start + tail)

    def _block(self, text: str, prefix: str, colour: str | None = None) -> None:
        for line in _brief(text.splitlines()):
            self._line(prefix + line, colour)
            prefix = prefix.replace(">>>", "...")

    def _line(self, text: str, colour: str | None = None) -> None:
        text = harmless(text)
        sys.stderr.write((click.style(text, fg=colour) if colour and self._is_coloured else text) + "\n")


def _brief(lines: list[str]) -> list[str]:
    if len(lines) > _MOST_LINES + 1:
        lines = [*lines[: _MOST_LINES - 3], f"... {len(lines) - _MOST_LINES} more lines", *lines[-3:]]
    return [line[:_MOST_LINE_CHARS] + ("…" if line[_MOST_LINE_CHARS:] else "") for line in lines]


def _is_news(item: it.Item) -> bool:
    """Whether an item of a child's gets a line."""
    if isinstance(item, it.NoteItem):
        return item.topic == "resumed"
    return isinstance(item, it.StartItem | it.EndingItem | it.AlarmItem | it.CompactionItem)
