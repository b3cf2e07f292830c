"""Commands that move between sessions, and through one session's history."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.errors import FilesConflict, UsageError
from banyan.core.results import Branched, SessionDetail
from banyan.core.text import one_line
from banyan.core.units import format_duration
from banyan.tui.chat import Chat
from banyan.tui.sheets import Choice, Picker
from banyan.tui.slash.registry import SlashCommands
from banyan.views.wording import state_of

commands = SlashCommands()


@commands.add("new clear")
async def _new(chat: Chat, _: str) -> None:
    """Start another session; this one goes on"""
    chat.attach(None)


@commands.add("resume attach sessions", "[SESSION]")
async def _resume(chat: Chat, key: str) -> None:
    """Go to an earlier session"""
    if key:
        return chat.attach((await chat.link.ask(c.Show(key), SessionDetail)).id)
    await chat.roster.is_loaded.wait()
    roots, cwd = chat.roster.roots, chat.link.origin.cwd
    choices = [
        Choice(
            each.id,
            each.name,
            f"{format_duration(int(max(time.time() - each.updated_at, 0)))} ago · {state_of(each)}"
            f" · {one_line(each.task, 100) if each.cwd == cwd else each.cwd}",
        )
        for each in sorted(roots, key=lambda each: (each.cwd != cwd, -each.updated_at))
    ]
    if not choices:
        raise UsageError("There are no sessions yet.")
    if session := await Picker("Resume a session", choices).answer():
        chat.attach(session)


@commands.add("rename name", "NAME")
async def _rename(chat: Chat, name: str) -> None:
    """Name this session"""
    if not name:
        raise UsageError("Give the name, as in /rename fix-login.")
    await chat.rename(name)


@commands.add("fork clone", "[NAME]")
async def _fork(chat: Chat, name: str) -> None:
    """Go on in a copy of the conversation and variables"""
    await _arrive(
        chat, await chat.wait_for("Forking", chat.link.ask(c.Fork(chat.session, name=name or None), Branched))
    )


@commands.add("rewind undo")
async def _rewind(chat: Chat, _: str) -> None:
    """Go back to before one of your messages"""
    history = await chat.link.ask(
        c.History(chat.session, limit=2000, types=("delivered",)), list[ev.Delivered]
    )
    choices = [Choice(each, one_line(_typed(each), 200)) for each in history if _typed(each)]
    if not choices:
        raise UsageError("The agent has read no message of yours yet.")
    text = "To undo changes to files and keep the conversation, use /diff."
    chosen = await Picker("Rewind to before", choices, text, start=len(choices) - 1).answer()
    if chosen and await _go_to(chat, chosen.id - 1, can_fork=chosen is not history[0]):
        chat.give_back(_typed(chosen))


class _Turn(NamedTuple):
    start: int
    text: str


@commands.add("tree")
async def _tree(chat: Chat, _: str) -> None:
    """Go to any turn, on any branch that a rewind left"""
    replies: defaultdict[int, list[_Turn]] = defaultdict(list)
    ends: dict[int, int] = {}
    heads = [(0, 0)]  # From each of these events on, this turn was the latest.
    async for batch in chat.link.watch(c.Watch(chat.session, until="now", descendants=False)):
        for event in batch:
            if isinstance(event, ev.Rewound):
                heads.append((event.id, next(head for since, head in reversed(heads) if since <= event.to)))
            elif isinstance(event, ev.Delivered) and _typed(event):
                replies[heads[-1][1]].append(_Turn(event.id, _typed(event)))
                heads.append((event.id, event.id))
            if heads[-1][0] == heads[-1][1] and isinstance(event, ev.Delivered | ev.CellEnded | ev.Settled):
                ends[heads[-1][1]] = event.id

    def rows() -> Iterator[Choice[int]]:
        pending = [(each, "", "") for each in replies[0][-1:]]
        pending += [(each, "├ ", "│ ") for each in reversed(replies[0][:-1])]
        while pending:
            turn, first, rest = pending.pop()
            here = "you are here" if turn.start == heads[-1][1] else ""
            yield Choice(turn.start, first + one_line(turn.text, 200), here)
            pending += [(each, rest, rest) for each in replies[turn.start][-1:]]
            pending += [(each, f"{rest}├ ", f"{rest}│ ") for each in reversed(replies[turn.start][:-1])]

    choices = list(rows())
    here = next((number for number, each in enumerate(choices) if each.detail), 0)
    if start := await Picker("Go to the end of the turn that began", choices, start=here).answer():
        await _go_to(chat, ends[start])


def _typed(delivered: ev.Delivered) -> str:
    typed = (item for item in delivered.items if item.source in ("person", "parent"))
    return "\n\n".join(item.body for item in typed)


async def _go_to(chat: Chat, event: int, *, can_fork: bool = True) -> bool:
    ways = [
        Choice("all", "Restore the files too", "Conversation, variables and the project's files"),
        Choice("keep", "Keep the files", "Only the conversation and variables"),
        Choice("fork", "Fork from there", "A new session; this one and the files stay"),
    ]
    text = "What came later is kept, and /tree leads back to it."
    if not (way := await Picker("How?", ways if can_fork else ways[:-1], text).answer()):
        return False
    rewind = c.Rewind(chat.session, event, way == "all", may_drop_task=True)
    try:
        branched = await _branch(chat, c.Fork(chat.session, event) if way == "fork" else rewind)
    except FilesConflict as conflict:
        choices = [
            Choice(
                replace(rewind, files=False), "Keep the files", "Only the conversation and variables go back"
            ),
            Choice(replace(rewind, force=True), "Overwrite", "That can be undone"),
        ]
        if not (
            chosen := await Picker("The files conflict", choices, str(conflict).rpartition("\n")[0]).answer()
        ):
            return False
        rewind, branched = chosen, await _branch(chat, chosen)
    await _arrive(chat, branched)
    if branched.undo:
        kept = "" if rewind.files else " The files were left as they are."
        command = f"banyan rewind {branched.id} --to {branched.undo}{'' if rewind.files else ' --no-files'}"
        chat.say(chat.reworded(f"Rewound.{kept} To undo it exactly: {command}"))
    return True


async def _branch(chat: Chat, command: c.Fork | c.Rewind) -> Branched:
    return await chat.wait_for("Going back", chat.link.ask(command, Branched))


async def _arrive(chat: Chat, branched: Branched) -> None:
    chat.attach(branched.id)
    for note in branched.notes:
        chat.say(note)
