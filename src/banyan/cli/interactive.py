"""`banyan`, `banyan agents` and `banyan attach`: the ways into the terminal interface."""

import asyncio
import gc
import os
import sys
from typing import TYPE_CHECKING, Any

from banyan.api.client import origin
from banyan.cli import base
from banyan.cli.base import ask, command, json_option, say, session_argument, show, show_json, table
from banyan.cli.launch import launch_options, launching
from banyan.cli.reading import NO_SESSIONS, naming_cells, with_totals
from banyan.core import commands
from banyan.core.errors import UsageError
from banyan.core.results import Changes, SessionDetail
from banyan.core.text import one_line
from banyan.views.wording import spending_cells, state_of

if TYPE_CHECKING:
    from banyan.tui.app import Opening

_START_UP_S = 2


@command()
@launch_options
async def chat(**typed: Any) -> None:
    """Work with an agent in the terminal. This is what `banyan [TASK]` does.

    Leaving does not stop the agent.
    """
    _prepare_interface('Nothing was started. In a script, use: banyan run "TASK"')
    from banyan.tui.app import Opening
    from banyan.tui.chat import Outset

    with launching(typed) as launch:
        session = await launch.session()
        outset = Outset(launch.options, launch.inputs, launch.images, None if session else launch.name)
        await _interact(Opening(session, launch.task, "/resume" if launch.wants_choice else None, outset))


@command()
@session_argument
async def attach(session: str) -> None:
    """Open a session, or any of its children, in the terminal."""
    _prepare_interface(f"In a script, use: banyan log {session}")
    from banyan.tui.app import Opening

    await _interact(Opening((await ask(commands.Show(session), SessionDetail)).id))


@command()
@json_option
async def agents(as_json: bool) -> None:
    """Watch every agent, live. With no terminal, list them once."""
    if _has_terminal() and not as_json:
        _prepare_interface("")
        from banyan.tui.app import Opening

        return await _interact(Opening(command="/agents"))
    found = (await ask(commands.Survey(), Changes)).agents
    if as_json:
        return show_json(found)
    rows = [
        [*naming_cells(agent), state_of(agent), *spending_cells(total), one_line(agent.activity, 80)]
        for agent, _, total in with_totals(found)
    ]
    header = ["id", "name", "state", "tokens", "cost", "activity"]
    show(table([header, *rows], right=(3, 4)) if rows else base.with_home(NO_SESSIONS))


def _has_terminal() -> bool:
    streams = sys.stdin, sys.stdout, sys.stderr
    return all(each.isatty() for each in streams) and os.environ.get("TERM") != "dumb"


def _prepare_interface(advice: str) -> None:
    if not _has_terminal():
        raise UsageError(f"The interface needs a terminal. {advice}")
    gc.disable()  # Starting up makes little garbage, and searching for it delays the first screen.
    asyncio.get_running_loop().call_later(_START_UP_S, gc.enable)


async def _interact(opening: "Opening") -> None:
    from banyan.tui.link import Link
    from banyan.tui.terminal import interact

    if farewell := await interact(Link(base.home(), origin()), opening):
        say(farewell)
