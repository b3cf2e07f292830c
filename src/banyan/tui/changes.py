"""`/diff`: the files that a session changed, hunk by hunk, and taking a part of them back."""

from functools import partial
from typing import ClassVar

from msgspec.structs import replace
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.strip import Strip

from banyan.core import commands as c
from banyan.core.changes import Difference, FileChange, Undone
from banyan.core.errors import UsageError
from banyan.core.text import counted, listing, one_line
from banyan.tui import look, markup
from banyan.tui.blocks import Note, ScreenBlock, file_title
from banyan.tui.canvas import Panel, Rows
from banyan.tui.chat import Chat
from banyan.tui.look import MUTED, plain
from banyan.tui.sheets import Choice, Picker
from banyan.tui.side_screen import SideScreen
from banyan.tui.story import Story
from banyan.views.changes import name_of, remarks, summary
from banyan.views.patches import first_line, hunks_by_path, hunks_of

_MOST_HUNK_LINES = 2000
_MOST_NEWS_LINES = 4
_MOST_FILES_NAMED = 5
_REFRESH_S = 1


class _Hunk(ScreenBlock):
    is_tight = False

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text, self.is_selected = text, False

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        *rows, rest = f"{self.text}\n".split("\n", _MOST_HUNK_LINES)
        left_out = rest.count("\n")
        more = [f"… {left_out:,} more lines, which `banyan diff` prints"] if left_out else []
        bar = look.line(Text("▌" if self.is_selected else " ", look.INFO), 1)
        return [Strip.join([bar, row]) for row in markup.diff("\n".join([*rows, *more]), width - 1)]


class _Room(ScreenBlock):
    """Blank lines that let the last hunk rise to the top, where no question covers it."""

    def __init__(self, last: _Hunk, height: int) -> None:
        super().__init__()
        self._last, self._height = last, height

    def _draw(self, width: int, is_open: bool) -> list[Strip]:
        return [Strip.blank(0)] * (self._height + 1 - len(self._last.lines(width, is_open)))


