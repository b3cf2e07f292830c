"""`banyan run` and `banyan wait`."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
import termios
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import click
from msgspec.structs import replace

from banyan.api.client import origin
from banyan.cli import base
from banyan.cli.base import Text, ask, command, json_option, say, session_argument, show_json
from banyan.cli.describe import usage_table
from banyan.cli.options import given, run_options
from banyan.cli.progress import Progress
from banyan.core import commands
from banyan.core.commands import Input
from banyan.core.errors import BanyanError, ConsentNeeded, UsageError
from banyan.core.events import ApprovalAsked
from banyan.core.text import as_text, listing, valid_unicode
from banyan.core.usage import Usage
from banyan.core.views import Result, SessionDetail, SessionView, UsageReport
from banyan.daemon.client import Daemon
from banyan.guest.text import NotTextError, decode, unix_lines
from banyan.store.home import private_folder

EXIT_CODES = {"done": 0, "failed": 1, "limit": 3, "gate": 4, "paused": 5, "interrupted": 130}
_SESSIONS_IN_SUMMARY = 10


@command()
@click.argument("task", required=False, type=Text())
@click.option(
    "--context",
    "contexts",
    metavar="PATH",
    multiple=True,
    help="A file, a folder or - to load as `context`. Repeatable.",
)
@run_options
@click.option("--session", metavar="S", type=Text(), help="Go on with this session.")
@click.option("--continue", "latest", is_flag=True, help="Go on with the latest session in this folder.")
@click.option("--name", type=Text(), help="Name the session.")
@click.option("--detach", is_flag=True, help="Print the session's id and return.")
@click.option("--json", "as_json", is_flag=True, help="Print events as JSON Lines, then the result.")
async def run(
    task: str | None,
    contexts: Sequence[str],
    session: str | None,
    latest: bool,
    name: str | None,
    detach: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Run a task until its tree settles.

    The answer goes to standard output and progress to standard error. With no TASK, it is read from
    standard input. Ctrl-C stops the run; closing the terminal does not.
    """
    try:
        if session and latest:
            raise UsageError("Give --session or --continue, not both.")
        if task == "-" or (task is None and not (session or latest)):
            task = _task_from_stdin(contexts)
        with ExitStack() as spooled:
            inputs = tuple(_input(path, spooled) for path in dict.fromkeys(contexts))
            if session or latest:
                session = (
                    (await ask(commands.Show(session), SessionDetail)).id if session else await _latest()
                )
                if name:
                    await ask(commands.Rename(session, name), type(None))
                after = await ask(
                    commands.Send(session, task, origin(), options=given(flags), inputs=inputs), int
                )
            else:
                asks = _has_person() and not flags["model"]
                start = commands.Start(task or "", origin(), given(flags), inputs, None, name, asks)
                session, after = await _start(start), 0
        if detach:
            print(session)
            return 0
        return await _follow(session, after, as_json)
    except BanyanError as error:
        if as_json:
            show_json(
                {
                    "type": "result",
                    "session": session,
                    "status": "failed",
                    "answer": "",
                    "usage": Usage(),
                    "reason": str(error),
                }
            )
        raise


@command()
@session_argument
@json_option
async def wait(session: str, as_json: bool) -> int:
    """Wait until a session settles, and print its answer."""
    return await _finish(await ask(commands.Wait(session), Result), as_json)


def _task_from_stdin(contexts: Sequence[str]) -> str:
    if "-" in contexts or sys.stdin.isatty():
        raise UsageError('There is no task. Give one, as in: banyan run "Summarise this" --context notes.txt')
    try:
        task = unix_lines(decode(sys.stdin.buffer.read()).text).strip()
    except NotTextError:
        raise UsageError("The task on standard input is not text. To load a file, use --context.") from None
    if not task:
        raise UsageError("There is no task: none was given, and standard input is empty.")
    return task


def _input(path: str, spooled: ExitStack) -> Input:
    """The daemon cannot read our pipes, nor name a file whose name is not text. Those are copied."""
    absolute = os.path.realpath(path)
    if path == "-":
        return _spool(sys.stdin.buffer, "standard input", spooled)
    if not os.path.exists(path):
        raise UsageError(f"The context {path} does not exist.")
    if valid_unicode(absolute) == absolute and (os.path.isfile(absolute) or os.path.isdir(absolute)):
        return Input(absolute, valid_unicode(path))
    try:
        with open(path, "rb") as file:
            return _spool(file, valid_unicode(path), spooled)
    except OSError as error:
        raise UsageError(f"The context {path} cannot be read: {error.strerror}.") from None


