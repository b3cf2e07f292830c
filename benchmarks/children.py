"""Children that each run a cell and report to one parent, with a scripted model. Usage: children.py [COUNT]"""

import asyncio
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import banyan
from support.lab import roles, task_of
from support.model_server import ModelServer, cell, reply


async def main(count: int = 200) -> None:
    script = roles(
        parent=[
            cell(f"for n in range({count}): await rlm(f'kid {{n}}')"),
            lambda seen: reply(str(len(set(re.findall(r"report kid \d+\.", seen.text))))),
        ],
        kid=[
            lambda seen: cell(f"await agent_message.send('report {task_of(seen)}.', receiver_role='parent')"),
            reply("done"),
        ],
    )
    with ModelServer(script, context_window=1_000_000) as server, tempfile.TemporaryDirectory() as project:
        async with banyan.Runtime() as runtime:
            began = time.monotonic()
            session = await runtime.start("parent", model="scripted", base_url=server.url, cwd=project)
            result = await session.wait()
            took_s = time.monotonic() - began
            [fork_server] = [
                each for each in psutil.Process().children() if "boot.py" in "".join(each.cmdline())
            ]
            kernels = fork_server.children()
            pss = sum(each.memory_full_info().pss for each in kernels) / len(kernels) / 1e6
    print(
        f"{result.answer} of {count} reports in {took_s:.1f} s; {len(kernels)} kernels at {pss:.2f} MB (PSS) each"
    )


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
