"""`banyan lessons` and `banyan refine`."""

import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from banyan.api import lesson_files
from banyan.api.client import origin
from banyan.api.lesson_text import changes, measured, provenance, status, track_record
from banyan.cli.base import (
    ValidText,
    advise,
    ask,
    command,
    home_option,
    json_option,
    say,
    session_argument,
    show,
    show_json,
    table,
    with_home,
)
from banyan.cli.trial import trial
from banyan.core import commands
from banyan.core.errors import UsageError
from banyan.core.lessons import STANDING, Edit, Kind, Lesson, LessonView, Trail, latest
from banyan.core.text import listing, one_line

_lesson_argument = click.argument("lesson", type=ValidText())
_file = click.Path(exists=True, dir_okay=False, path_type=Path)


@command("list")
@click.option(
    "--all", "everything", is_flag=True, help="Those of single sessions, and those out of use, too."
)
@json_option
async def list_lessons(everything: bool, as_json: bool) -> None:
    """List lessons. JSON always has them all."""
    views = await ask(commands.ListLessons(), list[LessonView])
    if as_json:
        return show_json([msgspec.structs.asdict(each) | {"status": status(each)} for each in views])
    shown = [each for each in views if everything or (each.scope != "session" and status(each) in STANDING)]
    show(_table(shown) if shown else "There are no lessons to show.")


@command("show")
@_lesson_argument
@json_option
async def show_lesson(lesson: str, as_json: bool) -> None:
    """Show a lesson, with where each version came from and how it has fared."""
    versions = await ask(commands.ListLessons(lesson), list[LessonView])
    head = latest(versions)
    if as_json:
        return show_json(msgspec.structs.asdict(head) | {"versions": versions})
    show(f"{lesson_files.as_text(head)}\n{head.kind} {head.id}, {head.scope} {head.owner}")
    show(track_record(head))
    for each in reversed(versions):
        heading, lines = provenance(each)
        show(f"\n{heading}")
        show(textwrap.indent(with_home("\n".join(lines)), "  "))


@command()
@_lesson_argument
@click.option(
    "--from", "old", type=int, metavar="VERSION", help="Default: the one that other runs see, or the last."
)
@click.option("--to", "new", type=int, metavar="VERSION", help="Default: the latest.")
async def diff(lesson: str, old: int | None, new: int | None) -> None:
    """Show what changed between two versions."""
    show(changes(await ask(commands.ListLessons(lesson), list[LessonView]), old, new))


@command()
@click.argument("title", type=ValidText())
@click.argument("content", type=ValidText())
@click.option(
    "--kind",
    type=click.Choice(get_args(Kind)),
    default="prompt",
    show_default=True,
    help="The kind of lesson.",
)
@click.option(
    "--scope",
    type=click.Choice(["project", "global"]),
    default="project",
    show_default=True,
    help="For this project, or for all of yours.",
)
@click.option("--code", type=_file, help="A skill's module.")
@click.option("--check", type=_file, help="Python that must run without error once the skill is imported.")
@json_option
async def add(code: Path | None, check: Path | None, as_json: bool, **fields: Any) -> None:
    """Write a lesson, and print its id. It is active at once, and no agent can change it."""
    edit = Edit(
        action="create",
        code=lesson_files.read(code) if code else None,
        check=lesson_files.read(check) if check else None,
        **fields,
    )
    [added] = await ask(commands.Teach(edit, origin()), list[Lesson])
    if as_json:
        show_json(added)
    else:
        show(added.id)


@command("edit")
@_lesson_argument
async def edit_lesson(lesson: str) -> None:
    """Edit a lesson in $EDITOR. The new version is yours, and active."""
    head = latest(await ask(commands.ListLessons(lesson), list[LessonView]))
    if status(head) not in ("active", "pending"):
        raise UsageError(f"{lesson} is {status(head)}, so it cannot be edited. Add a new lesson instead.")
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="lesson-", suffix=".md", delete=False
    ) as file:
        file.write(before := lesson_files.as_text(head))
    click.edit(filename=file.name)
    try:
        if (text := lesson_files.read(Path(file.name))) != before:
            edit = lesson_files.as_edit(head, text)
            await ask(commands.Teach(edit, origin(), lesson), list[Lesson])
    except UsageError as error:
        raise UsageError(f"{error} Your text is in {file.name}.") from None
    Path(file.name).unlink()
    say("Saved." if text != before else "Nothing was changed.")


