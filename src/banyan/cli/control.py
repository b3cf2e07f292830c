"""Commands that change a session: `send`, `stop`, `rename`, `delete`, `fork` and `rewind`."""

import click

from banyan.api.client import origin
from banyan.cli.base import (
    ValidText,
    ask,
    command,
    json_option,
    say,
    session_argument,
    show,
    show_json,
    with_home,
)
from banyan.core import commands
from banyan.core.results import Branched, Result
from banyan.views.report import verdict


@command()
@session_argument
@click.argument("text", type=ValidText())
@click.option("--follow-up", is_flag=True, help="Deliver it after the turn, not at the next step.")
async def send(session: str, text: str, follow_up: bool) -> None:
    """Send a session a message. It wakes one that has settled or paused."""
    await ask(commands.Send(session, text, origin(), "follow_up" if follow_up else "steer"), int)
    say("Queued.")


@command()
@session_argument
async def stop(session: str) -> None:
    """Stop a session, its descendants and their jobs. Variables are kept."""
    result = await ask(commands.Stop(session), Result)
    say(
        "Stopped."
        if result.status == "interrupted"
        else f"It had already settled ({verdict(result.status)})."
    )


@command()
@session_argument
@click.argument("name", type=ValidText())
async def rename(session: str, name: str) -> None:
    """Rename a session."""
    await ask(commands.Rename(session, name), type(None))


@command()
@session_argument
async def delete(session: str) -> None:
    """Stop a tree, and delete its history, snapshots and checkpoints for good."""
    await ask(commands.Delete(session), type(None))


@command()
@session_argument
@click.option(
    "--at", type=int, metavar="EVENT", help="Copy it as it was just after this event. Default: now."
)
@click.option("--name", type=ValidText(), help="Name the copy.")
@json_option
async def fork(session: str, at: int | None, name: str | None, as_json: bool) -> None:
    """Copy a session with its variables, and print the copy's id."""
    forked = await ask(commands.Fork(session, at, name), Branched)
    for note in forked.notes:
        say(note)
    if as_json:
        show_json(forked)
    else:
        show(forked.id)


@command()
@session_argument
@click.option("--to", type=int, required=True, metavar="EVENT", help="Go back to just after this event.")
@click.option("--files/--no-files", default=True, help="Whether to restore the project's files too.")
@click.option("--force", is_flag=True, help="Overwrite others' later changes where they conflict.")
@json_option
async def rewind(session: str, to: int, files: bool, force: bool, as_json: bool) -> None:
    """Return the conversation, variables and files to an earlier event."""
    rewound = await ask(commands.Rewind(session, to, files, force), Branched)
    for note in rewound.notes:
        say(note)
    if as_json:
        show_json(rewound)
    else:
        no_files = "" if files else " --no-files"
        show(with_home(f"Rewound. To undo it: banyan rewind {rewound.id} --to {rewound.undo}{no_files}"))
