"""Starting kernels and jobs with a session's access. All of this runs on the session's machine."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from banyan.core.errors import KernelError
from banyan.core.settings import Settings
from banyan.core.tasks import detach
from banyan.kernel import jobs
from banyan.kernel.sandbox import explain_denial
from banyan.kernel.spec import KernelSpec
from banyan.runtime.setup import input_documents
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.environment import Environment

MACHINE_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_LAST_LOOK_S = 0.1


class Finished(NamedTuple):
    returncode: int | None
    """None if it was lost or timed out."""
    output: str


def machine_limits(settings: Settings) -> dict[str, Any]:
    """What one kernel or job may take of the machine."""
    memory_limit = settings.memory_limit or MACHINE_MEMORY_BYTES * 3 // 4
    return {"memory_limit": memory_limit, "process_limit": settings.process_limit}


def variables(
    access: Access, cwd: Path, withheld: Collection[str] = (), for_gate: bool = False
) -> dict[str, str]:
    """The environment of a kernel or a gate. `withheld` names more secrets than the usual ones."""
    # A container has only its image's variables, and those that were passed.
    passed = tuple(access.env) if access.is_isolated else access.settings.pass_env
    found = Environment(access.env).for_kernel(passed) | {"PWD": str(cwd)}
    kept = {name: value for name, value in found.items() if name in passed or name not in withheld}
    return access.environment(kept, for_gate=for_gate)


def kernel_spec(
    access: Access,
    cwd: Path,
    setup: Mapping[str, Any],
    withheld: Collection[str] = (),
    can_ask: bool = False,
    if_gone: str = "Its folder is gone.",
) -> KernelSpec:
    """`setup` is for the guest's helpers."""
    if not cwd.is_dir():
        raise KernelError(if_gone)
    try:
        env = variables(access, cwd, withheld)
    except OSError as error:
        raise KernelError(f"The kernel's scratch folders cannot be made: {error}") from error
    setup = {**setup, "converter": vars(input_documents.converter_for(access))}
    return KernelSpec(
        cwd,
        env,
        access.home.session_folder(access.tree, access.session),
        access.overlay,
        access.settings.python,
        setup,
        access.grant,
        venv_python=access.venv_python,
        can_ask=can_ask,
        **machine_limits(access.settings),
    )


async def start_job(
    access: Access,
    folder: Path,
    command: str,
    cwd: Path,
    env: Mapping[str, str],
    *,
    for_gate: bool = False,
    input: bytes | None = None,
    timeout_s: float | None = None,
) -> int:
    """Returns its pid. If a dropped link has this called again, the command does not start again, and it is 0."""
    if folder.exists():
        return 0
    grant = access.gate_grant if for_gate else access.grant
    limits = machine_limits(access.settings)
    starting = detach(
        jobs.start_job(
            folder, command, cwd=cwd, env=env, grant=grant, input=input, timeout_s=timeout_s, **limits
        )
    )
    try:
        return await asyncio.shield(starting)
    finally:
        await asyncio.wait([starting])


async def job_end(folder: Path, max_chars: int) -> Finished:
    """Wait for a job, and end what it left running."""
    end = await jobs.wait_job(folder, max_chars=max_chars)
    await jobs.stop_job(folder)
    return Finished(end.returncode, end.output)


async def finished(folder: Path, max_chars: int, timed_out_s: float | None) -> Finished:
    """How a command ended. One whose time ran out may have ended in time, while its link was down."""
    try:
        end = await asyncio.wait_for(jobs.wait_job(folder, max_chars=max_chars), timed_out_s and _LAST_LOOK_S)
    except TimeoutError:
        return Finished(
            None, f"{jobs.job_output(folder, max_chars)}\n[It timed out after {timed_out_s:g} s.]"
        )
    return Finished(end.returncode, end.output)


def denial(access: Access, output: str, cwd: Path, *, for_gate: bool, can_ask: bool) -> str | None:
    """What to say if a command's output shows that the sandbox stopped it."""
    grant = access.gate_grant if for_gate else access.grant
    return explain_denial(output, grant, cwd, can_ask=can_ask) if grant else None


async def run_apart(access: Access, command: str, timeout_s: float) -> Finished:
    """With a gate's access, in the top of the project, and with no record in the log."""
    folder, top = access.home.job_folder(access.tree, f"git-{secrets.token_hex(5)}"), access.top
    try:
        env = variables(access, top, for_gate=True)
        await start_job(access, folder, command, top, env, for_gate=True, timeout_s=timeout_s)
        return await finished(folder, 10_000, None)
    except (KernelError, OSError) as error:
        return Finished(None, str(error))
    finally:
        await jobs.stop_job(folder)
        shutil.rmtree(folder, ignore_errors=True)


def erase(folders: Iterable[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def erase_session(access: Access, session: str) -> None:
    """The folders of one session of the tree."""
    home, tree = access.home, access.tree
    erase(
        [
            home.session_folder(tree, session),
            home.inputs_folder(tree, session),
            home.temporary / tree / session,
        ]
    )


def is_folder(path: Path) -> bool:
    return path.is_dir()


def lacking(programs: Iterable[str]) -> list[str]:
    return [name for name in programs if not shutil.which(name)]
