"""Real kernels from one fork server for each test file, and a scripted host behind them."""

import asyncio
import itertools
import os
from dataclasses import replace

import psutil
import pytest
import pytest_asyncio

from banyan.kernel.pool import Kernels
from banyan.kernel.spec import KernelSpec, Timing

TIMING = Timing(grace_s=2, snapshot_delay_s=3600)


class Session:
    """A project folder and a session folder, with one kernel at a time."""

    def __init__(self, kernels, root):
        self.kernels = kernels
        self.project = root / "project"
        self.project.mkdir()
        self.folder = root / "session"
        self.spec = KernelSpec(self.project, {"PATH": os.defpath}, self.folder, root / "overlay")
        self.handlers = {}
        self.live = []
        self.kernel = None
        self.cell = 0
        self._cells = itertools.count(1)

    async def start(self, **changes):
        if self.kernel is not None:
            await self.kernel.close()
        self.spec = replace(self.spec, **changes)
        self.kernel = await self.kernels.start(self.spec, on_request=self._serve, on_output=self.live.append)
        return self.kernel

    async def _serve(self, name, payload):
        return await self.handlers[name](payload)

    async def run(self, code, timeout_s=60, max_chars=4000):
        self.cell = next(self._cells)
        return await self.kernel.run(code, cell=self.cell, timeout_s=timeout_s, max_chars=max_chars)

    async def ok(self, code, **options):
        """The output of a cell that must succeed, without its last line end."""
        outcome = await self.run(code, **options)
        assert outcome.status == "ok", outcome.output
        return outcome.output.removesuffix("\n")

    async def restart(self):
        """Take a snapshot, and restore it in a new kernel."""
        snapshot = await self.kernel.snapshot()
        return await (await self.start()).restore(snapshot)

    async def pid_in(self, name):
        """The process id that a command writes to this file of the project."""
        path = self.project / name
        await _until(lambda: path.exists() and path.read_text().endswith("\n"))
        return int(path.read_text())


async def _until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def _gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def until():
    return _until


@pytest.fixture
def gone():
    return _gone


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def kernels(tmp_path_factory):
    pool = Kernels(tmp_path_factory.mktemp("scratch"), timing=TIMING)
    yield pool
    await pool.aclose()


@pytest_asyncio.fixture(loop_scope="module")
async def repl(kernels, tmp_path):
    session = Session(kernels, tmp_path)
    await session.start()
    yield session
    await session.kernel.close()


@pytest_asyncio.fixture(loop_scope="module")
async def own_repl(tmp_path):
    """Makes a session with a pool of its own, for a test that changes the timing or harms the server."""
    pools = []

    async def make(fork=None, **timing):
        pools.append(Kernels(tmp_path / "scratch", timing=replace(TIMING, **timing), fork=fork))
        session = Session(pools[-1], tmp_path)
        await session.start()
        return session

    yield make
    for pool in pools:
        await pool.aclose()
