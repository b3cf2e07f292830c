"""The conversation: its layout and its keys."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.strip import Strip

from banyan.core import commands as c
from banyan.core.errors import UsageError
from banyan.core.text import counted, one_line
from banyan.tui import look, status
from banyan.tui.blocks import FOLD_KEYS, Fold
from banyan.tui.canvas import Panel
from banyan.tui.chat import Chat, Mode, Outset
from banyan.tui.completion import Completion
from banyan.tui.editor import SHELL, SLASH
from banyan.tui.link import Link
from banyan.tui.roster import Roster
from banyan.tui.sheets import Choice, Picker
from banyan.tui.story_pane import StoryPane

_FRAME_S = 1 / 30
_ANSWER = re.compile(r"(?:(y|yes)|(?:n|no)(?:[\s,.:]+(.*))?)", re.IGNORECASE | re.DOTALL)
_KEYS = {
    "enter": "enter",
    "tab": "tab",
    "alt+enter": "submit('follow_up')",
    "ctrl+j,shift+enter": "new_line",
    "escape": "escape",
    "up": "step(-1)",
    "down": "step(1)",
    "left": "left",
    "pageup": "page(-1)",
    "pagedown": "page(1)",
    "ctrl+end": "follow",
    "ctrl+c": "cancel",
    "ctrl+d": "delete_or_quit",
    "ctrl+underscore": "undo",
    "ctrl+g": "edit",
    "ctrl+r": "recall",
    **{key: f"fold('{fold}')" for fold, key in FOLD_KEYS.items()},
}


class ChatScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding(key, action) for key, action in _KEYS.items()]

    def __init__(self, link: Link, roster: Roster, outset: Outset) -> None:
        super().__init__()
        self.chat = Chat(self, link, roster, outset, self.changed)
        self.editor, self.transcript, self.completion = self.chat.editor, StoryPane(), Completion(self.chat)
        self._panels = Panel(partial(status.above_editor, self.chat)), Panel(self._below_editor)
        self._is_due = False
        self._tick: asyncio.TimerHandle | None = None
        self._flash = ""

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self._panels[0]
        with Horizontal(id="entry"):
            yield Panel(lambda width: [look.line(Text(">", f"bold {look.ACCENT}"), 2)], id="prompt")
            yield self.editor
        yield self._panels[1]

    def changed(self) -> None:
        """Draw soon. Changes that come together are drawn once."""
        if not self._is_due and self.is_running:
            self._is_due = True
            self._after(_FRAME_S, self._draw)

    def _after(self, delay_s: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        """`set_timer` never fires if the process is held up as it starts, which would freeze the screen."""
        return asyncio.get_running_loop().call_later(delay_s, self.call_next, callback)

    def flash(self, text: str) -> None:
        """Show this in place of the status line, until the next edit."""
        self._flash = text
        self.changed()

    def on_screen_resume(self) -> None:
        self._draw()

    def _draw(self) -> None:
        self._is_due = False
        if not self.is_current:
            return
        for cell in filter(None, (self.chat.story.running, *self.chat.shells)):
            cell.touch()
        self.transcript.show(self.chat.story)
        for panel in self._panels:
            panel.redraw()
        if self._tick:
            self._tick.cancel()
        self._tick = self._after(status.TICK_S, self._draw) if status.is_moving(self.chat) else None

    def _below_editor(self, width: int) -> list[Strip]:
        rule = look.line(Text("─" * width, look.MUTED), width)
        if self.completion.offers:
            return [rule, *self.completion.draw(width)]
        if self._flash:
            last = look.line(self._flash, width)
        elif not self.transcript.is_following:
            last = look.line(look.hints([("pgdn", "later"), ("ctrl+end", "latest")], width), width)
        elif self.editor.text and self.chat.is_at_work:
            last = look.line(
                look.hints([("enter", "steers it at the next step"), ("tab", "queues it")], width), width
            )
        else:
            keys = [("ctrl+o", "output")] if self.chat.conversation else []
            last = status.status_line(self.chat, width, [*keys, ("/help", "keys")])
        return [rule, *status.children_strip(self.chat, width), last]

    def on_text_area_changed(self) -> None:
        self._flash = ""
        self.chat.spawn(self.completion.update, "completion", replaces=True)
        self.changed()

    def on_editor_defused(self) -> None:
        self.flash("A paste is a message. To run it as a command, delete the space before it.")

    def on_story_pane_scrolled(self) -> None:
        self.changed()

    def on_story_pane_needs_earlier(self) -> None:
        if self.chat.conversation:
            self.chat.spawn(partial(self.transcript.page_back, self.chat.conversation), "paging")

    def on_text_selected(self) -> None:
        if text := self.get_selected_text():
            self.app.copy_to_clipboard(text)
            self.flash(f"Copied {counted(len(text), 'character')}.")

    def action_enter(self) -> None:
        if self.completion.adds_to_word:
            is_sure = self.completion.is_sure
            self.completion.accept()
            if not (is_sure and self.editor.text.startswith("/")):
                return None
        elif self.editor.before_cursor.endswith("\\"):
            return self.editor.complete("\\", "\n")
        self.action_submit("steer")

    async def action_tab(self) -> None:
        await self.completion.catch_up()
        if self.completion.is_open:
            self.completion.accept()
        elif self.chat.is_at_work:
            self.action_submit("follow_up")

    def action_submit(self, mode: Mode) -> None:
        if (text := self.editor.take()).strip():
            self.completion.offers = []
            self.clear_selection()
            self.transcript.follow()
            self.chat.spawn(partial(self.submit, text, mode))

    async def submit(self, text: str, mode: Mode = "steer") -> None:
        chat = self.chat
        if shell := SHELL.fullmatch(text):
            return await chat.run_shell(shell[2].strip(), is_private=bool(shell[1]))
        if SLASH.match(text):
            from banyan.tui import slash

            with chat.before_leaving():
                return await slash.run(chat, text, mode)
        if (asked := chat.approval) and (answer := _ANSWER.fullmatch(text.strip())):
            with chat.before_leaving():
                return await chat.link.do(
                    c.Answer(asked.session, bool(answer[1]), asked.id, answer[2] or None)
                )
        await chat.send_or_give_back(text, mode)

    def action_new_line(self) -> None:
        self.editor.insert("\n")

    def action_undo(self) -> None:
        self.editor.undo()

    def action_escape(self) -> None:
        if self.completion.offers:
            self.completion.offers = []
        else:
            self.chat.interrupt()
        self.changed()

    def action_step(self, by: int) -> None:
        if self.completion.is_open and not self.editor.is_recalling:
            self.completion.move(by)
            self.changed()
        elif by < 0 and not self.editor.text and self.chat.story.fold.queued:
            self.chat.spawn(self.chat.withdraw)
        else:
            self.editor.step(by)

    async def action_left(self) -> None:
        if self.editor.text:
            self.editor.action_cursor_left()
        else:
            await self.app.run_action("agents")

    def action_page(self, by: int) -> None:
        self.transcript.page(by)

    def action_follow(self) -> None:
        self.transcript.follow()

    def action_fold(self, fold: Fold) -> None:
        self.transcript.toggle(fold)

    def action_cancel(self) -> None:
        leaving = "Press ctrl+c again to leave. The agent goes on without you."
        if text := self.editor.selected_text or self.get_selected_text():
            self.app.copy_to_clipboard(text)
            self.clear_selection()
            self.editor.move_cursor(self.editor.cursor_location)
        elif self.editor.text:
            self.editor.take()
        elif self._flash == leaving:
            self.chat.leave()
        else:
            self.chat.interrupt()
            self.flash(leaving)
            self._after(3, lambda: self.flash(""))

    def action_delete_or_quit(self) -> None:
        if self.editor.text:
            self.editor.action_delete_right()
        else:
            self.chat.leave()

    def action_edit(self) -> None:
        from banyan.tui import shell

        try:
            self.editor.put(shell.edited(self.app, self.editor.message, self.chat.link.env))
        except (UsageError, OSError) as error:
            self.chat.complain(str(error))

    def action_recall(self) -> None:
        choices = [
            Choice(each, one_line(each, 200)) for each in dict.fromkeys(reversed(self.editor.past.entries))
        ]
        if self.is_active:
            picker = Picker("Earlier messages", choices)
            self.app.push_screen(picker, lambda text: self.editor.put(text) if text else None)
