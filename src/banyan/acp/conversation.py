"""One session that is open in an editor: its prompts go to the daemon, and its events come back."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from acp import Client, RequestError, schema
from msgspec.structs import replace

from banyan.acp import updates
from banyan.acp.prompts import EditorPrompt
from banyan.api.home import hidden_folder
from banyan.api.link import DaemonLink, NotRunning
from banyan.core import commands
from banyan.core import events as ev
from banyan.core.errors import BanyanError, ConsentNeeded, UsageError
from banyan.core.results import ContextView, Result, SessionDetail

T = TypeVar("T")
_Ending = ev.Settled | ev.Paused | ev.QuestionAsked
"""What ends a prompt. The next prompt answers a question."""

_MOST_REPLAYED = 5000
_CHOICES = [
    schema.PermissionOption(option_id="allow", name="Approve", kind="allow_once"),
    schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
]


class EditorConversation:
    def __init__(
        self, editor: Client, link: DaemonLink, session: str, origin: commands.Origin, editor_name: str
    ) -> None:
        self._editor, self._link, self._id, self._origin = editor, link, session, origin
        self._updates = updates.Updates(session, editor_name)
        self._turn = asyncio.Lock()
        self._shown = 0
        self._ending: _Ending | None = None
        self._changed = asyncio.Event()
        self._sending: asyncio.Task[int] | None = None
        self._following: asyncio.Task[None] | None = None
        self._questions: dict[int | None, asyncio.Task[None]] = {}
        self._cancels, self._stopping = 0, asyncio.Lock()

    async def detail(self, *, starts: bool = True) -> SessionDetail | None:
        """None until the first prompt has made the session."""
        with suppress(UsageError):
            return await self._ask(commands.Show(self._id), SessionDetail, starts=starts)
        return None

    async def attach(self, detail: SessionDetail, *, replay: bool) -> None:
        """Show the session from here on, and with `replay` what came before."""
        self._shown = detail.last_event
        if replay:
            history = commands.History(
                self._id, self._shown + 1, _MOST_REPLAYED, updates.REPLAYED, with_changes=True
            )
            for event in await self._ask(history, list[ev.Event]):
                await self._show(self._updates.of(event, replay=True))
        self._follow(detail.approvals)

    async def prompt(
        self, blocks: Iterable[object], first: Mapping[str, Any], later: Mapping[str, Any]
    ) -> schema.StopReason:
        """Run until the session settles. `first` are the options of a new session, `later` of an old one."""
        cancels = self._cancels
        async with self._turn:
            async with self._stopping:  # A stop that was asked for earlier must not end this prompt.
                if self._cancels != cancels:
                    return "cancelled"
            self._updates.prompted()
            with hidden_folder() as folder:
                self._sending = asyncio.create_task(
                    self._send(EditorPrompt.of(blocks, Path(folder)), first, later)
                )
                await asyncio.wait([self._sending])
            if self._sending.cancelled():
                return "cancelled"
            ending = await self._ending_after(self._sending.result())
            with suppress(NotRunning):
                await self._show_usage()
            return "cancelled" if self._cancels != cancels else _stop_reason(ending)

    async def cancel(self) -> None:
        """Stop the session, its children and their jobs, and drop prompts that wait. The next takes it up again."""
        self._cancels += 1
        async with self._stopping:
            if self._sending:
                # A start may be a long download, and is given up. A message must land before the stop.
                if not self._shown and not self._following:
                    self._sending.cancel()
                await asyncio.wait([self._sending])
            with suppress(UsageError, NotRunning):
                await self._ask(commands.Stop(self._id), Result)

    def detach(self) -> None:
        """The session goes on in the daemon."""
        for task in (self._following, *self._questions.values()):
            if task:
                task.cancel()

    async def _send(self, prompt: EditorPrompt, first: Mapping[str, Any], later: Mapping[str, Any]) -> int:
        """Returns the id of the last event before the prompt."""
        given: dict[str, Any] = {"inputs": tuple(prompt.inputs), "images": tuple(prompt.images)}
        if self._following or await self.detail():
            send = commands.Send(self._id, prompt.text, self._origin, options=dict(later), **given)
            before = await self._ask(send, int, starts=True)
            detail = await self.detail(starts=False)
            if detail and detail.status == "paused" and not detail.approvals:
                raise BanyanError(f"The prompt is queued, but the session is paused. {detail.reason}")
            return before
        asks = "model" not in first
        start = commands.Start(
            prompt.text, self._origin, dict(first), ask_before_download=asks, session=self._id, **given
        )
        try:
            await self._ask(start, str)
        except ConsentNeeded as download:
            title = f"No API key was found, so the embedded model would be used. {download}"
            if not await self._is_allowed(schema.ToolCallUpdate(tool_call_id="download", title=title)):
                raise UsageError(
                    "Nothing was downloaded. Run `banyan login`, or set a provider's key."
                ) from None
            await self._ask(replace(start, ask_before_download=False), str, starts=True)
        return 0

    async def _ending_after(self, before: int) -> _Ending:
        following = self._follow()
        while not (self._ending and self._ending.id > before):
            if following.done():
                raise BanyanError(
                    "The session was closed." if following.cancelled() else following.exception()
                )
            self._changed.clear()
            await self._changed.wait()
        return self._ending

    def _follow(self, waiting: Iterable[ev.ApprovalAsked] = ()) -> asyncio.Task[None]:
        """A watch outlasts prompts, so that what a heartbeat or another client sets off is shown too."""

        async def follow() -> None:
            for request in waiting:
                await self._take(request)
            watch = commands.Watch(self._id, self._shown, until="never", live=True, with_changes=True)
            async for events in self._link.watch(watch):
                for event in events:
                    await self._take(event)

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                task.exception()  # The next prompt follows again, and reports what is still wrong.
            self._changed.set()

        if not self._following or self._following.done():
            self._following = asyncio.create_task(follow())
            self._following.add_done_callback(ended)
        return self._following

    async def _take(self, event: ev.Event) -> None:
        await self._show(self._updates.of(event))
        self._shown = max(self._shown, event.id)
        match event:
            case ev.ApprovalAsked():
                self._questions[event.id] = asyncio.create_task(self._put_to_user(event))
            case ev.ApprovalAnswered() if question := self._questions.pop(event.cause, None):
                question.cancel()
            case ev.Paused(until=None) | ev.Settled(session=self._id) | ev.QuestionAsked(session=self._id):
                self._ending = event
                self._changed.set()

    async def _put_to_user(self, request: ev.ApprovalAsked) -> None:
        allowed = await self._is_allowed(updates.permission(request))
        with suppress(BanyanError):  # It may have been answered from elsewhere.
            await self._ask(commands.Answer(self._id, allowed, request.id), ev.ApprovalAsked)

    async def _is_allowed(self, call: schema.ToolCallUpdate) -> bool:
        try:
            answer = await self._editor.request_permission(
                session_id=self._id, tool_call=call, options=_CHOICES
            )
        except RequestError:
            return False
        return isinstance(answer.outcome, schema.AllowedOutcome) and answer.outcome.option_id == "allow"

    async def _show_usage(self) -> None:
        context = await self._ask(commands.Inspect(self._id), ContextView)
        if context.window and (detail := await self.detail(starts=False)):
            spent = detail.total_usage.cost_usd
            cost = None if spent is None else schema.Cost(amount=spent, currency="USD")
            usage = schema.UsageUpdate(used=context.tokens, size=context.window, cost=cost)
            await self._editor.session_update(session_id=self._id, update=usage)

    async def _show(self, changes: Iterable[updates.Update]) -> None:
        for update in changes:
            await self._editor.session_update(session_id=self._id, update=update)

    async def _ask(self, command: commands.Command, returns: type[T], *, starts: bool = False) -> T:
        """Only a prompt or a load starts a daemon that was shut down. An editor sends the rest by itself."""
        send = self._link.ask if starts else self._link.look
        shown: list[asyncio.Task[None]] = []

        def notify(text: str) -> None:
            shown.append(asyncio.create_task(self._show([updates.note(text)])))

        try:
            return await send(command, returns, notify)
        finally:
            await asyncio.gather(*shown)


def _stop_reason(ending: _Ending) -> schema.StopReason:
    match ending:
        case ev.Paused() | ev.Settled(status="failed"):
            raise BanyanError(ending.reason)
        case ev.Settled(status="interrupted"):
            return "cancelled"
        case ev.Settled(status="limit"):
            return "max_tokens" if ending.stopped_by in ("tokens", "cost") else "max_turn_requests"
    return "end_turn"
