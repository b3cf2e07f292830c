"""The `banyan` command."""

import codecs
import io
import sys

import click

from banyan.cli import control, host, lessons, permissions, reading, run, schedule, transfer
from banyan.cli.base import home_option, say
from banyan.core.errors import BanyanError, UsageError
from banyan.core.version import VERSION

_COMMANDS = [
    *(run.run, run.wait),
    *(reading.list_sessions, reading.show_session, reading.log, reading.usage, reading.search),
    *(control.send, control.stop, control.rename, control.delete, control.fork, control.rewind),
    *(permissions.approve, permissions.deny, permissions.trust),
    *(lessons.lessons, lessons.refine),
    *(transfer.export, transfer.import_tree, schedule.schedule, host.status, host.shutdown, host.doctor),
]


@click.group(
    commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, prog_name="banyan")
@home_option
def cli() -> None:
    """Banyan runs an agent on a long job. Start with: banyan run "TASK" --context FILE"""


@cli.command("help")
@click.argument("name", required=False)
def show_help(name: str | None) -> None:
    """Show the help of a command."""
    cli.main([name, "--help"] if name else ["--help"], "banyan")


@cli.command()
def version() -> None:
    """Show the version."""
    cli.main(["--version"], "banyan")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"  # A locale that nobody chose.
            stream.reconfigure(encoding="utf-8" if is_ascii else None, errors="backslashreplace")
    try:
        sys.exit(cli.main(prog_name="banyan", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except (BanyanError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
