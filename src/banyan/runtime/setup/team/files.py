"""Opening a team's files without opening the credentials that lie beside them."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from banyan.core.errors import Denied
from banyan.guest.text import NotTextError, decode, guess_warning, unix_lines
from banyan.kernel.grant import Grant
from banyan.runtime.setup.access import Access, Reader
from banyan.store.config_folders import user_tool_folders

Warn = Callable[[str], None]

NOT_THE_TEAMS = (".git", "node_modules", ".venv", "venv", "__pycache__", ".tox")
_MOST_FILE_BYTES = 10_000_000
_MOST_FOLDERS = 10_000


def reader(access: Access, *opened: Path) -> Reader:
    """It refuses what a sandbox would hide, even in a run that has none, except for `opened`."""
    allowed = (
        access.project,
        access.home.worktrees(access.tree),
        access.worktrees,
        *map(Path, access.settings.allow_read),
    )
    grant = access.grant or Grant((), access.secrets, (*allowed, *access.user_skill_folders))
    return Reader(Grant(grant.write, grant.hide, (*grant.read, *opened)))


def text_of(path: Path, access: Access, warn: Warn, *, users_own: str = "") -> str:
    """Raises OSError, NotTextError or Denied.

    The folders of Claude Code and Codex are hidden. A user's own file there is read if it ends in `users_own`.
    """
    real = Path(os.path.realpath(path))
    is_opened = (
        users_own
        and real.name.endswith(users_own)
        and any(real.is_relative_to(os.path.realpath(each)) for each in user_tool_folders(access.env))
        and not any(map(real.is_relative_to, access.settings.hide))
    )
    with (reader(access, real) if is_opened else reader(access)).open(real) as file:
        decoded = decode(file.read(_MOST_FILE_BYTES))
    if decoded.guessed:
        warn(f"{guess_warning(path, decoded.encoding)} If that is wrong, save it as UTF-8.")
    return unix_lines(decoded.text).strip()


def text_if_any(path: Path, access: Access, warn: Warn, *, users_own: str = "") -> str:
    """Empty if there is no such file, or after a warning if it cannot be read."""
    try:
        return text_of(path, access, warn, users_own=users_own) if os.path.isfile(path) else ""
    except (OSError, NotTextError, Denied) as error:
        warn(f"{path} was skipped: {error}")
        return ""


def walk(top: Path, *, follow_links: bool = False) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names in it, the shallowest first, without those of dependencies."""
    waiting = deque([top])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        folder = waiting.popleft()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        names = [entry.name for entry in entries]
        if "pyvenv.cfg" in names and folder != top:
            continue
        yield folder, names
        waiting.extend(
            folder / entry.name
            for entry in entries
            if entry.name not in NOT_THE_TEAMS
            and (follow_links and os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
        )


def files_under(top: Path, suffix: str) -> list[Path]:
    """Each real file once. People link shared folders in."""
    found: dict[str, Path] = {}
    for folder, names in walk(top, follow_links=True):
        for path in (folder / name for name in names if name.endswith(suffix)):
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def as_list(value: object) -> list[str]:
    """A list in front matter, which people also write with commas. Those in braces or brackets do not part it."""
    if isinstance(value, list):
        return [str(each) for each in value]
    items = re.findall(r"(?:\{[^{}]*\}|\([^()]*\)|[^,\n])+", str(value or "").strip().strip("[]"))
    return [item for each in items if (item := each.strip().removeprefix("- ").strip(" \"'"))]