def _spool(source: BinaryIO, name: str, spooled: ExitStack) -> Input:
    folder = spooled.enter_context(tempfile.TemporaryDirectory(dir=private_folder()))
    with tempfile.NamedTemporaryFile(dir=folder, prefix="input-", delete=False) as copy:
        shutil.copyfileobj(source, copy)
        if not copy.tell():
            raise UsageError(f"The context is empty: nothing came from {name}.")
    return Input(copy.name, name, temporary=True)


async def _latest() -> str:
    roots = await ask(commands.List(children=False, cwd=origin().cwd), list[SessionView])
    if not roots:
        raise UsageError("No session was started in this folder. `banyan list` shows them all.")
    return max(roots, key=lambda root: root.updated_at).id


async def _start(start: commands.Start) -> str:
    try:
        return await ask(start, str)
    except ConsentNeeded as download:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        say(f"No API key was found, so the embedded model would be used. {download}")
        if not click.confirm("Download it?", default=True, err=True):
            raise UsageError("Nothing was downloaded. Set a provider's key, or pass --base-url.") from None
    return await ask(replace(start, ask_before_download=False), str)


async def _follow(session: str, after: int, as_json: bool) -> int:
    loop, progress = asyncio.get_running_loop(), Progress(session)
    stopping: list[asyncio.Task[Result]] = []

    def interrupt() -> None:
        loop.remove_signal_handler(signal.SIGINT)
        progress.clear()
        say("Stopping...")
        stopping.append(asyncio.create_task(ask(commands.Stop(session), Result)))

    loop.add_signal_handler(signal.SIGINT, interrupt)
    while True:
        try:
            async for events in Daemon(base.home()).watch(commands.Watch(session, after, live=True)):
                after = max(after, *(event.id for event in events))
                if as_json:
                    for event in events:
                        show_json(event)
                else:
                    progress.show(events)
        finally:
            progress.clear()
        if stopping or as_json or not _has_person() or not await _ask_person(session, stopping):
            break
    return await _finish(await (stopping[0] if stopping else ask(commands.Wait(session), Result)), as_json)


def _has_person() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


async def _ask_person(session: str, stopping: list[asyncio.Task[Result]]) -> bool:
    """Put a waiting request for approval to the user. Returns whether there was one."""
    if not (waiting := (await ask(commands.Show(session), SessionDetail)).approvals):
        return False
    request, loop, typed = waiting[0], asyncio.get_running_loop(), asyncio.Event()
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    say(f"The agent asks to call {request.tool} with {request.arguments}\nAllow it? [y/N]")
    loop.add_reader(sys.stdin, typed.set)
    try:
        while not (typed.is_set() or stopping):
            with suppress(TimeoutError):
                await asyncio.wait_for(typed.wait(), 0.2)
    finally:
        loop.remove_reader(sys.stdin)
    if not stopping:
        approved = sys.stdin.readline().strip().lower() in ("y", "yes")
        with suppress(UsageError):  # It may have been answered from elsewhere.
            await ask(commands.Answer(session, approved, request.id), ApprovalAsked)
    return True


async def _finish(result: Result, as_json: bool) -> int:
    if as_json:
        show_json(result)
    else:
        say(
            f"\n{usage_table(await ask(commands.Spending(result.session), UsageReport), _SESSIONS_IN_SUMMARY)}\n"
        )
        if answer := as_text(result.answer):
            print(
                base.harmless(answer) if sys.stdout.isatty() else answer,
                end="" if answer.endswith("\n") else "\n",
                flush=True,
            )
    if result.pending_lessons:
        say(
            f"These lessons await your review or a trial: {listing(result.pending_lessons)}. See: banyan lessons list"
        )
    if result.integrity_events:
        say(
            f"Warning: {result.integrity_events} integrity event(s). See them with: banyan log {result.session}"
        )
    if result.status != "done":
        say(f"{result.reason}\nGo on with: banyan run --session {result.session}")
    return EXIT_CODES[result.status]
