"""A run's progress on standard error: the root's cells in brief, and one line for news of its children."""

import os
import shutil
import sys

import click

from banyan.api.describe import headline
from banyan.core import events as ev
from banyan.core.display import harmless
from banyan.core.text import one_line

_MOST_LINES = 10
_MOST_LINE_CHARS = 200
_NEWS = (
    ev.SessionStarted,
    ev.Settled,
    ev.Retrying,
    ev.Notice,
    ev.Paused,
    ev.Resumed,
    ev.Compacted,
    ev.Stripped,
    ev.Integrity,
)
_QUIET_SOURCES = ("person", "briefing", "child", "gate", "goal")


class Progress:
    def __init__(self, session: str) -> None:
        self._session = session
        self._names: dict[str, str] = {}
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._is_coloured = self._is_terminal and not os.environ.get("NO_COLOR")
        self._running: set[str] = set()
        self._tokens = 0
        self._streaming = ""
        self._partial_line = ""
        self._live_lines = 0
        self._last_words = ""
        """What ended the turn. It is the answer, unless the run goes on."""

    def show(self, events: list[ev.Event]) -> None:
        self.clear()
        for event in events:
            self._track(event)
            if isinstance(event, ev.Delta):
                self._live(event)
            elif event.session == self._session:
                self._own(event)
            elif isinstance(event, _NEWS) and (said := headline(event)):
                self._line(
                    f"  {self._names.get(event.session, event.session)}: {one_line(said[0], 300)}", "cyan"
                )
        self._status()
        sys.stderr.flush()

    def clear(self) -> None:
        if self._is_terminal:
            sys.stderr.write("\r\x1b[K")

    def _track(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted():
                self._names[event.session] = event.name
            case ev.CallStarted() if event.session != self._session:
                self._running.add(event.session)
            case ev.CallEnded():
                self._tokens += event.usage.input_tokens + event.usage.output_tokens
            case ev.Settled():
                self._running.discard(event.session)

    def _own(self, event: ev.Event) -> None:
        self._streaming = ""
        if isinstance(event, ev.Delivered) or (isinstance(event, ev.GateRan) and not event.passed):
            self._block(self._last_words, "")
            self._last_words = ""
        match event:
            case ev.CellStarted():
                self._live_lines, self._partial_line = 0, ""
                self._block(event.code, ">>> ", "green")
            case ev.CellEnded():
                lines = event.output.splitlines()
                shown = min(self._live_lines, _MOST_LINES)
                if shown == _MOST_LINES and len(lines) > shown + 3:
                    lines = [*lines[:shown], "...", *lines[-3:]]
                self._block("\n".join(lines[shown:]), "    ")
            case ev.Replied():
                if event.message.calls or event.correction:
                    self._block(f"{event.message.text}\n{event.correction or ''}".strip(), "")
                else:
                    self._last_words = event.message.text.strip()
            case ev.MessageQueued():
                if event.source not in _QUIET_SOURCES:
                    sender = f"{self._names[event.sender]}: " if event.sender in self._names else ""
                    self._line(f"  {sender}{one_line(event.text, _MOST_LINE_CHARS)}", "cyan")
            case ev.SessionStarted() | ev.Settled() | ev.Submitted() | ev.Paused(until=None):
                pass
            case ev.ToolCalled() | ev.ToolReturned() | ev.ApprovalAsked():
                pass
            case _:
                if said := headline(event):
                    self._line(said[0], "yellow")
                    self._block(said[1] if isinstance(event, ev.GateRan) else "", "    ")

    def _live(self, delta: ev.Delta) -> None:
        if delta.kind == "status":
            self._line(delta.text, "yellow")
        elif delta.session == self._session:
            self._streaming = (self._streaming + delta.text)[-500:]
            if delta.kind == "output" and self._live_lines < _MOST_LINES:
                *lines, rest = (self._partial_line + delta.text).split("\n")
                self._partial_line = rest[:_MOST_LINE_CHARS]
                for line in lines[: _MOST_LINES - self._live_lines]:
                    self._block(line.rpartition("\r")[2] or " ", "    ")
                self._live_lines += len(lines)

    def _status(self) -> None:
        if self._is_terminal:
            children = f", {len(self._running)} children at work" if self._running else ""
            start = f"[{self._tokens:,} tokens{children}] "
            # Halve the room if some characters may be two columns wide: a line that wraps cannot be erased.
            room = (shutil.get_terminal_size().columns - len(start) - 1) // (
                1 if self._streaming.isascii() else 2
            )
            tail = harmless(" ".join(self._streaming.split()))[-room:] if room > 0 else ""
            sys.stderr.write(click.style(start + tail, dim=True) if self._is_coloured else start + tail)

    def _block(self, text: str, prefix: str, colour: str | None = None) -> None:
        lines = text.splitlines()
        if len(lines) > _MOST_LINES + 1:
            lines = [*lines[: _MOST_LINES - 3], f"... {len(lines) - _MOST_LINES} more lines", *lines[-3:]]
        for line in lines:
            self._line(prefix + line[:_MOST_LINE_CHARS] + "…" * (len(line) > _MOST_LINE_CHARS), colour)
            prefix = prefix.replace(">>>", "...")

    def _line(self, text: str, colour: str | None = None) -> None:
        text = harmless(text)
        sys.stderr.write((click.style(text, fg=colour) if colour and self._is_coloured else text) + "\n")
