"""The kinds of gate, and how each is run. A new kind is a class here, and a line in `gates_of`."""

import asyncio
import json
import numbers
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from banyan.changes.concerns import tools
from banyan.core.errors import IntegrityError, KernelError, UsageError
from banyan.core.events import GateRan, Integrity, Submitted
from banyan.core.settings import Settings
from banyan.core.text import one_line, shorten, valid_unicode
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work import answers, jobs, large_values
from banyan.runtime.work.schemas import Schema
from banyan.tools.functions import Function, name_of

SCHEMA_GATE = "(the answer fits its schema)"
_OUTPUT_CHARS = 6000
_MOST_ALTERED = 50


class Gate(Protocol):
    @property
    def name(self) -> str: ...

    async def run(self, session: Session, cause: int | None) -> GateRan:
        """The verdict, which the caller records. A gate that cannot be run fails.

        Raises UsageError, which ends the run, if no work of the agent's could make the gate pass.
        """


def gates_of(tree: Tree, settings: Settings) -> list[Gate]:
    """The gates of a root with these settings, in the order in which they run."""
    return [*map(CommandGate, settings.gate), *map(FunctionGate, tree.tools.functions.gates)]


def gates_for(session: Session) -> list[Gate]:
    """A root's gates, or those that a parent set for its child. The answer's form is checked last."""
    settings = session.settings
    of_work: list[Gate] = (
        [*map(CommandGate, settings.gate)] if session.parent else gates_of(session.tree, settings)
    )
    return [*of_work, SchemaGate(json.loads(settings.schema))] if settings.schema else of_work


@dataclass(frozen=True)
class CommandGate:
    """A shell command, which passes by exiting with 0."""

    name: str

    async def run(self, session: Session, cause: int | None) -> GateRan:
        timeout_s = session.settings.gate_timeout
        # A child's gate is an agent's text, so it must not read what is hidden from agents.
        is_users = session.lead is session
        altered = await self._altered(session) if is_users else ()
        end = await jobs.run(
            session, self.name, cwd=session.cwd, timeout_s=timeout_s, cause=cause, is_gate=is_users
        )
        output = f"{end.output.rstrip()}\n{GateRan.exit_line(end.returncode)}".strip()
        return GateRan(self.name, end.returncode == 0, output, end.returncode, altered, cause=cause)

    async def _altered(self, session: Session) -> tuple[str, ...]:
        """Asked beforehand, since a tool that runs can put itself back."""
        try:
            machine, env = session.machine, session.environment(for_gate=True)
            since = session.started.at + machine.clock_ahead_s
            found = await machine.work(_altered_tools, session.cwd, self.name, env, since)
        except (OSError, ValueError, RuntimeError, KernelError) as error:
            return (valid_unicode(f"one that cannot be examined ({error})"),)
        return tuple(found[:_MOST_ALTERED])


def _altered_tools(cwd: Path, command: str, env: dict[str, str], since: float) -> list[str]:
    return tools.altered(cwd, command, env.get("PATH", os.defpath), since)


@dataclass(frozen=True)
class SchemaGate:
    """The answer must fit a JSON Schema. One that was given as JSON text becomes data."""

    schema: dict[str, Any]
    name: str = SCHEMA_GATE

    async def run(self, session: Session, cause: int | None) -> GateRan:
        try:
            for data in await Schema(session, self.schema).fitted(answers.so_far(session, or_output=False)):
                async with large_values.stored(session, data) as kept:
                    await session.persist(Submitted(kept, cause=cause))
        except ValueError as error:
            return GateRan(self.name, False, str(error), cause=cause)
        return GateRan(self.name, True, "", cause=cause)


@dataclass(frozen=True)
class FunctionGate:
    """A function of the host's program. It passes by returning True, or that and a text for the agent."""

    function: Function

    @property
    def name(self) -> str:
        return f"{name_of(self.function)}()"

    async def run(self, session: Session, cause: int | None) -> GateRan:
        timeout_s = session.settings.gate_timeout
        try:
            async with asyncio.timeout(timeout_s) as deadline:
                result = await session.tree.tools.functions.run(self.function)
        except IntegrityError as error:
            result = False, valid_unicode(str(error))
            await session.persist(Integrity("gate", result[1], cause=session.transcript.last_event))
        except (Exception, SystemExit) as error:
            why = f"It timed out after {timeout_s:g} s." if deadline.expired() else f"It raised {error!r}."
            result = False, why
        passed, output = self._verdict(result)
        return GateRan(self.name, passed, shorten(valid_unicode(output), _OUTPUT_CHARS), cause=cause)

    def _verdict(self, result: object) -> tuple[bool, str]:
        if isinstance(result, tuple) and len(result) == 2:
            answer, output = result
        else:
            answer, output = result, f"It returned {result!r}."
        if answer is None or type(answer).__name__ in ("bool", "bool_"):  # NumPy has a bool of its own.
            return bool(answer), str(output)
        if isinstance(answer, numbers.Number) or hasattr(answer, "returncode"):
            raise UsageError(
                f"The gate {self.name} returned {one_line(repr(answer), 100)}, which is no clear yes or no: 0 means "
                "success as an exit code, and failure as a count. Return True or False, as in `exit_code == 0`."
            )
        return False, f"A gate must return True or False, not a {type(answer).__name__}. {output}"
