"""The host's end of a kernel's socket: calls in both directions. Nothing that arrives is trusted."""

import asyncio
import itertools
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from banyan.core.errors import BanyanError, KernelError
from banyan.guest import wire
from banyan.guest.wire import Kind

OnRequest = Callable[[str, dict[str, Any]], Awaitable[Any]]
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
        self._failure: str | None = None
        self._probe = 0
        self.waiting = False
        """Whether the kernel answered the last probe, saying that its cell waits for the host."""

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket, limit=1 << 20)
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

    def probe(self) -> None:
        self.waiting = False
        self._probe = next(self._numbers)
        if self._requests:
            self._send(Kind.PROBE, self._probe, None)

    def close(self, failure: str) -> None:
        """Fail our calls, and cancel the work on the kernel's."""
        self._failure = failure
        for task in filter(None, [self._listener, *self._requests.values()]):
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
        if self._writer is not None and not self._writer.is_closing():
            self._writer.write(wire.header(kind, number, body) + body)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                magic, kind, number, size = wire.HEADER.unpack(await reader.readexactly(wire.HEADER.size))
                if magic != wire.MAGIC or size > wire.MAX_BODY_BYTES:
                    raise ValueError("not a frame")
                self._receive(Kind(kind), number, await reader.readexactly(size))
        except (EOFError, OSError):
            self._on_lost(None)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self._on_lost("something wrote to its channel to the host")

    def _receive(self, kind: Kind, number: int, body: bytes) -> None:
        if kind is Kind.CALL:
            if number in self._requests:
                raise ValueError("a request's id was used twice")
            self._requests[number] = asyncio.create_task(self._serve(number, body))
            self._requests[number].add_done_callback(lambda _: self._requests.pop(number))
        elif kind is Kind.CANCEL:
            if task := self._requests.get(number):
                task.cancel()
        elif kind is Kind.PROBE:
            self.waiting |= number == self._probe
        elif (answer := self._calls.get(number)) and not answer.done():
            value = msgspec.json.decode(body)
            if kind is Kind.RESULT:
                answer.set_result(value)
            else:
                answer.set_exception(KernelError(str(value)))

    async def _serve(self, number: int, body: bytes) -> None:
        """Every request gets an answer, whatever happens to its handler."""
        try:
            name, payload = _REQUEST.decode(body)
            del body
            self._send(Kind.RESULT, number, await self._on_request(name, payload))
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
