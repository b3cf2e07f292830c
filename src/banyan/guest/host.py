"""The kernel's channel to the host. Requests work from any thread and any event loop."""

import asyncio
import itertools
import json
import os
import re
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import interrupts, streams, wire
from .wire import Kind

Handler = Callable[[Kind, int, Any], None]
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Pending:
    """A request that has no answer yet, and who waits for it."""

    answer: "asyncio.Future[Any] | Future[Any]"
    thread: threading.Thread
    cell: streams.Owner | None


pending: dict[int, Pending] = {}
_numbers = itertools.count(1)
_sending = threading.Lock()
_socket: socket.socket | None = None


async def request(name: str, payload: dict[str, Any] | None = None) -> Any:
    """Ask the host for something and return its answer, as JSON data.

    Raises RuntimeError or TimeoutError as the host reports, and TypeError if `payload` is not JSON data.
    """
    answer = asyncio.get_running_loop().create_future()
    number = next(_numbers)
    try:
        _call(number, name, payload, answer)
        return _unwrap(*await answer)
    finally:
        _abandon(number)


def request_blocking(name: str, payload: dict[str, Any] | None = None) -> Any:
    """The same as `request`, but it blocks the calling thread."""
    answer: Future[Any] = Future()
    number = next(_numbers)
    try:
        _call(number, name, payload, answer)
        return _unwrap(*answer.result())
    finally:
        _abandon(number)


def _call(number: int, name: str, payload: Any, answer: "asyncio.Future[Any] | Future[Any]") -> None:
    if _socket is None:
        raise RuntimeError("Only the kernel's own process can reach the host. Use threads or tasks instead.")
    if not isinstance(payload, dict | None):
        raise TypeError(f"The payload of {name} must be a dict, not {type(payload).__name__}.")
    try:
        body = _encode([name, payload or {}])
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(
            f"{name} takes only JSON data (str, finite numbers, bool, None, list, dict): {error}"
        ) from None
    if len(body) > wire.MAX_BODY_BYTES:
        raise ValueError(f"{name} takes at most 1 GiB. Write the data to a file and pass its path.")
    pending[number] = Pending(answer, threading.current_thread(), streams.owner())
    _send(Kind.CALL, number, body)


def _unwrap(kind: Kind, value: Any) -> Any:
    if kind is Kind.RESULT:
        return value
    raise TimeoutError(value) if kind is Kind.TIMEOUT else RuntimeError(value)


def _abandon(number: int) -> None:
    if pending.pop(number, None):
        send(Kind.CANCEL, number)


def _encode(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def send(kind: Kind, number: int, value: Any = None) -> None:
    _send(kind, number, _encode(value))


def _send(kind: Kind, number: int, body: bytes) -> None:
    if _socket is None:
        return
    with interrupts.held(), _sending:
        try:
            _socket.sendall(wire.header(kind, number, len(body)) + body)
        except OSError:
            os._exit(1)


def connect(fd: int) -> None:
    global _socket
    _socket = socket.socket(fileno=fd)
    os.register_at_fork(after_in_child=_disconnect)


def _disconnect() -> None:
    global _socket
    if _socket is not None:
        _socket.close()
        _socket = None


def receive() -> tuple[Kind, int, Any]:
    _, kind, number, size = wire.HEADER.unpack(_read(wire.HEADER.size))
    return Kind(kind), number, json.loads(_read(size))


def _read(size: int) -> bytearray:
    assert _socket is not None
    data = bytearray(size)
    view = memoryview(data)
    while view:
        if not (count := _socket.recv_into(view)):
            raise EOFError
        view = view[count:]
    return data


def listen(handler: Handler) -> None:
    """Start the thread that delivers answers, and passes the host's calls and probes to `handler`."""
    threading.Thread(target=_listen, args=(handler,), name="host", daemon=True).start()


def _listen(handler: Handler) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        while True:
            _deliver(handler, *receive())
    finally:
        os._exit(1)  # A kernel that cannot hear its host is of no use.


def _deliver(handler: Handler, kind: Kind, number: int, value: Any) -> None:
    if kind in (Kind.CALL, Kind.PROBE):
        handler(kind, number, value)
    elif waiter := pending.pop(number, None):
        answer = waiter.answer
        if isinstance(answer, Future):
            answer.set_result((kind, value))
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                answer.get_loop().call_soon_threadsafe(_settle, answer, (kind, value))


def _settle(answer: "asyncio.Future[Any]", value: Any) -> None:
    if not answer.done():
        answer.set_result(value)
