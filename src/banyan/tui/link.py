"""The interface's line to the daemon."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar, cast

from banyan.core import commands
from banyan.core.errors import BanyanError
from banyan.daemon.client import Daemon
from banyan.store.home import Home

T = TypeVar("T")

_RETRY_S = 0.5


class Link:
    def __init__(self, home: Home, origin: commands.Origin) -> None:
        self.home, self.origin = home, origin
        self._daemon, self._unless_shut_down = Daemon(home), Daemon(home, start="if_dead")
        self.watch = self._unless_shut_down.watch
        self._starting, self._was_reached = asyncio.Lock(), False

    @property
    def env(self) -> Mapping[str, str]:
        return self.origin.env

    async def ask(
        self, command: commands.Command, returns: type[T], notify: Callable[[str], None] = lambda _: None
    ) -> T:
        await self._reach()
        return cast(T, await self._daemon.execute(command, returns, notify))

    async def look(self, command: commands.Command, returns: type[T]) -> T:
        """For what must not undo a shutdown, such as keeping the screen current."""
        await self._reach()
        return cast(T, await self._unless_shut_down.execute(command, returns, lambda _: None))

    async def _reach(self) -> None:
        async with self._starting:  # Otherwise each of the first few commands would launch a daemon.
            if not self._was_reached:
                await self._daemon.execute(commands.Describe(), object, print)
                self._was_reached = True

    async def do(self, command: commands.Command) -> None:
        await self.ask(command, object)

    async def until_back(self) -> None:
        """Wait for a daemon without starting one, which would undo `banyan shutdown`."""
        while True:
            await asyncio.sleep(_RETRY_S)
            with suppress(BanyanError):
                await Daemon(self.home, start=False).execute(commands.Describe(), object, print)
                return
