"""A small HTTP/1.1 client for one server: streamed responses over a pool of kept-alive connections."""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import cast
from urllib.parse import unquote

import httptools

from banyan.models.endpoint import Endpoint, port_of

_MAX_IDLE_S = 60.0  # a router may forget an older connection without telling either end
_MAX_BODY_BYTES = 16 << 20


class Connection(asyncio.Protocol):
    """One socket, and the response that is arriving on it. Every failure is an OSError."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._error: OSError | None = None
        self.idle_timer: asyncio.TimerHandle | None = None
        self._reset()

    def _reset(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._received: list[bytes] = []
        self._complete = False
        self._keep_alive = False
        self.status = 0
        self.headers: dict[str, str] = {}
        self.answered = False
        self.finished = False
        """Set by a reader that has seen all that matters, so only the end of the framing is still due."""

    @property
    def reusable(self) -> bool:
        return self._complete and self._keep_alive and not self.transport.is_closing()

    async def send(self, request: bytes) -> None:
        """Returns once the response's headers are in."""
        self._reset()
        self.transport.write(request)
        while not self.status:
            await self._wait()

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        while not (self._received or self._complete):
            await self._wait()
        data = b"".join(self._received)
        self._received.clear()
        return data

    async def read_all(self) -> bytes:
        body = bytearray()
        while len(body) < _MAX_BODY_BYTES and (data := await self.read()):
            body += data
        return bytes(body)

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        await self._changed.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.answered = True
        if self._complete:  # unasked for, such as a 408 on an idle connection
            self.transport.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._error = ConnectionError("the answer is not HTTP")
            self.transport.abort()
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        framed = "content-length" in self.headers or "transfer-encoding" in self.headers
        if self.status and not framed and not (exc or self._error):
            self._complete = True
        self._error = self._error or ConnectionError(str(exc or "the server closed it"))
        self._changed.set()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
            self._keep_alive = self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._received.append(body)

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)


class HttpClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._idle: list[Connection] = []
        self._tls: ssl.SSLContext | None = None
        self._closed = False
        url = endpoint.url
        self._headers = {"Host": url.netloc, "User-Agent": "banyan", "Accept-Encoding": "identity"}
        if endpoint.key:
            self._headers["Authorization"] = f"Bearer {endpoint.key}"
        self._base = url.path
        if endpoint.proxy and url.scheme == "http":
            self._base = f"http://{url.netloc}{url.path}"
            self._headers |= self._proxy_headers()
        self._query = f"?{url.query}" if url.query else ""

    @asynccontextmanager
    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: Sequence[bytes | bytearray] = ()
    ) -> AsyncIterator[Connection]:
        """`body` is copied before the first wait. Leaving early hangs up, which ends generation."""
        sized = {"Content-Length": str(sum(map(len, body)))} if body else {}
        head = _head(f"{method} {self._base}{path}{self._query}", {**self._headers, **headers, **sized})
        connection = await self._send(b"".join((head, *body)))
        try:
            yield connection
        finally:
            if not self._closed and (connection.reusable or connection.finished):
                loop = asyncio.get_running_loop()
                connection.idle_timer = loop.call_later(_MAX_IDLE_S, self._discard, connection)
                self._idle.append(connection)
            else:
                connection.transport.abort()

    def close(self) -> None:
        self._closed = True
        while connection := self._take_idle():
            connection.transport.abort()

    async def _send(self, request: bytes) -> Connection:
        if connection := self._take_idle():
            try:
                return await _send_or_hang_up(connection, request)
            except OSError:
                # Silence means that the server had closed this idle connection before the request came.
                if connection.answered:
                    raise
        return await _send_or_hang_up(await self._connect(), request)

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            assert connection.idle_timer is not None
            connection.idle_timer.cancel()
            if connection.reusable:
                return connection
            connection.transport.abort()
        return None

    def _discard(self, connection: Connection) -> None:
        self._idle.remove(connection)
        connection.transport.abort()

    async def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        url, proxy = self.endpoint.url, self.endpoint.proxy
        if url.scheme == "https" and self._tls is None:
            self._tls = await asyncio.to_thread(self.endpoint.tls)
        if proxy is None:
            return (
                await loop.create_connection(Connection, url.hostname or "", port_of(url), ssl=self._tls)
            )[1]
        _, connection = await loop.create_connection(Connection, proxy.hostname or "", port_of(proxy))
        return await self._tunnel(connection, self._tls) if self._tls else connection

    async def _tunnel(self, to_proxy: Connection, tls: ssl.SSLContext) -> Connection:
        url = self.endpoint.url
        authority = url.netloc if url.port else f"{url.netloc}:443"
        connection = Connection()
        try:
            await to_proxy.send(_head(f"CONNECT {authority}", {"Host": authority, **self._proxy_headers()}))
            if to_proxy.status != 200:
                raise ConnectionError(f"the proxy answered HTTP {to_proxy.status}")
            secured = await asyncio.get_running_loop().start_tls(
                to_proxy.transport, connection, tls, server_hostname=url.hostname
            )
        except BaseException:
            to_proxy.transport.abort()
            raise
        connection.connection_made(cast(asyncio.Transport, secured))
        return connection

    def _proxy_headers(self) -> dict[str, str]:
        proxy = self.endpoint.proxy
        if proxy is None or proxy.username is None:
            return {}
        login = unquote(f"{proxy.username}:{proxy.password or ''}")
        return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


async def _send_or_hang_up(connection: Connection, request: bytes) -> Connection:
    try:
        await connection.send(request)
    except BaseException:
        connection.transport.abort()
        raise
    return connection


def _head(start: str, headers: Mapping[str, str]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{start} HTTP/1.1\r\n{lines}\r\n".encode()
