"""The menu under the editor, for `/commands`, their arguments and `@files`."""

import asyncio
import re
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text
from textual.strip import Strip

from banyan.core.errors import BanyanError
from banyan.tui import look
from banyan.tui.chat import Chat

if TYPE_CHECKING:
    from banyan.tui.slash.registry import SlashCommand

_MOST_SHOWN = 6
_MOST_FILES = 50


class Offer(NamedTuple):
    text: str
    """What replaces the word before the cursor."""
    hint: str = ""
    detail: str = ""


class Completion:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self.offers: list[Offer] = []
        self._typed, self._word, self._index = "", "", 0
        self._commands: dict[str, SlashCommand] | None = None
        self._files: list[str] | None = None

    async def update(self) -> None:
        """Commands and files are read afresh for each word that needs them."""
        typed = self._chat.editor.before_cursor
        if command := re.fullmatch(r"(/[^\s/]*)(?: (\S*))?", typed):
            word = command[1] if command[2] is None else command[2]
            offers = self._of_commands(command[1][1:], command[2])
        elif mention := re.search(r"(?<!\S)@\S*\Z", typed[-500:]):
            word, offers = mention[0], await self._of_files(mention[0][1:])
        else:
            word, offers, self._commands, self._files = "", [], None, None
        if offers or self.offers:
            self._chat.changed()
        self.offers, self._typed, self._word, self._index = offers, typed, word, 0

    async def catch_up(self) -> None:
        """For a key that has come before the offers for the letters ahead of it."""
        if self._typed != self._chat.editor.before_cursor:
            with suppress(BanyanError, OSError):  # The update that is under way reports it.
                await self.update()

    def _of_commands(self, name: str, argument: str | None) -> list[Offer]:
        from banyan.tui import slash

        self._commands = commands = self._commands or slash.available(self._chat)
        if argument is not None:
            choices = commands[name].choices if name in commands else ()
            return [Offer(each) for each in choices if each.startswith(argument)]
        found = [key for key, each in commands.items() if name in key and (key == each.name or name)]
        found.sort(key=lambda key: (key != name, not key.startswith(name), key != commands[key].name))
        return [Offer(f"/{key}", commands[key].hint, commands[key].description) for key in found]

    async def _of_files(self, typed: str) -> list[Offer]:
        from banyan.tui import files

        cwd = self._chat.cwd
        if self._files is None:
            self._files = await asyncio.to_thread(files.project_files, cwd)
        found = await asyncio.to_thread(files.matching, typed, self._files, cwd, _MOST_FILES)
        return [Offer(f'@"{path}"' if " " in path else f"@{path}") for path in found]

    @property
    def is_open(self) -> bool:
        """False too while the offers are those of an earlier keystroke."""
        return bool(self.offers) and self._chat.editor.before_cursor == self._typed

    @property
    def adds_to_word(self) -> bool:
        """Whether Enter should complete, and not send."""
        return self.is_open and (bool(self._index) or self._word not in ("", self.offers[0].text))

    @property
    def is_sure(self) -> bool:
        """Whether the selected offer is the only one or was chosen, and needs nothing after it."""
        needs_argument = self.offers[self._index].hint[:1].isalpha()
        return (len(self.offers) == 1 or bool(self._index)) and not needs_argument

    def move(self, by: int) -> None:
        self._index = (self._index + by) % len(self.offers)

    def accept(self) -> None:
        text = self.offers[self._index].text
        self._chat.editor.complete(self._word, text if text.endswith("/") else f"{text} ")
        self.offers = []

    def draw(self, width: int) -> list[Strip]:
        first = max(self._index - _MOST_SHOWN + 1, 0)
        shown = self.offers[first : first + _MOST_SHOWN]
        room = min(max(len(each.text) + len(each.hint) for each in self.offers) + 1, width * 2 // 5)
        rows = []
        for number, offer in enumerate(shown, first):
            is_selected = number == self._index
            name = Text.assemble(
                look.plain(offer.text, f"bold {look.ACCENT}" if is_selected else ""),
                look.plain(f" {offer.hint}", look.MUTED),
            )
            detail = look.plain(f"  {offer.detail}", "" if is_selected else look.MUTED)
            text = Text.assemble(look.column(name, room), detail) if offer.detail else name
            rows.append(look.line(Text.assemble(("▸ " if is_selected else "  ", look.ACCENT), text), width))
        return rows
