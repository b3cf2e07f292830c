"""Commands that run under a supervisor: the agent's jobs and services, gates, and our own git calls."""

import asyncio
import math
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from banyan.core.errors import BanyanError, KernelError, UsageError
from banyan.core.events import JobEnded, JobKind, JobStarted, MessageQueued, Mode, Notice
from banyan.core.tasks import cancel_all, detach
from banyan.core.text import one_line
from banyan.kernel import jobs as supervised
from banyan.runtime.setup import launching
from banyan.runtime.setup.launching import Finished
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work import inbox
from banyan.store.tables import JobRow

_NOTICE_CHARS = 3000
_RESULT_CHARS = 1_000_000
_RETRY_S = 1


async def launch(
    session: Session,
    command: str,
    kind: JobKind,
    cwd: Path,
    env: Mapping[str, str],
    cause: int | None,
    *,
    is_gate: bool = False,
    input: bytes | None = None,
    timeout_s: float | None = None,
) -> tuple[str, int]:
    """Returns the job's id and its process's. It is recorded before it starts, so the store knows every process."""
    tree, job = session.tree, f"job-{secrets.token_hex(5)}"
    event = await session.persist(JobStarted(job, command, kind, cause=cause))
    starting = detach(
        session.machine.call(
            launching.start_job,
            session.access,
            _folder(session, job),
            command,
            cwd,
            env,
            for_gate=is_gate,
            input=input,
            timeout_s=timeout_s,
        )
    )
    tree.starting[job] = starting
    watch(tree, JobRow(job, tree.id, session.id, event.id, kind, command))
    return job, await asyncio.shield(starting)


def watch(tree: Tree, job: JobRow) -> None:
    """Record the job's end when it comes. This is also all that a restart has to do for a job."""
    tree.jobs[job.id] = tree.host.spawn(_watch(tree, job))


async def stop(tree: Tree, jobs: Iterable[str]) -> None:
    """End these jobs, and wait until that is recorded."""

    async def stop_one(job: JobRow) -> None:
        if watcher := tree.jobs.get(job.id):
            session = tree.session(job.session)
            await _started(tree, job.id)
            try:
                await session.machine.call(supervised.stop_job, _folder(session, job.id))
            except BanyanError as error:
                await _abandon(session, job, error)
            await asyncio.wait([watcher])

    if wanted := set(jobs):
        await asyncio.gather(*(stop_one(job) for job in tree.host.tables.jobs() if job.id in wanted))


async def _abandon(session: Session, job: JobRow, error: BanyanError) -> None:
    """A stop cannot wait for a machine that is gone."""
    if not (watcher := session.tree.jobs.pop(job.id, None)):
        return
    await cancel_all([watcher])

    def record() -> None:
        text = (
            f"The job `{one_line(job.command, 100)}` could not be stopped, and may still be running. {error}"
        )
        session.record(Notice(text, cause=session.record(JobEnded(job.id, None, cause=job.event)).id))

    await session.commit(record)


async def run(
    session: Session,
    command: str,
    *,
    cwd: Path,
    timeout_s: float,
    cause: int | None,
    is_gate: bool = False,
    input: bytes | None = None,
) -> Finished:
    """Run a command of the harness's own to its end, under the session's grant."""
    tree, machine = session.tree, session.machine
    try:
        env = session.environment(for_gate=is_gate)
        job, _ = await launch(session, command, "command", cwd, env, cause, is_gate=is_gate, input=input)
    except (KernelError, OSError) as error:
        if is_gate and await session.has_folder():
            await session.note_fault("Starting a gate", error, cause)
        return Finished(None, str(error))
    folder, watcher = _folder(session, job), tree.jobs.get(job)
    is_late = watcher and not (await asyncio.wait([watcher], timeout=timeout_s))[0]
    await machine.wait(session.settings.outage_wait if session.row.is_open and not session.is_halting else 0)
    end = await machine.call(launching.finished, folder, _NOTICE_CHARS * 2, timeout_s if is_late else None)
    denial = await _denial(session, end, cwd, is_gate=is_gate)
    await stop(tree, [job])
    await machine.work(launching.erase, [folder])
    return Finished(end.returncode, "\n".join(filter(None, (end.output, denial))))


