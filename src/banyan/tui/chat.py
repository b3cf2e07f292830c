"""What the chat screen shows and does, apart from its keys and layout."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from rich.text import Text
from textual.screen import Screen

from banyan.api.link import NotRunning
from banyan.api.terminal_files import TypedMessages
from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import ConsentNeeded, UsageError
from banyan.core.messages import Image
from banyan.core.results import AgentView
from banyan.core.settings import Settings
from banyan.core.version import VERSION
from banyan.tui import look, work
from banyan.tui.advice import for_terminal
from banyan.tui.blocks import Card, CellBlock, Note, ScreenBlock
from banyan.tui.editor import Editor
from banyan.tui.followed_session import FollowedSession
from banyan.tui.inspector import Inspector
from banyan.tui.link import Link
from banyan.tui.roster import Roster, is_at_work
from banyan.tui.sheets import confirm
from banyan.tui.story import Story

T = TypeVar("T")
Mode = Literal["steer", "follow_up"]

_OF_ONE_TASK = ("goal", "gate", "autonomous", "plan", "best_of", "attempt_model", "first_pass")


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
        self.editor = Editor(TypedMessages(link.home))
        self.conversation: FollowedSession | None = None
        self.inspector = Inspector(link, None, lambda: self.outset.options, changed)
        self.unapplied: dict[str, Any] = {}
        """Flags that the session in view has yet to take. No message reaches it without them."""
        self.sending: list[str] = []
        """Messages on their way to the daemon."""
        self.errands: list[str] = []
        """What this client is waiting for, in words."""
        self.shells: list[CellBlock] = []
        self._blank = Story()
        self._started: WeakKeyDictionary[Story, str] = WeakKeyDictionary()
        """The session that began on each blank screen."""
        self.is_leaving = False
        """The person has asked to leave, and a message or command is still on its way."""
        self._unfinished = 0
        self._in_order, self._may_download = asyncio.Lock(), False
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
    def is_at_work(self) -> bool:
        return bool(self.agent and is_at_work(self.agent))

    @property
    def cwd(self) -> str:
        return self.agent.cwd if self.agent else self.link.origin.cwd

    @property
    def approval(self) -> ev.ApprovalAsked | None:
        detail = self.inspector.detail
        return detail.approvals[0] if detail and detail.approvals else None

    def spawn(
        self, job: Callable[[], Awaitable[object]], group: str = "errand", *, replaces: bool = False
    ) -> None:
        """Escape cancels the errands."""
        work.spawn(self.screen, job, self.complain, group, replaces=replaces)

    def carry_out(self, job: Callable[[], Awaitable[object]], report: Callable[[str], None]) -> None:
        """For what is asked on another screen. It outlives that screen, and leaving waits for it."""

        async def finish() -> None:
            with self.before_leaving():
                await job()

        work.spawn(self.screen, finish, report, "order")

    def show(self, block: ScreenBlock) -> None:
        self.story.blocks.append(block)
        self.changed()

    def say(self, text: str) -> None:
        self.show(Note(text, style=""))

    def reworded(self, advice: str) -> str:
        return for_terminal(advice, self.session if self.conversation else None, self.link.home)

    def complain(self, text: str) -> None:
        text = self.reworded(text)
        if not any(isinstance(last, Note) and last.heading == text for last in self.story.blocks[-1:]):
            self.show(Note(text, mark="✗", style=look.BAD))

    def warn(self, text: str) -> None:
        """Once for each text."""
        if text not in self._warned:
            self._warned.add(text)
            self.show(Note(self.reworded(text), mark="!", style=look.WARNING))

    def _pass_on(self, text: str) -> None:
        """What the daemon says of a command. A new daemon repeats the warnings of the one before."""
        if text not in self._warned:
            self.say(self.reworded(text))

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
        self.conversation = FollowedSession(self.link, session, self._heard) if session else None
        settings = self.inspector.settings  # Shown until the new ones come.
        self.inspector = Inspector(self.link, self.conversation, lambda: self.outset.options, self._inspected)
        self.inspector.settings = settings
        self._blank, self._asked, self.unapplied = Story(), set(), {}
        if self.conversation:
            self.spawn(partial(self._follow, self.conversation), "follow")
        else:
            self.show(_banner(self.link.origin.cwd, self.link.env.get("HOME")))
        self.spawn(partial(self.inspector.keep_current, self.complain), "follow")
        self.changed()

    async def _follow(self, conversation: FollowedSession) -> None:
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
            self.inspector.outdate(only_detail=True)

    def _heard(self, events: list[ev.Event]) -> None:
        for event in events:
            self.inspector.hear(event)
        if not events:
            self._asked.clear()
            self.inspector.outdate()
        self.changed()

    def _inspected(self) -> None:
        if (
            (detail := self.inspector.detail)
            and (asked := self.approval)
            and asked.id not in self._asked
            and asked.kind == "tool"
        ):
            self._asked.add(asked.id)
            known = (detail, *detail.children, *self.roster.agents.values())  # The roster may lag behind.
            who = next((each.name for each in known if each.id == asked.session), "A descendant")
            title = f"{who} asks to call {asked.tool}"
            self.show(Card(title, [asked.arguments], look.WARNING))
        self.changed()

    async def configure(self, **options: Any) -> None:
        """Change the session's settings, and those of sessions that are started here later."""
        if "model" in options and "base_url" not in options:
            from banyan.api.settings import download_for

            settings = self.inspector.settings or Settings()
            if download := download_for(settings, options["model"], self.link.env):
                await self._ask_to_download(download)
        async with self._turn() as (session, unapplied):
            kept = self.outset.options
            if "model" in options:
                from banyan.api.settings import options_kept

                kept = options_kept(self.link.home, self.link.origin, kept, options["model"])
            if session:
                await self.link.ask(c.Configure(session, self.link.origin, options), object, self._pass_on)
                for name in options:
                    unapplied.pop(name, None)
                options = {name: value for name, value in options.items() if name not in _OF_ONE_TASK}
            else:
                await self.link.do(c.Preview(self.link.origin, kept | options))
            self.outset.options = kept | options
        await self.inspector.update()

    async def send(
        self, text: str, mode: Mode = "steer", goal_budget: int | None = None, **options: Any
    ) -> None:
        from banyan.tui.files import images_in

        blank, shown_before = self._blank, len(self._blank.blocks)
        with self.delivering(text):
            async with self._turn() as (session, unapplied):
                outset, origin = self.outset, self.link.origin
                images = (*outset.images, *images_in(text, origin.cwd))
                if session:
                    send = c.Send(
                        session, text, origin, mode, unapplied | options, outset.inputs, images=images
                    )
                    await self.link.ask(replace(send, goal_budget=goal_budget), int, self._pass_on)
                    unapplied.clear()
                else:
                    task = "\n\n".join([text, *outset.notes])
                    options = outset.options | options
                    start = c.Start(task, origin, options, outset.inputs, name=outset.name, images=images)
                    start = replace(
                        start, ask_before_download=not self._may_download, goal_budget=goal_budget
                    )
                    await self._start(start, blank, shown_before)
                self.outset = Outset({k: v for k, v in outset.options.items() if k not in _OF_ONE_TASK})

    async def rename(self, name: str) -> None:
        async with self._turn() as (session, _):
            if session:
                await self.link.do(c.Rename(session, name))
            else:
                self.outset.name = name
                self.say(f"The session will be named {name}.")

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[tuple[str | None, dict[str, Any]]]:
        """Wait for earlier messages. Gives the session that was in view, or else the one that they started."""
        conversation, blank, unapplied = self.conversation, self._blank, self.unapplied
        async with self._in_order:
            yield conversation.session if conversation else self._started.get(blank), unapplied

    @contextmanager
    def delivering(self, text: str) -> Iterator[None]:
        """Show a message as on its way."""
        self.sending.append(text)
        try:
            with self.before_leaving():
                yield
        finally:
            self.sending.remove(text)

    @contextmanager
    def before_leaving(self) -> Iterator[None]:
        """Leaving waits for this, and is called off if it fails."""
        self._unfinished += 1
        self.changed()
        try:
            yield
        except BaseException:
            self.is_leaving = False
            raise
        finally:
            self._unfinished -= 1
            self.changed()
        if self.is_leaving and not self._unfinished:
            self.screen.app.exit()

    def leave(self) -> None:
        """Asked a second time, it does not wait."""

        async def leave() -> None:  # As work, so that it comes after an Enter just before it.
            if self.is_leaving or not self._unfinished:
                self.screen.app.exit()
            self.is_leaving = True
            self.changed()

        self.spawn(leave, "leave")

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

    async def _start(self, start: c.Start, blank: Story, shown_before: int) -> None:
        """What `blank` has shown since the message was sent stays in view."""
        said: list[str] = []

        def progress(text: str) -> None:
            said.append(text)
            blank.progress = text
            self.changed()

        try:
            session = await self.link.ask(start, str, progress)
        except ConsentNeeded as download:
            await self._ask_to_download(str(download))
            session = await self.link.ask(replace(start, ask_before_download=False), str, progress)
        finally:
            blank.progress = ""
        self._started[blank] = session
        if blank is self._blank:
            self.attach(session)
            self.story.blocks += blank.blocks[shown_before:]
        else:
            self.say(f"Your earlier message started a session. /resume {session} shows it.")
        for warning in said:
            if not warning.endswith("%"):
                self.warn(warning)

    async def _ask_to_download(self, what: str) -> None:
        if not await confirm("The embedded model is not here yet", what, "Download it", "Not now"):
            raise UsageError("Nothing was downloaded or sent. /login offers other models.")
        self._may_download = True

    async def run_shell(self, command: str, *, is_private: bool) -> None:
        from banyan.tui import shell

        cell = CellBlock(command, started_at=time.time(), is_shell=True)
        self.shells.append(cell)
        self.show(cell)
        conversation, blank = self.conversation, self._blank
        try:
            code = await shell.run(self.screen.app, cell, self.cwd, self.link.env, self.changed)
        finally:
            self.shells.remove(cell)
            self.changed()
        if is_private:
            return
        label, note = "The user ran a command", f"{command}\nIt exited with {code}.\n{cell.output}".strip()
        with self.before_leaving():
            async with self._in_order:
                if session := conversation.session if conversation else self._started.get(blank):
                    await self.link.do(c.Tell(session, note, label))
                else:
                    self.outset.notes.append(f"[{label}] {note}")

    async def withdraw(self) -> None:
        """Take the newest unread message back into the editor."""
        if queued := self.story.fold.queued:
            self.give_back(await self.link.ask(c.Withdraw(self.session, queued[-1].event), str))

    def interrupt(self) -> None:
        async def interrupt() -> None:  # As work, so that it comes after an Enter just before it.
            if self.errands or self.shells or (self.sending and not self.conversation):
                self.screen.workers.cancel_group(self.screen, "errand")
            elif self.conversation:
                # Starting a daemon to interrupt one turn would set every other tree to work.
                with self.before_leaving(), suppress(NotRunning):
                    await self.link.look(c.Interrupt(self.session), object)

        self.spawn(interrupt, "interrupt")


def _banner(cwd: str, home: str | None) -> Card:
    folder = "~" + cwd.removeprefix(home) if home and f"{cwd}/".startswith(f"{home}/") else cwd
    title = Text.assemble(("Banyan", "bold"), look.plain(f" {VERSION} · {folder}", look.MUTED))
    keys = [("/", "commands"), ("@", "files"), ("!", "shell"), ("←", "agents")]
    return Card(
        title, ["Describe a task. The agent goes on working if you leave.", look.hints(keys, 80)], look.ACCENT
    )
