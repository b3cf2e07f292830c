"""What the screens that open over the conversation share."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from rich.text import Text
from textual.screen import Screen

from banyan.tui import look, work
from banyan.tui.canvas import Panel
from banyan.tui.chat import Chat
from banyan.tui.story_pane import StoryPane

T = TypeVar("T")


class SideScreen(Screen[T]):
    """A list, the selected row's `detail`, and a line of news."""

    def __init__(self, chat: Chat, *panels: Panel) -> None:
        super().__init__()
        self._chat, self._link, self._panels = chat, chat.link, panels
        self._news = Text()
        self.detail = StoryPane()

    @property
    def _is_on_show(self) -> bool:
        return self in self.app.screen_stack

    def _spawn(self, job: Callable[[], Awaitable[object]], group: str = "default") -> None:
        """Work in a named group replaces that group's earlier work."""
        work.spawn(self, job, self._complain, group, replaces=group != "default")

    def _carry_out(self, job: Callable[[], Awaitable[object]]) -> None:
        self._chat.carry_out(job, self._complain)

    def _say(self, text: str, style: str = look.GOOD) -> None:
        """Once the screen is closed, news goes to the conversation."""
        if not self._is_on_show:
            return (self._chat.complain if style == look.BAD else self._chat.say)(text)
        self._news = look.plain(text, style)
        self._redraw()

    def _complain(self, text: str) -> None:
        self._say(self._chat.reworded(text), look.BAD)

    def _redraw(self) -> None:
        for panel in self._panels:
            panel.redraw()

    def action_page(self, by: int) -> None:
        self.detail.page(by)
