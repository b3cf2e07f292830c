"""`banyan import`."""

import os

import click

from banyan.cli.base import Text, ask, command, json_option, say, show, show_json
from banyan.core import commands
from banyan.core.views import SessionDetail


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
