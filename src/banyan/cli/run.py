"""`banyan run` and `banyan wait`."""

import asyncio
import json
import signal
import sys
from typing import Any

import click
from msgspec.structs import replace

from banyan.cli import base
from banyan.cli.base import ValidText, ask, command, json_option, say, session_argument, show_json
from banyan.cli.launch import launch_options, launching
from banyan.cli.progress import RunProgress
from banyan.cli.report import end_with_report
from banyan.core import commands
from banyan.core.errors import BanyanError, ConsentNeeded, StillRunning, UsageError
from banyan.core.results import Result, SessionDetail
from banyan.core.text import as_text
from banyan.core.usage import Usage

EXIT_CODES = {"done": 0, "failed": 1, "limit": 3, "gate": 4, "paused": 5, "interrupted": 130}
_STILL_RUNNING = 6
_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@command()
@launch_options
@click.option("--detach", is_flag=True, help="Print the session's id and return.")
@click.option("--json", "as_json", is_flag=True, help="Print events as JSON Lines, then the result.")
@click.option("-p", "--print", "prints", is_flag=True, hidden=True)
@click.option("--mode", type=click.Choice(["text", "json"]), hidden=True)
async def run(detach: bool, as_json: bool, prints: bool, mode: str | None, **typed: Any) -> int:
    """Run a task until its tree settles.

    The answer goes to standard output and progress to standard error. With no TASK, it is read from
    standard input. @FILE loads a file as `context`, or shows an image. Ctrl-C or SIGTERM stops the run;
    closing the terminal does not.
    """
    session, as_json = typed["session"], as_json or mode == "json"
    signals: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    try:
        with launching(typed, needs_task=True, takes_pipe=prints or bool(mode)) as launch:
            if launch.wants_choice:
                raise UsageError("--resume needs a session here. `banyan list` shows them all.")
            if session := await launch.session():
                _catch_signals(signals)  # A start is given up when its client dies, but a message is not.
                after = await ask(launch.send(session, launch.task), int)
            else:
                start = launch.start(launch.task or "", ask_before_download=_has_person())
                session, after = await _start(start), 0
        if detach and not signals.done():
            print(session)
            return 0
        return await _follow(session, after, as_json, signals)
    except BanyanError as error:
        if as_json:
            _show_no_result(session, "failed", Usage(), error)
        raise


@command()
@session_argument
@click.option(
    "--timeout",
    metavar="10m",
    type=ValidText(),
    help="Exit with 6 if it is still going by then. The run is not touched.",
)
@json_option
async def wait(session: str, timeout: str | None, as_json: bool) -> int:
    """Wait until a session settles, and print its answer."""
    try:
        return await _finish(await ask(commands.Wait(session, timeout), Result), as_json)
    except StillRunning as late:
        if as_json:
            detail = await ask(commands.Show(session), SessionDetail)
            _show_no_result(detail.id, "running", detail.total_usage, late)
        base.advise(str(late))
        return _STILL_RUNNING


def _show_no_result(session: str | None, status: str, usage: Usage, error: BanyanError) -> None:
    """With `--json`, the last line has the form of a result even where there is none."""
    facts = {"session": session, "status": status, "answer": "", "usage": usage, "reason": str(error)}
    show_json({"type": "result"} | facts)


async def _start(start: commands.Start) -> str:
    try:
        return await ask(start, str)
    except ConsentNeeded as download:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        say(f"No API key was found, so the embedded model would be used. {download}")
        if not click.confirm("Download it?", default=True, err=True):
            raise UsageError("Nothing was downloaded. Run `banyan login`, or pass --base-url.") from None
    return await ask(replace(start, ask_before_download=False), str)


def _catch_signals(first: asyncio.Future[int]) -> None:
    """The first Ctrl-C or SIGTERM sets `first`. A second has its usual effect."""
    loop = asyncio.get_running_loop()

    def caught(number: int) -> None:
        for each in _STOPPING_SIGNALS:
            loop.remove_signal_handler(each)
        first.set_result(number)

    for number in () if first.done() else _STOPPING_SIGNALS:
        loop.add_signal_handler(number, caught, number)


async def _follow(session: str, after: int, as_json: bool, signals: asyncio.Future[int]) -> int:
    progress = RunProgress(session)
    stopping: list[asyncio.Task[Result]] = []

    def stop(_: object) -> None:
        progress.clear()
        say("Stopping...")
        stopping.append(asyncio.create_task(ask(commands.Stop(session), Result)))

    _catch_signals(signals)
    signals.add_done_callback(stop)
    while True:
        try:
            async for events in base.link().watch(commands.Watch(session, after, live=True), starts=True):
                after = max(after, *(event.id for event in events))
                if as_json:
                    for event in events:
                        show_json(event)
                else:
                    progress.show(events)
        finally:
            progress.clear()
        if stopping or as_json or not _has_person():
            break
        from banyan.cli.asking import ask_person

        if not (await ask_person(session, signals) or signals.done()):
            break
    return await _finish(await (stopping[0] if stopping else ask(commands.Wait(session), Result)), as_json)


def _has_person() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _as_printed(result: Result) -> str:
    return json.dumps(result.answer, ensure_ascii=False) if result.fits_schema else as_text(result.answer)


async def _finish(result: Result, as_json: bool) -> int:
    if as_json:
        show_json(result)
    elif answer := _as_printed(result):
        say("")
        print(
            base.harmless(answer) if sys.stdout.isatty() else answer,
            end="" if answer.endswith("\n") else "\n",
            flush=True,
        )
    await end_with_report(result.session, is_quiet=as_json)
    if result.notify_failure:
        say(f"Warning: {result.notify_failure}")
    if result.status != "done":
        base.advise(f"{result.reason}\nGo on with: {result.go_on}" if result.go_on else f"{result.reason}")
    return EXIT_CODES[result.status]
