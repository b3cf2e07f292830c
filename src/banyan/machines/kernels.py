"""A kernel on another machine. Its real handle is there, with its pipes, clock and snapshots."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec

from banyan.core.errors import BanyanError, KernelError
from banyan.core.text import one_line, shorten, valid_unicode
from banyan.kernel.channel import OnRequest
from banyan.kernel.images import Gallery
from banyan.kernel.kernel import Kernel, Outcome, Restored, Status, Variable
from banyan.kernel.snapshots import Snapshot
from banyan.kernel.spec import KernelSpec
from banyan.machines import far
from banyan.machines.calls import Connection
from banyan.machines.link import Dropped
from banyan.machines.machine import HERE, T

_LOOK_EVERY_S = 0.5
_ROOM_FOR_NOTICES = 20_000
_CUT_OFF = (
    "[The link to the machine dropped, so the outcome of this cell is unknown. It was not run again. "
    "Check what it did before you repeat it.]\n"
)
_keys = itertools.count()


class _State(NamedTuple):
    pid: int
    death: str | None
    replaced_folder: str
    memory_bytes: int
    hides_files: bool
    """In its working folder, where a person's editor may replace them."""


class _Ended(NamedTuple):
    status: Status
    output: str
    duration_s: float
    state: _State


class RemoteKernel:
    """It has the methods of `Kernel`. What those read at once is as the far side last reported it."""

    def __init__(self, connection: Connection, on_request: OnRequest) -> None:
        self._connection, self._key = connection, next(_keys)
        self._gallery = Gallery(on_request)
        self._started = asyncio.get_running_loop().create_future()
        self._task_text: str | None = None
        self._memory_bytes = self.pid = 0
        self.death: str | None = None
        self._replaced_folder, self._hides_files = "", False

    async def open(self, spec: KernelSpec, on_output: Callable[[str], None]) -> None:
        """Raises KernelError, or `Dropped`."""
        self._life = asyncio.create_task(self._live(spec, on_output))
        try:
            await self._started
        except asyncio.CancelledError:
            self._life.cancel()
            raise

    @property
    def alive(self) -> bool:
        return self.death is None

    def memory_bytes(self) -> int:
        return self._memory_bytes if self.alive else 0

    async def replaced_folder(self) -> Path | None:
        """A hidden file can be read once it is replaced, so then the last report will not do."""
        if self._hides_files:
            with suppress(KernelError):
                self._note(await self._ask(_state))
        return Path(self._replaced_folder) if self._replaced_folder else None

    async def run(self, code: str, *, cell: int, timeout_s: float, max_chars: int) -> Outcome:
        outcome = await self._outcome(max_chars, _run, code, cell, timeout_s, max_chars)
        if outcome.status != "waiting":
            return outcome
        return replace(outcome, rest=asyncio.create_task(self._outcome(max_chars, _rest, cell)))

    def set_task(self, text: str) -> None:
        if text != self._task_text:
            self._task_text = text
            self._tell(Kernel.set_task, text)

    def watch_opens(self, folder: str) -> None:
        self._tell(Kernel.watch_opens, folder)

    async def set_aside(self) -> None:
        with suppress(KernelError):
            await self._ask(_call_method, Kernel.set_aside)

    def interrupt(self) -> None:
        self._tell(Kernel.interrupt)

    async def variables(self) -> list[Variable]:
        return await self._ask(_variables)

    async def snapshot(self, *, keep: bool = False) -> Snapshot | None:
        return await self._ask(_snapshot, keep)

    async def restore(self, snapshot: Snapshot) -> Restored:
        return await self._ask(_restore, snapshot)

    async def close(self, because: str = "it was closed") -> None:
        self._tell(Kernel.close, because)
        await asyncio.wait([self._life])

    async def _live(self, spec: KernelSpec, on_output: Callable[[str], None]) -> None:
        def on_state(text: str) -> None:
            self._note(msgspec.json.decode(text, type=_State))
            if not self._started.done():
                self._started.set_result(None)

        try:
            serve = self._gallery.serve
            self._note(await self._connection.call(_keep, self._key, spec, serve, on_output, on_state))
            raise KernelError(f"The kernel ended: {self.death}.")
        except (Dropped, BanyanError, OSError) as error:
            self._fail(error)
            if not self._started.done():
                self._started.set_exception(error)

    def _note(self, state: _State) -> None:
        self.pid, self._memory_bytes = state.pid, state.memory_bytes
        self.death = self.death or (state.death and one_line(valid_unicode(state.death), 500))
        self._replaced_folder, self._hides_files = state.replaced_folder, state.hides_files

    def _fail(self, error: Exception) -> None:
        cause = f"the link to its machine dropped ({error})" if isinstance(error, Dropped) else str(error)
        self.death = self.death or cause

    def _tell(self, method: Callable[..., Any], *arguments: Any) -> None:
        self._connection.tell(_call_method, self._key, method, *arguments)

    async def _ask(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        try:
            return cast(T, await self._connection.call(function, self._key, *arguments))
        except Dropped as error:
            self._fail(error)
            raise KernelError(f"The kernel ended: {self.death}.") from None

    async def _outcome(self, max_chars: int, function: Callable[..., Any], *arguments: Any) -> Outcome:
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            ended: _Ended = await self._ask(function, *arguments)
        except BanyanError as error:
            await self.close(str(error))
            text = _CUT_OFF if self._connection.link.failure else f"[The kernel died: {self.death}.]\n"
            return Outcome("died", text, self._gallery.take(), loop.time() - started)
        self._note(ended.state)
        output = valid_unicode(shorten(ended.output, max_chars + _ROOM_FOR_NOTICES))
        return Outcome(ended.status, output, self._gallery.take(), ended.duration_s)


# The rest runs on the far side.


@dataclass
class _Kept:
    kernel: Kernel
    hides_files: bool
    rests: dict[int, asyncio.Task[Outcome]] = field(default_factory=dict)
    memory_bytes: int = 0
    is_measured: bool = False

    async def state(self) -> _State:
        replaced = valid_unicode(str(await self.kernel.replaced_folder() or ""))
        return _State(self.kernel.pid, self.kernel.death, replaced, self.memory_bytes, self.hides_files)

    async def ended(self, outcome: Outcome) -> _Ended:
        self.is_measured = False
        return _Ended(outcome.status, outcome.output, outcome.duration_s, await self.state())


_kept: dict[int, _Kept] = {}


def _find(key: int) -> _Kept:
    if key not in _kept:
        raise KernelError("The kernel has ended.")
    return _kept[key]


async def _keep(
    key: int,
    spec: KernelSpec,
    on_request: OnRequest,
    on_output: Callable[[str], None],
    on_state: Callable[[str], None],
) -> _State:
    """Start a kernel, and report on it until it ends. If the link drops, save its variables and end it."""
    assert far.server.kernels
    kernel = await far.server.kernels.start(
        replace(spec, passes_images=True), on_request=on_request, on_output=on_output
    )
    hides_files = any(each.is_relative_to(spec.cwd) for each in (spec.grant.hide if spec.grant else ()))
    kept, told = _kept.setdefault(key, _Kept(kernel, hides_files)), None
    try:
        while kernel.alive:
            if told != (told := await kept.state()):
                on_state(json.dumps(told))
            if not await kernel.ends_within(_LOOK_EVERY_S) and not kept.is_measured:
                kept.is_measured = True
                kept.memory_bytes = await asyncio.to_thread(kernel.memory_bytes)
        return await kept.state()
    finally:
        with suppress(KernelError, TimeoutError):
            if kernel.alive:
                await asyncio.wait_for(kernel.snapshot(), far.SAVING_S)
        await kernel.close()
        del _kept[key]


async def _run(key: int, code: str, cell: int, timeout_s: float, max_chars: int) -> _Ended:
    kept = _find(key)
    outcome = await kept.kernel.run(code, cell=cell, timeout_s=timeout_s, max_chars=max_chars)
    if outcome.rest:
        kept.rests[cell] = outcome.rest
    return await kept.ended(outcome)


async def _rest(key: int, cell: int) -> _Ended:
    kept = _find(key)
    return await kept.ended(await kept.rests.pop(cell))


async def _call_method(key: int, method: Callable[..., Any], *arguments: Any) -> None:
    """For one with no result. Each of the others has a function, whose annotation says how to read that."""
    await HERE.call(method, _find(key).kernel, *arguments)


async def _state(key: int) -> _State:
    return await _find(key).state()


async def _variables(key: int) -> list[Variable]:
    return await _find(key).kernel.variables()


async def _snapshot(key: int, keep: bool) -> Snapshot | None:
    return await _find(key).kernel.snapshot(keep=keep)


async def _restore(key: int, snapshot: Snapshot) -> Restored:
    return await _find(key).kernel.restore(snapshot)