@command()
@click.argument("lessons", nargs=-1, type=ValidText())
@click.option("--all", "everything", is_flag=True, help="All that wait, except flagged and quarantined ones.")
@click.option("--force", is_flag=True, help="Even one that is quarantined, rejected or reverted.")
async def approve(lessons: tuple[str, ...], everything: bool, force: bool) -> None:
    """Let lessons reach other runs. ID@VERSION names the very version that you read."""
    if not (lessons or everything):
        raise UsageError("Name the lessons to approve, or pass --all.")
    approved = await ask(commands.Approve(lessons, everything, force), list[Lesson])
    show(_table(approved) if approved else "Nothing was waiting that is not flagged or quarantined.")


@command()
@click.argument("lessons", nargs=-1, required=True, type=ValidText())
async def reject(lessons: tuple[str, ...]) -> None:
    """Reject lessons that wait, or take active ones out of use."""
    show(_table(await ask(commands.Reject(lessons), list[Lesson])))


@command()
@click.argument("refinement", required=False, type=ValidText())
@click.option(
    "--from-session", metavar="S", type=ValidText(), help="All that this session and its descendants taught."
)
@click.option("--dry-run", is_flag=True, help="Only show the trail.")
@json_option
async def revert(refinement: str | None, from_session: str | None, dry_run: bool, as_json: bool) -> None:
    """Take a refinement back everywhere, and show what it touched."""
    if bool(refinement) == bool(from_session):
        raise UsageError("Give a refinement's id, or --from-session.")
    trail = await ask(commands.Revert(refinement or from_session or "", bool(from_session), dry_run), Trail)
    if as_json:
        return show_json(trail)
    show(
        f"{'Would revert' if dry_run else 'Reverted'}:\n{_table(trail.reverted)}"
        if trail.reverted
        else "Nothing is left to revert."
    )
    show(f"\nSeen by: {', '.join(trail.seen_by) or 'no session'}")
    if trail.flagged:
        flagged = "to be flagged" if dry_run else "flagged"
        show(f"\nWritten afterwards by those sessions, and {flagged} for you:\n{_table(trail.flagged)}")


@command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".banyan")
@click.option("--force", is_flag=True, help="Replace files that differ.")
async def export(folder: Path, force: bool) -> None:
    """Write this project's active lessons to FOLDER (.banyan), as Markdown and SKILL.md folders."""
    lessons = await ask(commands.SharedLessons(origin().cwd), list[Lesson])
    files = lesson_files.write_folder(lessons, folder, force=force)
    show("\n".join(map(str, files)) or "There are no active lessons for this project.")
    if others := [str(path) for path in lesson_files.pages(folder) if path not in files]:
        say(f"These are not active lessons here, and were left in the folder: {listing(others)}.")


@command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@json_option
async def import_lessons(folder: Path, as_json: bool) -> None:
    """Make the lessons in FOLDER active in this project, as one refinement that can be reverted."""
    if not (lessons := lesson_files.read_folder(folder, say)):
        raise UsageError(f"{folder} holds no lessons.")
    command = commands.AdoptLessons(tuple(lessons), origin(), trigger=f"imported from {folder}")
    written = await ask(command, list[Lesson])
    if as_json:
        show_json(written)
    elif written:
        show_adopted(written)
    else:
        show("The project already has these lessons. Nothing was changed.")


def show_adopted(written: Sequence[Lesson]) -> None:
    show(_table(written))
    advise(f"To take this back: banyan lessons revert {written[0].refinement}")


@click.group(
    commands=[
        list_lessons,
        show_lesson,
        diff,
        add,
        edit_lesson,
        approve,
        reject,
        revert,
        trial,
        export,
        import_lessons,
    ]
)
@home_option
def lessons() -> None:
    """Review, test and take back what agents have learned."""


@command()
@session_argument
@click.argument("instructions", required=False, type=ValidText())
@click.option("--global", "is_global", is_flag=True, help="Write for every project.")
async def refine(session: str, instructions: str | None, is_global: bool) -> None:
    """Have a session's model propose lessons from its work."""
    written = await ask(commands.Refine(session, origin(), instructions or "", is_global), list[Lesson])
    show(_table(written) if written else "Nothing was worth keeping.")


def _table(lessons: Sequence[Lesson]) -> str:
    rows = [["id", "v", "kind", "scope", "status", "refinement", "title"]]
    for each in lessons:
        flags = ("to delete", *each.flags) if each.deleted and each.status == "pending" else each.flags
        if each.scope == "project" and not Path.cwd().is_relative_to(each.owner):
            flags = (*flags, f"in {each.owner}")
        notes = "".join(f" [{flag}]" for flag in flags)
        rows.append(
            [
                each.id,
                str(each.version),
                each.kind,
                each.scope,
                status(each),
                each.refinement,
                one_line(each.title, 50) + notes,
            ]
        )
    proofs = {(each.refinement, each.proof): None for each in lessons}
    tests = [f"\n{refinement}, {measured(proof)}" for refinement, proof in proofs if proof]
    return "\n".join([table(rows), *tests])
