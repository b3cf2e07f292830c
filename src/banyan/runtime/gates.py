"""Gates: the commands and Python functions that decide whether an autonomous run is finished."""

import asyncio

from banyan.core.events import GateRan
from banyan.core.text import shorten, valid_unicode
from banyan.runtime import jobs
from banyan.runtime.tools import Function, name_of
from banyan.runtime.tree import Session

_OUTPUT_CHARS = 6000


def has_gates(session: Session) -> bool:
    return session.parent is None and bool(session.settings.gate or session.tree.callables.gates)


async def first_failure(session: Session) -> GateRan | None:
    """Run the gates in order, up to the first that fails."""
    cause = session.transcript.last_event
    gates: list[str | Function] = [*session.settings.gate, *session.tree.callables.gates]
    for gate in gates:
        name = gate if isinstance(gate, str) else f"{name_of(gate)}()"
        session.announce("status", f"Running the gate: {name}")
        passed, output = await (
            _command(session, gate, cause) if isinstance(gate, str) else _call(session, gate)
        )
        ran = await session.persist(GateRan(name, passed, output, cause=cause))
        if not passed:
            return ran
    return None


def still_failing(session: Session) -> GateRan | None:
    """The gate that failed when the gates last ran, if they have run since the session was last settled."""
    ran, opened_at = session.host.log.latest(session.id, GateRan), session.row.opened_at
    return ran if ran and not ran.passed and opened_at and ran.at >= opened_at else None


async def _command(session: Session, command: str, cause: int | None) -> tuple[bool, str]:
    end = await jobs.run(
        session, command, cwd=session.cwd, timeout_s=session.settings.gate_timeout, cause=cause
    )
    code = "" if end.returncode is None else f"\n[exit code {end.returncode}]"
    return end.returncode == 0, (end.output.rstrip() + code).strip()


async def _call(session: Session, gate: Function) -> tuple[bool, str]:
    """A function passes by returning a true value, or a pair of that and a text for the agent."""
    timeout_s = session.settings.gate_timeout
    try:
        async with asyncio.timeout(timeout_s) as deadline:
            result = await session.tree.callables.run(gate)
        passed, output = result if isinstance(result, tuple) else (result, f"It returned {result!r}.")
        passed = bool(passed)
    except Exception as error:
        passed = False
        output = f"It timed out after {timeout_s:g} s." if deadline.expired() else f"It raised {error!r}."
    return passed, shorten(valid_unicode(str(output)), _OUTPUT_CHARS)
