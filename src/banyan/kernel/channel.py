"""The host's end of a kernel's socket: calls in both directions. Nothing that arrives is trusted."""

import asyncio
import itertools
import json
import logging
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from banyan.core import bulk
from banyan.core.errors import BanyanError, KernelError
from banyan.guest import wire
from banyan.guest.wire import Kind

OnRequest = Callable[[str, dict[str, Any]], Awaitable[Any]]
"""Given a request's name and arguments. A large argument is a `Bulk`, and the result may hold some."""
_log = logging.getLogger(__name__)
_REQUEST = msgspec.json.Decoder(tuple[str, dict[str, Any]])


class Channel:
    """`on_lost` is called if the kernel closes the socket, or with a cause if it breaks the protocol."""

    def __init__(
        self, sock: socket.socket, on_request: OnRequest, on_lost: Callable[[str | None], None]
    ) -> None:
        self._socket = sock
        self._on_request = on_request
        self._on_lost = on_lost
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._listener: asyncio.Task[None] | None = None
        self._unsent: deque[bytes] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._probes: dict[int, bool] = {}

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket, limit=bulk.PIECE_BYTES)
        if self._failure is None:
            self._listener = asyncio.create_task(self._listen(reader))
        else:
            self._writer.transport.abort()

    def call(self, name: str, /, **arguments: Any) -> asyncio.Future[Any]:
        """Send a call now. The future fails with KernelError if the kernel reports an error or dies."""
        answer = asyncio.get_running_loop().create_future()
        if self._failure is not None:
            answer.set_exception(KernelError(self._failure))
            return answer
        number = next(self._numbers)
        self._send(Kind.CALL, number, [name, arguments])
        self._calls[number] = answer
        answer.add_done_callback(lambda _: self._calls.pop(number))
        return answer

    def probe(self, cell: int) -> Callable[[], bool]:
        """Ask whether a cell waits for the host. Call the result once, later: has the kernel said that it does?"""
        number = next(self._numbers)
        self._probes[number] = False
        if self._requests:
            self._send(Kind.PROBE, number, cell)
        return partial(self._probes.pop, number)

    def close(self, failure: str) -> None:
        """Fail our calls, and cancel the work on the kernel's."""
        self._failure = failure
        for task in filter(None, [self._listener, self._sender, *self._requests.values()]):
            task.cancel()
        for answer in self._calls.values():
            if not answer.done():
                answer.set_exception(KernelError(failure))
        if self._writer is not None:
            self._writer.transport.abort()

    def _send(self, kind: Kind, number: int, value: Any) -> None:
        try:
            body = msgspec.json.encode(value)
        except UnicodeEncodeError:  # Lone surrogates, which only escapes can carry.
            body = json.dumps(value).encode()
        self._write(kind, number, [body])

    async def _send_result(self, number: int, value: Any) -> None:
        try:
            self._write(Kind.RESULT, number, [piece async for piece in bulk.encode(value)])
        except UnicodeEncodeError:
            self._send(Kind.RESULT, number, value)

    def _write(self, kind: Kind, number: int, pieces: list[bytes]) -> None:
        """A long frame goes out as the kernel takes it, and later ones wait behind it."""
        if self._writer is None or self._writer.is_closing():
            return
        frame = [wire.header(kind, number, sum(map(len, pieces))) + pieces[0], *pieces[1:]]
        if len(frame) == 1 and not self._unsent:
            self._writer.write(frame[0])
            return
        if not self._unsent:
            self._sender = asyncio.create_task(self._send_unsent(self._writer))
        self._unsent += frame

    async def _send_unsent(self, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):  # The listener hears of it too.
            while self._unsent:
                writer.write(self._unsent[0])
                await writer.drain()
                self._unsent.popleft()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                magic, kind, number, size = wire.HEADER.unpack(await reader.readexactly(wire.HEADER.size))
                if magic != wire.MAGIC or size > wire.MAX_BODY_BYTES:
                    raise ValueError("not a frame")
                self._receive(Kind(kind), number, await _read_pieces(reader, size))
        except (EOFError, OSError):
            self._on_lost(None)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self._on_lost("something wrote to its channel to the host")

    def _receive(self, kind: Kind, number: int, body: list[bytes]) -> None:
        if kind is Kind.CALL:
            if number in self._requests:
                raise ValueError("a request's id was used twice")
            self._requests[number] = asyncio.create_task(self._serve(number, body))
            self._requests[number].add_done_callback(lambda _: self._requests.pop(number))
        elif kind is Kind.CANCEL:
            if task := self._requests.get(number):
                task.cancel()
        elif kind is Kind.PROBE:
            if number in self._probes:
                self._probes[number] = True
        elif (answer := self._calls.get(number)) and not answer.done():
            value = msgspec.json.decode(b"".join(body))
            if kind is Kind.RESULT:
                answer.set_result(value)
            else:
                answer.set_exception(KernelError(str(value)))

    async def _serve(self, number: int, body: list[bytes]) -> None:
        """Every request gets an answer, whatever happens to its handler."""
        try:
            name, payload = await bulk.decode(parse_request, body)
            body.clear()
            await self._send_result(number, await self._on_request(name, payload))
        except TimeoutError as error:
            self._send(Kind.TIMEOUT, number, str(error) or "The time ran out.")
        except BanyanError as error:
            self._send(Kind.ERROR, number, str(error))
        except Exception as error:
            _log.debug("A kernel's request failed", exc_info=True)
            self._send(Kind.ERROR, number, f"{type(error).__name__}: {error}")
        except asyncio.CancelledError:
            self._send(Kind.ERROR, number, "The host cancelled the request.")
            raise


async def _read_pieces(reader: asyncio.StreamReader, size: int) -> list[bytes]:
    starts = range(0, size, bulk.PIECE_BYTES)
    return [await reader.readexactly(min(bulk.PIECE_BYTES, size - start)) for start in starts]


def parse_request(body: bytes) -> tuple[str, dict[str, Any]]:
    name, payload = _REQUEST.decode(body)
    if len(body) > bulk.PIECE_BYTES:
        payload = {key: bulk.packed(value) for key, value in payload.items()}
    return name, payload
