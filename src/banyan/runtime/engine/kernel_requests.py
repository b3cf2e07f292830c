"""Everything that a kernel can ask of the host. The caller is known by its socket, not by its word."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, get_type_hints

import msgspec

from banyan.core import bulk
from banyan.core.errors import BanyanError, Denied, KernelError, UsageError
from banyan.core.events import Edited, Integrity, Notice, Submitted
from banyan.core.text import one_line, shorten
from banyan.guest.documents import CONVERT
from banyan.runtime.agents import asking, children, history, llm, memory, messaging, observing
from banyan.runtime.control import goals, plans, schedules
from banyan.runtime.lessons import refining, requests
from banyan.runtime.setup.input_files import guess_notice
from banyan.runtime.state.tree import Session
from banyan.runtime.tools import mcp_calls, tool_calls
from banyan.runtime.work import checkpointing, jobs, large_values, reached_instructions
from banyan.runtime.work.schemas import Schema

Handler = Callable[..., Awaitable[Any]]

_MOST_GUESSES_NAMED = 5
_MOST_DOCUMENT_NOTES = 20
# The arguments that a handler takes as a `Bulk` when they are large.
_DATA_IN_BULK = {("submit", "value"), ("rlm.run", "data"), ("tool", "args"), ("tool", "kwargs")}
_TEXT_IN_BULK = {
    ("agent_message.send", "message"),
    ("agent_message.broadcast", "message"),
    ("edited", "diff"),
}
_OF_ANY_SIZE = ("llm", "mcp.call")


class _DocumentNotes(set[str]):
    """Those that the person has been told."""


class _GuessedFiles(set[str]):
    """Those that the person has been told of."""


async def answer(session: Session, name: str, payload: dict[str, Any]) -> Any:
    """Every request ends in a result or an error, even if its session is stopped meanwhile."""
    try:
        return await _answer(session, name, payload)
    except Denied as denial:
        if not session.is_auditor:  # What it tries is not the worker's doing.
            text = one_line(f"{name}: {denial}", 1000)
            await session.persist(Integrity("denied_request", text, cause=session.cell))
        raise
    except Exception as error:
        if isinstance(error, KernelError) or not isinstance(error, BanyanError | TimeoutError):
            await session.note_fault(f"The request {one_line(name, 60)}", error, session.cell)
        raise


async def _answer(session: Session, name: str, payload: dict[str, Any]) -> Any:
    if name == CONVERT and session.started.machine:
        return await session.tree.machines.convert(name, payload)
    if name not in _HANDLERS:
        raise Denied(f"The host has no request {name!r}.")
    payload = {key: await _taken(name, key, value) for key, value in payload.items()}
    if session.is_halting or not session.row.is_open:
        raise UsageError("This session has ended its work, so a leftover task cannot act for it.")
    try:
        arguments = msgspec.convert(payload, _arguments(_HANDLERS[name]))
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad argument to {name}: {error}".replace("`$.", "`")) from None
    task = asyncio.ensure_future(_HANDLERS[name](session, **msgspec.structs.asdict(arguments)))
    task.set_name(name)
    session.activity.add_request(task)
    session.host.feed.changes.note(session.id)  # It may now be waiting, which no event says.
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    if task.cancelled():
        raise BanyanError("The request was cancelled, because the session stopped.")
    return task.result()


async def _taken(name: str, key: str, value: Any) -> Any:
    """An argument as its handler wants it. Where text that large would only fill the log, it is refused."""
    if not isinstance(value, bulk.Bulk) or (name, key) in _DATA_IN_BULK:
        return value
    if (name, key) in _TEXT_IN_BULK and value.is_text:
        return value
    if value.whole_chars > bulk.LARGE_CHARS and name not in _OF_ANY_SIZE:
        raise UsageError(
            f"`{key}` has {value.whole_chars:,} characters, and {name} takes at most {bulk.LARGE_CHARS:,}. "
            "Write it to a file, and pass the path."
        )
    return await bulk.unpack(value)


@cache
def _arguments(handler: Handler) -> type[msgspec.Struct]:
    """A handler's signature is the schema of its payload."""
    hints = get_type_hints(handler, include_extras=True)
    _, *parameters = inspect.signature(handler).parameters.values()
    fields = [
        (each.name, hints[each.name], msgspec.NODEFAULT if each.default is each.empty else each.default)
        for each in parameters
    ]
    return msgspec.defstruct("Arguments", fields, forbid_unknown_fields=True)


