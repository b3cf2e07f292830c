"""`banyan export` and `banyan import`."""

import os
from typing import BinaryIO

import click
import msgspec

from banyan.cli import base
from banyan.cli.base import Text, ask, command, json_option, say, session_argument, show, show_json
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


@command("import")
@click.argument("file", type=Text())
@json_option
async def import_tree(file: str, as_json: bool) -> None:
    """Read an exported tree, and print its id."""
    tree = await ask(commands.Import(os.path.abspath(file)), str)
    view = await ask(commands.Show(tree), SessionDetail)
    server = f", and use the server {view.base_url} with your BANYAN_API_KEY" if view.base_url else ""
    say(f"If you go on with it, it will work in {view.cwd}{server}.")
    show_json(view) if as_json else show(tree)
