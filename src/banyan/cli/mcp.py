"""`banyan mcp`."""

import json
import os
import re
import shlex
from typing import Any

import click

from banyan.api.client import origin
from banyan.api.mcp import McpConfig, McpScope
from banyan.cli import base
from banyan.cli.base import ValidText, advise, command, home_option, json_option, say, show, show_json, table
from banyan.core.errors import UsageError
from banyan.core.settings import flag
from banyan.core.text import one_line

_name_argument = click.argument("name", type=ValidText())
_project_option = click.option(
    "--project", is_flag=True, help="In the project's .mcp.json, not your own list."
)


class _Add(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "If it is the server's, put `--` before the command."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


@command(cls=_Add)
@_name_argument
@click.argument("target", nargs=-1, type=ValidText(), metavar="URL | -- COMMAND [ARGS]...")
@click.option("--url", type=ValidText(), hidden=True)
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option("--cwd", metavar="DIR", help="Where the command starts. `.` is each run's folder.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL.")
@click.option("--bearer-token-env-var", metavar="NAME", help="The variable that holds the URL's token.")
@click.option("-t", "--transport", type=click.Choice(["stdio", "http", "sse"]), help="Needed only for sse.")
@click.option("--offline", is_flag=True, help="It stays on under --no-network.")
@click.option("--approval", is_flag=True, help="Each call waits for a person.")
@click.option("--force", is_flag=True, help="Replace a server of this name.")
@_project_option
async def add(name: str, target: tuple[str, ...], project: bool, force: bool, **options: Any) -> None:
    """Add a server.

    \b
    banyan mcp add time -- uvx mcp-server-time
    banyan mcp add docs https://example.com/mcp --bearer-token-env-var DOCS_TOKEN
    """
    if not any(map(str.isalnum, name)) or "://" in name:
        raise UsageError("Give the server a name first, as in: banyan mcp add docs https://example.com/mcp")
    config, scope = _config(), _scope(project)
    known_as = config.add(name, _entry(target, project, **options), scope, force=force)
    advise(
        f"Added mcp.{known_as} to {config.path(scope)}. `banyan mcp get {shlex.quote(name)} --tools` tries it."
    )


@command()
@_name_argument
@_project_option
async def remove(name: str, project: bool) -> None:
    """Remove a server."""
    config, scope = _config(), _scope(project)
    config.remove(name, scope)
    say(f"Removed {name} from {config.path(scope)}.")


@command("list")
@json_option
async def list_servers(as_json: bool) -> None:
    """List your servers and the project's. None is started."""
    views = _config().servers()
    if as_json:
        show_json(views)
    elif views:
        columns = "name", "scope", "status", "type", "target"
        show(table([columns, *([each[key] for key in columns] for each in views)]))
    else:
        advise("No MCP servers. Add one with `banyan mcp add`.")


@command()
@_name_argument
@click.option("--tools", is_flag=True, help="Start it, and list its tools.")
@json_option
async def get(name: str, tools: bool, as_json: bool) -> None:
    """Show a server's settings, without its tokens."""
    config = _config()
    view = config.server(name)
    offered = await config.tools(view["name"]) if tools else []
    if as_json:
        return show_json(view | ({"tools": offered} if tools else {}))
    show(table([[key, each if isinstance(each, str) else json.dumps(each)] for key, each in view.items()]))
    if tools:
        rows = [[each["name"], one_line(each.get("description", ""), 90)] for each in offered]
        show("\n" + table([["tool", "description"], *rows]))


@command()
@_name_argument
async def login(name: str) -> None:
    """Sign in to a remote server, in your browser."""
    await _config().log_in(name)
    say(f"Signed in to {name}.")


@command()
@_name_argument
async def logout(name: str) -> None:
    """Forget your sign-in to a remote server."""
    say(f"Signed out of {name}." if await _config().log_out(name) else f"You were not signed in to {name}.")


@click.group(commands=[add, list_servers, get, remove, login, logout])
@home_option
def mcp() -> None:
    """Give the agent the tools of MCP servers."""


def _entry(target: tuple[str, ...], project: bool, **options: Any) -> dict[str, Any]:
    def pairs(flag: str, separator: str) -> dict[str, str]:
        parts = [each.partition(separator) for each in options[flag]]
        if not all(name.strip() and found for name, found, _ in parts):
            raise UsageError(f"--{flag} takes NAME{separator}VALUE.")
        return {name.strip(): value.strip() for name, _, value in parts}

    def located(word: str) -> str:
        """Your own servers are used from any folder."""
        is_file = not project and (os.path.isfile(word) or word.split("/")[0] in (".", ".."))
        return os.path.abspath(word) if is_file else word

    words = [*filter(None, [options["url"]]), *target]
    if not words:
        raise UsageError("Give a URL, or `--` and the command that starts the server.")
    if words[0].lstrip().startswith("{"):
        path = _config().path(_scope(project))
        raise UsageError(f"Give a URL or a command. JSON goes under `mcpServers` in {path}.")
    if re.match(r"[\w.-]+:\d+(/|$)", words[0]) and not os.path.exists(words[0]):
        raise UsageError("A URL must start with http:// or https://.")
    is_url = options["url"] or "://" in words[0].partition(" ")[0]
    wrong = ("env", "cwd") if is_url else ("header", "bearer_token_env_var")
    if given := [each for each in wrong if options[each]]:
        raise UsageError(f"{flag(given[0])} is not for a {'URL' if is_url else 'command'}.")
    if is_url and words[1:]:
        raise UsageError("A URL takes no arguments.")
    if not is_url and len(words) == 1 and not os.path.exists(words[0]):
        try:
            words = shlex.split(words[0]) or words
        except ValueError as error:
            raise UsageError(f"The command cannot be read: {error}.") from None
    entry = {
        "type": options["transport"] or ("http" if is_url else "stdio"),
        "url" if is_url else "command": located(words[0]) if "/" in words[0] else words[0],
        "args": list(map(located, words[1:])),
        "env": pairs("env", "="),
        "cwd": options["cwd"],
        "headers": pairs("header", ":"),
        "bearerTokenEnvVar": options["bearer_token_env_var"],
        "offline": options["offline"],
        "approval": options["approval"],
    }
    return {key: value for key, value in entry.items() if value}


def _config() -> McpConfig:
    return McpConfig(base.home(), origin(), advise)


def _scope(project: bool) -> McpScope:
    return "project" if project else "user"
