"""A story on the screen. It is laid out from the place in view, so its length costs nothing."""

from collections.abc import Iterator
from itertools import islice

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip

from banyan.tui.blocks import Fold, ScreenBlock
from banyan.tui.canvas import Canvas
from banyan.tui.followed_session import FollowedSession
from banyan.tui.story import Story

Place = tuple[int, int]
"""A block's index, and a line of it."""

_STRIDE = 1 << 24
"""Selections count lines. Each block gets this many, so that none has to be drawn to number another's."""
_WHEEL_LINES = 3
_GAP = Strip([Segment(" ")])


class StoryPane(Canvas):
    ALLOW_SELECT = True
    DEFAULT_CSS = "StoryPane { height: 1fr; }"

    class Scrolled(Message):
        pass

    class NeedsEarlier(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.story = Story()
        self._open: set[Fold] = set()
        self._top: Place | None = None
        """None while it follows the end."""
        self._places: list[Place] = []
        self._is_paging = False

    @property
    def is_following(self) -> bool:
        return self._top is None

    def show(self, story: Story, *, from_start: bool = False) -> None:
        if story is not self.story:
            self.story, self._top = story, (0, 0) if from_start else None
        self.redraw()

    def toggle(self, fold: Fold) -> None:
        self._open ^= {fold}
        for block in self.story.blocks:
            if block.fold == fold:
                block.opened = None
        self._top = self._top and (self._top[0], 0)
        self.redraw()

    def follow(self) -> None:
        self._top = None
        self.redraw()
        self.post_message(self.Scrolled())

    def go_to(self, block: int) -> None:
        self._top = block, 0
        self.redraw()

    def move(self, lines: int) -> None:
        if self._places:
            start = self._places[0]
            onward = self._after(start) if lines > 0 else self._before(start)
            self._top = [start, *islice(onward, abs(lines) + (lines > 0))][-1]
            self.redraw()
            self.post_message(self.Scrolled())

    def page(self, by: int) -> None:
        self.move(by * max(self.size.height - 2, 1))

    async def page_back(self, conversation: FollowedSession) -> None:
        if self._is_paging or conversation.story is not self.story:
            return
        self._is_paging = True
        try:
            added = await conversation.page_back()
        finally:
            self._is_paging = False
        if added and conversation.story is self.story:
            self._top = self._top and (self._top[0] + added, self._top[1])
            self.screen.clear_selection()
            self.redraw()

    def draw(self, width: int, height: int) -> list[Strip]:
        places = list(islice(self._after(self._top), height + 1)) if self._top else []
        if len(places) <= height:
            self._top, places = None, list(islice(self._before((len(self.story.blocks), 0)), height))[::-1]
        self._places = places[:height]
        if height and (not places or places[0] == (0, 0)):
            self.post_message(self.NeedsEarlier())
        return [self._line(place) for place in self._places]

    def _is_open(self, block: ScreenBlock) -> bool:
        return block.fold in self._open if block.opened is None else block.opened

    def _block(self, index: int) -> tuple[list[Strip], bool]:
        """Its lines, and whether a blank one follows them."""
        blocks = self.story.blocks
        rows = blocks[index].lines(self.size.width, self._is_open(blocks[index]))
        is_tight = index + 1 < len(blocks) and blocks[index].is_tight and blocks[index + 1].is_tight
        return rows, bool(rows) and not is_tight and bool(rows[-1].cell_length)

    def _height(self, index: int) -> int:
        rows, has_gap = self._block(index)
        return len(rows) + has_gap

    def _line(self, place: Place) -> Strip:
        rows, _ = self._block(place[0])
        return rows[place[1]] if place[1] < len(rows) and rows[place[1]].cell_length else _GAP

    def _after(self, start: Place) -> Iterator[Place]:
        for index in range(start[0], len(self.story.blocks)):
            for line in range(start[1] if index == start[0] else 0, self._height(index)):
                yield index, line

    def _before(self, end: Place) -> Iterator[Place]:
        for index in reversed(range(min(end[0] + 1, len(self.story.blocks)))):
            for line in reversed(range(end[1] if index == end[0] else self._height(index))):
                yield index, line

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        index, line = self._places[y] if y < len(self._places) else (len(self.story.blocks), y)
        number = index * _STRIDE + line
        if (selection := self.text_selection) and (span := selection.get_span(number)):
            text = strip.text
            end = len(text.rstrip()) if span[1] < 0 else span[1]
            cuts = [Segment(text[:at]).cell_length for at in (min(span[0], end), end)]
            chosen = strip.crop(*cuts).apply_style(Style(reverse=True))
            strip = Strip.join([strip.crop(0, cuts[0]), chosen, strip.crop(cuts[1])])
        return strip.apply_offsets(0, number)

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        start = divmod(selection.start.y, _STRIDE) if selection.start else next(iter(self._places), (0, 0))
        rows = []
        for place in self._after(start):
            if not (span := selection.get_span(place[0] * _STRIDE + place[1])):
                break
            rows.append(self._line(place).text[span[0] : None if span[1] < 0 else span[1]].rstrip())
        return "\n".join(rows), "\n"

    async def _on_click(self, event: events.Click) -> None:
        event.prevent_default()  # Textual would select the whole transcript on a double click.
        self.redraw()  # A streamed block may have gone since the last frame.
        if event.y < len(self._places) and not self.text_selection:
            block = self.story.blocks[self._places[event.y][0]]
            block.opened = not self._is_open(block)
            self._top = self._places[0]
            self.redraw()
            self.post_message(self.Scrolled())

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL_LINES)
