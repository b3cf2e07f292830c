"""What only a person may do: `approve`, `deny` and `trust`."""

from pathlib import Path

import click

from banyan.api.client import origin
from banyan.cli import base
from banyan.cli.base import ValidText, ask, command, say, session_argument, show
from banyan.core import commands
from banyan.core.errors import UsageError
from banyan.core.events import ApprovalAsked
from banyan.core.lessons import Lesson

_request_argument = click.argument("request", type=int, required=False)


@command()
@session_argument
@_request_argument
async def approve(session: str, request: int | None) -> None:
    """Approve a plan, or let a waiting tool call run. `banyan show` numbers the requests if there are several."""
    asked = await ask(commands.Answer(session, True, request), ApprovalAsked)
    say("Approved the plan." if asked.kind == "plan" else f"Approved {asked.tool} with {asked.arguments}")


@command()
@session_argument
@_request_argument
@click.option("--reason", type=ValidText(), help="What to tell the agent.")
async def deny(session: str, request: int | None, reason: str | None) -> None:
    """Deny a plan or a waiting tool call."""
    asked = await ask(commands.Answer(session, False, request, reason), ApprovalAsked)
    if asked.kind == "plan" and not (reason or "").strip():
        base.advise(f"Denied the plan. Say what to change with: banyan send {asked.session} TEXT")
    else:
        say("Denied the plan." if asked.kind == "plan" else f"Denied {asked.tool}.")


@command()
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
async def trust(revoke: bool) -> None:
    """Trust this project's settings, lessons and MCP servers, exactly as they are now.

    Those are .banyan/config.toml, .banyan/lessons, .mcp.json and .codex/config.toml.
    """
    from banyan.api import lesson_files, trust
    from banyan.cli.lessons import show_adopted

    home, cwd = base.home(), Path(origin().cwd)
    lessons = () if revoke else trust.lessons(cwd, base.advise)
    if revoke:
        said = [f"{path} is not trusted." for path in trust.revoke(home, cwd)]
    else:
        said = [f"Trusted {path}:\n\n{text}" for path, text in trust.trust(home, cwd).items()]
    for text in said:
        show(text)
    # Even with no folder, lessons that came from one may have to go.
    has_store = lessons or home.database.exists()
    written = await ask(commands.TrustLessons(lessons, origin()), list[Lesson]) if has_store else []
    for each in (each for each in written if not each.deleted):
        show(f"Trusted the {each.kind} {each.name}:\n\n{lesson_files.as_text(each)}")
    if written:
        show_adopted(written)
    elif lessons:
        advice = "`banyan lessons import` would overrule what you edited or took back here."
        show(base.with_home(f"No lesson is new. {advice}"))
    elif not said:
        raise UsageError(
            "This project has no .banyan/config.toml, no .banyan/lessons, no .mcp.json and no .codex/config.toml."
        )
