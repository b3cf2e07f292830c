"""The Agents View: every tree, live, with a preview of the selected agent."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.strip import Strip

from banyan.core import commands as c
from banyan.core.results import AgentView, Condition, Hit
from banyan.core.usage import Usage
from banyan.tui import look, status
from banyan.tui.blocks import FOLD_KEYS, Fold
from banyan.tui.canvas import Panel, Rows
from banyan.tui.chat import Chat
from banyan.tui.followed_session import FollowedSession
from banyan.tui.look import MUTED, column, plain
from banyan.tui.roster import is_at_work
from banyan.tui.sheets import Field, Question, confirm
from banyan.tui.side_screen import SideScreen
from banyan.tui.story import Story
from banyan.views.wording import state_of

NEW = ""
"""What the view answers when a new session is wanted."""

_FILTERS: dict[str, tuple[Condition, ...]] = {
    "": tuple(look.CONDITIONS),
    "at work": ("running", "waiting", "needs_you"),
    "needs you": ("needs_you",),
    "failed": ("failed",),
}
_WIDE = 150
_PREVIEW_AFTER_S = 0.1


class _AgentRow(NamedTuple):
    agent: AgentView
    depth: int
    is_open: bool


def _spent(usage: Usage) -> tuple[str, str]:
    return look.compact(usage.tokens), look.dollars(usage.cost_usd or None)


def _columns(
    width: int, name: Text, state: Text, activity: Text, own: tuple[str, str], total: tuple[str, str]
) -> Text:
    """A parent's own spending is left to the preview's caption where the list is narrow."""
    figures = Text.assemble(
        (f"{own[0]:>7}{own[1]:>10}" if width >= 110 else "", MUTED), f"{total[0]:>7}{total[1]:>10}"
    )
    name_width = min(max(width // 4 + 2, 16), 32)
    room = max(width - name_width - 14 - figures.cell_len, 1)
    return Text.assemble(column(name, name_width), " ", column(state, 13), column(activity, room), figures)


def _heading(width: int) -> list[Strip]:
    text = _columns(
        width, Text("  agent"), Text("state"), Text("activity"), ("itself", ""), ("tokens", "cost")
    )
    return [look.line(Text(text.plain, MUTED), width)]


class AgentsScreen(SideScreen[str | None]):
    """Answers with the session to attach to."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
        Binding("home", "move(-1000000)"),
        Binding("end", "move(1000000)"),
        Binding("right,l", "branch(True)"),
        Binding("left,h", "branch(False)"),
        Binding("enter", "attach"),
        Binding("m", "message"),
        Binding("x", "stop"),
        Binding("n", f"dismiss({NEW!r})"),
        Binding("tab", "filter"),
        Binding("slash", "search"),
        Binding("escape", "back"),
        Binding("q,ctrl+c,ctrl+d", "app.quit"),
        *(Binding(key, f"fold('{fold}')") for fold, key in FOLD_KEYS.items()),
    ]

    def __init__(self, chat: Chat, current: str | None) -> None:
        super().__init__(chat, Panel(self._caption), Panel(self._keys))
        self._roster, self._wanted = chat.roster, current
        self._opened = {each.id: True for each in chat.roster.lineage(current or "")}
        self._filter, self._found = "", set[str]()
        self._previewed: FollowedSession | None = None
        self.rows: Rows[_AgentRow] = Rows(self._row, "")
        self._search = Field("Search names, tasks and activity; enter adds transcripts")
        self._census = Panel(self._top)

    def compose(self) -> ComposeResult:
        self._search.display = False
        yield self._census
        yield self._search
        with Container(id="panes"):
            yield Vertical(Panel(_heading), self.rows, id="list")
            yield Vertical(self._panels[0], self.detail, id="detail")
        yield self._panels[1]

    def on_mount(self) -> None:
        self.changed()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _WIDE, "wide")

    def changed(self) -> None:
        rows, keep = list(self._listed()), self.rows.selected.agent.id if self.rows.selected else self._wanted
        is_narrowed = self._filter or self._search.value
        if self._roster.is_loaded.is_set():
            self.rows.empty = (
                " Nothing matches." if is_narrowed else " There are no sessions yet. Press n to start one."
            )
        self.rows.show(rows, next((number for number, row in enumerate(rows) if row.agent.id == keep), 0))
        self._census.redraw()

    def _listed(self) -> Iterator[_AgentRow]:
        """Trees at work first, then the newest. A match brings its ancestors along."""
        agents, children = self._roster.agents, self._roster.children
        words = self._search.value.lower().split()

        def matches(agent: AgentView) -> bool:
            text = f"{agent.name} {agent.id} {agent.task} {agent.activity}".lower()
            return agent.condition in _FILTERS[self._filter] and (
                agent.id in self._found or all(w in text for w in words)
            )

        def walk(agent: AgentView, depth: int) -> list[_AgentRow]:
            is_open = bool(words or self._filter) or self._opened.get(agent.id, agent.state == "running")
            below = (
                [row for each in children.get(agent.id, ()) for row in walk(agents[each], depth + 1)]
                if is_open
                else []
            )
            is_shown = below or not (words or self._filter) or matches(agent)
            return [_AgentRow(agent, depth, is_open), *below] if is_shown else []

        for root in sorted(self._roster.roots, key=lambda each: (each.state != "running", -each.created_at)):
            if root.state == "running":  # It stays open when it settles.
                self._opened.setdefault(root.id, True)
            yield from walk(root, 0)

    def _row(self, row: _AgentRow, width: int) -> Text:
        agent, has_children = row.agent, bool(self._roster.children.get(row.agent.id))
        mark, style = look.CONDITIONS[agent.condition]
        root = self._roster.agents.get(agent.tree)
        chosen = Text("chosen · " if root and root.chosen == agent.id else "", look.GOOD)
        branch = ("▾ " if row.is_open else "▸ ") if has_children else "  "
        return _columns(
            width,
            Text.assemble(("  " * row.depth + branch, MUTED), plain(agent.name, "" if row.depth else "bold")),
            Text(f"{mark} {state_of(agent)}", style),
            Text.assemble(chosen, plain(agent.activity, "" if agent.state == "running" else MUTED)),
            _spent(agent.usage) if has_children else ("", ""),
            _spent(self._roster.total(agent.id)),
        )

    def _top(self, width: int) -> list[Strip]:
        title = Text.assemble(
            ("Agents", "bold"), (f" {self._filter}" if self._filter else "", look.INFO), "  "
        )
        return [look.line(title + status.census(self._roster.agents.values()), width)]

    def _caption(self, width: int) -> list[Strip]:
        title = Text()
        if row := self.rows.selected:
            used, cost = _spent(row.agent.usage)
            facts = look.dotted([plain(row.agent.name), row.agent.model, f"itself {used} tok", cost])
            title = Text.assemble(" ", facts, " ")
        rest = "─" * (width - title.cell_len - 2)
        return [look.line(Text.assemble(("──", MUTED), title, (rest, MUTED)), width)]

    def _keys(self, width: int) -> list[Strip]:
        if trouble := self._news or plain(self._roster.problem, look.WARNING):
            return look.wrap(trouble, width)
        if self.focused is self._search:
            return [
                look.line(look.hints([("enter", "search transcripts too"), ("esc", "clear")], width), width)
            ]
        keys = []
        if row := self.rows.selected:
            keys = [("enter", "attach"), ("m", "steer" if is_at_work(row.agent) else "message")]
            if row.agent.state == "running":
                keys.append(("x", "stop"))
            if self._roster.children.get(row.agent.id):
                keys.append(("←", "fold") if row.is_open else ("→", "unfold"))
        keys += [("/", "search"), ("tab", "filter"), ("esc", "back"), ("n", "new"), ("q", "quit")]
        return [look.line(look.hints(keys, width), width)]

    def on_rows_moved(self) -> None:
        session = self.rows.selected.agent.id if self.rows.selected else None
        if session != (self._previewed.session if self._previewed else None):
            self._news = Text()
            self._previewed = FollowedSession(self._link, session, self._heard) if session else None
            self._spawn(self._follow, "preview")
        self._redraw()

    async def _follow(self) -> None:
        self.detail.show(Story())
        await asyncio.sleep(_PREVIEW_AFTER_S)  # The selection may only be passing through.
        if self._previewed:
            await self._previewed.follow()

    def _heard(self, _: object) -> None:
        if self._previewed:
            self.detail.show(self._previewed.story)

    def on_story_pane_needs_earlier(self) -> None:
        if self._previewed:
            self._spawn(partial(self.detail.page_back, self._previewed))

    def action_move(self, by: int) -> None:
        self.rows.move(by)

    def action_fold(self, fold: Fold) -> None:
        self.detail.toggle(fold)

    def action_branch(self, is_open: bool) -> None:
        if not (row := self.rows.selected):
            return
        if self._roster.children.get(row.agent.id) and row.is_open != is_open:
            self._opened[row.agent.id] = is_open
            self.changed()
        elif not is_open and row.agent.parent:
            self.rows.move(
                [each.agent.id for each in self.rows.items].index(row.agent.parent) - self.rows.index
            )

    def action_attach(self) -> None:
        if self.rows.selected and self.is_active:
            self.dismiss(self.rows.selected.agent.id)

    on_rows_chosen = action_attach

    def action_message(self) -> None:
        async def send(agent: AgentView) -> None:
            if text := await Question(f"To {agent.name}", "It reads this at its next step.").answer():
                self._chat.editor.past.add(text)
                await self._link.do(c.Send(agent.id, text, self._link.origin))

        if self.rows.selected:
            self._carry_out(partial(send, self.rows.selected.agent))

    def action_stop(self) -> None:
        async def stop(agent: AgentView) -> None:
            text = "Its children and jobs stop too. A message takes it up again."
            if await confirm(f"Stop {agent.name}?", text, "Stop it", "Let it work"):
                await self._link.do(c.Stop(agent.id))

        if self.rows.selected and self.rows.selected.agent.state == "running":
            self._carry_out(partial(stop, self.rows.selected.agent))

    def action_filter(self) -> None:
        names = list(_FILTERS)
        self._filter = names[(names.index(self._filter) + 1) % len(names)]
        self.changed()

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)
        self.changed()

    def on_input_changed(self) -> None:
        self._found = set()
        self.changed()

    def on_input_submitted(self) -> None:
        async def search() -> None:
            hits = await self._link.ask(c.Search(self._search.value, 500), list[Hit])
            self._found = {hit.session for hit in hits}
            self.changed()

        self.set_focus(None)
        self.changed()
        if self._search.value.strip():
            self._spawn(search, "search")

    def action_back(self) -> None:
        if self._search.display or self._filter:
            self._search.value, self._search.display, self._filter = "", False, ""
            self.set_focus(None)
            self.changed()
        else:
            self.dismiss(None)
