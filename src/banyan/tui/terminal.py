"""Taking over the terminal, and leaving it as it should be."""

import asyncio
import signal
import sys
import termios
from contextlib import suppress

from banyan.api.home import pasteable
from banyan.api.terminal_files import save_crash
from banyan.core.commands import Show
from banyan.core.errors import BanyanError
from banyan.core.results import SessionDetail, SessionView
from banyan.tui.app import BanyanApp, Opening
from banyan.tui.link import Link

_FAREWELL_S = 2
# Mouse, focus and paste reports and extended keys off; the cursor and wrapping on.
_RESET = "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[<u\x1b[?25h\x1b[?7h"


async def interact(link: Link, opening: Opening) -> str:
    """Run the interface until the person leaves. Returns what to tell them then."""
    _reset()
    app, loop = BanyanApp(link, opening), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(number, app.exit)
    await app.run_async()
    if app.chat.editor.message.strip():
        app.chat.editor.past.add(app.chat.editor.message)
    farewell = pasteable(await _farewell(app), link.home)
    if app.crash:
        cause = getattr(app.crash, "error", app.crash)  # A worker's failure is wrapped.
        path = save_crash(link.home, cause)
        raise BanyanError(
            f"The interface failed, and no work is lost. The details are in {path}.\n{farewell}".strip()
        )
    return farewell


def _reset() -> None:
    """Undo what an interface that was killed has left behind. Textual restores the modes that it finds."""
    modes = termios.tcgetattr(sys.stdin)
    modes[0] |= termios.ICRNL
    modes[3] |= termios.ECHO | termios.ICANON | termios.ISIG | termios.IEXTEN
    termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
    sys.stderr.write(_RESET)


async def _farewell(app: BanyanApp) -> str:
    if conversation := app.chat.conversation:
        session = conversation.session
        agent = await _latest(app, session)
        if agent and agent.state == "running":
            ways = f"  Come back: banyan attach {session}\n  Stop it:   banyan stop {session}"
            return f"{agent.name} goes on working.\n{ways}"
        return f"Come back with: banyan attach {session}"
    roots = [] if app.roster.problem else app.roster.roots
    at_work = sum(each.state == "running" for each in roots)
    return f"Sessions at work: {at_work}. See them with: banyan agents" if at_work else ""


async def _latest(app: BanyanApp, session: str) -> SessionView | None:
    """The roster may not have heard of a last message or `/stop`. None if no daemon has the session."""
    with suppress(BanyanError):
        try:
            async with asyncio.timeout(_FAREWELL_S):
                return await app.chat.link.peek(Show(session), SessionDetail)
        except TimeoutError:
            return app.chat.agent
    return None
