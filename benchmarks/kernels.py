"""Measure kernels: start, cell and memory with many alive, the sandbox's cost, and snapshots of large state.

Usage: python benchmarks/kernels.py [KERNELS]
"""

import asyncio
import itertools
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from banyan.kernel.grant import Grant, secret_stores
from banyan.kernel.kernel import Kernel
from banyan.kernel.pool import Kernels
from banyan.kernel.sandbox import support
from banyan.kernel.snapshots import find_snapshot
from banyan.kernel.spec import KernelSpec

CELLS = itertools.count(1)


async def echo(name: str, payload: dict[str, Any]) -> Any:
    return payload


async def start(kernels: Kernels, folder: Path) -> Kernel:
    spec = KernelSpec(folder.parent, {"PATH": os.defpath}, folder, folder.parent / "overlay")
    return await kernels.start(spec, on_request=echo, on_output=lambda _: None)


async def run(kernel: Kernel, code: str, cell: int | None = None) -> float:
    """The cell's round trip, in milliseconds."""
    started = time.perf_counter()
    outcome = await kernel.run(code, cell=cell or next(CELLS), timeout_s=300, max_chars=10_000)
    assert outcome.status == "ok", outcome.output
    return (time.perf_counter() - started) * 1000


async def until_saved(kernel: Kernel, folder: Path, code: str) -> tuple[float, float]:
    """Seconds from the end of a cell to its automatic snapshot, and the slowest cell meanwhile in ms."""
    cell = next(CELLS)
    await run(kernel, code, cell)
    started, slowest = time.perf_counter(), 0.0
    while (snapshot := find_snapshot(folder)) is None or snapshot.cell < cell:
        slowest = max(slowest, await run(kernel, "pass"))
        await asyncio.sleep(0.005)
    assert not snapshot.skipped, snapshot.skipped
    return time.perf_counter() - started, slowest


def show(label: str, value: float, unit: str) -> None:
    print(f"{label:<58}{value:>9.2f} {unit}", flush=True)


async def crowd(kernels: Kernels, root: Path, count: int) -> None:
    started = time.perf_counter()
    alive = [await start(kernels, root / "first")]
    show("first kernel, with its fork server", (time.perf_counter() - started) * 1000, "ms")
    starts, firsts = [], []
    for number in range(count):
        started = time.perf_counter()
        alive.append(await start(kernels, root / f"crowd-{number}"))
        starts.append((time.perf_counter() - started) * 1000)
        firsts.append(await run(alive[-1], "words = 'a b c'.split()\nprint(len(words))"))
    show("start, median", statistics.median(starts), "ms")
    show("first cell, median", statistics.median(firsts), "ms")
    for kernel in alive:
        await kernel.snapshot()
    memory = statistics.mean(kernel.memory_bytes() for kernel in alive[1:])
    show(f"memory (PSS) of each, with {count} alive and snapshotted", memory / 1e6, "MB")
    cells = [await run(alive[0], f"x = {number}\nprint(x)") for number in range(2000)]
    show("later cell, median", statistics.median(cells), "ms")
    started = time.perf_counter()
    await asyncio.gather(*(kernel.close() for kernel in alive))
    show("closing them all", time.perf_counter() - started, "s")


async def sandbox(kernels: Kernels, root: Path, count: int) -> None:
    """Starts with each grant take turns, so that all meet the same load."""
    home, project, scratch = root / "home", root / "home/project", root / "home/.local/state/scratch"
    for name in (
        ".ssh",
        ".aws",
        ".config/gh",
        *(f"{folder}/{n}" for folder in (".", ".config") for n in range(25)),
    ):
        (home / name).mkdir(parents=True)
    for name in (".netrc", ".npmrc"):
        (home / name).touch()
    project.mkdir()
    grant = Grant(write=(project,), hide=(scratch, *secret_stores({"HOME": str(home)})))
    grants = {"none": None, "the sandbox": grant}
    if support().network:
        grants["the sandbox with no network"] = replace(grant, network=False, network_key=str(root))
    spec = KernelSpec(project, {"PATH": os.defpath}, scratch / "session", scratch / "overlay")
    times: dict[str, list[float]] = {label: [] for label in grants}
    first: dict[str, Kernel] = {}  # These stay, as a tree's root does, and keep its network.
    for _ in range(count):
        for label, each in grants.items():
            started = time.perf_counter()
            kernel = await kernels.start(replace(spec, grant=each), on_request=echo, on_output=lambda _: None)
            times[label].append((time.perf_counter() - started) * 1000)
            if first.setdefault(label, kernel) is not kernel:
                await kernel.close()
    await asyncio.gather(*(kernel.close() for kernel in first.values()))
    plain = statistics.median(times.pop("none"))
    show("start with no sandbox on a quiet host, median", plain, "ms")
    for label, each_ms in times.items():
        show(f"added by {label}", statistics.median(each_ms) - plain, "ms")


async def wave(kernels: Kernels, root: Path, count: int) -> None:
    async def one(number: int) -> None:
        kernel = await start(kernels, root / f"wave-{number}")
        await run(kernel, "x = 1")
        await kernel.close()

    started = time.perf_counter()
    await asyncio.gather(*map(one, range(count)))
    show(f"{count} kernels at once: start, one cell, close", time.perf_counter() - started, "s")
    show("snapshot writers that they forked", len(list(root.glob("wave-*/snapshots"))), "")


async def snapshots(kernels: Kernels, root: Path) -> None:
    states = {
        "100 MB array": "import numpy\nx = numpy.random.random(12_500_000)",
        "100 MB of small objects": "x = [{'id': n, 'text': f'row {n:040}'} for n in range(300_000)]",
        "1 GB array": "import numpy\nx = numpy.random.random(125_000_000)",
    }
    for number, (label, code) in enumerate(states.items()):
        folder = root / f"state-{number}"
        kernel = await start(kernels, folder)
        latency_s, slowest_ms = await until_saved(kernel, folder, code)
        show(f"{label}: from the cell to its snapshot", latency_s, "s")
        show(f"{label}: slowest cell meanwhile", slowest_ms, "ms")
        blobs = folder / "snapshots" / "blobs"
        await kernel.snapshot()
        before = {(path.name, path.stat().st_mtime_ns) for path in blobs.iterdir()}
        await run(kernel, "y = 1")
        await kernel.snapshot()
        new = [path for path in blobs.iterdir() if (path.name, path.stat().st_mtime_ns) not in before]
        show(f"{label}: written after a small change", sum(path.stat().st_size for path in new) / 1e6, "MB")
        await kernel.close()


async def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kernels = Kernels(Path(folder))
        try:
            await crowd(kernels, Path(folder), count)
            if support().files:
                await sandbox(kernels, Path(folder), count)
            await wave(kernels, Path(folder), 5 * count)
            await snapshots(kernels, Path(folder))
        finally:
            await kernels.aclose()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 200))
