"""What a program can do with sessions, whether the runtime is in its own process or in the daemon."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from banyan.api.inputs import inputs_and_data, path_names
from banyan.core import commands
from banyan.core.changes import Difference, Merged, Undone
from banyan.core.commands import Origin
from banyan.core.errors import UsageError
from banyan.core.events import ApprovalAsked, Event, GateRan
from banyan.core.report import Report
from banyan.core.results import Result, SessionDetail, SessionView, UsageReport
from banyan.core.text import valid_unicode
from banyan.store import keys
from banyan.store.home import KEYS_HOME_VARIABLE, Home, keys_home

T = TypeVar("T")
Function = Callable[..., Any]
Gate = str | Function
Tool = Function | os.PathLike[str]

_log = logging.getLogger("banyan")


def origin(
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    home: str | os.PathLike[str] | None = None,
) -> Origin:
    """A client's folder and environment, with the keys stored in `home`, and then in the user's own.

    Variables that are not valid text cannot be sent, and are left out.
    """
    variables = dict(os.environ if env is None else env)
    for name, value in variables.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise UsageError(f"env: the name and the value of {name!r} must each be a str.")
    usual = keys_home(variables)
    for place in (Home.locate(home) if home else None, usual):
        if place and (stored := keys.read(place)):
            from banyan.models.services import with_keys

            variables = with_keys(variables, stored)
            if place is usual:  # By its full path, which is what hides it from the kernels of another home.
                variables[KEYS_HOME_VARIABLE] = str(place.path)
    valid = {name: value for name, value in variables.items() if valid_unicode(name + value) == name + value}
    try:
        return Origin(os.path.realpath(cwd or os.getcwd()), valid)
    except FileNotFoundError:
        raise UsageError(
            'The working folder was removed or replaced. Enter it again with: cd "$PWD"'
        ) from None


def split_gates(gate: Gate | Iterable[Gate] | None) -> tuple[list[str], list[Function]]:
    """The shell commands, and the functions."""
    gates = _one_or_many(gate)
    if wrong := [each for each in gates if not (isinstance(each, str) or callable(each))]:
        raise UsageError(
            f"The gate {wrong[0]!r} must be a shell command as a str, or a function, passed without calling it."
        )
    return [each for each in gates if isinstance(each, str)], list(filter(callable, gates))


def split_tools(tools: Tool | Iterable[Tool]) -> tuple[list[os.PathLike[str]], list[Function]]:
    """The files, and the functions."""
    every = _one_or_many(tools)
    if wrong := [each for each in every if not (isinstance(each, os.PathLike) or callable(each))]:
        raise UsageError(f"The tool {wrong[0]!r} must be a function, or the Path of a file of them.")
    return [each for each in every if isinstance(each, os.PathLike)], list(filter(callable, every))


class Client(ABC):
    """The part that `Runtime` and `connect()` have in common."""

    _home: str | os.PathLike[str] | None = None

    async def start(
        self,
        task: str,
        *,
        context: object = None,
        name: str | None = None,
        tools: Tool | Iterable[Tool] = (),
        gate: Gate | Iterable[Gate] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> "Session":
        """Start a tree and return its root at once. Raises UsageError before anything is spent.

        `context` is a Path, a Url or a list of those to load, or else the data itself: a str, or JSON data.
        `tools` are functions, or Paths of files of them, that run outside the sandbox and appear in the
        REPL. A gate is a shell command, or a function that returns whether the work is done.
        `settings` are the options of `banyan run`, such as `max_cost=0.5`.
        """
        gate_commands, gate_functions = split_gates(gate)
        files, functions = split_tools(tools)
        options = _options(settings | {"gate": gate_commands or None, "tools": files or None})
        inputs, data = inputs_and_data(context)
        command = commands.Start(
            _text(task, "task"), origin(cwd, env, self._home), options, inputs, data, name
        )
        return Session(self, await self._start(command, functions, gate_functions))

    async def session(self, key: str) -> "Session":
        """The session with this id, name or unique start of an id."""
        return Session(self, (await self._execute(commands.Show(key), SessionDetail)).id)

    async def sessions(self) -> list[SessionView]:
        """Every session, children too, oldest first."""
        return await self._execute(commands.List(), list[SessionView])

    def _notify(self, text: str) -> None:
        _log.warning("%s", text)

    @abstractmethod
    async def _start(
        self, command: commands.Start, tools: Sequence[Function], gates: Sequence[Function]
    ) -> str: ...

    @abstractmethod
    async def _execute(self, command: commands.Command, returns: type[T]) -> T: ...

    @abstractmethod
    def _watch(self, command: commands.Watch) -> AsyncIterator[list[Event]]: ...


class Session:
    """A handle on one session."""

    def __init__(self, client: Client, session_id: str) -> None:
        self._client = client
        self.id = session_id

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    async def events(self, after: int = 0, *, live: bool = False) -> AsyncIterator[Event]:
        """The events of the session and its descendants that follow event `after`, until it settles.

        With `live`, pieces of replies and of cell output come too, as `Delta` events.
        """
        async for batch in self._client._watch(commands.Watch(self.id, after, live=live)):
            for event in batch:
                yield event

    async def wait(self, timeout: float | str | None = None) -> Result:
        """Wait until the session settles, or pauses for a person.

        After `timeout`, in seconds or as in "10m", it raises StillRunning. The session goes on.
        """
        return await self._client._execute(commands.Wait(self.id, timeout), Result)

    async def send(
        self,
        text: str,
        *,
        follow_up: bool = False,
        context: object = None,
        env: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        """Queue a message for the next step, or for after the turn. It is on disk when this returns.

        `settings` change the session's from now on. `env` is used if the tree no longer has its own.
        """
        inputs, data = inputs_and_data(context)
        command = commands.Send(
            self.id,
            _text(text, "message"),
            origin(env=env, home=self._client._home),
            "follow_up" if follow_up else "steer",
            _options(settings),
            inputs,
            data,
        )
        await self._client._execute(command, int)

    async def stop(self) -> Result:
        """Stop the session, its descendants and their jobs. A later message takes it up again."""
        return await self._client._execute(commands.Stop(self.id), Result)

    async def approve(self, request: int | None = None) -> None:
        """Approve a plan or a tool call. `request` is the id of its `approval_asked` event, if several are waiting."""
        await self._client._execute(commands.Answer(self.id, True, request), ApprovalAsked)

    async def deny(self, request: int | None = None, *, reason: str | None = None) -> None:
        """Deny a plan or a tool call. The agent is told `reason`."""
        await self._client._execute(commands.Answer(self.id, False, request, reason), ApprovalAsked)

    async def diff(
        self, *paths: str | os.PathLike[str], turn: int | None = None, patch: bool = True
    ) -> Difference:
        """What the session and its descendants have changed in its folder, where relative `paths` start."""
        return await self._client._execute(commands.Diff(self.id, path_names(paths), turn, patch), Difference)

    async def undo(
        self,
        *paths: str | os.PathLike[str],
        turn: int | None = None,
        all: bool = False,
        redo: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> Undone:
        """Take back changes to files: by default, those of the last turn that still has any.

        If someone has since changed the same lines, it changes nothing and raises FilesConflict.
        """
        command = commands.Undo(self.id, path_names(paths), turn, all, redo, force=force, dry_run=dry_run)
        return await self._client._execute(command, Undone)

    async def merge(self, *, markers: bool = False, dry_run: bool = False) -> Merged:
        """Bring the work of a run with `worktree=True` into the project's working files.

        If the result has `conflicts`, nothing was changed. With `markers`, they are written into the files.
        """
        return await self._client._execute(commands.Merge(self.id, origin(), markers, dry_run), Merged)

    async def pick(self, attempt: int | str, *, force: bool = False) -> Difference:
        """Go on from another attempt of a `best_of` run. Its changes replace all that the run has made so far."""
        return await self._client._execute(commands.Pick(self.id, str(attempt), force), Difference)

    async def audit(self, model: str | None = None) -> GateRan:
        """Have a fresh read-only agent check the work, once. Its findings are the result's `output`."""
        return await self._client._execute(commands.Audit(self.id, origin(), model), GateRan)

    async def report(self) -> Report:
        """What the session and its descendants have done so far, with `warnings` for whoever reviews it."""
        return await self._client._execute(commands.Review(self.id), Report)

    async def usage(self) -> UsageReport:
        """What the session and its descendants have used, with `rows` by session and purpose."""
        return await self._client._execute(commands.Spending(self.id), UsageReport)


def _one_or_many(value: Any) -> list[Any]:
    if value is None:
        return []
    is_many = isinstance(value, Iterable) and not (isinstance(value, str) or callable(value))
    return list(value) if is_many else [value]


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"The {what} must be a str, not {type(value).__name__}. Pass data as `context`.")
    return valid_unicode(value)


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        if hasattr(value, "total_seconds"):
            return value.total_seconds()
        return os.path.abspath(value) if isinstance(value, os.PathLike) else value

    return {name: plain(value) for name, value in settings.items() if value is not None}
