"""Runs in the sandbox, on its own: `driver.py FOLDER COUNT KEYS...` runs FOLDER/N.ch8 into FOLDER/N.txt."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

RUN_TIMEOUT_S = 5


def main(folder: str, count: str, *keys: str) -> None:
    for number, held in enumerate(keys):
        with open(f"{folder}/{number}.txt", "wb") as screen:
            command = ["sh", "run.sh", f"{folder}/{number}.ch8", count, held]
            emulator = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=screen, process_group=0)
            with suppress(subprocess.TimeoutExpired):
                emulator.wait(RUN_TIMEOUT_S)
            with suppress(OSError):
                os.killpg(emulator.pid, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
