"""Showing the instructions for a part of the project, once a cell has reached that part."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from banyan.agent.profile import Profile
from banyan.core.events import CellStarted, Delivery, MessageQueued, Notice
from banyan.core.files import FILE_TICK_NS
from banyan.core.text import listing, valid_unicode
from banyan.machines.machine import AnyKernel
from banyan.runtime.setup import config
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.team import files, instructions
from banyan.runtime.setup.team.instructions import ScopedFile
from banyan.runtime.state.tree import Session
from banyan.runtime.work import checkpointing

_WORD = re.compile(r"[\w./*@+~-]+")
_FOLDER_CHANGE = re.compile(r"""(?:\bcd|-C|cwd\s*=|chdir\()\s*["']?([\w./@+-]+)""")
_MOST_PATHS = 2000
_MOST_AT_ONCE = 6


@dataclass
class _Opened:
    """What the running cell's own Python has opened, by the kernel's word."""

    paths: list[str] = field(default_factory=list)


async def survey(session: Session, kernel: AnyKernel) -> None:
    """Find the files, once for each working folder. If there are any, the kernel reports what it opens."""
    known, access, machine = session.tree.deferred_instructions, session.access, session.machine
    if (machine, session.cwd) not in known and not access.settings.bare:
        is_top = not session.started.machine and str(session.cwd) == session.tree.project
        folders = await checkpointing.folders_with(session, instructions.NAMES) if is_top else None
        known[machine, session.cwd] = await machine.work(instructions.deferred, session.cwd, access, folders)
    if known.get((machine, session.cwd)):
        kernel.watch_opens(machine.value(config.project_of, session.cwd))


async def opened_request(session: Session, paths: tuple[str, ...]) -> None:
    session.state(_Opened).paths = list(paths[:_MOST_PATHS])


async def after_cell(session: Session, cell: CellStarted, output: str, profile: Profile) -> None:
    waiting = session.tree.deferred_instructions.get((session.machine, session.cwd))
    if session.is_auditor or not waiting:
        return
    messages: list[Delivery | MessageQueued] = [
        *session.transcript.standing,
        *session.host.tables.inbox(session.tree.id, session.id),
    ]
    told = "\n".join(each.text for each in messages if each.source == "briefing")
    opened, session.state(_Opened).paths = session.state(_Opened).paths, []
    if not (unseen := [each for each in waiting if instructions.heading(each.source.path) not in told]):
        return
    warnings: list[str] = []
    machine, room = session.machine, instructions.room(profile.window)
    facts = replace(cell, at=cell.at + machine.clock_ahead_s), output, opened, told, room, warnings.append
    if news := await machine.work(_news, session.access, session.cwd, unseen, *facts):
        await session.persist(
            MessageQueued(valid_unicode("\n\n".join(news)), "briefing", "note", cause=cell.id)
        )
    for warning in warnings:
        await session.persist(Notice(warning, cause=cell.id))


def _news(
    access: Access,
    cwd: Path,
    unseen: Sequence[ScopedFile],
    cell: CellStarted,
    output: str,
    opened: Iterable[str],
    told: str,
    room: int,
    warn: files.Warn,
) -> list[str]:
    due, passed = _reached(unseen, cwd, cell, output, opened)
    news: list[str] = []
    for each in due:
        found = instructions.texts([each.source], access, warn)
        known = "\n".join([told, *news])
        found = {text: path for text, path in found.items() if text not in known}
        if len(known) + sum(map(len, found)) > 2 * room:  # They outlast every compaction.
            news.append(f"{instructions.heading(each.source.path)}\nRead it. It applies to {each.scope}")
        elif found:
            shown = "\n\n".join(instructions.paragraphs(found, room, warn))
            news.append(f"{shown}\n(That applies to {each.scope})")
    if passed and "[More instructions]" not in told:
        paths = listing((str(each.source.path) for each in passed), 20)
        news.append(f"[More instructions] Each is shown when you work in its part: {paths}")
    return news


def _reached(
    unseen: Sequence[ScopedFile], cwd: Path, cell: CellStarted, output: str, opened: Iterable[str]
) -> tuple[list[ScopedFile], list[ScopedFile]]:
    """Those to show, and those that a search of the whole project merely passed through."""

    def covering(paths: Iterable[str]) -> list[ScopedFile]:
        listed = list(islice(paths, _MOST_PATHS)) if unseen else []
        return [each for each in unseen if any(map(each.covers, listed))]

    bases = [str(cwd), *(os.path.join(cwd, each) for each in _FOLDER_CHANGE.findall(cell.code)[:5])]
    due = covering(_named(cell.code, bases)) + covering(_changed(unseen, cwd, cell.at))
    passed: list[ScopedFile] = []
    for paths in (opened, filter(os.path.isfile, _named(output, bases))):
        hits = covering(paths)
        (due if len(hits) <= _MOST_AT_ONCE else passed).extend(hits)
    others = [each for each in unseen if each not in due]
    return [each for each in unseen if each in due], [each for each in others if each in passed]


def _named(text: str, bases: Sequence[str]) -> Iterator[str]:
    for word in islice(dict.fromkeys(_WORD.findall(text)), _MOST_PATHS):
        for base in bases:
            path = os.path.normpath(os.path.join(base, word))
            if "*" not in word:
                yield path
            elif "/" in word and path.startswith(f"{base}/"):
                yield from islice(glob.iglob(path), 100)


def _changed(unseen: Sequence[ScopedFile], cwd: Path, since: float) -> Iterator[str]:
    """What a script has written, which neither the cell's code nor its output need name."""
    earliest = since - FILE_TICK_NS / 1e9
    tops = dict.fromkeys(cwd if each.patterns else each.folder for each in unseen)
    for top in tops:
        paths = (os.path.join(folder, name) for folder, names in files.walk(top) for name in names)
        for path in islice(paths, _MOST_PATHS // len(tops)):
            with suppress(OSError):
                if os.lstat(path).st_mtime >= earliest and not path.endswith(files.NOT_THE_TEAMS):
                    yield path
