"""Commands that show something."""

from rich.text import Text

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.changes import Difference
from banyan.core.display import table
from banyan.core.errors import UsageError
from banyan.core.report import Report
from banyan.core.results import ContextView, SessionDetail, UsageReport, VariableView
from banyan.core.units import format_bytes
from banyan.tui import look
from banyan.tui.blocks import Card, ReplyBlock
from banyan.tui.chat import Chat
from banyan.tui.slash.registry import SlashCommands
from banyan.views.report import screen
from banyan.views.wording import usage_table

commands = SlashCommands()

_MOST_SESSIONS = 12
_MOST_VARIABLES = 40
_BAR_CELLS = 24
_ROWS_BELOW_STORY = 7


@commands.add("usage cost")
async def _usage(chat: Chat, _: str) -> None:
    """Show tokens and cost, by agent and purpose"""
    report = await chat.link.ask(c.Spending(chat.session), UsageReport)
    heading, *rows = usage_table(report, _MOST_SESSIONS).split("\n")
    chat.show(Card("Usage", [Text(heading, look.MUTED), *rows]))


@commands.add("diff changes", "[TURN]")
async def _diff(chat: Chat, turn: str) -> None:
    """Review the changed files, and take back a file or a hunk"""
    from banyan.tui.changes import ChangesScreen

    if turn and not (turn.isascii() and turn.isdigit() and len(turn) < 10):
        raise UsageError("Give a turn's number, as in /diff 2, or nothing for all turns.")
    request = c.Diff(chat.session, turn=int(turn) if turn else None, patch=False)
    found = await chat.wait_for("Comparing the files", chat.link.ask(request, Difference))
    chat.screen.app.push_screen(ChangesScreen(chat, found, request.turn))


@commands.add("report")
async def _report(chat: Chat, _: str) -> None:
    """Show what the run did, and what to check before you trust it"""
    report = await chat.wait_for("Reading the log", chat.link.ask(c.Review(chat.session), Report))
    height = max(chat.screen.size.height - _ROWS_BELOW_STORY, 10)
    rows = []
    for line in screen(report, chat.screen.size.width - 2, height):
        text = chat.reworded(str(line)) if line.label in ("Next", "Go on") else str(line)
        rows.append(look.plain(text, look.TONES[line.tone]))
    chat.show(Card(rows[0], rows[1:]))


@commands.add("context")
async def _context(chat: Chat, _: str) -> None:
    """Show what fills the context"""
    view = await chat.link.ask(c.Inspect(chat.session), ContextView)
    rows = [
        Text.assemble(
            f"{name:<14}{size:>9,} ", ("■" * round(_BAR_CELLS * size / max(view.tokens, 1)), look.INFO)
        )
        for name, size in sorted(view.parts.items(), key=lambda part: -part[1])
    ]
    window = f" of {view.window:,} ({view.tokens / view.window:.0%})" if view.window else ""
    chat.show(Card(f"Context: about {view.tokens:,} tokens{window}", rows))


@commands.add("vars")
async def _variables(chat: Chat, _: str) -> None:
    """List the kernel's variables, largest first"""
    found = await chat.link.ask(c.Variables(chat.session), list[VariableView])
    found.sort(key=lambda each: -each.size_bytes)
    rows = [
        [each.name, each.type, format_bytes(each.size_bytes) if each.size_bytes else ""] for each in found
    ]
    more = [f"and {len(rows) - _MOST_VARIABLES:,} more"] if len(rows) > _MOST_VARIABLES else []
    chat.show(Card("Variables", [table(rows[:_MOST_VARIABLES], right=[2]) or "There are none.", *more]))


@commands.add("show session status")
async def _show(chat: Chat, _: str) -> None:
    """Show this session's id, folder and jobs"""
    detail = await chat.link.ask(c.Show(chat.session), SessionDetail)
    folder = f"{detail.cwd} on {detail.machine}" if detail.machine else detail.cwd
    facts = [["id", detail.id], ["folder", folder], ["model", detail.model], ["sandbox", detail.sandbox]]
    facts += [["branch", detail.branch]] if detail.branch else []
    chat.show(Card(detail.name, [table([*facts, *(["job", job] for job in detail.jobs)])]))


@commands.add("system-prompt")
async def _system_prompt(chat: Chat, _: str) -> None:
    """Show the system prompt"""
    found = await chat.link.ask(
        c.History(chat.session, limit=1, types=("prompt_fixed",)), list[ev.PromptFixed]
    )
    if not found:
        raise UsageError("The session has not called its model yet.")
    chat.show(Card("System prompt", [found[0].system]))


@commands.add("btw side", "QUESTION")
async def _aside(chat: Chat, question: str) -> None:
    """Ask a side question that leaves the history alone"""
    asking = chat.link.ask(c.Aside(chat.session, chat.link.origin, question), str)
    answer = await chat.wait_for("Asking on the side", asking)
    chat.show(Card(f"On the side, and not kept: {question}", []))
    chat.show(ReplyBlock(answer))


@commands.add("audit", "[MODEL]")
async def _audit(chat: Chat, model: str) -> None:
    """Have a fresh read-only agent check the work"""
    request = c.Audit(chat.session, chat.link.origin, model or None)
    ran = await chat.wait_for("Auditing", chat.link.ask(request, ev.GateRan))
    chat.say(
        f"The audit passed. {ran.output}"
        if ran.passed
        else "The agent reads any findings with your next message."
    )
