"""Commands for a run's changes to files: `diff`, `undo`, `merge` and `pick`."""

import os
import shlex
import sys

import click

from banyan.api.client import origin
from banyan.api.inputs import path_names
from banyan.cli.base import (
    advise,
    ask,
    command,
    json_option,
    say,
    session_argument,
    show,
    show_json,
)
from banyan.core import commands
from banyan.core.changes import Difference, Merged, Undone
from banyan.core.display import harmless
from banyan.core.text import listing
from banyan.views.changes import DIFF_COLOURS, file_lines, merge_summary, remarks

_paths = click.argument("paths", nargs=-1, type=click.Path())
_turn = click.option("--turn", type=int, metavar="N", help="Only the changes of this turn.")


@command()
@session_argument
@_paths
@_turn
@click.option("--stat", is_flag=True, help="List the files, with their counts of lines.")
@json_option
async def diff(session: str, paths: tuple[str, ...], turn: int | None, stat: bool, as_json: bool) -> None:
    """Print what a session and its children changed, as a patch that `git apply` takes."""
    request = commands.Diff(session, path_names(paths), turn, not (stat or as_json), os.getcwd())
    found = await ask(request, Difference)
    if as_json:
        show_json(found.files)
    elif stat and found.files:
        show("\n".join(file_lines(found.files)))
    else:
        _show_patch(found.patch)
    for line in remarks(found) or ([] if found.files else ["No files were changed."]):
        say(line)


@command()
@session_argument
@_paths
@_turn
@click.option("--all", "every", is_flag=True, help="The changes of every turn.")
@click.option("--redo", is_flag=True, help="Take back the last undo.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option("--force", is_flag=True, help="Overwrite others' changes where they conflict or are in doubt.")
@json_option
async def undo(
    session: str, paths: tuple[str, ...], turn: int | None, every: bool, as_json: bool, **how: bool
) -> int:
    """Take back a session's changes to files: by default, those of its last turn that made any.

    Your own later edits to the same files are kept. If they conflict, nothing is changed.
    """
    request = commands.Undo(session, path_names(paths), turn, every, cwd=os.getcwd(), hunk=None, **how)
    undone = await ask(request, Undone)
    found, of_turn = undone.difference, f" of turn {undone.turn}" if undone.turn else ""
    changes = [*found.files, *found.ignored]
    if as_json:
        show_json(undone)
    elif changes or undone.branches:
        made = "would make" if request.dry_run else "made"
        show(f"The {'redo' if request.redo else 'undo'}{of_turn} {made} these changes:")
        show("\n".join([*file_lines(changes), *(f"added     the branch {each}" for each in undone.branches)]))
        _show_patch(found.patch)
    elif not undone.conflicts:
        show(f"There is nothing{of_turn} that can be taken back.")
    for note in found.notes:
        say(note)
    if undone.conflicts:
        say(f"It would be refused: someone has since changed the same part of {listing(undone.conflicts)}.")
    elif changes and not (request.dry_run or request.redo):
        advise(f"To put them back: banyan undo {shlex.quote(session)} --redo")
    return 2 if undone.conflicts else 0


@command()
@session_argument
@click.option("--markers", is_flag=True, help="Write conflicts into the files, instead of stopping at them.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@json_option
async def merge(session: str, markers: bool, dry_run: bool, as_json: bool) -> int:
    """Bring a --worktree run's work into your working files. Nothing is staged or committed.

    Your own edits are kept. If they conflict, nothing is changed.
    """
    merged = await ask(commands.Merge(session, origin(), markers, dry_run), Merged)
    again = f"banyan merge {shlex.quote(session)}" + (" --markers" if markers else "")
    summary = "\n".join(merge_summary(merged, again, is_dry_run=dry_run))
    if as_json:
        show_json(merged)
    else:
        (advise if merged.conflicts else show)(summary)
    for note in merged.notes:
        say(note)
    return 2 if merged.conflicts else 1 if merged.marked else 0


@command()
@session_argument
@click.argument("attempt", required=False)
@click.option("--force", is_flag=True, help="Overwrite your own changes where they conflict.")
@json_option
async def pick(session: str, attempt: str | None, force: bool, as_json: bool) -> None:
    """Go on from another attempt of a --best-of run, named by its number or id.

    Its changes replace all that the run has made so far. `banyan report` lists the attempts.
    """
    picked = await ask(commands.Pick(session, attempt, force), Difference)
    if as_json:
        return show_json(picked)
    show("\n".join(file_lines([*picked.files, *picked.ignored])) or "No files were changed.")
    for note in picked.notes:
        say(note)


def _show_patch(patch: bytes) -> None:
    """A pipe gets the exact bytes. A terminal gets colour, and no control characters."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(patch)
        return
    for line in harmless(patch.decode(errors="replace")).splitlines():
        click.secho(line, fg=DIFF_COLOURS.get(line[:1]), bold=line.startswith("diff "))
