"""The pieces of a transcript. Each draws itself folded or open, and keeps its lines until it changes."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace
from rich.text import Text
from textual.strip import Strip

from banyan.core.changes import FileChange
from banyan.core.text import counted, one_line
from banyan.core.units import format_duration
from banyan.tui import look
from banyan.tui.look import BAD, GOOD, INFO, MUTED, WARNING, plain
from banyan.views.changes import name_of, summary
from banyan.views.fold import MOST_LIVE_CHARS
from banyan.views.items import FileDiff, GateItem
from banyan.views.wording import cell_ending

Fold = Literal["cells", "messages", "diffs", "reasoning"]
FOLD_KEYS: dict[Fold, str] = {
    "cells": "ctrl+o",
    "messages": "ctrl+n",
    "diffs": "ctrl+f",
    "reasoning": "ctrl+t",
}

_FOLDED_LINES = 12
_FOLDED_DIFF_LINES = 20
_LIVE_LINES = 6
_PREAMBLE = re.compile(r"\s*(#|$|import [^;]*$|from \S+ import [^;(]*$)")
_BAR = Text("  │ ", MUTED)


class ScreenBlock(ABC):
    fold: Fold = "messages"
    is_tight = True
    """No blank line parts two tight blocks."""
    event = 0
    """Its place in the log, if it has one."""

    def __init__(self) -> None:
        self.opened: bool | None = None
        """Set by a click, which overrides the key for its kind."""
        self._drawn: tuple[tuple[int, bool], list[Strip]] | None = None

    def lines(self, width: int, is_open: bool) -> list[Strip]:
        if not self._drawn or self._drawn[0] != (width, is_open):
            self._drawn = (width, is_open), self._draw(width, is_open)
        return self._drawn[1]

    def touch(self) -> None:
        self._drawn = None

    @abstractmethod
    def _draw(self, width: int, is_open: bool) -> list[Strip]: ...

    def _folded(self, rows: list[Strip], width: int, is_open: bool, undrawn: int = 0) -> list[Strip]:
        if is_open or len(rows) <= _FOLDED_LINES + 2:
            return rows
        more = f"  … {len(rows) + undrawn - _FOLDED_LINES:,} more lines ({FOLD_KEYS[self.fold]})"
        return [*rows[:_FOLDED_LINES], look.line(Text(more, MUTED), width)]


class TextBlock(ScreenBlock):
    """A block whose text may still be growing."""

    def __init__(self, text: str = "", *, is_live: bool = False) -> None:
        super().__init__()
        self.text, self.is_live = text, is_live

    def rewrite(self, text: str) -> None:
        self.text = text
        self.touch()


class PromptBlock(TextBlock):
    is_tight = False

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        mark, text = Text("▌ ", look.ACCENT), self.text.strip()
        end = len(text) if is_open else 2 * _FOLDED_LINES * max(width, 80)  # A paste can be megabytes long.
        rows = look.wrap(plain(text[:end], "bold"), width, mark, mark)
        return self._folded(
            rows, width, is_open, max(text.count("\n", end), (len(text) - end) // max(width, 1))
        )


class ReplyBlock(TextBlock):
    is_tight = False

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        from banyan.tui import markup

        return (markup.growing_prose if self.is_live else markup.prose)(self.text, width)


class Thought(TextBlock):
    fold = "reasoning"

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        mark, style = Text("∴ ", MUTED), f"italic {MUTED}"
        if is_open:
            return look.wrap(plain(self.text.strip(), style), width, mark)
        if self.is_live:
            return look.wrap(plain(" ".join(self.text[-4 * width :].split()), style), width, mark, mark)[-2:]
        return [look.line(Text.assemble(mark, plain(one_line(self.text, width), style)), width)]


class CellBlock(ScreenBlock):
    """A cell of the agent's, or a person's `!command`."""

    fold = "cells"

    def __init__(
        self, code: str, status: str = "running", started_at: float = 0.0, *, is_shell: bool = False
    ) -> None:
        super().__init__()
        self.code, self.status, self.is_shell = code, status, is_shell
        self.is_tight = not is_shell
        self.started_at = self.heard_at = started_at
        self.output, self.duration_s, self.images = "", 0.0, 0

    def rewrite(self, code: str) -> None:
        self.code = code
        self.touch()

    def add(self, output: str) -> None:
        self.output, self.heard_at = (self.output + output)[-MOST_LIVE_CHARS:], time.time()
        self.touch()

    def end(self, status: str, output: str, duration_s: float, images: int = 0) -> None:
        self.status, self.output, self.duration_s, self.images = status, output, duration_s, images
        self.touch()

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        from banyan.tui import markup

        source, printed = self.code.strip("\n").split("\n"), look.as_printed(self.output)
        is_bash = self.is_shell or source[0].startswith("%%bash")
        language, is_live = "bash" if is_bash else "python", self.status in ("writing", "running")
        if is_bash and not (self.is_shell or is_open) and source[1:]:
            source = [f"$ {source[1]}", *source[2:]]
        if not (is_open or is_live):  # Its one line should say what it did.
            source[0] = next((row for row in source if not _PREAMBLE.match(row)), source[0])
        bang = "! " if self.is_shell else ""
        title = Text.assemble(self._mark(), bang, markup.code(source[0][: 2 * width], language))
        rows = [look.line(title, width, self._figures(len(source), len(printed)))]
        if is_open and rows[0].text.count("…") > source[0].count("…"):
            rows += look.wrap(markup.code("\n".join(source), language), width, "  ")
        elif is_open and source[1:]:
            rows += look.wrap(markup.code("\n".join(source[1:]), language), width, "  ")
        elif is_live:
            shown = source[1:][-_LIVE_LINES:] if self.status == "writing" else source[1:_LIVE_LINES]
            rows += [look.line(Text.assemble("  ", markup.code(row, language)), width) for row in shown]
        if is_open or (self.is_shell and not is_live):
            body = look.wrap(plain("\n".join(printed)), width, _BAR, _BAR) if printed else []
            rows += self._folded(body, width, is_open)
            return rows if self.is_shell else [*rows, Strip.blank(0)]
        last = printed[-_LIVE_LINES:] if is_live else printed[-1:] if self.status != "ok" else []
        return rows + [look.line(Text.assemble(_BAR, plain(row[: 2 * width], MUTED)), width) for row in last]

    def _mark(self) -> Text:
        marks = {
            "writing": ("… ", MUTED),
            "running": ("● ", INFO),
            "waiting": ("◐ ", INFO),
            "ok": ("✓ ", GOOD),
            "interrupted": ("■ ", WARNING),
        }
        return Text(*marks.get(self.status, ("✗ ", BAD)))

    def _figures(self, lines_in: int, lines_out: int) -> Text:
        if self.status == "writing":
            return Text(counted(lines_in, "line"), MUTED)
        is_usual = self.status in ("ok", "error", "running")
        seconds = int(max(time.time() - self.started_at, 0)) if self.status == "running" else self.duration_s
        return look.dotted(
            [
                "" if is_usual else Text(cell_ending(self.status), WARNING),
                counted(self.images, "image") if self.images else "",
                "" if self.is_shell else f"{lines_in:,} in, {lines_out:,} out",
                f"{seconds * 1000:.0f}ms" if 0 < seconds < 0.9995 else format_duration(seconds),
            ]
        )


class Diff(ScreenBlock):
    """What one cell did to files. Folded, each file has its name, and the first few the start of their diff."""

    fold = "diffs"

    def __init__(
        self, files: Sequence[FileDiff], remarks: Sequence[str] = (), author: str = "", cwd: str = ""
    ) -> None:
        super().__init__()
        self._files, self._remarks, self._author, self._cwd = files, remarks, author, cwd

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        from banyan.tui import markup

        mark = Text.assemble("  ", plain(f"{one_line(self._author, 30)}: " if self._author else "", INFO))
        rows: list[Strip] = []
        hidden = 0
        for file in self._files if is_open else self._files[:_FOLDED_LINES]:
            change = replace(file.change, path=file.change.path.removeprefix(f"{self._cwd}/"))
            has_room = is_open or (len(rows) < _FOLDED_DIFF_LINES and change.status != "deleted")
            title = file_title(change) if is_open else file_title(change, width - mark.cell_len)
            rows += look.wrap(title, width, mark)
            if has_room:
                rows += self._folded(markup.diff("\n".join(file.hunks), width), width, is_open)
            hidden += bool(file.hunks) and not has_room
        if not is_open and (hidden := hidden + len(self._files[_FOLDED_LINES:])):
            more = f"  … the lines of {counted(hidden, 'more file')} ({FOLD_KEYS[self.fold]})"
            rows.append(look.line(Text(more, MUTED), width))
        return rows + [row for each in self._remarks for row in look.wrap(plain(each, MUTED), width, mark)]


def file_title(change: FileChange, width: int | None = None) -> Text:
    """A path that is too long for `width` keeps its end."""
    facts = plain(summary(change).removeprefix(name_of(change)), MUTED)
    for pattern, style in ((r"\+\d+", GOOD), (r"(?<= )-\d+", BAD), ("in doubt|no copy", WARNING)):
        facts.highlight_regex(pattern, f"not dim {style}")
    name = plain(name_of(change), "bold")
    excess = name.cell_len + facts.cell_len - width if width else 0
    return Text.assemble(Text("…") + name[excess + 1 :] if 0 < excess < len(name) - 8 else name, facts)


class Note(ScreenBlock):
    """News in a line or two. Its body is folded away."""

    def __init__(self, heading: str, body: str = "", mark: str = "·", style: str = MUTED) -> None:
        super().__init__()
        self.heading, self._body, self._mark, self._style = heading, body.strip(), mark, style
        self._gist = self._body

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        mark, heading = Text(f"{self._mark} ", self._style), plain(self.heading, self._style)
        if self._body and not is_open:
            gist = plain(f"  {one_line(self._gist, width)}", MUTED)
            return [look.line(Text.assemble(mark, heading, gist), width)]
        body = (
            look.wrap(plain("\n".join(look.as_printed(self._body))), width, _BAR, _BAR) if self._body else []
        )
        return look.wrap(heading, width, mark) + body


class GateBlock(Note):
    """Folded, it shows the last line that the gate printed, which is where test runners sum up."""

    fold = "cells"

    def __init__(self, gate: GateItem) -> None:
        mark, style, outcome = ("✓", GOOD, "passed") if gate.passed else ("✗", BAD, "failed")
        super().__init__(f"Gate {outcome}: {gate.name}", gate.output, mark, style)
        if printed := look.as_printed(gate.printed):
            self._gist = printed[-1]


class Card(ScreenBlock):
    """What a command has to show. Only this client sees it."""

    is_tight = False

    def __init__(self, title: Text | str, rows: Sequence[Text | str], style: str = INFO) -> None:
        super().__init__()
        self._title = plain(title, f"bold {style}") if isinstance(title, str) else title
        self._rows, self._style = rows, style

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        texts = [self._title, *(plain(row) if isinstance(row, str) else row for row in self._rows)]
        bar = Text("▏ ", self._style)
        return [each for text in texts for each in look.wrap(text or Text(" "), width, bar, bar)]
