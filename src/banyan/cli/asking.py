"""Putting what a run waits for to the person at the terminal."""

import asyncio
import sys
import termios
from contextlib import suppress

from banyan.api.client import origin
from banyan.cli.base import ask, say
from banyan.core import commands
from banyan.core.errors import UsageError
from banyan.core.events import ApprovalAsked
from banyan.core.results import SessionDetail

_YES, _NO = ("y", "yes"), ("n", "no")


async def ask_person(session: str, signalled: asyncio.Future[int]) -> bool:
    """Ask for an approval or an answer, until `signalled` is done. Returns whether the run goes on."""
    detail = await ask(commands.Show(session), SessionDetail)
    request = detail.approvals[0] if detail.approvals else None
    if request and request.kind == "plan":
        choices = "Type y to approve it, n to deny it, or what to change. Enter leaves it waiting:"
        if line := await _read_line(f"\nThe agent's plan:\n\n{request.arguments}\n\n{choices}", signalled):
            await _answer(request, line, reason=None if line.lower() in (*_YES, *_NO) else line)
        return bool(line)
    if request:
        prompt = f"The agent asks to call {request.tool} with {request.arguments}\nApprove it? [y/N]"
        line = await _read_line(prompt, signalled)
        if not signalled.done():
            await _answer(request, line)
        return True
    if detail.question and detail.parent is None:
        prompt = f"The agent asks: {detail.question.with_options}\nYour answer, or Enter to leave it waiting:"
        if line := await _read_line(prompt, signalled):
            await ask(commands.Send(session, line, origin()), int)
        return bool(line)
    return False


async def _answer(request: ApprovalAsked, line: str, reason: str | None = None) -> None:
    with suppress(UsageError):  # It may have been answered from elsewhere.
        await ask(commands.Answer(request.session, line.lower() in _YES, request.id, reason), ApprovalAsked)


async def _read_line(prompt: str, signalled: asyncio.Future[int]) -> str:
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    say(prompt)
    loop.add_reader(sys.stdin, typed.set)
    signalled.add_done_callback(lambda _: typed.set())
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return "" if signalled.done() else sys.stdin.readline().strip()
