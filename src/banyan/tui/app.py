"""The application: its screens, what it does first, and telling a person who has looked away."""

import time
from dataclasses import dataclass, field
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme

from banyan.core.display import harmless
from banyan.core.errors import UsageError
from banyan.core.results import AgentView
from banyan.core.text import one_line
from banyan.tui.chat import Outset
from banyan.tui.chat_screen import ChatScreen
from banyan.tui.keyboard import Keyboard
from banyan.tui.link import Link
from banyan.tui.roster import Roster, is_at_work
from banyan.views.report import verdict

_WORTH_A_BELL_S = 10
_DEFAULTS = (
    *("ansi-background", "ansi-foreground", "input-cursor-background", "input-cursor-foreground"),
    *("input-selection-background", "input-selection-foreground"),
)
_THEME = Theme(
    "banyan",
    primary="ansi_green",
    **dict.fromkeys(("foreground", "background", "surface", "panel", "boost"), "ansi_default"),  # type: ignore[arg-type]
    variables=dict.fromkeys(_DEFAULTS, "ansi_default"),
    ansi=True,
)


@dataclass(frozen=True)
class Opening:
    """What the command line asked for."""

    session: str | None = None
    task: str | None = None
    command: str | None = None
    """A slash command to run first."""
    outset: Outset = field(default_factory=Outset)


class BanyanApp(App[None]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_process", priority=True)]
    CSS = """
    Screen { padding: 0 1; overflow: hidden hidden; }
    #entry { height: auto; }
    #prompt { width: 2; }
    Editor { height: auto; max-height: 40vh; padding: 0; scrollbar-size: 0 0; }
    Field { padding: 0 1; }
    Field > .input--placeholder { color: ansi_default; text-style: dim; }
    Field > .input--cursor, Field > .input--selection { text-style: reverse; }
    .sheet { align-vertical: bottom; padding: 0; background: transparent; }
    .sheet > Vertical { height: auto; padding: 0 1; background: ansi_default; }
    #list { height: 3fr; }
    #list Rows { height: 1fr; }
    #detail { height: 2fr; }
    .wide #panes { layout: horizontal; }
    .wide #list { width: 3fr; height: 1fr; }
    .wide #detail { width: 2fr; height: 1fr; padding-left: 2; }
    """

    def __init__(self, link: Link, opening: Opening) -> None:
        super().__init__(Keyboard, ansi_color=True)
        self.register_theme(_THEME)
        self.set_reactive(App.theme, _THEME.name)  # Assigning it would have every style parsed twice.
        self.stylesheet.set_variables(self.get_css_variables())
        self._opening, self.roster = opening, Roster(link)
        self.chat_screen = ChatScreen(link, self.roster, opening.outset)
        self.chat = self.chat_screen.chat
        self._began_at: dict[str, float] = {}
        self._is_in_front = True
        self._typed_ahead: list[events.Event] | None = []

    def get_default_screen(self) -> Screen[None]:
        return self.chat_screen

    async def on_event(self, event: events.Event) -> None:
        """Textual drops input while no widget has the focus: at the start, and in a window that is not in front.

        That is where a dragged file lands, so Textual is not told about the window.
        """
        if isinstance(event, events.AppFocus | events.AppBlur | events.Key | events.MouseDown):
            self._is_in_front = not isinstance(event, events.AppBlur)
        if isinstance(event, events.AppFocus | events.AppBlur):
            return
        if self._typed_ahead is not None and isinstance(event, events.Key | events.Paste):
            self._typed_ahead.append(event)
        else:
            await super().on_event(event)

    async def on_ready(self) -> None:
        self.chat.attach(self._opening.session)
        self.chat.spawn(lambda: self.roster.follow(self._roster_changed), "roster")
        self.chat.spawn(self._open)
        self.chat_screen.set_focus(self.chat.editor)
        typed, self._typed_ahead = self._typed_ahead or [], None
        for event in typed:
            await self.on_event(event)

    async def _open(self) -> None:
        chat, task = self.chat, self._opening.task
        if not task:
            await self._prepare()
            if chat.unapplied:
                with chat.before_leaving():
                    await chat.configure(**chat.unapplied)
            return
        chat.editor.past.add(task)
        try:
            with chat.delivering(task):
                if not await self._prepare():
                    raise UsageError("Nothing was chosen, so the task was not sent.")
                await chat.send(task)
        except BaseException:
            chat.give_back(task)
            raise

    async def _prepare(self) -> bool:
        """Have a session or a model chosen, if one is needed. Returns whether it was."""
        opening, chat = self._opening, self.chat
        if opening.command:
            await self.chat_screen.submit(opening.command)
        if opening.command or opening.session:
            chat.unapplied = dict(opening.outset.options) if chat.conversation else {}
            return bool(chat.conversation)
        if not await self._has_no_model():
            return True
        from banyan.tui.welcome import choose_provider

        await choose_provider(chat, "Welcome to Banyan. Where should the model come from?")
        return not await self._has_no_model()

    async def _has_no_model(self) -> bool:
        """Whether the embedded model would be used, though nobody has chosen it."""
        settings, link = await self.chat.inspector.update(), self.chat.link
        if settings.model != "local":
            return False
        from banyan.api.settings import chosen

        return not chosen(link.home, link.origin, self.chat.outset.options)[0].model

    async def action_quit(self) -> None:
        self.chat.leave()

    def action_agents(self) -> None:
        from banyan.tui.agents import NEW, AgentsScreen

        current = self.chat.conversation.session if self.chat.conversation else None

        def chosen(session: str | None) -> None:
            if session is not None and session != current:
                self.chat.attach(None if session == NEW else session)

        if self.screen is self.chat_screen:  # The key may have been pressed twice.
            self.push_screen(AgentsScreen(self.chat, current), chosen)

    def _roster_changed(self, moves: list[tuple[AgentView, AgentView]]) -> None:
        self.chat.notice_roster()
        for screen in self.screen_stack:
            if changed := getattr(screen, "changed", None):
                changed()
        for old, new in moves:
            if new.parent is None:
                self._maybe_alert(old, new)

    def _maybe_alert(self, old: AgentView, new: AgentView) -> None:
        now = time.monotonic()
        if is_at_work(new):
            if not is_at_work(old):
                self._began_at[new.id] = now
        elif new.condition == "needs_you":
            self._alert(f"{new.name}: needs you")
        elif is_at_work(old) and new.status != "interrupted":
            is_watched = not self.chat.agent or self.chat.agent.tree == new.id
            took_s = now - self._began_at.pop(new.id, now - (time.time() - new.created_at))
            if is_watched and (not self._is_in_front or took_s > _WORTH_A_BELL_S):
                self._alert(f"{new.name}: {verdict(new.status, new.gated, len(new.warnings))}")

    def _alert(self, text: str) -> None:
        self.bell()
        if self._driver and not self._is_in_front:
            notice = f"\x1b]9;Banyan: {harmless(one_line(text, 100))}\a"
            if "TMUX" in self.chat.link.env:  # It drops what it does not know, unless asked to pass it on.
                notice = f"\x1bPtmux;\x1b{notice}\x1b\\"
            self._driver.write(notice)

    @property
    def crash(self) -> Exception | None:
        return self._exception

    def _print_error_renderables(self) -> None:
        """Textual would print a stack trace with every local variable, keys included."""