async def start_request(
    session: Session,
    command: str,
    cwd: str,
    env: dict[str, str],
    service: bool,
    input: bytes | None = None,
    timeout_s: Annotated[float, Meta(gt=0)] | None = None,
) -> Any:
    kind: JobKind = "service" if service else "job"
    job, pid = await launch(
        session, command, kind, Path(cwd), env, session.cell, input=input, timeout_s=timeout_s
    )
    return {"id": job, "pid": pid}


async def running_request(session: Session, id: str) -> bool:
    _own_folder(session, id)
    return id in session.tree.jobs


async def wait_request(session: Session, id: str, timeout_s: float | None = None) -> Any:
    folder = _own_folder(session, id)
    if watcher := session.tree.jobs.get(id):
        await asyncio.wait([watcher], timeout=timeout_s)
        if not watcher.done():
            raise TimeoutError(f"The job is still running after {timeout_s:g} s.")
    _take(session, id)
    end = await session.machine.call(supervised.wait_job, folder, max_chars=_RESULT_CHARS)
    return {"returncode": end.returncode, "output": end.output}


async def output_request(session: Session, id: str) -> str:
    return await session.machine.call(supervised.job_output, _own_folder(session, id), _RESULT_CHARS)


async def kill_request(session: Session, id: str) -> None:
    _own_folder(session, id)
    await stop(session.tree, [id])
    _take(session, id)


async def _started(tree: Tree, job: str) -> None:
    if starting := tree.starting.get(job):
        await asyncio.wait([starting])


async def _watch(tree: Tree, job: JobRow) -> None:
    await _started(tree, job.id)
    tree.starting.pop(job.id, None)
    session = tree.session(job.session)
    end, denial = await _end_of(session, job)

    def record() -> None:
        ended = session.record(JobEnded(job.id, end.returncode, cause=job.event))
        if job.kind == "command":
            return
        how = "was lost: it was killed" if end.returncode is None else f"exited with code {end.returncode}"
        label, text = f"Background {job.kind} {job.id} {how}", f"{one_line(job.command, 200)}\n{end.output}"
        text += f"\n[{denial}]" if denial else ""
        started = tree.host.log.get(tree.id, job.event)
        is_awake = session.row.is_open and not session.is_halting
        mode: Mode = inbox.news_mode(session, started.at) if started and is_awake else "note"
        session.record(MessageQueued.labelled(label, text, "job", mode, job.id, cause=ended.id))

    await tree.host.commit(record)
    del tree.jobs[job.id]


async def _end_of(session: Session, job: JobRow) -> tuple[Finished, str | None]:
    """A job outlives the link to its machine, so this waits for as long as that takes to come back."""
    while True:
        await session.machine.wait(math.inf)
        with suppress(BanyanError):
            end = await session.machine.call(launching.job_end, _folder(session, job.id), _NOTICE_CHARS)
            return end, None if job.kind == "command" else await _denial(session, end, session.cwd)
        await asyncio.sleep(_RETRY_S)


async def _denial(session: Session, end: Finished, cwd: Path, *, is_gate: bool = False) -> str | None:
    if not end.returncode:
        return None
    return await session.machine.call(
        launching.denial, session.access, end.output, cwd, for_gate=is_gate, can_ask=session.can_ask
    )


def _folder(session: Session, job: str) -> Path:
    return session.home.job_folder(session.tree.id, job)


def _own_folder(session: Session, job: str) -> Path:
    if not any(started.job == job for started in session.host.log.newest(session.id, JobStarted)):
        raise UsageError(f"This session has no job {job!r}.")
    return _folder(session, job)


def _take(session: Session, job: str) -> None:
    for notice in session.host.tables.inbox(session.tree.id, session.id, sender=job):
        if notice.cause:
            inbox.note_taken(session, notice.cause)
