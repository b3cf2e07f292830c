"""The commands of `banyan`: where each is, how they are listed, and which one some arguments mean."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

import click

from banyan.cli.base import home_option, say
from banyan.core.errors import BanyanError, UsageError
from banyan.core.version import VERSION

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# By heading in the help: each command, with its module in this package and its function there.
_COMMANDS = {
    "Start here": {
        "chat": ("interactive", "chat"),
        "run": ("run", "run"),
        "login": ("accounts", "login"),
        "report": ("report", "report"),
        "diff": ("changes", "diff"),
        "web": ("web", "web"),
    },
    "Follow and steer a run": {
        "list": ("reading", "list_sessions"),
        "agents": ("interactive", "agents"),
        "attach": ("interactive", "attach"),
        "send": ("control", "send"),
        "wait": ("run", "wait"),
        "stop": ("control", "stop"),
        "approve": ("permissions", "approve"),
        "deny": ("permissions", "deny"),
        "schedule": ("schedule", "schedule"),
    },
    "Keep or take back its work": {
        "audit": ("report", "audit"),
        "undo": ("changes", "undo"),
        "merge": ("changes", "merge"),
        "pick": ("changes", "pick"),
        "rewind": ("control", "rewind"),
        "fork": ("control", "fork"),
    },
    "Look at history": {
        "show": ("reading", "show_session"),
        "log": ("reading", "log"),
        "search": ("reading", "search"),
        "usage": ("reading", "usage"),
        "export": ("export", "export"),
        "import": ("transfer", "import_tree"),
    },
    "Learn and evaluate": {
        "lessons": ("lessons", "lessons"),
        "refine": ("lessons", "refine"),
        "learn": ("learn", "learn"),
        "eval": ("evals", "evaluate"),
    },
    "Set up": {
        "models": ("accounts", "models"),
        "logout": ("accounts", "logout"),
        "mcp": ("mcp", "mcp"),
        "trust": ("permissions", "trust"),
        "completion": ("completion", "completion"),
        "doctor": ("host", "doctor"),
    },
    "Tidy up": {
        "rename": ("control", "rename"),
        "delete": ("control", "delete"),
        "prune": ("prune", "prune"),
        "status": ("host", "status"),
        "shutdown": ("host", "shutdown"),
    },
    "For editors and programs": {
        "acp": ("protocols", "acp"),
        "rpc": ("protocols", "rpc"),
        "schema": ("protocols", "schema"),
    },
    "About": {
        "help": ("group", "show_help"),
        "version": ("group", "version"),
    },
}
_PLACES = {name: place for places in _COMMANDS.values() for name, place in places.items()}


class _LazyGroup(click.Group):
    """Imports only the command that is used. Arguments that name none go to `chat`, or by `-p` and `--mode`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_PLACES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _PLACES:
            return None
        module, function = _PLACES[name]
        command: click.Command = getattr(importlib.import_module(f"banyan.cli.{module}"), function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _PLACES))
        for heading, names in _COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            rows = [
                (name.ljust(width), each.get_short_help_str(200)) for name, each in commands.items() if each
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem[str]]":
        """Names alone, since their help would take importing every command."""
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name) for name in self.list_commands(ctx) if name.startswith(incomplete)]
        chat = self.get_command(ctx, "chat") if incomplete.startswith("-") else None
        return chat.shell_complete(click.Context(chat), incomplete) if chat else names

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing and not any(each.startswith("-") and each != "--home" for each in args[:1]):
            return super().parse_args(ctx, args)
        own = 2 if args[:1] == ["--home"] else 1 if args and args[0].startswith("--home=") else 0
        first, known = args[own] if args[own:] else "", self.list_commands(ctx)
        if first in (*known, "-h", "--help", "--version") or not (first or sys.stdin.isatty()):
            return super().parse_args(ctx, args)
        return super().parse_args(ctx, [*args[:own], *self._with_command(ctx, args[own:])])

    def _with_command(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and not args[0].startswith("-"):
            import difflib

            from banyan.cli.aliases import REPLACED_COMMANDS

            # A mistyped command must not become a paid prompt.
            close = difflib.get_close_matches(args[0], self.list_commands(ctx), n=1, cutoff=0.7)
            if advice := REPLACED_COMMANDS.get(args[0]) or (close and f"Did you mean {close[0]}?"):
                raise click.UsageError(f"No such command {args[0]!r}. {advice}", ctx)
        flags = args[: args.index("--")] if "--" in args else args
        for at, word in enumerate(flags):
            if word == "--mode" or word.startswith("--mode="):
                end = at + 2 if word == "--mode" else at + 1
                mode = args[at:end][-1].removeprefix("--mode=")
                if mode == "daemon":
                    raise click.UsageError("The daemon starts by itself. See `banyan status`.", ctx)
                return [mode, *args[:at], *args[end:]] if mode in ("rpc", "acp") else ["run", *args]
        return ["run" if {"-p", "--print", "-cp", "-pc"} & set(flags) else "chat", *args]


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, prog_name="banyan")
@home_option
def cli() -> None:
    """Banyan runs an agent on a long job.

    \b
    banyan                             work with an agent in the terminal
    banyan run "TASK" --gate "pytest"  have it work until the tests pass
    banyan help COMMAND                see a command's options
    """


@click.command("help")
@click.argument("name", required=False)
def show_help(name: str | None) -> None:
    """Show the help of a command."""
    if name and name not in _PLACES:
        raise click.UsageError(f"No such command {name!r}. `banyan help` lists them.")
    cli.main([name, "--help"] if name else ["--help"], "banyan")


@click.command()
def version() -> None:
    """Show the version."""
    cli.main(["--version"], "banyan")


def run_command_line() -> None:
    try:
        if os.environ.get("_BANYAN_COMPLETE"):
            from banyan.cli.completion import answer

            return answer(cli)
        sys.exit(cli.main(prog_name="banyan", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except (BanyanError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
