"""What `run` and `chat` share: their options, and turning those into a session's first command."""

import fcntl
import os
import re
import select
import shutil
import stat
import sys
import tempfile
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import click

from banyan.api.client import origin
from banyan.api.home import hidden_folder
from banyan.api.inputs import IMAGE_TYPES, read_file, read_image, task_text, url_input
from banyan.cli import aliases, base
from banyan.cli.base import ValidText, ask
from banyan.cli.options import F, given, run_options
from banyan.core import commands
from banyan.core.commands import Input, Origin
from banyan.core.errors import UsageError
from banyan.core.messages import Image
from banyan.core.results import Branched, SessionDetail, SessionView
from banyan.core.setting_values import apply
from banyan.core.settings import Settings
from banyan.core.text import one_line, valid_unicode

_PRIME_SESSION = re.compile(r"^[0-9a-f]{8}-[0-9a-f]{4}|\.jsonl$")
_OPTIONS = (
    click.argument("words", metavar="[@FILE]... [TASK]", nargs=-1),
    click.option(
        "--context",
        "contexts",
        metavar="PATH",
        multiple=True,
        help="A file, a folder, a URL or - to load as `context`. Repeatable.",
    ),
    run_options,
    click.option("--session", metavar="S", type=ValidText(), help="Go on with this session."),
    click.option("-r", "--resume", type=ValidText(), is_flag=False, flag_value="", hidden=True),
    click.option(
        "-c", "--continue", "latest", is_flag=True, help="Go on with the latest session in this folder."
    ),
    click.option("--fork", metavar="S", type=ValidText(), help="Go on with a copy of this session."),
    click.option("--name", type=ValidText(), help="Name the session."),
    click.option(
        "--cwd",
        metavar="DIR",
        help="Act as if started in this folder. A fork moves there, as does a session whose folder is gone.",
    ),
    aliases.alias_options,
)


def launch_options(function: F) -> F:
    """The command takes `**typed`, and hands that to `launching`."""
    for decorate in reversed(_OPTIONS):
        function = decorate(function)
    return function


@dataclass(frozen=True, slots=True)
class LaunchArguments:
    task: str | None
    origin: Origin
    options: dict[str, Any]
    inputs: tuple[Input, ...]
    images: tuple[Image, ...]
    name: str | None
    wants_choice: bool
    """`-r` named no session, so the user is to pick one."""
    _session: str | None
    _latest: bool
    _fork: str | None
    _names_folder: bool

    async def session(self) -> str | None:
        """The id of the session to go on with, or None for a new tree. Forks, renames and moves it: call this once."""
        try:
            session = await self._find()
        except UsageError as error:
            if not _PRIME_SESSION.search(self._fork or self._session or ""):
                raise
            raise UsageError(
                f"{error} For one of Prime Agent's, use the id that `banyan import FILE` prints."
            ) from None
        if session and self._names_folder:
            await ask(commands.Move(session, self.origin, only_if_gone=not self._fork), type(None))
        return session

    async def _find(self) -> str | None:
        if self._fork:
            return (await ask(commands.Fork(self._fork, name=self.name), Branched)).id
        if self._latest:
            session = await _latest(self.origin.cwd)
        elif self._session:
            session = (await ask(commands.Show(self._session), SessionDetail)).id
        else:
            return None
        if self.name:
            await ask(commands.Rename(session, self.name), type(None))
        return session

    def start(self, task: str, *, ask_before_download: bool = False) -> commands.Start:
        asks = ask_before_download and "model" not in self.options
        return commands.Start(
            task, self.origin, self.options, self.inputs, None, self.name, asks, self.images
        )

    def send(self, session: str, text: str | None) -> commands.Send:
        return commands.Send(
            session, text, self.origin, options=self.options, inputs=self.inputs, images=self.images
        )


@contextmanager
def launching(
    typed: Mapping[str, Any], *, needs_task: bool = False, takes_pipe: bool = False
) -> Iterator[LaunchArguments]:
    """Read what `launch_options` parsed. Pipes are copied, and the copies last until the block ends.

    With `needs_task`, a new tree's task comes from standard input if there is no other. With `takes_pipe`,
    what is piped in beside a task is context.
    """
    flags = dict(typed)
    _enter(cwd := flags.pop("cwd"))
    words, contexts, name = flags.pop("words"), list(flags.pop("contexts")), flags.pop("name")
    session, resume, latest, fork = (flags.pop(key) for key in ("session", "resume", "latest", "fork"))
    if (ways := sum(map(bool, (session, resume is not None, latest, fork)))) > 1:
        raise UsageError("Give only one of --session, --continue, --resume and --fork.")
    aliases.translate(flags)
    options = given(flags)
    apply(Settings(), options)  # A mistyped value is refused before anything is forked or renamed.
    task, files, images = _read_words(words)
    reads_stdin = task == "-" or (task is None and needs_task and not ways)
    if reads_stdin:
        task = _task_from_stdin(contexts, may_be_empty=task is None and bool(files))
    if task is None and files and os.path.isfile(files[0]):
        task = task_text(read_file(files[0]), files.pop(0))
    if task is None and reads_stdin:
        raise UsageError('There is no task. Give one, as in: banyan run @notes "Summarise these"')
    if takes_pipe and task and not reads_stdin and _is_piped():
        contexts.append("-")
    if needs_task and not reads_stdin and not any(map(_is_stdin, [*contexts, *files])) and _may_hold_input():
        # To read it would take the rest of the input of a loop such as `while read line`.
        base.say("Standard input is not read. To give it to the agent, add: --context -")
    with ExitStack() as spooled:
        inputs = tuple(_input(path, spooled) for path in dict.fromkeys([*contexts, *files]))
        yield LaunchArguments(
            task,
            origin(),
            options,
            inputs,
            images,
            name,
            resume == "",
            session or resume,
            latest,
            fork,
            cwd is not None,
        )


