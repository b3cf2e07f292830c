"""A cell's call of a host-side tool: checked, approved where need be, logged, and only then run."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from banyan.core import events as ev
from banyan.core.errors import BanyanError, Denied, StoreError, UsageError
from banyan.core.text import as_text, listing, shorten
from banyan.runtime.inbox import tell
from banyan.runtime.tree import Session, Tree
from banyan.tools.spec import ToolSpec

_LOGGED_CHARS = 20_000


async def load(tree: Tree) -> None:
    """Start the tree's tool files if they are not running, as after a restart."""
    root = tree.root
    pinned = next(tree.host.log.newest(tree.id, ev.ToolsPinned), None)
    digest = pinned.digest if pinned else None
    if await tree.tools.load(root.settings.tools, digest, root.cwd, tree.environment.variables):
        note = "[Tools restarted] What the tools kept in memory has been reset."
        await tree.host.commit(lambda: tell(root, note, root.transcript.last_event))


async def request(session: Session, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    tree, cause = session.tree, session.cell
    await load(tree)
    arguments: dict[str, Any] = {"args": args, "kwargs": kwargs}
    try:
        if not (spec := tree.tools.specs(session.started.tools).get(name)):
            raise Denied(f"This session has no tool {name!r}.")
        arguments = await tree.tools.box_of(name).bind(name, args, kwargs)
        for parameter in spec.parameters:
            if parameter.is_path and parameter.name in arguments:
                arguments[parameter.name] = _checked_paths(session, arguments[parameter.name])
        _check_limit(tree, spec)
        if spec.rules.approval:
            cause = await _approved(session, name, arguments)

        def admit() -> ev.ToolCalled:
            _check_limit(tree, spec)
            return session.record(ev.ToolCalled(name, arguments, cause=cause))

        called = await session.host.commit(admit)
    except UsageError as refusal:
        await session.persist(ev.ToolCalled(name, arguments, refused=str(refusal), cause=cause))
        raise
    try:
        value = await tree.tools.box_of(name).call(name, arguments)
    except BanyanError as error:
        await session.persist(ev.ToolReturned(False, shorten(str(error), _LOGGED_CHARS), cause=called.id))
        raise
    await session.persist(ev.ToolReturned(True, shorten(as_text(value), _LOGGED_CHARS), cause=called.id))
    return value


def answer(session: Session, request: int | None, approved: bool, reason: str | None) -> ev.ApprovalAsked:
    """A person's answer to a request of the session or of a descendant."""
    waiting = [each for each in session.host.feed.approvals_for(session.id) if request in (None, each.id)]
    if len(waiting) != 1:
        which = (
            f"Say which of {listing(str(each.id) for each in waiting)}." if waiting else "None is waiting."
        )
        raise UsageError(f"There is no single request for approval to answer. {which}")
    [asked] = waiting
    answered = session.tree.record(asked.session, ev.ApprovalAnswered(approved, reason, cause=asked.id))
    session.host.approvals.pop(asked).set_result(answered)
    return asked


async def _approved(session: Session, name: str, arguments: dict[str, Any]) -> int:
    """Wait for a person. The cell's clock stands still, and nothing is spent."""
    approvals = session.host.approvals
    asked = await session.persist(ev.ApprovalAsked(name, as_text(arguments), cause=session.cell))
    approvals[asked] = decision = asyncio.get_running_loop().create_future()
    try:
        answered: ev.ApprovalAnswered = await asyncio.shield(decision)
    finally:
        if approvals.pop(asked, None):
            with suppress(StoreError):
                session.record(ev.ApprovalAnswered(False, "The request was withdrawn.", cause=asked.id))
    if not answered.approved:
        raise UsageError(f"The user declined {name}(). {answered.reason or ''}".strip())
    return answered.id


def _check_limit(tree: Tree, spec: ToolSpec) -> None:
    most = spec.rules.max_calls
    if most is not None and tree.host.tables.tool_calls(tree.id, spec.name) >= most:
        raise Denied(f"{spec.name}() has had its limit of {most} calls.")


def _checked_paths(session: Session, value: Any) -> Any:
    """The tool gets absolute paths without links, each of which the session may read."""
    match value:
        case str():
            path = os.path.realpath(session.cwd / value.replace("\0", ""))
            session.access.reader().require(session.cwd / value)
            return path
        case list() | tuple():
            return [_checked_paths(session, each) for each in value]
        case dict():
            return {key: _checked_paths(session, each) for key, each in value.items()}
    return value
