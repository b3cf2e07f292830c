"""A wait is never deaf: a cell that waits is set aside when someone calls on its agent, and goes on as a job."""

import asyncio

from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.text import one_line
from banyan.kernel.kernel import Outcome
from banyan.machines.machine import AnyKernel
from banyan.runtime.state.tree import Session
from banyan.runtime.work import inbox

NOTICE = (
    "[This cell is still waiting. It goes on in the background, so that you can read the message that follows. "
    "Do not run it again. You can run other cells, or end your turn: its result will wake you.]"
)
NOT_RUN = "[This cell did not run, because the one before it is still waiting.]"
_LOOK_EVERY_S = 0.5  # A wait that is shorter is not worth a step.
_WAITS = ("rlm.", "job.wait", "llm", "ask", "kernel.collect")


class Answers(set[int]):
    """Messages that a cell has been given as the answer to its question."""


async def listen(session: Session, kernel: AnyKernel) -> None:
    """Runs beside a cell, until it is cancelled."""
    activity = session.activity
    while True:
        await asyncio.sleep(_LOOK_EVERY_S)
        activity.woken.clear()
        if not any(_calls(session, each) for each in session.host.tables.inbox(session.tree.id, session.id)):
            await activity.woken.wait()
        elif any(request.get_name().startswith(_WAITS) for request in activity.requests):
            await kernel.set_aside()


def _calls(session: Session, message: ev.MessageQueued) -> bool:
    if message.mode != "steer" or message.id in session.state(Answers):
        return False
    if message.source == "agent":
        return message.sender in session.host.feed.questions or any(
            mark in message.text for mark in "?\uff1f"
        )
    return message.source in ("person", "parent")


def go_on_as_job(session: Session, cell: ev.CellStarted, rest: asyncio.Task[Outcome]) -> None:
    """Call it in the transaction that gives the model the cell's output so far."""
    job = session.record(ev.JobStarted(f"cell-{cell.id}", one_line(cell.code, 200), "cell", cause=cell.id))

    def follow() -> None:
        session.activity.add_request(rest)
        session.tree.jobs[job.job] = session.host.spawn(_report(session, job, rest))
        if session.is_halting:
            rest.cancel()

    session.host.log.after_commit(follow)


async def _report(session: Session, job: ev.JobStarted, rest: asyncio.Task[Outcome]) -> None:
    await asyncio.wait([rest])
    outcome = Outcome("interrupted", "", (), 0) if rest.cancelled() else rest.result()

    def record() -> None:
        ended = session.record(ev.JobEnded(job.job, int(outcome.status != "ok"), cause=job.id))
        how = {"ok": "finished", "interrupted": "was stopped"}.get(outcome.status, "failed")
        is_awake = session.row.is_open and not (session.is_halting or session.activity.is_held)
        message = ev.MessageQueued.labelled(
            f"Waiting cell {how}",
            f"{one_line(job.command, 80)}\n{outcome.output or '(no output)'}",
            "job",
            "steer" if is_awake else "note",
            job.job,
            cause=ended.id,
        )
        session.record(replace(message, images=outcome.images))
        if outcome.status == "ok":
            inbox.withdraw_taken(session, ended.id)

    await session.host.commit(record)
    del session.tree.jobs[job.job]
