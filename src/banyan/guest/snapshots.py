"""Writing a snapshot from a forked copy of the kernel, and restoring one."""

import _thread
import gc
import importlib
import json
import mmap
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from . import context, pickling, unpickling
from .blobs import BLOBS
from .disk import write_atomically
from .namespace import Namespace
from .processes import send_signal

_NOTE_BYTES = 4096


class Snapshots:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._cwd = os.getcwd()
        self._environ = dict(os.environ)
        self._path = list(sys.path)
        # Values that crashed or hung a writer are not tried again while the name holds the same object.
        self._fatal: dict[str, tuple[int, str]] = {}
        self._writers: set[int] = set()
        self._killed_on: str | None = None

    def write(self, path: Path, during: int | None, limit_s: float, done: Callable[[Any], None]) -> None:
        """Fork a writer and return. `done` is called on another thread with `{retry}` or `{error}`.

        `limit_s` is the time that each variable gets. The manifest at `path` appears last, or not at all.
        """
        values = self._namespace.own()
        identities = {name: id(value) for name, value in values.items()}
        self._fatal = {name: entry for name, entry in self._fatal.items() if identities.get(name) == entry[0]}
        note = mmap.mmap(-1, _NOTE_BYTES)  # Shared with the writer: the name it is working on, or its error.
        send_signal(list(self._writers), signal.SIGKILL)  # One that the host gave up on must not finish late.
        if (pid := os.fork()) == 0:
            self._be_writer(values, path, during, limit_s, note)
        self._writers.add(pid)
        _thread.start_new_thread(lambda: done(self._await_writer(pid, note, identities)), ())

    def _await_writer(self, pid: int, note: mmap.mmap, identities: dict[str, int]) -> dict[str, Any]:
        try:
            returncode = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # A cell reaped it.
            returncode = 0
        self._writers.discard(pid)
        with note:
            text = note[:].partition(b"\0")[0].decode(errors="replace")
        if text not in identities:
            return {"error": "the writer was killed" if returncode < 0 else text}
        # One SIGKILL may have come from outside. A second on the same value means that memory ran out.
        if returncode != -signal.SIGKILL or self._killed_on == text:
            why = "saving it took too long" if returncode == -signal.SIGALRM else "saving it crashed"
            self._fatal[text] = identities[text], why
        self._killed_on = text
        return {"retry": True}

    def _be_writer(
        self, values: dict[str, Any], path: Path, during: int | None, limit_s: float, note: mmap.mmap
    ) -> NoReturn:
        def begin(text: str) -> None:
            note.seek(0)
            note.write(text.encode(errors="replace")[: _NOTE_BYTES - 1] + b"\0")
            signal.setitimer(signal.ITIMER_REAL, limit_s)

        try:
            gc.disable()  # Finalizers must run in the kernel only, and a collection would copy its pages.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            begin("")
            for fd in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
            with suppress(OSError):  # If memory runs out, the writer should go before the kernel does.
                Path("/proc/self/oom_score_adj").write_text("1000")
            manifest = self._save(values, path.parent / BLOBS, begin)
            begin("")
            write_atomically(path, json.dumps(manifest | {"during": during}).encode())
        except BaseException as error:
            begin(pickling.reason(error))
        finally:
            os._exit(0)

    def _save(self, values: dict[str, Any], folder: Path, begin: Callable[[str], None]) -> dict[str, Any]:
        skipped = {name: why for name, (_, why) in self._fatal.items()}
        # Input that is a list or a dict may have been changed in place.
        data = self._namespace.inputs.get("context")
        if isinstance(data, list | dict) and self._namespace.values.get("context") is data:
            with suppress(Exception):
                values["context"] = data
                if data == context.original():
                    del values["context"]
        # Definitions go first: rebuilding an instance may call code that refers to them.
        names = sorted(
            (name for name in values if name not in skipped),
            key=lambda name: not issubclass(type(values[name]), ModuleType | FunctionType | type),
        )
        process = self._describe_process()
        saved = pickling.save({name: values[name] for name in names}, folder, begin)
        return {
            "cell": self._namespace.cell,
            "names": saved.names,
            "skipped": {
                name: why.encode(errors="replace").decode() for name, why in (skipped | saved.skipped).items()
            },
            "blobs": saved.blobs,
            "size_bytes": saved.size_bytes,
            "python": sys.implementation.cache_tag,
            "last_used": {name: cell for name, cell in self._namespace.last_used.items() if name in values},
            "process": json.dumps(process),  # As text, since paths and settings need not be valid Unicode.
        }

    def _describe_process(self) -> dict[str, Any]:
        """The changes that cells made outside the namespace. The next kernel may start from elsewhere."""
        values = self._namespace.values.values()
        packages = tuple(f"{value.__name__}." for value in values if type(value) is ModuleType)
        cwd = self._cwd
        with suppress(OSError):
            cwd = os.getcwd()
        return {
            "cwd": None if cwd == self._cwd else cwd,
            "environ": {
                name: os.environ.get(name)
                for name in os.environ.keys() | self._environ.keys()
                if os.environ.get(name) != self._environ.get(name)
            },
            "path_added": [(at, str(entry)) for at, entry in enumerate(sys.path) if entry not in self._path],
            "path_removed": [entry for entry in self._path if entry not in sys.path],
            "submodules": [name for name in sys.modules if name.startswith(packages) and "__" not in name],
        }

    def restore(self, path: Path) -> dict[str, str]:
        """Load the snapshot with this manifest, and return the names that failed, with the reason."""
        manifest = json.loads(path.read_bytes())
        if manifest["python"] != sys.implementation.cache_tag:  # Its bytecode could crash this interpreter.
            raise ValueError(f"it was written by {manifest['python']}, not {sys.implementation.cache_tag}")
        _restore_process(json.loads(manifest["process"]))
        lost = unpickling.load(
            path.parent / BLOBS, manifest["blobs"], manifest["names"], self._namespace.values
        )
        self._namespace.cell = manifest["cell"]
        self._namespace.last_used.update(manifest["last_used"])
        self._namespace.take_notices()  # The model heard these from the kernel that took the snapshot.
        return lost


def _restore_process(process: dict[str, Any]) -> None:
    if process["cwd"] is not None:
        with suppress(OSError):
            os.chdir(process["cwd"])
    for name, value in process["environ"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    sys.path[:] = [entry for entry in sys.path if entry not in process["path_removed"]]
    for at, entry in process["path_added"]:
        sys.path.insert(at, entry)
    for name in process["submodules"]:
        if name not in sys.modules:
            with suppress(Exception):
                importlib.import_module(name)
