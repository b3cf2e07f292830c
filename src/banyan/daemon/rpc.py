"""The daemon's protocol on standard input and output. Requests run at once, and their replies carry their ids."""

import asyncio
import codecs
import os
import sys
import threading
from contextlib import nullcontext, suppress
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct

from banyan.core import commands
from banyan.core.errors import BanyanError, UsageError
from banyan.core.text import listing, one_line
from banyan.daemon import protocol
from banyan.daemon.client import Daemon, NotRunning
from banyan.daemon.protocol import Done, Events, Progress
from banyan.daemon.schema import PUBLIC, Cancel, Failed, RequestId

_MOST_AT_ONCE = 64  # Each takes a socket. Those that only wait are not counted, or they could hold up a stop.
_WAITING = (commands.Watch, commands.Wait, commands.Survey)


class _Envelope(Struct):
    id: RequestId | None = None


class Relay:
    def __init__(self, daemon: Daemon, origin: commands.Origin) -> None:
        """`origin` stands in for whatever a request leaves out of its own."""
        self._daemon, self._origin = daemon, origin
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._running: dict[asyncio.Task[None], tuple[RequestId | None, commands.Command]] = {}
        self._places = asyncio.Semaphore(_MOST_AT_ONCE)

    async def serve(self) -> None:
        """When the input ends, requests are seen through, except those that might never end."""
        threading.Thread(target=self._read, args=(asyncio.get_running_loop(),), daemon=True).start()
        while line := await self._lines.get():
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                self._take(line)
        for task, (_, command) in self._running.items():
            match command:
                case commands.Watch(until="never") | commands.Survey(since=str()):
                    task.cancel()
        if self._running:
            await asyncio.wait(self._running)

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        """On a thread, since the input may be a file, which an event loop cannot wait for."""
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError), open(0, "rb", closefd=False) as stream:
                for line in stream:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    def _take(self, line: bytes) -> None:
        key = None
        try:
            key = msgspec.json.decode(line, type=_Envelope).id
            command = self._command(msgspec.json.decode(line))
            if key is not None and any(key == used for used, _ in self._running.values()):
                taken, key = key, None
                raise UsageError(f"The id {taken!r} belongs to a request that is still running.")
        except (ValueError, RecursionError) as error:
            self._write(key, Failed("usage", f"The request cannot be read: {error}."))
        except UsageError as error:
            self._write(key, Failed("usage", str(error)))
        else:
            if isinstance(command, Cancel):
                self._write(key, Done.of(self._cancel(command.request)))
            else:
                task = asyncio.create_task(self._carry_out(key, command))
                self._running[task] = key, command
                task.add_done_callback(self._forget)

    def _command(self, fields: dict[str, Any]) -> commands.Command | Cancel:
        name = fields.get("command")
        if not isinstance(name, str) or name not in PUBLIC:
            raise UsageError(f"`command` must be one of {', '.join(PUBLIC)}.")
        known = PUBLIC[name].__struct_fields__
        # A limit in the wrong place must not be dropped in silence.
        if unknown := sorted(fields.keys() - {"id", "command", *known}):
            raise UsageError(
                f"{name} has no field {one_line(unknown[0], 100)!r}. It takes: {listing(known)}."
            )
        if "origin" in known and isinstance(given := fields.get("origin") or {}, dict):
            fields["origin"] = msgspec.structs.asdict(self._origin) | given
        return _with_absolute_paths(msgspec.convert(fields, PUBLIC[name]))

    def _cancel(self, request: RequestId) -> bool:
        running = self._running.items()
        return any(
            task.cancel() for task, (key, each) in running if key == request and isinstance(each, _WAITING)
        )

    def _forget(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._write(self._running.pop(task)[0], Failed("cancelled", "The request was cancelled."))

    async def _carry_out(self, key: RequestId | None, command: commands.Command) -> None:
        last: Done | Failed
        is_counted = not isinstance(command, _WAITING)
        # A shutdown that comes while it queues is the later word.
        daemon = self._daemon.unless_shut_down() if is_counted and self._places.locked() else self._daemon
        try:
            async with self._places if is_counted else nullcontext():
                last = Done.of(await self._result(daemon, key, command))
        except NotRunning as error:
            last = Failed("leaving", str(error))
        except BanyanError as error:
            last = Failed(protocol.kind_of(error), str(error))
        except Exception as error:
            last = Failed("failure", f"Banyan failed: {error!r}.")
        del self._running[cast(asyncio.Task[None], asyncio.current_task())]
        self._write(key, last)

    async def _result(self, daemon: Daemon, key: RequestId | None, command: commands.Command) -> object:
        if isinstance(command, commands.Shutdown):
            with suppress(NotRunning):  # A daemon that was started for this would take up unfinished work.
                return await Daemon(daemon.home, start=False).shut_down(only_if_idle=command.only_if_idle)
            return True
        if not isinstance(command, commands.Watch):
            return await daemon.execute(command, Raw, lambda text: self._write(key, Progress(text)))
        async for events in daemon.watch(command):
            self._write(key, Events(events))
        return None

    def _write(self, key: RequestId | None, reply: Progress | Events | Done | Failed) -> None:
        head = {"id": key, "type": reply.__struct_config__.tag}
        try:
            sys.stdout.buffer.write(msgspec.json.encode(head | msgspec.structs.asdict(reply)) + b"\n")
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            os._exit(1)  # Nobody is listening. The daemon keeps whatever it has been given.


def _with_absolute_paths(command: Any) -> commands.Command | Cancel:
    """The daemon's folder is not its client's."""
    changes: dict[str, Any] = {}
    if origin := getattr(command, "origin", None):
        changes["origin"] = origin = commands.Origin(os.path.realpath(origin.cwd), origin.env)
        if inputs := getattr(command, "inputs", ()):
            paths = ((os.path.join(origin.cwd, each.path), each) for each in inputs)
            changes["inputs"] = tuple(msgspec.structs.replace(each, path=path) for path, each in paths)
    for name in ("path", "cwd"):
        if path := getattr(command, name, None):
            changes[name] = os.path.realpath(path)
    return cast(commands.Command | Cancel, msgspec.structs.replace(command, **changes))
