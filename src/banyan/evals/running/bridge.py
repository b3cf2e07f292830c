"""Runs in the sandbox as a script: offer the proxy's Unix socket on a loopback port, and run a command.

Arguments: the socket, then the command. It imports nothing of Banyan, whose evaluation code is hidden there.
"""

import asyncio
import os
import sys
from contextlib import closing, suppress


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def main(path: str, command: str) -> int:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.CancelledError):
            theirs, ours = await asyncio.open_unix_connection(path)
            await asyncio.gather(_copy(reader, ours), _copy(theirs, writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    env = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    env |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "metered-by-banyan")
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    process = await asyncio.create_subprocess_exec("bash", "-c", command, env=os.environ | env)
    return await process.wait()


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
