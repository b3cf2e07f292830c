"""A cell's call of a host-side tool: checked, approved where need be, logged, and only then run."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from banyan.core import bulk
from banyan.core import events as ev
from banyan.core.errors import BanyanError, Denied, StoreError, UsageError
from banyan.core.text import as_text, shorten
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work.inbox import tell
from banyan.tools.search import search
from banyan.tools.spec import Rules

T = TypeVar("T")

_LOGGED_CHARS = 20_000


async def load(tree: Tree) -> None:
    """Start the tree's tools if they are not running, as after a restart."""
    root, tools, env = tree.root, tree.tools, tree.environment.variables
    if tools.is_ready(root.settings):
        return
    pinned = next(tree.host.log.newest(tree.id, ev.ToolsPinned), ev.ToolsPinned(""))
    is_first = not tools.mcp.is_loaded
    warnings = tools.mcp.load(tree.home_access.after_plan(), pinned.mcp) if is_first else []
    for session in tree.sessions.values():  # A kernel that is already running lacks what is loaded only now.
        session.repl.is_outdated |= is_first and bool(tools.mcp.entries)
    is_restarted = await tools.load(root.settings.tools, pinned.digest, tree.home_cwd, env)
    of_plugins = await tools.load_plugins(root.settings, tree.home_cwd, env)

    def record() -> None:
        for text in (*warnings, *(of_plugins or ())):
            root.record(ev.Notice(text, cause=root.started.id))
        if is_restarted or of_plugins is not None:
            note = "What the tools kept in memory has been reset."
            tell(root, "Tools restarted", note, root.transcript.last_event)

    await tree.host.commit(record)


@dataclass
class Invocation:
    session: Session
    name: str
    arguments: dict[str, Any]
    cause: int | None

    async def admit(self, rules: Rules) -> None:
        """Record the call, once its rules allow it."""
        session = self.session
        _check_limit(session.tree, self.name, rules)
        if session.tree.root.settings.plan and not rules.read_only:
            raise UsageError(
                f"{self.name}() may change something, so it is off until the user approves a plan."
            )
        if rules.approval:
            self.cause = await approved(session, self.name, self.arguments)

        logged = await _logged(self.arguments)

        def record() -> ev.ToolCalled:
            _check_limit(session.tree, self.name, rules)
            return session.record(ev.ToolCalled(self.name, logged, cause=self.cause))

        self.cause = (await session.host.commit(record)).id

    async def run(self, work: Awaitable[T], logged: Callable[[T], str] = as_text) -> T:
        """Record how an admitted call ends."""
        try:
            value = await work
        except (BanyanError, TimeoutError) as error:
            await self._end(False, str(error))
            raise
        await self._end(True, logged(value))
        return value

    async def _end(self, ok: bool, text: str) -> None:
        await self.session.persist(ev.ToolReturned(ok, shorten(text, _LOGGED_CHARS), cause=self.cause))


@asynccontextmanager
async def attempt(session: Session, name: str, arguments: dict[str, Any]) -> AsyncIterator[Invocation]:
    """Check and admit a call inside this. A UsageError there is recorded as its refusal."""
    call = Invocation(session, name, arguments, session.cell)
    await load(session.tree)
    try:
        yield call
    except UsageError as refusal:
        logged = await _logged(call.arguments)
        await session.persist(ev.ToolCalled(name, logged, refused=str(refusal), cause=call.cause))
        raise


async def request(session: Session, name: str, args: Any, kwargs: Any) -> Any:
    """A large argument stays a `Bulk` until it reaches the tool."""
    tools = session.tree.tools
    async with attempt(session, name, {"args": args, "kwargs": kwargs}) as call:
        if not (spec := tools.specs(session.started.tools).get(name)):
            raise Denied(f"This session has no tool {name!r}.")
        args, kwargs = await bulk.members(args), await bulk.members(kwargs)
        if not (isinstance(args, list) and isinstance(kwargs, dict)):
            raise UsageError("A tool takes a list of arguments and a dict of keywords.")
        arguments, paths = await tools.box_of(name).bind(name, args, kwargs)
        call.arguments = arguments
        for key, texts in paths.items():
            arguments[key] = _checked_paths(
                session, await bulk.unpack(arguments[key]), set(map(PurePath, texts))
            )
        await call.admit(spec.rules)

    async def result() -> Any:
        return await bulk.pack(await tools.box_of(name).call(name, arguments))

    return await call.run(result())


async def search_request(
    session: Session,
    query: str,
    max_output: Annotated[int, Meta(gt=0)] = 8192,
    timeout: Annotated[float, Meta(gt=0)] = 45,
    num_results: Annotated[int, Meta(gt=0, le=100)] = 5,
) -> str:
    tree = session.tree
    async with attempt(session, "websearch", {"query": query, "num_results": num_results}) as call:
        # The system prompt offers it to every session, so asking is no sign of cheating.
        if tree.root.settings.no_network:
            raise UsageError("Web search is off, because this run has no network.")
        if tree.tools.lacking(["websearch"], session.started.tools):
            raise UsageError("Your parent did not give you websearch.")
        if not query.strip():
            raise UsageError("The query is empty.")
        await call.admit(Rules(read_only=True))
    env = tree.environment.variables
    text = await call.run(search(query, num_results, timeout, env))
    return text if len(text) <= max_output else text[: max_output - 1] + "…"


async def _logged(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of a large argument, the log gets the head and tail."""
    packed = {name: await bulk.pack(value) for name, value in arguments.items()}
    return {name: str(each) if isinstance(each, bulk.Bulk) else each for name, each in packed.items()}


async def approved(session: Session, name: str, arguments: dict[str, Any]) -> int:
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


def _check_limit(tree: Tree, name: str, rules: Rules) -> None:
    most = rules.max_calls
    if most is not None and tree.host.tables.tool_calls(tree.id, name) >= most:
        raise Denied(f"{name}() has had its limit of {most} calls.")


def _checked_paths(session: Session, value: Any, paths: set[PurePath]) -> Any:
    """The tool gets `paths` absolute and without links, and only if the session may read each."""
    # All are checked, since a validator of the tool's may have made one from another text, as by expanding `~`.
    real = {path: _readable(session, str(path)) for path in paths}

    def checked(part: Any) -> Any:
        match part:
            case str() if PurePath(part) in real:
                return real[PurePath(part)]
            case list() | tuple():
                return list(map(checked, part))
            case dict():
                return {checked(key): checked(each) for key, each in part.items()}
        return part

    return checked(value)


def _readable(session: Session, given: str) -> str:
    if session.started.machine:
        raise UsageError("This tool runs on the user's machine, so it cannot open a file of this one.")
    given = session.access.host_path(given)
    path = os.path.realpath(session.cwd / given.replace("\0", ""))
    session.access.reader().require(session.cwd / given)
    return path
