"""`banyan import`."""

from typing import Any

import click

from banyan.api import importing
from banyan.api.client import origin
from banyan.cli.base import ValidText, advise, ask, command, json_option, say, show, show_json
from banyan.cli.options import given, model_options
from banyan.core import commands
from banyan.core.results import Migrated, SessionDetail
from banyan.core.text import listing


@command("import")
@click.argument("file", type=ValidText())
@click.option(
    "--cwd", metavar="DIR", type=ValidText(), help="The folder for Prime Agent's sessions to work in."
)
@model_options
@json_option
async def import_tree(file: str, cwd: str | None, as_json: bool, **flags: Any) -> None:
    """Read an exported tree, or Prime Agent's history, and print the ids of the sessions.

    From Prime Agent, FILE is a session file, a harness_state.json, or a folder such as ~/.prime/agent.
    """
    request = importing.command_for(file, origin(), given(flags), cwd)
    if isinstance(request, commands.Migrate):
        return await _report(await ask(request, Migrated), as_json, is_one=importing.is_one_session(request))
    tree = await ask(request, str)
    view = await ask(commands.Show(tree), SessionDetail)
    server = f", and use the server {view.base_url} with your BANYAN_API_KEY" if view.base_url else ""
    say(f"If you go on with it, it will work in {view.cwd}{server}.")
    return show_json(view) if as_json else show(tree)


async def _report(migrated: Migrated, as_json: bool, *, is_one: bool) -> None:
    views = [await ask(commands.Show(session), SessionDetail) for session in migrated.sessions]
    for note in migrated.notes:
        advise(note)
    for view in views:
        say(f"If you go on with {view.name}, it will work in {view.cwd}, on {view.model or view.base_url}.")
    if migrated.lessons:
        advise(
            f"These lessons await your review: {listing(migrated.lessons)}. See: banyan lessons list --all"
        )
    elif not (views or migrated.notes):
        say("There was nothing new to import.")
    if as_json:
        show_json(views[0] if is_one and views else migrated)
    elif views:
        show("\n".join(migrated.sessions))