class ChangesScreen(SideScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("left,h", "step(-1)"),
        Binding("right,l", "step(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("x", "undo_hunk"),
        Binding("u", "undo_file"),
        Binding("r", "redo"),
        Binding("t", "choose_turn"),
        Binding("escape,q,ctrl+c", "dismiss"),
    ]

    def __init__(self, chat: Chat, found: Difference, turn: int | None) -> None:
        super().__init__(chat, Panel(self._top), Panel(self._caption), Panel(self._keys))
        self._session, self._found, self._turn = chat.session, found, turn
        self._seen = chat.story.last_change
        self._hunks: list[_Hunk] = []
        self._hunks_of: FileChange | None = None
        self._at = 0
        """The selected hunk. Until the hunks have come, -1 stands for the last."""
        self._is_busy = self._has_redone = False
        self._state: str | None = None
        self.rows: Rows[FileChange] = Rows(self._row, " No files were changed.")

    def compose(self) -> ComposeResult:
        yield from (self._panels[0], self.rows, self._panels[1], self.detail, self._panels[2])

    def on_mount(self) -> None:
        self._show(self._found)
        self.set_interval(_REFRESH_S, self._keep_current)

    def _keep_current(self) -> None:
        if self._state != (state := self._chat.agent.state if self._chat.agent else None):
            self._state = state
            self._redraw()
        if self._seen != self._chat.story.last_change and not self._is_busy:
            self._seen = self._chat.story.last_change
            self._spawn(self._load, "list")

    async def _load(self) -> None:
        self._show(await self._link.look(c.Diff(self._session, turn=self._turn, patch=False), Difference))

    def _show(self, found: Difference) -> None:
        files, was = [*found.files, *found.ignored], self.rows.selected
        place = next((at for at, each in enumerate(files) if was and each.path == was.path), None)
        self._found, self._at = found, 0 if place is None else self._at
        self.rows.styles.height = max(min(len(files), self.app.size.height // 4), 1)
        self.rows.show(files, self.rows.index if place is None else place)

    def _is_ignored(self) -> bool:
        return self.rows.index >= len(self._found.files)

    def _top(self, width: int) -> list[Strip]:
        files, agent = self._found.files, self._chat.agent
        facts = [
            f"as turn {self._turn} made them" if self._turn else "all turns",
            counted(len(files), "file"),
            f"+{sum(each.added for each in files):,} -{sum(each.removed for each in files):,}",
            f"{len(self._found.ignored):,} ignored" if self._found.ignored else "",
            Text("still at work", look.INFO) if agent and agent.state == "running" else "",
        ]
        place = Text(f"{self.rows.index + 1}/{len(self.rows.items)}" if self.rows.items else "", MUTED)
        return [look.line(Text.assemble(("Changes  ", "bold"), look.dotted(facts)), width, place)]

    def _row(self, change: FileChange, width: int) -> Text:
        remark = " (ignored by git)" if change in self._found.ignored else ""
        return Text.assemble(" ", file_title(change, width - 1 - len(remark)), (remark, MUTED))

    def _caption(self, width: int) -> list[Strip]:
        title = f" hunk {self._at + 1} of {len(self._hunks)} " if self._hunks else ""
        return [look.line(Text(f"──{title}".ljust(width, "─"), MUTED), width)]

    def _keys(self, width: int) -> list[Strip]:
        notes = " ".join(remarks(Difference(git=self._found.git, notes=self._found.notes)))
        news = self._news or plain(notes, look.WARNING)
        keys = (
            [("↑↓", "file"), ("←→", "hunk"), ("x", "undo hunk"), ("u", "undo file")]
            if self.rows.items
            else []
        )
        keys += [("r", "redo"), ("t", "turn"), ("esc", "back"), ("pgup pgdn", "scroll")]
        lines = look.wrap(news, width)[:_MOST_NEWS_LINES] if news else []
        return [*lines, look.line(look.hints(keys, width), width)]

    def on_rows_moved(self) -> None:
        """A file that is only reloaded keeps its hunks meanwhile, or a key would take it for one with none."""
        change, was = self.rows.selected, self._hunks_of
        if not (change and was and change.path == was.path):
            self._show_hunks([])
        if change is not was:
            self._hunks_of = change
            self._spawn(partial(self._describe, change), "detail")
        self._redraw()

    async def _describe(self, change: FileChange | None) -> None:
        if not change:
            return
        if reason := self._why_no_lines(change):
            self._show_hunks([], Note(reason))
            return self._redraw()
        found = await self._link.look(c.Diff(self._session, change.paths, self._turn), Difference)
        hunks = hunks_by_path(found.patch.decode(errors="backslashreplace"))
        self._show_hunks([_Hunk(text) for text in hunks_of(change.path, hunks)])
        self._select(self._at if self._at >= 0 else len(self._hunks))

    def _show_hunks(self, hunks: list[_Hunk], *notes: Note) -> None:
        self._hunks, story = hunks, Story()
        story.blocks = [*notes, *hunks, *(_Room(last, self.detail.size.height) for last in hunks[-1:])]
        self.detail.show(story)

    def _why_no_lines(self, change: FileChange) -> str:
        if self._is_ignored():
            return "Git ignores this file, so its lines are not shown."
        if not change.is_saved:
            return "This file was too large or unreadable, so there is no copy to compare."
        if change.is_binary:
            return "This is a binary file."
        return "" if change.added or change.removed else "No line of this file changed."

    def _select(self, at: int) -> None:
        for hunk in self._hunks:
            if hunk.is_selected:
                hunk.is_selected = False
                hunk.touch()
        self._at = max(min(at, len(self._hunks) - 1), 0)
        if self._hunks:
            self._hunks[self._at].is_selected = True
            self._hunks[self._at].touch()
            self.detail.go_to(self._at)
        self._redraw()

    def action_move(self, by: int) -> None:
        self._news = Text()
        if 0 <= self.rows.index + by < len(self.rows.items):
            self._at = 0
        self.rows.move(by)

    def action_step(self, by: int) -> None:
        """Past a file's last hunk comes the next file."""
        self._news = Text()
        if 0 <= self._at + by < len(self._hunks):
            self._select(self._at + by)
        elif 0 <= self.rows.index + by < len(self.rows.items):
            self._at = min(by, 0)
            self.rows.move(by)

    def action_choose_turn(self) -> None:
        async def choose() -> None:
            turns = [0, *self._found.turns]
            choices = [Choice(each, f"Turn {each}" if each else "All turns") for each in turns]
            start = turns.index(self._turn) if self._turn in turns else 0
            if (turn := await Picker("Show the changes of", choices, start=start).answer()) is not None:
                self._turn, self._news = turn or None, Text()
                await self._load()

        self._spawn(choose, "turn")

    def action_undo_file(self) -> None:
        if change := self.rows.selected:
            command = c.Undo(self._session, change.paths, self._turn, all=not self._turn)
            self._undo(command, name_of(change))

    def action_undo_hunk(self) -> None:
        change = self.rows.selected
        if change and change.status != "modified" and not change.old_path:
            self.action_undo_file()
        elif change and self._hunks and not change.old_path:
            self._select(self._at)
            hunk = self._hunks[self._at].text
            command = c.Undo(self._session, (change.path,), self._turn, hunk=hunk.partition("\n")[0])
            self._undo(command, f"the hunk at line {first_line(hunk)} of {name_of(change)}")
        elif change:
            self._say(
                "This file has no hunk that can be taken back alone. u takes back all of it.", look.WARNING
            )

    def action_redo(self) -> None:
        if self._has_redone:
            return self._say("Only the last undo can be redone.", look.WARNING)
        self._undo(c.Undo(self._session, redo=True), "what the last undo took")

    def _undo(self, command: c.Undo, what: str) -> None:
        async def undo() -> None:
            try:
                await self._confirm_and_undo(command, what)
            finally:
                self._is_busy = False

        if not self._is_busy:
            self._is_busy = True
            self._carry_out(undo)

    async def _confirm_and_undo(self, command: c.Undo, what: str) -> None:
        agent = self._chat.agent
        root = agent and self._chat.roster.agents.get(agent.tree)
        if root and root.state == "running":
            raise UsageError("The agent is still at work. Wait for it, or go back and use /stop.")
        verb, done = ("Put back", "Put back") if command.redo else ("Take back", "Took back")
        preview = await self._link.ask(replace(command, dry_run=True), Undone)
        if preview.conflicts:
            title = f"Someone has since changed the same part of {listing(preview.conflicts)}"
            text = "Overwriting loses their change, until you put it back with r."
            choices = [
                Choice(False, "Leave it as it is"),
                Choice(True, f"Overwrite, and {verb.lower()} {what}"),
            ]
        elif outcome := _outcome(preview):
            title, text = f"{verb} {what}?", " ".join([outcome, *preview.difference.notes])
            choices = [Choice(True, verb), Choice(False, "Leave it as it is")]
        else:
            return self._say(
                " ".join(preview.difference.notes) or "That is already taken back.", look.WARNING
            )
        if not self._is_on_show or not await Picker(one_line(title, 300), choices, text).answer():
            return
        undone = await self._link.ask(replace(command, force=bool(preview.conflicts)), Undone)
        self._has_redone = command.redo
        notes = undone.difference.notes
        said = (
            f"{done} {what}.{'' if command.redo else ' r puts it back.'}"
            if _outcome(undone)
            else "Nothing was changed."
        )
        self._say(" ".join([said, *notes]), look.WARNING if notes else look.GOOD)
        if self._is_on_show:
            self._seen = self._chat.story.last_change
            self._spawn(self._load, "list")


def _outcome(undone: Undone) -> str:
    files = [*undone.difference.files, *undone.difference.ignored]
    changes = [*map(summary, files), *(f"the branch {each}" for each in undone.branches)]
    return f"This changes: {listing(changes, _MOST_FILES_NAMED)}." if changes else ""
