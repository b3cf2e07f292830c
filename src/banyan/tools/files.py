"""Tools of `--tools` files or plug-ins, in a process of their own with their client's folder and environment."""

import asyncio
import hashlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from banyan.core import bulk
from banyan.core.errors import BanyanError, UsageError
from banyan.tools.spec import Bound, ToolSpec

_MAX_LINE_BYTES = 1 << 30
_GRACE_S = 5


def digest(paths: Sequence[str]) -> str:
    try:
        return hashlib.sha256(b"\0".join(Path(path).read_bytes() for path in paths)).hexdigest()
    except OSError as error:
        raise UsageError(f"The tools file {error.filename} cannot be read: {error.strerror}.") from None


class ToolFiles:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._turn = asyncio.Lock()
        self.specs: dict[str, ToolSpec] = {}
        self.warnings: list[str] = []

    @classmethod
    async def open(cls, arguments: Sequence[str], cwd: Path, env: Mapping[str, str]) -> "ToolFiles":
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-B", "-m", "banyan.tools.worker", *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=cwd,
            env=env,
            limit=bulk.PIECE_BYTES,
            start_new_session=True,
        )
        tools = cls(process)
        try:
            offer = await bulk.unpack(await tools._reply())
            tools.specs, tools.warnings = msgspec.convert(offer, tuple[dict[str, ToolSpec], list[str]])
        except BaseException:
            await tools.aclose()
            raise
        return tools

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def bind(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Bound:
        arguments, paths = await bulk.members(await self._ask("bind", name, args, kwargs))
        return Bound(await bulk.members(arguments), await bulk.unpack(paths))

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """A large result is a `Bulk`."""
        return await self._ask("call", name, arguments)

    async def aclose(self) -> None:
        self._kill()
        await self._process.wait()

    async def _ask(self, *request: Any) -> Any:
        async def exchange() -> Any:
            try:
                assert self._process.stdin
                pieces = [piece async for piece in bulk.encode(request, after=b"\n")]
                with suppress(ConnectionError):  # Reading the reply tells how the process ended.
                    for piece in pieces:
                        self._process.stdin.write(piece)
                        await self._process.stdin.drain()
                return await self._reply()
            finally:
                self._turn.release()

        await self._turn.acquire()
        # Once sent, a request's reply must be read even if its caller has gone, or the next would take it.
        reply = asyncio.ensure_future(exchange())
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            # A call that hangs would block every later one. The process is started again when it is next needed.
            timer = asyncio.get_running_loop().call_later(_GRACE_S, self._kill)
            asyncio.gather(reply, return_exceptions=True).add_done_callback(lambda _: timer.cancel())
            raise

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def _reply(self) -> Any:
        assert self._process.stdout
        if not (line := await bulk.read_line(self._process.stdout, _MAX_LINE_BYTES)):
            raise BanyanError(f"The tools' process ended with code {await self._process.wait()}.")
        reply = await bulk.decode(_packed_reply, line)
        if "error" in reply:
            raise (UsageError if reply["usage"] else BanyanError)(reply["error"])
        return reply["value"]


def _packed_reply(line: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = msgspec.json.decode(line)
    return reply | {"value": bulk.packed(reply.get("value"))}
