"""`/lessons`: the queue of lessons that wait for a person, then those in use."""

from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.strip import Strip

from banyan.api import lesson_text
from banyan.core import commands as c
from banyan.core.lessons import STANDING, LessonView, Trail
from banyan.core.text import counted, listing
from banyan.tui import look
from banyan.tui.blocks import Card, Diff
from banyan.tui.canvas import Panel, Rows
from banyan.tui.chat import Chat
from banyan.tui.look import MUTED, column, plain
from banyan.tui.sheets import Choice, Picker, confirm
from banyan.tui.side_screen import SideScreen
from banyan.tui.story import Story
from banyan.views.patches import of_edit

_STYLES = {"pending": look.WARNING, "quarantined": look.BAD, "active": look.GOOD}


class LessonsScreen(SideScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("a", "decide('approve')"),
        Binding("x", "decide('reject')"),
        Binding("r", "decide('revert')"),
        Binding("escape,q,ctrl+c", "dismiss"),
    ]

    def __init__(self, chat: Chat) -> None:
        super().__init__(chat, Panel(self._top), Panel(self._keys))
        self.rows: Rows[LessonView] = Rows(self._row, "")

    def compose(self) -> ComposeResult:
        yield self._panels[0]
        yield self.rows
        yield Panel(lambda width: [look.line(Text("─" * width, MUTED), width)])
        yield self.detail
        yield self._panels[1]

    def on_mount(self) -> None:
        self._spawn(self._load)

    async def _load(self) -> None:
        lessons = await self._link.ask(c.ListLessons(), list[LessonView])
        shown = [each for each in lessons if lesson_text.status(each) in STANDING]
        shown.sort(key=lambda each: (each.status == "active", each.scope == "session", -each.updated_at))
        self.rows.empty = " There are no lessons. /refine proposes some from a session's work."
        self.rows.styles.height = max(min(len(shown), self.size.height // 4), 1)
        self.rows.show(shown, self.rows.index)

    def _top(self, width: int) -> list[Strip]:
        waiting = sum(each.status != "active" for each in self.rows.items)
        counts = f"  {waiting} to review, {len(self.rows.items) - waiting} active"
        return [look.line(Text.assemble(("Lessons", "bold"), (counts, MUTED)), width)]

    def _row(self, lesson: LessonView, width: int) -> Text:
        flagged, to_delete = "flagged: " if lesson.flags else "", "to delete: " if lesson.deleted else ""
        return Text.assemble(
            column(Text(f" {lesson.status}", _STYLES[lesson.status]), 13),
            column(Text(f"{lesson.scope} {lesson.kind}", MUTED), 18),
            (flagged + to_delete, look.WARNING),
            plain(lesson.title),
        )

    def _keys(self, width: int) -> list[Strip]:
        keys = []
        if lesson := self.rows.selected:
            keys = [("x", "reject")] if lesson.status == "active" else [("a", "approve"), ("x", "reject")]
            keys += [("r", "revert its refinement"), ("pgup pgdn", "scroll")]
        news = look.wrap(self._news, width) if self._news else []
        return [*news, look.line(look.hints([*keys, ("esc", "back")], width), width)]

    def on_rows_moved(self) -> None:
        self._redraw()
        self.detail.show(Story())
        if self.rows.selected:
            self._spawn(partial(self._describe, self.rows.selected), "detail")

    async def _describe(self, lesson: LessonView) -> None:
        versions = await self._link.look(c.ListLessons(lesson.id), list[LessonView])
        hunks = lesson_text.changes(versions, new=lesson.version).split("\n", 2)[-1]
        change = Diff([of_edit(lesson.id, hunks)])
        change.opened = True
        heading, facts = lesson_text.provenance(lesson)
        cited = await lesson_text.evidence(self._link, lesson)
        story = Story()
        story.blocks = [
            change,
            Card(heading, [*facts, lesson_text.track_record(lesson)]),
            *(Card(f"Event {each.event}: {each.heading}", [each.text], MUTED) for each in cited),
        ]
        self.detail.show(story, from_start=True)

    def action_move(self, by: int) -> None:
        self._news = Text()
        self.rows.move(by)

    def action_decide(self, verb: str) -> None:
        async def decide(lesson: LessonView) -> None:
            decision = {"approve": self._approve, "reject": self._reject, "revert": self._revert}[verb]
            await decision(lesson)
            if self._is_on_show:
                self._spawn(self._load)

        if self.rows.selected:
            self._carry_out(partial(decide, self.rows.selected))

    async def _approve(self, lesson: LessonView) -> None:
        if is_quarantined := lesson.status == "quarantined":
            choices = [Choice(False, "Leave it"), Choice(True, "Approve")]
            why = "It is quarantined, since its run may have tried to cheat."
            if not await Picker(f"Approve {lesson.title}?", choices, why).answer():
                return
        await self._link.do(c.Approve((f"{lesson.id}@{lesson.version}",), force=is_quarantined))
        self._say(f"Approved: {lesson.title}")

    async def _reject(self, lesson: LessonView) -> None:
        effect = "No run will see any version of it again."
        if lesson.status != "active" or await confirm(f"Reject {lesson.title}?", effect, "Reject", "Keep"):
            await self._link.do(c.Reject((f"{lesson.id}@{lesson.version}",)))
            self._say(f"Rejected: {lesson.title}")

    async def _revert(self, lesson: LessonView) -> None:
        trail = await self._link.ask(c.Revert(lesson.refinement, dry_run=True), Trail)
        seen, flagged = counted(len(trail.seen_by), "session"), counted(len(trail.flagged), "lesson")
        reach = f"Seen by {seen}. {flagged} written afterwards will be flagged."
        if await confirm(
            f"Revert {listing(each.title for each in trail.reverted)}?", reach, "Revert", "Keep"
        ):
            await self._link.do(c.Revert(lesson.refinement))
            self._say(f"Reverted refinement {lesson.refinement}.")
