"""What a kernel is started with."""

import asyncio
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from banyan import guest
from banyan.core.errors import UsageError
from banyan.kernel.grant import Grant

UNATTENDED = {
    # An editor that fails at once: one that succeeded would accept whatever text it was offered.
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_MERGE_AUTOEDIT": "no",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "Agg",
}
"""Added to the environment of kernels and jobs, so that nothing waits for a person."""

# All that a fork server inherits: what an interpreter needs before it starts.
_INHERITED = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_CHECK_S = 20


@dataclass(frozen=True, slots=True)
class KernelSpec:
    cwd: Path
    env: Mapping[str, str]
    """The complete environment, already free of keys."""
    folder: Path
    """The session's private folder, for long outputs and snapshots. It outlives kernels."""
    overlay: Path
    """The project's folder for installed packages."""
    python: str | None = None
    setup: Mapping[str, Any] = field(default_factory=dict)
    """JSON data for the guest's helpers."""
    grant: Grant | None = None
    """None is unconfined. `folder` and `overlay` are added to it, with the code that a kernel runs on."""
    memory_limit: int | None = None
    """In bytes, for the kernel with all that it starts."""
    process_limit: int | None = None
    venv_python: str | None = None
    """The project's interpreter, to try if `python` is None. Nobody vouched for it, so it only runs confined."""
    can_ask: bool = False
    """Whether a refusal should say that a person can be asked for an exception."""
    passes_images: bool = False
    """Whether an image is a request like any other. Only home has the library that checks one."""


@dataclass(frozen=True, slots=True)
class Timing:
    start_s: float = 120
    grace_s: float = 3
    """From the first interrupt of a cell until its kernel is killed."""
    inspect_s: float = 5
    restore_s: float = 300
    save_value_s: float = 60
    """For one variable, in a snapshot."""
    snapshot_s: float = 600
    snapshot_delay_s: float = 1
    """From the end of a cell until the automatic snapshot. Kernels that end sooner never fork a writer."""


def clean_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def interpreter(python: str | None) -> str:
    """An absolute path, with links left alone: a virtual environment is known by its link."""
    if python is None:
        return sys.executable
    python = os.path.expanduser(python)
    return os.path.abspath(shutil.which(python) or python)


def guest_command(module: str, *arguments: str) -> list[str]:
    """Calls `main` of a module that needs only the standard library. The guest is loaded as a package of its own."""
    code = f"import sys; sys.path.append(sys.argv[1]); from guest.{module} import main; main(*sys.argv[2:])"
    return [sys.executable, "-I", "-S", "-c", code, str(Path(guest.__file__).parents[1]), *arguments]


async def check_python(path: str) -> None:
    """Raise UsageError unless `path` is an interpreter that can host a kernel. It runs unconfined."""
    probe = "import sys; print('%d.%d' % sys.version_info[:2]); import asyncio, fcntl, hashlib, mmap"
    advice = "Give the path of a Python 3.11 or later, such as .venv/bin/python."
    try:
        process = await asyncio.create_subprocess_exec(
            *(interpreter(path), "-E", "-c", probe),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=clean_environment(),
            cwd="/",
        )
    except OSError as error:
        raise UsageError(f"Cannot run {path}: {error.strerror}. {advice}") from None
    try:
        output, errors = await asyncio.wait_for(process.communicate(), _CHECK_S)
        version = tuple(map(int, output.split(b".")))
    except (TimeoutError, ValueError):
        raise UsageError(f"{path} does not answer like Python. {advice}") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if version < (3, 11):
        raise UsageError(f"{path} is Python {output.decode().strip()}. {advice}")
    if process.returncode:
        detail = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"{path} lacks part of the standard library: {detail}")
