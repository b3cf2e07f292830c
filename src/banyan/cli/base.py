"""What the commands share: the home, the daemon, and printing."""

import asyncio
import re
import sys
from collections.abc import Callable, Coroutine, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import click
import msgspec

from banyan.core.commands import Command
from banyan.core.text import valid_unicode
from banyan.daemon.client import Daemon
from banyan.store.home import Home

P = ParamSpec("P")
T = TypeVar("T")

# Escape sequences, and the marks that reorder text, would let a model or a file write on the terminal.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Text(click.ParamType):  # type: ignore[type-arg]
    name = "text"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return valid_unicode(value)


def _remember_home(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        ctx.meta["home"] = value


home_option = click.option(
    "--home",
    metavar="DIR",
    expose_value=False,
    callback=_remember_home,
    help="Where state is kept [$BANYAN_HOME].",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
session_argument = click.argument("session", type=Text())


def command(
    name: str | None = None,
) -> Callable[[Callable[P, Coroutine[Any, Any, int | None]]], click.Command]:
    """Make a command of an async function, which may return an exit code."""

    def decorate(function: Callable[P, Coroutine[Any, Any, int | None]]) -> click.Command:
        @wraps(function)
        def invoke(*args: P.args, **kwargs: P.kwargs) -> None:
            sys.exit(asyncio.run(function(*args, **kwargs)))

        return click.command(name)(home_option(invoke))

    return decorate


def home() -> Home:
    return Home.locate(click.get_current_context().meta.get("home"))


async def ask(request: Command, returns: type[T]) -> T:
    return cast(T, await Daemon(home()).execute(request, returns, say))


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def show(text: str) -> None:
    print(harmless(text), flush=True)


def say(text: str) -> None:
    """Progress and errors go to standard error."""
    print(harmless(text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Columns as wide as their widest cell. `right` lists those that hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row)
        )
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
