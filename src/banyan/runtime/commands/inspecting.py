"""Looking inside one session: what fills its context, its variables, and its history."""

import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import get_args

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import BanyanError, KernelError, UsageError
from banyan.core.messages import AssistantMessage, Reasoning, ToolCall, ToolResult
from banyan.core.results import ContextView, VariableView
from banyan.core.tasks import give_way
from banyan.models.estimate import text_tokens
from banyan.models.naming import is_embedded
from banyan.runtime.commands.caller import Caller
from banyan.runtime.state.tree import Session
from banyan.runtime.work import recorded
from banyan.store.log import END

_AT_A_TIME_S = 0.005
_STORED = {kind.__struct_config__.tag: kind for kind in get_args(ev.Event) if kind is not ev.Delta}


async def context(caller: Caller, command: c.Inspect) -> ContextView:
    session = caller.session(command.session)
    transcript, tree, settings = session.transcript, session.tree, session.settings
    model = None
    if tree.environment.variables and (session.host.embedded or not is_embedded(settings)):
        with suppress(BanyanError):
            model = await tree.models.open(settings, tree.environment.variables, lambda progress: None)
    parts = Counter({"system prompt": transcript.prompt_tokens})
    if transcript.compacted:
        parts["summary"] = text_tokens(transcript.compacted.text)
    for entry in transcript.entries:
        if isinstance(entry.message, AssistantMessage):
            for part in entry.message.parts:
                if isinstance(part, ToolCall):
                    parts["code"] += text_tokens(part.arguments)
                else:
                    parts["reasoning" if isinstance(part, Reasoning) else "replies"] += text_tokens(part.text)
        else:
            parts["cell output" if isinstance(entry.message, ToolResult) else "messages"] += entry.tokens
    tokens = transcript.tokens(model.token_ratio if model else 1)
    scale = tokens / max(parts.total(), 1)
    return ContextView(
        settings=settings,
        model=model.info.selector if model else settings.model or "",
        window=model.window if model else settings.context_window,
        tokens=tokens,
        parts={name: round(size * scale) for name, size in parts.items() if size},
    )


async def variables(caller: Caller, command: c.Variables) -> list[VariableView]:
    session = caller.session(command.session)
    kernel = session.repl.kernel
    if kernel and kernel.alive and not isinstance(session.activity.doing, ev.CellStarted):
        with suppress(KernelError):
            return [VariableView(each.name, each.type, each.size_bytes) for each in await kernel.variables()]
    return [VariableView(name, "saved", 0) for name in await session.repl.saved_names()]


async def history(caller: Caller, command: c.History) -> list[ev.Event]:
    session = caller.session(command.session)
    if unknown := set(command.types) - _STORED.keys():
        raise UsageError(f"There is no event type {unknown.pop()!r}.")
    kinds = [_STORED[name] for name in dict.fromkeys(command.types)] or _STORED.values()
    upto = END if command.before is None else max(0, min(command.before - 1, END))
    events: list[ev.Event] = []
    rested_at = time.monotonic()
    for event in islice(session.host.log.branch(session.id, *kinds, upto=upto), max(command.limit, 0)):
        events.append(event if event.session == session.id else _as_its_own(session, event))
        if time.monotonic() - rested_at > _AT_A_TIME_S:
            await give_way()
            rested_at = time.monotonic()
    if command.with_changes and events:
        after = events[-1].id if len(events) == command.limit else session.started.id
        events += await recorded.logged_elsewhere(session, after, upto)
    return sorted(events, key=lambda event: event.id)


def _as_its_own(root: Session, event: ev.Event) -> ev.Event:
    """An event of the attempt whose conversation the root took over."""
    if isinstance(event, ev.SessionStarted):
        return root.started
    author = {"by": root.id} if isinstance(event, ev.FilesChanged) and event.by == event.session else {}
    return replace(event, session=root.id, **author)
