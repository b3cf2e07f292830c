"""The commands that bring the work of a worktree or an attempt into the project."""

from banyan.core import commands as c
from banyan.core.changes import Difference, Merged
from banyan.core.errors import UsageError
from banyan.tui.chat import Chat
from banyan.tui.slash.registry import SlashCommands
from banyan.views.changes import file_lines, merge_summary

commands = SlashCommands()
_FLAGS = ("--dry-run", "--markers")


@commands.add("merge", "[--dry-run] [--markers]", _FLAGS)
async def _merge(chat: Chat, arguments: str) -> None:
    """Bring this --worktree run's work into your files"""
    if not set(words := arguments.split()) <= set(_FLAGS):
        raise UsageError("/merge takes only --dry-run and --markers.")
    request = c.Merge(chat.session, chat.link.origin, "--markers" in words, "--dry-run" in words)
    merged = await chat.wait_for("Merging", chat.link.ask(request, Merged))
    again = "/merge --markers" if request.markers else "/merge"
    lines = [*merge_summary(merged, again, is_dry_run=request.dry_run), *merged.notes]
    (chat.complain if merged.conflicts else chat.say)("\n".join(lines))


@commands.add("pick", "N [--force]", ("--force",))
async def _pick(chat: Chat, arguments: str) -> None:
    """Go on from another attempt of this --best-of run"""
    attempt = arguments.replace("--force", "").strip() or None
    request = c.Pick(chat.session, attempt, "--force" in arguments.split())
    picked = await chat.wait_for("Picking", chat.link.ask(request, Difference))
    # A pick replaces the run's transcript, and would take along what is said in the old one.
    chat.attach(chat.agent.tree if chat.agent else chat.session)
    chat.say("\n".join(["Picked.", *file_lines([*picked.files, *picked.ignored]), *picked.notes]))
