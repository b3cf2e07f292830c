"""The harness's own time for a step, and the cost of 200 children. The model is scripted, on loopback.

A step's time runs from the moment that the server has written a reply until the next request has arrived,
so it holds all that the harness does: reading the stream, the log, the ledger, a cell, and the next request.
"""

import asyncio
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import banyan
from support.lab import roles, task_of
from support.model_server import ModelServer, cell, reply

STEPS = 1000
CHILDREN = 200


class TimedServer(ModelServer):
    def __init__(self, script: Any) -> None:
        super().__init__(script, context_window=1_000_000)
        self.spans: list[tuple[float, float]] = []

    async def _serve(self, method: str, seen: Any, transport: Any) -> None:
        await super()._serve(method, seen, transport)
        if method == "POST":
            self.spans.append((seen.at, time.monotonic()))
            self.requests.clear()


def serve(pipe: Connection) -> None:
    def report(seen: Any) -> Any:
        return cell(f"await agent_message.send('report {task_of(seen)}.', receiver_role='parent')")

    def tally(seen: Any) -> Any:
        return reply(str(len(set(re.findall(r"report kid \d+\.", seen.text)))))

    script = roles(
        steps=[*[cell("n = 1 + 1; n")] * STEPS, reply("done")],
        parent=[cell(f"for n in range({CHILDREN}): await rlm(f'kid {{n}}')"), tally],
        kid=[report, reply("done")],
    )
    with TimedServer(script) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(server.spans)


async def measure(url: str, pipe: Connection, project: str) -> None:
    options: dict[str, Any] = {"model": "scripted", "base_url": url, "cwd": project}
    async with banyan.Runtime() as runtime:
        assert (await (await runtime.start("steps", **options)).wait()).answer == "done"
        pipe.send(True)
        gaps = [(later[0] - earlier[1]) * 1000 for earlier, later in pairwise(pipe.recv())][1:]
        for title, part in (("all steps", gaps), ("first 100", gaps[:100]), ("last 100", gaps[-100:])):
            print(f"{title}: median {statistics.median(part):.2f} ms, mean {statistics.fmean(part):.2f} ms")

        began = time.monotonic()
        result = await (await runtime.start("parent", **options)).wait()
        took_s = time.monotonic() - began
        kernels = [
            each for each in psutil.Process().children(True) if "boot.py" in "".join(each.parent().cmdline())
        ]
        pss = sum(each.memory_full_info().pss for each in kernels) / len(kernels) / 1e6
        print(f"{CHILDREN} children: {result.answer} reports in {took_s:.1f} s, {pss:.1f} MB (PSS) a kernel")


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    with tempfile.TemporaryDirectory() as project:
        asyncio.run(measure(ours.recv(), ours, project))
    ours.send(False)
    server.join()


if __name__ == "__main__":
    main()
