"""What the chat screen shows and does, apart from its keys and layout."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from msgspec.structs import replace
from rich.text import Text
from textual.screen import Screen

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import BanyanError, ConsentNeeded, UsageError
from banyan.core.messages import Image
from banyan.core.settings import Settings
from banyan.core.version import VERSION
from banyan.core.views import AgentView, ContextView, SessionDetail
from banyan.tui import look, work
from banyan.tui.blocks import Block, Card, Cell, Note
from banyan.tui.conversation import Conversation
from banyan.tui.editor import Editor, History
from banyan.tui.link import Link
from banyan.tui.roster import Roster
from banyan.tui.sheets import Choice, Picker
from banyan.tui.story import Story

T = TypeVar("T")
Mode = Literal["steer", "follow_up"]

_CHANGE_THE_STATUS = (
    ev.Configured,
    ev.Compacted,
    ev.GoalChanged,
    ev.ApprovalAsked,
    ev.ApprovalAnswered,
    ev.Settled,
)
_OF_ONE_TASK = ("goal", "gate", "autonomous")


@dataclass
class Outset:
    """What the next first message brings with it."""

    options: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[c.Input, ...] = ()
    images: tuple[Image, ...] = ()
    name: str | None = None
    notes: list[str] = field(default_factory=list)


class Chat:
    def __init__(
        self, screen: Screen[None], link: Link, roster: Roster, outset: Outset, changed: Callable[[], None]
    ):
        self.screen, self.link, self.roster, self.outset, self.changed = screen, link, roster, outset, changed
        self.editor = Editor(History(link.home.path / "typed.jsonl"))
        self.conversation: Conversation | None = None
        self.settings: Settings | None = None
        self.context: ContextView | None = None
        self.detail: SessionDetail | None = None
        self.sending: list[str] = []
        """Messages on their way to the daemon."""
        self.errands: list[str] = []
        """What this client is waiting for, in words."""
        self.shells: list[Cell] = []
        self._blank = Story()
        self._is_stale, self._in_order = asyncio.Event(), asyncio.Lock()
        self._must_inspect, self._may_download = True, False
        self._asked: set[int] = set()
        self._warned: set[str] = set()

    @property
    def story(self) -> Story:
        return self.conversation.story if self.conversation else self._blank

    @property
    def session(self) -> str:
        if not self.conversation:
            raise UsageError("There is no session yet. Send a message first, or use /resume.")
        return self.conversation.session

    @property
    def agent(self) -> AgentView | None:
        return self.roster.agents.get(self.session) if self.conversation else None

    @property
    def approval(self) -> ev.ApprovalAsked | None:
        return next(iter(self.detail.approvals), None) if self.detail else None

    def spawn(
        self, job: Callable[[], Awaitable[object]], group: str = "errand", *, replaces: bool = False
    ) -> None:
        """Escape cancels the errands."""
        work.spawn(self.screen, job, self.complain, group, replaces=replaces)

    def show(self, block: Block) -> None:
        self.story.blocks.append(block)
        self.changed()

    def say(self, text: str) -> None:
        self.show(Note(text, style=""))

    def complain(self, text: str) -> None:
        if not any(isinstance(last, Note) and last.heading == text for last in self.story.blocks[-1:]):
            self.show(Note(text, mark="✗", style=look.BAD))

    def warn(self, text: str) -> None:
        """Once for each text."""
        if text not in self._warned:
            self._warned.add(text)
            self.show(Note(text, mark="!", style=look.WARNING))

    async def wait_for(self, what: str, job: Awaitable[T]) -> T:
        self.errands.append(what)
        self.changed()
        try:
            return await job
        finally:
            self.errands.remove(what)
            self.changed()

    def attach(self, session: str | None) -> None:
        """Show a session, or with None, get ready for a new one."""
        self.screen.workers.cancel_group(self.screen, "follow")
        self.conversation = Conversation(self.link, session, self._heard) if session else None
        self.context = self.detail = None
        self._blank, self._asked = Story(), set()
        if self.conversation:
            self.spawn(partial(self._follow, self.conversation), "follow")
        else:
            self.show(_banner(self.link.origin.cwd, self.link.env.get("HOME")))
        self.spawn(self._keep_status, "follow")
        self._reinspect()
        self.changed()

    async def _follow(self, conversation: Conversation) -> None:
        try:
            await conversation.follow()
        except UsageError:
            self.attach(None)
            self.show(
                Note("That session was deleted. A message starts a new one.", mark="!", style=look.WARNING)
            )

    def notice_roster(self) -> None:
        family = [self.agent, *self.roster.below(self.agent.id)] if self.agent else []
        if self.approval or any(each.condition == "needs_you" for each in family):
            self._is_stale.set()

    def _reinspect(self) -> None:
        self._must_inspect = True
        self._is_stale.set()

    def _heard(self, events: list[ev.Event]) -> None:
        for event in events:
            if (
                isinstance(event, ev.Replied)
                and self.context
                and self.context.window
                and event.context_tokens
            ):
                self.context = replace(self.context, tokens=event.context_tokens)
            elif isinstance(event, (ev.Replied, *_CHANGE_THE_STATUS)):
                self._reinspect()
        if not events:
            self._asked.clear()
            self._reinspect()
        self.changed()

    async def _keep_status(self) -> None:
        while await self._is_stale.wait():
            if self.conversation:
                await self.conversation.is_loaded.wait()
            self._is_stale.clear()
            is_whole, self._must_inspect = self._must_inspect, False
            try:
                await (self.update_status() if is_whole else self._update_detail())
            except UsageError as error:
                self.complain(str(error))
            except BanyanError:
                await self.link.until_back()
                self._reinspect()

    async def update_status(self) -> Settings:
        if self.conversation:
            await self._update_detail()
            self.context = await self.link.ask(c.Inspect(self.session), ContextView)
            self.settings = self.context.settings
        else:
            self.settings = await self.link.ask(c.Preview(self.link.origin, self.outset.options), Settings)
        self.changed()
        return self.settings

    async def _update_detail(self) -> None:
        self.detail = await self.link.ask(c.Show(self.session), SessionDetail)
        if (asked := self.approval) and asked.id not in self._asked:
            self._asked.add(asked.id)
            who = self.roster.agents.get(asked.session)
            title = f"{who.name if who else 'The agent'} asks to call {asked.tool}"
            self.show(Card(title, [asked.arguments], look.WARNING))
        self.changed()

    async def configure(self, **options: Any) -> None:
        """Change the session's settings, and those of sessions that are started here later."""
        if "model" in options and "base_url" not in options:
            from banyan.models.catalog import pending_download
            from banyan.runtime.models import is_embedded, with_model

            is_local = is_embedded(with_model(self.settings or Settings(), options["model"]))
            if is_local and (download := pending_download(options["model"], self.link.env)):
                await self._ask_to_download(download)
        async with self._in_order:
            if self.conversation:
                await self.link.ask(c.Configure(self.session, self.link.origin, options), object, self.say)
                options = {name: value for name, value in options.items() if name not in _OF_ONE_TASK}
            else:
                await self.link.do(c.Preview(self.link.origin, self.outset.options | options))
            if "model" in options and "base_url" in self.outset.options:
                from banyan.runtime.models import names_provider

                if names_provider(options["model"]):
                    del self.outset.options["base_url"]
            self.outset.options |= options
        await self.update_status()

    async def send(
        self, text: str, mode: Mode = "steer", goal_budget: int | None = None, **options: Any
    ) -> None:
        from banyan.tui.files import images_in

        self.sending.append(text)
        self.changed()
        try:
            async with self._in_order:
                outset, origin = self.outset, self.link.origin
                images = (*outset.images, *images_in(text, origin.cwd))
                if self.conversation:
                    send = c.Send(self.session, text, origin, mode, options, outset.inputs, images=images)
                    await self.link.ask(replace(send, goal_budget=goal_budget), int, self.say)
                else:
                    task = "\n\n".join([text, *outset.notes])
                    options = outset.options | options
                    start = c.Start(task, origin, options, outset.inputs, name=outset.name, images=images)
                    await self._start(
                        replace(start, ask_before_download=not self._may_download, goal_budget=goal_budget)
                    )
                self.outset = Outset({k: v for k, v in outset.options.items() if k not in _OF_ONE_TASK})
        finally:
            self.sending.remove(text)
            self.changed()

    async def send_or_give_back(self, text: str, mode: Mode = "steer", **options: Any) -> None:
        """A message that does not reach the agent returns to the editor."""
        try:
            await self.send(text, mode, **options)
        except BaseException:
            self.give_back(text)
            raise

    def give_back(self, text: str | None) -> None:
        if text and self.screen.is_running:
            self.editor.put("\n\n".join(filter(None, [text, self.editor.message])))

    async def _start(self, start: c.Start) -> None:
        said: list[str] = []

        def progress(text: str) -> None:
            said.append(text)
            self.story.progress = text
            self.changed()

        try:
            session = await self.link.ask(start, str, progress)
        except ConsentNeeded as download:
            await self._ask_to_download(str(download))
            session = await self.link.ask(replace(start, ask_before_download=False), str, progress)
        finally:
            self.story.progress = ""
        self.attach(session)
        for warning in said:
            if not warning.endswith("%"):
                self.warn(warning)

    async def _ask_to_download(self, what: str) -> None:
        choices = [Choice(True, "Download it"), Choice(False, "Not now")]
        if not await Picker("The embedded model is not here yet", choices, what).answer():
            raise UsageError("Nothing was downloaded or sent. /login offers other models.")
        self._may_download = True

    async def run_shell(self, command: str, *, is_private: bool) -> None:
        from banyan.tui import shell

        cell = Cell(command, started_at=time.time(), is_shell=True)
        self.shells.append(cell)
        self.show(cell)
        cwd, conversation = self.agent.cwd if self.agent else self.link.origin.cwd, self.conversation
        try:
            code = await shell.run(cell, cwd, self.link.env, self.changed)
        finally:
            self.shells.remove(cell)
            self.changed()
        if is_private:
            return
        note = f"[The user ran a command] {command}\nIt exited with {code}.\n{cell.output}".strip()
        if conversation := conversation or self.conversation:
            await self.link.do(c.Tell(conversation.session, note))
        else:
            self.outset.notes.append(note)

    async def withdraw(self) -> None:
        """Take the newest unread message back into the editor."""
        if self.conversation and self.conversation.queued:
            self.give_back(await self.link.ask(c.Withdraw(self.session, max(self.conversation.queued)), str))

    def interrupt(self) -> None:
        if self.errands or self.shells or (self.sending and not self.conversation):
            self.screen.workers.cancel_group(self.screen, "errand")
        elif self.conversation:
            self.spawn(partial(self.link.do, c.Interrupt(self.session)), "interrupt")


def _banner(cwd: str, home: str | None) -> Card:
    folder = "~" + cwd.removeprefix(home) if home and f"{cwd}/".startswith(f"{home}/") else cwd
    title = Text.assemble(("Banyan", "bold"), look.plain(f" {VERSION} · {folder}", look.MUTED))
    keys = [("/", "commands"), ("@", "files"), ("!", "shell"), ("←", "agents")]
    return Card(
        title, ["Describe a task. The agent goes on working if you leave.", look.hints(keys, 80)], look.ACCENT
    )
