"""Reading a kernel's output pipes, and keeping what they carry within bounds."""

import asyncio
import codecs
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from banyan.core.text import shorten
from banyan.guest.ends import Ends
from banyan.kernel.files import Folder

CELL_KEPT_BYTES = 4 << 20  # at each end
BACKGROUND_KEPT_BYTES = 128 << 10
MAX_FOLDER_BYTES = 64 << 20
MAX_FILES = 200
_PIPE_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20
# A pipe rests after each read, so that a flood fills it and blocks its writer instead of occupying the host.
_CELL_REST_S, _BACKGROUND_REST_S = 0.001, 0.02
_LIVE_INTERVAL_S, _LIVE_BYTES = 0.1, 2000
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\([B0])")
_OVERWRITTEN = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)

Sink = Callable[[bytes], None]
_log = logging.getLogger(__name__)


def plain(text: str) -> str:
    """Without terminal escapes, and with only the last state of each progress bar."""
    if "\x1b" in text:
        text = _ESCAPES.sub("", text).replace("\x1b", "\ufffd")
    if "\r" in text:
        text = _OVERWRITTEN.sub("", text).replace("\r", "")
    return text.replace("\0", "\ufffd")


class _Pipe:
    """Feeds `cell` for as long as that is set, and `background` from then on."""

    def __init__(self, fd: int, pipes: set["_Pipe"], background: Sink, cell: Sink | None = None) -> None:
        self.cell = cell
        self._background = background
        self._unfinished = b""
        self._fd = fd
        self._pipes = pipes
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        pipes.add(self)
        os.set_blocking(fd, False)
        self._watch()

    def _watch(self) -> None:
        self._loop.add_reader(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        if self._read():
            self._loop.remove_reader(self._fd)
            self._resting = self._loop.call_later(
                _CELL_REST_S if self.cell else _BACKGROUND_REST_S, self._watch
            )

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, _PIPE_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self.close()
        elif self.cell:
            self.cell(data)
        else:
            # Background pipes share one text. Half a line waits, so that another pipe's does not split it.
            lines, end, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            self._background(lines + end)
            if len(self._unfinished) > _PIPE_BYTES:
                self._finish_line()
        return bool(data)

    def _finish_line(self) -> None:
        if self._unfinished:
            self._background(self._unfinished + b"\n")
            self._unfinished = b""

    def drain(self) -> None:
        """Take what has been written so far, without following a writer that goes on."""
        for _ in range(_MAX_PIPE_BYTES // _PIPE_BYTES):
            if self not in self._pipes or not self._read():
                break
        self._finish_line()

    def close(self) -> None:
        if self in self._pipes:
            self._pipes.remove(self)
            if self._resting:
                self._resting.cancel()
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._finish_line()


class _Live:
    """Passes text on as it comes, at a bounded rate."""

    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unsent = Ends(_LIVE_BYTES)
        self._timer: asyncio.TimerHandle | None = None

    def add(self, data: bytes) -> None:
        self._unsent.add(self._decoder.decode(data).encode())
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LIVE_INTERVAL_S, self.flush)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        unsent, self._unsent, self._timer = self._unsent, Ends(_LIVE_BYTES), None
        if unsent.size:
            try:
                self._on_output(plain(unsent.text()))
            except Exception:
                _log.exception("A listener for live output failed")


class Output:
    """Each cell gets a new pipe. Once the cell ends, whatever still writes to it is background output."""

    def __init__(self, background: int, folder: Path, on_output: Callable[[str], None]) -> None:
        self._folder = folder / "outputs"
        self._live = _Live(on_output)
        self._pipes: set[_Pipe] = set()
        self._cell = Ends(CELL_KEPT_BYTES)
        self._running: _Pipe | None = None
        self._aside: dict[int, tuple[_Pipe, Ends]] = {}
        self._background = Ends(BACKGROUND_KEPT_BYTES)
        _Pipe(background, self._pipes, self._add_background)

    def begin_cell(self) -> int:
        """The write end of the new cell's pipe, for the caller to hand over and close."""
        reader, writer = os.pipe()
        self._running = _Pipe(reader, self._pipes, self._add_background, self._add_cell)
        return writer

    async def end_cell(self, cell: int, max_chars: int, *, goes_on: bool = False) -> str:
        """The cell's text, after any background output since the last cell ended.

        If it `goes_on`, what it writes from now is kept for `end_aside`.
        """
        for pipe in list(self._pipes):
            pipe.drain()
        running, self._running = self._running, None
        if running and goes_on:
            self._aside[cell] = running, (later := Ends(CELL_KEPT_BYTES))
            running.cell = later.add
        elif running:
            running.cell = None
        self._live.flush()
        own, self._cell = self._cell, Ends(CELL_KEPT_BYTES)
        background, self._background = self._background, Ends(BACKGROUND_KEPT_BYTES)
        if not background.size:
            return await self._render(own, f"cell-{cell}.txt", max_chars)
        share = max(max_chars // 4, max_chars - own.size)
        before = await self._render(background, f"cell-{cell}-background.txt", share)
        text = await self._render(own, f"cell-{cell}.txt", max_chars - min(len(before), share))
        return f"[Background output]\n{before.rstrip()}\n[End of background output]\n{text}"

    async def end_aside(self, cell: int, max_chars: int) -> str:
        pipe, later = self._aside.pop(cell)
        pipe.drain()
        pipe.cell = None
        return await self._render(later, f"cell-{cell}-later.txt", max_chars)

    def close(self) -> None:
        for pipe in list(self._pipes):
            pipe.drain()
            pipe.close()
        self._live.flush()

    def _add_cell(self, data: bytes) -> None:
        self._cell.add(data)
        self._live.add(data)

    def _add_background(self, data: bytes) -> None:
        self._background.add(data)

    async def _render(self, ends: Ends, name: str, max_chars: int) -> str:
        if ends.size <= max_chars:
            return plain(ends.text())
        return await asyncio.to_thread(self._shorten, ends, self._folder / name, max_chars)

    def _shorten(self, ends: Ends, path: Path, max_chars: int) -> str:
        text = plain(ends.text())
        if len(text) <= max_chars:
            return text
        try:
            self._keep(path, text)
            rest = f"{'more' if ends.dropped else 'all of it'} is in open({str(path)!r}).read()"
        except OSError as error:
            rest = f"they were not saved: {error.strerror}"
        return shorten(text, max_chars, rest, dropped=ends.dropped)

    def _keep(self, path: Path, text: str) -> None:
        """Save `text` and delete the oldest files. A kernel can write here too, so no link is followed."""
        with Folder(self._folder.parent, self._folder.name, create=True) as folder:
            with folder.create(path.name) as file:
                file.write(text.encode())
            files = folder.statuses()
            total = 0
            for count, name in enumerate(sorted(files, key=lambda name: -files[name].st_mtime_ns)):
                total += files[name].st_size
                if name != path.name and (total > MAX_FOLDER_BYTES or count >= MAX_FILES):
                    folder.remove(name)
