"""One two-way pipe that carries many requests at once, in both directions. Both of its ends are this class."""

import asyncio
import itertools
import json
import logging
import struct
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from enum import IntEnum

import msgspec

from banyan.core.bulk import PIECE_BYTES
from banyan.core.errors import BanyanError
from banyan.core.tasks import cancel_all
from banyan.core.text import shorten, valid_unicode
from banyan.guest.wire import MAX_BODY_BYTES

Body = list[bytes]

_HEADER = struct.Struct("!4sBQQ")
"""The mark, the kind of frame, its request's number, and the length of its body."""
_MARK = b"\x89BYM"
_BEAT_S = 2
_MOST_ERROR_CHARS = 20_000
_log = logging.getLogger(__name__)


class _Frame(IntEnum):
    REQUEST = 1
    RESULT = 2
    ERROR = 3
    CANCEL = 4
    BEAT = 5


class Dropped(Exception):
    """The link ended before the answer came. The request may or may not have been carried out."""


class Link:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        serve: Callable[[Body], Awaitable[Body]],
        silence_s: float,
    ) -> None:
        """The link counts as dropped once nothing has come for `silence_s`."""
        self._reader, self._writer, self._serve = reader, writer, serve
        self._numbers = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Body]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._silent_s = 0
        self.failure: str | None = None
        """Why it ended, once it has."""
        self._listener = asyncio.create_task(self._listen())
        self.ended = asyncio.create_task(self._keep_alive(silence_s))
        """Done once the work on the other end's requests has been cancelled, and has stopped."""

    def request(self, body: Body) -> asyncio.Future[Body]:
        """Send it now. Requests start in the order of sending, and cancelling the future cancels the work."""
        answer: asyncio.Future[Body] = asyncio.get_running_loop().create_future()
        if self.failure:
            answer.set_exception(Dropped(self.failure))
            return answer
        number = next(self._numbers)

        def finished(_: object) -> None:
            del self._asked[number]
            if answer.cancelled():
                self._send(_Frame.CANCEL, number, [])

        self._asked[number] = answer
        answer.add_done_callback(finished)
        self._send(_Frame.REQUEST, number, body)
        return answer

    def tell(self, body: Body) -> None:
        """A request whose answer nobody wants."""
        self._send(_Frame.REQUEST, next(self._numbers), body)

    def close(self, failure: str) -> None:
        if not self.failure:
            self.failure = failure
            self._listener.cancel()
            if not self._writer.is_closing():
                self._writer.transport.abort()
            for answer in self._asked.values():
                if not answer.done():
                    answer.set_exception(Dropped(failure))

    def _send(self, kind: _Frame, number: int, body: Body) -> None:
        if not self._writer.is_closing():
            self._writer.write(b"".join([_HEADER.pack(_MARK, kind, number, sum(map(len, body))), *body]))

    async def _keep_alive(self, silence_s: float) -> None:
        """Silence is counted in beats, so that a machine that was asleep does not blame the other."""
        while not (await asyncio.wait([self._listener], timeout=_BEAT_S))[0]:
            self._send(_Frame.BEAT, 0, [])
            self._silent_s += _BEAT_S
            if self._silent_s > silence_s:
                self.close(f"nothing came for {silence_s:g} s")
        await cancel_all(list(self._serving.values()))

    async def _listen(self) -> None:
        try:
            while True:
                mark, kind, number, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                if mark != _MARK or size > MAX_BODY_BYTES:
                    raise ValueError("not a frame")
                self._receive(_Frame(kind), number, await self._read_body(size))
        except (EOFError, OSError):
            self.close("the pipe was closed")
        except (ValueError, RecursionError):
            self.close("something else wrote to the pipe")

    async def _read_body(self, size: int) -> Body:
        body, self._silent_s = [], 0
        while size:
            if not (piece := await self._reader.read(min(size, PIECE_BYTES))):
                raise EOFError
            body.append(piece)
            size, self._silent_s = size - len(piece), 0
        return body

    def _receive(self, kind: _Frame, number: int, body: Body) -> None:
        if kind is _Frame.REQUEST:
            if number in self._serving:
                raise ValueError("a request's number was used twice")
            self._serving[number] = asyncio.create_task(self._answer(number, body))
            self._serving[number].add_done_callback(lambda _: self._serving.pop(number))
        elif kind is _Frame.CANCEL and (task := self._serving.get(number)):
            task.cancel()
        elif (answer := self._asked.get(number)) and not answer.done():
            if kind is _Frame.RESULT:
                answer.set_result(body)
            elif kind is _Frame.ERROR:
                answer.set_exception(_raised(body))

    async def _answer(self, number: int, body: Body) -> None:
        try:
            self._send(_Frame.RESULT, number, await self._serve(body))
        except Exception as error:
            if not isinstance(error, BanyanError | OSError):
                _log.debug("A request failed", exc_info=True)
            self._send(_Frame.ERROR, number, [_described(error)])
        except asyncio.CancelledError:
            self._send(_Frame.ERROR, number, [_described(BanyanError("The host cancelled the request."))])
            raise


def _described(error: Exception) -> bytes:
    name, text, number, path = type(error).__name__, str(error), None, None
    if isinstance(error, OSError) and error.errno:
        name, text, number = "OSError", str(error.strerror), error.errno
        path = None if error.filename is None else str(error.filename)[:4096]
    return json.dumps([name, shorten(text, _MOST_ERROR_CHARS), number, path]).encode()


def _raised(body: Body) -> Exception:
    """The other end's error, as one of ours or the system's. No other class is made on its word."""
    if sum(map(len, body)) > PIECE_BYTES:
        raise ValueError("an error is too long")
    name, text, number, path = msgspec.convert(
        json.loads(b"".join(body)), tuple[str, str, int | None, str | None]
    )
    text = valid_unicode(text)
    if number:
        return OSError(number, text, path)
    kinds: list[type[Exception]] = [TimeoutError, OSError, *_with_subclasses(BanyanError)]
    for kind in kinds:
        if kind.__name__ == name:
            with suppress(TypeError):  # It takes more than a message.
                return kind(text)
    return BanyanError(f"{name}: {text}")


def _with_subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for each in kind.__subclasses__():
        yield from _with_subclasses(each)
