"""The daemon's process: `python -m banyan.daemon HOME [--foreground]`.

Started by a client, it waits for a word on standard input, detaches, and closes standard output once it listens.
If it cannot start, it says why there first. If another process has the home, it says nothing and leaves.
"""

import asyncio
import gc
import importlib
import logging
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler

from banyan.core.errors import BanyanError
from banyan.daemon.launching import FOR_A_RUN, FOR_ANYTHING
from banyan.daemon.protocol import log_path
from banyan.kernel.pool import Kernels
from banyan.kernel.sandbox import folders
from banyan.store.home import LEAST_FREE_BYTES, Home, private

_LOOK_EVERY_S = 1.0
_MODULES_TO_FREEZE = 100
# Full collections come sooner than usual, since only they free the kernels and sessions that have ended.
_COLLECTION_THRESHOLDS = 2000, 3, 3
_log = logging.getLogger("banyan.daemon")


def main() -> None:
    home, foreground = Home.locate(sys.argv[1]), "--foreground" in sys.argv[2:]
    gc.disable()  # Imports make many objects, and little garbage.
    purpose = FOR_ANYTHING if foreground else sys.stdin.buffer.read()
    if not foreground and (not purpose or os.fork()):
        os._exit(0)
    try:
        while (lock := home.try_lock()) is None:
            if not foreground:
                return
            time.sleep(_LOOK_EVERY_S)
        with open(log_path(home), "ab", opener=private) as file:
            os.dup2(file.fileno(), 2)
        handler = RotatingFileHandler(log_path(home), maxBytes=5_000_000, backupCount=1)
        logging.basicConfig(handlers=[handler], format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        asyncio.run(_host(home, lock, foreground, purpose == FOR_A_RUN))
    except (BanyanError, OSError) as error:
        print(error, flush=True)
        if home.path.is_dir() and shutil.disk_usage(home.path).free < LEAST_FREE_BYTES:
            print(f"The disk of {home.path} is full. Free 3 MB of it, and try again.", flush=True)
        sys.exit(1)
    except Exception as error:
        _log.exception("The daemon failed")
        print(f"The daemon failed: {error!r}. See {log_path(home)}.", flush=True)
        sys.exit(1)


async def _get_ready_to_run(home: Home, kernels: Kernels) -> None:
    """Begin what a run waits for, so that it goes on while the runtime is imported."""

    def try_sandbox() -> None:
        with suppress(BanyanError, OSError):
            folders.try_in(home.scratch)  # Most projects are on the same file system.

    kernels.warm()
    await asyncio.sleep(0)
    loop = asyncio.get_running_loop()
    loop.run_in_executor(None, try_sandbox)
    loop.run_in_executor(None, importlib.import_module, "aiohttp")  # Half of it is reading certificates.


async def _host(home: Home, lock: int, foreground: bool, is_for_run: bool) -> None:
    kernels = Kernels(home.scratch)
    if is_for_run:
        await _get_ready_to_run(home, kernels)
    from banyan.daemon.server import Server
    from banyan.runtime.service import Service

    gc.freeze()
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    gc.enable()
    service = Service(home, lock, {}, kernels)
    server = Server(service)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, service.host.leaving.set)
    try:
        await service.open()
        await server.listen()
        if not foreground:
            os.dup2(2, 1)
        if not service.host.is_on_reserve:
            await asyncio.to_thread(home.keep_reserve)
        idle_exit_s, busy_at = service.host.settings.idle_exit, time.monotonic()
        frozen_modules = 0
        while not service.host.leaving.is_set():
            # An SDK brings so many objects that each full collection would take a quarter of a second.
            if len(sys.modules) > frozen_modules + _MODULES_TO_FREEZE:
                frozen_modules = len(sys.modules)
                gc.freeze()
            with suppress(TimeoutError):
                await asyncio.wait_for(service.host.leaving.wait(), _LOOK_EVERY_S)
            if not home.database.exists():
                break
            with suppress(OSError):
                await server.listen()
            if foreground or service.host.is_busy:
                busy_at = time.monotonic()
            elif min(server.idle_s, time.monotonic() - busy_at) > idle_exit_s:
                break
    finally:
        await server.close()
        await service.close(for_good=not home.database.exists())


if __name__ == "__main__":
    main()
