"""Questions that rise from the bottom of the screen. Escape answers None."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widgets import Input

from banyan.tui import look
from banyan.tui.canvas import Panel, Rows
from banyan.tui.keys import act_at_once

T = TypeVar("T")

_MOST_ROWS = 12
_PICTURES = {code: 0x2400 + code for code in range(0x20)}  # Unicode's symbols for control characters.
_FEW = 5


@dataclass(frozen=True, slots=True)
class Choice(Generic[T]):
    value: T
    label: str
    detail: str = ""


class Field(Input):
    """One line of text, with a steady cursor."""

    def __init__(self, placeholder: str = "", value: str = "", *, password: bool = False) -> None:
        super().__init__(value, placeholder, password=password, compact=True, select_on_focus=False)
        self.cursor_blink = False

    @property
    def whole(self) -> str:
        """The text, with the line breaks and tabs that were pasted."""
        return self.value.translate({picture: code for code, picture in _PICTURES.items()})

    async def on_key(self, event: events.Key) -> None:
        await act_at_once(event, self)

    def on_paste(self, event: events.Paste) -> None:
        """Textual would keep only the first line."""
        event.prevent_default()
        event.stop()
        self.replace(re.sub(r"\r\n?", "\n", event.text).strip("\n").translate(_PICTURES), *self.selection)


class Sheet(ModalScreen[T | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "dismiss", priority=True)]
    DEFAULT_CLASSES = "sheet"

    def __init__(self, title: str, text: str) -> None:
        super().__init__()
        self._title, self._text = title, text

    async def answer(self) -> T | None:
        """Show it, and wait. Only a worker can."""
        return await self.app.push_screen_wait(self)

    def _close(self, answer: T | None) -> None:
        if self.is_active:  # Enter may have been pressed twice.
            self.dismiss(answer)

    def _heading(self, width: int) -> list[Strip]:
        text = look.wrap(look.plain(self._text, look.MUTED), width) if self._text else []
        return [
            look.line(Text("─" * width, look.ACCENT), width),
            *look.wrap(look.plain(self._title, "bold"), width),
            *text,
        ]


class Question(Sheet[str]):
    def __init__(self, title: str, text: str = "", value: str = "", *, is_secret: bool = False) -> None:
        super().__init__(title, text)
        self._field = Field("Type here", value, password=is_secret)

    def compose(self) -> ComposeResult:
        keys = [("enter", "accept"), ("esc", "cancel")]
        with Vertical():
            yield Panel(self._heading)
            yield self._field
            yield Panel(lambda width: [Strip.blank(0), look.line(look.hints(keys, width), width)])

    def on_input_submitted(self) -> None:
        self._close(self._field.whole.strip() or None)


class Picker(Sheet[T]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose"),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", f"move(-{_MOST_ROWS})"),
        Binding("pagedown", f"move({_MOST_ROWS})"),
    ]

    def __init__(self, title: str, choices: Sequence[Choice[T]], text: str = "", start: int = 0) -> None:
        super().__init__(title, text)
        self._choices, self._start = choices, start
        self._label_width = max((len(each.label) for each in choices), default=0)
        self._rows: Rows[Choice[T]] = Rows(self._row)

    def compose(self) -> ComposeResult:
        keys = [("↑↓", "move"), ("enter", "choose"), ("esc", "cancel")]
        with Vertical():
            yield Panel(self._heading)
            if len(self._choices) > _FEW:
                yield Field("Type to filter")
            yield self._rows
            yield Panel(lambda width: [Strip.blank(0), look.line(look.hints(keys, width), width)])

    def on_mount(self) -> None:
        self._rows.styles.height = max(min(len(self._choices), _MOST_ROWS, self.app.size.height - 8), 1)
        self._rows.show(self._choices, self._start)

    def _row(self, choice: Choice[T], width: int) -> Text:
        room = min(self._label_width, max(width // 2, width - len(choice.detail) - 4))
        return Text.assemble(
            " ", look.column(look.plain(choice.label), room), look.plain(f"  {choice.detail}", look.MUTED)
        )

    def action_move(self, by: int) -> None:
        self._rows.move(by)

    def on_input_changed(self, event: Input.Changed) -> None:
        words = event.value.lower().split()
        found = [
            each for each in self._choices if all(w in f"{each.label} {each.detail}".lower() for w in words)
        ]
        self._rows.show(found, 0 if words else self._start)

    def action_choose(self) -> None:
        if self._rows.selected:
            self._close(self._rows.selected.value)

    on_rows_chosen = on_input_submitted = action_choose


async def confirm(title: str, text: str, yes: str, no: str) -> bool:
    return bool(await Picker(title, [Choice(True, yes), Choice(False, no)], text).answer())
