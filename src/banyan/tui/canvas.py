"""Widgets that draw their own lines: only those in view, and repainting only those that changed."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Generic, TypeVar

from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from banyan.tui import look

T = TypeVar("T")


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.strips: list[Strip] = []

    def draw(self, width: int, height: int) -> list[Strip]:
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size
        old, self.strips = self.strips, self.draw(width or self.app.size.width - 2, height)
        changed = [
            y for y, (was, now) in enumerate(zip_longest(old, self.strips)) if was is not now and was != now
        ]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        strip = self.strips[y] if y < len(self.strips) else Strip.blank(0)
        return strip.adjust_cell_length(self.size.width, self.rich_style)


class Panel(Canvas):
    """As tall as what `content` draws at its width."""

    DEFAULT_CSS = "Panel { height: 0; }"

    def __init__(self, content: Callable[[int], list[Strip]], id: str | None = None) -> None:
        super().__init__(id)
        self._content = content

    def on_mount(self) -> None:
        self.redraw()

    def draw(self, width: int, height: int) -> list[Strip]:
        rows = self._content(width)
        if len(rows) != len(self.strips):
            self.styles.height = len(rows)
        return rows


class Rows(Canvas, Generic[T]):
    """A list of any length, with one item selected."""

    class Moved(Message):
        pass

    class Chosen(Message):
        pass

    def __init__(self, row: Callable[[T, int], Text], empty: str = "Nothing matches.") -> None:
        super().__init__()
        self.items: Sequence[T] = ()
        self.index, self.empty = 0, empty
        self._row, self._first = row, 0

    @property
    def selected(self) -> T | None:
        return self.items[self.index] if self.items else None

    def show(self, items: Sequence[T], index: int = 0) -> None:
        self.items, self.index = items, index
        self.move(0)

    def move(self, by: int) -> None:
        self.index = max(min(self.index + by, len(self.items) - 1), 0)
        self.redraw()
        self.post_message(self.Moved())

    def draw(self, width: int, height: int) -> list[Strip]:
        if not (self.items and height):
            return [look.line(Text(self.empty, look.MUTED), width)]
        self._first = max(min(self._first, self.index, len(self.items) - height), self.index - height + 1, 0)
        rows = []
        for number, item in enumerate(self.items[self._first : self._first + height], self._first):
            text = self._row(item, width)
            if number == self.index:
                text = Text.assemble((look.column(text, width).plain, "reverse"))
            rows.append(look.line(text, width))
        return rows

    def on_click(self, event: events.Click) -> None:
        if self._first + event.y < len(self.items):
            self.move(self._first + event.y - self.index)
            if event.chain > 1:
                self.post_message(self.Chosen())

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)