async def _submit(session: Session, value: Any) -> None:
    if schema := session.settings.schema:
        try:
            await Schema(session, json.loads(schema)).fitted(value)
        except ValueError as error:
            raise UsageError(f"Not submitted, because it does not fit the answer's schema. {error}") from None
    async with large_values.stored(session, value) as kept:
        await session.persist(Submitted(kept, cause=session.cell))


async def _edited(session: Session, path: str, diff: str) -> None:
    is_watched = checkpointing.is_watched(session, path[:4096])
    await session.persist(Edited(path[:4096], shorten(diff, 50_000), is_watched, cause=session.cell))


async def _guessed(session: Session, name: str, encoding: str) -> None:
    """A file of `context` was read in a guessed code page. Of a folder full of them, the first few are named."""
    named = session.state(_GuessedFiles)
    if name not in named and len(named) < _MOST_GUESSES_NAMED:
        named.add(name)
        await session.persist(Notice(guess_notice(name[:4096], encoding[:40]), cause=session.cell))


async def _context_noted(session: Session, text: str) -> None:
    """A document of `context` was read only in part, or not at all."""
    told = session.state(_DocumentNotes)
    if (text := one_line(text, 500)) not in told and len(told) < _MOST_DOCUMENT_NOTES:
        told.add(text)
        more = " Any more such notes go only to the agent." if len(told) == _MOST_DOCUMENT_NOTES else ""
        await session.persist(Notice(text + more, cause=session.cell))


async def _context_failed(session: Session, reason: str) -> None:
    await session.persist(
        Notice(f"The context could not be loaded: {one_line(reason, 500)}", is_fault=True, cause=session.cell)
    )


_HANDLERS: dict[str, Handler] = {
    "agent_message.broadcast": messaging.broadcast_request,
    "agent_message.list_agents": messaging.list_request,
    "agent_message.send": messaging.send_request,
    "agent_observe.get_agent": observing.get_request,
    "agent_observe.list_agents": observing.list_request,
    "agent_observe.recent_messages": observing.recent_request,
    "ask": asking.request,
    "compact.run": history.compact_request,
    "compact.status": history.compaction_status_request,
    "context.failed": _context_failed,
    "context.guessed": _guessed,
    "context.noted": _context_noted,
    "edited": _edited,
    "goal.create": goals.create_request,
    "goal.get": goals.get_request,
    "goal.set_status": goals.set_status_request,
    "harness.list": requests.list_request,
    "harness.record": requests.record_request,
    "harness.refinements": requests.refinements_request,
    "harness.search": requests.search_request,
    "harness.write": requests.write_request,
    "heartbeat.create": schedules.create_request,
    "heartbeat.list": schedules.list_request,
    "heartbeat.update": schedules.update_request,
    "history.events": history.events_request,
    "history.get": history.get_request,
    "history.search": history.search_request,
    "job.kill": jobs.kill_request,
    "job.output": jobs.output_request,
    "job.running": jobs.running_request,
    "job.start": jobs.start_request,
    "job.wait": jobs.wait_request,
    "opened": reached_instructions.opened_request,
    "kernel.children": memory.children_request,
    "kernel.collect": memory.collect_request,
    "llm": llm.request,
    "mcp.call": mcp_calls.call_request,
    "mcp.describe": mcp_calls.describe_request,
    "mcp.stop": mcp_calls.stop_request,
    "plan": plans.request,
    "refine.run": refining.run_request,
    "refine.status": refining.status_request,
    "rlm.cancel": children.cancel_request,
    "rlm.collect": children.collect_request,
    "rlm.delete": children.delete_request,
    "rlm.describe": children.describe_request,
    "rlm.find_models": children.find_models_request,
    "rlm.list": children.list_request,
    "rlm.progress_note": children.progress_request,
    "rlm.rename": children.rename_request,
    "rlm.result": children.result_request,
    "rlm.run": children.run_request,
    "skill.call": requests.call_request,
    "skill.failed": requests.failed_request,
    "skill.source": requests.source_request,
    "submit": _submit,
    "tool": tool_calls.request,
    "websearch": tool_calls.search_request,
}
