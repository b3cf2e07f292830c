"""Another machine, behind a link that is made when it is needed and made again when it drops."""

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from socket import gethostname
from typing import Any, cast

from banyan.core.errors import BanyanError, Unreachable, UsageError
from banyan.core.tasks import cancel_all, detach
from banyan.kernel.channel import OnRequest
from banyan.kernel.pool import Kernels
from banyan.kernel.spec import KernelSpec, Timing
from banyan.machines import far, shipping
from banyan.machines.calls import Connection, FarValue
from banyan.machines.kernels import RemoteKernel
from banyan.machines.kinds import Route, Site
from banyan.machines.link import Dropped
from banyan.machines.machine import AnyKernel, Machine, P, T
from banyan.machines.specs import kind_of
from banyan.store.home import Home

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 15
_MOST_DROPS = 5  # For one call, which may be what ends the far side.
_LEAVING_S = 10


class RemoteMachine(Machine):
    spec: str
    home: Home
    """The runtime's folders there."""
    route: Route
    """As of the last time that it was reached."""

    def __init__(
        self,
        spec: str,
        site: Callable[[str], Site],
        notify: Callable[[str], None],
        on_request: OnRequest,
        home: Home | None = None,
        timing: Timing | None = None,
    ) -> None:
        """`site` is given the spec's target. `notify` is told when work waits for the machine, and goes on.

        Without the `home` of an earlier visit, it has none until it has been reached.
        """
        self.spec, self._notify, self._on_request, self._timing = spec, notify, on_request, timing
        self.kind, target = kind_of(spec)
        self._site = partial(site, target)
        if home:
            self.home = home
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[Connection] | None = None
        self._pipes: set[asyncio.Task[None]] = set()
        self._is_awaited = self.is_closed = False

    async def working_folder(self, given: str | None) -> Path:
        """Reach the machine, and find the folder to work in. Raises UsageError."""
        try:
            await self._reached()
            wanted = given or self.route.workdir or str(self._site().folder)
            found = await self.call(_folder, wanted)
        except Unreachable as error:
            raise UsageError(str(error)) from None
        if not found:
            raise UsageError(f"{self.spec} has no folder {wanted}. Make it, or name another with --workdir.")
        return found

    async def wait(self, limit_s: float) -> None:
        give_up_at, pause_s = time.monotonic() + limit_s, _FIRST_PAUSE_S
        while True:
            try:
                await self._reached()
                break
            except Unreachable as error:
                if time.monotonic() >= give_up_at or self.is_closed:
                    raise
                if not self._is_awaited:
                    self._is_awaited = True
                    self._notify(f"Paused: {error} The work goes on by itself once it can be.")
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        if self._is_awaited:
            self._is_awaited = False
            self._notify(f"{self.spec} can be reached again.")

    def value(self, function: Callable[..., T], /, *args: Any) -> T:
        return cast(T, FarValue(function, args))

    def kernels(self, local: Kernels) -> "RemoteMachine":
        return self

    def warm(self, python: str | None = None) -> None:
        if self._connection:
            self._connection.tell(far.warm, python)

    async def once(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await self._use(lambda connection: connection.call(function, *args, **kwargs), tries=1)
        return result

    async def start(
        self, spec: KernelSpec, *, on_request: OnRequest, on_output: Callable[[str], None]
    ) -> AnyKernel:
        async def start(connection: Connection) -> RemoteKernel:
            kernel = RemoteKernel(connection, on_request)
            await kernel.open(spec, lambda text: on_output(text))
            return kernel

        return await self._use(start)

    async def aclose(self) -> None:
        """End its kernels and the link. Its jobs go on."""
        self.is_closed = True
        await cancel_all([self._connecting] if self._connecting else [])
        if connection := self._connection:
            with suppress(Dropped, BanyanError, TimeoutError):
                await asyncio.wait_for(connection.call(far.end_kernels), _LEAVING_S)
            connection.link.close("it was closed")
        if self._pipes:
            await asyncio.wait(self._pipes)

    async def remove(self) -> None:
        """For a tree that is gone: also remove what was started for it, such as a container."""
        await self.aclose()
        await self.kind.remove(self._site())

    async def _call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, blocks: bool
    ) -> Any:
        return await self._use(lambda connection: connection.call(function, *args, **kwargs))

    async def _use(self, action: Callable[[Connection], Awaitable[T]], tries: int = _MOST_DROPS) -> T:
        while True:
            try:
                return await action(await self._reached())
            except Dropped as error:
                if not (tries := tries - 1):
                    raise BanyanError(f"The link to {self.spec} dropped midway: {error}.") from None

    async def _reached(self) -> Connection:
        """All who need the machine at once share one attempt."""
        while not self._connection or self._connection.link.failure:
            if self.is_closed:
                raise Unreachable(self.spec, "Its link was closed.")
            if not self._connecting or self._connecting.done():
                self._connecting = detach(self._connect())
            attempt = self._connecting
            await asyncio.wait([attempt])
            if error := not attempt.cancelled() and attempt.exception():
                is_expected = isinstance(error, BanyanError | Dropped | OSError)
                raise Unreachable(self.spec, str(error)) if is_expected else error
        return self._connection

    async def _connect(self) -> Connection:
        site = self._site()
        self.route = await self.kind.prepare(site)
        if self.route.notice:
            self._notify(self.route.notice)
        python = site.settings.python
        pipe = await shipping.reach(self.route, [python] if python else [], site.folder, site.env)
        connection = Connection(pipe.reader, pipe.writer, self._on_request)
        closing = asyncio.create_task(_close_after(connection, pipe))
        self._pipes.add(closing)
        closing.add_done_callback(self._pipes.discard)
        try:
            home = str(self.home.path) if hasattr(self, "home") else name_there(site.home)
            name = f"{site.tree}-{_hash(self.spec)}"
            self.home = Home(await connection.call(far.settle_in, home, name, self._timing))
            before = time.time()
            self.clock_ahead_s = await connection.call(far.clock) - (before + time.time()) / 2
        except BaseException:
            connection.link.close("it could not be set up")
            raise
        self._connection = connection
        return connection


async def _close_after(connection: Connection, pipe: shipping.Pipe) -> None:
    await connection.link.ended
    await pipe.close()


def name_there(home: Home) -> str:
    """Of a runtime's folder on a machine that others may use too. A tree keeps the one that it began with."""
    return _hash(f"{gethostname()} {home.path}")


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _folder(given: str) -> Path | None:
    folder = Path(os.path.expanduser(given)).resolve()
    return folder if folder.is_dir() else None
