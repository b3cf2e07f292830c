"""For editors and other programs: `acp`, `rpc` and `schema`."""

import os
import stat
from typing import Any

import click

from banyan.api.client import origin
from banyan.api.link import rpc_schema
from banyan.cli import aliases, base
from banyan.cli.base import command
from banyan.cli.options import given, run_options
from banyan.core.errors import UsageError
from banyan.core.setting_values import apply
from banyan.core.settings import Settings


@command()
@run_options
@aliases.alias_options
async def acp(**flags: Any) -> None:
    """Be an editor's agent: speak the Agent Client Protocol on standard input and output.

    The options apply to new sessions.
    """
    from banyan.acp.agent import EditorAgent

    aliases.translate(flags)
    apply(Settings(), options := given(flags))
    modes = [os.fstat(each).st_mode for each in (0, 1) if not os.isatty(each)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise UsageError("Standard input and output must be pipes. An editor starts this command.")
    await EditorAgent(base.link(), options).serve()


@command()
@click.argument("extra", nargs=-1, metavar="", type=click.UNPROCESSED)
async def rpc(extra: tuple[str, ...]) -> None:
    """Take commands on standard input and answer on standard output, as JSON Lines.

    For example: echo '{"id": 1, "command": "list"}' | banyan rpc
    """
    if extra:
        raise UsageError(
            f"banyan rpc does not take {extra[0]}. Each session gets its options when it starts, as in: "
            '{"id": 1, "command": "start", "task": "...", "options": {"model": "NAME"}}\n'
            "For all sessions, set variables such as BANYAN_MODEL. The commands are Banyan's own, not Prime "
            "Agent's: see `banyan schema`."
        )
    await base.link().relay_rpc(origin(home=base.home().path))


rpc.context_settings["ignore_unknown_options"] = True


@click.command()
def schema() -> None:
    """Print the JSON Schema of `banyan rpc` and of the events of `--json`."""
    print(rpc_schema())
