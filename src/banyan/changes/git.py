"""Running git with no configuration but ours, so that nothing in a project can make it run a program."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from typing import IO, NamedTuple

from banyan.core.errors import BanyanError

_TIMEOUT_S = 300
_SYSTEM_FOLDERS = ("/usr/bin", "/bin")
_BYTES_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding\n"


class CheckpointError(BanyanError):
    """The files could not be saved or restored. None of them was changed."""


class Running(NamedTuple):
    process: subprocess.Popen[bytes]
    arguments: Sequence[str]
    file: IO[bytes]

    def is_done(self) -> bool:
        return self.process.poll() is not None

    def output(self) -> bytes:
        _finish(self.process, self.arguments)
        self.file.seek(0)
        return self.file.read()


class Git:
    def __init__(self, folder: Path, project: Path, timeout_s: float = _TIMEOUT_S, **variables: str) -> None:
        """`folder` is a git folder of our own. It is made if it is not there."""
        head = folder / "HEAD"
        if not (head.exists() and head.stat().st_size):  # A power cut can leave an empty one.
            for name in ("", "info", "objects", "objects/pack", "refs"):
                (folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / "info/attributes").write_text(_BYTES_AS_THEY_ARE)
            head.write_text("ref: refs/heads/main\n")
        self.folder, self._project, self._timeout_s, self._variables = folder, project, timeout_s, variables

    def started(
        self, *arguments: str | Path, **variables: str
    ) -> AbstractContextManager[subprocess.Popen[bytes]]:
        return self._started(arguments, variables, subprocess.PIPE, subprocess.PIPE)

    def __call__(self, *arguments: str | Path, input: bytes = b"", **variables: str) -> bytes:
        with self.started(*arguments, **variables) as process:
            return _finish(process, arguments, input)

    @contextmanager
    def meanwhile(self, *arguments: str, input: bytes = b"") -> Iterator[Running]:
        """Git works while we do.

        It has files in place of pipes, since a thread that fed those would vie with ours for the interpreter.
        """
        with TemporaryFile(dir=self.folder) as given, TemporaryFile(dir=self.folder) as output:
            given.write(input)
            given.seek(0)
            with self._started(arguments, {}, given.fileno(), output.fileno()) as process:
                yield Running(process, arguments, output)

    @contextmanager
    def _started(
        self, arguments: Sequence[str | Path], variables: dict[str, str], stdin: int, stdout: int
    ) -> Iterator[subprocess.Popen[bytes]]:
        # An activated virtual environment puts a folder of the project on PATH, and a `git` could be planted there.
        folders = (each for each in os.environ.get("PATH", "").split(os.pathsep) if each.startswith("/"))
        outside = (each for each in folders if not Path(each).resolve().is_relative_to(self._project))
        env = {
            "PATH": os.pathsep.join([*_SYSTEM_FOLDERS, *outside]),
            "GIT_DIR": str(self.folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            **self._variables,
            **variables,
        }
        cwd = env.get("GIT_WORK_TREE", self.folder)
        process = subprocess.Popen(
            ["git", *arguments], cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE
        )
        watchdog = Timer(self._timeout_s, process.kill)  # A pipe in place of a file would block it for ever.
        watchdog.daemon = True
        watchdog.start()
        with suppress(BrokenPipeError), process:
            try:
                yield process
            except BrokenPipeError:
                raise CheckpointError(f"git {arguments[0]} ended early") from None
            finally:
                watchdog.cancel()
                process.kill()


def _finish(process: subprocess.Popen[bytes], arguments: Sequence[str | Path], input: bytes = b"") -> bytes:
    output, errors = process.communicate(input)
    if process.returncode:
        raise CheckpointError(errors.decode(errors="replace").strip() or f"git {arguments[0]} failed")
    return output
