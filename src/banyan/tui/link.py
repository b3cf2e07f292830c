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
        self.watch = Daemon(home).watch
        self._starting, self._was_reached = asyncio.Lock(), False

    @property
    def env(self) -> Mapping[str, str]:
        return self.origin.env

    async def ask(
        self, command: commands.Command, returns: type[T], notify: Callable[[str], None] = lambda _: None
    ) -> T:
        async with self._starting:  # Otherwise each of the first few commands would launch a daemon.
            if not self._was_reached:
                await Daemon(self.home).execute(commands.Describe(), object, notify)
                self._was_reached = True
        return cast(T, await Daemon(self.home).execute(command, returns, notify))

    async def do(self, command: commands.Command) -> None:
        await self.ask(command, object)

    async def until_back(self) -> None:
        """Wait for a daemon without starting one, which would undo `banyan shutdown`."""
        while True:
            await asyncio.sleep(_RETRY_S)
            with suppress(BanyanError):
                await Daemon(self.home, start=False).execute(commands.Describe(), object, print)
                return
