"""Where a person types: several lines, a history, and large pastes folded into a marker."""

import re

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from banyan.api.terminal_files import TypedMessages
from banyan.core.display import harmless
from banyan.tui.keys import act_at_once

_MOST_PASTED_LINES, _MOST_PASTED_CHARS = 10, 1000
_MARKER = re.compile(r"\[Paste \d+: [\d,]+ (?:lines|characters)\]")
SHELL = re.compile(r"!(!?+)(?!\[\S)(\s*\S.*)", re.DOTALL)  # But not Markdown's ![image].
SLASH = re.compile(r"/[^\s/]*(\s|\Z)")


def _can_be_shown(text: str) -> bool:
    """The editor would turn Unicode's own line breaks into ordinary ones."""
    return harmless(text) == text and not re.search("[\u2028\u2029]", text)


class Editor(TextArea):
    class Defused(Message):
        """A paste would have been a command, so a space was put before it."""

    def __init__(self, past: TypedMessages) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False  # Blinking would keep an idle interface awake.
        self.past = past
        self._pastes: dict[str, str] = {}
        self._steps_back = 0
        self._draft = ""

    @property
    def message(self) -> str:
        """The text, with pastes in place of their markers."""
        return _MARKER.sub(lambda marker: self._pastes.get(marker[0], marker[0]), self.text)

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    @property
    def is_recalling(self) -> bool:
        """Whether it holds an entry of the history, unchanged."""
        return bool(self._steps_back) and self.message == self.past.entries[-self._steps_back]

    def take(self) -> str:
        """Empty the editor into the history."""
        message = self.message.strip("\n")
        if _MARKER.match(self.text.lstrip("\n")) and message.startswith(("!", "/")):
            message = f" {message}"  # What nobody could read in the editor is never run as a command.
        if message.strip():
            self.past.add(message)
        self._steps_back = 0
        self.clear()
        return message

    def put(self, text: str) -> None:
        self.clear()
        self.insert(
            self._folded(text) if len(text) > 20 * _MOST_PASTED_CHARS or not _can_be_shown(text) else text
        )

    def step(self, by: int) -> None:
        """Move the cursor up (-1) or down (1), or from the edge, through the history."""
        at = self.cursor_location
        if by < 0 and not self.navigator.is_first_wrapped_line(at):
            self.action_cursor_up()
        elif by > 0 and not self.navigator.is_last_wrapped_line(at):
            self.action_cursor_down()
        elif 0 <= self._steps_back - by <= len(self.past.entries):
            self._draft = self._draft if self._steps_back else self.message
            self._steps_back -= by
            self.put(self.past.entries[-self._steps_back] if self._steps_back else self._draft)

    def complete(self, typed: str, whole: str) -> None:
        row, column = self.cursor_location
        self.replace(whole, (row, column - len(typed)), (row, column), maintain_selection_offset=False)

    async def on_key(self, event: events.Key) -> None:
        await act_at_once(event, self.screen, self)

    def on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        text = re.sub(r"\r\n?", "\n", event.text)
        is_large = text.count("\n") > _MOST_PASTED_LINES or len(text) > _MOST_PASTED_CHARS
        shown = self._folded(text) if is_large or not _can_be_shown(text) else text
        is_first = not self.get_text_range((0, 0), min(self.selection)).strip("\n")
        body = shown.lstrip("\n")
        is_command = is_first and (SHELL.match(body) or SLASH.match(body))
        if is_command:
            shown = f" {shown}"
        self.replace(shown, *self.selection, maintain_selection_offset=False)
        if is_command:
            self.post_message(self.Defused())

    def _folded(self, text: str) -> str:
        lines = len(text.splitlines())
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        marker = f"[Paste {len(self._pastes) + 1}: {size}]"
        self._pastes[marker] = text
        return marker