def _enter(folder: str | None) -> None:
    if folder is None:
        return
    home = str(base.home().path)
    try:
        os.chdir(folder)
    except OSError as error:
        raise UsageError(f"--cwd {folder}: {error.strerror}.") from None
    click.get_current_context().meta["home"] = home  # It may have been a relative path.
    os.environ["PWD"] = os.getcwd()


def _read_words(words: Sequence[str]) -> tuple[str | None, list[str], tuple[Image, ...]]:
    """The task, the files and the images. A word with @ that names no file is text, unless it looks like a path."""
    texts, files, images = [], [], []
    for word in words:
        path = os.path.expanduser(word[1:]) if word.startswith("@") and "\0" not in word else ""
        if url_input(path) and len(path.split()) == 1:
            files.append(path)
        elif not os.path.exists(path):
            texts.append(valid_unicode(word))
        elif Path(path).suffix.lower() in IMAGE_TYPES and os.path.isfile(path):
            images.append(read_image(path))
        else:
            files.append(os.path.join(".", path) if path == "-" else path)
    for text in texts:  # A mistyped path must not become a paid prompt.
        if re.fullmatch(r"@\S*" if len(texts) > 1 else r"@\S*[./]\S+", text):
            raise UsageError(f"The file {text[1:]} does not exist.")
    if len(texts) > 1:
        raise UsageError(
            f"There is more than one task: {one_line(texts[0], 30)!r}, then {one_line(texts[1], 30)!r}. "
            "Put the task in quotes. To queue another, use: banyan send --follow-up"
        )
    return (texts[0] if texts else None), files, tuple(images)


def _task_from_stdin(contexts: Sequence[str], *, may_be_empty: bool) -> str | None:
    is_taken = "-" in contexts or sys.stdin.isatty()
    task = "" if is_taken else task_text(sys.stdin.buffer.read(), "standard input")
    if task or may_be_empty:
        return task or None
    if is_taken:
        raise UsageError('There is no task. Give one, as in: banyan run "Summarise this" --context notes.txt')
    raise UsageError("There is no task: none was given, and standard input is empty.")


def _is_piped() -> bool:
    """Waits for the pipe's first byte, or its end."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    return (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)) and bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]


def _is_stdin(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(0)))


def _may_hold_input() -> bool:
    """Whether standard input is a file with more in it, or a pipe that has not ended. It takes nothing."""
    status = os.fstat(0)
    if stat.S_ISREG(status.st_mode):
        return os.lseek(0, 0, os.SEEK_CUR) < status.st_size
    if not (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
        return False
    is_ready = select.select([0], [], [], 0)[0]
    return not is_ready or fcntl.ioctl(0, termios.FIONREAD, bytes(4)) != bytes(4)


def _input(path: str, spooled: ExitStack) -> Input:
    """The daemon cannot read our pipes, nor name a file whose name is not text. Those are copied."""
    if url := url_input(path):
        return url
    absolute = os.path.realpath(path)
    if path == "-":
        return _spool(sys.stdin.buffer, "standard input", spooled)
    if not os.path.exists(path):
        raise UsageError(f"The context {path} does not exist.")
    if valid_unicode(absolute) == absolute and (os.path.isfile(absolute) or os.path.isdir(absolute)):
        return Input(absolute, valid_unicode(path))
    try:
        with open(path, "rb") as file:
            return _spool(file, valid_unicode(path), spooled)
    except OSError as error:
        raise UsageError(f"The context {path} cannot be read: {error.strerror}.") from None


def _spool(source: BinaryIO, name: str, spooled: ExitStack) -> Input:
    folder = spooled.enter_context(hidden_folder())
    with tempfile.NamedTemporaryFile(dir=folder, prefix="input-", delete=False) as copy:
        shutil.copyfileobj(source, copy)
        if not copy.tell():
            raise UsageError(f"The context is empty: nothing came from {name}.")
    return Input(copy.name, name, temporary=True)


async def _latest(cwd: str) -> str:
    roots = await ask(commands.List(children=False, cwd=cwd), list[SessionView])
    if not roots:
        raise UsageError("No session was started in this folder. `banyan list` shows them all.")
    return max(roots, key=lambda root: root.updated_at).id
