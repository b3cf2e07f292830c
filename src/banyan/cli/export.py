"""`banyan export`."""

from typing import BinaryIO

import click
import msgspec

from banyan.cli import base
from banyan.cli.base import ask, command, session_argument
from banyan.core import commands
from banyan.core.version import VERSION
from banyan.core.views import EXPORT_FORMAT, ExportHeader, SessionDetail
from banyan.daemon.client import Daemon


@command()
@session_argument
@click.option(
    "--format", type=click.Choice(["jsonl"]), default="jsonl", expose_value=False, show_default=True
)
@click.option(
    "--output", "-o", type=click.File("wb", atomic=True), default="-", help="Default: standard output."
)
async def export(session: str, output: BinaryIO) -> None:
    """Write out the whole tree that a session belongs to."""
    tree = (await ask(commands.Show(session), SessionDetail)).tree
    batches = [batch async for batch in Daemon(base.home()).watch(commands.Watch(tree, until="now"))]
    encoder = msgspec.json.Encoder()
    output.write(encoder.encode_lines([ExportHeader(EXPORT_FORMAT, VERSION, sum(map(len, batches)))]))
    for batch in batches:
        output.write(encoder.encode_lines(batch))
    output.flush()
