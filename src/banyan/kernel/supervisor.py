"""The script that runs one background job, and records its output and exit status in the job's folder.

It uses only the standard library, to start fast. The first process exits as soon as the command has begun, so
the host has no child to reap. Arguments: the folder, and a descriptor to close when the command has exited.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

PART_BYTES = 1 << 20
"""Output goes to `output.0`, `output.1` and so on, each of this size. The first and the last two are kept."""
_MAX_ARGUMENT_BYTES = 100_000
_PIPE_BYTES = 1 << 20


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Log:
    def __init__(self, folder: str) -> None:
        self._stem = os.path.join(folder, "output.")
        self._size = 0

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # A full disk costs output, and must not stop the job.
            while data:
                part, used = divmod(self._size, PART_BYTES)
                if part > 2 and not used:
                    with suppress(FileNotFoundError):
                        os.unlink(f"{self._stem}{part - 2}")
                with open(f"{self._stem}{part}", "ab", buffering=0, opener=_private) as file:
                    written = file.write(data[: PART_BYTES - used])
                self._size += written
                data = data[written:]


def main(folder: str, alive: int) -> None:
    begun, begin = os.pipe()
    if os.fork():
        os.close(begin)
        os._exit(0 if os.read(begun, 1) else 1)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    with open(os.path.join(folder, "command"), "rb") as file:
        script = file.read()
    if len(script) > _MAX_ARGUMENT_BYTES:
        script = b'eval "$(cat "$BANYAN_JOB/command")"'
    # Confinement belongs here: the command inherits it.
    process = subprocess.Popen(
        ["/bin/bash" if os.path.exists("/bin/bash") else "bash", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    )
    assert process.stdout is not None
    os.dup2(1, 2)  # The host reads stderr to its end, to learn why a start failed.
    os.write(begin, b".")

    log, pipe = Log(folder), process.stdout.fileno()
    watched = [pipe, woken]
    while True:
        exited = process.poll() is not None
        for fd in select.select(watched, [], [], 0 if exited else None)[0]:
            if not (data := os.read(fd, _PIPE_BYTES)):
                watched.remove(fd)
            elif fd == pipe:
                log.write(data)
        if exited:
            break
    # The host made this file, full of spaces, so that a full disk cannot lose the status.
    with suppress(OSError), open(os.path.join(folder, "status"), "r+b", buffering=0) as status:
        status.write(b"%d" % process.returncode)
    os.close(alive)
    while data := os.read(pipe, _PIPE_BYTES):  # What the command left running would die of a closed pipe.
        log.write(data)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
