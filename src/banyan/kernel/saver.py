"""When a kernel's snapshots are taken."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from banyan.core.errors import KernelError
from banyan.kernel import snapshots
from banyan.kernel.channel import Channel
from banyan.kernel.snapshots import Snapshot
from banyan.kernel.spec import Timing

_PROMPT_BYTES = 128 << 20  # Up to here, a snapshot follows its cell promptly, whatever that costs.
_REST_FACTOR = 9  # Beyond, the writer rests this many times as long as it worked: a tenth of a core.
_SLOT_S = 1.0  # A slow writer gives up its slot after this long, so that it holds up no other kernel.
_SLOTS = 2
_SLOT_REST_S, _RUSH_REST_S = 0.05, 0.5
_RUSH_S = 0.1
_RETRY_S = 30

_log = logging.getLogger(__name__)


class Writers:
    """Spreads out the automatic snapshots of a crowd of kernels, the more so while others are starting."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(_SLOTS)
        self._rush_until = 0.0

    def note_start(self) -> None:
        self._rush_until = time.monotonic() + _RUSH_S

    async def rest(self) -> None:
        await asyncio.sleep(_RUSH_REST_S if time.monotonic() < self._rush_until else _SLOT_REST_S)


class Saver:
    """Takes a snapshot soon after each change, one at a time."""

    def __init__(self, channel: Channel, folder: Path, timing: Timing, writers: Writers) -> None:
        self._channel = channel
        self._folder = folder
        self._timing = timing
        self._writers = writers
        self._latest: Snapshot | None = None
        self._changes = self._saved = 0
        self._rest_until = 0.0
        self._background: asyncio.Task[None] | None = None
        self._writing: asyncio.Task[None] | None = None

    def changed(self) -> None:
        self._changes += 1
        if self._background is None or self._background.done():
            self._background = asyncio.create_task(self._keep_up())

    def restored(self, snapshot: Snapshot) -> None:
        self._latest = snapshot

    async def save(self) -> Snapshot | None:
        """A snapshot with every change so far. None if there has never been anything to save."""
        wanted = self._changes
        while self._saved < wanted:
            await asyncio.shield(self._write())
        return self._latest

    async def close(self) -> None:
        """Call it once the channel has closed. When it returns, nothing of ours touches the folder."""
        if self._background is not None:
            self._background.cancel()
        await asyncio.gather(*filter(None, [self._background, self._writing]), return_exceptions=True)

    async def _keep_up(self) -> None:
        while self._saved < self._changes:
            await asyncio.sleep(max(self._timing.snapshot_delay_s, self._rest_until - time.monotonic()))
            async with self._writers.slots:
                if self._saved == self._changes:
                    return
                writing = self._write()
                await asyncio.wait([writing], timeout=_SLOT_S)
                await self._writers.rest()
            with suppress(KernelError):
                await asyncio.shield(writing)

    def _write(self) -> asyncio.Task[None]:
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._take())
            self._writing.add_done_callback(self._note_failure)
        return self._writing

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            _log.info("%s", error)
            self._rest_until = time.monotonic() + _RETRY_S

    async def _take(self) -> None:
        changes, started = self._changes, time.monotonic()
        try:
            path = await asyncio.to_thread(snapshots.next_path, self._folder)
            async with asyncio.timeout(self._timing.snapshot_s):
                while True:
                    reply = await self._channel.call(
                        "snapshot", path=str(path), limit_s=self._timing.save_value_s
                    )
                    if reply != {"retry": True}:
                        break
            self._latest = await asyncio.to_thread(self._collect, path, reply)
        except TimeoutError:
            raise KernelError(f"The snapshot took over {self._timing.snapshot_s:g} s.") from None
        except OSError as error:
            raise KernelError(f"The snapshot failed: {error}") from error
        self._saved = changes
        if self._latest.size_bytes > _PROMPT_BYTES:
            self._rest_until = time.monotonic() + _REST_FACTOR * (time.monotonic() - started)

    def _collect(self, path: Path, reply: object) -> Snapshot:
        snapshots.prune(self._folder)
        if isinstance(reply, dict) and reply.get("error"):
            raise KernelError(f"The snapshot failed: {reply['error']}")
        return snapshots.read_snapshot(path)
